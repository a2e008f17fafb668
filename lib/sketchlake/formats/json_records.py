"""Finds where each object starts and ends in JSON text.

Objects may be one per line, in an array, spread over several lines, or directly after each other. DuckDB parses the
objects later. We do not let it read the files, because it cannot read our streams and it would stop at the first
damaged object. Here, a damaged object ends where the next object seems to start.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled, kernel, load_word, ones
from sketchlake.errors import UserError
from sketchlake.formats.text_blocks import blocks
from sketchlake.sources.source import Piece

LAYOUT_BYTES = 1 << 16
_LONGEST_RECORD = 128 << 20
_QUOTE, _BACKSLASH, _NEWLINE, _SPACE, _COMMA, _COLON, _POINT, _MINUS, _PLUS, _ZERO, _NINE = b'"\\\n ,:.-+09'
_OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST, _SMALL_E, _LARGE_E = b"{}[]eE"
_BOM_BYTES = tuple("\ufeff".encode())
_ONES = np.uint64(0x0101010101010101)
_HIGH_BITS = np.uint64(0x8080808080808080)


class Records(NamedTuple):
    """The text of each record, as arrays of bytes."""

    written: pa.Array
    exact: pa.Array  # with quotes around numbers that a parser would rewrite, such as 1.50


def has_one_a_line(opening: bytes) -> bool:
    """Whether the file has one object per line, judged by its first bytes."""
    lines = [line.rstrip() for line in opening[:LAYOUT_BYTES].split(b"\n")[:-1] if line.strip()]
    whole = sum(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    return 2 * whole > len(lines) and not opening.lstrip().startswith(b"[")


def records(piece: Piece, encoding: str, block_bytes: int) -> Iterator[Records]:
    by_line = None if piece.start is None else True
    rest = b""
    for block in blocks(piece, encoding, block_bytes):
        by_line = has_one_a_line(block) if by_line is None else by_line
        found, rest = _split(rest + block, by_line, is_last=False)
        if len(rest) > _LONGEST_RECORD:
            raise UserError(
                f"{piece.file.location} has a JSON object of over {_LONGEST_RECORD >> 20} MB. "
                "Write the rows themselves as an array, or one a line."
            )
        yield found
    if rest:
        yield _split(rest, bool(by_line), is_last=True)[0]


def _split(text: bytes, by_line: bool, is_last: bool) -> tuple[Records, bytes]:
    """Return the complete records, and the remaining text, which belongs to the next block."""
    data = np.frombuffer(text, np.uint8)
    bounds, quotes, used = _bounds(data, by_line, is_last)
    written = _between(data, bounds)
    if not len(quotes):
        return Records(written, written), text[used:]
    exact = _between(np.insert(data, quotes, _QUOTE), bounds + np.searchsorted(quotes, bounds))
    return Records(written, exact), text[used:]


def _between(data: Array, bounds: Array) -> pa.Array:
    """`bounds` has the start and the end of each record."""
    if not len(bounds):
        return pa.array([], pa.binary())
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)[::2]


@compiled
def _bounds(data: Array, by_line: bool, is_last: bool) -> tuple[Array, Array, int]:
    """Return the start and end of each record, where to insert quotes, and where the incomplete record starts."""
    bounds = np.empty(len(data) + 2, np.int32)
    quotes = np.empty(len(data) + 2, np.int32)
    count = quoted = at = 0
    while at < len(data):
        byte = data[at]
        if (
            byte <= _SPACE
            or byte == _COMMA
            or byte in _BOM_BYTES
            or (not by_line and byte in (_OPEN_LIST, _CLOSE_LIST))
        ):
            at += 1
            continue
        if byte == _OPEN:
            end, quoted_after = _object_end(data, at, by_line, quotes, quoted)
        else:
            end = _damage_end(data, at, by_line, True)
            quoted_after = quoted
        if end >= len(data) and not is_last:
            break
        bounds[count] = at
        bounds[count + 1] = at = min(end, len(data))
        count += 2
        quoted = quoted_after
    return bounds[:count], quotes[:quoted], at


@kernel
def _object_end(data: Array, at: int, by_line: bool, quotes: Array, quoted: int) -> tuple[int, int]:
    depth = 0
    before = _COLON  # the last byte that was not whitespace
    while at < len(data):
        byte = data[at]
        if byte == _QUOTE:
            at = _string_end(data, at + 1)
            if at < len(data) and data[at] == _NEWLINE:
                return _damage_end(data, at, by_line, False), quoted
        elif byte <= _SPACE:
            if by_line and byte == _NEWLINE:
                return at, quoted
            at += 1
            continue
        elif byte == _CLOSE:
            depth -= 1
            if depth == 0:
                return at + 1, quoted
        elif byte == _OPEN:
            if before not in (_COLON, _COMMA, _OPEN_LIST):
                return at, quoted
            depth += 1
        elif before == _QUOTE and byte not in (_COLON, _COMMA, _CLOSE_LIST):
            return _damage_end(data, at, by_line, False), quoted
        elif _ZERO <= byte <= _NINE or byte == _MINUS:
            end, is_respelt = _number_end(data, at)
            if is_respelt:
                quotes[quoted] = at
                quotes[quoted + 1] = end
                quoted += 2
            at = end - 1
        before = byte
        at += 1
    return at, quoted


@kernel
def _string_end(data: Array, at: int) -> int:
    """Return the position of the closing quote, or of a line break, which a valid string cannot contain."""
    while at < len(data):
        if at + 8 <= len(data):
            word = load_word(data, at)
            marks = _marked(word, _QUOTE) | _marked(word, _BACKSLASH) | _marked(word, _NEWLINE)
            if marks == 0:
                at += 8
                continue
            at += int(np.int64(ones((marks - np.uint64(1)) & ~marks)) >> 3)
        if data[at] == _QUOTE or data[at] == _NEWLINE:
            return at
        at += 2 if data[at] == _BACKSLASH and at + 1 < len(data) and data[at + 1] != _NEWLINE else 1
    return at


@kernel
def _marked(word: np.uint64, byte: int) -> np.uint64:
    """Return zero if the word lacks the byte. Otherwise the lowest set bit is in the first byte that matches."""
    different = np.uint64(word) ^ (_ONES * np.uint64(byte))
    return (different - _ONES) & ~different & _HIGH_BITS


@kernel
def _number_end(data: Array, start: int) -> tuple[int, bool]:
    """Return where the number ends, and whether its text may change if it is parsed as a double and printed again."""
    at = start + 1
    point = -1
    has_exponent = False
    while at < len(data):
        byte = data[at]
        if byte == _POINT:
            point = at
        elif byte in (_SMALL_E, _LARGE_E):
            has_exponent = True
        elif not (_ZERO <= byte <= _NINE or byte in (_MINUS, _PLUS)):
            break
        at += 1
    has_zeros = point >= 0 and at - point > 2 and (data[at - 1] == _ZERO or data[point + 1] == data[point + 2] == _ZERO)
    return at, has_exponent or has_zeros or (point >= 0 and at - start > 15)


@kernel
def _damage_end(data: Array, at: int, by_line: bool, is_between: bool) -> int:
    """Return where the next record seems to start. `is_between` is true for damage that is outside any object."""
    before = _SPACE
    while at < len(data):
        byte = data[at]
        if byte == _NEWLINE and (by_line or is_between or (at + 1 < len(data) and data[at + 1] == _OPEN)):
            break
        if byte == _OPEN and not by_line and (is_between or before == _CLOSE):
            break
        if byte > _SPACE and byte != _COMMA:
            before = byte
        at += 1
    return at
