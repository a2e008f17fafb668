"""`count`, `segments` and `profile`: answers from the stored sketches, without a JVM."""

import logging
import threading
from dataclasses import dataclass
from datetime import date, timedelta

from sketchlake.audiences import algebra, definitions
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, Expression, Term, parse, terms
from sketchlake.audiences.questions.listing import Listing, Segment
from sketchlake.audiences.questions.profiles import PROFILED, Panel, Trait
from sketchlake.audiences.saved import SavedSegments
from sketchlake.audiences.store import Sketch, SketchStore
from sketchlake.audiences.tables import SEGMENT_SKETCHES
from sketchlake.config import Config
from sketchlake.days import DayRange, describe_days
from sketchlake.errors import Mistakes, UserError, near_spellings
from sketchlake.warehouse.reader import Watched

log = logging.getLogger(__name__)

_HINTED_TERMS, _HINT_CANDIDATES = 3, 20_000
_TREND_DAYS = 92


@dataclass(frozen=True)
class AudienceCount:
    expression: str
    users: int
    low: int  # low and high bound a 95% interval
    high: int
    exact: bool


class Audiences:
    """It sees each new version of the table, and keeps what it has read until then."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._configured = definitions.configured(config)
        self._store = Watched(
            config.warehouse, SEGMENT_SKETCHES, lambda table: definitions.checked_store(config, table)
        )
        self.saved, self.clusters = SavedSegments(config.warehouse, self._configured), Clusters(config.warehouse)
        self._listing: tuple[SketchStore, list[date], Listing, list[str]] | None = None
        self._panel: tuple[SketchStore, list[date], Panel] | None = None
        self._panel_lock = threading.Lock()

    def count(self, text: str, within: DayRange) -> AudienceCount:
        expression, sketches = self._resolve(text, within)
        return AudienceCount(text, *algebra.audience_size(expression, sketches).rounded())

    def trend(self, text: str, within: DayRange) -> dict[date, AudienceCount]:
        """On each of the range's last days, counted on its own."""
        self._resolve(text, within)
        found = {}
        for day in self.days(within)[-_TREND_DAYS:]:
            size = algebra.audience_size(*self._resolve(text, DayRange(day, day), hints=False))
            found[day] = AudienceCount(text, *size.rounded())
        return found

    def days(self, within: DayRange) -> list[date]:
        return self._open(DayRange())[0].days(within)

    def profile(self, text: str, within: DayRange, limit: int) -> list[Trait]:
        expression, sketches = self._resolve(text, within)
        store, days = self._open(within)
        with self._panel_lock:
            if self._panel is None or self._panel[:2] != (store, days):
                self._panel = store, days, Panel(store, days, self._listed(store, days).largest(PROFILED))
            panel = self._panel[2]
        return panel.profile(expression, sketches, limit)

    def save(self, name: str, text: str | None, who: str | None) -> None:
        """Under a name for `segment:NAME`, or with no expression, forget it."""
        store, days = self._open(DayRange())
        known = self._known(store, days)
        if Term(RULES, name).defined_by in known:
            raise UserError(f"{name!r} is a rule of the config. Choose another name.")
        self.saved.save(name, text, who, lambda expression, names: self._check_terms(expression, known | names))

    def _check_terms(self, expression: Expression, known: set[str]) -> list[Term]:
        """Those that `segment_sketches` has."""
        used = [term for term in terms(expression) if term != ALL]
        self.clusters.check([term for term in used if term.dimension == CLUSTERS])
        definitions.check_terms(used := [term for term in used if term.dimension != CLUSTERS], known)
        return used

    def _resolve(self, text: str, within: DayRange, hints: bool = True) -> tuple[Expression, dict[Term, list[Sketch]]]:
        expression = self.saved.expanded(parse(text))
        store, days = self._open(within)
        used = self._check_terms(expression, self._known(store, days) | self.saved.definitions(expression))
        if problems := self._mixed_definitions(store, days, [term.defined_by for term in used]):
            raise Mistakes(list(problems.values()))
        clusters = [term for term in terms(expression) if term.dimension == CLUSTERS]
        sketches: dict[Term, list[Sketch]] = {
            term: [] for term in algebra.needed_terms(expression) + [ALL] * bool(clusters)
        }
        for day in days:
            for term, sketch in store.sketches(day, [term for term in sketches if term not in clusters]).items():
                sketches[term].append(sketch)
        sketches |= {term: [self.clusters.sketch(term, sketches[ALL])] for term in clusters}
        for term in [term for term in used if hints and not sketches[term]][:_HINTED_TERMS]:
            log.warning("%s has no events (%s).%s", term, within, _hint(store, days, term))
        return expression, sketches

    def _listed(self, store: SketchStore, days: list[date]) -> Listing:
        """Of the segments that have one meaning on these days."""
        if (held := self._listing) is None or held[:2] != (store, days):
            names = {name for day in days for name in store.day(day).definitions}
            mixed = self._mixed_definitions(store, days, sorted(names))
            listing = Listing(store, days, names - mixed.keys(), self._config.sketch.day_sample)
            held = self._listing = store, days, listing, list(mixed.values())
        for problem in held[3]:
            log.warning("Left out: %s", problem)
        return held[2]

    def segments(self, pattern: str | None, within: DayRange, limit: int | None) -> list[Segment]:
        return self._listed(*self._open(within)).segments(pattern, limit)

    def select(self, dimensions: list[str] | None, within: DayRange) -> tuple[SketchStore, list[date], set[str]]:
        """The sketched days of a range, and the definitions under these names, which must be the same on each."""
        store, days = self._open(within)
        known = self._known(store, days)
        names = definitions.named_definitions(dimensions, known) if dimensions else set(self._configured or known)
        if problems := self._mixed_definitions(store, days, sorted(names)):
            raise Mistakes(list(problems.values()))
        return store, days, names

    def _open(self, within: DayRange) -> tuple[SketchStore, list[date]]:
        store = self._store()
        stored = store.days(DayRange()) if store else []
        if not (store and stored):
            raise UserError(f"There are no sketches in {self._config.warehouse} yet. Run `sketchlake sketch`.")
        days = store.days(within)
        if not days:
            raise UserError(f"No day of {within} is sketched. There are sketches for {describe_days(stored)}.")
        if within.is_dated:
            first, last = within.first or days[0], within.last or days[-1]
            if gaps := (last - first).days + 1 - len(days):
                span = (first + timedelta(days=number) for number in range(min((last - first).days + 1, 5000)))
                listed = describe_days(set(span) - set(days), most=4)
                log.warning("%d day(s) of the range have no sketches, and count as empty: %s.", gaps, listed)
        return store, days

    def _known(self, store: SketchStore, days: list[date]) -> set[str]:
        return self._configured.keys() | {name for day in days for name in store.day(day).definitions}

    def _mixed_definitions(self, store: SketchStore, days: list[date], names: list[str]) -> dict[str, str]:
        """By name, why a dimension or rule cannot be counted over these days. The config's meaning rules."""
        problems = {}
        for name in dict.fromkeys(names):
            stored = {day: store.day(day).definitions.get(name) for day in days}
            meant = self._configured.get(name) or next(filter(None, reversed(stored.values())))
            if stale := [day for day in days if stored[day] != meant]:
                faults = {"is missing" if stored[day] is None else "had another definition" for day in stale}
                first_step = "Sketch" if name in self._configured else "Put it back in the config and sketch"
                problems[name] = (
                    f"{name} {' or '.join(sorted(faults))} on {describe_days(stale)}. {first_step} those days again "
                    f"(sketchlake sketch --from {stale[0]} --to {stale[-1]}), or choose a range without them."
                )
        return problems


def _hint(store: SketchStore, days: list[date], term: Term) -> str:
    values: set[str] = set()
    tables = (table for day in reversed(days) for table in store.scan(day, term.dimension, []))
    seen = 0
    for table in tables:
        values.update(
            value for dimension, value in zip(*table.to_pydict().values(), strict=True) if dimension == term.dimension
        )
        if (seen := seen + table.num_rows) > _HINT_CANDIDATES:
            break
    near = [str(Term(term.dimension, value)) for value in near_spellings(term.value, sorted(values), most=3)]
    return f" Did you mean {' or '.join(near)}?" if near else ""
