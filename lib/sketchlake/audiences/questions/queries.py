"""The questions about audiences, answered from the stored sketches without a JVM."""

import logging
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date

from sketchlake.audiences import definitions, hints
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.definitions import EVERYONE
from sketchlake.audiences.evaluation import Question
from sketchlake.audiences.event_store import EventStore
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, And, During, Expression, Term, parts, terms
from sketchlake.audiences.leaves import Leaves
from sketchlake.audiences.parsing import parse
from sketchlake.audiences.periods import periods, periods_or_whole
from sketchlake.audiences.questions import cohorts, overlaps, reach
from sketchlake.audiences.questions.breakdowns import break_down
from sketchlake.audiences.questions.listing import Listing, Segment
from sketchlake.audiences.questions.profiles import Panel, Trait
from sketchlake.audiences.questions.resolving import Resolved, check_names
from sketchlake.audiences.saved import SavedSegments
from sketchlake.audiences.saved_ids import MOST_SAVED_IDS, Ids
from sketchlake.audiences.stale_days import mixed_definitions
from sketchlake.audiences.store import SketchStore
from sketchlake.audiences.table_settings import checked_store
from sketchlake.audiences.tables import AUDIENCE_OVERLAP, SEGMENT_SKETCHES
from sketchlake.config import Config
from sketchlake.days import ALL_DAYS, DayRange, describe_days
from sketchlake.display import OneRow, Row
from sketchlake.errors import Mistakes, UserError
from sketchlake.sketches.estimate import Count, Sample
from sketchlake.warehouse.reader import Watched, open_table

log = logging.getLogger(__name__)

_TREND_DAYS = 92
_OVERLAPS = 50


@dataclass(frozen=True)
class AudienceCount(OneRow):
    expression: str
    users: int
    low: int  # low and high bound a 95% interval
    high: int
    exact: bool
    warnings: list[str] = field(default_factory=list, hash=False)


def count_row(
    text: str, period: date | None, values: dict[str, str], count: Count, share: float | None, warnings: list[str]
) -> Row:
    """A row of `count` with `by` or `per`. A dimension that has the name of another column gets `by_` before it."""
    measures = count._asdict() | ({"share": share} if values else {}) | {"warnings": warnings}
    row = Row({"expression": text} | ({"period": period} if period else {}))
    return Row(row | {f"by_{name}" if name in row | measures else name: own for name, own in values.items()} | measures)


def check_breakdown(by: Sequence[str]) -> None:
    if len(by) > 2 or len(set(by)) < len(by):
        raise UserError("Give --by one dimension, or two different ones for a cross table.")


class Audiences:
    """It keeps what it has read until the table gets a new version."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._configured = definitions.configured(config)
        self._store = Watched(config.warehouse, SEGMENT_SKETCHES, lambda table: checked_store(config, table))
        self.saved = SavedSegments(config.warehouse, self._configured)
        self.clusters = Clusters(config)
        self._events = EventStore(config)
        self._listing: tuple[SketchStore, list[date], Listing, list[str]] | None = None
        self._panel: tuple[SketchStore, list[date], Panel] | None = None
        self._panel_lock = threading.Lock()

    def count(self, text: str, within: DayRange) -> AudienceCount:
        leaves, (expression,) = self._parsed([text], within)
        question = Question(expression, within)
        resolved = Resolved(leaves, [question], within)
        return AudienceCount(text, *resolved.rounded(resolved.size(question)), resolved.log_warnings())

    def count_rows(self, text: str, within: DayRange, by: Sequence[str], per: str | None) -> list[Row]:
        """A row for each period and value. Within a period, the largest value comes first."""
        check_breakdown(by)
        leaves, (expression,) = self._parsed([text], within)
        days = leaves.store.days(within)
        ranges = periods_or_whole(per, within, days)
        questions = {first: Question(expression, own) for first, own in ranges.items()}
        resolved = Resolved(leaves, list(questions.values()), within, self._names_of(by, leaves.store, days))
        warnings = resolved.log_warnings()
        if not by:
            return [
                count_row(text, first, {}, resolved.rounded(resolved.size(question)), None, warnings)
                for first, question in questions.items()
            ]
        return [
            count_row(text, first, dict(zip(by, values, strict=True)), resolved.rounded(size), share, warnings)
            for first, question in questions.items()
            for values, size, share in break_down(resolved, question, by)
        ]

    def _names_of(self, dimensions: Sequence[str], store: SketchStore, days: list[date]) -> set[str]:
        """The names of the definitions that a break-down by these dimensions depends on."""
        known = self._known(store, days)
        if CLUSTERS in dimensions:
            self.clusters.check([Term(CLUSTERS, str(each.cluster)) for each in self.clusters.listed()], store)
            if not self.clusters.listed():
                raise UserError(f"There are no clusters yet. Run `{self._config.command('cluster')}`.")
        definitions.check_terms([Term(name, "") for name in dimensions if name not in (RULES, CLUSTERS)], known)
        return definitions.named_definitions([name for name in dimensions if name != CLUSTERS], known) or {EVERYONE}

    def trend(self, text: str, within: DayRange) -> dict[date, AudienceCount]:
        """A separate count for each of the last days of the range."""
        days = self._open(within)[1]
        shown = DayRange(days[-_TREND_DAYS], within.last) if len(days) > _TREND_DAYS else within
        return {
            row.period: AudienceCount(text, row.users, row.low, row.high, row.exact)
            for row in self.count_rows(text, shown, [], "day")
        }

    def retention(self, text: str, returning: str | None, per: str, within: DayRange) -> list[cohorts.Retention]:
        leaves, expressions = self._parsed([text, returning or text], within)
        ranges = periods(per, within, leaves.store.days(within))
        resolved = Resolved(leaves, [Question(each, own) for each in expressions for own in ranges.values()], within)
        resolved.log_warnings()
        return cohorts.retention(resolved, per, list(ranges))

    def reach(self, texts: Sequence[str], among: str | None, best: int | None, within: DayRange) -> list[reach.Reach]:
        if not texts or (best is not None and best < 1):
            raise UserError("Give `reach` one expression or more, and as --best a number from 1.")
        leaves, expressions = self._parsed([*texts, *filter(None, [among])], within)
        if among:
            expressions = [And((each, expressions[-1])) for each in expressions[:-1]]
        resolved = Resolved(leaves, [Question(each, within) for each in expressions], within)
        resolved.log_warnings()
        return reach.reach(resolved, texts, best)

    def days(self, within: DayRange) -> list[date]:
        return self._open(ALL_DAYS)[0].days(within)

    def profile(self, text: str, within: DayRange, limit: int) -> list[Trait]:
        _, question, members, panel = self._in_panel(text, within)
        return panel.profile(members, set(terms(question.expression)), limit)

    def overlaps(self, text: str, within: DayRange, limit: int | None, is_fresh: bool) -> list[overlaps.Overlap]:
        """For one segment without dates, the overlaps that the job has stored. Otherwise they are computed now."""
        term = self.saved.expanded(parse(text))
        table = None if is_fresh or within.is_dated else open_table(self._config.warehouse, AUDIENCE_OVERLAP)
        if table and isinstance(term, Term) and term.dimension not in (CLUSTERS, ALL.dimension):
            return overlaps.stored(table, term)[:limit]
        return overlaps.found(*self._in_panel(text, within), limit or _OVERLAPS)

    def _in_panel(self, text: str, within: DayRange) -> tuple[Resolved, Question, Sample, Panel]:
        """Also returns the audience's sampled members, and the panel of all the days that the question names."""
        leaves, (expression,) = self._parsed([text], within)
        question = Question(expression, within)
        resolved = Resolved(leaves, [question], within, [EVERYONE])
        resolved.log_warnings()
        store = leaves.store
        days = resolved.named_days(question)
        with self._panel_lock:
            if self._panel is None or self._panel[:2] != (store, days):
                self._panel = store, days, Panel(store, days, self._listed(store, days))
            panel = self._panel[2]
        return resolved, question, resolved.sampling([question]).members(question), panel

    def save(self, name: str, text: str | None, who: str | None, ids: Ids | None = None) -> None:
        """Saves a segment as `segment:NAME`. With neither an expression nor ids, it deletes the segment."""
        if text is not None and ids is not None:
            raise UserError("Give either an expression or --ids, not both.")
        known = self._known(*self._open(ALL_DAYS))
        if Term(RULES, name).defined_by in known:
            raise UserError(f"{name!r} is a rule of the config. Choose another name.")
        listed = None
        if ids is not None:
            from sketchlake.audiences.id_lists import given_ids  # slow to import

            listed = given_ids(self._config, ids, MOST_SAVED_IDS)
        self.saved.save(name, text, listed, who, lambda each, names: self._check([text or ""], [each], known | names))

    def _check(self, texts: Sequence[str], expressions: Sequence[Expression], known: Collection[str]) -> None:
        clusters = [term for each in expressions for term in terms(each) if term.dimension == CLUSTERS]
        if clusters:
            self.clusters.check(clusters, self._store())
        check_names(texts, expressions, known)

    def _parsed(self, texts: Sequence[str], within: DayRange) -> tuple[Leaves, list[Expression]]:
        """Parses the expressions, replaces saved segments with their definitions, and checks the names."""
        expressions = [self.saved.expanded(parse(text)) for text in texts]
        store, days = self._open(within)
        names_days = any(isinstance(part, During) for each in expressions for part in parts(each))
        known = self._known(store, days)
        try:
            self._check(texts, expressions, known)
        except UserError:  # the name may exist on other days, or be close to the name of a saved segment
            known |= self._known(store, store.days(ALL_DAYS)) if names_days else set()
            self._check(texts, expressions, known.union(*map(self.saved.definitions, expressions)))
        return Leaves(self._config, store, self.clusters, self.saved.lists, self._events), expressions

    def _refuse_mixed(self, store: SketchStore, days: list[date], names: list[str]) -> None:
        if problems := mixed_definitions(self._config, store, days, names):
            raise Mistakes(list(problems.values()))

    def _listed(self, store: SketchStore, days: list[date]) -> Listing:
        """Lists the segments that have the same definition on all these days."""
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

    def listing(self, within: DayRange) -> Listing:
        """It returns the same object until the table or the days change."""
        return self._listed(*self._open(within))

    def segments(self, pattern: str | None, within: DayRange, limit: int | None) -> list[Segment]:
        return self._listed(*self._open(within, warns=True)).segments(pattern, limit)

    def select(self, dimensions: list[str] | None, within: DayRange) -> tuple[SketchStore, list[date], set[str]]:
        """The sketched days of a range, and the names of these dimensions' definitions, which must not vary by day."""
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
            raise UserError(f"There are no sketches for {within}. There are sketches for {stored}.")
        for warning in hints.missing_days(within, days) if warns else []:
            log.warning("%s", warning)
        return store, days

    def _known(self, store: SketchStore, days: list[date]) -> set[str]:
        return self._configured.keys() | {name for day in days for name in store.day(day).definitions} - {EVERYONE}
