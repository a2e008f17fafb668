"""Writes and reads the stored bytes of HLL, theta and MinHash sketches. See docs/reference/sketch-formats.md.

The DataSketches library takes one item in each call, which is far too slow for a log. So these kernels write its
formats directly, and the tests compare their bytes with the library's output. In HLL, a coupon is a 32-bit value for
one user. Small sketches store coupons instead of registers.
"""

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from sketchlake.arrays.buffers import Array, pack, unpack
from sketchlake.arrays.processor import compiled, leading_zeros
from sketchlake.sketches.estimate import FULL_THETA
from sketchlake.sketches.samples import Samples, update_registers

MINHASH_BINS = 256
_SEED_HASH = 0x93CC  # DataSketches' 16-bit hash of seed 9001
_COUPON_BITS = 26


def serialize(samples: Samples) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return the HLL, theta and MinHash columns. `Samples.compact` must have been called."""
    offsets = samples.offsets
    return (
        pack(*_hll_column(offsets, samples.hashes, samples.ranks, samples.register_rows, samples.registers)),
        pack(*_theta_column(offsets, samples.hashes, samples.bounds)),
        pack(*_minhash_column(offsets, samples.hashes)),
    )


@compiled
def _put(out: Array, at: int, value: int, size: int) -> int:
    """Write a little-endian integer, and return the position after it."""
    for byte in range(size):
        out[at + byte] = uint64(value) >> uint64(8 * byte)
    return at + size


@compiled
def _hll_column(
    offsets: Array, hashes: Array, ranks: Array, register_rows: Array, registers: Array
) -> tuple[Array, Array]:
    """Write coupons for a small segment and 4-bit registers for a large one, with the library's limit between them."""
    size = registers.shape[1]
    lg_k = 63 - leading_zeros(uint64(size))
    most_coupons = 3 * size // 32
    ends = np.zeros(len(offsets), np.int64)
    out = np.empty(1 << 16, np.uint8)
    for segment in range(len(offsets) - 1):
        start = offsets[segment]
        end = offsets[segment + 1]
        at = ends[segment]
        if at + 40 + 5 * size > len(out):
            out = np.concatenate((out, np.empty(len(out) + 5 * size, np.uint8)))
        if register_rows[segment]:
            ends[segment + 1] = _write_registers(out, at, registers[register_rows[segment]], lg_k)
        elif end - start > most_coupons:
            filled = np.zeros(size, np.uint8)
            update_registers(filled, hashes[start:end], ranks[start:end])
            ends[segment + 1] = _write_registers(out, at, filled, lg_k)
        else:
            ends[segment + 1] = _write_coupons(out, at, hashes[start:end], ranks[start:end], lg_k)
    return ends, out


@compiled
def _write_hll_preamble(
    out: Array, at: int, words: int, lg_k: int, lg_array: int, flags: int, extra: int, mode: int
) -> int:
    for byte, value in enumerate((words, 1, 7, lg_k, lg_array, flags, extra, mode)):
        out[at + byte] = value
    return at + 8


@compiled
def _table_bits(entries: int, least: int) -> int:
    """The library's hash tables are at most three quarters full."""
    while 4 * entries > 3 << least:
        least += 1
    return least


@compiled
def _write_coupons(out: Array, at: int, hashes: Array, ranks: Array, lg_k: int) -> int:
    # Two users can have the same coupon, but the format must contain each coupon only once.
    seen = np.zeros(2 << _table_bits(len(hashes), 1), np.int64)
    coupons = np.empty(len(hashes), np.int64)
    count = 0
    for i in range(len(hashes)):
        coupon = np.int64(ranks[i]) << _COUPON_BITS | np.int64(hashes[i] & uint64((1 << _COUPON_BITS) - 1))
        slot = coupon & (len(seen) - 1)
        while seen[slot] and seen[slot] != coupon:
            slot = (slot + 1) & (len(seen) - 1)
        if not seen[slot]:
            seen[slot] = coupons[count] = coupon
            count += 1
    compact = 8
    if count < 8:
        at = _write_hll_preamble(out, at, 2, lg_k, 3, compact, count, 0)
    else:
        at = _write_hll_preamble(out, at, 3, lg_k, _table_bits(count, 5), compact, 0, 1)
        at = _put(out, at, count, 4)
    for i in range(count):
        at = _put(out, at, coupons[i], 4)
    return at


@compiled
def _write_registers(out: Array, at: int, registers: Array, lg_k: int) -> int:
    """Set the out-of-order flag, so that readers estimate from the registers and not from a running total."""
    histogram = np.zeros(64, np.int64)
    for rank in registers:
        histogram[rank] += 1
    least = 0
    while not histogram[least]:
        least += 1
    overflows = histogram[least + 15 :].sum()
    totals = np.zeros(3, np.float64)  # The running total, and the sums of 2**-rank below rank 32 and from 32.
    for rank in range(64):
        totals[1 if rank < 32 else 2] += histogram[rank] * 0.5**rank
    compact_out_of_order = 8 | 16
    lg_overflows = _table_bits(overflows, 2) if overflows else 0
    at = _write_hll_preamble(out, at, 10, lg_k, lg_overflows, compact_out_of_order, least, 2)
    for word in totals.view(np.int64):
        at = _put(out, at, word, 8)
    at = _put(out, _put(out, at, histogram[least], 4), overflows, 4)
    for pair in range(len(registers) // 2):
        low = registers[2 * pair] - least
        high = registers[2 * pair + 1] - least
        out[uint64(at + pair)] = min(low, 15) | min(high, 15) << 4
    at += len(registers) // 2
    if overflows:
        for slot in range(len(registers)):
            if registers[slot] - least >= 15:
                at = _put(out, at, np.int64(registers[slot]) << _COUPON_BITS | slot, 4)
    return at


@compiled
def _theta_column(offsets: Array, hashes: Array, bounds: Array) -> tuple[Array, Array]:
    """Write the compressed form (serial version 4). A sketch with a single hash has a special form."""
    ends = np.zeros(len(offsets), np.int64)
    out = np.empty(24 * len(offsets) + 8 * offsets[-1], np.uint8)
    read_only_compact_ordered = 2 | 8 | 16
    for segment in range(len(offsets) - 1):
        sample = hashes[offsets[segment] : offsets[segment + 1]]
        at = ends[segment]
        is_sampled = bounds[segment] < FULL_THETA
        preamble = 3 << 16 | read_only_compact_ordered << 40 | _SEED_HASH << 48
        if len(sample) == 1 and not is_sampled:
            at = _put(out, at, preamble | 1 | 3 << 8, 8)
            ends[segment + 1] = _put(out, at, np.int64(sample[0] >> uint64(1)), 8)
            continue
        gaps = uint64(0)
        previous = uint64(0)
        for word in sample:
            gaps |= (word >> uint64(1)) - previous
            previous = word >> uint64(1)
        gap_bits = 64 - leading_zeros(gaps)
        count_bytes = (71 - leading_zeros(uint64(len(sample)))) // 8
        at = _put(out, at, preamble | (1 + is_sampled) | 4 << 8 | gap_bits << 24 | count_bytes << 32, 8)
        if is_sampled:
            at = _put(out, at, np.int64(bounds[segment]), 8)
        ends[segment + 1] = _pack_gaps(out, _put(out, at, len(sample), count_bytes), sample, gap_bits)
    return ends, out


@compiled
def _pack_gaps(out: Array, start: int, sample: Array, bits: int) -> int:
    """Write the gaps between sorted hashes. Each gap takes `bits` bits, with the most significant bit first."""
    at = uint64(start)
    waiting = uint64(0)
    free = 64
    previous = uint64(0)
    for word in sample:
        gap = (word >> uint64(1)) - previous
        previous = word >> uint64(1)
        if bits < free:
            free -= bits
            waiting |= gap << uint64(free)
            continue
        waiting |= gap >> uint64(bits - free)
        for byte in range(8):
            out[at + uint64(byte)] = waiting >> uint64(56 - 8 * byte)
        at += uint64(8)
        free += 64 - bits
        waiting = gap << uint64(free) if free < 64 else uint64(0)
    for byte in range((71 - free) // 8):
        out[at] = waiting >> uint64(56 - 8 * byte)
        at += uint64(1)
    return int64(at)


def serialize_samples(offsets: Array, theta_hashes: Array, bounds: Array) -> tuple[pa.Array, pa.Array]:
    """Return the theta and MinHash columns for samples in the form that `read_samples` returns."""
    offsets = offsets.astype(np.int64)
    hashes = theta_hashes.view(np.uint64) << np.uint64(1)
    return pack(*_theta_column(offsets, hashes, bounds.astype(np.uint64))), pack(*_minhash_column(offsets, hashes))


def without_coupons(hll: bytes, theta_hashes: Array) -> bytes:
    """Remove these users from an HLL sketch that stores coupons. A sketch with registers is returned unchanged.

    A coupon holds the low 26 bits of a user's hash, and a theta hash holds all of those bits except the lowest.
    """
    is_list = hll[7] & 3 == 0
    is_set = hll[7] & 3 == 1
    if not (is_list or is_set):
        return hll
    coupons = np.frombuffer(hll, np.uint32, offset=8 if is_list else 12)
    known_bits = (1 << _COUPON_BITS - 1) - 1
    coupons = coupons[(coupons > 0) & ~np.isin(coupons >> 1 & known_bits, theta_hashes & known_bits)]
    words = (coupons & (1 << _COUPON_BITS) - 1).astype(np.uint64)
    out = np.empty(12 + 4 * len(coupons), np.uint8)
    return out[: _write_coupons(out, 0, words, (coupons >> _COUPON_BITS).astype(np.uint8), hll[3])].tobytes()


def read_samples(column: pa.Array, limit: int = FULL_THETA) -> tuple[Array, Array, Array]:
    """Read a column of theta sketches. Return offsets into the hashes, the hashes below `limit`, and the thetas."""
    return _read_samples(*unpack(column), limit)


@compiled
def _get(data: Array, at: int, size: int) -> int:
    value = 0
    for byte in range(size):
        value |= int64(data[at + byte]) << 8 * byte
    return value


@compiled
def _read_samples(starts: Array, data: Array, limit: int) -> tuple[Array, Array, Array]:
    rows = len(starts) - 1
    bounds = np.full(rows, FULL_THETA)
    counts = np.ones(rows, np.int64)
    firsts = starts[:-1] + 8 * data[starts[:-1]]
    for row in range(rows):
        at = starts[row]
        if data[at + 1] == 4:
            bounds[row] = _get(data, at + 8, 8) if data[at] == 2 else FULL_THETA
            counts[row] = _get(data, firsts[row], int64(data[at + 4]))
            firsts[row] += data[at + 4]
    offsets = np.zeros(rows + 1, np.int64)
    hashes = np.empty(counts.sum(), np.int64)
    found = 0
    for row in range(rows):
        at = firsts[row]
        is_single = data[starts[row] + 1] == 3
        bits = int64(data[starts[row] + 3])
        word = byte = unread = 0
        for _ in range(counts[row]):
            gap, needed = (_get(data, at, 8), 0) if is_single else (0, bits)
            while needed > unread:
                gap = gap << unread | byte & (1 << unread) - 1
                needed = needed - unread
                byte = int64(data[uint64(at)])
                unread = 8
                at = at + 1
            unread -= needed
            word += gap << needed | byte >> unread & (1 << needed) - 1
            if word >= limit:
                break
            hashes[uint64(found)] = word
            found += 1
        offsets[row + 1] = found
    return offsets, hashes[:found].copy() if 2 * found < len(hashes) else hashes[:found], bounds


@compiled
def _minhash_column(offsets: Array, hashes: Array) -> tuple[Array, Array]:
    """Write the number of each filled bin as a byte, and then the smallest hash of each as a float32 in (0, 1]."""
    ends = np.zeros(len(offsets), np.int64)
    out = np.empty(5 * min(offsets[-1], MINHASH_BINS * len(offsets)), np.uint8)
    minima = np.zeros(MINHASH_BINS, np.float32)
    minima_bits = minima.view(np.int32)
    for segment in range(len(offsets) - 1):
        filled = 0
        for word in hashes[offsets[segment] : offsets[segment + 1]]:
            theta_hash = np.int64(word >> uint64(1))
            if not minima[theta_hash % MINHASH_BINS]:
                minima[theta_hash % MINHASH_BINS] = theta_hash / 2.0**63
                filled += 1
                if filled == MINHASH_BINS:
                    break
        at = ends[segment]
        ends[segment + 1] = at + 5 * filled
        value_at = at + filled
        for number in range(MINHASH_BINS):
            if minima_bits[number]:
                out[at] = number
                at += 1
                value_at = _put(out, value_at, np.int64(minima_bits[number]), 4)
                minima_bits[number] = 0
    return ends, out
