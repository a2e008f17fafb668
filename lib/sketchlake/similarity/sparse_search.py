"""Finds the sparse vectors of one block that have the largest dot products with some queries.

Weights are integers, so that no sum depends on the order of its terms.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array, Mask, offsets_of
from sketchlake.arrays.keys import dense_ids, group, numbers, owners
from sketchlake.arrays.processor import inlined, kernel, prefetch

# A posting is a row's number and its weight in 32 bits. The sums of so few rows also stay in the processor's cache.
_WEIGHT_BITS = 15
MOST_BLOCK_ROWS = 1 << 32 - _WEIGHT_BITS

_AHEAD = 6  # A list is prefetched so many features before it is read.
_PREFETCHED_POSTINGS = 128
_LINE_POSTINGS = 16  # in one line of the processor's cache
_SCANNED_FOR_A_POSTING = 16  # To look at so many sums in a row takes as long as to follow one posting.
_SCANNED_TOGETHER = 64


class Vectors(NamedTuple):
    """Row r has the features and weights offsets[r]:offsets[r + 1]."""

    keys: Array
    groups: Array
    offsets: Array
    features: Array
    weights: Array


class Block(NamedTuple):
    """An inverted index. The rows that have features[f] are in its list, postings[offsets[f]:offsets[f + 1]]."""

    keys: Array
    groups: Array
    features: Array  # sorted
    offsets: Array
    postings: Array

    @classmethod
    def of(cls, rows: Vectors, longest_list: int) -> "Block":
        """A longer list keeps the rows in which its feature weighs most."""
        features, ids = _sorted_ids(rows.features)
        order, offsets = group(ids, len(features))
        postings = (owners(rows.offsets).view(np.uint32) << _WEIGHT_BITS | rows.weights.view(np.uint16))[order]
        sizes = np.diff(offsets)
        is_kept = np.ones(len(postings), bool)
        for feature in np.flatnonzero(sizes > longest_list):
            own = slice(offsets[feature], offsets[feature + 1])
            weights = rows.weights[order[own]]
            is_kept[own][np.lexsort((rows.keys[postings[own] >> _WEIGHT_BITS], -weights))[longest_list:]] = False
        offsets = offsets_of(np.minimum(sizes, longest_list)).astype(np.int32)
        return cls(rows.keys, rows.groups, features, offsets, postings[is_kept])


class Queries(NamedTuple):
    groups: Array
    features: Array  # each one once, sorted
    offsets: Array
    ids: Array  # places in `features`
    weights: Array

    @classmethod
    def of(cls, rows: Vectors) -> "Queries":
        features, ids = _sorted_ids(rows.features)
        return cls(rows.groups, features, rows.offsets, ids, rows.weights.astype(np.int16))


class Matches(NamedTuple):
    """A row for each query, best first. A dot product of 0 marks an empty place."""

    keys: Array
    groups: Array
    dots: Array

    @classmethod
    def empty(cls, queries: int, k: int) -> "Matches":
        return cls(*(np.zeros((queries, k), dtype) for dtype in (np.int64, np.int64, np.int32)))


def _sorted_ids(features: Array) -> tuple[Array, Array]:
    """The distinct features in order, and the place of each feature among them."""
    ids, firsts = dense_ids(features)
    order = np.argsort(features[firsts])
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return features[firsts[order]], places[ids]


def search(queries: Queries, block: Block, matches: Matches) -> Mask:
    """Improves the matches with the rows of the block. Returns which of these rows have entered a list."""
    block = Block(*(numbers(column, column.dtype.type) for column in block))
    spans = np.zeros((len(queries.features), 2), np.int32)
    _find_lists(queries.features, block, spans)
    sums = np.zeros((len(block.keys) // _SCANNED_TOGETHER + 1) * _SCANNED_TOGETHER, np.int32)
    has_entered = np.zeros(len(block.keys), bool)
    _search(queries, block, spans, sums, matches, has_entered)
    return has_entered


@kernel
def _find_lists(features: Array, block: Block, spans: Array) -> None:
    """For each feature, where its list starts and ends. It merges two sorted arrays, without a branch to mispredict."""
    asked = stored = 0
    while asked < len(features) and stored < len(block.features):
        feature = features[uint64(asked)]
        other = block.features[uint64(stored)]
        spans[uint64(asked), 0] = block.offsets[uint64(stored)]
        spans[uint64(asked), 1] = block.offsets[uint64(stored + (feature == other))]
        asked += feature <= other
        stored += other <= feature


@kernel
def _search(queries: Queries, block: Block, spans: Array, sums: Array, matches: Matches, has_entered: Mask) -> None:
    """`sums` is all zero before and after each query."""
    for query in range(len(queries.groups)):
        if _add_products(queries, query, block, spans, sums) * _SCANNED_FOR_A_POSTING > len(sums):
            _offer_by_scan(queries, query, block, sums, matches, has_entered)
        else:
            _offer_by_postings(queries, query, block, spans, sums, matches, has_entered)


@inlined
def _offer_by_scan(
    queries: Queries, query: int, block: Block, sums: Array, matches: Matches, has_entered: Mask
) -> None:
    """Looks at many sums at once, which is quickest if the query has met many of the rows."""
    needed = np.int32(max(1, matches.dots[query, -1]))
    for start in range(0, len(sums), _SCANNED_TOGETHER):
        dots = sums[start:]
        is_any = np.int32(0)
        for i in range(_SCANNED_TOGETHER):
            is_any = np.int32(is_any | (dots[i] >= needed))
        for i in range(_SCANNED_TOGETHER if is_any else 0):
            if dots[i] >= needed:
                has_entered[start + i] |= _offer(matches, query, queries.groups[query], block, start + i, dots[i])
                needed = np.int32(max(1, matches.dots[query, -1]))
        for i in range(_SCANNED_TOGETHER):
            dots[i] = 0


@inlined
def _offer_by_postings(
    queries: Queries, query: int, block: Block, spans: Array, sums: Array, matches: Matches, has_entered: Mask
) -> None:
    """Looks only at the rows that the query has met."""
    needed = max(1, matches.dots[query, -1])
    for feature in queries.ids[queries.offsets[query] : queries.offsets[query + 1]]:
        for at in range(uint64(spans[uint64(feature), 0]), uint64(spans[uint64(feature), 1])):
            row = uint64(block.postings[at] >> _WEIGHT_BITS)
            if sums[row] >= needed:
                has_entered[row] |= _offer(matches, query, queries.groups[query], block, row, sums[row])
                needed = max(1, matches.dots[query, -1])
            sums[row] = 0


@inlined
def _add_products(queries: Queries, query: int, block: Block, spans: Array, sums: Array) -> int:
    """Adds the query's dot product with each row to `sums`. Returns the number of postings that it has read."""
    postings = 0
    for entry in range(queries.offsets[query], queries.offsets[query + 1]):
        if entry + 2 * _AHEAD < len(queries.ids):
            prefetch(spans, 2 * np.int64(queries.ids[uint64(entry + 2 * _AHEAD)]))
            soon = uint64(queries.ids[uint64(entry + _AHEAD)])
            end = min(spans[soon, 1] + _LINE_POSTINGS - 1, spans[soon, 0] + _PREFETCHED_POSTINGS)
            for line in range(spans[soon, 0], end, _LINE_POSTINGS):
                prefetch(block.postings, line)
        feature = uint64(queries.ids[uint64(entry)])
        weight = np.int32(queries.weights[uint64(entry)])
        postings += spans[feature, 1] - spans[feature, 0]
        for at in range(uint64(spans[feature, 0]), uint64(spans[feature, 1])):
            posting = block.postings[at]
            sums[uint64(posting >> _WEIGHT_BITS)] += weight * (posting & (1 << _WEIGHT_BITS) - 1)
    return postings


@inlined
def _offer(matches: Matches, query: int, own_group: int, block: Block, row: int, dot: int) -> bool:
    """Puts a row in a query's list, in place of its group's row or of the last. Returns whether it was good enough."""
    keys = matches.keys[query]
    groups = matches.groups[query]
    dots = matches.dots[query]
    key = block.keys[row]
    other_group = block.groups[row]
    at = len(dots) - 1
    if other_group == own_group or not _is_better(dot, key, dots[at], keys[at]):
        return False
    for held in range(len(dots)):
        if not dots[held] or groups[held] == other_group:
            at = held
            break
    if not _is_better(dot, key, dots[at], keys[at]):
        return False
    while at and _is_better(dot, key, dots[at - 1], keys[at - 1]):
        keys[at] = keys[at - 1]
        groups[at] = groups[at - 1]
        dots[at] = dots[at - 1]
        at -= 1
    keys[at] = key
    groups[at] = other_group
    dots[at] = dot
    return True


@inlined
def _is_better(dot: int, key: int, other_dot: int, other_key: int) -> bool:
    return dot > other_dot or (dot == other_dot and key < other_key)
