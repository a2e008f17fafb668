"""Writes rows as a CSV file or a workbook. A spreadsheet program will not take any of their texts for a formula."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from sketchlake import storage
from sketchlake.errors import UserError
from sketchlake.sheets import csv_lines, workbook

Run = list[list[object]]

_MOST_ROWS = (1 << 20) - 1  # the limit of a worksheet, without the header
_WIDTHS = {"name": 32, "address": 36, "reasons": 40, "record": 24, "merchant": 20, "phone": 16, "phones": 20}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise UserError(f"Cannot tell the format of {path}. End its name in .xlsx or .csv.")


def runs_of(table: pa.Table) -> Iterator[Run]:
    """The header, and then the rows in batches. A list is joined into one cell."""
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
        widths = {name: _WIDTHS.get(name.partition("_")[0], 12) for name in table.schema.names}
        content = workbook(runs_of(table), widths, choices)
    storage.write(str(path.absolute()), content)
