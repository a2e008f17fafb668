"""Each item's users and popularity, and the most popular items."""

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
_COUNTED = Channel("counted", key=pa.int64(), users=pa.int64(), popularity=pa.int64())
_POPULAR = Channel("popular", **ITEMS.columns)


class Catalogue(NamedTuple):
    items: Messages  # ITEMS, kept
    size: int
    popular: pa.RecordBatch  # the first of them, most popular first
    total_popularity: int

    @classmethod
    def of(cls, histories: Messages, now: int, half_life: float, length: int, parts: int) -> "Catalogue":
        counted = histories.map(HISTORIES, functools.partial(_count_items, now, half_life, parts), 1 << 20)
        items = (counted + histories[NAMES]).gather(parts, functools.partial(_describe, length)).keep()
        totals = items.totals()
        return cls(
            items[ITEMS], totals["items"], _first(items.collect(_POPULAR)[0], length), max(totals["popularity"], 1)
        )


def _first(items: pa.RecordBatch, length: int) -> pa.RecordBatch:
    return items.sort_by([("popularity", "descending"), ("users", "descending"), ("name", "ascending")])[:length]


def _count_items(now: int, half_life: float, parts: int, rows: pa.RecordBatch) -> Outbox:
    histories = of_rows(rows)
    ids, firsts = dense_ids(histories.items)
    totals = popularity(histories._replace(items=ids), recency(histories.times, now, half_life), len(firsts))
    users = np.bincount(ids[histories.is_latest], minlength=len(firsts))
    return _COUNTED.by("key", parts, {"key": histories.items[firsts], "users": users, "popularity": totals})


def _describe(length: int, inbox: Inbox) -> Outbox:
    names = distinct_rows(inbox[NAMES], "key")
    counted = inbox[_COUNTED]
    places = find(names["key"], counted["key"])
    totals = {
        name: np.bincount(places, numbers(counted[name]), len(names)).astype(np.int64)
        for name in ("users", "popularity")
    }
    items = ITEMS.batch(columns_of(names) | totals).filter(totals["users"] > 0)
    yield from ITEMS.to(inbox.part, items)
    yield from _POPULAR.to(0, _first(items, length))
    yield from count(items=len(items), popularity=totals["popularity"].sum())
