"""The `sketch` job: scan the log into partial sketches, decide which days to replace, merge and write them."""

import functools
import hashlib
import json
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

from sketchlake.audiences import definitions
from sketchlake.audiences.definitions import open_store
from sketchlake.audiences.events import open_events
from sketchlake.audiences.jobs.sketch_merge import write_days
from sketchlake.audiences.jobs.sketch_task import DaySummary, collect_partials
from sketchlake.audiences.store import SketchStore, StoredDay
from sketchlake.audiences.tables import SEGMENT_SKETCHES
from sketchlake.days import SNAPSHOT_DAY, DayRange, describe_days, numbered_day
from sketchlake.engine.channels import Channel
from sketchlake.engine.messages import Stream
from sketchlake.engine.seam import Engine
from sketchlake.errors import UserError
from sketchlake.sketches.samples import Sizes
from sketchlake.sources.scan import scan
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.task_reading import read_files

log = logging.getLogger(__name__)

_STORED = Channel.of("stored", SEGMENT_SKETCHES.schema)


@dataclass
class Plan:
    written: dict[date, StoredDay] = field(default_factory=dict)
    removed: list[date] = field(default_factory=list)
    unchanged: list[date] = field(default_factory=list)
    kept: list[date] = field(default_factory=list)  # the log now has fewer events than they do


def sketch(run: Run, days: DayRange) -> dict[str, int]:
    """Sketch the days asked for, or else those found. Returns the run's counts."""
    config, allow_shrink = run.config, run.options.allow_shrink
    if allow_shrink and not (days.first and days.last):
        raise UserError("--allow-shrink can delete history, so it needs --date, or both --from and --to.")
    source, parser = open_events(config, days)
    open_store(config)  # refuses changed settings before Spark starts
    run.will_write(SEGMENT_SKETCHES, REJECTS)
    sizes = Sizes(**dict(config.sketch))
    task = functools.partial(collect_partials, parser, sizes)
    engine = run.engine(source.workload)
    scanned = scan(engine, "events", source, task, run.step)
    run.lock()
    read = set(source.origins())
    run.reject(scanned.rejects, lambda file: days.is_dated and file not in read)
    scanned.tally.report(source)
    found = _summarise(scanned.summaries)
    store = open_store(config)
    plan = plan_days(found, store, days, definitions.configured(config), allow_shrink)
    if found or store:
        table = run.table(SEGMENT_SKETCHES, definitions.table_settings(config))
    if replaced := sorted([*plan.written, *plan.removed]):
        with run.step("write", f"Merging and writing {len(replaced)} day(s)"):
            writer = run.writer(SEGMENT_SKETCHES)
            written = write_days(scanned.messages, plan.written, found, sizes, writer)
            written += _history(engine, table, plan, definitions.configured(config)).map(writer.write)
            run.write(Write(SEGMENT_SKETCHES, partitions=replaced), written=written)
    counts = scanned.tally.counts() | {f"days_{outcome}": len(dates) for outcome, dates in vars(plan).items()}
    _report(plan, found, store, days)
    run.finish(counts, days.or_found(found))
    return counts


def _summarise(of_tasks: list[dict[int, DaySummary]]) -> dict[date, DaySummary]:
    found: dict[date, DaySummary] = defaultdict(DaySummary)
    for summaries in of_tasks:
        for day, summary in summaries.items():
            found[numbered_day(day)].add(summary)
    return {day: summary for day, summary in found.items() if summary.events}


def plan_days(
    found: dict[date, DaySummary],
    store: SketchStore | None,
    days: DayRange,
    configured: dict[str, str],
    allow_shrink: bool,
) -> Plan:
    plan = Plan()
    stored_days = set(store.days(days)) if store else set()
    for day in sorted(found.keys() | (stored_days if days.is_dated else set())):
        summary = found.get(day, DaySummary())
        stored = store.day(day) if store and day in stored_days else StoredDay(0, {}, "")
        content = json.dumps([summary.events, summary.checksum, configured], sort_keys=True)
        fingerprint = hashlib.sha256(content.encode()).hexdigest()[:32]
        if summary.events < stored.events and not (allow_shrink or (day == SNAPSHOT_DAY and summary.events)):
            plan.kept.append(day)
        elif not summary.events:
            plan.removed.append(day)
        elif fingerprint == stored.fingerprint:
            plan.unchanged.append(day)
        else:
            plan.written[day] = StoredDay(summary.events, stored.definitions | configured, fingerprint)
    return plan


def _history(engine: Engine, table: Snapshot, plan: Plan, configured: dict[str, str]) -> Stream:
    """A day's files are replaced whole, so the dimensions and rules that the config has dropped are copied."""
    dropped = {day: stored.definitions.keys() - configured for day, stored in plan.written.items()}
    names, days = sorted(set().union(*dropped.values())), [day for day in dropped if dropped[day]]
    if names:
        log.warning(
            "No longer in the config, and kept as stored for %s: %s. Put them back to bring them up to date or to "
            "erase users from them.",
            describe_days(days),
            ", ".join(names),
        )
    files = [file for file in table.files if file.partition["day"] in days]
    kept = read_files(
        engine, files, list(_STORED.columns), lambda rows: _STORED.to(0, definitions.defined_by(rows, names))
    )
    return kept.stream(_STORED, 1)


def _report(plan: Plan, found: dict[date, DaySummary], store: SketchStore | None, days: DayRange) -> None:
    for outcome, dates in (("Wrote", plan.written), ("Unchanged:", plan.unchanged), ("Removed", plan.removed)):
        if dates:
            log.info("%s %s.", outcome, describe_days(dates, most=3))
    if not (found or plan.kept or plan.removed):
        log.warning("The log has no events with a user (%s), so nothing was written.", days)
    if store and plan.kept:
        first = plan.kept[0]
        message = (
            f"Kept the stored sketches of {describe_days(plan.kept)}, because the log now has fewer events "
            f"({found.get(first, DaySummary()).events:,} against {store.day(first).events:,} on {first}). "
            "If that is intended, run again with --allow-shrink and the dates."
        )
        if days.is_dated:
            raise UserError(message)
        log.warning("%s", message)
