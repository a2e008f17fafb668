"""A logistic regression that separates an audience's members from other users by the segments that they are in.

The more segments a user has, the less each one counts. The number of segments is also a separate feature. Without
these two steps, the most active users would look similar to every audience.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.arrays.keys import find

MOST_SEGMENTS = 200_000
_ACTIVITY_LEVELS = 48
_SCALING = 0.25
_INVERSE_PENALTY = 0.7
_MOST_STEPS = 200
_TOLERANCE = 0.003  # The fit ends when no weight would move by more than this share of its standard error.
# Sums of multiples of this step are exact. So a score does not depend on the order in which a user's segments arrive.
_WEIGHT_STEP = 2.0**-36


@dataclass(frozen=True)
class Evidence:
    matrix: sparse.csr_array  # It has a row for each user, and a 1 in the column of each of the user's segments.
    segments: Array  # the key of each column

    @functools.cached_property
    def sizes(self) -> Array:
        """The number of each user's segments."""
        return self.matrix @ np.ones(len(self.segments))

    def totals(self, amounts: Array) -> Array:
        """For each segment, the sum of its users' amounts."""
        return self.matrix.T @ amounts.astype(np.float64, copy=False)


@dataclass(frozen=True)
class Model:
    segments: Array
    weights: Array  # One weight for each segment, then one for each level of activity, and last the intercept.

    def scores(self, evidence: Evidence) -> Array:
        """Return each user's probability of being a member."""
        return 1 / (1 + np.exp(-_Features(evidence, self.segments).log_odds(self.weights)))


class _Features:
    """Multiplies by the matrix of the users' features, which would take longer to build than to use."""

    def __init__(self, evidence: Evidence, segments: Array) -> None:
        self._evidence = evidence
        self._places = find(segments, evidence.segments)
        self._segment_count = len(segments)
        self._scales = np.maximum(evidence.sizes, 1) ** -_SCALING
        self._levels = np.minimum(3 * np.log2(evidence.sizes + 1), _ACTIVITY_LEVELS - 1).astype(np.int64)

    def log_odds(self, weights: Array) -> Array:
        own_weights = np.where(self._places >= 0, weights[self._places], 0)
        of_segments = self._evidence.matrix @ (np.rint(own_weights / _WEIGHT_STEP) * _WEIGHT_STEP)
        return self._scales * of_segments + weights[self._segment_count :].take(self._levels) + weights[-1]

    def totals(self, amounts: Array, power: int = 1) -> Array:
        """For each weight, the sum over the users of their amount times a power of their feature."""
        is_known = self._places >= 0
        of_segments = np.zeros(self._segment_count)
        of_segments[self._places[is_known]] = self._evidence.totals(amounts * self._scales**power)[is_known]
        return np.concatenate([of_segments, np.bincount(self._levels, amounts, _ACTIVITY_LEVELS), [amounts.sum()]])


def fit(evidence: Evidence, is_member: Mask, is_held_out: Mask, log_odds_shift: float) -> tuple[Model, Array]:
    """Fit on the users that have a segment. The shift corrects for sampling members and others at different rates.

    It also returns the scores that the held-out users get from a model that was fitted without them.
    """
    is_used = evidence.sizes > 0
    users = evidence.totals(is_used)
    most_common = np.lexsort([evidence.segments, -users])[:MOST_SEGMENTS]
    segments = np.sort(evidence.segments[most_common[users[most_common] > 1]])
    features = _Features(evidence, segments)
    weights = np.zeros(len(segments) + _ACTIVITY_LEVELS + 1)
    weights[-1] = np.log(np.sum(is_member & is_used) / np.sum(~is_member & is_used))
    weights = _best_weights(features, is_member, is_used & ~is_held_out, weights)
    held_out_scores = features.log_odds(weights)[is_held_out]
    weights = _best_weights(features, is_member, is_used, weights)
    weights[-1] += log_odds_shift
    return Model(segments, weights), held_out_scores


def _best_weights(features: _Features, is_member: Mask, is_used: Mask, start: Array) -> Array:
    """Minimise the log loss of the used users, plus a penalty on the squares of all weights but the intercept.

    Some segments have thousands of times more users than others. So the search measures each weight in units of its
    standard error, and then needs far fewer steps.
    """
    from scipy.optimize import minimize  # This is slow to import, and tasks do not need it.

    penalties = np.append(np.full(len(start) - 1, 1 / _INVERSE_PENALTY), 0)
    share = is_member[is_used].mean()
    units = (features.totals(is_used * share * (1 - share), power=2) + penalties) ** -0.5
    signs = np.where(is_member, -1.0, 1.0)

    def loss_and_slopes(scaled: Array) -> tuple[float, Array]:
        weights = scaled * units
        wrong_odds = signs * features.log_odds(weights)
        losses = (np.maximum(wrong_odds, 0) + np.log1p(np.exp(-np.abs(wrong_odds)))) * is_used
        loss = losses.sum() + np.sum(penalties * weights**2) / 2
        errors = -np.expm1(-losses)
        return loss, (features.totals(signs * errors) + penalties * weights) * units

    options = {"maxiter": _MOST_STEPS, "gtol": _TOLERANCE, "ftol": 0, "maxcor": 30}
    return minimize(loss_and_slopes, start / units, jac=True, method="L-BFGS-B", options=options).x * units


def lift(scores: Array, is_member: Mask, share: float) -> float:
    """Return how many times more often a member gets a top score than another user does.

    A top score is one that only the given share of the other users reach.
    """
    threshold = np.quantile(scores[~is_member], 1 - share, method="lower")
    return float(np.mean(scores[is_member] >= threshold) / np.mean(scores[~is_member] >= threshold))
