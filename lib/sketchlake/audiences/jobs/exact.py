"""An expression's true members, from the log, on Spark."""

import functools
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from sketchlake.audiences import definitions
from sketchlake.audiences.algebra import needed_terms
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.definitions import open_store
from sketchlake.audiences.events import open_events
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, parse
from sketchlake.audiences.jobs.flags import Flags
from sketchlake.audiences.questions.queries import AudienceCount
from sketchlake.audiences.saved import SavedSegments
from sketchlake.audiences.tables import USER_CLUSTERS
from sketchlake.config import Config, required
from sketchlake.days import SNAPSHOT_DAY, DayRange, day_number, describe_days, numbered_day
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


def count_exactly(
    config: Config, expressions: Sequence[str], days: DayRange, request: EngineRequest
) -> list[AudienceCount]:
    with running(config, "count", RunOptions(request)) as run:
        run.is_recorded = False
        found = membership(run, expressions, days)
        with run.step("count", "Counting users"):
            totals = found.messages.totals()
    return [AudienceCount(text, n := totals[str(place)], n, n, True) for place, text in enumerate(expressions)]


def membership(run: Run, texts: Sequence[str], days: DayRange, listed: bool = False) -> Membership:
    config = run.config
    known = definitions.configured(config)
    expressions = [SavedSegments(config.warehouse, known).expanded(parse(text)) for text in texts]
    used = list(dict.fromkeys(term for expression in expressions for term in needed_terms(expression)))
    clusters = [term for term in used if term.dimension == CLUSTERS]
    Clusters(config.warehouse).check(clusters)
    used += [ALL] * bool(clusters and ALL not in used)  # a cluster's users count only if they were there on these days
    events = required(config.events, "events")
    definitions.check_terms((term for term in used if term not in clusters), known)
    store = open_store(config)
    sketched = {day: store.day(day).events for day in store.days(days)} if store else {}
    if not events.time and sketched:
        if len(sketched) > 1:
            raise UserError("The log is a snapshot of one day, and several are sketched. Choose its --date.")
        days = DayRange(*[min(sketched)] * 2)
    rules = {term.value for term in used if term.dimension == RULES}
    source, parser = open_events(config, days, {term.dimension for term in used}, rules)
    clustered = result_table(config.warehouse, USER_CLUSTERS, "cluster").files if clusters else []
    in_clusters = sum(file.rows for file in clustered)
    engine = run.engine(source.workload)
    flags = Flags(used, expressions, listed, parts_for(source.most_rows + in_clusters, _PART_EVENTS, engine.cores))
    scanned = scan(engine, "events", source, functools.partial(flags.send_events, parser), run.step)
    scanned.tally.report(source)
    _check_log(sum(scanned.summaries, Counter()), sketched, bool(events.time), days)
    sent = scanned.messages + read_files(engine, clustered, ["user", "cluster"], flags.send_clusters)
    rows = scanned.messages.totals()["flagged"] + in_clusters
    tested = sent[flags.channel].gather(parts_for(rows, _PART_EVENTS, engine.cores), flags.test)
    return Membership(tested, scanned.tally)


def _check_log(found: Counter[int], sketched: dict[date, int], has_times: bool, days: DayRange) -> None:
    """Both count each day's events."""
    if gone := [day for day, count in sketched.items() if found[day_number(day)] < count]:
        raise UserError(
            f"The log no longer has all the sketched events of {describe_days(gone)}, so an exact answer "
            "would be too small. Choose a range that the log still holds, or count from the sketches."
        )
    if not has_times and any(found[day_number(d)] != n for d, n in sketched.items() if d != SNAPSHOT_DAY):
        raise UserError(f"The log is no longer the snapshot of {days}. Count that day from the sketches.")
    if sketched and (newer := [d for n in found if found[n] > sketched.get(d := numbered_day(n), 0)]):
        log.warning("The log has events that are not sketched yet, on %s.", describe_days(newer))
