"""`nearby-join --along`: the legs of trips against places."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import positions
from sketchlake.geo import cover, sphere
from sketchlake.places.jobs.pairing import PAIRS_AT_ONCE, Pairs, in_geohash_order
from sketchlake.places.stops import Route, legs_between


@dataclass(frozen=True)
class TripLegs:
    stops: Array  # unit vectors, trip by trip
    trip_starts: Array
    legs: sphere.Legs
    first_stops: Array  # of each leg, in order

    @classmethod
    def of(cls, stops: tuple[Array, Array], vertices: Array, trip_starts: Array) -> "TripLegs":
        has_lines = np.repeat(np.maximum.reduceat(vertices, trip_starts[:-1]) >= 0, np.diff(trip_starts))
        follows_gap = has_lines & (vertices <= 0)
        follows_gap[trip_starts[:-1]] = True
        firsts, lasts = Route(np.stack(stops, axis=1), follows_gap[1:]).legs()
        points = sphere.vectors(*stops)
        return cls(points, trip_starts, legs_between(points[firsts], points[lasts]), firsts)

    def cover(self, radius: float) -> cover.Ranges:
        """Codes that hold every place near a leg, by trip."""
        middles, half_lengths = self.legs.circles()
        ranges = cover.box_cells(*sphere.coordinates(middles), half_lengths + radius).ranges()
        return ranges._replace(owner=self.trip_starts.searchsorted(self.first_stops[ranges.owner], "right") - 1)

    def near(self, places: tuple[Array, Array], radius: float) -> Iterator[Pairs]:
        waiting: list[Pairs] = []
        size = 0
        for pairs in self._trip_by_trip(places, radius):
            waiting.append(pairs)
            size += len(pairs.place)
            if size >= PAIRS_AT_ONCE:
                yield _joined(waiting)
                waiting = []
                size = 0
        if waiting:
            yield _joined(waiting)

    def _trip_by_trip(self, places: tuple[Array, Array], radius: float) -> Iterator[Pairs]:
        order, codes, points = in_geohash_order(places)
        ranges = self.cover(radius)
        rows = cover.Ranges(ranges.owner, codes.searchsorted(ranges.low), codes.searchsorted(ranges.high))
        rows = cover.Ranges(*(values[rows.low < rows.high] for values in rows))
        trips, firsts = np.unique(rows.owner, return_index=True)
        for trip, (first, end) in zip(trips, pairwise([*firsts, len(rows.owner)]), strict=True):
            low, high = cover.unite(cover.Ranges(*(values[first:end] for values in rows)))
            candidates = np.repeat(low, high - low) + positions(high - low)
            yield self._measured(trip, order[candidates], points[candidates], radius)

    def _measured(self, trip: int, places: Array, points: Array, radius: float) -> Pairs:
        first_stop, end_stop = self.trip_starts[trip : trip + 2]
        own = slice(*self.first_stops.searchsorted([first_stop, end_stop]))
        legs, metres = sphere.Legs(self.legs.starts[own], self.legs.ends[own]).nearest(points, radius)
        near = np.flatnonzero(metres <= radius)
        stops = self.stops[first_stop:end_stop]
        nearest = sphere.Legs(stops, stops).nearest(points[near])[0]
        return Pairs(first_stop + nearest, places[near], metres[near], self.first_stops[own][legs[near]])


def _joined(pairs: list[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*pairs, strict=True)))
