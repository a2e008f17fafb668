"""The lists of the dominant items: those whose users have more events together than one part should hold.

To bring all their histories to one task would bring it most of the log. So their pairs are counted where the histories
are. The counts of a pair meet in the part of its other item, and each part passes on only its best pairs. Weights are
integers, so the lists are exactly those that one task would make.
"""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find, numbers, positions, scramble
from sketchlake.config import RecommendConfig
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages
from sketchlake.recommendations.histories import PAIR_UNIT, Evidence, PairCounter, recency
from sketchlake.recommendations.jobs.items import ITEMS, Catalogue, in_order_of_name
from sketchlake.recommendations.jobs.listing import LISTS, Ranker
from sketchlake.recommendations.jobs.visits import HISTORIES, of_rows
from sketchlake.recommendations.tuning import Tuned

# `dominant` is the key of the dominant item, and `key` that of the other item.
_COUNTS = Channel("pair counts", dominant=pa.int64(), key=pa.int64(), weight=pa.int64(), both=pa.int64())  # by key
_PAIRS = Channel("best pairs", **(_COUNTS.columns | ITEMS.columns))  # by dominant, as the next
_TOTALS = Channel("total weights", dominant=pa.int64(), weight=pa.int64())


def by_jaccard(
    histories: Messages, catalogue: Catalogue, tuned: Tuned, settings: RecommendConfig, parts: int
) -> Messages:
    dominant = catalogue.dominant

    def jaccard(pairs: pa.RecordBatch) -> Array:
        both = numbers(pairs["both"])
        own_users = numbers(dominant["users"])[find(dominant["key"], pairs["dominant"])]
        return both / (own_users + numbers(pairs["users"]) - both)

    def choose(pairs: pa.RecordBatch) -> Outbox:
        pairs = pairs.filter(numbers(pairs["both"]) >= settings.min_users)
        return _PAIRS.by("dominant", parts, _best(pairs, jaccard(pairs), settings.top)[0])

    def finish(inbox: Inbox) -> Outbox:
        pairs = inbox[_PAIRS]
        pairs, places = _best(pairs, jaccard(pairs), settings.top)
        listed = {
            "key": pairs["dominant"],
            "item": dominant["name"].take(find(dominant["key"], pairs["dominant"])),
            "rank": places.astype(np.int32) + 1,
            "recommended": pairs["name"],
            "users_both": pairs["both"],
        }
        return LISTS.to(inbox.part, listed | dict.fromkeys(("jaccard", "score"), jaccard(pairs)))

    return _lists(histories, catalogue, tuned, choose, finish, parts)


def by_histories(histories: Messages, catalogue: Catalogue, ranker: Ranker, parts: int) -> Messages:
    choose = functools.partial(_choose_evidence, ranker, parts)
    return _lists(
        histories, catalogue, ranker.tuned, choose, functools.partial(_rank, ranker, catalogue.dominant), parts
    )


def _lists(
    histories: Messages,
    catalogue: Catalogue,
    tuned: Tuned,
    choose: Callable[[pa.RecordBatch], Outbox],
    finish: Callable[[Inbox], Outbox],
    parts: int,
) -> Messages:
    """`choose` gets the _PAIRS whose other item is in one part, and `finish` gets what it sends."""
    if not len(catalogue.dominant):
        return Messages(histories.engine)
    dominant = numbers(catalogue.dominant["key"])
    counted = histories.map(HISTORIES, functools.partial(_count_pairs, dominant, tuned, parts), 1 << 20)
    # The empty totals give a list of fillers even to an item that has no pair.
    totals = _TOTALS.by("dominant", parts, {"dominant": dominant, "weight": np.zeros_like(dominant)})
    chosen = catalogue.items.gather(parts, lambda inbox: choose(_summed(inbox)), counted.stream(_COUNTS))
    return (chosen + Messages.of_driver(histories.engine, totals)).gather(parts, finish)


def _count_pairs(dominant: Array, tuned: Tuned, parts: int, rows: pa.RecordBatch) -> Outbox:
    histories = of_rows(rows)
    ids, firsts = dense_ids(histories.items)
    keys = histories.items[firsts]
    is_dominant = find(dominant, keys) >= 0
    asked = np.flatnonzero(is_dominant)
    counter = PairCounter(histories.offsets, ids, histories.is_latest, is_dominant)
    weights = recency(histories.times, tuned.now, tuned.ranking.half_life)
    for item, (others, sums, both) in zip(asked, counter.all_pairs(asked, tuned.ranking.reach, weights), strict=True):
        counts = {"dominant": np.full(len(others), keys[item]), "key": keys[others], "weight": sums, "both": both}
        yield from _COUNTS.by("key", parts, _COUNTS.batch(counts).filter(others != item))


def _summed(inbox: Inbox) -> pa.RecordBatch:
    """_PAIRS. The counts are added up as they are read, because many tasks send the same pair."""
    pairs = _COUNTS.whole([])
    for batch in inbox.stream(_COUNTS):
        counts = pa.concat_batches([pairs, batch])
        ids, firsts = dense_ids(scramble(numbers(counts["dominant"])) + numbers(counts["key"]))
        sums = {name: _sums(ids, counts[name], len(firsts)) for name in ("weight", "both")}
        pairs = _COUNTS.batch(columns_of(counts.take(firsts)) | sums)
    items = inbox[ITEMS]
    return _PAIRS.batch(columns_of(pairs) | columns_of(items.take(find(items["key"], pairs["key"]))))


def _sums(ids: Array, values: pa.Array, count: int) -> Array:
    """`np.bincount` would round, because it adds floats."""
    sums = np.zeros(count, np.int64)
    np.add.at(sums, ids, numbers(values))
    return sums


def _best(pairs: pa.RecordBatch, merits: Array, length: int) -> tuple[pa.RecordBatch, Array]:
    """So many pairs of each dominant item, best first, and their places from 0. The lower name wins a tie."""
    order = [("dominant", "ascending"), ("merit", "descending"), ("name", "ascending")]
    pairs = _PAIRS.batch(pairs.append_column("merit", pa.array(merits)).sort_by(order))
    places = positions(np.bincount(dense_ids(pairs["dominant"])[0]))
    return pairs.filter(places < length), places[places < length]


def _heaviest(ranker: Ranker, pairs: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
    """The best of the pairs that are not with a filler."""
    pairs = pairs.filter((find(ranker.fillers["key"], pairs["key"]) < 0) & (numbers(pairs["weight"]) > 0))
    return _best(pairs, numbers(pairs["weight"]), ranker.length)


def _choose_evidence(ranker: Ranker, parts: int, pairs: pa.RecordBatch) -> Outbox:
    weights = numbers(pairs["weight"]) * (numbers(pairs["both"]) >= ranker.least_users)
    pairs = _PAIRS.batch(columns_of(pairs) | {"weight": weights})
    ids, firsts = dense_ids(pairs["dominant"])
    totals = {"dominant": pairs["dominant"].take(firsts), "weight": _sums(ids, pairs["weight"], len(firsts))}
    yield from _TOTALS.by("dominant", parts, totals)
    yield from _PAIRS.by("dominant", parts, pairs.filter(find(ranker.fillers["key"], pairs["key"]) >= 0))
    yield from _PAIRS.by("dominant", parts, _heaviest(ranker, pairs)[0])


def _rank(ranker: Ranker, dominant: pa.RecordBatch, inbox: Inbox) -> Outbox:
    pairs = inbox[_PAIRS]
    totals = inbox[_TOTALS]
    ids, firsts = dense_ids(totals["dominant"])
    own = numbers(totals["dominant"])[firsts]
    items = in_order_of_name(dominant, pairs, ranker.fillers)
    evidence = Evidence.empty(len(own), find(items["key"], ranker.fillers["key"]), ranker.length)
    evidence.totals[:] = _sums(ids, totals["weight"], len(own)) / PAIR_UNIT
    filler_columns = find(ranker.fillers["key"], pairs["key"])
    heaviest, places = _heaviest(ranker, pairs)
    for chosen, columns in (
        (pairs.filter(filler_columns >= 0), filler_columns[filler_columns >= 0]),
        (heaviest, len(ranker.fillers) + places),
    ):
        cells = find(own, chosen["dominant"]), columns
        evidence.others[cells] = find(items["key"], chosen["key"])
        evidence.weights[cells] = numbers(chosen["weight"]) / PAIR_UNIT
        evidence.users[cells] = numbers(chosen["both"])
    return LISTS.to(inbox.part, ranker.lists(items, find(items["key"], own), evidence))
