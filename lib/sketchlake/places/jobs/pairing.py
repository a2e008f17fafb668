"""The kernel of `nearby-join`: trips against places in geohash order."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.processor import compiled
from sketchlake.geo import cover, geohash, sphere

PAIRS_AT_ONCE = 1 << 19


class Pairs(NamedTuple):
    """A row for each trip and each place near it. Stops and places are given by their numbers."""

    stop: Array  # the nearest, and the first of equals
    place: Array
    metres: Array
    leg: Array | None = None  # the stop at which the nearest leg starts


def in_geohash_order(places: tuple[Array, Array]) -> tuple[Array, Array, Array]:
    """The places' numbers, codes and unit vectors."""
    codes = geohash.encode(*places)
    order = np.argsort(codes, kind="stable")  # takes no time if they are in order, as `places` writes them
    return order, codes[order], sphere.vectors(*places)[order]


def nearest_stops(
    stops: tuple[Array, Array], trip_starts: Array, places: tuple[Array, Array], radius: float
) -> Iterator[Pairs]:
    order, codes, place_points = in_geohash_order(places)
    stop_points = sphere.vectors(*stops)
    cells = cover.box_cells(*stops, radius).ranges()
    cell_starts = offsets_of(np.bincount(cells.owner, minlength=len(stop_points)))[trip_starts]
    runs = cells.owner, codes.searchsorted(cells.low), codes.searchsorted(cells.high)
    # The chord lets a little too much through, so that the exact distance decides as it does in `nearby`.
    limit, trip = (sphere.chord(radius) + 1e-12) ** 2, 0
    pairs, squares = np.empty((2, len(codes) + PAIRS_AT_ONCE), np.int64), np.empty(len(codes) + PAIRS_AT_ONCE)
    while trip < len(trip_starts) - 1:
        trip, count = _pair(trip, cell_starts, *runs, stop_points, place_points, limit, pairs, squares)
        stop, place = pairs[:, :count]
        metres = sphere.between(stop_points.take(stop, 0), place_points.take(place, 0))
        is_near = metres <= radius
        yield Pairs(stop[is_near], order[place[is_near]], metres[is_near])


@compiled
def _pair(
    trip: int,
    cell_starts: Array,
    owners: Array,
    firsts: Array,
    ends: Array,
    stops: Array,
    places: Array,
    limit: float,
    pairs: Array,
    squares: Array,
) -> tuple[int, int]:
    """From this trip on, until the next might not fit. Returns that one, and the number of pairs."""
    count, slots = 0, np.full(len(places), -1)
    while trip < len(cell_starts) - 1 and count + len(places) <= len(squares):
        first_slot = count
        for cell in range(cell_starts[trip], cell_starts[trip + 1]):
            stop = owners[cell]
            x, y, z = stops[stop, 0], stops[stop, 1], stops[stop, 2]
            for place in range(firsts[cell], ends[cell]):
                square = (places[place, 0] - x) ** 2 + (places[place, 1] - y) ** 2 + (places[place, 2] - z) ** 2
                if square > limit:
                    continue
                if slots[place] < first_slot:
                    slots[place], squares[count] = count, np.inf
                    count += 1
                if square < squares[slots[place]]:
                    pairs[0, slots[place]], pairs[1, slots[place]], squares[slots[place]] = stop, place, square
        trip += 1
    return trip, count
