"""Remembers which wide hashes a task has seen, in bounded memory."""

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.arrays.keys import numbers
from sketchlake.arrays.processor import kernel, prefetch

_WAYS = 4  # A bucket holds so many hashes, and has the size of a cache line.
_MOST_BUCKETS = 1 << 22  # 256 MB
_GROWTH = 8
_AHEAD = 16  # how many hashes ahead memory is prefetched


class SeenHashes:
    """A full bucket forgets a hash. So a repeated hash may count as new, but a new one never counts as repeated."""

    def __init__(self) -> None:
        self._buckets = np.zeros((1 << 10, _WAYS, 2), np.int64)
        self._added = 0

    def add(self, keys: Array, checks: Array) -> Mask:
        """Return which of the hashes are new."""
        while self._added + len(keys) > _WAYS // 2 * len(self._buckets) and len(self._buckets) < _MOST_BUCKETS:
            self._grow()
        is_new = np.empty(len(keys), bool)
        _add(self._buckets, numbers(keys), numbers(checks), is_new)
        self._added += int(np.count_nonzero(is_new))
        return is_new

    def _grow(self) -> None:
        keys, checks = self._buckets.reshape(-1, 2).T
        self._buckets = np.zeros((len(self._buckets) * _GROWTH, _WAYS, 2), np.int64)
        _add(self._buckets, numbers(keys), numbers(checks), np.empty(len(keys), bool))


@kernel
def _add(buckets: Array, keys: Array, checks: Array, is_new: Array) -> None:
    """A bucket is a queue, with its newest hash first. An empty place holds zeros."""
    mask = len(buckets) - 1
    for row in range(len(keys)):
        ahead = 2 * _WAYS * (checks[uint64(min(row + _AHEAD, len(keys) - 1))] & mask)
        prefetch(buckets, ahead)
        prefetch(buckets, ahead + 2 * _WAYS - 1)
        bucket = uint64(checks[row] & mask)
        is_found = False
        for way in range(_WAYS):
            is_found |= (buckets[bucket, way, 0] == keys[row]) & (buckets[bucket, way, 1] == checks[row])
        is_new[row] = not is_found
        if not is_found and keys[row] | checks[row]:
            for way in range(_WAYS - 1, 0, -1):
                buckets[bucket, way, 0] = buckets[bucket, way - 1, 0]
                buckets[bucket, way, 1] = buckets[bucket, way - 1, 1]
            buckets[bucket, 0, 0] = keys[row]
            buckets[bucket, 0, 1] = checks[row]
