"""Unites lists of small numbers without sorting them."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.arrays.keys import numbers
from sketchlake.arrays.processor import kernel, prefetch

_AHEAD = 16  # how many lists ahead memory is prefetched


class Unions(NamedTuple):
    """Union i has `items[offsets[i] : offsets[i + 1]]`, in order of appearance."""

    offsets: Array
    items: Array
    is_present: Mask  # for each number, whether any union has it


def unite_lists(offsets: Array, items: Array, lists: Array, bounds: Array, count: int, flag_bits: int = 0) -> Unions:
    """Union i is made of the lists with the places `lists[bounds[i] : bounds[i + 1]]`.

    An item is a number below `count`, followed by `flag_bits` bits. In a union it has the flags of all its repeats.
    Negative items are left out.
    """
    starts = offsets.take(lists)
    ends = offsets[1:].take(lists)
    united_offsets = np.zeros(len(bounds), np.int64)
    united = np.zeros((ends - starts).sum(), np.int32)
    latest = np.full(count, -1, np.int32)
    _unite(numbers(bounds), starts, ends, numbers(items, np.int32), flag_bits, latest, united_offsets, united)
    return Unions(united_offsets, united[: united_offsets[-1]], latest >= 0)


@kernel
def _unite(
    bounds: Array, starts: Array, ends: Array, items: Array, shift: int, latest: Array, offsets: Array, united: Array
) -> None:
    """`latest` has the place in `united` where each number was last written. So it shows whether this union has it."""
    size = 0
    for union in range(len(offsets) - 1):
        first = size
        for row in range(uint64(bounds[union]), uint64(bounds[union + 1])):
            prefetch(items, starts[min(row + uint64(_AHEAD), uint64(len(starts) - 1))])
            for at in range(uint64(starts[row]), uint64(ends[row])):
                item = items[at]
                if item < 0:
                    continue
                earlier = latest[uint64(item >> shift)]
                is_new = earlier < first
                place = earlier + (size - earlier) * is_new  # A branch here would often be mispredicted.
                latest[uint64(item >> shift)] = place
                united[uint64(place)] |= item
                size += is_new
        offsets[union + 1] = size
