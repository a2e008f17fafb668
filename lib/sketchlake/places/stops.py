"""Reads stops in the forms that users give: as text, as pairs of numbers, or in a file."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias, get_args

import numpy as np

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.errors import UserError
from sketchlake.geo import sphere
from sketchlake.geo.datums import Datum, to_wgs84

MOST_STOPS = 100_000

Stop: TypeAlias = str | Sequence[float]
Stops: TypeAlias = Iterable[Stop] | os.PathLike[str]


class Route(NamedTuple):
    """Stops in their order. A leg leads from each stop to the next, except across a gap."""

    points: Array  # a latitude and a longitude in each row, in WGS84
    gaps: Mask | None = None  # for each stop except the last, whether a gap follows it

    @classmethod
    def of_trips(cls, points: Array, vertices: Array, trip_offsets: Array) -> "Route":
        """`vertices` has each stop's number in its line, from 0, or -1 for a stop that is a single point.

        A gap separates two trips. In a trip that has only points, the points are joined. In a trip that has a line,
        only the vertices of each line are joined.
        """
        trips = np.repeat(np.arange(len(trip_offsets) - 1), np.diff(trip_offsets))
        has_lines = np.bincount(trips, vertices >= 0) > 0
        follows_gap = has_lines[trips] & (vertices <= 0)
        return cls(points, follows_gap[1:] | (np.diff(trips) > 0))

    def legs(self) -> tuple[Array, Array]:
        """The numbers of each leg's first and last stop. A stop between two gaps is a leg that ends where it starts."""
        is_joined = np.append(np.ones(len(self.points) - 1, bool) if self.gaps is None else ~self.gaps, False)
        starts = np.flatnonzero(is_joined | ~np.roll(is_joined, 1))
        return starts, starts + is_joined[starts]

    def lines(self) -> list[Array]:
        """The numbers of the stops in each section that has no gap."""
        return np.split(np.arange(len(self.points)), [] if self.gaps is None else np.flatnonzero(self.gaps) + 1)


def legs_between(starts: Array, ends: Array) -> sphere.Legs:
    if (sphere.between(starts, ends) > sphere.FARTHEST - 1000).any():
        raise UserError("Two stops in a row are on opposite sides of the Earth. Add a stop between them.")
    return sphere.Legs(starts, ends)


def parse_point(point: Stop) -> tuple[float, float]:
    """Text can be `59.91,10.75` or, with decimal commas, `59,91; 10,75`."""
    parts: Sequence[object] = point
    if isinstance(point, str):
        text = point.strip(" ()[]").replace("\N{MINUS SIGN}", "-")
        parts = re.split(r",\s+|\s*;\s*|\s+" if text.count(",") > 1 else r"\s*;\s*|\s*[,，]\s*|\s+", text)
    try:
        lat, lon = (float(str(part).replace(",", ".")) for part in parts)
    except (ValueError, TypeError):
        raise UserError(f"{point!r} is not a latitude and a longitude. Write it as 59.9139,10.7522.") from None
    if 90 < abs(lat) <= 180 and abs(lon) <= 90:
        raise UserError(f"In {point!r}, latitude and longitude are swapped. Write {lon},{lat}.")
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise UserError(f"{point!r} is out of range: a latitude is from -90 to 90, and a longitude from -180 to 180.")
    return lat, lon


def route_of(stops: Stops, datum: str = "wgs84") -> Route:
    known = next((each for each in get_args(Datum) if each == datum), None)
    if known is None:
        raise UserError(f"{datum!r} is not a datum. Choose from: {', '.join(get_args(Datum))}.")
    if isinstance(stops, os.PathLike):
        from sketchlake.places.stop_files import read_stops  # It is slow to import.

        route = read_stops(os.fspath(stops), MOST_STOPS, datum)
    else:
        points = np.array([parse_point(stop) for stop in ([stops] if isinstance(stops, str) else stops)]).reshape(-1, 2)
        route = Route(np.stack(to_wgs84(points[:, 0], points[:, 1], known), axis=1))
    if not len(route.points):
        raise UserError("There are no stops. Give one or more, such as --stop 59.9139,10.7522.")
    if len(route.points) > MOST_STOPS:
        raise UserError(f"There are over {MOST_STOPS:,} stops. Use the job `nearby-join` for more.")
    return route
