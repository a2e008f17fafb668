"""`review`: the doubtful pairs and merges, as a list or a sheet, and the answers that come back."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, hash_texts, is_among, numbers, positions
from sketchlake.errors import Mistakes, UserError
from sketchlake.merchants import decisions
from sketchlake.merchants.decisions import Decision
from sketchlake.merchants.matching.recall import pair_keys
from sketchlake.merchants.questions import spreadsheets
from sketchlake.merchants.questions.areas import is_in_area
from sketchlake.merchants.questions.catalog import Catalog
from sketchlake.merchants.settings import record_keys
from sketchlake.merchants.tables import MERCHANT_PAIRS

_SHOWN = ["score", "source_a", "id_a", "source_b", "id_b", "distance_m", "reasons"]
_NO_ANSWERS = (None, "?", "-", "skip", "unsure")
# This is added to a pair's distance from the threshold each time that the number of earlier pairs with the same reasons
# doubles.
_REPEAT_COST = 0.05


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
    merged: bool  # whether they are one merchant now

    def records(self) -> dict[str, str]:
        return {"record_a": f"{self.source_a}:{self.id_a}", "record_b": f"{self.source_b}:{self.id_b}"}


def _by_usefulness(pairs: pa.RecordBatch, threshold: float, ties: Array) -> Array:
    """An answer is most useful for a score near the threshold, and less useful after pairs with the same reasons."""
    doubt = np.abs(numbers(pairs["score"], np.float64) - threshold)
    kinds = dense_ids(hash_texts(pc.binary_join(pairs["reasons"], ";")))[0]
    order = np.lexsort((ties, doubt, kinds))
    doubt[order] += _REPEAT_COST * np.log2(1 + positions(np.bincount(kinds)))
    return np.lexsort((ties, doubt))


def _in_area(catalog: Catalog, pairs: pa.RecordBatch, area: str) -> pa.RecordBatch:
    """The pairs that have at least one record in the area."""
    a, b = (record_keys(pairs[f"source_{side}"], pairs[f"id_{side}"]) for side in "ab")
    records = catalog.read(np.append(a, b), ["key", "lat", "lon"])
    there = numbers(records["key"])[is_in_area(records, area)]
    return pairs.filter(is_among(there, a) | is_among(there, b))


def _doubtful_rows(pairs: pa.RecordBatch) -> Array:
    """The rows of the doubtful pairs. Table format 1 has no column `is_doubtful`."""
    return np.flatnonzero(as_mask(pc.equal(pairs["decision"], "review")) | as_mask(pairs["is_doubtful"]))


def _decided(catalog: Catalog, a: Array, b: Array) -> list[int]:
    """The places of the pairs that a person has decided."""
    in_force = decisions.in_force(catalog.config.warehouse)
    if not in_force.by_pair:
        return []
    lineage_a, lineage_b = catalog.registered(np.append(a, b), "lineage").reshape(2, -1)
    concerned = np.flatnonzero(np.isin(lineage_a, [lineage for pair in in_force.by_pair for lineage in pair]))
    return [row for row in concerned.tolist() if in_force.between(lineage_a[row], lineage_b[row])[0]]


def doubts(catalog: Catalog, limit: int, area: str | None = None) -> list[Doubt]:
    """Most useful first. A pair of merchants, or a doubtful merchant, is listed once, and only until it is decided."""
    pairs = catalog.table(MERCHANT_PAIRS).find(["decision", "is_doubtful"], _doubtful_rows, [*_SHOWN, "decision"])
    pairs = pairs if area is None else _in_area(catalog, pairs, area)
    a, b = (record_keys(pairs[f"source_{side}"], pairs[f"id_{side}"]) for side in "ab")
    order = _by_usefulness(pairs, catalog.settings.section.match_threshold, pair_keys(a, b))
    merchants = pair_keys(*catalog.registered(np.append(a, b), "merchant").reshape(2, -1))
    order = order[dense_ids(merchants[order])[1]]
    order = order[~np.isin(merchants[order], merchants[_decided(catalog, a, b)])][:limit]
    records = catalog.read(np.append(a[order], b[order]), ["key", "name", "address", "phone"]).to_pylist()
    texts = {record.pop("key"): record for record in records}
    found = []
    for pair, key_a, key_b in zip(pairs.take(order).to_pylist(), a[order].tolist(), b[order].tolist(), strict=True):
        if key_a in texts and key_b in texts:
            pair["merged"] = pair.pop("decision") == "match"
            pair |= {f"{name}_a": text for name, text in texts[key_a].items()}
            pair |= {f"{name}_b": text for name, text in texts[key_b].items()}
            found.append(Doubt(**pair))
    return found


_COLUMNS = "answer name_a name_b address_a address_b phone_a phone_b distance_m score merged reasons record_a record_b"


def write_sheet(found: list[Doubt], path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists, and may hold answers. Name another file, or delete it.")
    rows = [
        vars(doubt)
        | doubt.records()
        | {"reasons": "; ".join(doubt.reasons), "score": round(doubt.score, 2), "merged": "yes" * doubt.merged}
        | {"distance_m": None if doubt.distance_m is None else round(doubt.distance_m)}
        for doubt in found
    ]
    table = pa.table({name: [row.get(name) for row in rows] for name in _COLUMNS.split()})
    spreadsheets.write_table(table, path, {"answer": ("yes", "no", "?")})


def read_answers(catalog: Catalog, path: Path, who: str | None, encoding: str) -> list[Decision]:
    from sketchlake.sources.small_files import read_rows, verdict  # slow to import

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
