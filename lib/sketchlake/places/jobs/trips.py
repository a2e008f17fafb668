"""The trips of `nearby-join`, as stops and legs.

A distance is always measured from a leg. Without `--along`, each stop is a leg that ends where it starts.
"""

from dataclasses import dataclass

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.geo import cover, sphere
from sketchlake.places.stops import Route, legs_between


@dataclass(frozen=True)
class Trips:
    stops: Array  # unit vectors, one trip after another
    stop_offsets: Array  # where each trip's stops begin
    legs: sphere.Legs
    leg_offsets: Array  # where each trip's legs begin
    first_stops: Array  # for each leg, the number of the stop at which it starts

    @classmethod
    def of_stops(cls, lat: Array, lon: Array, stop_offsets: Array) -> "Trips":
        stops = sphere.vectors(lat, lon)
        return cls(stops, stop_offsets, sphere.Legs(stops, stops), stop_offsets, np.arange(len(stops)))

    @classmethod
    def of_legs(cls, lat: Array, lon: Array, vertices: Array, stop_offsets: Array) -> "Trips":
        stops = sphere.vectors(lat, lon)
        first_stops, last_stops = Route.of_trips(np.stack([lat, lon], axis=1), vertices, stop_offsets).legs()
        legs = legs_between(stops[first_stops], stops[last_stops])
        return cls(stops, stop_offsets, legs, first_stops.searchsorted(stop_offsets), first_stops)

    def __len__(self) -> int:
        return len(self.stop_offsets) - 1

    def cover(self, radius: float) -> cover.Ranges:
        """Geohash ranges that contain every place near a leg. The owner of a range is the leg's trip."""
        middles, half_lengths = self.legs.circles()
        ranges = cover.box_cells(*sphere.coordinates(middles), half_lengths + radius).ranges()
        return ranges._replace(owner=self.leg_offsets.searchsorted(ranges.owner, "right") - 1)
