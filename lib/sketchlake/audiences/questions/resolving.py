"""Checks that the warehouse can answer some questions, and collects the warnings about them."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import date

from sketchlake.audiences import algebra, definitions, hints
from sketchlake.audiences.evaluation import Evaluator, Needs, Question
from sketchlake.audiences.expression import ALL, CLUSTERS, Expression, Like, Term, parts
from sketchlake.audiences.leaves import Leaves
from sketchlake.audiences.parsing import pointing_at
from sketchlake.audiences.stale_days import mixed_definitions
from sketchlake.days import ALL_DAYS, DayRange
from sketchlake.errors import Mistakes, UserError
from sketchlake.sketches.estimate import Count, Estimate

log = logging.getLogger(__name__)


def check_names(texts: Sequence[str], expressions: Sequence[Expression], known: Collection[str]) -> None:
    """Refuse a dimension or rule that is not among these names of definitions, and point at it in the text."""
    problems: dict[str, UserError] = {}
    for text, expression in zip(texts, expressions, strict=True):
        for part in parts(expression):
            if isinstance(part, Term | Like) and part.dimension != CLUSTERS and part.defined_by not in problems:
                try:
                    definitions.check_terms([part if isinstance(part, Term) else Term(part.dimension, "")], known)
                except UserError as error:
                    problems[part.defined_by] = pointing_at(part, text, str(error))
    if problems:
        raise next(iter(problems.values())) if len(problems) == 1 else Mistakes(list(map(str, problems.values())))


class Resolved:
    """Questions in which each term has the same definition on all the days for which it is needed."""

    def __init__(
        self, leaves: Leaves, questions: Sequence[Question], within: DayRange, more_names: Collection[str] = ()
    ) -> None:
        """`more_names` are other dimensions and rules that the answer reads over the whole range."""
        self.leaves = leaves
        self.questions = questions
        self.days = leaves.store.days(ALL_DAYS)
        self._within = within
        self._needs = needs = Needs(questions, self.days)
        self._days_of: dict[Term | Like, set[date]] = defaultdict(set)
        for leaf in needs.asked:
            days = needs.days(leaf)
            for part in parts(leaf):
                if isinstance(part, Term | Like):
                    self._days_of[ALL if part.dimension == CLUSTERS else part].update(days)
        self._days_by_name: dict[str, set[date]] = defaultdict(set)
        for named, own in self._days_of.items():
            self._days_by_name[named.defined_by] |= own
        for name in more_names:
            self._days_by_name[name].update(leaves.store.days(within))
        self._refuse_mixed()
        leaves.prepare(needs)

    def _refuse_mixed(self) -> None:
        problems: dict[str, str] = {}
        for name, days in self._days_by_name.items():
            if days:
                problems |= mixed_definitions(self.leaves.config, self.leaves.store, sorted(days), [name])
        if problems:
            raise Mistakes(list(problems.values()))

    def sampling(self, questions: Sequence[Question], covered: int | None = None) -> algebra.Sampling:
        return algebra.Sampling(questions, self.days, self.leaves.sketches, covered)

    def size(self, question: Question) -> Estimate:
        return self.sampling([question]).size(question)

    def rounded(self, size: Estimate) -> Count:
        """An event that a dimension has missed can move one user into the audience, or out of it."""
        return size.widened(self._uncovered.total()).rounded()

    def named_days(self, question: Question) -> list[date]:
        return list(Evaluator(self._needs, self.days).named_days(*question))

    @functools.cached_property
    def _uncovered(self) -> Counter[str]:
        """The events that each of the dimensions and rules in use has missed, if any."""
        store = self.leaves.store
        names = sorted(self._days_by_name.items())
        return +Counter({name: sum(store.day(day).uncovered.get(name, 0) for day in days) for name, days in names})

    def log_warnings(self) -> list[str]:
        warnings = list(dict.fromkeys(self._warnings()))
        for warning in warnings:
            log.warning("%s", warning)
        return warnings

    def _warnings(self) -> Iterator[str]:
        config = self.leaves.config
        store = self.leaves.store
        own_days = store.days(self._within)
        yield from hints.missing_days(self._within, own_days)
        yield from hints.missing_named_days(self._needs.ranges, self.days)
        for expression in dict.fromkeys(question.expression for question in self.questions):
            yield from hints.never_on_one_day(expression)
        used = {named: sorted(days) for named, days in self._days_of.items() if days and named != ALL}
        empty = [named for named, days in used.items() if not any(self.leaves.sketches(named, [day]) for day in days)]
        for named in empty[: hints.HINTED_TERMS]:
            days = used[named]
            within = self._within if days == own_days else DayRange(days[0], days[-1])
            yield from hints.empty_terms(config, store, within, [named])
        filled = [term for term in used.keys() - empty if isinstance(term, Term)]
        yield from hints.case_variants(config, store, sorted(set().union(*used.values())), sorted(filled))
        for name, lost in self._uncovered.items():
            yield f"{name} has missed {lost:,} event(s) while it was not in the config. Put it back, and sketch again."
