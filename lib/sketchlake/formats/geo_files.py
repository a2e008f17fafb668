"""GeoJSON, GeoPackage, Shapefile and GeoParquet. A geometry is read as two more columns: a point in it, in WGS84."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.config import LocatedConfig
from sketchlake.errors import UserError, suggestion
from sketchlake.formats.parquet import ParquetReader, ParquetSource, open_parquet
from sketchlake.sources.columns import find_column, match_name
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import (
    Batch,
    DirectReader,
    DirectSource,
    Piece,
    Request,
    pick_columns,
    reading,
    with_partitions,
)

LAT, LON = "geometry.lat", "geometry.lon"
_POINT = [pa.field(LAT, pa.float64()), pa.field(LON, pa.float64())]
_JSON_TEXT = re.compile(r'"([^"\\\x00-\x1f]|\\["\\/bfnrtu])*"')


def points_of(shapes: Any, crs: Any, origin: str) -> dict[str, pa.Array]:
    """Of a GeoSeries."""
    import pyproj

    if crs is None:
        raise UserError(f'{origin} does not name its coordinate system. Set `crs`, such as "EPSG:4326".')
    # The point is chosen before the projection, which would tear a shape apart at the date line.
    inside = shapes.where(shapes.geom_type == "Point", shapes.make_valid().representative_point())
    try:
        found = inside.set_crs(crs, allow_override=True).to_crs(4326)
    except pyproj.exceptions.ProjError as error:
        raise UserError(f"Cannot convert the coordinates of {origin}: {error}. Set `crs`.") from None
    return {LAT: pa.array(np.asarray(found.y)), LON: pa.array(np.asarray(found.x))}


def _points(geometries: pa.Array, encoding: str, crs: Any, file: InputFile) -> dict[str, pa.Array]:
    import geopandas  # takes most of a second

    if encoding.upper() == "WKB":
        shapes = geopandas.GeoSeries.from_wkb(geometries.to_numpy(zero_copy_only=False), on_invalid="fix")
    else:
        field = pa.field("geometry", geometries.type, metadata={"ARROW:extension:name": f"geoarrow.{encoding}"})
        shapes = geopandas.GeoDataFrame.from_arrow(pa.table([geometries], schema=pa.schema([field]))).geometry
    return points_of(shapes, crs, file.location)


@dataclass
class FeatureSource(DirectSource):
    """Through GDAL. A file is one task's work."""

    config: LocatedConfig

    def __post_init__(self) -> None:
        self._schemas = {}
        for file in self.files:
            with _features(file, self.config) as (facts, batches):
                fields = [field for field in batches.schema if field.name != _geometry_name(facts)]
                own = [pa.field(_number_name(facts, file), pa.string())]
                own += [field.with_type(pa.string()) if field.type == pa.json_() else field for field in fields[1:]]
                self._schemas[with_partitions(pa.schema([*own, *_POINT]), file)] = file.location

    def schemas(self) -> dict[pa.Schema, str]:
        return self._schemas

    def pieces(self) -> list[Piece]:
        return [Piece(file, file.size) for file in self.files]

    def reader(self) -> DirectReader:
        shared = len(os.path.commonprefix([file.location.split("/") for file in self.files]))  # noqa: RUF071
        return _FeatureReader(self.config, self.request, shared if len(self.files) > 1 else None)


@contextmanager
def _features(file: InputFile, config: LocatedConfig) -> Iterator[tuple[dict[str, Any], pa.RecordBatchReader]]:
    import pyogrio

    encoding = config.encoding if "encoding" in config.model_fields_set else None
    try:
        layers = [name for name, shape in pyogrio.list_layers(file.location) if shape]
        if config.layer not in layers if config.layer else len(layers) != 1:
            raise UserError(f"Set `layer` to a layer of {file.location}. {suggestion(config.layer or '', layers)}")
        options = {"layer": config.layer or layers[0], "encoding": encoding, "return_fids": True, "force_2d": False}
        if "json" in file.suffix:
            options["DATE_AS_STRING"] = "YES"  # or GDAL rewrites text that looks like a date
        with reading(file.location), pyogrio.open_arrow(file.location, use_pyarrow=True, **options) as opened:
            yield opened
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"Cannot read {file.location}: {str(error).split(';')[0]} Repair or remove it.") from None


def _geometry_name(facts: dict[str, Any]) -> str:
    return facts["geometry_name"] or "wkb_geometry"


def _number_name(facts: dict[str, Any], file: InputFile) -> str:
    """The column of the features' own numbers. In GeoJSON, a number is the feature's `id`."""
    usual = facts["fid_column"] if file.suffix == ".gpkg" else "id" if "json" in file.suffix else "fid"
    return "feature_number" if match_name(usual, facts["fields"]) else usual


def _has_own_ids(file: InputFile) -> bool:
    """GDAL renumbers the features of a GeoJSON file unless their ids are distinct whole numbers."""
    with file.open() as stream:
        found = json.load(stream, object_hook=lambda each: each.get("features", each.get("id")))
    ids = found if isinstance(found, list) else [found]
    if all(each is None for each in ids):
        return False
    if len({each for each in ids if type(each) is int and each >= 0}) < len(ids):
        raise UserError(
            f"The features of {file.location} have ids that repeat, are missing, or mix numbers and text. "
            "Make them all text, or put them in a property and name that with `id`."
        )
    return True


def _unmixed(column: pa.Array) -> pa.Array:
    """GDAL gives a property as JSON if it has both numbers and text."""
    if column.type != pa.json_():
        return column
    texts = column.storage.to_pylist()
    return pa.array([json.loads(text) if text and _JSON_TEXT.fullmatch(text) else text for text in texts], pa.string())


@dataclass
class _FeatureReader(DirectReader):
    config: LocatedConfig
    request: Request
    shared: int | None  # how many folders several files have in common

    def read(self, piece: Piece) -> Iterator[Batch]:
        file = piece.file
        with _features(file, self.config) as (facts, batches):
            number = _number_name(facts, file)
            is_given = number == "id" and "json" in file.suffix and match_name(number, set(self.request.stored_columns))
            # Each file counts its features anew.
            is_counted = not (is_given and _has_own_ids(file))
            prefix = (
                "/".join(file.location.split("/")[self.shared :]) + ":"
                if self.shared is not None and is_counted
                else ""
            )
            for batch in batches:
                numbers = pc.binary_join_element_wise(prefix, batch.column(0).cast(pa.string()), "")
                batch = pa.record_batch([numbers, *map(_unmixed, batch.columns[1:])], [number, *batch.schema.names[1:]])
                found = {
                    name: find_column(with_partitions(batch.schema, file), name) for name in self.request.stored_columns
                }
                columns = pick_columns(batch, file, found)
                if LAT in columns:
                    columns |= _points(batch[_geometry_name(facts)], "WKB", self.config.crs or facts["crs"], file)
                yield Batch(columns, file.location)


@dataclass
class GeoParquetSource(ParquetSource):
    """Parquet whose files may have a geometry."""

    config: LocatedConfig

    def schemas(self) -> dict[pa.Schema, str]:
        schemas = super().schemas().items()
        return {pa.schema([*schema, *_POINT]) if _geometry(schema) else schema: file for schema, file in schemas}

    def reader(self) -> DirectReader:
        return _GeoParquetReader(self.config, self.request) if LAT in self.request.stored_columns else super().reader()


def _geometry(schema: pa.Schema) -> dict[str, Any] | None:
    if described := json.loads((schema.metadata or {}).get(b"geo", "null")):
        name = described["primary_column"]
        return {"name": name, "crs": "OGC:CRS84"} | described["columns"][name]
    return None


@dataclass
class _GeoParquetReader(DirectReader):
    config: LocatedConfig
    request: Request

    def read(self, piece: Piece) -> Iterator[Batch]:
        with reading(piece.file.location), open_parquet(piece.file) as parquet:
            geometry = _geometry(parquet.schema_arrow)
        if geometry is None:
            raise UserError(f"{piece.file.location} has no geometry. Mend it, or leave it out of `path`.")
        request = replace(self.request, required=[*self.request.required, geometry["name"]])
        for batch in ParquetReader(request).read(piece):
            shapes, crs = batch.columns[geometry["name"]], self.config.crs or geometry["crs"]
            columns = batch.columns | _points(shapes, geometry["encoding"], crs, piece.file)
            yield Batch({name: columns[name] for name in self.request.stored_columns}, batch.file)
