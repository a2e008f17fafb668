"""How common a word, phone, block or cell is among all records: a hash table that holds only the common ones."""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled, kernel


class Frequencies(NamedTuple):
    keys: Array  # 0 in an empty slot
    values: Array

    def entries(self) -> tuple[Array, Array]:
        return self.keys[self.keys != 0], self.values[self.keys != 0]


@compiled
def frequencies(keys: Array, values: Array) -> Frequencies:
    size = 16
    while size < 4 * len(keys):
        size *= 2
    table = Frequencies(np.zeros(size, np.int64), np.zeros(size, np.float32))
    for place in range(len(keys)):
        slot = _slot(table.keys, keys[place])
        table.keys[slot], table.values[slot] = keys[place], values[place]
    return table


@kernel
def _slot(keys: Array, key: int) -> int:
    slot = key >> 8 & len(keys) - 1
    while keys[slot] and keys[slot] != key:
        slot = slot + 1 & len(keys) - 1
    return slot


@kernel
def frequency(table: Frequencies, key: int) -> float:
    """0 for a key that is not common."""
    return table.values[_slot(table.keys, key)]
