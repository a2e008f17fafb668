"""Fits a model to labelled pairs: from nothing, or on top of another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.merchants.matching.features import FEATURES
from sketchlake.merchants.matching.model import CONTEXT, PLAUSIBLE, Model, context_of
from sketchlake.merchants.matching.trees import fit_trees

UNLABELLED = -1  # such a pair can still be a rival

_FIRST_ROUNDS, _SECOND_ROUNDS, _ADAPTING_ROUNDS = 150, 50, 60


@dataclass(frozen=True)
class Examples:
    """The candidate pairs of one input."""

    features: Array
    labels: Array
    keys: tuple[Array, Array]
    sources: tuple[Array, Array]
    is_unique: Array  # of each source
    weight: float = 1

    def context(self, model: Model) -> tuple[Array, Array]:
        """Which pairs are plausible, and their context."""
        is_plausible = model.logits(self.features) > PLAUSIBLE
        a, b = (each[is_plausible] for each in self.sources)
        return is_plausible, context_of(model.scored(self.features, *self.keys), a, b, self.is_unique)

    def scores(self, model: Model) -> Array:
        scores, (is_plausible, context) = np.zeros(len(self.labels)), self.context(model)
        scores[is_plausible] = model.scores(context)
        return scores


def _labelled(parts: Sequence[tuple[Array, Array, float]]) -> tuple[Array, Array, Array]:
    inputs, labels = (np.concatenate([part[place] for part in parts]) for place in range(2))
    weights = np.concatenate([np.full(len(own), weight) for _, own, weight in parts])
    return inputs[labels != UNLABELLED], labels[labels != UNLABELLED], weights[labels != UNLABELLED]


def fit(sets: Sequence[Examples]) -> Model:
    features, labels, weights = _labelled([(each.features, each.labels, each.weight) for each in sets])
    first = fit_trees(features, labels, weights, list(FEATURES.values()), np.zeros(len(labels)), _FIRST_ROUNDS)
    contexts = [(each, *each.context(Model(first))) for each in sets]
    context, labels, weights = _labelled([(rows, each.labels[kept], each.weight) for each, kept, rows in contexts])
    options = {"feature_fraction": 1, "min_data_in_leaf": 40}
    ways = list(CONTEXT.values())
    return Model(first, fit_trees(context, labels, weights, ways, context[:, 0], _SECOND_ROUNDS, **options))


def adapt(base: Model, own: Examples) -> Model:
    """Trees that correct the base's first step, so that a few labels cannot unlearn what it knows."""
    assert base.first
    is_plausible, context = own.context(base)
    logits = base.logits(own.features)
    logits[is_plausible] += base.second.logits(context) if base.second else 0  # what rivals explain needs no mending
    features, labels, weights = _labelled([(own.features, own.labels, own.weight)])
    known = logits[own.labels != UNLABELLED]
    ways = list(FEATURES.values())
    return Model(base.first + fit_trees(features, labels, weights, ways, known, _ADAPTING_ROUNDS), base.second)
