"""The geohash cells that hold every point within a radius of a stop or a leg, and their ranges of codes."""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.geo import geohash, sphere
from sketchlake.geo.geohash import LEVELS

_SLACK = 1e-4  # metres, against rounding at the rim
_RIM_SHARE = 1 / 24  # of the radius: how far a cell on the rim may reach from its centre
_ACROSS, _UP = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])


class Cells(NamedTuple):
    owner: Array  # the stop or leg
    column: Array
    row: Array
    level: Array

    def where(self, wanted: Array) -> "Cells":
        return Cells(*(values[wanted] for values in self))

    def ranges(self) -> "Ranges":
        return Ranges(self.owner, *geohash.cell_ranges(self.column, self.row, self.level))


class Ranges(NamedTuple):
    """Codes that are `>= low` and `< high`."""

    owner: Array
    low: Array
    high: Array


def box_cells(lat: Array, lon: Array, radius: Array | float) -> Cells:
    """One to four cells of one size for each circle, which hold its true extent. Loose, but quick for millions."""
    angle = (radius + _SLACK) / sphere.EARTH_RADIUS
    rise = np.degrees(angle)
    has_pole = np.abs(lat) + rise >= 90
    sine = np.sin(np.minimum(angle, np.pi / 2)) / np.cos(np.radians(lat))
    half_width = np.degrees(np.arcsin(np.minimum(sine, 1)))
    south, north = geohash.row_of(lat - rise), geohash.row_of(lat + rise)
    # Columns run on past the date line, and wrap round below.
    west, east = (np.floor(((lon + side * half_width) / 360 + 0.5) * 2**LEVELS).astype(np.int64) for side in (-1, 1))
    west, east = np.where(has_pole, 0, west - 1), np.where(has_pole, 2**LEVELS - 1, east + 1)
    shift = np.minimum(np.frexp(np.maximum(east - west, north - south))[1], LEVELS - 1).astype(np.int64)
    west, east, south, north = west >> shift, east >> shift, south >> shift, north >> shift
    owner, corner = np.nonzero((west[:, None] + _ACROSS <= east[:, None]) & (south[:, None] + _UP <= north[:, None]))
    level = LEVELS - shift[owner]
    return Cells(owner, west[owner] + _ACROSS[corner] & (1 << level) - 1, south[owner] + _UP[corner], level)


def cover_cells(legs: sphere.Legs, radius: float, most_on_rim: int) -> Cells:
    """Cells on the rim are quartered until they are small beside the radius, or a leg has too many of them."""
    middles, half_lengths = legs.circles()
    cells, kept = box_cells(*sphere.coordinates(middles), half_lengths + radius + _SLACK), []
    while len(cells.owner):
        centres, reach = _circles(cells)
        away = legs.distance(cells.owner, centres)
        touches = away - reach <= radius + _SLACK
        is_split = touches & (away + reach > radius) & (reach > radius * _RIM_SHARE) & (cells.level < LEVELS)
        is_split &= 2 * np.bincount(cells.owner, is_split)[cells.owner] <= most_on_rim
        kept.append(cells.where(touches & ~is_split))
        cells = _quarters(cells.where(is_split))
    return Cells(*map(np.concatenate, zip(*kept, strict=True)))


def _circles(cells: Cells) -> tuple[Array, Array]:
    """Each cell's centre, and the distance to its farthest point: a corner on the side of the equator."""
    height = 180 / 2.0**cells.level
    lat, lon = (cells.row + 0.5) * height - 90, (cells.column + 0.5) * 2 * height - 180
    centres = sphere.vectors(lat, lon)
    return centres, sphere.between(centres, sphere.vectors(lat - np.copysign(height / 2, lat), lon + height))


def _quarters(cells: Cells) -> Cells:
    column, row = 2 * cells.column[:, None] + _ACROSS, 2 * cells.row[:, None] + _UP
    return Cells(np.repeat(cells.owner, 4), column.ravel(), row.ravel(), np.repeat(cells.level + 1, 4))


def cover(legs: sphere.Legs, radius: float, most_ranges: int) -> Ranges:
    """In order of owner and code. Neighbours are merged, and then the narrowest gaps until few enough are left."""
    ranges = cover_cells(legs, radius, 6 * most_ranges).ranges()
    order = np.lexsort((ranges.low, ranges.owner))
    owner, low, high = (values[order] for values in ranges)
    gaps = np.where(np.diff(owner, prepend=-1) > 0, geohash.END, low - np.roll(high, 1))
    ranks = np.empty(len(owner), np.int64)
    ranks[np.lexsort((-gaps, owner))] = np.arange(len(owner)) - owner.searchsorted(owner)
    starts = (gaps > 0) & (ranks < most_ranges)
    return Ranges(owner[starts], low[starts], high[np.roll(starts, -1)])


def unite(ranges: Ranges) -> tuple[Array, Array]:
    """The lows and highs of ranges that hold the same codes, in order and without overlap."""
    order = np.argsort(ranges.low)
    low, high = ranges.low[order], np.maximum.accumulate(ranges.high[order])
    starts = np.append(True, low[1:] > high[:-1])
    return low[starts], high[np.roll(starts, -1)]


def overlap(low: Array, high: Array, least: Array, most: Array) -> Array:
    """Whether united ranges hold any code from `least` to `most`, both included."""
    return high.searchsorted(least, "right") < low.searchsorted(most, "right")
