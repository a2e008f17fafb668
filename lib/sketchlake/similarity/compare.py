"""Compares sets within one task, exactly.

A batch of sets has two columns. `tokens` holds each set's distinct hashes. `bound` is FULL_THETA for a complete set.
A set with a lower bound is a sample: it has only its hashes below the bound, sorted. Two sets are compared on their
hashes below the lower of their bounds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit, uint64

from sketchlake.arrays.buffers import Array, items_of, offsets_of
from sketchlake.arrays.keys import dense_ids, group, numbers, owners
from sketchlake.arrays.processor import compiled, prefetch
from sketchlake.sketches.estimate import FULL_THETA

TOKENS = pa.large_binary()
_BATCH_PAIRS = 1 << 20


class Criterion(NamedTuple):
    """A pair is kept if it reaches the Jaccard similarity or the containment."""

    jaccard: float
    containment: float = np.inf
    least_shared: int = 1  # It does not apply to samples.


class Matches(NamedTuple):
    """Rows of the batch, with the tokens that they share and their sizes under their common bound."""

    a: Array
    b: Array
    shared: Array
    size_a: Array
    size_b: Array


def as_tokens(offsets: Array, hashes: Array) -> pa.Array:
    """The `tokens` column. It holds each set's hashes as bytes, which Arrow copies much faster than a list."""
    buffers = [None, pa.py_buffer(numbers(offsets) * 8), pa.py_buffer(numbers(hashes))]
    return pa.Array.from_buffers(TOKENS, len(offsets) - 1, buffers)


def tokens_of(sets: pa.RecordBatch) -> tuple[Array, Array]:
    """The offsets, from zero, and the hashes."""
    offsets, hashes = items_of(sets["tokens"], np.int64)
    return numbers(offsets), numbers(hashes)


def sizes_of(sets: pa.RecordBatch) -> Array:
    return np.diff(tokens_of(sets)[0])


class _Sets(NamedTuple):
    offsets: Array
    hashes: Array
    ids: Array  # the hashes, numbered
    distinct: int
    bounds: Array

    @classmethod
    def of(cls, sets: pa.RecordBatch) -> "_Sets":
        offsets, hashes = tokens_of(sets)
        ids, firsts = dense_ids(hashes)
        return cls(offsets, hashes, ids, len(firsts), numbers(sets["bound"]))


@njit(inline="always")
def _size_under(sets: _Sets, row: int, bound: int) -> int:
    start = sets.offsets[row]
    end = sets.offsets[row + 1]
    return end - start if bound == sets.bounds[row] else int(np.searchsorted(sets.hashes[start:end], bound))


@njit(inline="always")
def _record(sets: _Sets, a: int, b: int, shared: int, criterion: Criterion, out: Array, found: int) -> int:
    bound = min(sets.bounds[a], sets.bounds[b])
    if shared < (criterion.least_shared if bound == FULL_THETA else 1):
        return found
    size_a = _size_under(sets, a, bound)
    size_b = _size_under(sets, b, bound)
    if shared / (size_a + size_b - shared) < criterion.jaccard and shared / min(size_a, size_b) < criterion.containment:
        return found
    out[0, found] = a
    out[1, found] = b
    out[2, found] = shared
    out[3, found] = size_a
    out[4, found] = size_b
    return found + 1


@njit(inline="always")
def _marked(sets: _Sets, row: int, marks: Array) -> int:
    shared = 0
    for i in range(uint64(sets.offsets[row]), uint64(sets.offsets[row + 1])):
        shared += marks[uint64(sets.ids[i])]
    return shared


def _floats(criterion: Criterion) -> Criterion:
    return Criterion(float(criterion.jaccard), float(criterion.containment), criterion.least_shared)


def verify(sets: pa.RecordBatch, a: Array, b: Array, criterion: Criterion) -> Matches:
    """Those of the given pairs of rows that meet the criterion."""
    order = np.argsort(a, kind="stable")
    out = np.empty((5, len(a)), np.int32)
    unnumbered = _Sets(*tokens_of(sets), np.empty(0, np.int32), 0, numbers(sets["bound"]))
    return Matches(*out[:, : _verify(unnumbered, numbers(a[order]), numbers(b[order]), _floats(criterion), out)])


@compiled
def _verify(sets: _Sets, a: Array, b: Array, criterion: Criterion, out: Array) -> int:
    """The first set goes into a hash table that fits the cache. A slot holds a place in `sets.hashes`."""
    slots = np.full(max(2048, 8 * np.diff(sets.offsets).max()) if len(a) else 0, -1, np.int32)
    found = 0
    mask = uint64(0)
    for i in range(len(a)):
        start = sets.offsets[a[i]]
        end = sets.offsets[a[i] + 1]
        if i == 0 or a[i] != a[i - 1]:  # places before `start` count as free, so nothing needs clearing
            mask = uint64(2047)
            while mask < 4 * (end - start):
                mask = mask << uint64(1) | uint64(1)
            for at in range(start, end):
                slots[_slot(sets.hashes, slots, mask, start, sets.hashes[uint64(at)])] = at
        shared = 0
        for token in sets.hashes[sets.offsets[b[i]] : sets.offsets[b[i] + 1]]:
            shared += slots[_slot(sets.hashes, slots, mask, start, token)] >= start
        found = _record(sets, a[i], b[i], shared, criterion, out, found)
    return found


@njit(inline="always")
def _slot(hashes: Array, slots: Array, mask: int, start: int, token: int) -> int:
    slot = uint64(token) & mask
    while slots[slot] >= start and hashes[uint64(slots[slot])] != token:
        slot = (slot + uint64(1)) & mask
    return slot


def brute_force(sets: pa.RecordBatch, criterion: Criterion) -> Matches:
    """Compares every pair. It skips only the tokens that occur once, which no two sets can share."""
    whole = _Sets.of(sets)
    is_repeated = (np.bincount(whole.ids) > 1)[whole.ids]
    repeated = whole._replace(offsets=numbers(offsets_of(is_repeated)[whole.offsets]), ids=whole.ids[is_repeated])
    out = np.empty((5, len(sets) ** 2 // 2), np.int32)
    return Matches(*out[:, : _brute_force(whole, repeated, _floats(criterion), out)])


@compiled
def _brute_force(sets: _Sets, repeated: _Sets, criterion: Criterion, out: Array) -> int:
    marks = np.zeros(sets.distinct, np.uint8)
    found = 0
    for a in range(len(sets.bounds)):
        own = repeated.ids[repeated.offsets[a] : repeated.offsets[a + 1]]
        for token in own:
            marks[token] = 1
        for b in range(a + 1, len(sets.bounds)):
            shared = _marked(repeated, b, marks)
            if shared:
                found = _record(sets, a, b, shared, criterion, out, found)
        for token in own:
            marks[token] = 0
    return found


def all_pairs(sets: pa.RecordBatch, sides: Array | None, criterion: Criterion) -> Iterator[Matches]:
    """Every pair that meets the criterion, or every such pair across two sides. Rows must be sorted by size."""
    indexed = _Sets.of(sets)
    rows = owners(indexed.offsets)
    is_prunable = criterion.containment > 1 and bool((indexed.bounds == FULL_THETA).all())
    everyone = np.ones(len(sets), bool)
    for probing, probed in [(everyone, everyone)] if sides is None else [(sides, ~sides), (~sides, sides)]:
        entries = probed[rows]
        order, starts = group(indexed.ids[entries], indexed.distinct)
        postings = rows[entries][order]
        cursors = starts[:-1].copy()
        probes = np.flatnonzero(probing)
        while len(probes):
            out = np.empty((5, _BATCH_PAIRS + len(sets)), np.int32)
            done, found = _probe(indexed, probes, postings, cursors, starts[1:], _floats(criterion), is_prunable, out)
            probes = probes[done:]
            if found:
                yield Matches(*out[:, :found])


@compiled
def _probe(
    sets: _Sets,
    probes: Array,
    postings: Array,
    cursors: Array,
    ends: Array,
    criterion: Criterion,
    is_prunable: bool,
    out: Array,
) -> tuple[int, int]:
    """Counts the tokens that each probe shares with each larger set, through an inverted index.

    It stops when the output is full, and returns the number of probes that are done and of matches.
    """
    sizes = np.diff(sets.offsets)
    counts = np.zeros(len(sizes), np.int32)
    touched = np.empty(len(sizes) + 1, np.int32)
    marks = np.zeros(sets.distinct, np.uint8)
    lengths = np.empty(sizes.max(), np.int64)
    found = 0
    for done, a in enumerate(probes):
        if found + len(sizes) > out.shape[1]:
            return done, found
        tokens = sets.ids[sets.offsets[a] : sets.offsets[a + 1]]
        for i, token in enumerate(tokens):
            if i + 16 < len(tokens):
                prefetch(cursors, tokens[i + 16])
                prefetch(ends, tokens[i + 16])
                prefetch(postings, cursors[uint64(tokens[i + 8])])
            while cursors[token] < ends[token] and postings[cursors[token]] <= a:
                cursors[token] += 1
            lengths[i] = ends[token] - cursors[token]
        last = len(sizes)
        longest = len(sizes)
        if is_prunable:
            last = int(np.searchsorted(sizes, int(sizes[a] / criterion.jaccard) + 2))
            longest = _longest_list_to_read(lengths[: len(tokens)], criterion.jaccard, len(sizes))
        met = skipped = 0
        for i, token in enumerate(tokens):
            if i + 8 < len(tokens):
                prefetch(postings, cursors[uint64(tokens[i + 8])])
            if lengths[i] > longest:
                marks[token] = 1
                skipped += 1
                continue
            for at in range(uint64(cursors[token]), uint64(ends[token])):
                b = postings[at]
                if b >= last:
                    break
                touched[uint64(met)] = b
                met += counts[uint64(b)] == 0
                counts[uint64(b)] += 1
        for b in touched[:met]:
            shared = counts[b]
            counts[b] = 0
            if skipped:
                if (shared + skipped + 1) * (1 + criterion.jaccard) < criterion.jaccard * (sizes[a] + sizes[b]):
                    continue
                shared += _marked(sets, b, marks)
            found = _record(sets, a, b, shared, criterion, out, found)
        for token in tokens[: len(tokens) if skipped else 0]:
            marks[token] = 0
    return len(probes), found


@compiled
def _longest_list_to_read(lengths: Array, jaccard: float, sets: int) -> int:
    """The prefix filter: a similar set that is at least as large must share one of this set's rarest tokens.

    So the long lists of common tokens can be skipped, which makes boilerplate cheap. But each set in the short lists
    must then be read in full. If that would cost more, it returns `sets`, so that no list is skipped.
    """
    size = len(lengths)
    everything = lengths.sum()
    if everything < 8 * size:
        return sets
    needed = max(1, int(np.ceil(2 * jaccard / (1 + jaccard) * size - 1e-6)))
    longest = _value_at_rank(lengths, size - needed, sets)
    rare = 0
    for length in lengths:
        rare += length * (length <= longest)
    return longest if rare + min(rare, sets) * size // 2 < everything else sets


@compiled
def _value_at_rank(values: Array, rank: int, most: int) -> int:
    """The value at this place if they were sorted, by bisection. `np.partition` takes seconds to compile."""
    low = 0
    high = most
    while low < high:
        middle = (low + high) // 2
        at_most_middle = 0
        for place in range(len(values)):
            at_most_middle += values[place] <= middle
        if at_most_middle > rank:
            high = middle
        else:
            low = middle + 1
    return low
