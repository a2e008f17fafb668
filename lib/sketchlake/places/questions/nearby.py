"""`nearby`: the places within a radius of any stop, or of the legs between stops."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.display import as_html
from sketchlake.errors import UserError
from sketchlake.geo import cover, geohash, sphere
from sketchlake.places.stops import Route, legs_between
from sketchlake.places.store import Effort, PlaceStore, as_arrow, degrees

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_RANGES_PER_STOP = 64
_RANGES_PER_LEG = 1024
_LEAST_RANGES = 2
_RANGES_IN_ALL = 8192  # With many stops, reading some extra rows is faster than computing more ranges.
# A search with a limit starts with a small radius, and multiplies it until enough places are found.
_FIRST_RADIUS = 250
_RADIUS_FACTOR = 4

Place = dict[str, Any]


@dataclass(frozen=True)
class Nearby(Sequence[Place]):
    """The places found, nearest first, each as a dict."""

    table: pa.Table
    route: Route
    radius: float  # how far the search had to look
    along: bool
    effort: Effort
    codes: tuple[Array, Array]

    @property
    def stops(self) -> Array:
        """A latitude and a longitude in each row."""
        return self.route.points

    @functools.cached_property
    def _rows(self) -> list[Place]:
        return self.table.to_pylist()

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def __iter__(self) -> Iterator[Place]:
        return iter(self._rows)

    def _repr_html_(self) -> str:
        return as_html(self)

    def __repr__(self) -> str:
        return f"<{len(self):,} places near {len(self.stops):,} stop(s)>"

    @property
    def ranges(self) -> list[tuple[str, str]]:
        """The geohash ranges that were searched. Each includes its first bound and excludes its second."""
        return list(zip(*map(geohash.bounds, self.codes), strict=True))

    def to_geopandas(self) -> GeoDataFrame:
        import geopandas  # It is slow to import.

        rows = self.table.to_pandas()
        return geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(rows["lon"], rows["lat"]), crs=4326)

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The places as a GeoJSON feature collection."""
        features = [
            {
                "type": "Feature",
                "id": place["id"],
                "geometry": {"type": "Point", "coordinates": [place["lon"], place["lat"]]},
                "properties": place,
            }
            for place in self
        ]
        return {"type": "FeatureCollection", "features": features}


def checked_radius(radius: float) -> float:
    if not radius >= 0:
        raise UserError(f"The radius is {radius}. Give it in metres, as 0 or more.")
    return min(radius, sphere.FARTHEST)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise UserError(f"The limit is {limit}. Give 1 or more.")


def nearby(
    store: PlaceStore,
    route: Route,
    radius: float | None,
    limit: int | None,
    where: str | None,
    along: bool,
    zone: str = "UTC",
) -> Nearby:
    if radius is None and limit is None:
        raise UserError("Give a radius in metres, or a limit for the nearest few.")
    check_limit(limit)
    widest = checked_radius(np.inf if radius is None else radius)
    search = _Search(store, route, along, where, zone)
    reach = widest if limit is None else min(widest, _FIRST_RADIUS)
    while len(found := search.within(reach, limit)) < (limit or 0) and reach < widest:
        reach = min(widest, reach * _RADIUS_FACTOR)
    return found


class _Search:
    def __init__(self, store: PlaceStore, route: Route, along: bool, where: str | None, zone: str) -> None:
        points = sphere.vectors(*route.points.T)
        self._store = store
        self._route = route
        self._along = along
        self._effort = Effort()
        self._stops = sphere.Legs(points, points)
        self._legs = self._stops
        self._leg_starts = np.arange(len(points))
        if along:
            self._leg_starts, ends = route.legs()
            self._legs = legs_between(points[self._leg_starts], points[ends])
        self._where = None
        if where:
            from sketchlake.places.questions.where import PlaceFilter  # It is slow to import.

            self._where = PlaceFilter(where, store.schema, zone)
        measures = [("distance_m", pa.float64()), ("stop", pa.int64()), *[("leg", pa.int64())] * along]
        own = [(field.name, field.type) for field in store.schema if field.name != "geohash"]
        self._schema = pa.schema([own[0], *measures, *own[1:]])

    def within(self, radius: float, limit: int | None) -> Nearby:
        allowed = _RANGES_PER_LEG if self._along else _RANGES_PER_STOP
        most = np.clip(_RANGES_IN_ALL // len(self._legs), _LEAST_RANGES, allowed)
        codes = cover.unite(cover.cover(self._legs, radius, most))
        found = [pa.Table.from_batches([], self._schema)]
        for rows in self._store.scan(*codes, self._where.bound if self._where else None, self._effort):
            matching = self._where(rows) if self._where else rows
            if len(matching):
                found.append(self._with_distances(matching, radius))
            if limit and sum(map(len, found)) > 2 * limit:
                found = [_nearest_first(found)[:limit]]
        return Nearby(_nearest_first(found)[:limit], self._route, radius, self._along, self._effort, codes)

    def _with_distances(self, rows: pa.Table, radius: float) -> pa.Table:
        """The rows within the radius, with the columns of the result."""
        points = sphere.vectors(*degrees(rows))
        legs, distances = self._legs.nearest(points, radius)
        near = np.flatnonzero(distances <= radius)
        stops = self._stops.nearest(points[near])[0] if self._along else legs[near]
        rows = rows.take(as_arrow(near))
        measures = {"distance_m": distances[near], "stop": stops, "leg": self._leg_starts[legs[near]]}
        columns = [as_arrow(measures[name]) if name in measures else rows[name] for name in self._schema.names]
        return pa.Table.from_arrays(columns, schema=self._schema)


def _nearest_first(tables: list[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(tables)
    return rows.take(pc.sort_indices(rows, [("distance_m", "ascending"), ("id", "ascending")])) if len(rows) else rows


def seems_swapped(store: PlaceStore, stops: Array) -> bool:
    """Whether no place is within 50 km of the stops, but one would be with latitude and longitude swapped."""

    def has_any(points: Array) -> bool:
        return bool(nearby(store, Route(points[:10]), 50_000, 1, None, along=False))

    return bool((np.abs(stops) <= 90).all()) and not has_any(stops) and has_any(stops[:, ::-1])
