"""Great-circle distances on a sphere of the Earth's mean radius, which are within 0.6% of the ellipsoid's."""

from dataclasses import dataclass

import numpy as np

from sketchlake.arrays.buffers import Array

EARTH_RADIUS = 6_371_008.8
FARTHEST = np.pi * EARTH_RADIUS
_AT_ONCE = 4096  # distances that cost as much as halving the work would


def vectors(lat: Array, lon: Array) -> Array:
    """A unit vector a row. They know no date line and no pole."""
    lat, lon = np.radians(lat), np.radians(lon)
    across = np.cos(lat)
    return np.stack([across * np.cos(lon), across * np.sin(lon), np.sin(lat)], axis=-1)


def coordinates(points: Array) -> tuple[Array, Array]:
    x, y, z = points.T
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("...i,...i", a, b)


def _length(a: Array) -> Array:
    return np.sqrt(_dot(a, a))


def between(a: Array, b: Array) -> Array:
    return 2 * EARTH_RADIUS * np.arctan2(_length(a - b), _length(a + b))


def distance(lat_a: Array, lon_a: Array, lat_b: Array, lon_b: Array) -> Array:
    return between(vectors(lat_a, lon_a), vectors(lat_b, lon_b))


def chord(metres: float) -> float:
    """The straight distance between unit vectors that lie so far apart."""
    return 2 * np.sin(min(metres, FARTHEST) / EARTH_RADIUS / 2)


@dataclass(frozen=True)
class Legs:
    """The shortest ways between pairs of points. A stop is a leg that ends where it starts."""

    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.starts)

    def circles(self) -> tuple[Array, Array]:
        """The centre and radius of a circle round each."""
        middles = self.starts + self.ends
        return middles / _length(middles)[:, None], between(self.starts, self.ends) / 2

    def distance(self, legs: Array, points: Array) -> Array:
        """From each point to the nearest point of the leg whose number stands beside it."""
        starts = self.starts[legs]
        to_start = between(starts, points)
        if self.ends is self.starts:
            return to_start
        ends = self.ends[legs]
        normals = np.cross(starts, ends - starts)  # exact for short legs too
        sizes = _length(normals)
        is_beside = (_dot(np.cross(starts, points), normals) > 0) & (_dot(np.cross(points, ends), normals) > 0)
        sines = np.abs(_dot(points, normals)) / np.where(sizes > 0, sizes, 1)
        across = np.where(is_beside, EARTH_RADIUS * np.arcsin(np.minimum(sines, 1)), np.inf)
        return np.minimum(np.minimum(to_start, between(ends, points)), across)

    def nearest(self, points: Array, within: float = np.inf) -> tuple[Array, Array]:
        """Each point's nearest leg, the first of equals, and its distance, which means nothing if past `within`.

        Points in geohash order are halved until few legs can be the nearest to any of them.
        """
        found, distances = np.zeros(len(points), np.int64), np.full(len(points), np.inf)
        work = [(0, len(points), np.arange(len(self)))] if len(points) else []
        while work:
            start, stop, legs = work.pop()
            own, middle = points[start:stop], (start + stop) // 2
            reach, away = between(own, points[middle]).max() + 1e-3, self.distance(legs, points[middle])
            legs = legs[away <= min(away.min() + reach, within) + reach]
            if len(legs) > 1 and len(own) > 1 and len(legs) * len(own) > _AT_ONCE:
                work += [(start, middle, legs), (middle, stop, legs)]
            elif len(legs):
                each = self.distance(legs, own[:, None])
                found[start:stop], distances[start:stop] = legs[each.argmin(1)], each.min(1)
        return found, distances
