"""Sends the stops of `nearby-join` to the tasks that read the files of `places` near them.

Every task that reads a file gets all the stops of a trip that can be near a place in that file. So each pair of a trip
and a place is made exactly once, and the places never move between tasks.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, group, hash_texts, numbers, positions, spans
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.geo import cover, geohash
from sketchlake.places.jobs.trips import Trips
from sketchlake.places.store import PlaceStore
from sketchlake.warehouse.files import DataFile

STOPS = Channel(
    "stops",
    file=pa.int32(),
    order=pa.int64(),  # Sorting by it gives the order of the input.
    trip=pa.string(),
    stop=pa.string(),
    lat=pa.float64(),
    lon=pa.float64(),
    vertex=pa.int32(),  # its number in a line, or -1 for a point
)

_MOST_READERS = 8
_FILES_IN_A_PART = 16


@dataclass(frozen=True)
class StopRouting:
    files: list[DataFile]  # in the order of their least geohash
    least: Array  # each file's least geohash code
    most: Array  # the greatest code of each file and all files before it, so that it is sorted even if files overlap
    radius: float
    along: bool
    readers: int  # So many tasks share the trips of one file, so that a crowded cell does not leave all work to one.
    parts: int

    @classmethod
    def of(cls, store: PlaceStore, radius: float, along: bool, cores: int) -> "StopRouting":
        order = np.argsort(store.least, kind="stable")
        files = [store.snapshot.files[number] for number in order]
        readers = min(cores, _MOST_READERS)
        reads = readers * len(files)
        parts = max(min(cores, reads), reads // _FILES_IN_A_PART, 1)
        return cls(files, store.least[order], np.maximum.accumulate(store.most[order]), radius, along, readers, parts)

    def send(self, stops: pa.RecordBatch, trip_keys: Array) -> Outbox:
        if self.along:  # Legs can be made only after all stops of a trip have met in one task.
            return STOPS.by(trip_keys, self.parts, columns_of(stops) | {"file": np.zeros(len(stops), np.int32)})
        rows, files = self._files_reached(cover.box_cells(*degrees_of(stops), self.radius).ranges())
        return self._to_files(stops.take(rows), trip_keys[rows], files)

    def send_whole_trips(self, inbox: Inbox) -> Outbox:
        """With `--along`, a file needs every stop of a trip that passes it, because any stop can be the nearest."""
        stops, offsets = sort_by_trip(inbox[STOPS])
        if len(stops):
            trips, files = self._files_reached(self.trips_of(stops, offsets).cover(self.radius))
            sizes, rows = spans(offsets, trips)
            yield from self._to_files(stops.take(rows), hash_texts(stops["trip"])[rows], np.repeat(files, sizes))

    def trips_of(self, stops: pa.RecordBatch, offsets: Array) -> Trips:
        if self.along:
            return Trips.of_legs(*degrees_of(stops), numbers(stops["vertex"]), offsets)
        return Trips.of_stops(*degrees_of(stops), offsets)

    def _files_reached(self, ranges: cover.Ranges) -> tuple[Array, Array]:
        """Each distinct pair of an owner and a file that one of the owner's ranges overlaps."""
        first = self.most.searchsorted(ranges.low)
        end = self.least.searchsorted(ranges.high)
        sizes = np.maximum(end - first, 0)
        owners = np.repeat(ranges.owner, sizes)
        files = np.repeat(first, sizes) + positions(sizes)
        distinct = dense_ids(owners * len(self.files) + files)[1]
        return owners[distinct], files[distinct]

    def _to_files(self, stops: pa.RecordBatch, trip_keys: Array, files: Array) -> Outbox:
        parts = (files * self.readers + trip_keys % self.readers) % self.parts
        return STOPS.split(parts, self.parts, columns_of(stops) | {"file": files.astype(np.int32)})


def degrees_of(rows: pa.RecordBatch) -> tuple[Array, Array]:
    return numbers(rows["lat"], np.float64), numbers(rows["lon"], np.float64)


def sort_by_trip(stops: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
    """The stops one trip after another, each trip in the order of the input, and the offset of each trip."""
    if stops["trip"].null_count:
        # Each stop is its own trip. In geohash order, consecutive stops find the same places, which are then cached.
        return stops.take(np.argsort(geohash.encode(*degrees_of(stops)))), np.arange(len(stops) + 1)
    input_order = np.argsort(numbers(stops["order"]))
    trips, firsts = dense_ids(hash_texts(stops["trip"])[input_order])
    trip_order, offsets = group(trips, len(firsts))
    return stops.take(input_order[trip_order]), offsets
