"""Parses JSON Lines with PyArrow, a block at a time. A number is its text, whether it is quoted or not."""

import codecs
import functools
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from sketchlake import storage
from sketchlake.sources.columns import find_column
from sketchlake.sources.source import Batch, DirectReader, Malformed, Piece, pick_columns, reading, with_partitions

BAD_LINE = "line is not a JSON object of the usual shape"
_BLOCK_BYTES = 4 << 20
_DECODER = json.JSONDecoder(parse_float=str, parse_constant=str)


@dataclass
class JsonReader(DirectReader):
    """A piece's `parts` is the byte at which it starts, or None for a whole file."""

    schema: pa.Schema  # only the fields in use, so that the shape of another cannot spoil a row
    columns: list[str]
    encoding: str

    def read(self, piece: Piece) -> Iterator[Batch | Malformed]:
        found = {name: find_column(with_partitions(self.schema, piece.file), name) for name in self.columns}
        for rows in self.records(piece):
            if isinstance(rows, Malformed):
                yield rows
            else:
                picked = pick_columns(rows, piece.file, found)
                yield Batch({name: _without_nan(column) for name, column in picked.items()}, piece.file.location)

    def records(self, piece: Piece) -> Iterator[pa.RecordBatch | Malformed]:
        with reading(piece.file.location):
            for block in self._blocks(piece):
                if (rows := self._parse_whole(block)) is None:
                    rows, bad = self._parse_each(block)
                    yield from [Malformed(bad, piece.file.location, BAD_LINE)] if bad else []
                yield from rows.to_batches()

    def _blocks(self, piece: Piece) -> Iterator[bytes]:
        """Of the whole lines that start within the piece."""
        if self.encoding != "utf-8":  # bytes of another encoding become bytes that are not UTF-8, and spoil their line
            with io.TextIOWrapper(piece.file.open(), self.encoding, "surrogateescape") as text:
                while lines := text.readlines(_BLOCK_BYTES):
                    yield "".join(lines).encode(errors="surrogatepass").removeprefix(codecs.BOM_UTF8)
            return
        if piece.parts is None:
            raw, left = piece.file.open(), 1 << 62
        else:
            system, path = storage.filesystem(piece.file.location)
            raw, left = system.open_input_file(path), piece.size
            raw.seek(max(piece.parts - 1, 0))
        with io.BufferedReader(raw) as stream:
            left -= len(stream.readline()) - 1 if piece.parts else 0
            while left > 0 and (block := stream.read(min(left, _BLOCK_BYTES))):
                block += b"" if block.endswith(b"\n") else stream.readline()
                left -= len(block)
                yield block.removeprefix(codecs.BOM_UTF8)

    @functools.cached_property
    def _bare_numbers(self) -> list[re.Pattern[bytes]]:
        """A quote after a letter closes a string, and a colon after that makes it a key."""
        number = rb'"\s*:\s*)(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|NaN)'
        return [
            re.compile(b"(" + re.escape(key.encode()) + number)
            for key in _keys(pa.struct(self.schema))
            if key[-1:].isalnum()
        ]

    def _parse_whole(self, block: bytes) -> pa.Table | None:
        """None unless every line is sound. Arrow takes no number as text, so those in the first lines get quotes."""
        lines = block.count(b"\n", 0, -1) + 1
        if not block.startswith(b"{") or block.count(b"}\r\n{" if block.endswith(b"\r\n") else b"}\n{") < lines - 1:
            return None
        for pattern in self._bare_numbers:
            if pattern.search(block, 0, 1 << 16):
                pieces = pattern.split(block)
                pieces[2::3] = [b'"%b"' % number for number in pieces[2::3]]
                block = b"".join(pieces)
        with suppress(pa.ArrowInvalid):
            rows = arrow_json.read_json(
                pa.BufferReader(block),
                arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                arrow_json.ParseOptions(explicit_schema=self.schema, unexpected_field_behavior="ignore"),
            )
            rows.validate(full=True)
            return rows if len(rows) == lines else None
        return None

    def _parse_each(self, block: bytes) -> tuple[pa.Table, list[str]]:
        rows, bad, kind = [], [], pa.struct(self.schema)
        for line in filter(bytes.strip, block.splitlines()):
            try:
                value = _DECODER.decode(line.decode(errors="surrogateescape").lstrip("\ufeff"))
                rows.append(_fitted(value if value is not None else "", kind))
            except (ValueError, RecursionError):
                bad.append(line.decode(errors="replace"))
        return pa.Table.from_struct_array(pa.array(rows, kind)), bad


def _keys(kind: pa.DataType) -> set[str]:
    if pa.types.is_list(kind):
        return _keys(kind.value_type)
    fields = list(kind) if pa.types.is_struct(kind) else []
    return {key for field in fields for key in ({field.name} if field.type == pa.string() else _keys(field.type))}


def _fitted(value: Any, kind: pa.DataType) -> Any:
    """Raises ValueError if it has another shape, or text that is not Unicode."""
    if value is None or (kind == pa.bool_() and isinstance(value, bool)):
        return value
    if kind == pa.string():
        return (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        ).encode()
    if isinstance(value, dict) and pa.types.is_struct(kind):
        return {field.name: _fitted(value.get(field.name), field.type) for field in kind}
    if isinstance(value, list) and pa.types.is_list(kind):
        return [_fitted(item, kind.value_type) for item in value]
    raise ValueError(kind)


def _without_nan(column: pa.Array) -> pa.Array:
    """JSON from Python has NaN for a missing value."""
    is_nan = pc.equal(column, "NaN") if column.type == pa.string() else None
    return pc.if_else(is_nan, None, column) if is_nan is not None and is_nan.true_count else column
