"""Stops as people give them: typed, as pairs of numbers, or in a file."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.errors import UserError

MOST_STOPS = 100_000

Stop: TypeAlias = str | Sequence[float]
Stops: TypeAlias = Iterable[Stop] | os.PathLike[str]


def parse_point(point: Stop) -> tuple[float, float]:
    """`59.91,10.75`, or with decimal commas `59,91; 10,75`."""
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
        raise UserError(f"{point!r} is out of range: a latitude reaches 90, and a longitude 180.")
    return lat, lon


def stop_array(stops: Stops) -> Array:
    """A latitude and a longitude a row."""
    if isinstance(stops, os.PathLike):
        from sketchlake.places.stop_files import read_stops  # slow to import

        points = read_stops(os.fspath(stops), MOST_STOPS)
    else:
        points = np.array([parse_point(stop) for stop in ([stops] if isinstance(stops, str) else stops)])
    if not len(points):
        raise UserError("There are no stops. Give one or more, such as --stop 59.9139,10.7522.")
    if len(points) > MOST_STOPS:
        raise UserError(f"There are over {MOST_STOPS:,} stops. Use the job `nearby-join` for so many.")
    return points
