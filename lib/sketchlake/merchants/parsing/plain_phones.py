"""Compiled loops for phone fields in their most common form, such as `010-62981234;13800138001`.

A plain field is a list of numbers. Each number has at least 7 digits and at most one dash, and nothing else.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from sketchlake.arrays.buffers import Array, as_mask, unpack
from sketchlake.arrays.processor import compiled, inlined

MOST_NUMBERS = 8  # the most numbers that are read from one field
MOST_DIGITS = 17

_LEAST_DIGITS = 7
_MOST_DIGITS_BEFORE_DASH = 8
_SEPARATORS = tuple(b";,/")
_ZERO, _DASH, _PLUS = b"0-+"


class PlainNumbers(NamedTuple):
    rows: Array
    values: Array
    lengths: Array  # the number of digits, including leading zeros
    has_dash: Array
    is_other_field: Array  # for each row, whether its field is neither plain nor null


def find_numbers(fields: pa.Array) -> PlainNumbers:
    return _find_numbers(*unpack(fields), as_mask(fields.is_valid()))


@compiled
def _find_numbers(offsets: Array, data: Array, is_valid: Array) -> PlainNumbers:
    room = (offsets[-1] - offsets[0]) // _LEAST_DIGITS + 1
    rows = np.empty(room, np.int32)
    values = np.empty(room, np.int64)
    lengths = np.empty(room, np.int64)
    has_dash = np.empty(room, np.bool_)
    is_other = np.zeros(len(is_valid), np.bool_)
    count = 0
    for row in np.flatnonzero(is_valid):
        first = count
        at = offsets[row]
        end = offsets[row + 1]
        while at < end:
            value, length, is_dashed, at = _read_number(data, at, end)
            is_plain = _LEAST_DIGITS <= length <= MOST_DIGITS and not _may_be_a_dummy(value)
            if not is_plain or count - first == MOST_NUMBERS or (at < end and data[at] not in _SEPARATORS):
                is_other[row] = True
                count = first
                break
            rows[count] = row
            values[count] = value
            lengths[count] = length
            has_dash[count] = is_dashed
            count += 1
            at += 1
    return PlainNumbers(rows[:count], values[:count], lengths[:count], has_dash[:count], is_other)


@inlined
def _read_number(data: Array, at: int, end: int) -> tuple[int, int, bool, int]:
    """The value of a run of digits, its number of digits, whether it has a dash after an area code, and its end.

    Any other dash may start an extension, so it ends the run. The field is then left to the full parser.
    """
    value = length = 0
    is_dashed = False
    while at < end:
        byte = data[uint64(at)]
        if _ZERO <= byte <= _ZERO + 9:
            value = 10 * value + int64(byte - _ZERO)
            length += 1
        elif byte == _DASH and 0 < length <= _MOST_DIGITS_BEFORE_DASH and not is_dashed:
            is_dashed = True
        else:
            break
        at += 1
    return value, length, is_dashed, at


@inlined
def _may_be_a_dummy(value: int) -> bool:
    """True for every placeholder such as 13800000000 or 12345678. It is also true for a few real numbers."""
    found = value % 10**7 in (0, 1111111)
    for _ in range(4):
        found |= value % 10**7 == 1234567
        value //= 10
    return found


@compiled
def rows_with_repeats(rows: Array, lines: Array) -> Array:
    """The rows that have the same line twice. The lines of each row must be consecutive."""
    is_repeat = np.zeros(len(rows), np.bool_)
    for place in range(len(rows)):
        earlier = place - 1
        while earlier >= 0 and rows[earlier] == rows[place]:
            is_repeat[place] |= lines[earlier] == lines[place]
            earlier -= 1
    return rows[is_repeat]


def texts(country_codes: Array, values: Array, lengths: Array) -> pa.Array:
    """Writes the last `lengths` digits of each value. A country code other than 0 is put in front, with a plus sign."""
    offsets, data = _texts(country_codes, values, lengths)
    return pa.Array.from_buffers(pa.string(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


@compiled
def _texts(codes: Array, values: Array, lengths: Array) -> tuple[Array, Array]:
    offsets = np.zeros(len(values) + 1, np.int32)
    data = np.empty(lengths.sum() + 4 * len(values), np.uint8)
    at = 0
    for row in range(len(values)):
        if codes[row]:
            data[at] = _PLUS
            at = _write_digits(codes[row], 1 + (codes[row] >= 10) + (codes[row] >= 100), data, at + 1)
        at = _write_digits(values[row], lengths[row], data, at)
        offsets[row + 1] = at
    return offsets, data


@inlined
def _write_digits(value: int, length: int, data: Array, start: int) -> int:
    rest = uint64(value)
    for at in range(start + length - 1, start - 1, -1):
        data[uint64(at)] = uint64(_ZERO) + rest % uint64(10)
        rest //= uint64(10)
    return start + length
