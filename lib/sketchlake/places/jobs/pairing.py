"""The inner loops of `nearby-join`: they find the places near each trip.

Each leg of a trip searches a `PlaceTree`. All lengths in the loops are chords: straight lines between unit vectors.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled, kernel
from sketchlake.geo import sphere
from sketchlake.places.jobs.place_tree import ROUNDING, PlaceTree
from sketchlake.places.jobs.trips import Trips

_PAIRS_AT_ONCE = 1 << 16  # The columns of so many pairs fit in the processor's cache.
_TIE = sphere.TIE / sphere.EARTH_RADIUS

Vector: TypeAlias = tuple[float, float, float]


class Pairs(NamedTuple):
    """One row for each trip and each place near it. Stops and places are given by their numbers."""

    stop: Array  # the trip's nearest stop, and the first one in a tie
    place: Array
    metres: Array
    leg: Array  # the stop at which the nearest leg starts


class _Leg(NamedTuple):
    start: Vector
    end: Vector
    has_length: bool
    normal: Vector  # of the plane through the leg and the centre of the Earth
    forward: Vector  # the direction of the leg at its start
    backward: Vector  # the opposite direction at its end


class _Found(NamedTuple):
    """The pairs of one batch, and an index that finds the current trip's pair with a place."""

    legs: Array
    places: Array
    squares: Array  # of the chords
    last_trips: Array  # for each place, the last trip that found it
    rows: Array  # for each place, the row of its pair with that trip


def near_places(trips: Trips, tree: PlaceTree, radius: float, limit: int | None) -> Iterator[Pairs]:
    """With a limit, a trip gets its nearest places and all that tie with the last one."""
    places = tree.places
    room = len(places) + _PAIRS_AT_ONCE  # The last trip of a batch can be near every place.
    found = _Found(
        legs=np.empty(room, np.int32),
        places=np.empty(room, np.int32),
        squares=np.empty(room),
        last_trips=np.full(len(places), -1, np.int32),
        rows=np.empty(len(places), np.int32),
    )
    legs = trips.legs
    reach = sphere.chord(radius) if radius < sphere.FARTHEST else np.inf
    most = limit and min(limit, len(places))
    travelled = None if legs.are_stops else _travelled(trips.stops)
    trip = 0
    while trip < len(trips):
        trip, count = _pair_trips(trip, trips.leg_offsets, legs.starts, legs.ends, tree, reach, most, found)
        place = found.places[:count].copy()
        leg = trips.first_stops.take(found.legs[:count])
        stop = leg
        if travelled is not None:
            stop = _nearest_stops(trips.stops, trips.stop_offsets, travelled, leg, places, place)
        yield Pairs(stop, place, sphere.metres_of(np.sqrt(found.squares[:count])), leg)


def _travelled(stops: Array) -> Array:
    """The length of the path from the first stop to each stop."""
    return np.append(0, np.cumsum(np.linalg.norm(np.diff(stops, axis=0), axis=1)))


@kernel
def _vector(rows: Array, row: int) -> Vector:
    return rows[row, 0], rows[row, 1], rows[row, 2]


@kernel
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _square_between(a: Vector, b: Vector) -> float:
    return _dot(_minus(a, b), _minus(a, b))


@kernel
def _leg(start: Vector, end: Vector) -> _Leg:
    x, y, z = _cross(start, _minus(end, start))  # The difference keeps this exact for a short leg.
    size = np.sqrt(x * x + y * y + z * z)
    if size == 0:
        return _Leg(start, end, False, start, start, start)
    normal = x / size, y / size, z / size
    return _Leg(start, end, True, normal, _cross(normal, start), _cross(end, normal))


@kernel
def _square_from(leg: _Leg, point: Vector) -> float:
    """The squared chord to the nearest point of the leg. The point may be inside the Earth, as a ball's centre is."""
    if not leg.has_length:
        return _square_between(leg.start, point)
    if _dot(point, leg.forward) > 0 and _dot(point, leg.backward) > 0:
        off_plane = _dot(point, leg.normal) ** 2
        return off_plane + (1 - np.sqrt(max(_dot(point, point) - off_plane, 0))) ** 2
    return min(_square_between(leg.start, point), _square_between(leg.end, point))


@compiled
def _pair_trips(
    trip: int,
    leg_offsets: Array,
    starts: Array,
    ends: Array,
    tree: PlaceTree,
    reach: float,
    most: int | None,
    found: _Found,
) -> tuple[int, int]:
    """Pairs the trips from this one on, until the batch is full. Returns the next trip, and the number of pairs."""
    count = 0
    while trip < len(leg_offsets) - 1 and count < _PAIRS_AT_ONCE:
        first_row = count
        has_one_leg = leg_offsets[trip + 1] - leg_offsets[trip] == 1
        for number in range(leg_offsets[trip], leg_offsets[trip + 1]):
            leg = _leg(_vector(starts, number), _vector(ends, number))
            node = 0
            while node < len(tree.jumps):
                if _square_from(leg, _vector(tree.balls, node)) > (reach + tree.balls[node, 3]) ** 2:
                    node = tree.jumps[node]
                    continue
                is_leaf = tree.jumps[node] == node + 1
                for place in range(tree.starts[node], tree.ends[node] if is_leaf else 0):
                    square = _square_from(leg, _vector(tree.places, place))
                    if has_one_leg:  # The processor cannot predict which places are near, so this has no branch.
                        _store(found, count, number, place, square)
                        count += square <= reach * reach
                    elif square <= reach * reach:
                        count = _store_if_nearest(found, count, trip, number, place, square)
                node += 1
        if most is not None and count - first_row > most:
            count = _keep_nearest(found, first_row, count, most)
        trip += 1
    return trip, count


@kernel
def _store(found: _Found, row: int, leg: int, place: int, square: float) -> None:
    found.legs[row] = leg
    found.places[row] = place
    found.squares[row] = square


@kernel
def _store_if_nearest(found: _Found, count: int, trip: int, leg: int, place: int, square: float) -> int:
    """A trip has each place once, with the first of its nearest legs. Returns the new number of pairs."""
    if found.last_trips[place] != trip:
        found.last_trips[place] = trip
        found.rows[place] = count
        _store(found, count, leg, place, square)
        return count + 1
    row = found.rows[place]
    if square < found.squares[row] and np.sqrt(square) + _TIE < np.sqrt(found.squares[row]):
        _store(found, row, leg, place, square)
    return count


@compiled
def _keep_nearest(found: _Found, first_row: int, end_row: int, most: int) -> int:
    farthest = np.partition(found.squares[first_row:end_row], most - 1)[most - 1]
    count = first_row
    for row in range(first_row, end_row):
        if found.squares[row] <= farthest:
            _store(found, count, found.legs[row], found.places[row], found.squares[row])
            count += 1
    return count


@compiled
def _nearest_stops(
    stops: Array, stop_offsets: Array, travelled: Array, leg_stops: Array, places: Array, paired: Array
) -> Array:
    """For each pair, the trip's stop that is nearest to the place. It need not be an end of the nearest leg.

    If a stop is 5 km farther from the place than a known stop, the next 5 km of the trip cannot have a nearer stop. So
    the search visits only a few stops of a long trip.
    """
    nearest = np.empty_like(leg_stops)
    trip = 0
    for pair in range(len(paired)):
        if not stop_offsets[trip] <= leg_stops[pair] < stop_offsets[trip + 1]:
            trip = np.searchsorted(stop_offsets, leg_stops[pair], side="right") - 1
        place = _vector(places, paired[pair])
        known = np.sqrt(_square_between(place, _vector(stops, leg_stops[pair])))
        best = np.inf
        stop = stop_offsets[trip]
        end = stop_offsets[trip + 1]
        while stop < end:
            away = np.sqrt(_square_between(place, _vector(stops, stop)))
            if away + _TIE < best:
                best = away
                nearest[pair] = stop
            worth_testing = travelled[stop] * (1 - ROUNDING) + away - min(best, known) - ROUNDING
            stop += 1 + np.searchsorted(travelled[stop + 1 : end], worth_testing)
    return nearest
