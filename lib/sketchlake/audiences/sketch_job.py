"""The `sketch` job: scan the log into partial sketches, decide which days to replace, merge and write them."""

import functools
import hashlib
import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sketchlake.audiences import meanings
from sketchlake.audiences.events import open_events
from sketchlake.audiences.expression import ALL, RULES
from sketchlake.audiences.queries import open_store
from sketchlake.audiences.sketch_task import DaySummary, collect_partials
from sketchlake.audiences.store import SketchStore, StoredDay
from sketchlake.config import Config
from sketchlake.days import SNAPSHOT_DAY, DayRange, day_number, describe_days, numbered_day
from sketchlake.errors import UserError
from sketchlake.sketches.merge import KEY, merge_partials
from sketchlake.sketches.samples import PARTIAL_SCHEMA, Sizes, day_cutoff
from sketchlake.sources.scan import scan
from sketchlake.spark.session import spark_session
from sketchlake.spark.tasks import Stream
from sketchlake.tables.contracts import SEGMENT_SKETCHES
from sketchlake.tables.parcels import frame_of
from sketchlake.tables.reader import Snapshot
from sketchlake.tables.run import Run, Write

log = logging.getLogger(__name__)

_FILE_BYTES = 256 << 20  # of partial sketches that merge into one file
_LEAST_TASK_BYTES = 8 << 20


@dataclass
class Plan:
    written: dict[date, StoredDay] = field(default_factory=dict)
    removed: list[date] = field(default_factory=list)
    unchanged: list[date] = field(default_factory=list)
    kept: list[date] = field(default_factory=list)  # the log now has fewer events than they do


def sketch(config: Config, days: DayRange, allow_shrink: bool = False) -> dict[str, int]:
    """Sketch the days asked for, or else those found. Returns the run's counts."""
    if allow_shrink and not (days.first and days.last):
        raise UserError("--allow-shrink can delete history, so it needs --date, or both --from and --to.")
    source, parser = open_events(config, days)
    open_store(config)  # refuses changed settings before Spark starts
    run, sizes = Run(config.warehouse, "sketch"), Sizes(**dict(config.sketch))
    task = functools.partial(collect_partials, parser, sizes)
    with (
        spark_session(config.timezone, run.step) as spark,
        scan(spark, source, task, PARTIAL_SCHEMA, run.step) as scanned,
        run.lock(),
    ):
        origins = source.origins() if days.is_dated else None
        run.replace_rejects({"events": scanned.rejects}, scanned.tally.rejected.total(), origins)
        scanned.tally.report(source)
        found = _summarise(scanned.summaries)
        store = open_store(config)
        plan = plan_days(found, store, days, meanings.definitions(config), allow_shrink)
        if found or store:
            table = run.table(SEGMENT_SKETCHES, meanings.table_settings(config))
        if replaced := sorted([*plan.written, *plan.removed]):
            with run.step("write", f"Merging and writing {len(replaced)} day(s)"):
                merged = _merged(scanned.rows, plan, found, sizes)
                rows = _with_history(merged, table, plan, meanings.definitions(config))
                run.write(Write(SEGMENT_SKETCHES, rows, replaced))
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
    definitions: dict[str, str],
    allow_shrink: bool,
) -> Plan:
    plan = Plan()
    stored_days = set(store.days(days)) if store else set()
    for day in sorted(found.keys() | (stored_days if days.is_dated else set())):
        summary = found.get(day, DaySummary())
        stored = store.day(day) if store and day in stored_days else StoredDay(0, {}, "")
        content = json.dumps([summary.events, summary.checksum, definitions], sort_keys=True)
        fingerprint = hashlib.sha256(content.encode()).hexdigest()[:32]
        if summary.events < stored.events and not (allow_shrink or (day == SNAPSHOT_DAY and summary.events)):
            plan.kept.append(day)
        elif not summary.events:
            plan.removed.append(day)
        elif fingerprint == stored.fingerprint:
            plan.unchanged.append(day)
        else:
            plan.written[day] = StoredDay(summary.events, stored.definitions | definitions, fingerprint)
    return plan


def _merged(partials: DataFrame, plan: Plan, found: dict[date, DaySummary], sizes: Sizes) -> Stream:
    """Each day is one file or, if it is large, several. Files are dealt out to tasks by size."""
    spark = partials.sparkSession
    total = sum(found[day].partial_bytes for day in plan.written)
    cores = spark.sparkContext.defaultParallelism
    task_bytes = min(max(total / cores, _LEAST_TASK_BYTES), _FILE_BYTES)
    first_tasks, file_counts, before = [], [], 0
    for day in plan.written:
        first_tasks.append(int(before / task_bytes))
        file_counts.append(math.ceil(found[day].partial_bytes / task_bytes))
        before += found[day].partial_bytes
    tasks = max((first + count for first, count in zip(first_tasks, file_counts, strict=True)), default=1)
    place = f"array_position(array({', '.join(map(str, map(day_number, plan.written)))}), unix_date(day))"
    task = F.expr(
        f"element_at(array({', '.join(map(str, first_tasks))}), int({place}))"
        f" + pmod(hash(dimension, value), element_at(array({', '.join(map(str, file_counts))}), int({place})))"
    )
    cutoffs = {day_number(day): day_cutoff(found[day].gauge, sizes.day_sample) for day in plan.written}
    stored = {day_number(day): description for day, description in plan.written.items()}

    def merge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (_describe_days(batch, stored) for batch in merge_partials(batches, cutoffs, sizes))

    wanted = partials.where(F.col("day").isin(list(plan.written)))
    return Stream(wanted.repartitionById(tasks, task).sortWithinPartitions(KEY) if plan.written else wanted, merge)


def _describe_days(batch: pa.RecordBatch, stored: dict[int, StoredDay]) -> pa.RecordBatch:
    """Add the columns that only a day's `all` row fills."""
    is_all = pc.equal(batch["dimension"], ALL.dimension).to_numpy(zero_copy_only=False)
    days = [stored[day] for day in batch["day"].view(pa.int32()).to_numpy()[is_all]]
    places = pa.array(np.cumsum(is_all) - 1, mask=~is_all)
    for name in ("definitions", "fingerprint"):
        values = pa.array([getattr(day, name) for day in days], SEGMENT_SKETCHES.schema.field(name).type)
        batch = batch.append_column(name, values.take(places))
    return batch


def _with_history(rows: Stream, table: Snapshot, plan: Plan, definitions: dict[str, str]) -> Stream | DataFrame:
    """A day's files are replaced whole, so the dimensions and rules that the config has dropped are copied."""
    dropped = {day: stored.definitions.keys() - definitions for day, stored in plan.written.items()}
    if not (names := sorted(set().union(*dropped.values()))):
        return rows
    days = [day for day in dropped if dropped[day]]
    log.warning(
        "No longer in the config, and kept as stored for %s: %s. Put them back to bring them up to date or to "
        "erase users from them.",
        describe_days(days),
        ", ".join(names),
    )
    defined_by = f"if(dimension = '{RULES}', concat(dimension, ':', value), dimension)"
    history = frame_of(
        rows.frame.sparkSession,
        [file for file in table.files if file.partition["day"] in days],
        SEGMENT_SKETCHES.schema,
    )
    kept = history.where(F.expr(defined_by).isin(names))
    return rows.map(iter, SEGMENT_SKETCHES.schema).unionByName(kept.sortWithinPartitions(KEY))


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
