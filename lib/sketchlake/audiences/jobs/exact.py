"""Finds the exact members of expressions by reading the log, for `count --exact`, `export` and `lookalike`."""

import functools
import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from sketchlake.audiences import definitions, hints
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.definitions import EVERYONE
from sketchlake.audiences.erased_users import keep_erased_out
from sketchlake.audiences.evaluation import Needs, Question, cover
from sketchlake.audiences.events import open_events
from sketchlake.audiences.expression import (
    ALL,
    CLUSTERS,
    RULES,
    And,
    During,
    Expression,
    IdList,
    Leaf,
    Like,
    OnDays,
    Term,
    Then,
    parts,
)
from sketchlake.audiences.jobs.completeness import Completeness
from sketchlake.audiences.jobs.exact_cells import Cells
from sketchlake.audiences.jobs.flagged_users import evaluate
from sketchlake.audiences.jobs.flags import Flags, is_cluster
from sketchlake.audiences.jobs.log_range import leaves_of, range_to_read
from sketchlake.audiences.parsing import parse
from sketchlake.audiences.periods import periods_or_whole
from sketchlake.audiences.questions.queries import check_breakdown, count_row
from sketchlake.audiences.questions.resolving import check_names
from sketchlake.audiences.saved import SavedSegments
from sketchlake.audiences.stale_days import mixed_definitions, sketch_command
from sketchlake.audiences.store import SketchStore
from sketchlake.audiences.table_settings import open_store
from sketchlake.audiences.tables import USER_CLUSTERS
from sketchlake.config import Config, required
from sketchlake.days import ALL_DAYS, SNAPSHOT_DAY, DayRange, day_number, describe_days, numbered_day
from sketchlake.display import Row
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import EngineRequest
from sketchlake.errors import UserError
from sketchlake.sketches.estimate import Count
from sketchlake.sources.accounting import Tally
from sketchlake.sources.scan import scan
from sketchlake.warehouse.reader import result_table
from sketchlake.warehouse.run import Run, RunOptions, running
from sketchlake.warehouse.task_reading import read_files

log = logging.getLogger(__name__)

_UNKNOWN_SHARE = 0.1


@dataclass
class Membership:
    messages: Messages  # each question's count under its number, and MEMBERS of the first if they are listed
    tally: Tally
    warnings: list[list[str]]  # for each expression
    periods: list[date | None]  # each expression has a question for each
    expressions: list[Expression]  # Saved segments are replaced by their expressions.
    within: DayRange  # the range that was asked for, or the day of a snapshot


def count_exactly(
    config: Config,
    expressions: Sequence[str],
    days: DayRange,
    request: EngineRequest,
    by: Sequence[str] = (),
    per: str | None = None,
) -> list[Row]:
    check_breakdown(by)
    if CLUSTERS in by:
        raise UserError("--by cluster counts from the sketches. For one cluster, count 'EXPRESSION AND cluster:N'.")
    with running(config, "count", RunOptions(request)) as run:
        run.is_recorded = False
        found = membership(run, expressions, days, by=by, per=per)
        asked = list(itertools.product(zip(expressions, found.warnings, strict=True), found.periods))
        with run.step("count", "Counting users"):
            counted = found.messages.keep()
            totals = counted.totals()
            wholes: list[tuple[int, dict[str, str], int]] = [
                (each, {}, totals[str(each)]) for each in range(len(asked))
            ]
            cells = Cells(tuple(by)).collected(counted) if by else wholes
    rows = []
    for question, values, users in sorted(cells, key=lambda cell: cell[0]):
        (text, warnings), period = asked[question]
        share = users / max(totals[str(question)], 1)
        rows.append(count_row(text, period, values, Count(users, users, users, True), share, warnings))
    return rows


def membership(
    run: Run,
    texts: Sequence[str],
    within: DayRange,
    listed: bool = False,
    by: Sequence[str] = (),
    per: str | None = None,
) -> Membership:
    config = run.config
    keep_erased_out(run)
    known = definitions.configured(config)
    saved = SavedSegments(config.warehouse, known)
    expressions = [saved.expanded(parse(text)) for text in texts]
    check_names(texts, expressions, set(known).union(*map(saved.definitions, expressions)))
    leaves = list(dict.fromkeys(leaf for expression in expressions for leaf in leaves_of(expression)))
    clusters = [leaf for leaf in leaves if isinstance(leaf, Term) and is_cluster(leaf)]
    stored = open_store(config)
    Clusters(config).check(clusters, stored)
    store = stored or SketchStore([])
    within = _snapshot_day(config, store, within)
    # --per and --by need the whole range to be read. A relative DURING then counts from the end of each period. Both
    # are also true under ON, so the expression is wrapped in one to find the days to read.
    judged = [OnDays(And((ALL, each)), 1) if per or by else each for each in expressions]
    days = range_to_read(judged, within, max(store.days(ALL_DAYS), default=None))
    if not required(config.events, "events").time:
        _refuse_other_snapshots(store, days, within)
        days = within
    named = [each for expression in expressions for each in _named(expression)]
    definitions.check_terms([Term(name, "") for name in by if name != RULES], known)
    rules = {term.value for term in named if isinstance(term, Term) and term.dimension == RULES}
    dimensions = {*by, *(each.dimension for each in named)}
    source, parser = open_events(config, days, dimensions, None if RULES in by else rules)
    clustered = result_table(config.warehouse, USER_CLUSTERS, "cluster").files if clusters else []
    lists = {leaf: saved.lists.files(leaf) for leaf in leaves if isinstance(leaf, IdList)}
    engine = run.engine(source.workload)
    spellings = hints.all_as_stored(config, named)
    flags = Flags(
        spellings,
        leaves + [ALL] * bool(clusters),
        naming=cover(expressions[0], _stored_weights(store, days, spellings)) if listed else [],
        tells_days=any(isinstance(part, During | OnDays | Then) for each in judged for part in parts(each)),
        cells=Cells(tuple(by)),
    )
    # An undated snapshot describes the present, so it need not still have the users that were sketched earlier.
    sketched = [day for day in store.days(days) if day != SNAPSHOT_DAY]
    completeness = Completeness.of(parser, store, sketched, engine.cores)
    scanned = scan(engine, "events", source, functools.partial(flags.send_events, completeness), run.step)
    scanned.tally.report(source)
    _refuse_incomplete(config, store, completeness.incomplete_days(scanned.messages) if sketched else [])
    by_day = sum((own.events_by_day for own in scanned.summaries), Counter[int]())
    by_term = sum((own.events_by_term for own in scanned.summaries), Counter[Term | Like]())
    warnings = _warnings(config, store, days, expressions, by_day, by_term)
    sent = scanned.messages + read_files(engine, clustered, ["user", "cluster"], flags.send_clusters)
    for leaf, files in lists.items():
        sent += read_files(engine, files, ["user"], functools.partial(flags.send_list, leaf, parser.normalises_ids))
    found_days = sorted(map(numbered_day, by_day))
    ranges = periods_or_whole(per, within, [day for day in found_days if day in within])
    questions = [Question(expression, own) for expression in expressions for own in ranges.values()]
    Needs(questions, found_days)  # refuses questions that would take too many steps
    tested = evaluate(flags, sent, questions, found_days)
    return Membership(tested, scanned.tally, warnings, list(ranges), expressions, within)


def _stored_weights(
    store: SketchStore, days: DayRange, spellings: Mapping[Term | Like, Term | Like]
) -> Callable[[Leaf], float]:
    """A guess of each leaf's share of the events, from the last sketched day. A wrong guess costs only time."""
    shares: dict[Leaf, float] = {ALL: math.inf}
    for day in store.days(days)[-1:]:
        terms = {stored: leaf for leaf, stored in spellings.items() if isinstance(stored, Term)}
        for term, (events,) in store.rows(day, set(terms), ["events"]):
            shares[terms[term]] = events / store.day(day).events
    return lambda leaf: shares.get(leaf, _UNKNOWN_SHARE)


def _named(expression: Expression) -> list[Term | Like]:
    """The expression's terms and globs that name a dimension or a rule."""
    named = (part for part in parts(expression) if isinstance(part, Term | Like))
    return list(dict.fromkeys(each for each in named if each != ALL and not is_cluster(each)))


def _snapshot_day(config: Config, store: SketchStore, within: DayRange) -> DayRange:
    """A log without times is a snapshot. Return the one day that it was sketched as."""
    if required(config.events, "events").time or not (sketched := store.days(within)):
        return within
    if len(sketched) > 1:
        raise UserError("The log is a snapshot of one day, and several are sketched. Choose its --date.")
    return DayRange(sketched[0], sketched[0])


def _refuse_other_snapshots(store: SketchStore, needed: DayRange, shown: DayRange) -> None:
    if others := [day for day in store.days(needed) if day not in shown]:
        raise UserError(
            f"The log is a snapshot of one day, and the expression needs {describe_days(others)} too. "
            "Count it from the sketches."
        )


def _warnings(
    config: Config,
    store: SketchStore,
    days: DayRange,
    expressions: Sequence[Expression],
    by_day: Counter[int],
    by_term: Counter[Term | Like],
) -> list[list[str]]:
    """Return the warnings of each expression, and log them."""
    common = list(_newer_events(config, store, by_day))
    warnings = [
        [
            *common,
            *hints.never_on_one_day(each),
            *hints.empty_terms(config, store, days, [term for term in _named(each) if not by_term[term]]),
        ]
        for each in expressions
    ]
    for warning in dict.fromkeys(warning for own in warnings for warning in own):
        log.warning("%s", warning)
    return warnings


def _refuse_incomplete(config: Config, store: SketchStore, days: list[date]) -> None:
    if not days:
        return
    if redefined := mixed_definitions(config, store, days, [EVERYONE]):  # a new `where` looks like lost events
        raise UserError(redefined[EVERYONE])
    raise UserError(
        f"The log no longer has all the sketched users and events of {describe_days(days)}, so an exact answer could "
        "be too small. Choose a range that the log still holds, or count from the sketches. If the log has only lost "
        f"repeated events, sketch those days again first ({sketch_command(config, days)})."
    )


def _newer_events(config: Config, store: SketchStore, found: Counter[int]) -> Iterator[str]:
    sketched = {day: store.day(day).events for day in store.days(ALL_DAYS) if day_number(day) in found}
    newer = [day for number, events in found.items() if events > sketched.get(day := numbered_day(number), 0)]
    if newer and sketched and not required(config.events, "events").time and SNAPSHOT_DAY not in newer:
        raise UserError(f"The log is no longer the snapshot of {newer[0]}. Count that day from the sketches.")
    if newer and sketched:
        yield f"The log has events that are not sketched yet, on {describe_days(newer, most=4)}."
