"""The list of every item that is not dominant, by either method.

A task ranks its own items, from the histories that have any of them. `dominant_items` makes the other lists.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.arrays.keys import find, numbers, positions
from sketchlake.config import RecommendConfig
from sketchlake.engine.channels import Channel
from sketchlake.engine.messages import Messages
from sketchlake.recommendations.histories import Evidence, recency
from sketchlake.recommendations.jobs.items import Catalogue
from sketchlake.recommendations.jobs.own_items import Division, OwnItems
from sketchlake.recommendations.tables import LIST_COLUMNS
from sketchlake.recommendations.tuning import Tuned

LISTS = Channel("item lists", key=pa.int64(), **{name: kind for name, kind, _ in LIST_COLUMNS})


def by_jaccard(histories: Messages, catalogue: Catalogue, settings: RecommendConfig, division: Division) -> Messages:
    def rank(own: OwnItems) -> Iterator[pa.RecordBatch]:
        for asked in own.in_batches(settings.top):
            found = own.counter.most_similar(asked, numbers(own.items["users"]), settings.top, settings.min_users)
            listed = _listed(own.items, asked, found.others, found.users, found.others >= 0)
            yield LISTS.batch(listed | {"score": listed["jaccard"]})

    return division.each_part(histories, catalogue, lambda times: np.zeros(len(times), np.int32), rank, LISTS)


def _listed(items: pa.RecordBatch, asked: Array, others: Array, both: Array, is_filled: Mask) -> dict[str, Array]:
    """The columns of LISTS, without the score. The last three arguments have a row for each item that was asked."""
    lengths = is_filled.sum(axis=1)
    rows = np.repeat(asked, lengths)
    others = others[is_filled]
    both = both[is_filled].astype(np.int64)
    users = numbers(items["users"])
    return {
        "key": items["key"].take(rows),
        "item": items["name"].take(rows),
        "rank": positions(lengths).astype(np.int32) + 1,
        "recommended": items["name"].take(others),
        "jaccard": both / (users[rows] + users[others] - both),
        "users_both": both,
    }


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

    def lists(self, items: pa.RecordBatch, asked: Array, evidence: Evidence) -> pa.RecordBatch:
        """`asked` and the evidence give each item as its row in `items`."""
        scores = self.tuned.ranking.scores(asked, evidence, numbers(items["popularity"]) / self.total_popularity)
        best = np.argsort(-scores, axis=1, kind="stable")[:, : self.length]
        scores, others, both = (np.take_along_axis(each, best, 1) for each in (scores, evidence.others, evidence.users))
        is_filled = scores >= 0
        return LISTS.batch(_listed(items, asked, others, both, is_filled) | {"score": scores[is_filled]})


def by_histories(histories: Messages, catalogue: Catalogue, ranker: Ranker, division: Division) -> Messages:
    ranking = ranker.tuned.ranking

    def rank(own: OwnItems) -> Iterator[pa.RecordBatch]:
        fillers = find(own.items["key"], ranker.fillers["key"])
        for asked in own.in_batches(ranker.length):
            evidence = own.counter.count(asked, fillers, ranker.length, ranking.reach, own.weights, ranker.least_users)
            yield ranker.lists(own.items, asked, evidence)

    weigh = functools.partial(recency, now=ranker.tuned.now, half_life=ranking.half_life)
    return division.each_part(histories, catalogue, weigh, rank, LISTS)
