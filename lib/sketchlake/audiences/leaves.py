"""Looks up the sketches of the leaves of an expression: terms, globs, lists of ids and events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from sketchlake.audiences import hints
from sketchlake.audiences.algebra import FEW_RANGES
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.evaluation import Days, Needs
from sketchlake.audiences.event_store import EventStore
from sketchlake.audiences.expression import ALL, CLUSTERS, Event, IdList, Leaf, Like, Term
from sketchlake.audiences.saved_ids import SavedIds
from sketchlake.audiences.store import Sketch, SketchStore
from sketchlake.audiences.table_settings import normalises_ids
from sketchlake.config import Config

_MANY_DAYS = 45


@dataclass
class Leaves:
    """Made for one question, so that each leaf is looked up once, and all come from one version of the table."""

    config: Config
    store: SketchStore
    clusters: Clusters
    lists: SavedIds
    events: EventStore
    _found: dict[Leaf, dict[date, list[Sketch]]] = field(default_factory=lambda: defaultdict(dict))
    _long_ranges: dict[Days, set[Term]] = field(default_factory=lambda: defaultdict(set))
    _unions: dict[tuple[Term, Days], list[Sketch]] = field(default_factory=dict)

    def sketches(self, leaf: Leaf, days: Sequence[date]) -> list[Sketch]:
        if isinstance(leaf, IdList):
            return [Sketch(b"", self.lists.sample(leaf, normalises_ids(self.store.properties)))]
        if isinstance(leaf, Term) and leaf in self._long_ranges.get(tuple(days), ()):
            return self._united_sketches(leaf, tuple(days))
        found = self._found[leaf]
        if missing := [day for day in days if day not in found]:
            found |= self._read(leaf, missing)
        return [sketch for day in days for sketch in found[day]]

    def prepare(self, needs: Needs) -> None:
        """Reads the terms that a question needs. `all` is read later, and only if it turns out to be used.

        A term that is needed over a few long ranges is kept as one sketch for each range, and not for each day.
        """
        days_by_term = {}
        for leaf, asked in needs.asked.items():
            if isinstance(leaf, Term) and leaf.dimension != CLUSTERS:
                long = {days for days in asked if len(days) >= _MANY_DAYS and len(asked) <= FEW_RANGES}
                for days in long:
                    self._long_ranges[days].add(leaf)
                days_by_term[leaf] = [] if leaf == ALL else sorted(set().union(*asked - long))
        self._read_together(days_by_term)

    def _united_sketches(self, term: Term, days: Days) -> list[Sketch]:
        if (term, days) not in self._unions:
            terms = {term} | self._long_ranges[days] - {ALL}
            spellings = {each: tuple(hints.spellings(self.config, each)) for each in terms}
            united = self.store.united(days, spellings.values())
            self._unions |= {(each, days): united[spellings[each]] for each in terms}
        return self._unions[term, days]

    def _read_together(self, days_by_term: dict[Term, list[date]]) -> None:
        """Terms may share a row group, so they are read together."""
        spellings = {term: hints.spellings(self.config, term) for term in days_by_term}
        by_day = defaultdict(list)
        for term, days in days_by_term.items():
            for day in days:
                by_day[day].append(term)
        for day, terms in by_day.items():
            found = self.store.sketches(day, [spelt for term in terms for spelt in spellings[term]])
            for term in terms:
                self._found[term][day] = [found[spelt] for spelt in spellings[term] if spelt in found]

    def _read(self, leaf: Term | Like | Event, days: list[date]) -> dict[date, list[Sketch]]:
        if isinstance(leaf, Event):
            return {day: [sketch] for day, sketch in self.events.sketches(self.store, leaf.condition, days).items()}
        if isinstance(leaf, Like):
            like = hints.glob_as_stored(self.config, leaf)
            return {day: self.store.fitting(day, like) for day in days}
        if leaf.dimension == CLUSTERS:
            return {day: [self.clusters.sketch(leaf, self.sketches(ALL, [day]))] for day in days}
        self._read_together({leaf: days})
        return {}

    def values(self, dimension: str, days: Sequence[date]) -> dict[str, list[Sketch]]:
        """The daily sketches of each value of a dimension."""
        if dimension == CLUSTERS:
            names = [str(cluster.cluster) for cluster in self.clusters.listed()]
            return {name: self.sketches(Term(CLUSTERS, name), days) for name in names}
        found = defaultdict(list)
        for day in days:
            for value, sketch in self.store.values(day, dimension).items():
                found[value].append(sketch)
        return found
