"""Sets of shingles: each run of a few tokens, as a 64-bit hash."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import numbers
from sketchlake.arrays.murmur import avalanche
from sketchlake.arrays.processor import compiled
from sketchlake.text.tokens import Tokens


class Counted(NamedTuple):
    """Text i has the distinct hashes[offsets[i]:offsets[i + 1]]. `counts` tells how often it has each."""

    offsets: Array
    hashes: Array
    counts: Array


def shingles(tokens: Tokens, length: int) -> Counted:
    """A text shorter than a shingle is one shingle. A text without tokens has none."""
    hashes = np.empty(len(tokens.hashes) + 1, np.int64)
    counts = np.empty(len(tokens.hashes) + 1, np.int32)
    offsets = _shingles(numbers(tokens.offsets), numbers(tokens.hashes), length, hashes, counts)
    return Counted(offsets, hashes[: offsets[-1]], counts[: offsets[-1]])


@compiled
def _shingles(offsets: Array, tokens: Array, length: int, hashes: Array, counts: Array) -> Array:
    ends = np.zeros(len(offsets), np.int64)
    longest = np.diff(offsets).max() if len(offsets) > 1 else 0
    runs = np.empty(longest, np.uint64)
    # A hash table of places in the output. A place of an earlier text counts as a free slot, so it is never cleared.
    slots = np.full(max(4096, 16 * longest), -1, np.int32)
    count = 0
    for row in range(len(offsets) - 1):
        words = tokens[offsets[row] : offsets[row + 1]]
        span = min(length, len(words))
        total = len(words) - span + 1 if span else 0
        runs[:total] = 0
        for step in range(span):
            following = words[step:]
            for i in range(total):
                runs[i] = (runs[i] << uint64(23) | runs[i] >> uint64(41)) * uint64(5) + uint64(following[i])
        for i in range(total):
            runs[i] = avalanche(runs[i])
        first = count
        size = 4096
        while size < 8 * total:
            size *= 2
        for i in range(total):
            shingle = np.int64(runs[i])
            slot = runs[i] & uint64(size - 1)
            while slots[slot] >= first and hashes[uint64(slots[slot])] != shingle:
                slot = (slot + uint64(1)) & uint64(size - 1)
            if slots[slot] >= first:
                counts[uint64(slots[slot])] += 1
            else:
                slots[slot] = count
                hashes[uint64(count)] = shingle
                counts[uint64(count)] = 1
                count += 1
        ends[row + 1] = count
    return ends
