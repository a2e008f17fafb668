"""Great-circle distances on a sphere with the Earth's mean radius. They are within 0.6% of those on the ellipsoid."""

from dataclasses import dataclass

import numpy as np

from sketchlake.arrays.buffers import Array

EARTH_RADIUS = 6_371_008.8
FARTHEST = np.pi * EARTH_RADIUS
TIE = 1e-6  # Distances that differ by fewer metres are equal, so that rounding never chooses between two legs.
_DISTANCES_AT_ONCE = 4096  # Computing so many costs about as much as splitting the points once more.


def vectors(lat: Array, lon: Array) -> Array:
    """One unit vector in each row. Vectors need no special cases at the date line or at the poles."""
    lat, lon = np.radians(lat), np.radians(lon)
    across = np.cos(lat)
    return np.stack([across * np.cos(lon), across * np.sin(lon), np.sin(lat)], axis=-1)


def coordinates(points: Array) -> tuple[Array, Array]:
    """The latitudes and longitudes of unit vectors."""
    x, y, z = points.T
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("...i,...i", a, b)


def _length(a: Array) -> Array:
    return np.sqrt(_dot(a, a))


def between(a: Array, b: Array) -> Array:
    """The metres between unit vectors."""
    return 2 * EARTH_RADIUS * np.arctan2(_length(a - b), _length(a + b))


def distance(lat_a: Array, lon_a: Array, lat_b: Array, lon_b: Array) -> Array:
    return between(vectors(lat_a, lon_a), vectors(lat_b, lon_b))


def chord(metres: float) -> float:
    """The length of the straight line between two unit vectors that are so many metres apart on the surface."""
    return 2 * np.sin(min(metres, FARTHEST) / EARTH_RADIUS / 2)


def metres_of(chords: Array) -> Array:
    """The reverse of `chord`."""
    return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chords / 2, 1))


@dataclass(frozen=True)
class Legs:
    """The shortest paths between pairs of unit vectors. A stop is a leg that ends where it starts."""

    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def are_stops(self) -> bool:
        return self.ends is self.starts

    def circles(self) -> tuple[Array, Array]:
        """The centre and the radius of the smallest circle around each leg."""
        middles = self.starts + self.ends
        return middles / _length(middles)[:, None], between(self.starts, self.ends) / 2

    def distance(self, legs: Array, points: Array) -> Array:
        """The metres from each point to its leg. `legs` has the number of a leg for each point."""
        starts = self.starts[legs]
        to_start = between(starts, points)
        if self.are_stops:
            return to_start
        ends = self.ends[legs]
        normals = np.cross(starts, ends - starts)  # The difference keeps this exact for a short leg.
        sizes = _length(normals)
        is_beside = (_dot(np.cross(starts, points), normals) > 0) & (_dot(np.cross(points, ends), normals) > 0)
        sines = np.abs(_dot(points, normals)) / np.where(sizes > 0, sizes, 1)
        across = np.where(is_beside, EARTH_RADIUS * np.arcsin(np.minimum(sines, 1)), np.inf)
        return np.minimum(np.minimum(to_start, between(ends, points)), across)

    def nearest(self, points: Array, within: float = np.inf) -> tuple[Array, Array]:
        """Each point's nearest leg, and the distance to it. In a tie, the first leg wins.

        For a point that is farther than `within` from every leg, the distance is only known to be above `within`.

        The points should be in geohash order. They are split into halves again and again, and each half keeps only the
        legs that can be the nearest to one of its points.
        """
        found = np.zeros(len(points), np.int64)
        distances = np.full(len(points), np.inf)
        work = [(0, len(points), np.arange(len(self)))] if len(points) else []
        while work:
            start, end, legs = work.pop()
            own = points[start:end]
            middle = (start + end) // 2
            spread = between(own, points[middle]).max() + 1e-3
            to_middle = self.distance(legs, points[middle])
            legs = legs[to_middle <= min(to_middle.min() + spread, within) + spread]
            if len(legs) > 1 and len(own) > 1 and len(legs) * len(own) > _DISTANCES_AT_ONCE:
                work += [(start, middle, legs), (middle, end, legs)]
            elif len(legs):
                metres = self.distance(legs, own[:, None])
                distances[start:end] = metres.min(1)
                found[start:end] = legs[(metres <= distances[start:end, None] + TIE).argmax(1)]
        return found, distances
