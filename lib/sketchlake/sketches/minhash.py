"""MinHash signatures and their LSH bands."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint32, uint64

from sketchlake.arrays.buffers import Array, offsets_of, pack, unpack
from sketchlake.arrays.keys import numbers, owners, positions, scramble
from sketchlake.arrays.murmur import avalanche
from sketchlake.arrays.processor import compiled
from sketchlake.sketches.formats import MINHASH_BINS

RECALL = 0.995
_LANES = 16  # permutations that fit one vector register


class Banding(NamedTuple):
    bands: int
    rows: int

    @classmethod
    def for_threshold(cls, threshold: float) -> "Banding":
        """Choose bands that find a pair at the threshold with a probability of at least RECALL.

        More rows in a band give fewer false candidates. But they need more bands, and each band is a key to shuffle.
        The limit below gives 14 bands of 5 rows at 0.8, 40 bands of 3 at 0.5, and 51 bands of 1 at 0.1.
        """

        def bands(rows: int) -> int:
            return 1 if threshold == 1 else math.ceil(math.log(1 - RECALL) / math.log1p(-(threshold**rows)))

        rows = max((rows for rows in range(1, 21) if bands(rows) * rows**2 <= 400), default=1)
        return cls(bands(rows), rows)

    def __str__(self) -> str:
        return f"{self.bands} bands of {self.rows}"


def sign(offsets: Array, tokens: Array, banding: Banding) -> tuple[pa.Array, Array]:
    """Each set's band keys, and one more minimum, which no band uses. Tokens must be hashes.

    Every row has a permutation of its own. One permutation would be less work, but its bands are not independent for
    short texts, and these loops run in vector registers.
    """
    used = banding.bands * banding.rows
    multipliers = (scramble(np.arange((used // _LANES + 1) * _LANES), 1) | 1).astype(np.uint32)
    minima = np.full((len(offsets) - 1, len(multipliers)), np.iinfo(np.uint32).max, np.uint32)
    _lower_minima(numbers(offsets), numbers(tokens), multipliers, minima)
    return band_keys(minima, banding), scramble(minima[:, used])


@compiled(_nrt=False)
def _lower_minima(offsets: Array, tokens: Array, multipliers: Array, minima: Array) -> None:
    """It takes eight tokens at a time, so that each minimum is loaded and stored less often."""
    for row in range(len(minima)):
        least = minima[row]
        last = offsets[row + 1] - 1
        for at in range(offsets[row], last + 1, 8):
            words = _four_words(tokens, at, last) + _four_words(tokens, at + 4, last)
            for column in range(len(multipliers)):
                value = least[column]
                for word in words:
                    value = min(value, uint32(word * multipliers[column]))
                least[column] = value


@compiled(_nrt=False)
def _four_words(tokens: Array, at: int, last: int) -> tuple[int, int, int, int]:
    """The last token of the set repeats to fill them, which changes no minimum."""
    return (
        uint32(tokens[uint64(min(at, last))] | 1),
        uint32(tokens[uint64(min(at + 1, last))] | 1),
        uint32(tokens[uint64(min(at + 2, last))] | 1),
        uint32(tokens[uint64(min(at + 3, last))] | 1),
    )


def band_keys(minima: Array, banding: Banding) -> pa.Array:
    """Return a 32-bit key for each band, as bytes. A band of empty bins gets the key zero, which never matches."""
    keys = _band_keys(minima, *banding)
    return pack(np.arange(len(keys) + 1) * banding.bands, keys.ravel())


@compiled
def _band_keys(minima: Array, bands: int, rows: int) -> Array:
    keys = np.empty((len(minima), bands), np.uint32)
    for row in range(len(minima)):
        for band in range(bands):
            key = uint64(0)
            for column in range(band * rows, (band + 1) * rows):
                key = key * uint64(0x9E3779B97F4A7C15) + minima[row, column]
            keys[row, band] = avalanche(key)
    return keys


def band_matrix(column: pa.Array) -> Array:
    offsets, data = unpack(column)
    keys = data[offsets[0] : offsets[-1]].view(np.uint32)
    return keys.reshape(len(column), len(keys) // max(len(column), 1))


def merge_stored(signatures: pa.Array, segments: Array, count: int) -> Array:
    """Merge the stored daily signatures into one row of bins for each of `count` segments. Empty bins are zero."""
    offsets, data = unpack(signatures)
    filled = np.diff(offsets) // 5
    rows = owners(offsets_of(filled))
    places = positions(filled)
    value_starts = offsets[rows] + filled[rows] + 4 * places
    # Positive floats have the same order as their bits have as integers.
    values = np.stack([data[value_starts + byte] for byte in range(4)], axis=1).view(np.uint32).ravel()
    empty = np.iinfo(np.uint32).max
    minima = np.full((count, MINHASH_BINS), empty, np.uint32)
    np.minimum.at(minima, (segments[rows], data[offsets[rows] + places]), values)
    minima[minima == empty] = 0
    return minima
