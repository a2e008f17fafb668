"""`nearby-join --limit`: keeps each trip's nearest places.

A trip can reach several files of `places`. The task for each file sends its nearest places, and all pairs of a trip
meet in one task, which makes the final choice.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import numbers, positions
from sketchlake.engine.channels import Channel, Inbox, Outbox
from sketchlake.warehouse.writer import TableWriter

_TRIP = "hash of the trip"  # a column name that no kept column is likely to have


class NearestFew:
    def __init__(self, schema: pa.Schema, limit: int, parts: int) -> None:
        self._channel = Channel.of("pairs", schema.append(pa.field(_TRIP, pa.int64())))
        self._limit = limit
        self._parts = parts

    def send(self, pairs: pa.RecordBatch, trip_keys: Array) -> Outbox:
        return self._channel.by(_TRIP, self._parts, self._nearest(pairs.append_column(_TRIP, pa.array(trip_keys))))

    def write(self, writer: TableWriter, inbox: Inbox) -> Outbox:
        return writer.write([self._nearest(inbox[self._channel]).drop_columns(_TRIP)])

    def _nearest(self, pairs: pa.RecordBatch) -> pa.RecordBatch:
        """If two places are equally far, the smaller id comes first, as in `nearby`."""
        order = pc.sort_indices(pairs, [(name, "ascending") for name in (_TRIP, "distance_m", "id")]).to_numpy()
        sizes = np.unique(numbers(pairs[_TRIP]), return_counts=True)[1]
        return pairs.take(order[positions(sizes) < self._limit])
