"""Shuffles whole Arrow batches between tasks.

Spark spends about a microsecond on each row that it moves, and a join here moves tens of millions of small ones. So a
task splits its output by destination itself, and Spark moves a parcel of rows as one value.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from sketchlake.sketches.buffers import Array
from sketchlake.sketches.keys import group, part_of
from sketchlake.spark.tasks import Stream, map_batches

if TYPE_CHECKING:  # the commands that start no JVM use channels too
    from pyspark.sql import DataFrame, SparkSession

PARCEL_SCHEMA = pa.schema({"part": pa.int32(), "channel": pa.string(), "data": pa.binary()})
_PARCEL_BYTES = 2 << 20

Rows: TypeAlias = pa.RecordBatch | Mapping[str, Any]
Outbox = Iterator[pa.RecordBatch]  # of PARCEL_SCHEMA


class Channel:
    """One kind of row. Columns that it does not name are dropped from what is sent."""

    def __init__(self, name: str, /, **columns: pa.DataType) -> None:
        self.name, self.columns, self.schema = name, columns, pa.schema(columns)

    def batch(self, rows: Rows) -> pa.RecordBatch:
        return pa.record_batch([rows[name] for name in self.columns], schema=self.schema)

    def to(self, part: int, rows: Rows) -> Outbox:
        batch = self.batch(rows)
        step = max(1, batch.num_rows * _PARCEL_BYTES // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, step):
            data = batch.slice(start, step).serialize()
            offsets = pa.py_buffer(np.array([0, data.size], np.int32))
            column = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, data])
            yield pa.record_batch([[part], [self.name], column], schema=PARCEL_SCHEMA)

    def split(self, destinations: Array, parts: int, rows: Rows) -> Outbox:
        batch = self.batch(rows)
        order, offsets = group(destinations, parts)
        for part in np.flatnonzero(np.diff(offsets)).tolist():
            yield from self.to(part, batch if parts == 1 else batch.take(order[offsets[part] : offsets[part + 1]]))

    def by(self, key: str | Array, parts: int, rows: Rows) -> Outbox:
        """Equal keys, which must be hashes, reach the same part."""
        return self.split(part_of(np.asarray(rows[key] if isinstance(key, str) else key), parts), parts, rows)

    def open(self, data: bytes) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(pa.py_buffer(data), self.schema)

    def whole(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch:
        filled = [batch for batch in batches if len(batch)]
        if len(filled) == 1:
            return filled[0]
        return pa.concat_batches(filled) if filled else pa.RecordBatch.from_pylist([], self.schema)


class Inbox:
    """What a task was sent. Each channel can be read once."""

    def __init__(self, batches: Iterable[pa.RecordBatch], streamed: Channel | None) -> None:
        self.part = 0
        self._parcels = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        self._held: dict[str, list[bytes]] = {}
        for self.part, name, data in self._parcels:  # noqa: B020
            self._held.setdefault(name, []).append(data)
            if streamed and name == streamed.name:
                break

    def __getitem__(self, channel: Channel) -> pa.RecordBatch:
        return channel.whole([channel.open(data) for data in self._held.pop(channel.name, [])])

    def pass_on(self) -> Outbox:
        """The parcels of the channels that were not read."""
        for name, parcels in self._held.items():
            for data in parcels:
                yield pa.record_batch([[self.part], [name], [data]], schema=PARCEL_SCHEMA)

    def stream(self, channel: Channel, rows: int = 1 << 20) -> Iterator[pa.RecordBatch]:
        """The streamed channel, in batches of about so many rows."""
        waiting = [self[channel]]
        count = waiting[0].num_rows
        for _, _, data in self._parcels:
            if count >= rows:
                yield channel.whole(waiting)
                waiting, count = [], 0
            waiting.append(channel.open(data))
            count += waiting[-1].num_rows
        if count:
            yield channel.whole(waiting)


@dataclass(frozen=True)
class Parcels:
    frame: DataFrame
    held: ExitStack  # releases what `keep` has stored

    def __getitem__(self, channels: Channel | tuple[Channel, ...]) -> Parcels:
        names = [channel.name for channel in (channels if isinstance(channels, tuple) else [channels])]
        return replace(self, frame=self.frame.where(self.frame["channel"].isin(names)))

    def __add__(self, other: Parcels) -> Parcels:
        return replace(self, frame=self.frame.union(other.frame))

    @property
    def cores(self) -> int:
        return self.frame.sparkSession.sparkContext.defaultParallelism

    def keep(self, now: bool = False) -> Parcels:
        """For parcels that are read more than once. They are computed on first use, or now."""
        from sketchlake.spark.session import kept_on_disk

        kept = replace(self, frame=self.held.enter_context(kept_on_disk(self.frame)))
        if now:
            kept.totals()
        return kept

    def gather(self, parts: int, task: Callable[[Inbox], Outbox], streamed: Channel | None = None) -> Parcels:
        """Run a task on all that was sent to each part. It need not hold the streamed channel, which comes last.

        Spark may run no task at all if nothing was sent to any part.
        """
        frame = self.frame.repartitionById(parts, "part")
        if streamed:
            frame = frame.sortWithinPartitions(self.frame["channel"] == streamed.name)
        return replace(self, frame=map_batches(frame, lambda batches: task(Inbox(batches, streamed)), PARCEL_SCHEMA))

    def map(self, channel: Channel, task: Callable[[pa.RecordBatch], Outbox], rows: int = 1 << 17) -> Parcels:
        """Run a task on a channel's batches where they are, without a shuffle."""
        stream = self.stream(channel, rows)
        return replace(self, frame=stream.map(lambda own: itertools.chain.from_iterable(map(task, own)), PARCEL_SCHEMA))

    def stream(self, channel: Channel, rows: int = 1) -> Stream:
        return Stream(self[channel].frame, lambda batches: Inbox(batches, channel).stream(channel, rows))

    def rows(self, channel: Channel) -> DataFrame:
        return self.stream(channel).map(iter, channel.schema)

    def to_every_part(self, parts: int) -> Parcels:
        """For a `gather` whose tasks have work to do even if nothing was sent to them."""
        calls = self.frame.sparkSession.range(parts, numPartitions=1).selectExpr("int(id)", "'call'", "X''")
        return replace(self, frame=self.frame.union(calls))

    def coalesce(self, parts: int) -> Parcels:
        return replace(self, frame=self.frame.coalesce(parts))

    def collect(self, *channels: Channel) -> list[pa.RecordBatch]:
        """Only for channels whose size does not grow with the input."""
        parcels = self[channels].frame.collect()
        return [
            channel.whole([channel.open(bytes(data)) for _, name, data in parcels if name == channel.name])
            for channel in channels
        ]

    def totals(self) -> Counter[str]:
        """The sums of what the tasks have reported with `count`."""
        totals: Counter[str] = Counter()
        for name, number in zip(*self.collect(COUNTS)[0].to_pydict().values(), strict=True):
            totals[name] += number
        return totals


def parcels_of(spark: SparkSession, outbox: Outbox, held: ExitStack) -> Parcels:
    """What the driver itself sends."""
    return Parcels(spark.createDataFrame(pa.Table.from_batches(outbox, PARCEL_SCHEMA)).coalesce(1), held)


COUNTS = Channel("counts", name=pa.string(), number=pa.int64())


def count(**numbers: Any) -> Outbox:
    return COUNTS.to(0, {"name": list(numbers), "number": [int(number) for number in numbers.values()]})


def columns_of(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def parts_for(size: int, part_size: int, cores: int) -> int:
    """Enough parts to bound each one, and to use the cores unless the work is tiny."""
    needed = -(-size // part_size)
    return max(1, min(cores, 100 * size // part_size)) if needed <= cores else cores * -(-needed // cores)
