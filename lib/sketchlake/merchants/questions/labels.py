"""`evaluate` and `train`, on a file of labelled pairs."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from sketchlake import storage
from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, find, is_among, numbers, scramble
from sketchlake.config import Config, required
from sketchlake.errors import UserError, suggestion
from sketchlake.merchants import decisions
from sketchlake.merchants.matching import recall
from sketchlake.merchants.matching.blocks import ROUTES
from sketchlake.merchants.matching.fitting import UNLABELLED, Examples, adapt
from sketchlake.merchants.matching.model import Model
from sketchlake.merchants.matching.recall import pair_keys
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.questions import local
from sketchlake.merchants.questions.catalog import Catalog, whole
from sketchlake.merchants.records import changed
from sketchlake.merchants.settings import Settings, own_model_path, record_keys
from sketchlake.merchants.tables import MERCHANT_RECORDS
from sketchlake.sources.small_files import read_rows, verdict
from sketchlake.warehouse.reader import open_table

log = logging.getLogger(__name__)

_COLUMNS = ["source_a", "id_a", "source_b", "id_b", "match"]
_LEAST_PAIRS = 20  # fewer fill no two leaves of a tree
_FOLDS = 4


@dataclass(frozen=True)
class Labels:
    a: Array
    b: Array
    is_match: Array
    is_complete: bool  # whether every other pair counts as 0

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
    is_match, (pairs, firsts) = np.array([verdict(row[4]) for row in rows]), dense_ids(pair_keys(a, b))
    for place in np.flatnonzero(is_match != is_match[firsts][pairs]):
        raise UserError(f"labels: the pair {rows[place][:4]} is labelled both 1 and 0. Remove one.")
    firsts = firsts[a[firsts] != b[firsts]]
    return Labels(a[firsts], b[firsts], is_match[firsts], is_complete=bool(is_match.all()))


def _quality(right: int, found: int, true: int) -> dict[str, float]:
    return {"precision": right / max(found, 1), "recall": right / max(true, 1), "f1": 2 * right / max(found + true, 1)}


def evaluate(catalog: Catalog, path: str | Path) -> dict[str, float]:
    """Of the last run's merchants: a pair is found if its records are in one."""
    labels = read_labels(catalog.settings, path)
    one, other = (catalog.registered(keys, "merchant") for keys in (labels.a, labels.b))
    labels.check_known((one != 0) & (other != 0))
    is_found, sizes = (one == other) & (one != 0), catalog.merchant_sizes()
    found = int((sizes * (sizes - 1) // 2).sum() if labels.is_complete else is_found.sum())
    right, true = int((is_found & labels.is_match).sum()), int(labels.is_match.sum())
    records = changed(catalog.take(np.append(labels.a[labels.is_match], labels.b[labels.is_match])), fresh=True)
    pairs = recall.candidates(records, catalog.settings.sides(records))
    true_pairs = pairs.where(labels.of(pairs.a, pairs.b) == 1)
    routes = local.compare(catalog.settings, catalog.parser, records, true_pairs).pairs.routes
    by_route = {
        f"recall_{name}": np.count_nonzero(routes >> place & 1) / max(true, 1) for place, name in enumerate(ROUTES)
    }
    counts = {"true_pairs": true, "found_pairs": found, "right_pairs": right}
    return (
        _quality(right, found, true)
        | counts
        | {name: float(share) for name, share in by_route.items()}
        | {"recall_any_route": len(routes) / max(true, 1)}
    )


def examples(settings: Settings, parser: Parser, records: pa.RecordBatch, labels: Labels) -> Examples:
    """The candidate pairs of the labelled records, or of all if the labels are complete."""
    is_wanted = labels.is_complete | is_among(np.append(labels.a, labels.b), records["key"])
    pairs = recall.candidates(changed(records, fresh=is_wanted), settings.sides(records))
    pairs, features, sources = local.compare(settings, parser, records, pairs)
    return Examples(features, labels.of(pairs.a, pairs.b), (pairs.a, pairs.b), sources, settings.is_unique)


def train(config: Config, path: str | Path | None, out: str | None) -> dict[str, float | str]:
    """On top of the shipped model, from the labels and from people's decisions, which outrank them."""
    settings, keys = Settings(required(config.merchants, "merchants"), Model.shipped()), np.empty(0, np.int64)
    labels = read_labels(settings, path) if path else Labels(keys, keys, keys > 0, is_complete=False)
    if open_table(config.warehouse, MERCHANT_RECORDS):
        catalog = Catalog(config, settings)
        records, parser = whole(catalog.records.read().sort_by("key")), catalog.parser
        records = records.filter(~as_mask(records["is_gone"]))
        labels = _with_decisions(labels, catalog, numbers(records["key"]))
    else:
        records, parser = local.learn_and_describe(settings, local.read_sources(settings))
    labels.check_known(is_among(records["key"], labels.a) & is_among(records["key"], labels.b))
    own = examples(settings, parser, records, labels)
    counts = {"matches": int((own.labels == 1).sum()), "non_matches": int((own.labels == 0).sum())}
    if sum(counts.values()) < _LEAST_PAIRS:
        raise UserError(
            f"Only {sum(counts.values())} labelled pair(s) are alike enough to be compared, and training needs "
            f"{_LEAST_PAIRS}. Give --labels, or decide more of those that `sketchlake review` lists."
        )
    target = storage.absolute(out, Path.cwd()) if out else own_model_path(config)
    storage.write(target, adapt(settings.model, own).text().encode())
    return counts | _cross_validated(settings, own) | {"model": target}


def _with_decisions(labels: Labels, catalog: Catalog, keys: Array) -> Labels:
    standing = decisions.in_force(catalog.config.warehouse).by_pair.values()
    lineages = catalog.registered(keys, "lineage")
    firsts = dense_ids(lineages)[1]
    ends = np.array([(each.lineage_a, each.lineage_b) for each in standing], np.int64).reshape(-1, 2)
    rows = find(lineages[firsts], ends.ravel()).reshape(-1, 2)
    is_current = (rows >= 0).all(1)
    (a, b), is_bound = (
        keys[firsts[rows[is_current]]].T,
        np.array([each.action == "bind" for each in standing], bool)[is_current],
    )
    a, b, is_match = np.append(a, labels.a), np.append(b, labels.b), np.append(is_bound, labels.is_match)
    once = dense_ids(pair_keys(a, b))[1]
    return Labels(a[once], b[once], is_match[once], labels.is_complete)


def _cross_validated(settings: Settings, own: Examples) -> dict[str, float]:
    """F1 of the scores alone, on the pairs that were compared, with each pair left out of its own model."""
    folds, scores, is_labelled = (
        scramble(pair_keys(*own.keys)) % _FOLDS,
        np.zeros(len(own.labels)),
        own.labels != UNLABELLED,
    )
    for fold in range(_FOLDS):
        rest = replace(own, labels=np.where(folds == fold, UNLABELLED, own.labels))
        model = adapt(settings.model, rest) if (rest.labels != UNLABELLED).sum() > 1 else settings.model
        scores[folds == fold] = own.scores(model)[folds == fold]

    def f1(scores: Array) -> float:
        is_found = is_labelled & (scores >= settings.section.match_threshold)
        return _quality(int((own.labels[is_found] == 1).sum()), int(is_found.sum()), int((own.labels == 1).sum()))["f1"]

    return {"f1_shipped": f1(own.scores(settings.model)), "f1_trained": f1(scores)}
