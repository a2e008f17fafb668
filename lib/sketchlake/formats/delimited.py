"""CSV and TSV files, read with PyArrow. In each file, the header is found by looking for the requested columns."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from sketchlake.arrays.buffers import Mask, as_mask
from sketchlake.config import SourceConfig
from sketchlake.errors import UserError
from sketchlake.formats.csv_rows import LONGEST_ROW, own_rows
from sketchlake.formats.text_blocks import cut
from sketchlake.sources.columns import find_column, match_name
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

HEADER_WITHIN_LINES = 50
_PIECE_BYTES = 48 << 20
NOT_UTF8 = "text is not UTF-8: set `encoding` to the file's own"
NULLS = ["", "NULL", "null", "\\N", "NaN", "nan"]  # not NA, which is Namibia


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int  # the number of lines up to and including the header

    def schema(self, file: InputFile) -> pa.Schema:
        return with_partitions(pa.schema([(name, pa.string()) for name in self.names]), file)

    def matches(self, wanted: list[str]) -> int:
        return sum(bool(match_name(name, set(self.names))) for name in wanted)


def best_header(candidates: list[Header], wanted: list[str], file: InputFile) -> Header | None:
    """Return the first candidate that has the largest number of the wanted columns."""
    filled = [header for header in candidates if any(header.names)]
    best = max(filled, key=lambda header: (header.matches(wanted), -header.lines, len(header.names)), default=None)
    for name in wanted if best else []:
        if best and best.names.count(match_name(name, set(best.names)) or name) > 1:
            raise UserError(f"{file.location} has two columns named {name!r}. Rename one.")
    return best


def _find_header(file: InputFile, config: SourceConfig, wanted: list[str]) -> Header | None:
    """Find the header, trying each common delimiter."""
    with reading(file.location), io.TextIOWrapper(file.open(), config.encoding, "replace", newline="") as text:
        lines = [
            line.lstrip("\ufeff") for line in islice(iter(lambda: text.readline(100_000), ""), HEADER_WITHIN_LINES)
        ]
    candidates = []
    for delimiter in config.delimiter or ",\t;|":
        for number, line in enumerate(lines, 1):
            wrapped = [line, *(more[:6000] for more in lines[number : number + 5])]  # a name may hold line breaks
            quote = '"' if config.quoting else None
            names = next(csv.reader(wrapped, delimiter=delimiter, quotechar=quote, skipinitialspace=True), [])
            candidates.append(Header([name.strip() for name in names], delimiter, number))
    if not config.header:
        first = min(
            (each for each in candidates if any(each.names)),
            key=lambda each: (each.lines, -len(each.names)),
            default=None,
        )
        return first and Header([f"c{place + 1}" for place in range(len(first.names))], first.delimiter, 0)
    header = best_header(candidates, wanted, file)
    if (
        header
        and header.matches(wanted) < len(wanted)
        and any("\ufffd" in name or "\0" in name for name in header.names)
    ):
        raise UserError(
            f"The header of {file.location} is not {config.encoding} text. Set `encoding` to the file's own, "
            "such as utf-16, cp1252, gb18030 or cp932 (Shift_JIS)."
        )
    return header


@dataclass
class DelimitedSource(DirectSource):
    untyped = True

    def __post_init__(self) -> None:
        self.columns = self.request.stored_columns
        headers = zip(self.files, self.of_each_file(self.find_header), strict=True)
        self._pieces = [Piece(file, file.size, header) for file, header in headers if header]

    def find_header(self, file: InputFile) -> Header | None:
        return _find_header(file, self.config, self.columns)

    def schemas(self) -> dict[pa.Schema, str]:
        return {piece.parts.schema(piece.file): piece.file.location for piece in self._pieces}

    def pieces(self) -> list[Piece]:
        return [
            own for whole in self._pieces for own in cut(whole.file, self.config.encoding, _PIECE_BYTES, whole.parts)
        ]

    def reader(self) -> DirectReader:
        return _Reader(self.config, self.columns, self.request.has_prose)


@dataclass
class _Reader(DirectReader):
    config: SourceConfig
    columns: list[str]
    has_prose: bool

    def read(self, piece: Piece) -> Iterator[Batch | Malformed]:
        file = piece.file
        header = piece.parts._replace(lines=0) if piece.start else piece.parts
        found = {name: find_column(header.schema(file), name) for name in self.columns}
        used = {column.path[0] for column in found.values() if column} & set(header.names)
        # Also read the last column, because an unclosed quote makes it swallow the following rows.
        places = sorted({*map(header.names.index, used), len(header.names) - 1})
        ragged: list[str] = []
        with reading(file.location), file.open() if piece.start is None else file.open_seekable() as whole:
            stream = whole if piece.start is None else own_rows(whole, piece, header.delimiter, self.config.quoting)
            for raw in self._batches(stream, header, places, ragged) if stream else ():
                if not self.has_prose:  # In long texts, normal paragraphs can look like rows.
                    self._check_quotes(raw.columns[-1], header, file)
                raw = raw.rename_columns([header.names[place] for place in places])
                texts = {name: decode(raw.column(raw.schema.names.index(name))) for name in used}
                batch = pa.record_batch({name: pc.utf8_trim_whitespace(text) for name, (text, _) in texts.items()})
                if faults := [fault for _, fault in texts.values() if fault is not None]:
                    is_broken = _in_another_encoding(batch, np.logical_or.reduce(faults))
                    lines = [repr(row) for row in batch.filter(is_broken).to_pylist()]
                    yield Malformed(lines, file.location, NOT_UTF8)
                    batch = batch.filter(~is_broken)
                yield Batch(pick_columns(batch, file, found), file.location)
                yield from _ragged_lines(ragged, header, file)
            yield from _ragged_lines(ragged, header, file)

    def _batches(
        self, stream: pa.NativeFile, header: Header, places: list[int], ragged: list[str]
    ) -> Iterator[pa.RecordBatch]:
        def set_aside(row: arrow_csv.InvalidRow) -> str:
            ragged.append(row.text)
            return "skip"

        reading_options = arrow_csv.ReadOptions(
            use_threads=False,
            block_size=LONGEST_ROW,
            skip_rows=max(header.lines - 1, 0),
            column_names=[str(place) for place in range(len(header.names))],
            encoding=self.config.encoding,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=header.delimiter,
            quote_char='"' if self.config.quoting else False,
            newlines_in_values=self.config.quoting,
            invalid_row_handler=set_aside,
        )
        converting = arrow_csv.ConvertOptions(
            include_columns=[str(place) for place in places],
            column_types={str(place): pa.binary() for place in places},
            null_values=NULLS,
            strings_can_be_null=True,
        )
        for number, batch in enumerate(arrow_csv.open_csv(stream, reading_options, parsing, converting)):
            # The header is read as a row and dropped here. Arrow cannot skip a header that is the file's last line.
            yield batch if number or not header.lines else batch.slice(1)

    def _check_quotes(self, last_column: pa.Array, header: Header, file: InputFile) -> None:
        for value in last_column.filter(as_mask(pc.match_substring(last_column, "\n"))).to_pylist():
            first, *others = value.decode(errors="replace").splitlines()
            if (
                len(header.names) > 1
                and others
                and all(line.count(header.delimiter) == len(header.names) - 1 for line in others if line)
                and any(others)
            ):
                raise UserError(
                    f"{file.location}: the quote before {first[:40]!r} takes in the rows that follow it. "
                    "Close it, or set `quoting = false` if quotes are plain text in this file."
                )


def _in_another_encoding(batch: pa.RecordBatch, is_broken: Mask) -> Mask:
    """Return the rows to reject.

    If invalid UTF-8 is common, the file has another encoding. Its other non-ASCII rows are then valid only by chance,
    as some short GB18030 names are, so they are rejected too.
    """
    is_beyond_ascii = np.logical_or.reduce([as_mask(pc.invert(pc.string_is_ascii(each))) for each in batch.columns])
    return is_broken | is_beyond_ascii if 4 * is_broken.sum() > (is_beyond_ascii & ~is_broken).sum() else is_broken


def _ragged_lines(rows: list[str], header: Header, file: InputFile) -> Iterator[Malformed]:
    """Reject each line separately, so that all rows are counted even if a stray quote has joined them."""
    taken = rows[:]
    rows[:] = []
    lines = [line for row in taken for line in row.splitlines() if line.strip(f" \t{header.delimiter}")]
    if lines:
        yield Malformed(lines, file.location, "line has more or fewer fields than the header")
