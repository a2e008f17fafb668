"""Tests lists on the end of a log that they were not made from: is a user's next item in the list of the one before?"""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import find, hash_texts, is_among, numbers, scramble, unique
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.recommendations.jobs.items import Catalogue
from sketchlake.recommendations.jobs.listing import LISTS
from sketchlake.recommendations.jobs.visits import HISTORIES, NAMES, as_rows, of_rows

_STEPS = Channel("steps", item=pa.int64(), next=pa.int64())  # by item
_RECOMMENDED = Channel("recommended", key=pa.int64())


def hold_out(histories: Messages, cut: int) -> Messages:
    """Returns the HISTORIES before the cut, the NAMES, and the steps after the cut. All are kept."""

    def split(rows: pa.RecordBatch) -> Outbox:
        own = of_rows(rows)
        steps = own.steps_from(cut)
        yield from HISTORIES.to(0, as_rows(own.before(cut), numbers(rows["user"])))
        yield from _STEPS.to(0, {"item": own.items[steps], "next": own.items[steps + 1]})
        yield from count(steps=len(steps), past=(own.times < cut).sum())

    return histories.map(HISTORIES, split, 1 << 20).keep() + histories[NAMES]


def measure(held: Messages, lists: Messages, catalogue: Catalogue, top: int, parts: int) -> dict[str, Any]:
    """An item that is new, or has no list, gets the most popular items, as it does when it is asked about."""
    steps = held.map(_STEPS, lambda rows: _STEPS.by("item", parts, rows))
    popular = numbers(catalogue.popular["key"])[: top + 1]
    judged = (steps + lists).gather(parts, functools.partial(_judge, popular, top, parts)).keep()
    distinct = judged[_RECOMMENDED].gather(parts, lambda inbox: count(distinct=len(unique(inbox[_RECOMMENDED]["key"]))))
    totals = judged.totals() + distinct.totals()
    return {
        "hit_rate": totals["hits"] / totals["steps"],
        "coverage": totals["distinct"] / catalogue.size,
        "items_with_list": totals["listed"] / catalogue.size,
        "next_items": totals["steps"],
    }


def _judge(popular: Array, top: int, parts: int, inbox: Inbox) -> Outbox:
    steps = inbox[_STEPS]
    lists = inbox[LISTS]
    lists = lists.filter(numbers(lists["rank"]) <= top)
    recommended = hash_texts(lists["recommended"])
    is_hit = is_among(
        scramble(numbers(lists["key"])) + recommended, scramble(numbers(steps["item"])) + numbers(steps["next"])
    )
    own_ranks, next_ranks = (find(popular, steps[name]) for name in ("item", "next"))
    is_popular = (next_ranks >= 0) & (next_ranks - ((own_ranks >= 0) & (own_ranks < next_ranks)) < top)
    is_hit |= is_popular & ~is_among(lists["key"], steps["item"])
    yield from count(hits=is_hit.sum(), steps=len(steps), listed=len(unique(lists["key"])))
    yield from _RECOMMENDED.by("key", parts, {"key": unique(np.append(recommended, popular[:top]))})
