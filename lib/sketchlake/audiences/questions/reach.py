"""Reach: how many users some audiences have together, and how many each adds to those before it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sketchlake.audiences.questions.resolving import Resolved
from sketchlake.sketches import estimate

_SAMPLED_USERS = 100_000  # of the largest day of any of the audiences


@dataclass(frozen=True)
class Reach:
    step: int
    expression: str
    users: int  # of this audience and those before it
    low: int
    high: int
    exact: bool
    added: int


def reach(resolved: Resolved, texts: Sequence[str], best: int | None) -> list[Reach]:
    """The audiences are taken in the given order. With `best`, each step takes the one that adds most users."""
    sampling = resolved.sampling(resolved.questions)
    limit = sampling.limit_for(_SAMPLED_USERS)
    while True:
        users, evaluator = sampling.under(limit)
        members = [np.flatnonzero(evaluator.members(*question)) for question in resolved.questions]
        first = max(map(len, members)) if best else len(members[0])
        if limit == sampling.theta or 5 * first >= _SAMPLED_USERS:
            break
        limit = sampling.theta
    is_new = np.ones(len(users.hashes), bool)
    waiting = list(range(len(texts)))
    steps: list[Reach] = []
    while waiting and len(steps) != best:
        chosen = max(waiting, key=lambda each: int(np.count_nonzero(is_new[members[each]]))) if best else waiting[0]
        waiting.remove(chosen)
        is_new[members[chosen]] = False
        count = resolved.rounded(estimate.from_sample(len(is_new) - int(np.count_nonzero(is_new)), limit))
        steps.append(Reach(len(steps) + 1, texts[chosen], *count, count.users - (steps[-1].users if steps else 0)))
    return steps
