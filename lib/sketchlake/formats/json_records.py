"""Finds the objects in JSON text: one a line, in an array, over several lines, or with nothing between them.

DuckDB parses them, but it reads only its own files, and one damaged record would stop it. This gives it the records
of any stream, and a damaged one ends where the next one seems to start.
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
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


class Records(NamedTuple):
    """As arrays of bytes."""

    written: pa.Array
    exact: pa.Array  # with quotes around the numbers that a parser would spell in another way, such as 1.50


def has_one_a_line(opening: bytes) -> bool:
    """From the start of a file."""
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
    """The whole records, and the text that is left for the next block."""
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
    """The start and the end of each record, the places for quotes, and where the unfinished record starts."""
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
            end, quoted_after = _damage_end(data, at, by_line, True), quoted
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
    before = _COLON  # the last byte that is no space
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
    """The place of the closing quote, or of a line break, which no string may hold."""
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
    """Zero if the word lacks the byte. Otherwise its lowest set bit lies in the first place that has the byte."""
    different = np.uint64(word) ^ (_ONES * np.uint64(byte))
    return (different - _ONES) & ~different & _HIGH_BITS


@kernel
def _number_end(data: Array, start: int) -> tuple[int, bool]:
    """Also whether the shortest text of its double may differ from the text that is written."""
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
    """Where the next record seems to start. Text `is_between` records if it does not begin like an object."""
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
