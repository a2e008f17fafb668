"""How a job chains its stages. This code is the same for every engine.

`Messages` stands for all that the tasks of one stage send. Its methods describe the next stage, whose tasks receive
those messages. Nothing runs until the job calls `keep`, `collect`, `totals` or `gather`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from sketchlake.engine.channels import COUNTS, Channel, ChannelId, Inbox, Message, Outbox
from sketchlake.engine.seam import Engine, Stage
from sketchlake.engine.stores import Kept, MemoryStore, Store, add_counts, keep_in
from sketchlake.engine.tasks import Work, deal

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Messages:
    engine: Engine
    _pending: tuple[Stage, ...] = ()  # These stages run again each time that their messages are read.
    _kept: tuple[Kept, ...] = ()

    @classmethod
    def of_pieces(cls, engine: Engine, pieces: list[Work], task: Callable[[list[Work]], Outbox]) -> Messages:
        """Run a task on each run of neighbouring pieces."""
        return cls(engine, (Stage(lambda own, _: task(own), deal(pieces, engine.cores)),))

    @classmethod
    def of_frame(cls, engine: Engine, frame: DataFrame, task: Callable[[Iterable[pa.RecordBatch]], Outbox]) -> Messages:
        """Run a task on each partition of a frame of `engine.sql`."""
        return cls(engine, (Stage(lambda _, batches: task(batches), frame=frame),))

    @classmethod
    def of_driver(cls, engine: Engine, outbox: Outbox) -> Messages:
        return cls(engine, (), _filled([keep_in(MemoryStore, outbox)]))

    def __getitem__(self, channels: Channel | tuple[Channel, ...]) -> Messages:
        chosen = channels if isinstance(channels, tuple) else (channels,)
        return self._where(lambda sent: any(channel.matches(sent) for channel in chosen))

    def without(self, *channels: Channel) -> Messages:
        return self._where(lambda sent: not any(channel.matches(sent) for channel in channels))

    def _where(self, is_wanted: Callable[[ChannelId], bool]) -> Messages:
        def chosen(messages: Outbox) -> Outbox:
            return (message for message in messages if is_wanted(message.channel))

        kept = (
            replace(each, destinations={sent: part for sent, part in each.destinations.items() if is_wanted(sent)})
            for each in self._kept
        )
        return Messages(self.engine, tuple(_followed_by(chosen, stage) for stage in self._pending), _filled(kept))

    def __add__(self, other: Messages) -> Messages:
        return Messages(self.engine, self._pending + other._pending, self._kept + other._kept)

    @property
    def is_empty(self) -> bool:
        """Whether there is no message. Messages that are not kept yet never count as empty."""
        return not (self._pending or self._kept)

    def keep(self) -> Messages:
        """Run the tasks now and store their messages. Use it for messages that are read more than once."""
        return Messages(self.engine, (), self._kept + _filled(self.engine.keep(self._pending)))

    def gather(self, parts: int, task: Callable[[Inbox], Outbox], streamed: Stream | Shared | None = None) -> Messages:
        """Run one task for each part. A task receives the messages whose part number, modulo `parts`, is its own.

        The `streamed` rows arrive batch by batch, so they need not fit in the task's memory.
        """
        sent = self + streamed.messages[streamed.channel] if isinstance(streamed, Stream) else self
        shared = streamed.messages.keep()._stored() if isinstance(streamed, Shared) else []
        channel = streamed.channel if streamed else None
        shuffled = tuple(stage for stage in sent._pending if self.engine.shuffles(len(stage.inputs)))
        others = tuple(stage for stage in sent._pending if not self.engine.shuffles(len(stage.inputs)))
        addressed, scattered = _split_by_receivers(Messages(self.engine, others, sent._kept).keep()._kept, parts)
        if self.engine.shuffles(len(scattered)):
            shuffled += (_reading(scattered),)
            scattered = []
        deliveries = [_Delivery(part, parts, addressed[part], scattered, shared) for part in range(parts)]
        work = functools.partial(_receive, task, channel)
        return Messages(self.engine, (Stage(work, deliveries, None, shuffled, channel.name if channel else None),))

    def stream(self, channel: Channel, rows: int = 1 << 17, most_tasks: int | None = None) -> Stream:
        return Stream(self, channel, rows, most_tasks)

    def map(self, channel: Channel, task: Callable[[pa.RecordBatch], Outbox], rows: int = 1 << 17) -> Messages:
        """Run a task on each of a channel's batches, without a shuffle."""
        return self.stream(channel, rows).map(lambda batches: chain.from_iterable(map(task, batches)))

    def collect(self, *channels: Channel) -> list[pa.RecordBatch]:
        """Bring channels to the driver. Use it only for channels whose size does not grow with the input."""
        chosen = self[channels]
        stores = chosen._stored()
        if self.engine.shuffles(len(stores)):
            sent = self.engine.collect([_reading(stores), *chosen._pending])
        else:
            sent = [*_read(stores), *self.engine.collect(chosen._pending)]
        inbox = Inbox(0, sent)
        return [inbox[channel] for channel in channels]

    def totals(self) -> Counter[str]:
        """The sums of what the tasks have reported with `count`."""
        totals = add_counts(Messages(self.engine, self._pending).collect(COUNTS)[0])
        for each in self[COUNTS]._kept:
            totals.update(each.totals)
        return totals

    def _stored(self) -> list[_Stored]:
        return [_Stored(each.store, list(each.destinations)) for each in self._kept]


@dataclass(frozen=True)
class Stream:
    """One channel's rows, which a task takes batch by batch."""

    messages: Messages
    channel: Channel
    rows: int
    most_tasks: int | None  # Limits the tasks that read kept messages, so that a table gets few files.

    def map(self, task: Callable[[Iterator[pa.RecordBatch]], Outbox]) -> Messages:
        channel = self.channel
        rows = self.rows

        def run(messages: Outbox) -> Outbox:
            return task(Inbox(0, messages, channel).stream(channel, rows))

        chosen = self.messages[channel]
        stages = [*chosen._pending, *([_reading(chosen._stored(), self.most_tasks)] if chosen._kept else [])]
        return Messages(chosen.engine, tuple(_followed_by(run, stage) for stage in stages))

    def gather(self, parts: int, task: Callable[[Inbox], Outbox]) -> Messages:
        return Messages(self.messages.engine).gather(parts, task, self)


@dataclass(frozen=True)
class Shared:
    """Messages that are stored once, and that every task of a `gather` reads, whatever part they were sent to."""

    messages: Messages
    channel: Channel  # This one arrives batch by batch.


class _Stored(NamedTuple):
    """Some channels of one task's stored messages."""

    store: Store
    channels: list[ChannelId]


class _Delivery(NamedTuple):
    """Where a task of `gather` finds its stored messages."""

    part: int
    parts: int
    addressed: list[_Stored]  # Every message of these is for this part.
    scattered: list[_Stored]  # These hold messages for several parts.
    shared: list[_Stored]  # Every task reads all the messages of these.


def _filled(kept: Iterable[Kept]) -> tuple[Kept, ...]:
    return tuple(each for each in kept if each.destinations)


def _followed_by(change: Callable[[Outbox], Outbox], stage: Stage) -> Stage:
    """Apply `change` inside the stage's own tasks, so that the messages in between never leave Python."""
    work = stage.work

    def both(own: Any, brought: Iterable[Any]) -> Outbox:
        return change(work(own, brought))

    return replace(stage, work=both)


def _split_by_receivers(kept: Sequence[Kept], parts: int) -> tuple[list[list[_Stored]], list[_Stored]]:
    """Split the stored channels into those that a single part needs, by part, and those that several parts need.

    The first kind is never shuffled, because its task can read it directly.
    """
    addressed: list[list[_Stored]] = [[] for _ in range(parts)]
    scattered: list[_Stored] = []
    for each in kept:
        by_part: dict[int | None, list[ChannelId]] = {}
        for channel, part in each.destinations.items():
            by_part.setdefault(None if part is None else part % parts, []).append(channel)
        for part, channels in by_part.items():
            (scattered if part is None else addressed[part]).append(_Stored(each.store, channels))
    return addressed, scattered


def _read(stores: Iterable[_Stored], part: int = 0, parts: int = 1) -> Outbox:
    return chain.from_iterable(store.read(channels, part, parts) for store, channels in stores if channels)


def _reading(stores: list[_Stored], most_tasks: int | None = None) -> Stage:
    tasks = min(len(stores), most_tasks or len(stores))
    runs = [stores[len(stores) * task // tasks : len(stores) * (task + 1) // tasks] for task in range(tasks)]
    return Stage(lambda own, _: _read(own), runs)


def _receive(
    task: Callable[[Inbox], Outbox], streamed: Channel | None, delivery: _Delivery, shuffled: Iterable[Message]
) -> Outbox:
    def chosen(stores: list[_Stored], is_streamed: bool) -> Iterator[_Stored]:
        for store, channels in stores:
            yield _Stored(
                store, [sent for sent in channels if bool(streamed and streamed.matches(sent)) == is_streamed]
            )

    def stored(is_streamed: bool) -> Outbox:
        yield from _read(chosen(delivery.addressed + delivery.scattered, is_streamed), delivery.part, delivery.parts)
        yield from _read(chosen(delivery.shared, is_streamed))

    return task(Inbox(delivery.part, chain(stored(False), shuffled, stored(True)), streamed))
