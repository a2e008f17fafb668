"""What sets an audience apart, from a panel: one sample of the users, with the segments that each is in."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.audiences.expression import ALL, Term
from sketchlake.audiences.store import SketchStore
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import FULL_THETA, Sample
from sketchlake.sketches.hash_index import HashIndex

PROFILED = 20_000  # the largest segments
_PANEL_USERS, _LEAST_SHARE, _LEAST_LIFT = 500_000, 0.01, 1.05
_HELD_HASHES, _MANY_SKETCHES = 8_000_000, 200_000


@dataclass(frozen=True)
class Trait:
    segment: str
    dimension: str
    value: str
    users: int  # of the audience, in the segment
    share: float  # of the audience
    lift: float  # over the segment's share of all users
    exact: bool


class Shared(NamedTuple):
    """Counts of the users whose hashes are under `theta`. The arrays have one for each of the panel's segments."""

    theta: int
    everyone: int
    audience: int
    in_each: np.ndarray
    both: np.ndarray


class Panel:
    def __init__(self, store: SketchStore, days: list[date], segments: list[Term]) -> None:
        everyone = [store.sketches(day, [ALL])[ALL].sample for day in days]
        self._uncovered = sum((Counter(store.day(day).uncovered) for day in days), Counter())
        self._theta = min(day.theta for day in everyone)
        self._users = estimate.unite([day.under(self._theta) for day in everyone])
        if len(self._users) > _PANEL_USERS:
            self._theta, self._users = int(self._users[_PANEL_USERS]), self._users[:_PANEL_USERS]
        self.segments = [term for term in segments if term != ALL]
        memberships, waiting = np.empty(0, np.int64), []
        is_many = min(sum(file.rows for file in store.files(days)), len(days) * len(segments)) > _MANY_SKETCHES
        for rows in store.select(days, self.segments, ["theta"]):
            waiting.append(self._memberships(rows, is_many))
            if sum(map(len, waiting)) > max(_HELD_HASHES, len(memberships)):
                memberships, waiting = estimate.unite([memberships, *waiting]), []
        memberships = estimate.unite([memberships, *waiting])
        self._members = memberships.astype(np.int32)
        self._ends = memberships.searchsorted(np.arange(len(self.segments) + 1) << 32)

    def _memberships(self, rows: pa.RecordBatch, is_many: bool) -> np.ndarray:
        """Each is a segment's place in its high half, and a user's in its low."""
        if is_many:
            from sketchlake.sketches.formats import read_samples  # Numba takes a second to load

            offsets, hashes, _ = read_samples(rows["theta"], self._theta)
            sizes = np.diff(offsets)
        else:
            samples = [Sample.read(stored).under(self._theta) for stored in rows["theta"].to_pylist()]
            sizes = np.array(list(map(len, samples)), np.int64)
            hashes = np.concatenate([np.empty(0, np.int64), *samples])
        return np.repeat(rows["place"].to_numpy().astype(np.int64) << 32, sizes) | self._users.searchsorted(hashes)

    def _in_each(self, is_counted: np.ndarray) -> np.ndarray:
        return np.diff(np.append(0, np.cumsum(is_counted.take(self._members, mode="clip"), dtype=np.int32))[self._ends])

    def missed_events(self, segment: int) -> int:
        """Those that were added while its dimension or rule was not in the config."""
        return self._uncovered[self.segments[segment].defined_by]

    def shared(self, members: Sample) -> Shared:
        theta = min(self._theta, members.theta)
        is_sampled = self._users < theta
        in_audience = np.zeros(len(self._users), bool)
        in_audience[HashIndex(self._users).places(members.under(theta))] = True
        in_each = np.diff(self._ends) if theta == self._theta else self._in_each(is_sampled)
        return Shared(theta, int(is_sampled.sum()), int(in_audience.sum()), in_each, self._in_each(in_audience))

    def profile(self, members: Sample, own: set[Term], limit: int) -> list[Trait]:
        """By the least lift that chance leaves likely, so that a few users make no trait. For everyone, by share."""
        theta, everyone, size, in_each, both = self.shared(members)
        panel = max(everyone, 1)
        base, share = in_each / panel, both / max(size, 1)
        least = estimate.share_interval(both, np.full(len(both), max(size, 1)), np.zeros(len(both)))[0]
        most = estimate.share_interval(in_each, np.full(len(both), panel), np.zeros(len(both)))[1]
        is_everyone = size == everyone
        merit = share if is_everyone else least / most * (share > _LEAST_LIFT * base) * (share >= _LEAST_SHARE)
        best = [row for row in np.argsort(-merit, kind="stable") if merit[row] > 0 and self.segments[row] not in own]
        users = np.round(both * (FULL_THETA / theta)).astype(np.int64)
        lift, traits = share / np.maximum(base, 1e-12), []
        for row in best[:limit]:
            term, measures = self.segments[row], (int(users[row]), float(share[row]), float(lift[row]))
            is_exact = theta == FULL_THETA and not self.missed_events(row)
            traits.append(Trait(str(term), term.dimension, term.value, *measures, is_exact))
        return traits
