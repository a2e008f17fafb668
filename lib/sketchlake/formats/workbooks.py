"""Spreadsheets. Each cell is read as the text that a CSV export would have. The header is found as in CSV."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from itertools import islice
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from sketchlake.config import SourceConfig
from sketchlake.errors import UserError, suggestion
from sketchlake.formats.delimited import HEADER_WITHIN_LINES, NULLS, DelimitedSource, Header, best_header
from sketchlake.sources.columns import find_column
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Batch, DirectReader, Piece, pick_columns, reading

_ROWS_AT_ONCE = 1 << 15


def _sheets(file: InputFile, wanted: str | None) -> Iterator[tuple[str, Iterator[list[Any]]]]:
    try:
        with reading(file.location), file.open() as stream:
            book = CalamineWorkbook.from_filelike(pa.BufferReader(stream.read()))
        if wanted and wanted not in book.sheet_names:
            raise UserError(f"{file.location} has no sheet {wanted!r}. {suggestion(wanted, book.sheet_names)}")
        for sheet in book.sheets_metadata:
            if sheet.name == wanted or (not wanted and sheet.visible == SheetVisibleEnum.Visible):
                cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                yield sheet.name, cells.iter_rows() if cells.height else iter([])
    except CalamineError as error:
        raise UserError(f"Cannot read {file.location}: {error}. Save it again, without a password.") from None


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # A sheet keeps only 15 digits. This form gets a longer id rejected.
        return f"{cell:.0f}" if abs(cell) < 1e15 else f"{cell:.14E}"
    if isinstance(cell, datetime | date):
        return cell.isoformat()
    return str(cell).lower() if isinstance(cell, bool) else str(cell).strip()


@dataclass
class WorkbookSource(DelimitedSource):
    """This reuses the Header of CSV files. Its field `delimiter` holds the name of the sheet."""

    def find_header(self, file: InputFile) -> Header | None:
        found: list[Header] = []
        for name, rows in _sheets(file, self.config.sheet):
            lines = enumerate(islice(rows, HEADER_WITHIN_LINES), 1)
            headers = [Header(list(map(_text, cells)), name, number) for number, cells in lines]
            found += filter(None, [best_header(headers, self.columns, file)])
        best = best_header(found, self.columns, file)
        best_sheets = [
            each.delimiter for each in found if best and each.matches(self.columns) == best.matches(self.columns) > 0
        ]
        if len(best_sheets) > 1 and self.request.required:
            raise UserError(
                f"Several sheets of {file.location} have these columns: {', '.join(best_sheets)}. Set `sheet`."
            )
        return best

    def pieces(self) -> list[Piece]:
        return self._pieces

    def reader(self) -> DirectReader:
        return _Reader(self.config, self.columns)


@dataclass
class _Reader(DirectReader):
    config: SourceConfig
    columns: list[str]

    def read(self, piece: Piece) -> Iterator[Batch]:
        file = piece.file
        header = piece.parts
        found = {name: find_column(header.schema(file), name) for name in self.columns}
        used = {column.path[0] for column in found.values() if column} & set(header.names) or {header.names[0]}
        for _, rows in _sheets(file, header.delimiter):
            rows = islice(rows, header.lines, None)
            while run := list(islice(rows, _ROWS_AT_ONCE)):
                places = {name: header.names.index(name) for name in used}
                columns = {name: [_text(row[place]) for row in run] for name, place in places.items()}
                texts = {
                    name: pa.array([None if text in NULLS else text for text in each], pa.string())
                    for name, each in columns.items()
                }
                yield Batch(pick_columns(pa.record_batch(texts), file, found), file.location)
