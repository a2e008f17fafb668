"""What sets an audience apart, from a panel: one sample of the users, with the segments that each is in."""

import itertools
from dataclasses import dataclass
from datetime import date

import numpy as np

from sketchlake.audiences.algebra import Sketches
from sketchlake.audiences.expression import ALL, Expression, Term, evaluate, terms
from sketchlake.audiences.store import SketchStore
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import FULL_THETA

PROFILED = 20_000  # the largest segments
_PANEL_USERS, _LEAST_SHARE, _LEAST_LIFT = 500_000, 0.01, 1.05
_HELD_HASHES = 8_000_000


@dataclass(frozen=True)
class Trait:
    segment: str
    dimension: str
    value: str
    users: int  # of the audience, in the segment
    share: float  # of the audience
    lift: float  # over the segment's share of all users
    exact: bool


class Panel:
    def __init__(self, store: SketchStore, days: list[date], segments: list[Term]) -> None:
        from sketchlake.sketches.formats import read_samples  # these import Numba, which `count` does without
        from sketchlake.sketches.keys import find, owners

        everyone = [store.sketches(day, [ALL])[ALL].sample for day in days]
        self._theta = min(day.theta for day in everyone)
        self._users = estimate.unite([day.under(self._theta) for day in everyone])
        if len(self._users) > _PANEL_USERS:
            self._theta, self._users = int(self._users[_PANEL_USERS]), self._users[:_PANEL_USERS]
        self._segments = [term for term in segments if term != ALL]
        # A membership is a segment's place in the high half, and a user's in the low.
        memberships, places, hashes, waiting = np.empty(0, np.int64), [], [], 0
        for rows in itertools.chain(store.select(days, self._segments, ["theta"]), [None]):
            if rows is not None:
                offsets, own, _ = read_samples(rows["theta"], self._theta)
                places.append(rows["place"].to_numpy().astype(np.int64)[owners(offsets)] << 32)
                hashes.append(own)
                waiting += len(own)
            if hashes and (rows is None or waiting > max(_HELD_HASHES, len(memberships))):
                found = np.concatenate(places) | find(self._users, np.concatenate(hashes))
                memberships, places, hashes, waiting = estimate.unite([memberships, found]), [], [], 0
        self._members = memberships.astype(np.int32)
        self._ends = memberships.searchsorted(np.arange(len(self._segments) + 1) << 32)

    def _in_each(self, is_counted: np.ndarray) -> np.ndarray:
        return np.diff(np.append(0, np.cumsum(is_counted.take(self._members, mode="clip"), dtype=np.int32))[self._ends])

    def profile(self, expression: Expression, sketches: Sketches, limit: int) -> list[Trait]:
        """By the least lift that chance leaves likely, so that a few users make no trait. For everyone, by share."""
        theta = min([self._theta, *(sketch.sample.theta for own in sketches.values() for sketch in own)])
        is_sampled = self._users < theta

        def is_member(term: Term) -> np.ndarray:
            return (
                is_sampled
                if term == ALL
                else estimate.contains([each.sample.under(theta) for each in sketches[term]], self._users)
            )

        in_audience = evaluate(expression, is_member) & is_sampled
        size, both = int(in_audience.sum()), self._in_each(in_audience)
        in_each, panel = self._in_each(is_sampled), max(is_sampled.sum(), 1)
        base, share = in_each / panel, both / max(size, 1)
        least = estimate.share_interval(both, np.full(len(both), max(size, 1)), np.zeros(len(both)))[0]
        most = estimate.share_interval(in_each, np.full(len(both), panel), np.zeros(len(both)))[1]
        is_everyone, own = size == is_sampled.sum(), set(terms(expression))
        merit = share if is_everyone else least / most * (share > _LEAST_LIFT * base) * (share >= _LEAST_SHARE)
        best = [row for row in np.argsort(-merit, kind="stable") if merit[row] > 0 and self._segments[row] not in own]
        users = np.round(both * (FULL_THETA / theta)).astype(np.int64)
        lift, traits = share / np.maximum(base, 1e-12), []
        for row in best[:limit]:
            term, measures = self._segments[row], (int(users[row]), float(share[row]), float(lift[row]))
            traits.append(Trait(str(term), term.dimension, term.value, *measures, theta == FULL_THETA))
        return traits
