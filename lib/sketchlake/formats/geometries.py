"""Converts a geometry to one point inside it, in WGS84. For stops, a line becomes one row for each vertex."""

from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.config import LocatedConfig
from sketchlake.errors import UserError

LAT = "geometry.lat"
LON = "geometry.lon"
VERTEX = "geometry.vertex"  # the vertex's index in its line; null for other shapes
FIELDS = [pa.field(LAT, pa.float64()), pa.field(LON, pa.float64()), pa.field(VERTEX, pa.int64())]


def shapes_of(geometries: pa.Array, encoding: str = "WKB") -> Any:
    """Return the geometries as a GeoSeries."""
    import geopandas  # takes most of a second

    if encoding.upper() == "WKB":
        return geopandas.GeoSeries.from_wkb(geometries.to_numpy(zero_copy_only=False), on_invalid="fix")
    field = pa.field("geometry", geometries.type, metadata={"ARROW:extension:name": f"geoarrow.{encoding}"})
    return geopandas.GeoDataFrame.from_arrow(pa.table([geometries], schema=pa.schema([field]))).geometry


def with_points(
    columns: dict[str, pa.Array], shapes: Any, crs: Any, config: LocatedConfig, origin: str
) -> dict[str, pa.Array]:
    """Add the coordinates of the shapes to the columns. `crs` comes from the file, and the config can override it."""
    import pyproj

    crs = config.crs or crs
    if crs is None:
        raise UserError(f'{origin} does not name its coordinate system. Set `crs`, such as "EPSG:4326".')
    vertices = pa.nulls(len(shapes), pa.int64())
    if config.reads_vertices and not (shapes.geom_type == "Point").all():
        rows, shapes, vertices = _vertices(shapes)
        columns = {name: column.take(rows) for name, column in columns.items()}
    # Choose the point before the projection, which could split a shape at the date line.
    inside = shapes.where(shapes.geom_type == "Point", shapes.make_valid().representative_point())
    try:
        found = inside.set_crs(crs, allow_override=True).to_crs(4326)
    except pyproj.exceptions.ProjError as error:
        raise UserError(f"Cannot convert the coordinates of {origin}: {error}. Set `crs`.") from None
    return columns | {LAT: pa.array(np.asarray(found.y)), LON: pa.array(np.asarray(found.x)), VERTEX: vertices}


def _vertices(shapes: Any) -> tuple[list[int], Any, pa.Array]:
    """Return for each stop its input row, its shape, and its index in its line."""
    import geopandas

    rows: list[int] = []
    stops: list[Any] = []
    numbers: list[int | None] = []
    for row, shape in enumerate(shapes):
        for part in _parts(shape):
            is_line = part is not None and part.geom_type == "LineString" and not part.is_empty
            own = list(geopandas.points_from_xy(*part.xy)) if is_line else [part]
            rows += [row] * len(own)
            stops += own
            numbers += range(len(own)) if is_line else [None]
    return rows, geopandas.GeoSeries(stops), pa.array(numbers, pa.int64())


def _parts(shape: Any) -> list[Any]:
    if (
        shape is None
        or shape.is_empty
        or shape.geom_type not in ("MultiLineString", "MultiPoint", "GeometryCollection")
    ):
        return [shape]
    return [part for each in shape.geoms if not each.is_empty for part in _parts(each)]
