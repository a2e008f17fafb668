"""CSV for people to open in a spreadsheet, where a text must not run as a formula."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

# Also after a semicolon or a tab, at which some spreadsheets split cells.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@])")


def csv_lines(runs: Iterable[Iterable[Sequence[object]]]) -> Iterator[bytes]:
    """Some bytes for each run of rows. An apostrophe stands before what could be a formula."""
    yield codecs.BOM_UTF8  # without it, Excel takes the file for the system's encoding
    for rows in runs:
        text = io.StringIO()
        cells = ([_FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        csv.writer(text).writerows(cells)
        yield text.getvalue().encode()
