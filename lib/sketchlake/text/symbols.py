"""Texts as runs of symbols, and their hashes. A symbol is a letter, an ideograph, a whole number or a mark."""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled, kernel

SPACE, OPEN, CLOSE, BREAK, UNIT = map(ord, " (),#")
MARK, LETTER, IDEOGRAPH, NUMBER = range(4)
FIRST_NUMBER = 0xF0000  # in the private planes, so that symbols make valid strings
NUMBERS = 0x20000


class Texts(NamedTuple):
    offsets: Array
    symbols: Array

    def strings(self) -> Array:
        """One character a symbol, for RapidFuzz."""
        return np.array(_separated(self).tobytes().decode("utf-32-le").split("\0")[:-1], object)


@compiled
def _separated(texts: Texts) -> Array:
    offsets, symbols = texts
    out = np.zeros(offsets[-1] + len(offsets) - 1, np.int32)
    for row in range(len(offsets) - 1):
        for place in range(offsets[row], offsets[row + 1]):
            out[place + row] = symbols[place]
    return out


@kernel
def class_of(symbol: int) -> int:
    if symbol >= FIRST_NUMBER:
        return NUMBER
    return IDEOGRAPH if symbol >= 0x2E80 else LETTER if symbol >= 0x61 else MARK


@kernel
def extend(key: int, symbol: int) -> int:
    """The hash of a text with one more symbol. The empty text has 0."""
    mixed = (key + symbol) * -0x61C8864680B583EB
    return mixed ^ (mixed >> 29 & 0x7FFFFFFFF)


@kernel
def hash_of(symbols: Array, start: int, stop: int) -> int:
    key = 0
    for place in range(start, stop):
        if class_of(symbols[place]) != MARK:
            key = extend(key, symbols[place])
    return key


@compiled
def hashes(texts: Texts) -> Array:
    """Of each text without its marks."""
    offsets, symbols = texts
    keys = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(keys)):
        keys[row] = hash_of(symbols, offsets[row], offsets[row + 1])
    return keys
