"""Says which users are in an expression. This is the one place that gives the language its meaning.

The users are a sample for `count`, and everyone in the log for `count --exact` and `export`. An evaluation on no users
at all shows which terms are needed on which days.
"""

import functools
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple, Protocol

import numpy as np

from sketchlake.arrays.buffers import Mask
from sketchlake.audiences.expression import (
    ALL,
    And,
    During,
    Event,
    Expression,
    IdList,
    Leaf,
    Like,
    Not,
    OnDays,
    Or,
    Term,
    Then,
    operands_of,
    parts,
)
from sketchlake.days import DayRange
from sketchlake.errors import UserError

Days = tuple[date, ...]
MOST_LOOK_UPS = 200_000
_NEVER = -(10**9) - 10**7  # the ordinal of a day so long ago that no WITHIN includes it


class Question(NamedTuple):
    expression: Expression
    within: DayRange


class Users(Protocol):
    def __len__(self) -> int: ...

    def have(self, leaf: Leaf, days: Days) -> Mask:
        """Which users have the leaf on at least one of these days. The caller must not change the result."""


class Evaluator:
    def __init__(self, users: Users, days: Sequence[date]) -> None:
        """`days` are all the days that have events, in order."""
        self._users = users
        self._days = tuple(days)
        self.ranges: set[DayRange] = set()  # the ranges that DURING has named

    def members(self, expression: Expression, within: DayRange) -> Mask:
        everyone = functools.cache(lambda: self._users.have(ALL, self.named_days(expression, within)))
        return self._members(expression, within, everyone)

    def days_of(self, within: DayRange) -> Days:
        return self._days[bisect_left(self._days, within.start) : bisect_right(self._days, within.end)]

    def named_days(self, expression: Expression, within: DayRange) -> Days:
        """The days of the range and of each DURING. NOT is relative to the users of these days."""
        ranges = {within, *self._named_ranges(expression, within)}
        return tuple(sorted({day for each in ranges for day in self.days_of(each)}))

    def _named_ranges(self, expression: Expression, within: DayRange) -> Iterator[DayRange]:
        if isinstance(expression, During):
            yield (within := self._range(expression, within))
        for operand in operands_of(expression):
            if not isinstance(expression, OnDays | Then):
                yield from self._named_ranges(operand, within)
            elif any(isinstance(part, During) for part in parts(operand)):
                judged, own = self._judged(operand, within)
                yield own
                for day in self.days_of(own):
                    yield from self._named_ranges(judged, DayRange(day, day))

    def _members(self, expression: Expression, within: DayRange, everyone: Callable[[], Mask]) -> Mask:
        def inner(operand: Expression) -> Mask:
            return self._members(operand, within, everyone)

        match expression:
            case Term() | Like() | IdList() | Event():
                return self._users.have(expression, self.days_of(within))
            case During(operand):
                return self.members(operand, self._range(expression, within))
            case OnDays(operand, least):
                days = np.zeros(len(self._users), np.uint16)
                for _, holds in self._daily(operand, within):
                    days += holds
                return days >= least
            case Then():
                return self._any(holds for _, holds in self._steps(expression, within))
            case Or(operands):
                return self._any(map(inner, operands))
        # `A AND NOT B` is A without B, so `all` is needed only if every operand is a NOT.
        operands = expression.operands if isinstance(expression, And) else (expression,)
        wanted = [operand for operand in operands if not isinstance(operand, Not)]
        unwanted = (inner(operand.operand) for operand in operands if isinstance(operand, Not))
        return (functools.reduce(operator.and_, map(inner, wanted)) if wanted else everyone()) & ~self._any(unwanted)

    def _any(self, masks: Iterable[Mask]) -> Mask:
        return functools.reduce(operator.or_, masks, np.zeros(len(self._users), bool))

    def _range(self, during: During, within: DayRange) -> DayRange:
        own = range_of(during, within.last or (self._days[-1] if self._days else date.max))
        self.ranges.add(own)
        return own

    def _judged(self, operand: Expression, within: DayRange) -> tuple[Expression, DayRange]:
        """A DURING directly under ON or THEN chooses the days that are judged."""
        while isinstance(operand, During):
            within = self._range(operand, within)
            operand = operand.operand
        return operand, within

    def _daily(self, operand: Expression, within: DayRange) -> Iterator[tuple[date, Mask]]:
        operand, within = self._judged(operand, within)
        return ((day, self.members(operand, DayRange(day, day))) for day in self.days_of(within))

    def _steps(self, sequence: Then, within: DayRange) -> Iterator[tuple[date, Mask]]:
        """The users who complete the sequence on each day.

        Only the latest day of each step is remembered, because that day leaves the most time for the next step.
        """
        steps = list(self._flattened(sequence, within, None))
        latest = [np.full(len(self._users), _NEVER, np.int32) for _ in steps[1:]]
        for day in sorted({day for _, own, _ in steps for day in self.days_of(own)}):
            for number, (step, own, most_days) in reversed(
                list(enumerate(steps))
            ):  # so that no day counts for two steps
                if day not in own:
                    continue
                holds = self.members(step, DayRange(day, day))
                if number:
                    holds = holds & (latest[number - 1] >= (day.toordinal() - most_days if most_days else 0))
                if number == len(latest):
                    yield day, holds
                else:
                    np.putmask(latest[number], holds, day.toordinal())

    def _flattened(
        self, step: Expression, within: DayRange, most_days: int | None
    ) -> Iterator[tuple[Expression, DayRange, int | None]]:
        """A step that is itself a sequence is replaced by its own steps."""
        step, within = self._judged(step, within)
        if isinstance(step, Then):
            for inner, limit in zip(step.operands, (most_days, *step.within), strict=True):
                yield from self._flattened(inner, within, limit)
        else:
            yield step, within, most_days


def range_of(during: During, last_day: date) -> DayRange:
    def day(end: date | int | None) -> date | None:
        if isinstance(end, int):
            return date.fromordinal(min(max(1, last_day.toordinal() + end), date.max.toordinal()))
        return end

    return DayRange(day(during.first), day(during.last))


def meets(condition: Expression, has: Callable[[Term | Like], Mask]) -> Mask:
    """Which events meet the condition of an EVENT. `has` tells which events have a term."""
    match condition:
        case Term() | Like():
            return has(condition)
        case Not(operand):
            return ~meets(operand, has)
    masks = (meets(operand, has) for operand in operands_of(condition))
    return functools.reduce(operator.and_ if isinstance(condition, And) else operator.or_, masks)


class Needs:
    """An empty set of users, which notes the leaves and days that the evaluation of some questions asks for."""

    def __init__(self, questions: Sequence[Question], days: Sequence[date]) -> None:
        self.asked: dict[Leaf, set[Days]] = {}
        self._look_ups = 0
        evaluator = Evaluator(self, days)
        for question in questions:
            evaluator.members(*question)
        self.ranges = evaluator.ranges

    def __len__(self) -> int:
        return 0

    def have(self, leaf: Leaf, days: Days) -> Mask:
        self._look_ups += 1
        if self._look_ups > MOST_LOOK_UPS:
            raise UserError(
                f"The question would look up its terms over {MOST_LOOK_UPS:,} times, because ON, THEN and --per do so "
                "for each day or period. Choose fewer days, use fewer terms, or nest those forms less deeply."
            )
        self.asked.setdefault(leaf, set()).add(days)
        return np.zeros(0, bool)

    def days(self, leaf: Leaf) -> list[date]:
        return sorted(set().union(*self.asked.get(leaf, ())))


def cover(expression: Expression, weight: Callable[[Leaf], float]) -> list[Leaf]:
    """Leaves whose users together include the whole audience. Where there is a choice, the least weight wins."""
    match expression:
        case Term() | Like() | IdList() | Event():
            return [expression]
        case Not():
            return [ALL]
        case And(operands) | Then(operands):
            wanted = [operand for operand in operands if not isinstance(operand, Not)]
            covers = (cover(operand, weight) for operand in wanted)
            return min(covers, key=lambda leaves: sum(map(weight, leaves)), default=[ALL])
    return list(dict.fromkeys(leaf for operand in operands_of(expression) for leaf in cover(operand, weight)))
