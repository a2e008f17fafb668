"""A logistic regression that separates an audience's members from other users by the segments that they are in.

The more segments a user has, the less each one counts. The number of segments is also a separate feature. Without
these two steps, the most active users would look similar to every audience.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.arrays.keys import find

MOST_SEGMENTS = 200_000
_ACTIVITY_LEVELS = 48
_SCALING = 0.25
_INVERSE_PENALTY = 0.7


class Visits(NamedTuple):
    """The distinct pairs of a user and a segment. A user is a row number, and a segment is the hash of its name."""

    users: Array
    segments: Array
    user_count: int


@dataclass(frozen=True)
class Model:
    segments: Array
    weights: Array  # One weight for each segment, followed by one for each level of activity.
    intercept: float

    def scores(self, visits: Visits) -> Array:
        """Return each user's probability of being a member."""
        return 1 / (1 + np.exp(-(_features(visits, self.segments) @ self.weights + self.intercept)))


def _features(visits: Visits, segments: Array) -> Any:
    sizes = np.bincount(visits.users, minlength=visits.user_count)
    columns = find(segments, visits.segments)
    users = visits.users[columns >= 0]
    levels = len(segments) + np.minimum(3 * np.log2(sizes + 1), _ACTIVITY_LEVELS - 1).astype(np.int64)
    values = np.concatenate([(np.maximum(sizes, 1) ** -_SCALING)[users], np.ones(len(sizes))])
    cells = np.concatenate([users, np.arange(len(sizes))]), np.concatenate([columns[columns >= 0], levels])
    return sparse.csr_array((values, cells), shape=(len(sizes), len(segments) + _ACTIVITY_LEVELS))


def fit(
    visits: Visits, is_member: Mask, is_used: Mask, is_held_out: Mask, log_odds_shift: float
) -> tuple[Model, Array]:
    """Fit on the users that `is_used` marks. The shift corrects for sampling members and others at different rates.

    It also returns the scores that the held-out users get from a model that was fitted without them.
    """
    from sklearn.exceptions import ConvergenceWarning  # This is slow to import, and tasks do not need it.
    from sklearn.linear_model import LogisticRegression

    segments, users = np.unique(visits.segments[is_used[visits.users]], return_counts=True)
    most_common = np.argsort(-users, kind="stable")[:MOST_SEGMENTS]
    segments = np.sort(segments[most_common[users[most_common] > 1]])
    features = _features(visits, segments)
    # The second fit starts from the weights of the first, and so needs fewer steps.
    regression = LogisticRegression(C=_INVERSE_PENALTY, max_iter=200, tol=1e-6, warm_start=True)
    # The ranking of the users becomes stable long before the weights converge.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        regression.fit(features[is_used & ~is_held_out], is_member[is_used & ~is_held_out])
        held_out_scores = regression.decision_function(features[is_held_out])
        regression.fit(features[is_used], is_member[is_used])
    return Model(segments, regression.coef_[0], float(regression.intercept_[0]) + log_odds_shift), held_out_scores


def lift(scores: Array, is_member: Mask, share: float) -> float:
    """Return how many times more often a member gets a top score than another user does.

    A top score is one that only the given share of the other users reach.
    """
    threshold = np.quantile(scores[~is_member], 1 - share, method="lower")
    return float(np.mean(scores[is_member] >= threshold) / np.mean(scores[~is_member] >= threshold))
