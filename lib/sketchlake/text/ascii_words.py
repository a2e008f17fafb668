"""Hashes the words of ASCII text, several times as fast as a loop over its characters, and with the same result.

The hash of a word is a polynomial: each letter multiplies the hash by BASE, and adds its own hash. So eight letters
need eight look-ups in a table that already has the powers of BASE, and no look-up waits for another. The ends of the
words come from a bit mask of 64 bytes, because a processor cannot predict a branch at the end of each word.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, types, uint64
from numba.extending import intrinsic

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import kernel, leading_zeros, load_word, trailing_zeros

BASE = 9
_STEP = 64  # bytes that are classified at once
_READ_AHEAD = _STEP + 8  # The last word of a step is loaded as eight bytes, however short it is.


def letter_table(hashes: Array) -> Array:
    """From the hash of each of the 128 characters: what it adds to a word at each of the last eight places."""
    return np.outer(BASE ** np.arange(7, -1, -1, dtype=np.uint64), hashes).ravel()


@kernel
def read_words(data: Array, at: int, end: int, table: Array, hashes: Array, count: int) -> tuple[int, int]:
    """Puts words into `hashes` from `count` on, and returns the new `at` and `count`.

    `at` must not be inside a word. It stops before the first word that no ASCII separator ends, and near the end of
    the data. The caller reads that word.
    """
    one = uint64(1)
    while at + _READ_AHEAD <= len(data):
        letters, stops = _classify(data, at)
        if end - at < _STEP:
            stops |= one << uint64(end - at)
        separators = ~letters & ~stops & stops - one  # those before the first stop
        starts = letters & ~(letters << one)
        ends = separators & letters << one
        while ends:
            hashes[count] = _hash_word(
                data, at + trailing_zeros(int64(starts)), at + trailing_zeros(int64(ends)), table
            )
            count += one
            starts &= starts - one
            ends &= ends - one
        at += _STEP - leading_zeros(separators)
        if stops or not separators:
            break
    return at, count


@kernel
def _hash_word(data: Array, start: int, end: int, table: Array) -> int:
    """The first piece has one to eight letters, after bytes of zero that add nothing. The other pieces have eight."""
    missing = start - end & 7
    word = _hash_eight(load_word(data, start) << uint64(8 * missing), table)
    start += 8 - missing
    while start < end:
        word = word * uint64(BASE**8) + _hash_eight(load_word(data, start), table)
        start += 8
    return word


@kernel
def _hash_eight(letters: int, table: Array) -> int:
    total = uint64(0)
    for place in range(8):
        total += table[uint64(128 * place) + (letters >> uint64(8 * place) & uint64(0xFF))]
    return total


@intrinsic
def _classify(_context: Any, data: Any, at: Any) -> Any:
    """Two masks with a bit for each byte from data[at] on: the letters and digits, and the bytes that are not ASCII.

    Numba has no vector type, so this is written for LLVM, which compiles it for any processor.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), _STEP)
        start = context.make_array(data)(context, builder, arguments[0]).data
        values = builder.load(builder.bitcast(builder.gep(start, [arguments[1]]), vector.as_pointer()), align=1)

        def within(values: Any, first: int, last: int) -> Any:
            distances = builder.sub(values, vector([first] * _STEP))
            return builder.icmp_unsigned("<=", distances, vector([last - first] * _STEP))

        lower_case = builder.or_(values, vector([0x20] * _STEP))
        letters = builder.or_(within(lower_case, ord("a"), ord("z")), within(values, ord("0"), ord("9")))
        masks = letters, builder.not_(within(values, 0, 0x7F))
        return context.make_tuple(builder, signature.return_type, [builder.bitcast(m, ir.IntType(64)) for m in masks])

    return types.UniTuple(types.uint64, 2)(data, types.int64), generate
