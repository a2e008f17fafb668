"""Covers a circle, or the corridor along a leg, with geohash cells.

A cover contains every point within the radius, and some points outside it. A search reads only the places in the
cover, and then measures their exact distances. Each cell is one range of geohash codes.
"""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.geo import geohash, sphere
from sketchlake.geo.geohash import LEVELS

_SLACK = 1e-4  # These metres are added to a radius, so that rounding never loses a point on the edge.
_EDGE_CELL_SIZE = 1 / 24  # A cell on the edge is split until its own radius is this share of the search radius.
# The column and the row of each cell in a square of four.
_ACROSS = np.array([0, 0, 1, 1])
_UP = np.array([0, 1, 0, 1])


class Cells(NamedTuple):
    owner: Array  # the number of the stop or leg that the cell covers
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
    """One to four cells of equal size that contain each circle. This cover is loose, but very fast to compute."""
    angle = (radius + _SLACK) / sphere.EARTH_RADIUS
    half_height = np.degrees(angle)
    has_pole = np.abs(lat) + half_height >= 90
    sine = np.sin(np.minimum(angle, np.pi / 2)) / np.cos(np.radians(lat))
    half_width = np.degrees(np.arcsin(np.minimum(sine, 1)))
    south = geohash.row_of(lat - half_height)
    north = geohash.row_of(lat + half_height)
    # Here a column number can go past the date line. The last line wraps it around.
    west, east = (np.floor(((lon + side * half_width) / 360 + 0.5) * 2**LEVELS).astype(np.int64) for side in (-1, 1))
    west = np.where(has_pole, 0, west - 1)
    east = np.where(has_pole, 2**LEVELS - 1, east + 1)
    # Choose the smallest cells that are at least as wide and as high as the circle.
    shift = np.minimum(np.frexp(np.maximum(east - west, north - south))[1], LEVELS - 1).astype(np.int64)
    west = west >> shift
    east = east >> shift
    south = south >> shift
    north = north >> shift
    owner, corner = np.nonzero((west[:, None] + _ACROSS <= east[:, None]) & (south[:, None] + _UP <= north[:, None]))
    level = LEVELS - shift[owner]
    return Cells(owner, west[owner] + _ACROSS[corner] & (1 << level) - 1, south[owner] + _UP[corner], level)


def cover_cells(legs: sphere.Legs, radius: float, most_on_edge: int) -> Cells:
    """A tight cover. Each cell on the edge is split into four, until it is small or its leg has too many such cells."""
    middles, half_lengths = legs.circles()
    cells = box_cells(*sphere.coordinates(middles), half_lengths + radius + _SLACK)
    kept = []
    while len(cells.owner):
        centres, reach = _circles(cells)
        away = legs.distance(cells.owner, centres)
        touches = away - reach <= radius + _SLACK
        is_split = touches & (away + reach > radius) & (reach > radius * _EDGE_CELL_SIZE) & (cells.level < LEVELS)
        is_split &= 2 * np.bincount(cells.owner, is_split)[cells.owner] <= most_on_edge
        kept.append(cells.where(touches & ~is_split))
        cells = _quarters(cells.where(is_split))
    return Cells(*map(np.concatenate, zip(*kept, strict=True)))


def _circles(cells: Cells) -> tuple[Array, Array]:
    """Each cell's centre, and the distance to its farthest point. That point is a corner nearer to the equator."""
    height = 180 / 2.0**cells.level
    lat = (cells.row + 0.5) * height - 90
    lon = (cells.column + 0.5) * 2 * height - 180
    centres = sphere.vectors(lat, lon)
    return centres, sphere.between(centres, sphere.vectors(lat - np.copysign(height / 2, lat), lon + height))


def _quarters(cells: Cells) -> Cells:
    column = 2 * cells.column[:, None] + _ACROSS
    row = 2 * cells.row[:, None] + _UP
    return Cells(np.repeat(cells.owner, 4), column.ravel(), row.ravel(), np.repeat(cells.level + 1, 4))


def cover(legs: sphere.Legs, radius: float, most_ranges: int) -> Ranges:
    """A tight cover as at most so many ranges for each leg, sorted by leg and code.

    Ranges that touch are merged. If too many remain, the ranges with the smallest gaps between them are merged too.
    """
    ranges = cover_cells(legs, radius, 6 * most_ranges).ranges()
    order = np.lexsort((ranges.low, ranges.owner))
    owner, low, high = (values[order] for values in ranges)
    gaps = np.where(np.diff(owner, prepend=-1) > 0, geohash.END, low - np.roll(high, 1))
    ranks = np.empty(len(owner), np.int64)
    ranks[np.lexsort((-gaps, owner))] = np.arange(len(owner)) - owner.searchsorted(owner)
    starts = (gaps > 0) & (ranks < most_ranges)
    return Ranges(owner[starts], low[starts], high[np.roll(starts, -1)])


def unite(ranges: Ranges) -> tuple[Array, Array]:
    """The union of all ranges, as the lows and highs of sorted ranges that do not overlap."""
    order = np.argsort(ranges.low)
    low = ranges.low[order]
    high = np.maximum.accumulate(ranges.high[order])
    starts = np.append(True, low[1:] > high[:-1])
    return low[starts], high[np.roll(starts, -1)]


def overlap(low: Array, high: Array, least: Array, most: Array) -> Array:
    """Whether the ranges from `unite` contain any code from `least` to `most`, both included."""
    return high.searchsorted(least, "right") < low.searchsorted(most, "right")
