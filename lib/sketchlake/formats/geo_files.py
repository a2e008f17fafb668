"""GeoJSON, GeoPackage, Shapefile, GPX, KML and GeoParquet. The geometry becomes extra columns of coordinates."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.config import LocatedConfig
from sketchlake.errors import UserError, suggestion
from sketchlake.formats.geometries import FIELDS, VERTEX, shapes_of, with_points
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

# for each layer, the column that numbers its points
_GPX_VERTICES = {"track_points": "track_seg_point_id", "route_points": "route_point_id"}
_JSON_TEXT = re.compile(r'"([^"\\\x00-\x1f]|\\["\\/bfnrtu])*"')


@dataclass
class FeatureSource(DirectSource):
    """Files that GDAL reads. One task reads a whole file."""

    config: LocatedConfig

    def __post_init__(self) -> None:
        self._schemas = {}
        self._layers = [(file, _layers(file, self.config)) for file in self.files]
        for file, layer in ((file, layer) for file, layers in self._layers for layer in layers):
            with _features(file, layer, self.config) as (metadata, batches):
                fields = [field for field in batches.schema if field.name != _geometry_name(metadata)]
                own = [pa.field(_number_name(metadata, file), pa.string())]
                own += [field.with_type(pa.string()) if field.type == pa.json_() else field for field in fields[1:]]
                self._schemas[with_partitions(pa.schema([*own, *FIELDS]), file)] = file.location

    def schemas(self) -> dict[pa.Schema, str]:
        return self._schemas

    def pieces(self) -> list[Piece]:
        return [Piece(file, file.size, layers) for file, layers in self._layers]

    def reader(self) -> DirectReader:
        shared = len(os.path.commonprefix([file.location.split("/") for file in self.files]))  # noqa: RUF071
        return _FeatureReader(self.config, self.request, shared if len(self.files) > 1 else None)


@contextmanager
def _in_gdal(file: InputFile) -> Iterator[Any]:
    import pyogrio

    try:
        with reading(file.location):
            yield pyogrio
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"Cannot read {file.location}: {str(error).split(';')[0]} Repair or remove it.") from None


def _layers(file: InputFile, config: LocatedConfig) -> list[str]:
    """Return the layers to read. GDAL treats KML folders as layers, and also GPX tracks, routes and waypoints."""
    with _in_gdal(file) as gdal:
        layers = [name for name, shape in gdal.list_layers(file.location) if shape]
        if config.layer and config.layer in layers:
            return [config.layer]
        if not config.layer and set(_GPX_VERTICES) <= set(layers):
            ways = [name for name in _GPX_VERTICES if config.reads_vertices and _has_features(gdal, file, name)]
            return ways or ["waypoints"]
    if config.layer or not (len(layers) == 1 or (layers and "kml" in (file.suffix[1:], config.format))):
        raise UserError(f"Set `layer` to a layer of {file.location}. {suggestion(config.layer or '', layers)}")
    return layers


def _has_features(gdal: Any, file: InputFile, layer: str) -> bool:
    return gdal.read_info(file.location, layer, force_feature_count=True)["features"] > 0


@contextmanager
def _features(
    file: InputFile, layer: str, config: LocatedConfig
) -> Iterator[tuple[dict[str, Any], pa.RecordBatchReader]]:
    encoding = config.encoding if "encoding" in config.model_fields_set else None
    options = {"layer": layer, "encoding": encoding, "return_fids": True, "force_2d": False}
    if "json" in file.suffix:
        options["DATE_AS_STRING"] = "YES"  # Otherwise GDAL rewrites text that looks like a date.
    with _in_gdal(file) as gdal, gdal.open_arrow(file.location, use_pyarrow=True, **options) as opened:
        yield opened


def _uses_geometry(request: Request) -> bool:
    return any(field.name in request.stored_columns for field in FIELDS)


def _geometry_name(metadata: dict[str, Any]) -> str:
    return metadata["geometry_name"] or "wkb_geometry"


def _number_name(metadata: dict[str, Any], file: InputFile) -> str:
    """Return the name of the column that numbers the features. In GeoJSON, this is the feature's `id`."""
    usual = metadata["fid_column"] if file.suffix == ".gpkg" else "id" if "json" in file.suffix else "fid"
    return "feature_number" if match_name(usual, metadata["fields"]) else usual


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


def _json_as_text(column: pa.Array) -> pa.Array:
    """Turn a JSON column into text. GDAL returns a property as JSON if it has both numbers and text."""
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
        for layer in piece.parts:
            yield from self._read_layer(piece.file, layer, is_alone=len(piece.parts) == 1)

    def _read_layer(self, file: InputFile, layer: str, is_alone: bool) -> Iterator[Batch]:
        with _features(file, layer, self.config) as (metadata, batches):
            number = _number_name(metadata, file)
            is_given = number == "id" and "json" in file.suffix and match_name(number, set(self.request.stored_columns))
            # The numbers restart in each file, so they need the file's name as a prefix.
            is_counted = not (is_given and _has_own_ids(file))
            prefix = (
                "/".join(file.location.split("/")[self.shared :]) + ":"
                if self.shared is not None and is_counted
                else ""
            )
            prefix += "" if is_alone else f"{layer}:"
            for batch in batches:
                numbers = pc.binary_join_element_wise(prefix, batch.column(0).cast(pa.string()), "")
                batch = pa.record_batch(
                    [numbers, *map(_json_as_text, batch.columns[1:])], [number, *batch.schema.names[1:]]
                )
                found = {
                    name: find_column(with_partitions(batch.schema, file), name) for name in self.request.stored_columns
                }
                columns = pick_columns(batch, file, found)
                if _uses_geometry(self.request):
                    shapes = shapes_of(batch[_geometry_name(metadata)])
                    columns = with_points(columns, shapes, metadata["crs"], self.config, file.location)
                if _GPX_VERTICES.get(layer) in batch.schema.names:
                    columns[VERTEX] = batch[_GPX_VERTICES[layer]]
                columns = {name: columns[name] for name in found}
                yield Batch(columns, file.location)


@dataclass
class GeoParquetSource(ParquetSource):
    """Parquet whose files may have a geometry."""

    config: LocatedConfig

    def schemas(self) -> dict[pa.Schema, str]:
        schemas = super().schemas().items()
        return {pa.schema([*schema, *FIELDS]) if _geometry(schema) else schema: file for schema, file in schemas}

    def reader(self) -> DirectReader:
        return _GeoParquetReader(self.config, self.request) if _uses_geometry(self.request) else super().reader()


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
            raise UserError(f"{piece.file.location} has no geometry. Fix it, or leave it out of `path`.")
        request = replace(self.request, required=[*self.request.required, geometry["name"]])
        for batch in ParquetReader(request).read(piece):
            shapes = shapes_of(batch.columns[geometry["name"]], geometry["encoding"])
            columns = with_points(batch.columns, shapes, geometry["crs"], self.config, piece.file.location)
            yield Batch({name: columns[name] for name in self.request.stored_columns}, batch.file)
