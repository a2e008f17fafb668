"""Prints counts as CSV, or in a terminal as a bar chart or a shaded table."""

import sys
from collections.abc import Sequence
from itertools import groupby

from sketchlake.cli.output import Row, is_in, show
from sketchlake.sheets import csv_lines

_BAR_CELLS = 20
_EIGHTHS = " ▏▎▍▌▋▊▉"
_SHADES = " ░▒▓█"
_COHORT_CELL = 8  # characters
_COHORT_MARGIN = 26


def show_csv(rows: Sequence[Row], columns: Sequence[str]) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.writelines(csv_lines([[columns], ([row[name] for name in columns] for row in rows)]))
    sys.stdout.buffer.flush()


def _can_draw() -> bool:
    return sys.stdout.isatty() and is_in(sys.stdout, "utf-8")


def show_bars(rows: Sequence[Row], as_json: bool, columns: Sequence[str]) -> None:
    """Print the rows. In a terminal, add a bar for each row's `users`."""
    if as_json or not _can_draw():
        return show(rows, as_json, columns)
    most = max((row["users"] for row in rows), default=0) or 1

    def bar(users: int) -> str:
        whole, eighths = divmod(round(8 * _BAR_CELLS * users / most), 8)
        return ("█" * whole + _EIGHTHS[eighths]).rstrip()

    return show([{**row, "": bar(row["users"])} for row in rows], False, [*columns, ""])


def show_cohorts(rows: Sequence[Row], as_json: bool) -> None:
    """Print the rows. In a terminal, print a line for each cohort and a column for each later period that fits."""
    if as_json or not rows or not _can_draw():
        return show(rows, as_json)
    from rich.console import Console

    periods = 1 + max(row["after"] for row in rows)
    shown = min(periods, max(1, (Console().width - _COHORT_MARGIN) // _COHORT_CELL))
    darkest = max((row["share"] for row in rows if row["after"]), default=0) or 1

    def cell(share: float) -> str:
        return f"{share:4.0%}{_SHADES[round(min(share / darkest, 1) * (len(_SHADES) - 1))]}"

    lines = []
    for cohort, grouped in groupby(rows, lambda row: row["cohort"]):
        own = {row["after"]: row for row in grouped}
        cells = {f"+{after}": cell(own[after]["share"]) if after in own else None for after in range(shown)}
        lines.append({"cohort": cohort, "users": own[0]["cohort_users"], **cells})
    show(lines, False)
    if shown < periods:
        print(f"{periods - shown} later period(s) do not fit. --csv and --json have them all.", file=sys.stderr)
    return None
