"""Collects one day's events into partial sketches. This is the innermost loop of `sketch`.

A partial sketch holds what one task has seen of one segment: its number of events, a sample of its users' hashes and,
for a large segment, HLL registers. `merge.py` combines the partial sketches of all tasks.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import int64, njit, uint64

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.keys import dense_ids, numbers, owners, spans
from sketchlake.arrays.murmur import murmur
from sketchlake.arrays.processor import compiled, prefetch
from sketchlake.sketches.estimate import FULL_THETA
from sketchlake.sketches.samples import GAUGE_REGISTERS, PARTIAL_SCHEMA, Samples, Sizes, day_cutoff, update_registers

# Columns of the table of segments. They share a row so that an event touches one cache line.
_EVENTS, _HASH_SUM, _BOUND, _REGISTER_ROW = range(4)
_AHEAD = 24  # events between asking for a register and reading it
_MIN_PENDING = 1 << 20
_BATCH_HASHES = 1 << 20


class Labels(NamedTuple):
    """One dimension of a batch: row i has values[codes[i]], or no value where its code is negative.

    If it has `offsets`, a row has several values, and those of row i are codes[offsets[i]:offsets[i + 1]].
    """

    dimension: str
    codes: Array
    values: pa.Array
    offsets: Array | None = None

    @classmethod
    def of(cls, dimension: str, column: pa.Array) -> "Labels":
        if pa.types.is_large_list(column.type):
            return cls._of_lists(dimension, column)
        if pa.types.is_dictionary(column.type):
            codes = column.indices.fill_null(-1) if column.indices.null_count else column.indices
            return cls(dimension, numbers(codes, np.int32), column.dictionary)
        return cls(dimension, np.arange(len(column), dtype=np.int32), column.fill_null(""))

    @classmethod
    def _of_lists(cls, dimension: str, column: pa.Array) -> "Labels":
        """A value that appears twice in one row's list counts as one event."""
        _, codes, values, _ = cls.of(dimension, column.flatten().dictionary_encode())
        offsets = numbers(column.offsets) - column.offsets[0].as_py()
        firsts = dense_ids(owners(offsets).astype(np.int64) << 32 | codes + 1)[1]
        once = np.full(len(codes), -1, np.int32)
        once[firsts] = codes[firsts]
        return cls(dimension, once, values, offsets)

    def entries(self, rows: Array) -> tuple[Array | slice, Array]:
        """For each value of these rows, return the position of its row in `rows`, and its own position in `codes`."""
        if self.offsets is None:
            return slice(None), rows
        sizes, places = spans(self.offsets, rows)
        return np.repeat(np.arange(len(rows)), sizes), places

    @classmethod
    def flagged(cls, dimension: str, value: str, flags: Array) -> "Labels":
        return cls(dimension, flags.astype(np.int32) - 1, pa.array([value]))


class DayCollector:
    """The partial sketches of one day.

    A hash under its segment's bound waits in a queue. The queue is sorted into the samples when it has a million
    entries or more, because that is much faster than inserting each hash.
    """

    def __init__(self, day: int, sizes: Sizes) -> None:
        self.day = day
        self.gauge = np.zeros(GAUGE_REGISTERS, np.uint8)
        self._sizes = sizes
        self._count = 0
        self._keys = np.zeros((0, 2), np.uint64)
        self._slots = np.zeros(0, np.int32)
        self._segments = np.zeros((0, 4), np.uint64)
        self._names: list[tuple[str, pa.Array]] = []
        self._pending = [np.empty(0, dtype) for dtype in (np.int32, np.uint64, np.uint8)]
        self._pending_count = 0
        self._samples = Samples(
            offsets=np.zeros(1, np.int64),
            hashes=np.empty(0, np.uint64),
            ranks=np.empty(0, np.uint8),
            bounds=np.empty(0, np.uint64),
            register_rows=np.empty(0, np.int64),
            registers=np.zeros((1, 1 << sizes.hll_lg_k), np.uint8),
        )

    @property
    def nbytes(self) -> int:
        held: list[Array] = [self._keys, self._slots, self._segments, self._samples.registers, *self._pending]
        names = sum(values.nbytes for _, values in self._names)
        return sum(array.nbytes for array in held) + 9 * len(self._samples.hashes) + names

    def add(self, rows: Array, hashes: Array, ranks: Array, dimensions: list[Labels]) -> list[Array]:
        """Add these rows of a batch, given their users' hashes. For each dimension, return each value's segment."""
        found = []
        update_registers(self.gauge, hashes, ranks)
        for labels in dimensions:
            places, entries = labels.entries(rows)
            segments = self._find_segments(entries, labels)
            found.append(segments)
            self._reserve_pending(len(entries))
            self._pending_count = _observe(
                segments,
                hashes[places],
                ranks[places],
                self._segments,
                self._samples.registers,
                *self._pending,
                self._pending_count,
            )
        if self._pending_count > max(_MIN_PENDING, len(self._samples.hashes)):
            self._fold_pending()
        return found

    def full_names(self) -> pa.Array:
        """Each segment's name as `dimension:value`, in the order of their numbers."""
        names = [pc.binary_join_element_wise(name, values.cast(pa.string()), ":") for name, values in self._names]
        return pa.concat_arrays(names)

    def fingerprint(self) -> int:
        """A sum over every (segment, user) event, modulo 2**64: equal sums mean equal sketches."""
        sums = self._segments[: self._count, _HASH_SUM]
        return int((sums * (self._keys[: self._count, 0] | np.uint64(1))).sum())

    def partials(self) -> Iterator[pa.RecordBatch]:
        """A row for each segment, in batches of a few megabytes."""
        self._fold_pending()
        if not self._count:
            return
        dimensions = pa.concat_arrays([pa.repeat(name, len(values)) for name, values in self._names])
        values = pa.concat_arrays([values.cast(pa.string()) for _, values in self._names])
        events = self._segments[: self._count, _EVENTS].astype(np.int64)
        weight = self._samples.offsets[:-1] + 16 * np.arange(self._count)
        starts = np.unique(weight // _BATCH_HASHES, return_index=True)[1].tolist()
        for start, stop in zip(starts, [*starts[1:], self._count], strict=True):
            days = pa.array(np.full(stop - start, self.day, np.int32), pa.date32())
            keys = [days, dimensions[start:stop], values[start:stop], pa.array(events[start:stop])]
            yield pa.record_batch([*keys, *self._samples.partial_columns(start, stop)], schema=PARTIAL_SCHEMA)

    def _find_segments(self, rows: Array, labels: Labels) -> Array:
        self._reserve_segments(self._count + min(len(rows), len(labels.values)))
        seed = zlib.crc32(labels.dimension.encode())
        segments, new_codes = _find_segments(
            rows, numbers(labels.codes, np.int32), *unpack(labels.values), seed, self._keys, self._slots, self._count
        )
        if len(new_codes):
            self._names.append((labels.dimension, labels.values.take(new_codes)))
            self._segments[self._count : self._count + len(new_codes), _BOUND] = FULL_THETA
            self._count += len(new_codes)
        return segments

    def _reserve_segments(self, needed: int) -> None:
        if needed <= len(self._keys):
            return
        capacity = max(64, 1 << (needed - 1).bit_length())
        self._keys = _grown(self._keys[: self._count], capacity)
        self._segments = _grown(self._segments[: self._count], capacity)
        self._slots = _index_keys(self._keys[: self._count], 2 * capacity)

    def _reserve_pending(self, more: int) -> None:
        if self._pending_count + more > len(self._pending[0]):
            capacity = 3 * (self._pending_count + more) // 2
            self._pending = [_grown(array[: self._pending_count], capacity) for array in self._pending]

    def _fold_pending(self) -> None:
        samples = self._samples
        segments = self._segments[: self._count]
        pending = [array[: self._pending_count] for array in self._pending]
        total = len(samples.hashes) + self._pending_count
        hashes = np.empty(total, np.uint64)
        ranks = np.empty(total, np.uint8)
        offsets = _group(samples.offsets, samples.hashes, samples.ranks, *pending, self._count, hashes, ranks)
        bounds = segments[:, _BOUND].copy()
        register_rows = segments[:, _REGISTER_ROW].astype(np.int64)
        self._samples = Samples(offsets, hashes, ranks, bounds, register_rows, samples.registers)
        cutoff = day_cutoff(self.gauge, self._sizes.day_sample)
        self._samples.compact(np.full(self._count, cutoff, np.uint64), self._sizes.segment_sample)
        segments[:, _BOUND] = bounds
        segments[:, _REGISTER_ROW] = register_rows
        self._pending_count = 0


def _grown(array: Array, rows: int) -> Array:
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


@njit(inline="always")
def _probe(keys: Array, slots: Array, low: int, high: int) -> int:
    """The slot that holds this key, or the free one where it belongs."""
    mask = uint64(len(slots) - 1)
    slot = low & mask
    while slots[slot] >= 0 and (keys[slots[slot], 0] != low or keys[slots[slot], 1] != high):
        slot = (slot + uint64(1)) & mask
    return slot


@compiled
def _index_keys(keys: Array, size: int) -> Array:
    slots = np.full(size, -1, np.int32)
    for segment in range(len(keys)):
        slots[_probe(keys, slots, keys[segment, 0], keys[segment, 1])] = segment
    return slots


@compiled
def _find_segments(
    rows: Array, codes: Array, offsets: Array, text: Array, seed: int, keys: Array, slots: Array, count: int
) -> tuple[Array, Array]:
    """Each row's segment or -1, and the codes of the segments that are new. A value's key is its hash."""
    segments = np.full(len(rows), -1, np.int32)
    new_codes = np.empty(min(len(rows), len(offsets) - 1), np.int32)
    known = count
    # Caching the segment of each code saves time only if codes repeat.
    remembered = np.full(len(offsets) - 1 if len(offsets) <= len(rows) else 0, -1, np.int32)
    for i in range(len(rows)):
        code = codes[uint64(rows[i])]
        if code < 0:
            continue
        if len(remembered) and remembered[uint64(code)] >= 0:
            segments[i] = remembered[uint64(code)]
        elif offsets[code + 1] > offsets[code]:
            low, high = murmur(text, offsets[code], offsets[code + 1], seed)
            slot = _probe(keys, slots, low, high)
            if slots[slot] < 0:
                slots[slot] = count
                keys[count, 0] = low
                keys[count, 1] = high
                new_codes[count - known] = code
                count += 1
            segments[i] = slots[slot]
            if len(remembered):
                remembered[code] = slots[slot]
    return segments, new_codes[: count - known]


@compiled
def _observe(
    segments: Array,
    hashes: Array,
    ranks: Array,
    table: Array,
    registers: Array,
    pending_segments: Array,
    pending_hashes: Array,
    pending_ranks: Array,
    pending: int,
) -> int:
    """Count each event, update its register, and queue its hash if it is under the segment's bound.

    Every event is written to the queue, and the queue advances only for a wanted one. An `if` would be slower, because
    the processor cannot predict it.
    """
    mask = uint64(registers.shape[1] - 1)
    at = uint64(pending)
    for i in range(len(segments)):
        if i + _AHEAD < len(segments):  # The registers of all segments together are larger than the processor's cache.
            later_row = table[uint64(max(segments[i + _AHEAD], 0)), _REGISTER_ROW]
            prefetch(registers, int64(later_row * (mask + uint64(1)) + (hashes[i + _AHEAD] & mask)))
        if segments[i] < 0:
            continue
        segment = uint64(segments[i])
        word = hashes[i]
        rank = ranks[i]
        table[segment, _EVENTS] += uint64(1)
        table[segment, _HASH_SUM] += word
        row = table[segment, _REGISTER_ROW]
        registers[row, word & mask] = max(registers[row, word & mask], rank)
        pending_segments[at] = segment
        pending_hashes[at] = word
        pending_ranks[at] = rank
        at += uint64(word >> uint64(1) < table[segment, _BOUND])
    return int64(at)


@compiled
def _group(
    kept_offsets: Array,
    kept_hashes: Array,
    kept_ranks: Array,
    pending_segments: Array,
    pending_hashes: Array,
    pending_ranks: Array,
    count: int,
    hashes: Array,
    ranks: Array,
) -> Array:
    """Lay out kept and pending entries by segment in `hashes` and `ranks`, and return their offsets."""
    offsets = np.zeros(count + 1, np.int64)
    for segment in range(1, len(kept_offsets)):  # assigning to a slice would take seconds to compile
        offsets[segment] = kept_offsets[segment] - kept_offsets[segment - 1]
    for segment in pending_segments:
        offsets[uint64(segment + 1)] += 1
    offsets = np.cumsum(offsets)
    ends = offsets[:-1].astype(np.uint64)
    for segment in range(len(kept_offsets) - 1):
        at = ends[segment]
        for i in range(uint64(kept_offsets[segment]), uint64(kept_offsets[segment + 1])):
            hashes[at] = kept_hashes[i]
            ranks[at] = kept_ranks[i]
            at += uint64(1)
        ends[segment] = at
    for i in range(len(pending_segments)):
        at = ends[uint64(pending_segments[i])]
        hashes[at] = pending_hashes[i]
        ranks[at] = pending_ranks[i]
        ends[uint64(pending_segments[i])] = at + uint64(1)
    return offsets
