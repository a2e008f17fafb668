"""The users of many segments of one day, reduced to what their sketches need.

A segment keeps every hash under its bound. The bound is the day's cut-off, or higher if the segment needs that to keep
`segment_sample` hashes. A segment with more users than `segment_sample` also has HLL registers.

The hashes and the registers depend only on the set of users. So the stored bytes do not depend on how the events were
split or ordered.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint64

from sketchlake.arrays.buffers import Array, offsets_of, pack
from sketchlake.arrays.processor import compiled
from sketchlake.sketches.estimate import FULL_THETA

GAUGE_REGISTERS = 1024

PARTIAL_SCHEMA = pa.schema(
    {
        "day": pa.date32(),
        "dimension": pa.string(),
        "value": pa.string(),
        "events": pa.int64(),
        "bound": pa.int64(),
        "hashes": pa.binary(),
        "ranks": pa.binary(),
        "registers": pa.binary(),
    }
)


class Sizes(NamedTuple):
    hll_lg_k: int
    segment_sample: int
    day_sample: int


def day_cutoff(gauge: Array, day_sample: int) -> int:
    """The hash under which about `day_sample` of a day's users fall.

    The gauge is a small HLL of the day's users. Its raw estimate only grows as users are added, so a task
    that has seen part of the day never drops a hash that the whole day keeps. It reads other bits of the
    hash than the cut-off does, so the sample is unbiased.
    """
    inverse_sum = sum(int(count) << (64 - rank) for rank, count in enumerate(np.bincount(gauge)))
    users = (7205 * len(gauge) ** 2 << 64) // (10_000 * inverse_sum)
    return min(FULL_THETA, FULL_THETA * day_sample // users)


@compiled
def update_registers(registers: Array, hashes: Array, ranks: Array) -> None:
    mask = uint64(len(registers) - 1)
    for i in range(len(hashes)):
        slot = hashes[i] & mask
        registers[slot] = max(registers[slot], ranks[i])


@dataclass
class Samples:
    """Segment i has hashes[offsets[i]:offsets[i + 1]], with their HLL ranks."""

    offsets: Array
    hashes: Array
    ranks: Array
    bounds: Array  # compared with hash >> 1
    # Each segment's row of `registers`. A segment without registers has row 0, which is never read.
    register_rows: Array
    registers: Array

    def compact(self, cutoffs: Array, segment_sample: int) -> None:
        """Sort each segment's hashes, and drop repeats and those that its sketches do not need."""
        _sort_unique(self.offsets, self.hashes, self.ranks, self.bounds)
        outgrown = np.flatnonzero((np.diff(self.offsets) > segment_sample) & (self.register_rows == 0))
        if len(outgrown):
            self.register_rows[outgrown] = len(self.registers) + np.arange(len(outgrown))
            self.registers = np.pad(self.registers, ((0, len(outgrown)), (0, 0)))
            for segment in outgrown.tolist():
                self.fill_registers(segment, slice(self.offsets[segment], self.offsets[segment + 1]))
        _trim(self.offsets, self.hashes, self.ranks, self.bounds, cutoffs, segment_sample)
        self.hashes = self.hashes[: self.offsets[-1]]
        self.ranks = self.ranks[: self.offsets[-1]]

    def fill_registers(self, segment: int, entries: slice) -> None:
        update_registers(self.registers[self.register_rows[segment]], self.hashes[entries], self.ranks[entries])

    def partial_columns(self, start: int, stop: int) -> list[pa.Array]:
        """The last four columns of PARTIAL_SCHEMA for a run of segments."""
        offsets = self.offsets[start : stop + 1]
        rows = self.register_rows[start:stop]
        register_offsets = offsets_of((rows > 0) * self.registers.shape[1])
        return [
            pa.array(self.bounds[start:stop].view(np.int64)),
            pack(offsets, self.hashes),
            pack(offsets, self.ranks),
            pack(register_offsets, self.registers[rows[rows > 0]].ravel()),
        ]


def unite_samples(offsets: Array, theta_hashes: Array, bounds: Array) -> tuple[Array, Array]:
    """Each list's distinct hashes under its bound, in order, and their offsets."""
    offsets = offsets.copy()
    hashes = theta_hashes.view(np.uint64) << np.uint64(1)
    _sort_unique(offsets, hashes, np.zeros(len(hashes), np.uint8), bounds.astype(np.uint64))
    return offsets, (hashes[: offsets[-1]] >> np.uint64(1)).view(np.int64)


@compiled
def _sort_unique(offsets: Array, hashes: Array, ranks: Array, bounds: Array) -> None:
    """Sort each segment's hashes in place, and drop repeats and those over its bound.

    Hashes are uniform, so one pass of bucket sort leaves them nearly sorted, and an insertion sort finishes.
    """
    longest = np.diff(offsets).max() if len(bounds) else 0
    spread_hashes = np.empty(longest, np.uint64)
    spread_ranks = np.empty(longest, np.uint8)
    bucket_starts = np.empty(longest + 2, np.uint32)
    start = written = 0
    for segment in range(len(bounds)):
        end = offsets[segment + 1]
        bound = bounds[segment]
        scale = (end - start) / np.float64(bound)
        bucket_starts[: end - start + 2] = 0
        for i in range(uint64(start), uint64(end)):
            if hashes[i] >> uint64(1) < bound:
                bucket_starts[uint64(np.int64(hashes[i] >> uint64(1)) * scale) + uint64(1)] += 1
        for bucket in range(end - start + 1):
            bucket_starts[bucket + 1] += bucket_starts[bucket]
        count = bucket_starts[end - start + 1]
        for i in range(uint64(start), uint64(end)):
            if hashes[i] >> uint64(1) < bound:
                bucket = uint64(np.int64(hashes[i] >> uint64(1)) * scale)
                at = bucket_starts[bucket]
                spread_hashes[at] = hashes[i]
                spread_ranks[at] = ranks[i]
                bucket_starts[bucket] = at + 1
        first = written
        for i in range(count):
            word = spread_hashes[i]
            at = written
            while at > first and hashes[uint64(at - 1)] >> uint64(1) > word >> uint64(1):
                at -= 1
            if at > first and hashes[uint64(at - 1)] >> uint64(1) == word >> uint64(1):
                continue
            for later in range(written, at, -1):
                hashes[uint64(later)] = hashes[uint64(later - 1)]
                ranks[uint64(later)] = ranks[uint64(later - 1)]
            hashes[uint64(at)] = word
            ranks[uint64(at)] = spread_ranks[i]
            written += 1
        start = end
        offsets[segment + 1] = written


@compiled
def _trim(offsets: Array, hashes: Array, ranks: Array, bounds: Array, cutoffs: Array, segment_sample: int) -> None:
    start = written = 0
    for segment in range(len(bounds)):
        end = offsets[segment + 1]
        if end - start > segment_sample:
            after_sample = hashes[start + segment_sample] >> uint64(1)
            bounds[segment] = min(bounds[segment], max(cutoffs[segment], after_sample))
        for i in range(uint64(start), uint64(end)):
            if hashes[i] >> uint64(1) >= bounds[segment]:
                break
            hashes[uint64(written)] = hashes[i]
            ranks[uint64(written)] = ranks[i]
            written += 1
        start = end
        offsets[segment + 1] = written
