"""Finds the segments that are typical of an audience. It uses a panel: a sample of users, with their segments."""

import functools
from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.audiences.expression import ALL, Term
from sketchlake.audiences.questions.listing import Listing
from sketchlake.audiences.store import SketchStore
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import FULL_THETA, Sample
from sketchlake.sketches.hash_index import HashIndex

_PANEL_SEGMENTS = 20_000  # the largest ones
_PANEL_USERS = 500_000
_LEAST_SHARE = 0.01
_LEAST_LIFT = 1.05
_HELD_MEMBERSHIPS = 8_000_000
_MANY_SKETCHES = 30_000  # so many take longer to decode one by one than Numba takes to load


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
        is_many = min(sum(file.rows for file in store.files(days)), len(days) * len(largest)) > _MANY_SKETCHES
        memberships = np.empty(0, np.int64)
        waiting = []
        waiting_count = 0
        convert = functools.partial(self._memberships, is_many)
        for found in listing.rows.read(largest["number"].to_numpy(), ["theta"], convert):
            waiting.append(found)
            waiting_count += len(found)
            if waiting_count > max(_HELD_MEMBERSHIPS, len(memberships)):
                memberships = estimate.unite([memberships, *waiting])
                waiting = []
                waiting_count = 0
        memberships = estimate.unite([memberships, *waiting])
        self._members = memberships.astype(np.int32)
        self._ends = memberships.searchsorted(np.arange(len(self.segments) + 1) << 32)

    def _memberships(self, is_many: bool, places: np.ndarray, rows: pa.RecordBatch) -> np.ndarray:
        """Each number has a segment's place in its high 32 bits, and a user's place in its low 32 bits."""
        if is_many:
            from sketchlake.sketches.formats import read_samples

            offsets, hashes, _ = read_samples(rows["theta"], self._theta)
            sizes = np.diff(offsets)
        else:
            samples = [Sample.read(stored).under(self._theta) for stored in rows["theta"].to_pylist()]
            sizes = np.array(list(map(len, samples)), np.int64)
            hashes = np.concatenate([np.empty(0, np.int64), *samples])
        users, is_found = self._index.match_unsorted(hashes)
        return np.repeat(places.astype(np.int64) << 32, sizes)[is_found] | users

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
