"""An expression's true members, from the log, on Spark."""

import functools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from sketchlake.audiences import definitions, hints
from sketchlake.audiences.algebra import needed_terms
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.definitions import EVERYONE
from sketchlake.audiences.erased_users import keep_erased_out
from sketchlake.audiences.events import open_events
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, Term, parse, terms
from sketchlake.audiences.jobs.completeness import Completeness
from sketchlake.audiences.jobs.flags import Flags
from sketchlake.audiences.questions.queries import AudienceCount
from sketchlake.audiences.saved import SavedSegments
from sketchlake.audiences.stale_days import mixed_definitions, sketch_command
from sketchlake.audiences.store import SketchStore
from sketchlake.audiences.table_settings import open_store
from sketchlake.audiences.tables import USER_CLUSTERS
from sketchlake.config import Config, required
from sketchlake.days import ALL_DAYS, SNAPSHOT_DAY, DayRange, day_number, describe_days, numbered_day
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import EngineRequest
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.sources.accounting import Tally
from sketchlake.sources.scan import scan
from sketchlake.warehouse.reader import result_table
from sketchlake.warehouse.run import Run, RunOptions, running
from sketchlake.warehouse.task_reading import read_files

log = logging.getLogger(__name__)

_PART_EVENTS = 4_000_000


@dataclass
class Membership:
    messages: Messages  # each expression's count under its number, and MEMBERS of the first if they are listed
    tally: Tally
    warnings: list[list[str]]  # for each expression


def count_exactly(
    config: Config, expressions: Sequence[str], days: DayRange, request: EngineRequest
) -> list[AudienceCount]:
    with running(config, "count", RunOptions(request)) as run:
        run.is_recorded = False
        found = membership(run, expressions, days)
        with run.step("count", "Counting users"):
            totals = found.messages.totals()
    return [
        AudienceCount(text, users := totals[str(place)], users, users, True, found.warnings[place])
        for place, text in enumerate(expressions)
    ]


def membership(run: Run, texts: Sequence[str], days: DayRange, listed: bool = False) -> Membership:
    config = run.config
    events = required(config.events, "events")
    keep_erased_out(run)
    known = definitions.configured(config)
    expressions = [SavedSegments(config.warehouse, known).expanded(parse(text)) for text in texts]
    used = list(dict.fromkeys(term for expression in expressions for term in needed_terms(expression)))
    clusters = [term for term in used if term.dimension == CLUSTERS]
    store = open_store(config)
    Clusters(config).check(clusters, store)
    used += [ALL] * bool(clusters and ALL not in used)  # a cluster's users count only if they were there on these days
    definitions.check_terms((term for term in used if term not in clusters), known)
    store = store or SketchStore([])
    sketched = store.days(days)
    if not events.time and sketched:
        if len(sketched) > 1:
            raise UserError("The log is a snapshot of one day, and several are sketched. Choose its --date.")
        days = DayRange(sketched[0], sketched[0])
    rules = {term.value for term in used if term.dimension == RULES}
    source, parser = open_events(config, days, {term.dimension for term in used}, rules)
    clustered = result_table(config.warehouse, USER_CLUSTERS, "cluster").files if clusters else []
    in_clusters = sum(file.rows for file in clustered)
    engine = run.engine(source.workload)
    spelt = {term: hints.as_stored(config, term) for term in used}
    flags = Flags(spelt, expressions, listed, parts_for(source.most_rows + in_clusters, _PART_EVENTS, engine.cores))
    # An undated snapshot stands for the present, so it need not hold the users that were sketched of it.
    completeness = Completeness.of(parser, store, [day for day in sketched if day != SNAPSHOT_DAY], engine.cores)
    scanned = scan(engine, "events", source, functools.partial(flags.send_events, completeness), run.step)
    scanned.tally.report(source)
    by_day = sum((own for own, _ in scanned.summaries), Counter[int]())
    by_term = sum((own for _, own in scanned.summaries), Counter[Term]())
    _refuse_incomplete(config, store, completeness.incomplete_days(scanned.messages) if sketched else [])
    common = list(_newer_events(config, store, by_day))
    warnings = [
        [
            *common,
            *hints.empty_terms(
                config, store, days, [term for term in terms(each) if not (by_term[term] or term in (ALL, *clusters))]
            ),
        ]
        for each in expressions
    ]
    for warning in dict.fromkeys(warning for own in warnings for warning in own):
        log.warning("%s", warning)
    sent = scanned.messages + read_files(engine, clustered, ["user", "cluster"], flags.send_clusters)
    rows = scanned.messages.totals()["flagged"] + in_clusters
    tested = sent[flags.channel].gather(parts_for(rows, _PART_EVENTS, engine.cores), flags.test)
    return Membership(tested, scanned.tally, warnings)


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
        yield f"The log has events that are not sketched yet, on {describe_days(newer)}."
