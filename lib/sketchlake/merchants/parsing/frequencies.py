"""A table of how common each word, phone number, block or cell is among all records. It has only the common keys.

Most keys that are looked up are not in the table. A small Bloom filter rejects them without reading the large table.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled, inlined


class Frequencies(NamedTuple):
    keys: Array  # a hash table, with 0 in an empty slot
    values: Array
    filter: Array  # the Bloom filter, in which each key has set one bit

    def entries(self) -> tuple[Array, Array]:
        return self.keys[self.keys != 0], self.values[self.keys != 0]


@compiled
def frequencies(keys: Array, values: Array) -> Frequencies:
    size = 16
    while size < 2 * len(keys):
        size *= 2
    table = Frequencies(np.zeros(size, np.int64), np.zeros(size, np.float32), np.zeros(size, np.uint8))
    for place, key in enumerate(keys):
        slot = _slot(table.keys, key)
        table.keys[slot] = key
        table.values[slot] = values[place]
        table.filter[key >> 35 & size - 1] |= 1 << (key >> 32 & 7)
    return table


@inlined
def _slot(keys: Array, key: int) -> int:
    slot = key >> 8 & len(keys) - 1
    while keys[uint64(slot)] and keys[uint64(slot)] != key:
        slot = slot + 1 & len(keys) - 1
    return slot


@inlined
def frequency(table: Frequencies, key: int) -> float:
    """The frequency of the key, or 0 if the key is not common."""
    if table.filter[uint64(key >> 35 & len(table.filter) - 1)] >> (key >> 32 & 7) & 1:
        return table.values[uint64(_slot(table.keys, key))]
    return float32(0)
