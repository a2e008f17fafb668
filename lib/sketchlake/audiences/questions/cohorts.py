"""Retention: of the users who were first in an audience in some period, how many come back in each later one."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from sketchlake.audiences.periods import periods_between
from sketchlake.audiences.questions.resolving import Resolved
from sketchlake.sketches import estimate

_SAMPLED_USERS = 200_000  # of the largest day. A cell with 1% of all users then has a standard error of 2% or less.


@dataclass(frozen=True)
class Retention:
    cohort: date  # the period's first day
    after: int  # the number of periods since the first
    users: int
    low: int
    high: int
    exact: bool
    share: float  # of the cohort
    cohort_users: int


def retention(resolved: Resolved, per: str, periods: list[date]) -> list[Retention]:
    """The questions are the audience in each period, and then what counts as coming back in each."""
    starting = resolved.questions[: len(periods)]
    returning = resolved.questions[len(periods) :]
    sampling = resolved.sampling(resolved.questions, covered=len(periods))
    users, evaluator = sampling.under(sampling.limit_for(_SAMPLED_USERS))
    not_yet = len(periods)
    cohorts = np.full(len(users.hashes), not_yet, np.uint16)
    back = []
    for number, (start, again) in enumerate(zip(starting, returning, strict=True)):
        members = evaluator.members(*start)
        np.putmask(cohorts, members & (cohorts == not_yet), number)
        have_returned = members if again == start else evaluator.members(*again)
        back.append(np.bincount(cohorts.compress(have_returned), minlength=not_yet + 1).tolist())
    rows = []
    for first, size in enumerate(np.bincount(cohorts, minlength=not_yet)[:not_yet].tolist()):
        cohort_users = estimate.from_sample(size, users.theta).rounded().users
        for later in range(first, len(periods)) if size else ():
            seen = back[later][first]
            count = resolved.rounded(estimate.from_sample(seen, users.theta))
            after = periods_between(per, periods[first], periods[later])
            rows.append(Retention(periods[first], after, *count, seen / size, cohort_users))
    return rows
