"""Geohashes of 12 characters, as 60-bit codes that sort as their text does.

A cell of level n is a column and a row among 2**n of each, which is the first 2n bits of a code.
"""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array

LEVELS, LENGTH = 30, 12
END = 1 << 2 * LEVELS  # past every code
_DIGITS = "0123456789bcdefghjkmnpqrstuvwxyz"
_AS_BASE_32 = str.maketrans(_DIGITS, "0123456789abcdefghijklmnopqrstuv")
_SPREADS = {16: 0x0000FFFF0000FFFF, 8: 0x00FF00FF00FF00FF, 4: 0x0F0F0F0F0F0F0F0F, 2: 0x3333333333333333}


def encode(lat: Array, lon: Array) -> Array:
    return interleave(column_of(lon), row_of(lat))


def row_of(lat: Array) -> Array:
    return _place(lat, 180 / 2**LEVELS)


def column_of(lon: Array) -> Array:
    return _place(lon, 360 / 2**LEVELS)


def _place(degrees: Array, step: float) -> Array:
    """As repeated halving gives it: a quotient may be rounded up to an edge, but these products are exact."""
    place = np.floor(degrees / step)
    place -= place * step > degrees
    return np.clip(place + 2 ** (LEVELS - 1), 0, 2**LEVELS - 1).astype(np.int64)


def interleave(column: Array, row: Array) -> Array:
    return _spread(column) << 1 | _spread(row)


def _spread(bits: Array) -> Array:
    for shift, mask in _SPREADS.items():
        bits = (bits | bits << shift) & mask
    return (bits | bits << 1) & 0x5555555555555555


def cell_ranges(column: Array, row: Array, level: Array) -> tuple[Array, Array]:
    """Each cell's first code, and the first one past it."""
    cell, shift = interleave(column, row), 2 * (LEVELS - level)
    return cell << shift, cell + 1 << shift


def texts(codes: Array, length: int = LENGTH) -> pa.Array:
    digits, alphabet = np.empty((len(codes), length), np.uint8), np.frombuffer(_DIGITS.encode(), np.uint8)
    for place in range(length):
        digits[:, place] = alphabet[codes >> 5 * (LENGTH - 1 - place) & 31]
    offsets = np.arange(len(codes) + 1, dtype=np.int32) * length
    return pa.Array.from_buffers(pa.string(), len(codes), [None, pa.py_buffer(offsets), pa.py_buffer(digits.ravel())])


def code_of(text: str) -> int:
    """The first code of the cell that a geohash names."""
    return int(text.translate(_AS_BASE_32).ljust(LENGTH, "0"), 32)


def bounds(codes: Array) -> list[str]:
    """The shortest texts that `>=` and `<` on geohashes can use for these codes."""
    short = [text.rstrip("0") for text in texts(codes).to_pylist()]
    return ["~" if code >= END else text for code, text in zip(codes.tolist(), short, strict=True)]
