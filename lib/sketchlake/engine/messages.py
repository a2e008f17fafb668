"""The messages of a job's stage, on the executors, and the tasks that make the next stage's of them."""

from __future__ import annotations

import functools
import itertools
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from sketchlake.engine import pairs
from sketchlake.engine.channels import COUNTS, Channel, Inbox, Message, Outbox
from sketchlake.engine.pairs import Pairs
from sketchlake.engine.tasks import Work, deal, map_batches

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import DataFrame

    from sketchlake.engine.seam import Engine

_AS_ROWS = pa.schema({"part": pa.int32(), "channel": pa.int32(), "data": pa.binary()})
_RECEIPTS = Channel("receipts", share=pa.int64(), pickled=pa.binary())


@dataclass
class _Receipt:
    """What the driver knows of stored messages."""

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
        """Each is a pass over the stored messages, so neighbouring channels share one."""

        def is_wanted(code: int) -> bool:
            return code in self.chosen and in_place in (None, self.receipt.is_in_place[code])

        runs = [
            list(run)
            for wanted, run in itertools.groupby(sorted([*self.receipt.is_in_place, _RECEIPTS.code]), is_wanted)
            if wanted
        ]
        return [pairs.select(self.stored, run[0], run[-1]) for run in runs]


@dataclass(frozen=True)
class Messages:
    engine: Engine
    _pending: tuple[RDD[Message], ...] = ()  # computed each time that they are read
    _kept: tuple[_Kept, ...] = ()

    @classmethod
    def of_pieces(cls, engine: Engine, pieces: list[Work], task: Callable[[list[Work]], Outbox]) -> Messages:
        """Run a task on each run of neighbouring pieces."""
        runs = deal(pieces, engine.cores)
        return cls(engine, (engine.context.parallelize(runs, len(runs)).flatMap(task),))

    @classmethod
    def of_frame(cls, engine: Engine, frame: DataFrame, task: Callable[[Iterable[pa.RecordBatch]], Outbox]) -> Messages:
        def as_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for part, channel, data in task(batches):
                yield pa.record_batch([[part], [channel], [data.to_pybytes()]], schema=_AS_ROWS)

        rows = map_batches(frame, as_rows, _AS_ROWS).rdd
        return cls(engine, (rows.map(lambda row: Message(row[0], row[1], pa.py_buffer(row[2]))),))

    @classmethod
    def of_driver(cls, engine: Engine, outbox: Outbox) -> Messages:
        sent = list(outbox)
        return cls(engine, (engine.context.parallelize(sent, 1),) if sent else ())

    def __getitem__(self, channels: Channel | tuple[Channel, ...]) -> Messages:
        codes = {channel.code for channel in (channels if isinstance(channels, tuple) else [channels])}
        return self._where(lambda code: code in codes)

    def without(self, *channels: Channel) -> Messages:
        codes = {channel.code for channel in channels}
        return self._where(lambda code: code not in codes)

    def _where(self, is_wanted: Callable[[int], bool]) -> Messages:
        pending = tuple(each.filter(lambda message: is_wanted(message.channel)) for each in self._pending)
        kept = (replace(each, chosen=frozenset(filter(is_wanted, each.chosen))) for each in self._kept)
        return Messages(self.engine, pending, tuple(each for each in kept if each.chosen))

    def __add__(self, other: Messages) -> Messages:
        return Messages(self.engine, self._pending + other._pending, self._kept + other._kept)

    @property
    def is_empty(self) -> bool:
        """It knows that only of kept messages."""
        return not (self._pending or self._kept)

    def keep(self) -> Messages:
        """Compute them now, and store them on the executors' disks, for messages that are read more than once."""
        stored = []
        for share, messages in enumerate(self._pending):
            sign = functools.partial(_with_receipt, share, messages.getNumPartitions())
            stored.append(pairs.store(pairs.from_python(messages.mapPartitionsWithIndex(sign, True))))
            self.engine.held.callback(pairs.release, stored[-1])
        receipts = [_Receipt() for _ in stored]
        sent = Inbox(0, pairs.collect([pairs.select(each, _RECEIPTS.code, _RECEIPTS.code) for each in stored]))
        for share, pickled in zip(*sent[_RECEIPTS].to_pydict().values(), strict=True):
            receipts[share].add(*pickle.loads(pickled))
        kept = (_Kept(each, own, frozenset(own.is_in_place)) for each, own in zip(stored, receipts, strict=True))
        return Messages(self.engine, (), (*self._kept, *kept))

    def gather(self, parts: int, task: Callable[[Inbox], Outbox], streamed: Stream | None = None) -> Messages:
        """Run a task for each part, on all that was sent to it. It need not hold the streamed rows."""
        sent, channel = self._routed(), streamed.channel if streamed else None
        sent += streamed.messages[streamed.channel]._routed() if streamed else []
        nothing = [] if sent else [pairs.from_python(self.engine.context.emptyRDD())]
        received = pairs.to_python(pairs.by_part(sent + nothing, parts))
        done = received.mapPartitionsWithIndex(lambda part, own: task(Inbox(part, own, channel)), True)
        return Messages(self.engine, (done,))

    def _routed(self) -> list[Pairs]:
        """Those that are in place already, which need no shuffle, and then all the others as one."""
        moving = [*map(pairs.from_python, self._pending), *(own for each in self._kept for own in each.selected(False))]
        in_place = [own for each in self._kept for own in each.selected(True)]
        return in_place + ([pairs.union(list(map(pairs.scattered, moving)))] if moving else [])

    def stream(self, channel: Channel, rows: int = 1 << 17, most_tasks: int | None = None) -> Stream:
        return Stream(self, channel, rows, most_tasks)

    def map(self, channel: Channel, task: Callable[[pa.RecordBatch], Outbox], rows: int = 1 << 17) -> Messages:
        """Run a task on each of a channel's batches where they are, without a shuffle."""
        return self.stream(channel, rows).map(lambda batches: itertools.chain.from_iterable(map(task, batches)))

    def _in_python(self, most_tasks: int | None) -> list[RDD[Message]]:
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
        totals = _added_up(Messages(self.engine, self._pending).collect(COUNTS)[0])
        for each in self[COUNTS]._kept:
            totals.update(each.receipt.totals)
        return totals


@dataclass(frozen=True)
class Stream:
    """One channel's rows, which a task takes batch by batch."""

    messages: Messages
    channel: Channel
    rows: int
    most_tasks: int | None  # for kept messages, so that a table gets few files

    def map(self, task: Callable[[Iterator[pa.RecordBatch]], Outbox]) -> Messages:
        channel, rows = self.channel, self.rows

        def run(part: int, messages: Iterable[Message]) -> Outbox:
            return task(Inbox(part, messages, channel).stream(channel, rows))

        shares = self.messages[channel]._in_python(self.most_tasks)
        return Messages(self.messages.engine, tuple(each.mapPartitionsWithIndex(run, True) for each in shares))

    def gather(self, parts: int, task: Callable[[Inbox], Outbox]) -> Messages:
        return Messages(self.messages.engine).gather(parts, task, self)


def _added_up(counts: pa.RecordBatch) -> Counter[str]:
    totals: Counter[str] = Counter()
    for name, number in zip(*counts.to_pydict().values(), strict=True):
        totals[name] += number
    return totals


def _with_receipt(share: int, parts: int, part: int, messages: Iterable[Message]) -> Outbox:
    receipt = _Receipt()
    for message in messages:
        totals = _added_up(COUNTS.open(message.data)) if message.channel == COUNTS.code else {}
        receipt.add({message.channel: message.part % parts == part}, totals)
        yield message
    yield from _RECEIPTS.to(0, {"share": [share], "pickled": [pickle.dumps((receipt.is_in_place, receipt.totals))]})
