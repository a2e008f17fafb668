"""MurmurHash3 x64 128, as Apache DataSketches applies it to a string: UTF-8 bytes, seed 9001."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit, uint64

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.processor import compiled, kernel, leading_zeros, load_word

SEED = 9001
_C1 = np.uint64(0x87C37B91114253D5)
_C2 = np.uint64(0x4CF5AD432745937F)


@njit(inline="always")
def _rotate(word: int, bits: int) -> int:
    return (word << uint64(bits)) | (word >> uint64(64 - bits))


@njit(inline="always")
def avalanche(word: int) -> int:
    word = (word ^ (word >> uint64(33))) * uint64(0xFF51AFD7ED558CCD)
    word = (word ^ (word >> uint64(33))) * uint64(0xC4CEB9FE1A85EC53)
    return word ^ (word >> uint64(33))


@njit(inline="always")
def _short_word(data: Array, start: int, end: int) -> int:
    word = uint64(0)
    for at in range(start, end):
        word |= uint64(data[uint64(at)]) << uint64(8 * (at - start))
    return word


@njit(inline="always")
def murmur(data: Array, start: int, end: int, seed: int) -> tuple[int, int]:
    low = high = uint64(seed)
    at = start
    while at + 16 <= end:
        low ^= _rotate(load_word(data, at) * _C1, 31) * _C2
        low = (_rotate(low, 27) + high) * uint64(5) + uint64(0x52DCE729)
        high ^= _rotate(load_word(data, at + 8) * _C2, 33) * _C1
        high = (_rotate(high, 31) + low) * uint64(5) + uint64(0x38495AB5)
        at += 16
    if at + 8 <= end:
        first, second = load_word(data, at), _short_word(data, at + 8, end)
    else:
        first, second = _short_word(data, at, end), uint64(0)
    low ^= (_rotate(first * _C1, 31) * _C2) ^ uint64(end - start)
    high ^= (_rotate(second * _C2, 33) * _C1) ^ uint64(end - start)
    low += high
    high += low
    low, high = avalanche(low), avalanche(high)
    low += high
    return low, high + low


@compiled
def _hash_rows(offsets: Array, data: Array, rows: Array) -> tuple[Array, Array]:
    hashes = np.empty(len(rows), np.uint64)
    ranks = np.empty(len(rows), np.uint8)
    for i, row in enumerate(rows):
        hashes[i], high = murmur(data, offsets[row], offsets[row + 1], SEED)
        ranks[i] = min(leading_zeros(high), 62) + 1
    return hashes, ranks


def hash_ids(ids: pa.Array, rows: Array) -> tuple[Array, Array]:
    """Hashes the ids in these rows, and returns all that the HLL, theta and MinHash sketches need.

    The first array is the hash's first word: its top 63 bits are the theta hash, and its low bits choose
    the HLL register. The second array is the value that the register takes if it is larger.
    """
    return _hash_rows(*unpack(ids), rows)


class WideHashes(NamedTuple):
    """Both words of each id's hash. Among billions of ids, two may have the same key, but not also the same check."""

    keys: Array
    checks: Array


@kernel
def _hash_wide(offsets: Array, data: Array, keys: Array, checks: Array) -> None:
    for row in range(len(keys)):
        keys[row], checks[row] = murmur(data, offsets[row], offsets[row + 1], SEED)


def wide_hashes(ids: pa.Array) -> WideHashes:
    hashes = WideHashes(np.empty(len(ids), np.int64), np.empty(len(ids), np.int64))
    _hash_wide(*unpack(ids), *hashes)
    return hashes
