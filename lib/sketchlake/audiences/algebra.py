"""The size of an expression's audience, from its terms' sketches.

Every sketch keeps all its users whose hashes are under a bound, which is called theta. The users under the lowest theta
are a random sample, and for each of them every sketch tells whether it has that user. The expression is evaluated on
this sample. The cover is a set of leaves whose users include every possible member, so only those users are tested.
"""

import functools
from collections.abc import Callable, Sequence
from datetime import date

import numpy as np

from sketchlake.arrays.buffers import Mask
from sketchlake.audiences.evaluation import Days, Evaluator, Needs, Question, cover
from sketchlake.audiences.expression import ALL, During, Event, Expression, IdList, Leaf, Or, operands_of
from sketchlake.audiences.store import Sketch
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import FULL_THETA, Estimate, Sample
from sketchlake.sketches.hash_index import HashIndex

Sketches = Callable[[Leaf, Sequence[date]], list[Sketch]]

# Samples can hold millions of hashes. The smallest hashes are enough if they have this many members,
# because the standard error is then 0.7%.
_ENOUGH_MEMBERS = 20_000
FEW_RANGES = 4  # a term that is needed over more ranges than this is looked up day by day


class Sampling:
    """The sampled users that some questions are about."""

    def __init__(
        self, questions: Sequence[Question], days: Sequence[date], sketches: Sketches, covered: int | None = None
    ) -> None:
        """If `covered` is given, the sample needs only the members of that many questions, from the first."""
        self._days = days
        self._sketches = sketches
        self._needs = needs = Needs(questions, days)
        self._of_leaf = functools.cache(self._all_sketches)
        expressions = dict.fromkeys(question.expression for question in questions[:covered])
        self._cover = list(dict.fromkeys(leaf for each in expressions for leaf in cover(each, self._weight)))
        self._cover_days = {day for leaf in self._cover for day in needs.days(leaf)}
        self.covering = [sketch for leaf in self._cover for sketch in self._of_leaf(leaf)]
        limiting = [
            leaf for leaf, asked in needs.asked.items() if not all(self._is_implied(leaf, each) for each in asked)
        ]
        others = [sketch for leaf in limiting for sketch in self._of_leaf(leaf)]
        self.theta = min((sketch.sample.theta for sketch in self.covering + others), default=FULL_THETA)

    def _all_sketches(self, leaf: Leaf) -> list[Sketch]:
        asked = self._needs.asked.get(leaf, set())
        ranges = sorted(asked) if len(asked) <= FEW_RANGES else [tuple(self._needs.days(leaf))]
        return list({id(sketch): sketch for days in ranges for sketch in self._sketches(leaf, days)}.values())

    def _weight(self, leaf: Leaf) -> float:
        if leaf == ALL:
            return np.inf
        return sum(sketch.sample.users for sketch in self._of_leaf(leaf))

    def _is_implied(self, leaf: Leaf, days: Days) -> bool:
        """Whether every user of the cover has the leaf. Such a leaf is not looked up, and its theta sets no limit."""
        if not self._cover_days.issubset(days) or (isinstance(leaf, Event) and leaf.times > 1):
            return False
        return self._cover == [leaf] or (leaf == ALL and not any(isinstance(each, IdList) for each in self._cover))

    def under(self, limit: int) -> tuple[Sample, Evaluator]:
        """The users whose hashes are under the limit, and an evaluator for them. The limit is at most `theta`."""
        users = Sample(estimate.unite([sketch.sample.under(limit) for sketch in self.covering]), limit)
        return users, Evaluator(_SampledUsers(users, self._sketches, self._is_implied), self._days)

    def limit_for(self, users: int) -> int:
        """The limit under which the largest sketch of the cover has about this many users."""
        return _first_limit(self.covering, self.theta, users)

    def size(self, question: Question) -> Estimate:
        """The size of the audience. The sampling must have been made for this question alone."""
        if _is_union(question.expression):
            return union_size(self.covering)
        limit = self.limit_for(_ENOUGH_MEMBERS)
        while True:
            members = int(np.count_nonzero(self.under(limit)[1].members(*question)))
            if members >= _ENOUGH_MEMBERS or limit == self.theta:
                break
            limit = min(self.theta, limit * _ENOUGH_MEMBERS * 5 // (4 * members + 1))
        sampled = estimate.from_sample(members, limit)
        return sampled if sampled.is_exact else sampled.capped(union_size(self.covering))

    def members(self, question: Question) -> Sample:
        users, evaluator = self.under(self.theta)
        return Sample(users.hashes[evaluator.members(*question)], self.theta)


class _SampledUsers:
    def __init__(self, users: Sample, sketches: Sketches, is_implied: Callable[[Leaf, Days], bool]) -> None:
        self._index = HashIndex(users.hashes)
        self._limit = users.theta
        self._sketches = sketches
        self._is_implied = is_implied
        self._remembered = functools.lru_cache(64)(self._look_up)  # steps and periods often name the same term

    def __len__(self) -> int:
        return len(self._index)

    def have(self, leaf: Leaf, days: Days) -> Mask:
        return self._remembered(leaf, days)

    def _look_up(self, leaf: Leaf, days: Days) -> Mask:
        if self._is_implied(leaf, days):
            return np.ones(len(self), bool)
        sketches = self._sketches(leaf, days)
        if isinstance(leaf, Event) and leaf.times > 1:
            events = np.zeros(len(self), np.int64)
            for sketch in sketches:
                places, found = self._index.match(hashes := sketch.sample.under(self._limit))
                events[places] += sketch.events[: len(hashes)][found]
            return events >= leaf.times
        has = np.zeros(len(self), bool)
        samples = [sketch.sample.under(self._limit) for sketch in sketches]
        is_many = len(samples) > 8 and sum(map(len, samples)) < 8 * len(self)
        for hashes in [estimate.unite(samples)] if is_many else samples:
            has[self._index.places(hashes)] = True
        return has


def union_size(sketches: Sequence[Sketch]) -> Estimate:
    limit = min((sketch.sample.theta for sketch in sketches), default=FULL_THETA)
    if len(sketches) > 1:
        limit = _first_limit(sketches, limit, _ENOUGH_MEMBERS)
    seen = len(estimate.unite([sketch.sample.under(limit) for sketch in sketches]))
    sampled = estimate.from_sample(seen, limit)
    is_final = sampled.is_exact or not all(sketch.hll for sketch in sketches)
    return sampled if is_final else estimate.sharpen(sampled, (sketch.hll for sketch in sketches))


def _first_limit(sketches: Sequence[Sketch], theta: int, users: int) -> int:
    """Sketches that hold all their users get no limit, so that their answer stays exact."""
    if theta == FULL_THETA:
        return theta
    return theta * users // max([users, *(len(sketch.sample.under(theta)) for sketch in sketches)])


def _is_union(expression: Expression) -> bool:
    if isinstance(expression, Or | During):
        return all(map(_is_union, operands_of(expression)))
    return expression.times == 1 if isinstance(expression, Event) else isinstance(expression, Leaf)
