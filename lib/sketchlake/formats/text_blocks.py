"""Cuts a text file into pieces for several tasks, and reads a piece in blocks."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from isal import igzip, isal_zlib

from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Piece


def cut(file: InputFile, encoding: str, piece_bytes: int, parts: Any = None) -> list[Piece]:
    """Split a file into pieces of equal size. Only uncompressed UTF-8 files can be read from the middle."""
    if file.codec or encoding != "utf-8" or file.size <= piece_bytes:
        return [Piece(file, file.size, parts)]
    size = -(-file.size // -(-file.size // piece_bytes))
    return [Piece(file, size, parts, start) for start in range(0, file.size, size)]


def blocks(piece: Piece, encoding: str, size: int, whole_lines: bool = False) -> Iterator[bytes]:
    """Yield the piece in blocks of UTF-8. A piece includes every line that starts inside it."""
    with _opened(piece) as stream:
        # Bytes that are invalid in the encoding become invalid UTF-8, so that their line is rejected.
        if encoding != "utf-8":
            text = io.TextIOWrapper(stream, encoding, "surrogateescape")
            while characters := text.read(size):
                characters += text.readline() if whole_lines else ""
                yield characters.encode(errors="surrogatepass").removeprefix(codecs.BOM_UTF8)
            return
        whole = left = 1 << 62 if piece.start is None else piece.size
        if piece.start:
            stream.seek(piece.start - 1)
            left -= len(stream.readline()) - 1
        while left > 0 and (block := stream.read(min(left, size))):
            if (whole_lines or len(block) == left) and not block.endswith(b"\n"):
                block += stream.readline()
            is_first = left == whole
            left -= len(block)
            yield block.removeprefix(codecs.BOM_UTF8) if is_first else block


@contextmanager
def _opened(piece: Piece) -> Iterator[Any]:
    file = piece.file
    if file.codec != "gzip":
        with io.BufferedReader(file.open() if piece.start is None else file.open_seekable()) as stream:
            yield stream
        return
    try:
        with file.open_seekable() as raw, igzip.open(raw) as stream:  # over twice as fast as Arrow's zlib
            yield stream
    except isal_zlib.error as error:  # type: ignore[misc]  # its stub declares an instance
        raise OSError(str(error)) from None
