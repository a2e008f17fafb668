"""CSV and workbooks for people to open in a spreadsheet, where a text must not run as a formula."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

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


def workbook(
    runs: Iterable[Iterable[Sequence[object]]],
    widths: Mapping[str, int] = {},
    choices: Mapping[str, Sequence[str]] = {},
) -> bytes:
    """The first row is the header. A column's `choices` are offered in each of its cells."""
    import xlsxwriter  # slow to import

    content = io.BytesIO()
    rows = itertools.chain.from_iterable(runs)
    names = list(map(str, next(rows, [])))
    with xlsxwriter.Workbook(content, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        bold = book.add_format({"bold": True})
        for number, row in enumerate(itertools.chain([names], rows)):
            for place, cell in enumerate(row):
                if isinstance(cell, bool | int | float) and abs(cell) < 1e15:  # a spreadsheet keeps 15 digits
                    sheet.write(number, place, cell)
                elif cell is not None:  # `write` would take some texts for formulas or links
                    sheet.write_string(number, place, str(cell), None if number else bold)
        for place, name in enumerate(names):
            sheet.set_column(place, place, widths.get(name))
            if name in choices:
                offer = {"validate": "list", "source": list(choices[name]), "show_error": False}
                sheet.data_validation(1, place, number + 1, place, offer)
        sheet.freeze_panes(1, 1)
    return content.getvalue()
