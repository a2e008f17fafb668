"""The parcels of a job's stage, on the executors, and the tasks that make the next stage's of them."""

from __future__ import annotations

import functools
import itertools
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from sketchlake.spark import pairs
from sketchlake.spark.channels import COUNTS, Channel, Inbox, Outbox, Parcel
from sketchlake.spark.pairs import Pairs
from sketchlake.spark.tasks import Work, deal, map_batches

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import DataFrame

    from sketchlake.spark.session import Spark

_AS_ROWS = pa.schema({"part": pa.int32(), "channel": pa.int32(), "data": pa.binary()})
_RECEIPTS = Channel("receipts", share=pa.int64(), pickled=pa.binary())


@dataclass
class _Receipt:
    """What the driver knows of stored parcels."""

    is_in_place: dict[int, bool] = field(default_factory=dict)  # of each channel: whether all are for their own part
    totals: Counter[str] = field(default_factory=Counter)

    def add(self, is_in_place: dict[int, bool], totals: Mapping[str, int]) -> None:
        self.is_in_place |= {code: own and self.is_in_place.get(code, True) for code, own in is_in_place.items()}
        self.totals.update(totals)


@dataclass(frozen=True)
class _Kept:
    stored: Pairs
    receipt: _Receipt
    chosen: frozenset[int]

    def selected(self, in_place: bool | None = None) -> list[Pairs]:
        """Each is a pass over the stored parcels, so neighbouring channels share one."""

        def is_wanted(code: int) -> bool:
            return code in self.chosen and in_place in (None, self.receipt.is_in_place[code])

        runs = [
            list(run)
            for wanted, run in itertools.groupby(sorted([*self.receipt.is_in_place, _RECEIPTS.code]), is_wanted)
            if wanted
        ]
        return [pairs.select(self.stored, run[0], run[-1]) for run in runs]


@dataclass(frozen=True)
class Parcels:
    spark: Spark
    _pending: tuple[RDD[Parcel], ...] = ()  # computed each time that they are read
    _kept: tuple[_Kept, ...] = ()

    @classmethod
    def of_pieces(cls, spark: Spark, pieces: list[Work], task: Callable[[list[Work]], Outbox]) -> Parcels:
        """Run a task on each run of neighbouring pieces."""
        runs = deal(pieces, spark.cores)
        return cls(spark, (spark.context.parallelize(runs, len(runs)).flatMap(task),))

    @classmethod
    def of_frame(cls, spark: Spark, frame: DataFrame, task: Callable[[Iterable[pa.RecordBatch]], Outbox]) -> Parcels:
        def as_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for part, channel, data in task(batches):
                yield pa.record_batch([[part], [channel], [data.to_pybytes()]], schema=_AS_ROWS)

        rows = map_batches(frame, as_rows, _AS_ROWS).rdd
        return cls(spark, (rows.map(lambda row: Parcel(row[0], row[1], pa.py_buffer(row[2]))),))

    @classmethod
    def of_driver(cls, spark: Spark, outbox: Outbox) -> Parcels:
        sent = list(outbox)
        return cls(spark, (spark.context.parallelize(sent, 1),) if sent else ())

    def __getitem__(self, channels: Channel | tuple[Channel, ...]) -> Parcels:
        codes = {channel.code for channel in (channels if isinstance(channels, tuple) else [channels])}
        return self._where(lambda code: code in codes)

    def without(self, *channels: Channel) -> Parcels:
        codes = {channel.code for channel in channels}
        return self._where(lambda code: code not in codes)

    def _where(self, is_wanted: Callable[[int], bool]) -> Parcels:
        pending = tuple(each.filter(lambda parcel: is_wanted(parcel.channel)) for each in self._pending)
        kept = (replace(each, chosen=frozenset(filter(is_wanted, each.chosen))) for each in self._kept)
        return Parcels(self.spark, pending, tuple(each for each in kept if each.chosen))

    def __add__(self, other: Parcels) -> Parcels:
        return Parcels(self.spark, self._pending + other._pending, self._kept + other._kept)

    @property
    def is_empty(self) -> bool:
        """It knows that only of kept parcels."""
        return not (self._pending or self._kept)

    def keep(self) -> Parcels:
        """Compute them now, and store them on the executors' disks, for parcels that are read more than once."""
        stored = []
        for share, parcels in enumerate(self._pending):
            sign = functools.partial(_with_receipt, share, parcels.getNumPartitions())
            stored.append(pairs.store(pairs.from_python(parcels.mapPartitionsWithIndex(sign, True))))
            self.spark.held.callback(pairs.release, stored[-1])
        receipts = [_Receipt() for _ in stored]
        sent = Inbox(0, pairs.collect([pairs.select(each, _RECEIPTS.code, _RECEIPTS.code) for each in stored]))
        for share, pickled in zip(*sent[_RECEIPTS].to_pydict().values(), strict=True):
            receipts[share].add(*pickle.loads(pickled))
        kept = (_Kept(each, own, frozenset(own.is_in_place)) for each, own in zip(stored, receipts, strict=True))
        return Parcels(self.spark, (), (*self._kept, *kept))

    def gather(self, parts: int, task: Callable[[Inbox], Outbox], streamed: Stream | None = None) -> Parcels:
        """Run a task for each part, on all that was sent to it. It need not hold the streamed rows."""
        sent, channel = self._routed(), streamed.channel if streamed else None
        sent += streamed.parcels[streamed.channel]._routed() if streamed else []
        nothing = [] if sent else [pairs.from_python(self.spark.context.emptyRDD())]
        received = pairs.to_python(pairs.by_part(sent + nothing, parts))
        done = received.mapPartitionsWithIndex(lambda part, own: task(Inbox(part, own, channel)), True)
        return Parcels(self.spark, (done,))

    def _routed(self) -> list[Pairs]:
        """Those that are in place already, which need no shuffle, and then all the others as one."""
        moving = [*map(pairs.from_python, self._pending), *(own for each in self._kept for own in each.selected(False))]
        in_place = [own for each in self._kept for own in each.selected(True)]
        return in_place + ([pairs.union(list(map(pairs.scattered, moving)))] if moving else [])

    def stream(self, channel: Channel, rows: int = 1 << 17, most_tasks: int | None = None) -> Stream:
        return Stream(self, channel, rows, most_tasks)

    def map(self, channel: Channel, task: Callable[[pa.RecordBatch], Outbox], rows: int = 1 << 17) -> Parcels:
        """Run a task on each of a channel's batches where they are, without a shuffle."""
        return self.stream(channel, rows).map(lambda batches: itertools.chain.from_iterable(map(task, batches)))

    def _in_python(self, most_tasks: int | None) -> list[RDD[Parcel]]:
        kept = [own for each in self._kept for own in each.selected()]
        kept = [pairs.union(kept).coalesce(most_tasks)] if kept and most_tasks else kept
        return [*self._pending, *map(pairs.to_python, kept)]

    def collect(self, *channels: Channel) -> list[pa.RecordBatch]:
        """Only for channels whose size does not grow with the input."""
        chosen = self[channels]
        sent = [*map(pairs.from_python, chosen._pending), *(own for each in chosen._kept for own in each.selected())]
        inbox = Inbox(0, pairs.collect(sent))
        return [inbox[channel] for channel in channels]

    def totals(self) -> Counter[str]:
        """The sums of what the tasks have reported with `count`."""
        totals = _added_up(Parcels(self.spark, self._pending).collect(COUNTS)[0])
        for each in self[COUNTS]._kept:
            totals.update(each.receipt.totals)
        return totals


@dataclass(frozen=True)
class Stream:
    """One channel's rows, which a task takes batch by batch."""

    parcels: Parcels
    channel: Channel
    rows: int
    most_tasks: int | None  # for kept parcels, so that a table gets few files

    def map(self, task: Callable[[Iterator[pa.RecordBatch]], Outbox]) -> Parcels:
        channel, rows = self.channel, self.rows

        def run(part: int, parcels: Iterable[Parcel]) -> Outbox:
            return task(Inbox(part, parcels, channel).stream(channel, rows))

        shares = self.parcels[channel]._in_python(self.most_tasks)
        return Parcels(self.parcels.spark, tuple(each.mapPartitionsWithIndex(run, True) for each in shares))

    def gather(self, parts: int, task: Callable[[Inbox], Outbox]) -> Parcels:
        return Parcels(self.parcels.spark).gather(parts, task, self)


def _added_up(counts: pa.RecordBatch) -> Counter[str]:
    totals: Counter[str] = Counter()
    for name, number in zip(*counts.to_pydict().values(), strict=True):
        totals[name] += number
    return totals


def _with_receipt(share: int, parts: int, part: int, parcels: Iterable[Parcel]) -> Outbox:
    receipt = _Receipt()
    for parcel in parcels:
        totals = _added_up(COUNTS.open(parcel.data)) if parcel.channel == COUNTS.code else {}
        receipt.add({parcel.channel: parcel.part % parts == part}, totals)
        yield parcel
    yield from _RECEIPTS.to(0, {"share": [share], "pickled": [pickle.dumps((receipt.is_in_place, receipt.totals))]})
