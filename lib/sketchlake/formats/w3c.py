"""The W3C extended log format of IIS and CloudFront. A `#Fields:` line names the columns of the lines after it."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from sketchlake.errors import UserError
from sketchlake.formats.delimited import HEADER_WITHIN_LINES, NOT_UTF8
from sketchlake.formats.text_blocks import blocks
from sketchlake.sources.columns import find_column
from sketchlake.sources.files import InputFile
from sketchlake.sources.ids import decode
from sketchlake.sources.source import (
    Batch,
    DirectReader,
    DirectSource,
    Malformed,
    Piece,
    pick_columns,
    reading,
    with_partitions,
)

_FIELDS = "#Fields:"
_BLOCK_BYTES = 8 << 20


def _schema(names: list[str], file: InputFile) -> pa.Schema:
    return with_partitions(pa.schema(dict.fromkeys(names, pa.string())), file)


def _with_plain_line_ends(block: bytes) -> bytes:
    """Some versions of IIS end each line with a space."""
    block = block.replace(b"\r", b"\n")
    while b" \n" in block:
        block = block.replace(b" \n", b"\n")
    return block


@dataclass
class W3cSource(DirectSource):
    untyped = True
    has_utc_times = True

    def __post_init__(self) -> None:
        self._pieces = self.of_each_file(self._piece)

    def _piece(self, file: InputFile) -> Piece:
        with reading(file.location), io.TextIOWrapper(file.open(), self.config.encoding, "replace") as text:
            for line in islice(iter(lambda: text.readline(100_000), ""), HEADER_WITHIN_LINES):
                if line.lstrip("\ufeff").startswith(_FIELDS):
                    return Piece(file, file.size, line.partition(":")[2].split())
        raise UserError(f"{file.location} has no line `{_FIELDS}`, as a W3C log does. Check `format` and `encoding`.")

    def schemas(self) -> dict[pa.Schema, str]:
        return {_schema(piece.parts, piece.file): piece.file.location for piece in self._pieces}

    def pieces(self) -> list[Piece]:
        """Files are not split, because IIS may change the fields in the middle of a file."""
        return self._pieces

    def reader(self) -> DirectReader:
        return _Reader(self.config.encoding, self.request.stored_columns)


@dataclass
class _Reader(DirectReader):
    encoding: str
    columns: list[str]

    def read(self, piece: Piece) -> Iterator[Batch | Malformed]:
        names = piece.parts
        with reading(piece.file.location):
            for block in blocks(piece, self.encoding, _BLOCK_BYTES, whole_lines=True):
                for run in re.split(rb"\n(#.*)", b"\n" + _with_plain_line_ends(block)):
                    if run.startswith(_FIELDS.encode()):
                        names = run.decode(errors="replace").removeprefix(_FIELDS).split()
                    elif run and not run.startswith(b"#") and not run.isspace():
                        yield from self._parse(run, names, piece.file)

    def _parse(self, lines: bytes, names: list[str], file: InputFile) -> Iterator[Batch | Malformed]:
        found = {name: find_column(_schema(names, file), name) for name in self.columns}
        used = list({column.path[0] for column in found.values() if column} & set(names)) or names[:1]
        ragged: list[str] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            ragged.extend([row.text] if row.text.strip() else [])
            return "skip"

        has_tabs = b"\t" in lines[: 1 << 16]
        rows = arrow_csv.read_csv(
            pa.BufferReader(lines),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(lines) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter="\t" if has_tabs else " ",
                quote_char=False if has_tabs else '"',
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                include_columns=used,
                column_types=dict.fromkeys(used, pa.binary()),
                null_values=["-", ""],
                strings_can_be_null=True,
            ),
        )
        if ragged:
            yield Malformed(ragged, file.location, f"line has more or fewer fields than `{_FIELDS}`")
        texts = {name: decode(rows[name].combine_chunks()) for name in used}
        batch = pa.record_batch({name: text for name, (text, _) in texts.items()})
        if faults := [fault for _, fault in texts.values() if fault is not None]:
            is_broken = np.logical_or.reduce(faults)
            yield Malformed(list(map(repr, batch.filter(is_broken).to_pylist())), file.location, NOT_UTF8)
            batch = batch.filter(~is_broken)
        yield Batch(pick_columns(batch, file, found), file.location)
