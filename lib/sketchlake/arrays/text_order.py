"""Sorts texts by their bytes, several times as fast as Arrow does."""

from itertools import takewhile
from operator import eq

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.processor import kernel


def text_order(texts: pa.Array) -> Array:
    """The places of the texts in ascending order. There must be no nulls.

    It sorts eight bytes of each text as a number. Arrow then compares only the texts whose numbers are equal.
    """
    least, most = (bound.as_py() or b"" for bound in pc.min_max(texts.cast(pa.large_binary())).values())
    shared_bytes = sum(takewhile(bool, map(eq, least, most)))
    words = np.empty(len(texts), np.uint64)
    _read_words(*unpack(texts), shared_bytes, words)
    order = np.argsort(words)
    equals_next = np.diff(words.take(order)) == 0
    is_tied = np.zeros(len(texts), bool)
    is_tied[:-1] = equals_next
    is_tied[1:] |= equals_next
    tied = order[is_tied]
    order[is_tied] = tied.take(pc.sort_indices(texts.take(tied)).to_numpy().view(np.int64))
    return order


@kernel
def _read_words(offsets: Array, data: Array, skipped: int, words: Array) -> None:
    for row in range(len(words)):
        word = uint64(0)
        for at in range(offsets[row] + skipped, offsets[row] + skipped + 8):
            word = word << uint64(8) | uint64(data[uint64(at)] if at < offsets[row + 1] else 0)
        words[row] = word
