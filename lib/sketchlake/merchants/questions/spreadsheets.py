"""Rows as a file for people: CSV, or a workbook. In both, text stays text."""

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from sketchlake import storage
from sketchlake.errors import UserError
from sketchlake.sheets import csv_lines

Run = list[list[object]]

_MOST_ROWS = (1 << 20) - 1  # of a worksheet, under its header
_WIDTHS = {"name": 32, "address": 36, "reasons": 40, "record": 24, "merchant": 20, "phone": 16, "phones": 20}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise UserError(f"Cannot tell the format of {path}. End its name in .xlsx or .csv.")


def runs_of(table: pa.Table) -> Iterator[Run]:
    """The header, and then the rows. A list is one cell."""
    yield [list(table.schema.names)]
    for batch in table.to_batches(10_000):
        yield [
            [" / ".join(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in batch.to_pylist()
        ]


def write_table(table: pa.Table, path: Path, choices: Mapping[str, Sequence[str]] = {}) -> None:
    """A workbook offers the `choices` of a column in each of its cells."""
    check_name(path)
    if path.suffix.lower() == ".csv":
        content = b"".join(csv_lines(runs_of(table)))
    elif len(table) > _MOST_ROWS:
        raise UserError(f"A workbook holds {_MOST_ROWS:,} rows, and there are {len(table):,}. Write a .csv file.")
    else:
        content = _workbook(itertools.chain.from_iterable(runs_of(table)), table, choices)
    storage.write(str(path.absolute()), content)


def _workbook(rows: Iterable[list[object]], table: pa.Table, choices: Mapping[str, Sequence[str]]) -> bytes:
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        for number, row in enumerate(rows):
            for place, cell in enumerate(row):
                if isinstance(cell, bool | int | float) and abs(cell) < 1e15:  # a spreadsheet keeps 15 digits
                    sheet.write(number, place, cell)
                elif cell is not None:  # `write` would take some texts for formulas or links
                    sheet.write_string(number, place, str(cell), None if number else bold)
        for place, name in enumerate(table.schema.names):
            sheet.set_column(place, place, _WIDTHS.get(name.partition("_")[0], 12))
            if name in choices:
                offer = {"validate": "list", "source": list(choices[name]), "show_error": False}
                sheet.data_validation(1, place, len(table) + 1, place, offer)
        sheet.freeze_panes(1, 1)
    return content.getvalue()
