"""How evidence and popularity become a list."""

import math
from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.recommendations.histories import Evidence, Reach

_DAMPED_SHARE = 1e-3  # Damping has little effect on an item with a smaller share of the popularity.


class Ranking(NamedTuple):
    reach: Reach
    half_life: float = math.inf  # of an event's weight, in hours
    prior: float = 3  # In each list, popularity weighs as much as this many pairs.
    damping: float = 0  # how much less a pair counts if its other item is popular

    def __str__(self) -> str:
        steps = self.reach.steps
        pairs = f"items up to {steps} steps apart in a user's history" if steps else "all the items of a user"
        if math.isinf(self.half_life):
            return f"{pairs}, however old"
        age = f"{self.half_life:.0f} hour(s)" if self.half_life < 48 else f"{self.half_life / 24:.0f} days"
        return f"{pairs}, with a half-life of {age}"

    def described(self) -> dict[str, float | None]:
        """The settings as they are stored in `runs`."""
        hours = None if math.isinf(self.half_life) else self.half_life
        return self.reach._asdict() | {"half_life_hours": hours, "prior": self.prior, "damping": self.damping}

    def scores(self, asked: Array, evidence: Evidence, popularity: Array) -> Array:
        """About the chance of each other item, given the item. `popularity` is each item's share. -1 marks a gap."""
        shares = popularity[evidence.others]
        weights = evidence.weights * (1 + shares / _DAMPED_SHARE) ** -self.damping
        # Damping only moves weight between the items, so that a score can still be compared with popularity.
        damped = np.maximum(weights.sum(axis=1), np.finfo(float).tiny)
        weights *= (evidence.weights.sum(axis=1) / damped)[:, None]
        scores = (weights + self.prior * shares) / (evidence.totals[:, None] + self.prior)
        scores[(evidence.others < 0) | (evidence.others == asked[:, None])] = -1
        return scores
