"""Cuts a text file into pieces for several tasks, and reads a piece as blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from typing import Any

from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Piece

BLOCK_BYTES = 8 << 20


def cut(file: InputFile, encoding: str, piece_bytes: int, parts: Any = None) -> list[Piece]:
    """Into pieces of one size. Only plain UTF-8 can be read from the middle."""
    if file.codec or encoding != "utf-8" or file.size <= piece_bytes:
        return [Piece(file, file.size, parts)]
    size = -(-file.size // -(-file.size // piece_bytes))
    return [Piece(file, size, parts, start) for start in range(0, file.size, size)]


def line_blocks(piece: Piece, encoding: str) -> Iterator[bytes]:
    """Of the lines that start within the piece, in UTF-8."""
    if encoding != "utf-8":  # bytes of another encoding become bytes that are not UTF-8, and spoil their line
        with io.TextIOWrapper(piece.file.open(), encoding, "surrogateescape") as text:
            while lines := text.readlines(BLOCK_BYTES):
                yield "".join(lines).encode(errors="surrogatepass").removeprefix(codecs.BOM_UTF8)
        return
    raw = piece.file.open() if piece.start is None else piece.file.open_seekable()
    left = 1 << 62 if piece.start is None else piece.size
    if piece.start:
        raw.seek(piece.start - 1)
    with io.BufferedReader(raw) as stream:
        left -= len(stream.readline()) - 1 if piece.start else 0
        while left > 0 and (block := stream.read(min(left, BLOCK_BYTES))):
            block += b"" if block.endswith(b"\n") else stream.readline()
            left -= len(block)
            yield block.removeprefix(codecs.BOM_UTF8)
