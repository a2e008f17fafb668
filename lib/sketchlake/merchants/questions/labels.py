"""Files of labelled pairs, and `evaluate`."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find
from sketchlake.errors import UserError, suggestion
from sketchlake.merchants.batches import changed
from sketchlake.merchants.matching import recall
from sketchlake.merchants.matching.blocks import ROUTES
from sketchlake.merchants.matching.fitting import UNLABELLED
from sketchlake.merchants.matching.recall import pair_keys
from sketchlake.merchants.questions import local
from sketchlake.merchants.questions.catalog import Catalog
from sketchlake.merchants.settings import Settings, record_keys
from sketchlake.sources.small_files import read_rows, verdict

log = logging.getLogger(__name__)

_COLUMNS = ["source_a", "id_a", "source_b", "id_b", "match"]


@dataclass(frozen=True)
class Labels:
    a: Array
    b: Array
    is_match: Array
    is_complete: bool  # whether every pair that is not listed counts as a non-match

    def of(self, a: Array, b: Array) -> Array:
        places = find(pair_keys(self.a, self.b), pair_keys(a, b))
        return np.append(self.is_match, 0 if self.is_complete else UNLABELLED)[places]

    def check_known(self, is_known: Array) -> None:
        unknown = len(self.a) - int(is_known.sum())
        told = f"{unknown:,} of {len(self.a):,} labels name a record that is not a current one"
        if 2 * unknown > len(self.a):
            raise UserError(f"{told}. Check that their ids are those of `merchant_links`.")
        if unknown:
            log.warning("%s.", told)


def read_labels(settings: Settings, path: str | Path) -> Labels:
    rows = read_rows("labels", path, _COLUMNS)
    sources = {name.casefold(): name for name in settings.sources} | {name: name for name in settings.sources}
    for row in rows:
        if not all(row) or verdict(row[4]) is None:
            raise UserError(f"labels: the row {row} needs two sources, two ids, and a `match` of 1 or 0.")
        for source in (str(row[0]), str(row[2])):
            if sources.setdefault(source, sources.get(source.casefold(), "")) == "":
                raise UserError(f"labels: there is no source {source!r}. {suggestion(source, settings.sources)}")
    if not rows:
        raise UserError(f"{path} has no labels. Give it rows of {', '.join(_COLUMNS)}.")
    a, b = (
        record_keys(pa.array([sources[str(row[at])] for row in rows]), pa.array([row[at + 1] for row in rows]))
        for at in (0, 2)
    )
    is_match = np.array([verdict(row[4]) for row in rows])
    pairs, firsts = dense_ids(pair_keys(a, b))
    for place in np.flatnonzero(is_match != is_match[firsts][pairs]):
        raise UserError(f"labels: the pair {rows[place][:4]} is labelled both 1 and 0. Remove one.")
    firsts = firsts[a[firsts] != b[firsts]]
    return Labels(a[firsts], b[firsts], is_match[firsts], is_complete=bool(is_match.all()))


def quality(right: int, found: int, true: int) -> dict[str, float]:
    return {"precision": right / max(found, 1), "recall": right / max(true, 1), "f1": 2 * right / max(found + true, 1)}


def evaluate(catalog: Catalog, path: str | Path) -> dict[str, float]:
    """Measures the last run. A pair counts as found if its two records are in one merchant."""
    labels = read_labels(catalog.settings, path)
    one, other = (catalog.registered(keys, "merchant") for keys in (labels.a, labels.b))
    labels.check_known((one != 0) & (other != 0))
    is_found = (one == other) & (one != 0)
    sizes = catalog.merchant_sizes()
    found = int((sizes * (sizes - 1) // 2).sum() if labels.is_complete else is_found.sum())
    right = int((is_found & labels.is_match).sum())
    true = int(labels.is_match.sum())
    records = changed(catalog.take(np.append(labels.a[labels.is_match], labels.b[labels.is_match])), fresh=True)
    pairs = recall.candidates(records, catalog.settings.sides(records))
    true_pairs = pairs.where(labels.of(pairs.a, pairs.b) == 1)
    routes = local.compare(catalog.settings, catalog.parser, records, true_pairs).pairs.routes
    by_route = {
        f"recall_{name}": np.count_nonzero(routes >> place & 1) / max(true, 1) for place, name in enumerate(ROUTES)
    }
    counts = {"true_pairs": true, "found_pairs": found, "right_pairs": right}
    return (
        quality(right, found, true)
        | counts
        | {name: float(share) for name, share in by_route.items()}
        | {"recall_any_route": len(routes) / max(true, 1)}
    )
