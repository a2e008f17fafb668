"""The top-k join: each row's best others by a sparse product of their features.

For each feature, the join lists the rows that have it. The list goes to every part that has one of those rows, so each
part can score its own rows.

Weights are integers, so that no sum depends on the order of its terms. Sums must fit 31 bits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import (
    dense_ids,
    distinct_rows,
    find,
    group,
    lists,
    numbers,
    owners,
    part_of,
    positions,
    unique,
    unlist,
)
from sketchlake.arrays.processor import compiled
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages

# By key. A row is never matched within its own group, and a list has one row of each other group. Names break ties.
ROWS = Channel("rows", key=pa.int64(), name=pa.string(), group=pa.int64(), size=pa.int64())
BEST = Channel(
    "best",
    **ROWS.columns,
    rank=pa.int32(),
    other=pa.string(),
    other_group=pa.int64(),
    score=pa.float64(),
    dot=pa.int64(),
)

_KEYS = pa.large_list(pa.int64())
_WEIGHTS = pa.large_list(pa.int16())
_LISTS = Channel("lists", askers=_KEYS, asker_weights=_WEIGHTS, rows=_KEYS, weights=_WEIGHTS)
_ASKED = Channel("asked", key=pa.int64(), part=pa.int32())
_OTHERS = Channel("others", **ROWS.columns)
_BATCH_MATCHES = 1 << 19
_BLOCK = 64  # rows whose sums are searched and cleared together


@dataclass(frozen=True)
class TopK:
    k: int
    parts: int  # of ROWS
    is_jaccard: bool  # score = dot / (both sizes - dot); otherwise dot / the row's size
    least_dot: int = 1
    longest_list: int | None = None  # a feature proposes only so many rows, those in which it weighs most

    def send_lists(self, features: Array, rows: Array, weights: Array, asks: Array | None = None) -> Outbox:
        """The calling task must have every entry of its features, and each entry once.

        An entry for which `asks` is false can be matched by others, but gets no matches of its own.
        """
        ids, firsts = dense_ids(features)
        order, offsets = group(ids, len(firsts))
        sizes = np.diff(offsets)
        order = order[np.repeat(sizes > 1, sizes)]
        sizes = sizes[sizes > 1]
        offsets = offsets_of(sizes)
        rows = rows[order]
        weights = weights[order]
        feature = owners(offsets)
        homes = part_of(rows, self.parts)
        listed = self._proposed(offsets, rows, weights)
        if asks is not None:
            homes[~asks[order]] = self.parts
        by_home, starts = group(homes, self.parts + 1)
        for part in range(self.parts):
            asking = by_home[starts[part] : starts[part + 1]]
            askers = np.bincount(feature[asking], minlength=len(sizes))
            sent = listed.filter(askers > 0)
            asker_offsets = offsets_of(askers[askers > 0])
            own = {"askers": lists(asker_offsets, rows[asking]), "asker_weights": lists(asker_offsets, weights[asking])}
            yield from _LISTS.to(part, columns_of(sent) | own)
            keys = unique(sent["rows"].flatten())
            yield from _ASKED.by("key", self.parts, {"key": keys, "part": np.full(len(keys), part, np.int32)})

    def _proposed(self, offsets: Array, rows: Array, weights: Array) -> pa.RecordBatch:
        sizes = np.diff(offsets)
        if self.longest_list is not None:
            is_kept = np.ones(len(rows), bool)
            for feature in np.flatnonzero(sizes > self.longest_list):
                entries = slice(offsets[feature], offsets[feature + 1])
                merit = weights[entries].astype(np.int64) << 48 | rows[entries] & (1 << 48) - 1
                is_kept[entries][np.argpartition(-merit, self.longest_list)[self.longest_list :]] = False
            offsets = offsets_of(np.minimum(sizes, self.longest_list))
            rows = rows[is_kept]
            weights = weights[is_kept]
        return pa.record_batch({"rows": lists(offsets, rows), "weights": lists(offsets, weights)})

    def run(self, sent: Messages, rows: Messages, finish: Callable[[pa.RecordBatch], Outbox]) -> Messages:
        """`sent` comes from `send_lists`; both it and `rows` must be kept. `finish` gets whole lists of BEST."""

        def score(inbox: Inbox) -> Outbox:
            for best in self._score(inbox):
                yield from finish(best)

        others = (sent[_ASKED] + rows[ROWS]).gather(self.parts, self._answer)
        return (sent[_LISTS] + rows[ROWS] + others).gather(self.parts, score)

    def _answer(self, inbox: Inbox) -> Outbox:
        rows = inbox[ROWS]
        asked = inbox[_ASKED]
        asked = distinct_rows(asked.filter(pc.not_equal(asked["part"], inbox.part)), "key", "part")
        return _OTHERS.split(numbers(asked["part"]), self.parts, rows.take(find(rows["key"], asked["key"])))

    def _score(self, inbox: Inbox) -> Outbox:
        rows = pa.concat_batches([inbox[ROWS], inbox[_OTHERS]]).sort_by("name")
        received = inbox[_LISTS]
        list_offsets, listed = unlist(received["rows"])
        index = list_offsets, find(rows["key"], listed), unlist(received["weights"], np.int16)[1]
        asker_offsets, askers = unlist(received["askers"])
        order, offsets = group(find(rows["key"], askers), len(rows))
        queries = offsets, owners(asker_offsets)[order], unlist(received["asker_weights"], np.int16)[1][order]
        del received, listed, askers
        asking = np.flatnonzero(np.diff(offsets))
        step = max(1, _BATCH_MATCHES // self.k)
        facts = numbers(rows["group"]), numbers(rows["size"]), self.k, self.is_jaccard, self.least_dot
        for start in range(0, len(asking), step):
            batch = asking[start : start + step]
            lengths, others, scores, dots = _best(batch, *queries, *index, *facts)
            filled = np.arange(self.k) < lengths[:, None]
            own = columns_of(rows.take(np.repeat(batch, lengths)))
            found = {"other": rows["name"].take(others[filled]), "other_group": rows["group"].take(others[filled])}
            found |= {"score": scores[filled], "dot": dots[filled]}
            yield BEST.batch(own | found | {"rank": positions(lengths).astype(np.int32) + 1})


@compiled
def _best(
    asking: Array,
    offsets: Array,
    features: Array,
    weights: Array,
    list_offsets: Array,
    listed: Array,
    listed_weights: Array,
    groups: Array,
    sizes: Array,
    k: int,
    is_jaccard: bool,
    least_dot: int,
) -> tuple[Array, Array, Array, Array]:
    lengths = np.zeros(len(asking), np.int64)
    others = np.zeros((len(asking), k), np.int32)
    scores = np.zeros((len(asking), k))
    dots = np.zeros((len(asking), k), np.int64)
    blocks = -(-len(sizes) // _BLOCK)
    sums = np.zeros(blocks * _BLOCK, np.int32)
    is_touched = np.zeros(blocks, np.bool_)
    for place, row in enumerate(asking):
        for entry in range(offsets[row], offsets[row + 1]):
            feature = features[entry]
            weight = weights[entry]
            for at in range(uint64(list_offsets[feature]), uint64(list_offsets[feature + 1])):
                sums[uint64(listed[at])] += weight * listed_weights[at]
                is_touched[uint64(listed[at]) // uint64(_BLOCK)] = True
        needed = least_dot  # No score is above dot / the row's size, so most blocks can be skipped.
        for block in np.flatnonzero(is_touched):
            own = sums[block * _BLOCK :]
            least = np.int32(needed)
            hits = np.int32(0)
            for i in range(_BLOCK):
                hits = np.int32(hits | (own[i] >= least))
            for other in range(block * _BLOCK, (block + 1) * _BLOCK if hits else 0):
                dot = sums[other]
                if dot >= needed and groups[other] != groups[row]:
                    score = dot / (sizes[row] + sizes[other] - dot if is_jaccard else sizes[row])
                    if score >= scores[place, k - 1]:
                        best = others[place], scores[place], dots[place]
                        lengths[place] = _offer(*best, lengths[place], groups, other, score, dot)
                        needed = max(least_dot, int(scores[place, k - 1] * sizes[row]))
            for i in range(_BLOCK):
                own[i] = 0
            is_touched[block] = False
    return lengths, others, scores, dots


@compiled
def _offer(
    others: Array, scores: Array, dots: Array, length: int, groups: Array, other: int, score: float, dot: int
) -> int:
    """Put a match in a sorted list, in place of its group's row or of the last. Returns the new length."""
    at = min(length, len(others) - 1)
    for held in range(length):
        if groups[others[held]] == groups[other]:
            at = held
    if at < length and (score, -other) < (scores[at], -others[at]):
        return length
    length = max(length, at + 1)
    while at and (score, -other) > (scores[at - 1], -others[at - 1]):
        others[at] = others[at - 1]
        scores[at] = scores[at - 1]
        dots[at] = dots[at - 1]
        at -= 1
    others[at] = other
    scores[at] = score
    dots[at] = dot
    return length
