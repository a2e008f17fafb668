"""Converts between WGS84 and the two datums of Chinese maps, GCJ-02 and BD-09.

The config names the datum of each source, and every point of that source is converted. The code does not test whether
a point is in China, because every rectangle around China also contains parts of other countries.
"""

from typing import Literal

import numpy as np

from sketchlake.arrays.buffers import Array

Datum = Literal["wgs84", "gcj02", "bd09"]

# GCJ-02 uses the Krasovsky 1940 ellipsoid.
_SEMI_MAJOR_AXIS = 6_378_245.0
_ECCENTRICITY_SQUARED = 0.00669342162296594323
_BD_FREQUENCY = np.pi * 3000 / 180


def from_wgs84(lat: Array, lon: Array, datum: Datum) -> tuple[Array, Array]:
    if datum != "wgs84":
        lat, lon = _to_gcj02(lat, lon)
    return _to_bd09(lat, lon) if datum == "bd09" else (lat, lon)


def to_wgs84(lat: Array, lon: Array, datum: Datum) -> tuple[Array, Array]:
    """There is no formula for this direction. Three rounds of correction make the error smaller than a centimetre."""
    true_lat, true_lon = lat, lon
    for _ in range(0 if datum == "wgs84" else 3):
        shown_lat, shown_lon = from_wgs84(true_lat, true_lon, datum)
        true_lat, true_lon = true_lat + lat - shown_lat, true_lon + lon - shown_lon
    return true_lat, true_lon


def _to_gcj02(lat: Array, lon: Array) -> tuple[Array, Array]:
    x, y = lon - 105, lat - 35

    def waves(along: Array, *terms: tuple[int, float]) -> Array:
        return np.sum([height * np.sin(np.pi * along / length) for height, length in terms], axis=0) * 2 / 3

    shared = waves(x, (20, 1 / 6), (20, 1 / 2))
    north = -100 + 2 * x + 3 * y + 0.2 * y * y + 0.1 * x * y + 0.2 * np.sqrt(np.abs(x))
    north += shared + waves(y, (20, 1), (40, 3), (160, 12), (320, 30))
    east = 300 + x + 2 * y + 0.1 * x * x + 0.1 * x * y + 0.1 * np.sqrt(np.abs(x))
    east += shared + waves(x, (20, 1), (40, 3), (150, 12), (300, 30))
    flattened = 1 - _ECCENTRICITY_SQUARED * np.sin(np.radians(lat)) ** 2
    meridian = _SEMI_MAJOR_AXIS * (1 - _ECCENTRICITY_SQUARED) / flattened**1.5
    parallel = _SEMI_MAJOR_AXIS * np.cos(np.radians(lat)) / np.sqrt(flattened)
    return lat + np.degrees(north / meridian), lon + np.degrees(east / parallel)


def _to_bd09(lat: Array, lon: Array) -> tuple[Array, Array]:
    length = np.hypot(lon, lat) + 0.00002 * np.sin(lat * _BD_FREQUENCY)
    angle = np.arctan2(lat, lon) + 0.000003 * np.cos(lon * _BD_FREQUENCY)
    return length * np.sin(angle) + 0.006, length * np.cos(angle) + 0.0065
