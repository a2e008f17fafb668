"""Tells an audience's members from other users by the segments that they are in: a logistic regression.

A user's segments are scaled by how many there are, and that number is a feature of its own. Otherwise the busiest users
would resemble every audience.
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
    """Each distinct pair of a user, by their number, and a segment, by its key."""

    users: Array
    segments: Array
    user_count: int


@dataclass(frozen=True)
class Model:
    segments: Array
    weights: Array  # of the segments, and then of the levels of activity
    intercept: float

    def scores(self, visits: Visits) -> Array:
        """Each user's chance of being a member, among users like those of the log."""
        return 1 / (1 + np.exp(-(_features(visits, self.segments) @ self.weights + self.intercept)))


def _features(visits: Visits, segments: Array) -> Any:
    sizes = np.bincount(visits.users, minlength=visits.user_count)
    columns = find(segments, visits.segments)
    users = visits.users[columns >= 0]
    levels = len(segments) + np.minimum(3 * np.log2(sizes + 1), _ACTIVITY_LEVELS - 1).astype(np.int64)
    values = np.concatenate([sizes[users] ** -_SCALING, np.ones(len(sizes))])
    cells = np.concatenate([users, np.arange(len(sizes))]), np.concatenate([columns[columns >= 0], levels])
    return sparse.csr_array((values, cells), shape=(len(sizes), len(segments) + _ACTIVITY_LEVELS))


def fit(visits: Visits, is_member: Mask, is_used: Mask, log_odds_shift: float) -> Model:
    """On the users who are used. The shift makes good that members and others were sampled at different rates."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and only the driver needs it
    from sklearn.linear_model import LogisticRegression

    segments, users = np.unique(visits.segments[is_used[visits.users]], return_counts=True)
    commonest = np.argsort(-users, kind="stable")[:MOST_SEGMENTS]
    segments = np.sort(segments[commonest[users[commonest] > 1]])
    regression = LogisticRegression(C=_INVERSE_PENALTY, max_iter=200, tol=1e-6)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the order of users settles early
        regression.fit(_features(visits, segments)[is_used], is_member[is_used])
    return Model(segments, regression.coef_[0], float(regression.intercept_[0]) + log_odds_shift)


def lift(scores: Array, is_member: Mask, share: float) -> float:
    """How many times as often members score among the top share of the others as those others do."""
    threshold = np.quantile(scores[~is_member], 1 - share, method="lower")
    return float(np.mean(scores[is_member] >= threshold) / np.mean(scores[~is_member] >= threshold))
