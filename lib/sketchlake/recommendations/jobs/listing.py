"""The list of every item that is not dominant, by either method.

A task ranks its own items, and is sent the histories that have any of them. `dominant_items` makes the other lists.
"""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import distinct_rows, find, numbers, owners, part_of, positions, unique
from sketchlake.config import RecommendConfig
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages
from sketchlake.recommendations.histories import Evidence, PairCounter, recency
from sketchlake.recommendations.jobs.items import ITEMS, Catalogue
from sketchlake.recommendations.jobs.visits import HISTORIES, of_rows
from sketchlake.recommendations.tables import LIST_COLUMNS
from sketchlake.recommendations.tuning import Tuned
from sketchlake.similarity.top_k import ROWS, TopK

LISTS = Channel("item lists", key=pa.int64(), **{name: kind for name, kind, _ in LIST_COLUMNS})
_SENT = Channel("sent histories", **HISTORIES.columns)
_ASKED = Channel("asked items", key=pa.int64(), part=pa.int32())
_OTHERS = Channel("other items", **ITEMS.columns)

_BATCH_PLACES = 1 << 19


def by_jaccard(histories: Messages, catalogue: Catalogue, settings: RecommendConfig, parts: int) -> Messages:
    top = TopK(settings.top, parts, is_jaccard=True, least_dot=settings.min_users)
    dominant = numbers(catalogue.dominant["key"])

    def send_baskets(rows: pa.RecordBatch) -> Outbox:
        own = of_rows(rows)
        items = own.items[own.is_latest]
        asks = find(dominant, items) < 0 if len(dominant) else None
        return top.send_lists(owners(own.offsets)[own.is_latest], items, np.ones(len(items), np.int16), asks)

    def describe(inbox: Inbox) -> Outbox:
        items = inbox[ITEMS]
        return ROWS.to(inbox.part, columns_of(items) | {"group": items["key"], "size": items["users"]})

    def finish(best: pa.RecordBatch) -> Outbox:
        columns = columns_of(best.rename_columns({"name": "item", "other": "recommended", "dot": "users_both"}))
        return LISTS.by("key", parts, columns | {"jaccard": best["score"]})

    sent = histories.map(HISTORIES, send_baskets, 1 << 20).keep()
    return top.run(sent, catalogue.items.gather(parts, describe).keep(), finish)


@dataclass(frozen=True)
class Ranker:
    """Turns the evidence of the default method into lists."""

    tuned: Tuned
    length: int  # of a list
    least_users: int  # of a pair
    fillers: pa.RecordBatch  # of ITEMS
    total_popularity: int

    @classmethod
    def of(cls, catalogue: Catalogue, tuned: Tuned, length: int, least_users: int) -> "Ranker":
        """There is one filler more than a list has places, because an item is never in its own list."""
        return cls(tuned, length, least_users, catalogue.popular[: length + 1], catalogue.total_popularity)

    def numbered(self, *items: pa.RecordBatch) -> pa.RecordBatch:
        """These ITEMS and the fillers, in order of name, so that a tie does not depend on which others a task has."""
        return distinct_rows(pa.concat_batches([*map(ITEMS.batch, items), self.fillers]), "key").sort_by("name")

    def lists(self, items: pa.RecordBatch, asked: Array, evidence: Evidence) -> pa.RecordBatch:
        """`asked` and the evidence give each item as its row in `items`."""
        scores = self.tuned.ranking.scores(asked, evidence, numbers(items["popularity"]) / self.total_popularity)
        best = np.argsort(-scores, axis=1, kind="stable")[:, : self.length]
        scores, others, both = (np.take_along_axis(each, best, 1) for each in (scores, evidence.others, evidence.users))
        is_filled = scores >= 0
        lengths = is_filled.sum(axis=1)
        rows = np.repeat(asked, lengths)
        others = others[is_filled]
        both = both[is_filled].astype(np.int64)
        users = numbers(items["users"])
        listed = {
            "key": items["key"].take(rows),
            "item": items["name"].take(rows),
            "rank": positions(lengths).astype(np.int32) + 1,
            "recommended": items["name"].take(others),
            "jaccard": both / (users[rows] + users[others] - both),
            "users_both": both,
            "score": scores[is_filled],
        }
        return LISTS.batch(listed)


def by_histories(histories: Messages, catalogue: Catalogue, ranker: Ranker, parts: int) -> Messages:
    dominant = numbers(catalogue.dominant["key"])
    sent = histories.map(HISTORIES, functools.partial(_send_histories, dominant, parts), 1 << 20).keep()
    others = (sent[_ASKED] + catalogue.items).gather(parts, functools.partial(_answer, parts))
    return (sent[_SENT] + catalogue.items + others).gather(parts, functools.partial(_rank, ranker, dominant))


def _send_histories(dominant: Array, parts: int, rows: pa.RecordBatch) -> Outbox:
    rows = rows.filter(numbers(rows["items"].value_lengths()) > 1)
    histories = of_rows(rows)
    users = owners(histories.offsets)
    homes = part_of(histories.items, parts)
    if len(dominant):
        homes[find(dominant, histories.items) >= 0] = parts  # which is no part
    for part in range(parts):
        is_needed = np.zeros(len(rows), bool)
        is_needed[users[homes == part]] = True
        yield from _SENT.to(part, rows.filter(is_needed))
        keys = unique(histories.items[is_needed[users] & (homes != part)])
        yield from _ASKED.by("key", parts, {"key": keys, "part": np.full(len(keys), part, np.int32)})


def _answer(parts: int, inbox: Inbox) -> Outbox:
    items = inbox[ITEMS]
    asked = distinct_rows(inbox[_ASKED], "key", "part")
    return _OTHERS.split(numbers(asked["part"]), parts, items.take(find(items["key"], asked["key"])))


def _rank(ranker: Ranker, dominant: Array, inbox: Inbox) -> Outbox:
    own = inbox[ITEMS]
    items = ranker.numbered(own, inbox[_OTHERS])
    histories = of_rows(inbox[_SENT])
    counter = PairCounter(histories._replace(items=find(items["key"], histories.items)), len(items))
    ranking = ranker.tuned.ranking
    weights = recency(histories.times, ranker.tuned.now, ranking.half_life)
    fillers = find(items["key"], ranker.fillers["key"])
    due = np.sort(find(items["key"], own["key"])[find(dominant, own["key"]) < 0])
    step = max(1, _BATCH_PLACES // ranker.length)
    for asked in (due[start : start + step] for start in range(0, len(due), step)):
        evidence = counter.count(asked, fillers, ranker.length, ranking.reach, weights, ranker.least_users)
        yield from LISTS.to(inbox.part, ranker.lists(items, asked, evidence))
