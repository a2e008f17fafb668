"""Each item's users and popularity, the most popular items, and the dominant ones."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.keys import dense_ids, distinct_rows, find, numbers
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.recommendations.histories import popularity, recency
from sketchlake.recommendations.jobs.visits import HISTORIES, NAMES, of_rows

ITEMS = Channel("items", key=pa.int64(), name=pa.string(), users=pa.int64(), popularity=pa.int64())  # by key
_COUNTED = Channel("counted", key=pa.int64(), users=pa.int64(), popularity=pa.int64(), events=pa.int64())
_DOMINANT = Channel("dominant", **ITEMS.columns, events=pa.int64())
_POPULAR = Channel("popular", **ITEMS.columns)

# Every task sends a row for each pair of a dominant item and another item. In a dense log most items would count as
# dominant, and those rows would be far more than the histories. So only a few very heavy items are dominant.
_LEAST_DOMINANT_EVENTS = 3_000_000
_MOST_DOMINANT = 64


class Catalogue(NamedTuple):
    items: Messages  # ITEMS, kept
    size: int
    popular: pa.RecordBatch  # the most popular ITEMS, in order
    total_popularity: int
    dominant: pa.RecordBatch  # the items whose users have more events together than one part should hold

    @classmethod
    def of(cls, histories: Messages, now: int, half_life: float, length: int, events: int, parts: int) -> "Catalogue":
        """`length` is the number of popular items, and `events` the number of events in the log."""
        counted = histories.map(HISTORIES, functools.partial(_count_items, now, half_life, parts), 1 << 20)
        describe = functools.partial(_describe, length, max(events / parts, _LEAST_DOMINANT_EVENTS))
        items = (counted + histories[NAMES]).gather(parts, describe).keep()
        totals = items.totals()
        popular, dominant = items.collect(_POPULAR, _DOMINANT)
        dominant = ITEMS.batch(_heaviest(dominant))
        return cls(items[ITEMS], totals["items"], _first(popular, length), max(totals["popularity"], 1), dominant)


def in_order_of_name(*items: pa.RecordBatch) -> pa.RecordBatch:
    """Each of these ITEMS once. In this order, a tie does not depend on which other items a task has."""
    return distinct_rows(pa.concat_batches(list(map(ITEMS.batch, items))), "key").sort_by("name")


def _heaviest(items: pa.RecordBatch) -> pa.RecordBatch:
    return items.sort_by([("events", "descending"), ("key", "ascending")])[:_MOST_DOMINANT]


def _first(items: pa.RecordBatch, length: int) -> pa.RecordBatch:
    return items.sort_by([("popularity", "descending"), ("users", "descending"), ("name", "ascending")])[:length]


def _count_items(now: int, half_life: float, parts: int, rows: pa.RecordBatch) -> Outbox:
    histories = of_rows(rows)
    ids, firsts = dense_ids(histories.items)
    totals = popularity(histories._replace(items=ids), recency(histories.times, now, half_life), len(firsts))
    latest = ids[histories.is_latest]
    lengths = np.diff(histories.offsets)
    counts = {
        "key": histories.items[firsts],
        "users": np.bincount(latest, minlength=len(firsts)),
        "popularity": totals,
        "events": np.bincount(latest, np.repeat(lengths, lengths)[histories.is_latest], len(firsts)).astype(np.int64),
    }
    return _COUNTED.by("key", parts, counts)


def _describe(length: int, most_events: float, inbox: Inbox) -> Outbox:
    names = distinct_rows(inbox[NAMES], "key")
    counted = inbox[_COUNTED]
    places = find(names["key"], counted["key"])
    totals = {
        name: np.bincount(places, numbers(counted[name]), len(names)).astype(np.int64)
        for name in ("users", "popularity", "events")
    }
    items = ITEMS.batch(columns_of(names) | totals)
    yield from _DOMINANT.to(
        0, _heaviest(_DOMINANT.batch(columns_of(names) | totals).filter(totals["events"] > most_events))
    )
    items = items.filter(totals["users"] > 0)
    yield from ITEMS.to(inbox.part, items)
    yield from _POPULAR.to(0, _first(items, length))
    yield from count(items=len(items), popularity=totals["popularity"].sum())
