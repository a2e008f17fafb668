"""Prints results to standard output, as a table or as JSON Lines."""

import codecs
import io
import json
import logging
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, TextIO

Row = Mapping[str, Any]

_MOST_FOLDED = 500
_ENCODER = json.JSONEncoder(
    ensure_ascii=False, default=lambda value: float(value) if isinstance(value, Decimal) else value.isoformat()
)
_ASCII_ENCODER = json.JSONEncoder(default=_ENCODER.default)


def allow_any_text() -> None:
    """Make sure that printing never fails because of the locale.

    An ASCII locale nearly always means that no locale is set, so UTF-8 is used. In other locales, characters that
    cannot be encoded are printed as escapes.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not is_in(stream, "utf-8"):
            stream.reconfigure(encoding="utf-8" if is_in(stream, "ascii") else None, errors="backslashreplace")


def is_in(stream: TextIO, encoding: str) -> bool:
    return codecs.lookup(stream.encoding or "utf-8").name == encoding


def show(rows: Sequence[Row], as_json: bool, columns: Sequence[str] | None = None) -> None:
    """Print the rows as a table with these `columns`, or as JSON Lines with all their keys."""
    if as_json:
        for row in rows:
            print(as_json_text(row))
    elif rows:
        _print_table(rows, columns or list(rows[0]))


def show_found(rows: Sequence[Any], as_json: bool, nothing: str, columns: Sequence[str] | None = None) -> None:
    """Print dicts or dataclasses. If there are none, log the message `nothing`."""
    show([row if isinstance(row, dict) else vars(row) for row in rows], as_json, columns)
    if not rows:
        logging.getLogger(__name__).info("%s", nothing)


def as_json_text(value: object) -> str:
    """If the output is not UTF-8, use JSON escapes so that no character is lost."""
    return (_ENCODER if is_in(sys.stdout, "utf-8") else _ASCII_ENCODER).encode(value)


def _print_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Rich is slow, at about a thousand rows a second. So it is used only to wrap short tables in a terminal."""
    from rich.cells import cell_len

    is_number = [any(type(row[name]) in (int, float, Decimal) for row in rows[:100]) for name in columns]
    lines = [list(map(_cell, columns)), *([_cell(row[name]) for name in columns] for row in rows)]
    if sys.stdout.isatty() and len(rows) <= _MOST_FOLDED:
        return _print_folded(lines, is_number)
    rule = "─" if is_in(sys.stdout, "utf-8") else "-"
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    for line in [lines[0], [rule * width for width in widths], *lines[1:]]:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, is_number, strict=True))
        print("   ".join(cells).rstrip())
    return None


def _print_folded(lines: list[list[str]], is_number: list[bool]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, right in zip(lines[0], is_number, strict=True):
        table.add_column(Text(name), justify="right" if right else "left", overflow="fold", no_wrap=right)
    for line in lines[1:]:
        table.add_row(*map(Text, line))  # `Text` stops Rich from reading a value as markup.
    Console().print(table)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return "; ".join(map(_cell, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.3f}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S %Z}"
    # A control character from a log must not reach the terminal.
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda control: repr(control.group())[1:-1], str(value))
