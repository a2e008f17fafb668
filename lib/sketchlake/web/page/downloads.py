"""Sends a list as a CSV file or an Excel workbook."""

from collections.abc import Iterator
from datetime import date
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from sketchlake.errors import UserError
from sketchlake.sheets import csv_lines, workbook

MOST_WORKBOOK_ROWS = 100_000  # because the whole workbook is built in memory before it is sent

_WORKBOOK = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def download(name: str, extension: str, total: int, batches: Iterator[list[dict[str, Any]]]) -> Response:
    headers = {"Content-Disposition": f"attachment; filename={name}.{extension}"}
    if extension == "csv":
        return StreamingResponse(csv_lines(_lines(batches)), headers=headers, media_type="text/csv")
    if total > MOST_WORKBOOK_ROWS:
        raise UserError(f"A workbook takes up to {MOST_WORKBOOK_ROWS:,} rows. Download the CSV, or filter the list.")
    return Response(workbook(_lines(batches)), headers=headers, media_type=_WORKBOOK)


def _lines(batches: Iterator[list[dict[str, Any]]]) -> Iterator[list[list[Any]]]:
    names: list[str] = []
    for rows in filter(None, batches):
        if not names:
            names = list(rows[0])
            yield [names]
        yield [[_cell(row.get(name)) for name in names] for row in rows]


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return " / ".join(f"{key}: {_cell(each)}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return " / ".join(str(_cell(each)) for each in value)
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, int | float) else str(value)
