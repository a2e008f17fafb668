"""Writes CSV files and Excel workbooks that are safe to open: a spreadsheet never runs their text as a formula."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

# A formula can also start after a semicolon or a tab, because some spreadsheets split cells there.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@])")


def csv_lines(batches: Iterable[Iterable[Sequence[object]]]) -> Iterator[bytes]:
    """Yield the CSV bytes of each batch of rows. An apostrophe is put before any text that looks like a formula."""
    yield codecs.BOM_UTF8  # Without this mark, Excel reads the file in the system's encoding.
    for rows in batches:
        text = io.StringIO()
        cells = ([_FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        csv.writer(text).writerows(cells)
        yield text.getvalue().encode()


def workbook(
    batches: Iterable[Iterable[Sequence[object]]],
    widths: Mapping[str, int] = {},
    choices: Mapping[str, Sequence[str]] = {},
) -> bytes:
    """Return an Excel file whose header is the first row. `choices` gives a column a drop-down list in each cell."""
    import xlsxwriter  # slow to import

    content = io.BytesIO()
    rows = itertools.chain.from_iterable(batches)
    names = list(map(str, next(rows, [])))
    with xlsxwriter.Workbook(content, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        bold = book.add_format({"bold": True})
        for number, row in enumerate(itertools.chain([names], rows)):
            for place, cell in enumerate(row):
                if isinstance(cell, bool | int | float) and abs(cell) < 1e15:  # a spreadsheet keeps 15 digits
                    sheet.write(number, place, cell)
                elif cell is not None:  # `write` would turn some texts into formulas or links.
                    sheet.write_string(number, place, str(cell), None if number else bold)
        for place, name in enumerate(names):
            sheet.set_column(place, place, widths.get(name))
            if name in choices:
                offer = {"validate": "list", "source": list(choices[name]), "show_error": False}
                sheet.data_validation(1, place, number + 1, place, offer)
        sheet.freeze_panes(1, 1)
    return content.getvalue()
