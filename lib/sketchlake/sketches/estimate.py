"""Estimates a number of users, with its interval, from stored sketches. docs/methods/estimates.md has the method.

This module must not import Numba, so that `count` starts quickly.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import datasketches
import numpy as np
from numpy.typing import NDArray

FULL_THETA = 2**63 - 1
# An interval extends this many standard errors on each side, which gives 97.5% coverage. All the counts of a site use
# the same sample of users, so their errors are related. With 1.96, many sites would get much less than 95% coverage.
_Z = 2.24

Hashes = NDArray[Any]


class Sample(NamedTuple):
    """A random sample of a set of users: all their hashes that are below `theta`, in sorted order."""

    hashes: Hashes
    theta: int

    @classmethod
    def read(cls, stored: bytes) -> "Sample":
        sketch = datasketches.compact_theta_sketch.deserialize(stored)
        plain = sketch.serialize()  # The uncompressed form ends with the array of hashes.
        return cls(np.frombuffer(plain, np.int64, offset=len(plain) - 8 * sketch.num_retained), sketch.theta64)

    @property
    def users(self) -> float:
        return len(self.hashes) * FULL_THETA / self.theta

    def under(self, theta: int) -> Hashes:
        return self.hashes if theta >= self.theta else self.hashes[: self.hashes.searchsorted(theta)]


class Count(NamedTuple):
    users: int
    low: int
    high: int
    exact: bool


class Estimate(NamedTuple):
    users: float
    low: float
    high: float
    seen: int  # The number of users in the sample. The true number cannot be lower.

    @property
    def is_exact(self) -> bool:
        return self.low == self.high

    def capped(self, superset: "Estimate") -> "Estimate":
        """Limit the estimate to the size of an audience that contains this one."""
        users = max(self.seen, min(self.users, superset.users))
        high = max(self.seen, min(self.high, superset.high))
        if superset.is_exact:
            # Move the low end down with the estimate. Otherwise it could equal the high end, which would look exact.
            return Estimate(users, max(self.seen, self.low - (self.users - users)), high, self.seen)
        return Estimate(users, max(self.seen, min(self.low, superset.low)), high, self.seen)

    def widened(self, users: int) -> "Estimate":
        return self._replace(low=max(0, self.low - users), high=self.high + users)

    def rounded(self) -> Count:
        return Count(round(self.users), math.floor(self.low), math.ceil(self.high), self.is_exact)


def from_sample(seen: int, theta: int) -> Estimate:
    """Every user is sampled with the same known probability, so use the score interval for a binomial's size."""
    if theta >= FULL_THETA:
        return Estimate(seen, seen, seen, seen)
    chance = theta / FULL_THETA
    spread = _Z * math.sqrt(1 - chance) / 2
    low = (math.sqrt(spread**2 + max(seen - 0.5, 0)) - spread) ** 2 / chance
    high = (math.sqrt(spread**2 + seen + 0.5) + spread) ** 2 / chance
    return Estimate(seen / chance, max(low, seen), high, seen)


def share_interval(hits: Hashes, trials: Hashes, chance: Hashes) -> tuple[Hashes, Hashes]:
    """Return the Wilson interval of hits / trials, where each user was sampled with the probability `chance`."""
    share = hits / trials
    spread = _Z**2 * (1 - chance) / trials
    margin = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + sign * margin) / (1 + spread) for sign in (-1, 1))
    return np.clip(low, 0, share), np.clip(high, share, 1)


def relative_margin(seen: Hashes, chance: Hashes) -> Hashes:
    return _Z * np.sqrt((1 - chance) / seen)


def hll_union(hll_sketches: Iterable[bytes]) -> datasketches.hll_union:
    sketches = [datasketches.hll_sketch.deserialize(stored) for stored in hll_sketches]
    union = datasketches.hll_union(sketches[0].lg_config_k)
    for sketch in sketches:
        union.update(sketch)
    return union


def sharpen(sampled: Estimate, hll_sketches: Iterable[bytes]) -> Estimate:
    """Combine the theta and HLL estimates of a union, weighted by the inverse of their variances.

    The two sketches use different bits of the hash, so their errors are independent.
    """
    union = hll_union(hll_sketches)
    users = union.get_estimate()
    hll_variance = (1.04 * users) ** 2 / 2**union.lg_config_k
    sample_variance = ((sampled.high - sampled.low) / (2 * _Z)) ** 2
    weight = sample_variance / (sample_variance + hll_variance)
    users = max(weight * users + (1 - weight) * sampled.users, sampled.seen)
    margin = _Z * math.sqrt(weight * hll_variance)
    return Estimate(users, max(users - margin, sampled.seen), users + margin, sampled.seen)


def unite(sorted_sets: list[Hashes]) -> Hashes:
    if len(sorted_sets) == 1:
        return sorted_sets[0]
    merged = np.concatenate(sorted_sets or [np.empty(0, np.int64)])
    merged.sort()
    is_first = np.ones(len(merged), bool)
    np.not_equal(merged[1:], merged[:-1], out=is_first[1:])
    return merged[is_first]


def contains(sorted_sets: list[Hashes], hashes: Hashes) -> NDArray[np.bool_]:
    """Whether each hash is in any of the sets."""
    sorted_sets = [members for members in sorted_sets if len(members)]
    if (
        2 * len(hashes) * len(sorted_sets) > sum(map(len, sorted_sets)) > 0
    ):  # One union is then faster than many searches.
        sorted_sets = [unite(sorted_sets)]
    flags = np.zeros(len(hashes), bool)
    for members in sorted_sets:
        places = np.flatnonzero(~flags)
        sought = hashes[places]
        flags[places] = members.take(members.searchsorted(sought), mode="clip") == sought
    return flags
