"""`review`: the doubtful pairs, as a list or a sheet, and the answers that come back."""

import io
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from sketchlake import storage
from sketchlake.arrays.keys import dense_ids, numbers
from sketchlake.errors import Mistakes, UserError
from sketchlake.merchants import decisions
from sketchlake.merchants.decisions import Decision
from sketchlake.merchants.matching.recall import pair_keys
from sketchlake.merchants.questions.catalog import Catalog, whole
from sketchlake.merchants.settings import record_keys
from sketchlake.merchants.tables import MERCHANT_PAIRS
from sketchlake.sheets import csv_lines
from sketchlake.sources.small_files import read_rows, verdict

_NO_ANSWERS = (None, "?", "-", "skip", "unsure")


@dataclass(frozen=True)
class Doubt:
    score: float
    source_a: str
    id_a: str
    name_a: str
    address_a: str | None
    phone_a: str | None
    source_b: str
    id_b: str
    name_b: str
    address_b: str | None
    phone_b: str | None
    distance_m: float | None
    reasons: list[str]

    def records(self) -> dict[str, str]:
        return {"record_a": f"{self.source_a}:{self.id_a}", "record_b": f"{self.source_b}:{self.id_b}"}


def doubts(catalog: Catalog, limit: int) -> list[Doubt]:
    """Nearest to even odds first, where an answer tells most. Two merchants come once, and not once decided."""
    pairs = whole(catalog.table(MERCHANT_PAIRS).read(filters=[("decision", "=", "review")]))
    a, b = (record_keys(pairs[f"source_{side}"], pairs[f"id_{side}"]) for side in "ab")
    doubt = np.abs(numbers(pairs["score"], np.float64) - catalog.settings.section.match_threshold)
    order, merchants = (
        np.lexsort((pair_keys(a, b), doubt)),
        pair_keys(*(catalog.registered(keys, "merchant") for keys in (a, b))),
    )
    standing, lineages = (
        decisions.in_force(catalog.config.warehouse),
        [catalog.registered(keys, "lineage") for keys in (a, b)],
    )
    concerned = np.flatnonzero(np.isin(lineages[0], [lineage for pair in standing.by_pair for lineage in pair]))
    deduplicated = [merchants[row] for row in concerned if standing.between(lineages[0][row], lineages[1][row])[0]]
    order = order[dense_ids(merchants[order])[1]]
    order = order[~np.isin(merchants[order], deduplicated)][:limit]
    records = catalog.files.take(np.append(a[order], b[order]), ["key", "name", "address", "phone"]).to_pylist()
    texts = {record.pop("key"): record for record in records}
    own = (
        pairs.select([field.name for field in fields(Doubt) if field.name in pairs.schema.names])
        .take(order)
        .to_pylist()
    )
    return [
        Doubt(
            **pair,
            **{
                f"{name}_{side}": text
                for side, key in zip("ab", keys, strict=True)
                for name, text in texts[key].items()
            },
        )
        for pair, *keys in zip(own, a[order].tolist(), b[order].tolist(), strict=True)
        if all(key in texts for key in keys)
    ]


_COLUMNS = {"answer": 9, "name_a": 32, "name_b": 32, "address_a": 36, "address_b": 36, "phone_a": 16, "phone_b": 16}
_COLUMNS |= {"distance_m": 11, "score": 7, "reasons": 40, "record_a": 24, "record_b": 24}  # with their widths


def write_sheet(found: list[Doubt], path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists, and may hold answers. Name another file, or delete it.")
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise UserError(f"Cannot tell the format of {path}. End its name in .xlsx or .csv.")
    rows: list[list[object]] = [list(_COLUMNS)]
    for doubt in found:
        metres = None if doubt.distance_m is None else round(doubt.distance_m)
        cells = (
            vars(doubt)
            | doubt.records()
            | {"reasons": "; ".join(doubt.reasons), "score": round(doubt.score, 2), "distance_m": metres}
        )
        rows.append([cells.get(name) for name in _COLUMNS])
    storage.write(
        str(path.absolute()), _workbook(rows) if path.suffix.lower() == ".xlsx" else b"".join(csv_lines([rows]))
    )


def _workbook(rows: list[list[object]]) -> bytes:
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet, bold = book.add_worksheet("review"), book.add_format({"bold": True})
        for number, row in enumerate(rows):
            for place, cell in enumerate(row):
                if cell is not None:  # `write` would take some texts for formulas or links
                    (sheet.write_string if isinstance(cell, str) else sheet.write_number)(
                        number, place, cell, None if number else bold
                    )
        for place, width in enumerate(_COLUMNS.values()):
            sheet.set_column(place, place, width)
        sheet.freeze_panes(1, 1)
        sheet.data_validation(
            1, 0, len(rows), 0, {"validate": "list", "source": ["yes", "no", "?"], "show_error": False}
        )
    return content.getvalue()


def read_answers(catalog: Catalog, path: Path, who: str | None, encoding: str) -> list[Decision]:
    rows = [
        row
        for row in read_rows("answers", path, ["answer", "record_a", "record_b"], encoding)
        if (row[0] and row[0].casefold()) not in _NO_ANSWERS
    ]
    if problems := [
        f"The answer {text!r} on {a} {b} is neither yes nor no." for text, a, b in rows if verdict(text) is None
    ]:
        raise Mistakes(problems)
    known = catalog.known([name or "" for row in rows for name in row[1:]], closed_too=True)
    return [
        Decision.of("bind" if verdict(row[0]) else "unbind", a, b, who, f"from {path.name}")
        for row, a, b in zip(rows, known[::2], known[1::2], strict=True)
    ]
