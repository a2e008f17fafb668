"""`train`: a model for the user's own labels, which is installed only if it does better on labels it has not seen."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake import storage
from sketchlake.arrays.buffers import Array, as_mask, whole
from sketchlake.arrays.keys import dense_ids, find, is_among, numbers, scramble
from sketchlake.config import Config, required
from sketchlake.errors import UserError
from sketchlake.merchants import decisions
from sketchlake.merchants.batches import changed
from sketchlake.merchants.matching import recall
from sketchlake.merchants.matching.fitting import UNLABELLED, Examples, adapt
from sketchlake.merchants.matching.model import Model
from sketchlake.merchants.matching.recall import pair_keys
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.questions import local
from sketchlake.merchants.questions.catalog import Catalog
from sketchlake.merchants.questions.labels import Labels, quality, read_labels
from sketchlake.merchants.records import described
from sketchlake.merchants.settings import Settings, own_model_path
from sketchlake.merchants.tables import MERCHANT_RECORDS
from sketchlake.warehouse.reader import open_table

_LEAST_PAIRS = 20  # Fewer pairs cannot fill two leaves of a tree.
_FOLDS = 4
_OTHER_RECORDS = 3000  # unlabelled records, whose pairs teach the new trees which scores not to change


def examples(settings: Settings, parser: Parser, records: pa.RecordBatch, labels: Labels, others: int = 0) -> Examples:
    """The candidate pairs of the labelled records and of about `others` more. Complete labels cover all records."""
    is_wanted = labels.is_complete | is_among(np.append(labels.a, labels.b), records["key"])
    is_wanted |= (numbers(records["key"]) & 0xFFFFFF) * len(records) < others << 24
    pairs = recall.candidates(changed(records, fresh=is_wanted), settings.sides(records))
    pairs, features, sources = local.compare(settings, parser, records, pairs)
    found = Examples(features, labels.of(pairs.a, pairs.b), (pairs.a, pairs.b), sources, settings.is_unique)
    return found.where((sources[0] != sources[1]) | ~settings.is_unique[sources[0]])  # the others can only be parts


def train(config: Config, path: str | Path | None, out: str | None) -> dict[str, Any]:
    """Adds trees to the shipped model. It learns from labels and from decisions, and a decision overrides a label."""
    settings = Settings(required(config.merchants, "merchants"), Model.shipped())
    own = _own_examples(config, settings, path)
    counts = {"matches": int((own.labels == 1).sum()), "non_matches": int((own.labels == 0).sum())}
    if sum(counts.values()) < _LEAST_PAIRS:
        raise UserError(
            f"Only {sum(counts.values())} labelled pair(s) are alike enough to be compared, and training needs "
            f"{_LEAST_PAIRS}. Give --labels, or decide more of those that `sketchlake review` lists."
        )
    is_labelled = own.labels != UNLABELLED
    truth = own.labels == 1
    trained = adapt(settings.model, own)
    usual_path = own_model_path(config)
    shipped = _answers(settings, own)
    fitted = _answers(replace(settings, model=trained), own)
    left_out = _left_out(settings, own)
    mended = int((is_labelled & (left_out == truth) & (shipped != truth)).sum())
    broken = int((is_labelled & (shipped == truth) & (left_out != truth)).sum())
    # By chance alone the two counts differ by about the square root of their sum.
    is_better = mended - broken > (mended + broken) ** 0.5
    if storage.exists(usual_path):
        # The model in use may have seen these labels, so it is compared with a new model that has seen them too.
        in_use = _answers(replace(settings, model=Settings.of(config).model), own)
        is_better &= bool((fitted == truth)[is_labelled].sum() >= (in_use == truth)[is_labelled].sum())
    target = storage.absolute(out, Path.cwd()) if out else usual_path
    is_written = is_better or target != usual_path
    if is_written:
        storage.write(target, trained.text().encode())
    figures: dict[str, Any] = {}
    for name, answers in (("shipped", shipped[is_labelled]), ("trained", left_out[is_labelled])):
        right = int((answers & truth[is_labelled]).sum())
        figures[f"accuracy_{name}"] = float((answers == truth[is_labelled]).mean())
        # F1 says nothing of a model that merges none of these pairs, as when all of them came from `review`.
        figures[f"f1_{name}"] = quality(right, int(answers.sum()), counts["matches"])["f1"] if answers.any() else None
    outcome = {
        "mended": mended,
        "broken": broken,
        "is_better": is_better,
        "installed": is_better and target == usual_path,
    }
    return counts | figures | outcome | {"model": target if is_written else None}


def _own_examples(config: Config, settings: Settings, path: str | Path | None) -> Examples:
    keys = np.empty(0, np.int64)
    labels = read_labels(settings, path) if path else Labels(keys, keys, keys > 0, is_complete=False)
    if open_table(config.warehouse, MERCHANT_RECORDS):
        catalog = Catalog(config, settings)
        records = whole(catalog.records.read().sort_by("key"))
        parser = catalog.parser
        records = records.filter(~as_mask(records["is_gone"]))
        # Records of table format 1 must be described again.
        records = described(records, parser) if records["sound"].null_count else records
        labels = _with_decisions(labels, catalog, numbers(records["key"]))
    else:
        records, parser = local.learn_and_describe(settings, local.read_sources(settings))
    labels.check_known(is_among(records["key"], labels.a) & is_among(records["key"], labels.b))
    return examples(settings, parser, records, labels, _OTHER_RECORDS)


def _answers(settings: Settings, own: Examples) -> Array:
    """Whether each pair scores enough to match, after the rules that override any model."""
    is_plausible, scored = own.scored(settings.model)
    answers = np.zeros(len(own.labels), bool)
    scores = settings.resolver.scores(scored, *(sources[is_plausible] for sources in own.sources))
    answers[is_plausible] = scores >= settings.section.match_threshold
    return answers


def _left_out(settings: Settings, own: Examples) -> Array:
    """The answer for each pair from a model that was trained without the pair's label."""
    folds = scramble(pair_keys(*own.keys)) % _FOLDS
    answers = np.zeros(len(own.labels), bool)
    for fold in range(_FOLDS):
        rest = replace(own, labels=np.where(folds == fold, UNLABELLED, own.labels))
        model = adapt(settings.model, rest) if (rest.labels != UNLABELLED).sum() > 1 else settings.model
        answers[folds == fold] = _answers(replace(settings, model=model), own)[folds == fold]
    return answers


def _with_decisions(labels: Labels, catalog: Catalog, keys: Array) -> Labels:
    standing = decisions.in_force(catalog.config.warehouse).by_pair.values()
    lineages = catalog.registered(keys, "lineage")
    firsts = dense_ids(lineages)[1]
    ends = np.array([(each.lineage_a, each.lineage_b) for each in standing], np.int64).reshape(-1, 2)
    rows = find(lineages[firsts], ends.ravel()).reshape(-1, 2)
    is_current = (rows >= 0).all(1)
    decided_a, decided_b = keys[firsts[rows[is_current]]].T
    is_bound = np.array([each.action == "bind" for each in standing], bool)[is_current]
    a = np.append(decided_a, labels.a)
    b = np.append(decided_b, labels.b)
    is_match = np.append(is_bound, labels.is_match)
    once = dense_ids(pair_keys(a, b))[1]
    return Labels(a[once], b[once], is_match[once], labels.is_complete)
