"""Finds the segments that are typical of an audience. It uses a panel: a sample of users, with their segments."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from sketchlake.audiences.expression import ALL, Term
from sketchlake.audiences.questions import memberships
from sketchlake.audiences.questions.listing import Listing
from sketchlake.audiences.store import SketchStore
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import FULL_THETA, Sample
from sketchlake.sketches.hash_index import HashIndex

_PANEL_SEGMENTS = 20_000  # the largest ones
_PANEL_USERS = 500_000
_LEAST_SHARE = 0.01
_LEAST_LIFT = 1.05
# Without compiled code, so many take longer to read than Numba takes to load.
_MANY_SKETCHES = 30_000
_MANY_MEMBERSHIPS = 8_000_000


@dataclass(frozen=True)
class Trait:
    segment: str
    dimension: str
    value: str
    users: int  # the audience's users who are in the segment
    share: float  # of the audience
    lift: float  # `share`, divided by the segment's share of all users
    exact: bool


class Shared(NamedTuple):
    """Counts of the users whose hashes are under `theta`. The arrays have a count for each segment."""

    theta: int
    everyone: int
    audience: int
    in_each: np.ndarray
    both: np.ndarray


def _first_users(samples: list[Sample]) -> Sample:
    """The union of the samples, cut to the panel's size. It sorts only about as many hashes as that needs."""
    theta = min(sample.theta for sample in samples)
    hashes = sum(len(sample.under(theta)) for sample in samples)
    limit = min(theta, theta * 2 * _PANEL_USERS // max(hashes, 1))
    while True:
        users = estimate.unite([sample.under(limit) for sample in samples])
        if len(users) > _PANEL_USERS:
            return Sample(users[:_PANEL_USERS].copy(), int(users[_PANEL_USERS]))
        if limit == theta:
            return Sample(users, theta)
        limit = min(theta, limit * _PANEL_USERS * 11 // (10 * len(users) + 1))


class Panel:
    """The users of segment i are `_members[_ends[i] : _ends[i + 1]]`, as places among the panel's users."""

    def __init__(self, store: SketchStore, days: list[date], listing: Listing) -> None:
        self._uncovered = sum((Counter(store.day(day).uncovered) for day in days), Counter())
        self._users, self._theta = _first_users([store.everyone(day) for day in days])
        self._index = HashIndex(self._users)
        largest = listing.largest(_PANEL_SEGMENTS)
        largest = largest.filter(pc.not_equal(largest["dimension"], ALL.dimension))
        self.segments = list(map(Term, largest["dimension"].to_pylist(), largest["value"].to_pylist()))
        sketches = min(sum(file.rows for file in store.files(days)), len(days) * len(largest))
        expected = largest["users"].to_numpy().sum() * (self._theta / FULL_THETA)
        is_many = sketches > _MANY_SKETCHES or expected > _MANY_MEMBERSHIPS
        read = memberships.read_many if is_many else memberships.read_few
        _, self._ends, self._members = read(listing.rows, largest["number"].to_numpy(), self._index, self._theta)

    def _in_each(self, is_counted: np.ndarray) -> np.ndarray:
        """How many of the counted users each segment has."""
        return np.diff(np.flatnonzero(is_counted.take(self._members)).searchsorted(self._ends))

    def missed_events(self, segment: int) -> int:
        """The events that were added while the segment's dimension or rule was not in the config."""
        return self._uncovered[self.segments[segment].defined_by]

    def shared(self, members: Sample) -> Shared:
        theta = min(self._theta, members.theta)
        is_sampled = self._users < theta
        in_audience = np.zeros(len(self._users), bool)
        in_audience[self._index.places(members.under(theta))] = True
        in_each = np.diff(self._ends) if theta == self._theta else self._in_each(is_sampled)
        return Shared(theta, int(is_sampled.sum()), int(in_audience.sum()), in_each, self._in_each(in_audience))

    def profile(self, members: Sample, own: set[Term], limit: int) -> list[Trait]:
        """Segments are ranked by the low end of their lift's interval, so that a few users cannot make a trait.

        If the audience is everyone, they are ranked by share.
        """
        theta, everyone, size, in_each, both = self.shared(members)
        panel = max(everyone, 1)
        base = in_each / panel
        share = both / max(size, 1)
        least = estimate.share_interval(both, np.full(len(both), max(size, 1)), np.zeros(len(both)))[0]
        most = estimate.share_interval(in_each, np.full(len(both), panel), np.zeros(len(both)))[1]
        is_everyone = size == everyone
        merit = share if is_everyone else least / most * (share > _LEAST_LIFT * base) * (share >= _LEAST_SHARE)
        best = [row for row in np.argsort(-merit, kind="stable") if merit[row] > 0 and self.segments[row] not in own]
        users = np.round(both * (FULL_THETA / theta)).astype(np.int64)
        lift = share / np.maximum(base, 1e-12)
        traits = []
        for row in best[:limit]:
            term = self.segments[row]
            measures = int(users[row]), float(share[row]), float(lift[row])
            is_exact = theta == FULL_THETA and not self.missed_events(row)
            traits.append(Trait(str(term), term.dimension, term.value, *measures, is_exact))
        return traits
