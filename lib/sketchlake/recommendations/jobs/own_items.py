"""Gives each task its own items, and the histories that have any of them. Dominant items are nobody's own.

With few parts, a task needs many of the histories. Every task then reads them all and keeps those that it needs, so
that they are stored only once. With many parts, each history is sent to the parts of its items.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import KeyNumbers, distinct_rows, find, group, numbers, part_of, spans, unique
from sketchlake.engine.channels import Channel, Inbox, Outbox
from sketchlake.engine.messages import Messages, Shared
from sketchlake.recommendations.histories import Histories, PairCounter
from sketchlake.recommendations.jobs.items import ITEMS, Catalogue, in_order_of_name
from sketchlake.recommendations.jobs.visits import HISTORIES, of_rows

_ASKED = Channel("asked items", key=pa.int64(), part=pa.int32())

# A history has items in at most as many parts as it has events. So with more parts than this many times the length of
# a history, a task would read this many times more histories than it needs.
_MOST_READ_FOR_NEEDED = 3
_BATCH_HISTORIES = 1 << 15
_BATCH_PLACES = 1 << 19  # in all the lists that are made at once


class OwnItems(NamedTuple):
    items: pa.RecordBatch  # ITEMS, in order of name
    asked: Array  # the rows of the task's own items
    counter: PairCounter
    weights: Array  # of the counter's events

    def in_batches(self, length: int) -> Iterator[Array]:
        """The own items, as many at a time as keeps their lists of this length small."""
        step = max(1, _BATCH_PLACES // length)
        return (self.asked[start : start + step] for start in range(0, len(self.asked), step))


class Division(NamedTuple):
    """How the items are divided among tasks."""

    parts: int
    mean_history: float  # in events

    def each_part(
        self,
        histories: Messages,
        catalogue: Catalogue,
        weigh: Callable[[Array], Array],
        task: Callable[[OwnItems], Iterator[pa.RecordBatch]],
        channel: Channel,
    ) -> Messages:
        """`weigh` turns times into weights. Each task sends its batches to its own part, on `channel`."""
        parts = self.parts
        dominant = numbers(catalogue.dominant["key"])
        popular = catalogue.popular

        def run(inbox: Inbox) -> Outbox:
            for batch in task(_own_items(inbox, parts, dominant, popular, weigh)):
                yield from channel.to(inbox.part, batch)

        if parts <= _MOST_READ_FOR_NEEDED * self.mean_history:
            return Messages(histories.engine).gather(
                parts, run, Shared(histories[HISTORIES] + catalogue.items, HISTORIES)
            )
        sent = histories.map(HISTORIES, functools.partial(_send_histories, dominant, parts), 1 << 20).keep()
        others = (sent[_ASKED] + catalogue.items).gather(parts, functools.partial(_answer, parts))
        return (catalogue.items + others).gather(parts, run, sent.stream(HISTORIES))


def _needed(histories: Histories, own_events: Array, dominant: Array) -> Array:
    """The users who have any of these events, which must be sorted, and another event to pair it with."""
    if len(dominant):
        own_events = own_events[find(dominant, histories.items[own_events]) < 0]
    users = histories.offsets.searchsorted(own_events, "right") - 1
    users = users[np.diff(users, prepend=-1) > 0]
    return users[histories.offsets[users + 1] - histories.offsets[users] > 1]


def _send_histories(dominant: Array, parts: int, rows: pa.RecordBatch) -> Outbox:
    histories = of_rows(rows)
    order, starts = group(part_of(histories.items, parts), parts)
    for part in range(parts):
        needed = rows.take(_needed(histories, order[starts[part] : starts[part + 1]], dominant))
        yield from HISTORIES.to(part, needed)
        keys = unique(needed["items"].flatten())
        yield from _ASKED.by("key", parts, {"key": keys, "part": np.full(len(keys), part, np.int32)})


def _answer(parts: int, inbox: Inbox) -> Outbox:
    items = inbox[ITEMS]
    asked = distinct_rows(inbox[_ASKED], "key", "part")
    return ITEMS.split(numbers(asked["part"]), parts, items.take(find(items["key"], asked["key"])))


def _own_items(
    inbox: Inbox, parts: int, dominant: Array, popular: pa.RecordBatch, weigh: Callable[[Array], Array]
) -> OwnItems:
    """The `popular` items are among the items, because they may fill a list."""
    items = in_order_of_name(inbox[ITEMS], popular)
    rows = KeyNumbers(items["key"], lookups=8 * len(items))
    pieces = [(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, bool))]
    for batch in inbox.stream(HISTORIES, _BATCH_HISTORIES):
        histories = of_rows(batch)
        own_events = np.flatnonzero(part_of(histories.items, parts) == inbox.part)
        sizes, events = spans(histories.offsets, _needed(histories, own_events, dominant))
        weights = weigh(histories.times.take(events))
        pieces.append((sizes, rows.find(histories.items.take(events)), weights, histories.is_latest.take(events)))
    lengths, ids, weights, is_latest = map(np.concatenate, zip(*pieces, strict=True))
    del pieces
    is_asked = (part_of(numbers(items["key"]), parts) == inbox.part) & (find(dominant, items["key"]) < 0)
    return OwnItems(
        items, np.flatnonzero(is_asked), PairCounter(offsets_of(lengths), ids, is_latest, is_asked), weights
    )
