"""Trains a model on labelled pairs. `fit` makes a new model, and `adapt` adds trees to an existing one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.merchants.matching.features import FEATURES, OF_MATCHES, OF_PARTS, by_name
from sketchlake.merchants.matching.model import (
    CONTEXT,
    PLAUSIBLE,
    SETTINGS,
    TWO_SOURCES,
    Model,
    context_of,
    settings_of,
)
from sketchlake.merchants.matching.trees import Trees, fit_trees
from sketchlake.merchants.parsing.trades import HOLDS_OTHERS

_SURE = 2.0  # A model is sure of a pair if the logit is at least this far from 0.
UNLABELLED = -1  # such a pair can still be a rival

_FIRST_ROUNDS = 80
_SETTING_ROUNDS = 70
_SECOND_ROUNDS = 50
_PART_ROUNDS = 60
_ADAPTING_ROUNDS = 60


@dataclass(frozen=True)
class Examples:
    """The candidate pairs of one input."""

    features: Array
    labels: Array
    keys: tuple[Array, Array]
    sources: tuple[Array, Array]
    is_unique: Array  # whether each source is `unique`
    weight: float = 1
    part_labels: Array | None = None  # whether the supposed host really contains the other record

    def where(self, rows: Array) -> "Examples":
        return replace(
            self,
            features=self.features[rows],
            labels=self.labels[rows],
            keys=(self.keys[0][rows], self.keys[1][rows]),
            sources=(self.sources[0][rows], self.sources[1][rows]),
            part_labels=None if self.part_labels is None else self.part_labels[rows],
        )

    def scored(self, model: Model) -> tuple[Array, pa.RecordBatch]:
        """Returns which pairs are plausible, and those pairs with the columns of SCORED."""
        is_plausible = model.logits(self.features) > PLAUSIBLE
        a, b = (keys[is_plausible] for keys in self.keys)
        return is_plausible, model.scored(self.features[is_plausible], a, b)

    def context(self, model: Model) -> tuple[Array, Array]:
        """Which pairs are plausible, and their context."""
        is_plausible, scored = self.scored(model)
        a, b = (sources[is_plausible] for sources in self.sources)
        return is_plausible, context_of(scored, a, b, self.is_unique)


def _labelled(parts: Sequence[tuple[Array, Array, float]]) -> tuple[Array, Array, Array]:
    inputs, labels = (np.concatenate([part[place] for part in parts]) for place in range(2))
    weights = np.concatenate([np.full(len(own), weight) for _, own, weight in parts])
    return inputs[labels != UNLABELLED], labels[labels != UNLABELLED], weights[labels != UNLABELLED]


def _fit_on(inputs: dict[str, int], features: Array, labels: Array, weights: Array, base: Array, rounds: int) -> Trees:
    """Trees that look only at these inputs."""
    columns = np.array([FEATURES.index(name) for name in inputs])
    trees = fit_trees(features[:, columns], labels, weights, list(inputs.values()), base, rounds)
    return replace(trees, columns=(2 * columns[trees.columns // 2] + trees.columns % 2).astype(np.uint8))


def _fit_parts(sets: Sequence[Examples]) -> Trees | None:
    labelled = [(each.features, each.part_labels, each.weight) for each in sets if each.part_labels is not None]
    if not labelled:
        return None
    features, labels, weights = _labelled(labelled)
    rows = by_name(features)["host_size"] >= HOLDS_OTHERS
    return _fit_on(OF_PARTS, features[rows], labels[rows], weights[rows], np.zeros(rows.sum()), _PART_ROUNDS)


def fit(sets: Sequence[Examples]) -> Model:
    features, labels, weights = _labelled([(each.features, each.labels, each.weight) for each in sets])
    first = _fit_on(OF_MATCHES, features, labels, weights, np.zeros(len(labels)), _FIRST_ROUNDS)
    logits = first.logits(features)
    settings = settings_of(features)
    by_setting = tuple(
        _fit_on(OF_MATCHES, features[rows], labels[rows], weights[rows], logits[rows], _SETTING_ROUNDS)
        for rows in (settings == setting for setting in range(len(SETTINGS)))
    )
    contexts = [(each, *each.context(Model(first, by_setting=by_setting))) for each in sets]
    context, labels, weights = _labelled([(rows, each.labels[kept], each.weight) for each, kept, rows in contexts])
    options = {"feature_fraction": 1, "min_data_in_leaf": 40}
    ways = list(CONTEXT.values())
    rows = context[:, TWO_SOURCES] > 0
    second = fit_trees(context[rows], labels[rows], weights[rows], ways, context[rows, 0], _SECOND_ROUNDS, **options)
    return Model(first, second, _fit_parts(sets), by_setting)


def adapt(base: Model, own: Examples) -> Model:
    """Adds trees that correct the first step of `base`.

    A few labels must not undo what `base` has learned. So each unlabelled pair that `base` is sure of is used too, with
    the answer of `base` as its label. Together these pairs weigh at most as much as the labelled pairs.
    """
    assert base.first
    is_plausible, context = own.context(base)
    logits = base.logits(own.features)
    logits[is_plausible] += base.rival_logits(context)  # The new trees need not correct what the second step corrects.
    is_labelled = own.labels != UNLABELLED
    is_anchor = ~is_labelled & (np.abs(logits) >= _SURE)
    labels = np.where(is_labelled, own.labels, logits > 0)
    weights = np.where(is_labelled, 1, min(1, is_labelled.sum() / max(is_anchor.sum(), 1)))
    rows = is_labelled | is_anchor
    more = _fit_on(OF_MATCHES, own.features[rows], labels[rows], weights[rows], logits[rows], _ADAPTING_ROUNDS)
    return replace(base, first=base.first + more)
