"""Finds the start of a row in the middle of a CSV file, so that several tasks can share the file.

A quoted field may contain line breaks, so a line break after a cut may or may not be inside quotes. We parse the
following text under both assumptions. A position where both parses end a row is certainly the start of a row. The tasks
on both sides of a cut find the same position.
"""

import re

import pyarrow as pa

from sketchlake.sources.source import Piece

LONGEST_ROW = 8 << 20


def own_rows(file: pa.NativeFile, piece: Piece, delimiter: str, quoting: bool) -> pa.NativeFile | None:
    """Return a stream of the piece's rows.

    If no certain row start is near a cut, the previous piece also reads this piece's rows.
    """
    assert piece.start is not None
    start = _row_start(file, piece.start, piece.size, delimiter, quoting) if piece.start else 0
    if start is None:
        return None
    cuts = range(piece.start + piece.size, piece.file.size, piece.size)
    ends = (_row_start(file, cut, piece.size, delimiter, quoting) for cut in cuts)
    end = next((end for end in ends if end is not None), piece.file.size)
    return file.get_stream(start, end - start) if end > start else None


def _row_start(file: pa.NativeFile, cut: int, reach: int, delimiter: str, quoting: bool) -> int | None:
    """Return a row start at most `reach` bytes after the cut, so that the starts are in the order of the cuts."""
    text = file.read_at(LONGEST_ROW + (1 << 20) if quoting else 1 << 20, cut)
    outside = text.find(b"\n") + 1
    if not 0 < outside <= reach:
        return None
    if not quoting or (b'"' not in text and (len(text) - outside > LONGEST_ROW or cut + len(text) == file.size())):
        return cut + outside  # This text is too long to be all inside quotes.
    between = re.escape(delimiter).encode()
    in_quotes = rb'(?:[^"]++|"")*+"'
    bare = rb"[^%b\r\n]*+" % between
    field = rb'(?:"%b|(?!"))%b' % (in_quotes, bare)
    rest = rb"(?:%b%b)*+(?:\r\n?|\n)" % (between, field)
    row = re.compile(field + rest)
    found = re.compile(in_quotes + bare + rest).match(text, outside)
    other = outside
    while found and found.end() != other:
        behind = min(found.end(), other)
        other = max(found.end(), other)
        found = row.match(text, behind)
    return cut + other if found and other <= min(reach, len(text) - 1) else None
