"""Every item's list, by either method. A task ranks its own items, and is sent the histories that have any of them."""

import functools

import numpy as np
import pyarrow as pa

from sketchlake.arrays.keys import distinct_rows, find, numbers, owners, part_of, positions, unique
from sketchlake.config import RecommendConfig
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages
from sketchlake.recommendations.histories import PairCounter, recency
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

    def send_baskets(rows: pa.RecordBatch) -> Outbox:
        own = of_rows(rows)
        items = own.items[own.is_latest]
        return top.send_lists(owners(own.offsets)[own.is_latest], items, np.ones(len(items), np.int16))

    def describe(inbox: Inbox) -> Outbox:
        items = inbox[ITEMS]
        return ROWS.to(inbox.part, columns_of(items) | {"group": items["key"], "size": items["users"]})

    def finish(best: pa.RecordBatch) -> Outbox:
        columns = columns_of(best.rename_columns({"name": "item", "other": "recommended", "dot": "users_both"}))
        return LISTS.by("key", parts, columns | {"jaccard": best["score"]})

    sent = histories.map(HISTORIES, send_baskets, 1 << 20).keep()
    return top.run(sent, catalogue.items.gather(parts, describe).keep(), finish)


def by_histories(
    histories: Messages, catalogue: Catalogue, tuned: Tuned, length: int, least_users: int, parts: int
) -> Messages:
    sent = histories.map(HISTORIES, functools.partial(_send_histories, parts), 1 << 20).keep()
    others = (sent[_ASKED] + catalogue.items).gather(parts, functools.partial(_answer, parts))
    rank = functools.partial(
        _rank, tuned, catalogue.popular[: length + 1], catalogue.total_popularity, length, least_users
    )
    return (sent[_SENT] + catalogue.items + others).gather(parts, rank)


def _send_histories(parts: int, rows: pa.RecordBatch) -> Outbox:
    rows = rows.filter(numbers(rows["items"].value_lengths()) > 1)
    histories = of_rows(rows)
    users = owners(histories.offsets)
    homes = part_of(histories.items, parts)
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


def _rank(tuned: Tuned, popular: pa.RecordBatch, total: int, length: int, least_users: int, inbox: Inbox) -> Outbox:
    own = inbox[ITEMS]
    # Items are numbered by name, so that a tie does not depend on which others the task has.
    items = distinct_rows(pa.concat_batches([own, inbox[_OTHERS], popular]), "key").sort_by("name")
    users = numbers(items["users"])
    shares = numbers(items["popularity"]) / total
    histories = of_rows(inbox[_SENT])
    counter = PairCounter(histories._replace(items=find(items["key"], histories.items)), len(items))
    weights = recency(histories.times, tuned.now, tuned.ranking.half_life)
    fillers = find(items["key"], popular["key"])
    due = np.sort(find(items["key"], own["key"]))
    step = max(1, _BATCH_PLACES // length)
    for asked in (due[start : start + step] for start in range(0, len(due), step)):
        evidence = counter.count(asked, fillers, length, tuned.ranking.reach, weights, least_users)
        scores = tuned.ranking.scores(asked, evidence, shares)
        best = np.argsort(-scores, axis=1, kind="stable")[:, :length]
        scores, others, both = (np.take_along_axis(each, best, 1) for each in (scores, evidence.others, evidence.users))
        is_filled = scores >= 0
        lengths = is_filled.sum(axis=1)
        rows = np.repeat(asked, lengths)
        others = others[is_filled]
        both = both[is_filled].astype(np.int64)
        listed = {
            "key": items["key"].take(rows),
            "item": items["name"].take(rows),
            "rank": positions(lengths).astype(np.int32) + 1,
            "recommended": items["name"].take(others),
            "jaccard": both / (users[rows] + users[others] - both),
            "users_both": both,
            "score": scores[is_filled],
        }
        yield from LISTS.to(inbox.part, listed)
