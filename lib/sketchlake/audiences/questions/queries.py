"""`count`, `segments` and `profile`: answers from the stored sketches, without a JVM."""

import logging
import threading
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from sketchlake.audiences import algebra, definitions, hints
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.definitions import EVERYONE
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, Expression, Term, parse, terms
from sketchlake.audiences.questions.listing import Listing, Segment
from sketchlake.audiences.questions.profiles import PROFILED, Panel, Trait
from sketchlake.audiences.saved import SavedSegments
from sketchlake.audiences.stale_days import mixed_definitions
from sketchlake.audiences.store import Sketch, SketchStore
from sketchlake.audiences.table_settings import checked_store
from sketchlake.audiences.tables import SEGMENT_SKETCHES
from sketchlake.config import Config
from sketchlake.days import ALL_DAYS, DayRange, describe_days
from sketchlake.display import OneRow
from sketchlake.errors import Mistakes, UserError
from sketchlake.warehouse.reader import Watched

log = logging.getLogger(__name__)

_TREND_DAYS = 92


@dataclass(frozen=True)
class AudienceCount(OneRow):
    expression: str
    users: int
    low: int  # low and high bound a 95% interval
    high: int
    exact: bool
    warnings: list[str] = field(default_factory=list, hash=False)


class _Resolved(NamedTuple):
    expression: Expression
    sketches: dict[Term, list[Sketch]]
    store: SketchStore
    days: list[date]
    used: list[Term]  # of dimensions and rules


class Audiences:
    """It sees each new version of the table, and keeps what it has read until then."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._configured = definitions.configured(config)
        self._store = Watched(config.warehouse, SEGMENT_SKETCHES, lambda table: checked_store(config, table))
        self.saved = SavedSegments(config.warehouse, self._configured)
        self.clusters = Clusters(config)
        self._listing: tuple[SketchStore, list[date], Listing, list[str]] | None = None
        self._panel: tuple[SketchStore, list[date], Panel] | None = None
        self._panel_lock = threading.Lock()

    def count(self, text: str, within: DayRange) -> AudienceCount:
        resolved = self._resolve(text, within)
        return self._counted(text, resolved, self._warnings(resolved, within))

    def trend(self, text: str, within: DayRange) -> dict[date, AudienceCount]:
        """On each of the range's last days, counted on its own."""
        whole = self._resolve(text, within)
        self._warnings(whole, within)
        return {
            day: self._counted(text, self._resolve(text, DayRange(day, day)), []) for day in whole.days[-_TREND_DAYS:]
        }

    def _counted(self, text: str, resolved: _Resolved, warnings: list[str]) -> AudienceCount:
        size = algebra.audience_size(resolved.expression, resolved.sketches)
        # An event that a dimension has missed can move one user into the audience, or out of it.
        return AudienceCount(text, *size.widened(sum(_uncovered(resolved).values())).rounded(), warnings)

    def _warnings(self, resolved: _Resolved, within: DayRange) -> list[str]:
        _, sketches, store, days, used = resolved
        warnings = [
            *hints.missing_days(within, days),
            *hints.empty_terms(self._config, store, within, [term for term in used if not sketches[term]]),
            *hints.alike_values(self._config, store, days, [term for term in used if sketches[term]]),
            *(
                f"{name} has missed {events:,} event(s) while it was not in the config. Put it back, and sketch again."
                for name, events in _uncovered(resolved).items()
            ),
        ]
        for warning in warnings:
            log.warning("%s", warning)
        return warnings

    def days(self, within: DayRange) -> list[date]:
        return self._open(ALL_DAYS)[0].days(within)

    def profile(self, text: str, within: DayRange, limit: int) -> list[Trait]:
        resolved = self._resolve(text, within, needs_everyone=True)
        self._warnings(resolved, within)
        store, days = resolved.store, resolved.days
        with self._panel_lock:
            if self._panel is None or self._panel[:2] != (store, days):
                self._panel = store, days, Panel(store, days, self._listed(store, days).largest(PROFILED))
            panel = self._panel[2]
        return panel.profile(resolved.expression, resolved.sketches, limit)

    def save(self, name: str, text: str | None, who: str | None) -> None:
        """Under a name for `segment:NAME`, or with no expression, forget it."""
        known = self._known(*self._open(ALL_DAYS))
        if Term(RULES, name).defined_by in known:
            raise UserError(f"{name!r} is a rule of the config. Choose another name.")
        self.saved.save(name, text, who, lambda expression, names: self._check_terms(expression, known | names))

    def _check_terms(self, expression: Expression, known: set[str]) -> list[Term]:
        """Those that `segment_sketches` has."""
        used = [term for term in terms(expression) if term != ALL]
        self.clusters.check([term for term in used if term.dimension == CLUSTERS], self._store())
        definitions.check_terms(used := [term for term in used if term.dimension != CLUSTERS], known)
        return used

    def _resolve(self, text: str, within: DayRange, needs_everyone: bool = False) -> _Resolved:
        expression = self.saved.expanded(parse(text))
        store, days = self._open(within)
        used = self._check_terms(expression, self._known(store, days) | self.saved.definitions(expression))
        clusters = [term for term in terms(expression) if term.dimension == CLUSTERS]
        needed = dict.fromkeys(algebra.needed_terms(expression) + [ALL] * (needs_everyone or bool(clusters)))
        stored = {term: hints.spellings(self._config, term) for term in needed if term not in clusters}
        self._refuse_mixed(store, days, [term.defined_by for term in stored])
        sketches: dict[Term, list[Sketch]] = {term: [] for term in stored}
        sought = [spelt for own in stored.values() for spelt in own]
        for day in days:
            found = store.sketches(day, sought)
            for term, own in stored.items():
                sketches[term] += [found[spelt] for spelt in own if spelt in found]
        sketches |= {term: [self.clusters.sketch(term, sketches[ALL])] for term in clusters}
        return _Resolved(expression, sketches, store, days, used)

    def _refuse_mixed(self, store: SketchStore, days: list[date], names: list[str]) -> None:
        if problems := mixed_definitions(self._config, store, days, names):
            raise Mistakes(list(problems.values()))

    def _listed(self, store: SketchStore, days: list[date]) -> Listing:
        """Of the segments that have one meaning on these days."""
        if (held := self._listing) is None or held[:2] != (store, days):
            names = {name for day in days for name in store.day(day).definitions}
            mixed = mixed_definitions(self._config, store, days, sorted(names))
            if mixed.keys() == names:
                raise UserError(mixed[EVERYONE])
            listing = Listing(store, days, names - mixed.keys(), self._config.sketch.day_sample)
            held = self._listing = store, days, listing, list(mixed.values())
        for problem in held[3]:
            log.warning("Left out: %s", problem)
        return held[2]

    def segments(self, pattern: str | None, within: DayRange, limit: int | None) -> list[Segment]:
        return self._listed(*self._open(within, warns=True)).segments(pattern, limit)

    def select(self, dimensions: list[str] | None, within: DayRange) -> tuple[SketchStore, list[date], set[str]]:
        """The sketched days of a range, and the definitions under these names, which must be the same on each."""
        store, days = self._open(within, warns=True)
        known = self._known(store, days)
        names = definitions.named_definitions(dimensions, known) if dimensions else set(self._configured or known)
        self._refuse_mixed(store, days, [*sorted(names), EVERYONE])
        return store, days, names

    def _open(self, within: DayRange, warns: bool = False) -> tuple[SketchStore, list[date]]:
        if not (store := self._store()):
            raise UserError(f"There are no sketches in {self._config.warehouse} yet. Run `sketchlake sketch`.")
        if not (days := store.days(within)):
            stored = describe_days(store.days(ALL_DAYS))
            raise UserError(f"No day of {within} is sketched. There are sketches for {stored}.")
        for warning in hints.missing_days(within, days) if warns else []:
            log.warning("%s", warning)
        return store, days

    def _known(self, store: SketchStore, days: list[date]) -> set[str]:
        return self._configured.keys() | {name for day in days for name in store.day(day).definitions} - {EVERYONE}


def _uncovered(resolved: _Resolved) -> dict[str, int]:
    """The events that each of the dimensions and rules in use has missed, if any."""
    missed = [own for day in resolved.days if (own := resolved.store.day(day).uncovered)]
    names = sorted({term.defined_by for term in resolved.used})
    return {name: events for name in names if (events := sum(own.get(name, 0) for own in missed))}
