"""Geohashes of 12 characters, stored as 60-bit integers. These codes sort in the same order as the texts.

Level n divides the map into 2**n columns and 2**n rows. A code alternates the bits of the column and the row, so its
first 2n bits name its cell of level n.
"""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array

LEVELS = 30
LENGTH = 12
END = 1 << 2 * LEVELS  # greater than every code
_DIGITS = "0123456789bcdefghjkmnpqrstuvwxyz"
_AS_BASE_32 = str.maketrans(_DIGITS, "0123456789abcdefghijklmnopqrstuv")
_SPREADS = {16: 0x0000FFFF0000FFFF, 8: 0x00FF00FF00FF00FF, 4: 0x0F0F0F0F0F0F0F0F, 2: 0x3333333333333333}


def encode(lat: Array, lon: Array) -> Array:
    return interleave(column_of(lon), row_of(lat))


def row_of(lat: Array) -> Array:
    return _cell_number(lat, 180 / 2**LEVELS)


def column_of(lon: Array) -> Array:
    return _cell_number(lon, 360 / 2**LEVELS)


def _cell_number(degrees: Array, step: float) -> Array:
    number = np.floor(degrees / step)
    # The division can round a point up onto the edge of the next cell. The product is exact, so it detects this.
    number -= number * step > degrees
    return np.clip(number + 2 ** (LEVELS - 1), 0, 2**LEVELS - 1).astype(np.int64)


def interleave(column: Array, row: Array) -> Array:
    return _spread(column) << 1 | _spread(row)


def _spread(bits: Array) -> Array:
    """Moves bit i to position 2i."""
    for shift, mask in _SPREADS.items():
        bits = (bits | bits << shift) & mask
    return (bits | bits << 1) & 0x5555555555555555


def cell_ranges(column: Array, row: Array, level: Array) -> tuple[Array, Array]:
    """Each cell's first code, and the first code after the cell."""
    cell = interleave(column, row)
    shift = 2 * (LEVELS - level)
    return cell << shift, cell + 1 << shift


def texts(codes: Array, length: int = LENGTH) -> pa.Array:
    digits = np.empty((len(codes), length), np.uint8)
    alphabet = np.frombuffer(_DIGITS.encode(), np.uint8)
    for place in range(length):
        digits[:, place] = alphabet[codes >> 5 * (LENGTH - 1 - place) & 31]
    offsets = np.arange(len(codes) + 1, dtype=np.int32) * length
    return pa.Array.from_buffers(pa.string(), len(codes), [None, pa.py_buffer(offsets), pa.py_buffer(digits.ravel())])


def code_of(text: str) -> int:
    """The first code of the cell that a geohash names."""
    return int(text.translate(_AS_BASE_32).ljust(LENGTH, "0"), 32)


def bounds(codes: Array) -> list[str]:
    """For each code, the shortest text that gives the same result in a `>=` or `<` test on geohashes."""
    short = [text.rstrip("0") for text in texts(codes).to_pylist()]
    return ["~" if code >= END else text for code, text in zip(codes.tolist(), short, strict=True)]
