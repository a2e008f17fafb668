"""The `sketch` job: scan the log into partial sketches, merge them, and replace the days that would lose no user."""

import functools
import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.audiences import definitions, table_settings
from sketchlake.audiences.counted_files import CountedFile, CountedFiles
from sketchlake.audiences.definitions import EVERYONE
from sketchlake.audiences.erased_users import keep_erased_out
from sketchlake.audiences.events import EventParser, open_events
from sketchlake.audiences.jobs.completeness import incomplete_without_filters
from sketchlake.audiences.jobs.late_events import add_late_events
from sketchlake.audiences.jobs.oddities import Oddities, report_case_variants
from sketchlake.audiences.jobs.sampled_events import SampledEvents
from sketchlake.audiences.jobs.sketch_merge import write_days
from sketchlake.audiences.jobs.sketch_task import DaySummary, ScanSummary, collect_partials
from sketchlake.audiences.jobs.versions import Versions
from sketchlake.audiences.store import SketchStore, StoredDay
from sketchlake.audiences.tables import SAMPLED_EVENTS, SEGMENT_SKETCHES, SKETCH_INPUTS
from sketchlake.config import required
from sketchlake.days import ALL_DAYS, SNAPSHOT_DAY, DayRange, describe_days, numbered_day
from sketchlake.engine.channels import Channel
from sketchlake.engine.messages import Messages
from sketchlake.errors import UserError
from sketchlake.sketches.samples import Sizes
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Source
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.task_reading import read_files
from sketchlake.warehouse.writer import FILES

log = logging.getLogger(__name__)

_CARRIED = Channel.of("carried sketches", SEGMENT_SKETCHES.schema)

Files = list[dict[str, Any]]


@dataclass
class Outcome:
    written: dict[date, StoredDay] = field(default_factory=dict)
    extended: dict[date, StoredDay] = field(default_factory=dict)  # late events were added to what was stored
    removed: list[date] = field(default_factory=list)
    unchanged: list[date] = field(default_factory=list)
    # The log has lost users of these days, and has nothing new for them.
    kept: list[date] = field(default_factory=list)

    @property
    def replaced(self) -> list[date]:
        return sorted([*self.written, *self.extended, *self.removed])


def sketch(run: Run, days: DayRange, rebuilds: bool = False) -> dict[str, int]:
    """Sketch the given days, or all days of the log if none is given. Return the run's counts."""
    config = run.config
    has_times = bool(required(config.events, "events").time)
    if run.options.allow_shrink and has_times and not (rebuilds or (days.first and days.last)):
        raise UserError("--allow-shrink can delete history, so it needs --date, or both --from and --to.")
    keep_erased_out(run)
    source, parser = open_events(config, days, starts_anew=rebuilds)
    run.will_write(SKETCH_INPUTS, SAMPLED_EVENTS, SEGMENT_SKETCHES, REJECTS)
    if not rebuilds:
        table_settings.open_store(config)  # refuses changed settings before any work
    task = functools.partial(collect_partials, parser, Sizes(**dict(config.sketch)))
    scanned = scan(run.engine(source.workload), "events", source, task, run.step)
    read = set(source.origins())
    run.reject(scanned.rejects, lambda file: days.is_dated and file not in read)
    scanned.tally.report(source)
    found, oddities = _summarise(scanned.summaries)
    run.lock()
    update = _Update(run, source, parser, found, rebuilds)
    outcome = update.apply(scanned.messages, days, "dmy" if oddities.has_dotted_dates else None)
    least_users = max((np.count_nonzero(day.gauge) for day in found.values()), default=0)
    oddities.report(config, scanned.tally.accepted, int(least_users))
    _report(run, outcome, days)
    counts = scanned.tally.counts() | {f"days_{name}": len(dates) for name, dates in vars(outcome).items()}
    run.finish(counts, days.or_found(found))
    return counts


def _summarise(of_tasks: list[ScanSummary]) -> tuple[dict[date, DaySummary], Oddities]:
    found: dict[date, DaySummary] = defaultdict(DaySummary)
    oddities = Oddities()
    for task in of_tasks:
        oddities.add(task.oddities)
        for day, summary in task.days.items():
            found[numbered_day(day)].add(summary)
    return dict(found), oddities


class _Update:
    """Decides what becomes of each day, and commits it. The warehouse must be locked."""

    def __init__(
        self, run: Run, source: Source, parser: EventParser, found: dict[date, DaySummary], rebuilds: bool
    ) -> None:
        self._run = run
        self._source = source
        self._parser = parser
        self._found = found
        table = run.base(SEGMENT_SKETCHES)
        self._dropped = SketchStore(table.files if table and rebuilds else [])
        self._store = None if rebuilds else table_settings.checked_store(run.config, table)
        if self._store and table_settings.normalises_ids(self._store.properties) != parser.normalises_ids:
            raise UserError("Another run has rebuilt the sketches since this one began. Run it again.")
        self._stored = self._store or SketchStore([])
        self._counted = CountedFiles(parser.config, run.base(SKETCH_INPUTS), self._store)
        self._definitions = {EVERYONE: str(definitions.of_everyone(run.config)), **definitions.configured(run.config)}
        self._writer = run.writer(SEGMENT_SKETCHES)
        self._outcome = Outcome()
        self._events = SampledEvents(run, self._stored, self._definitions)

    def apply(self, partials: Messages, days: DayRange, found_date_order: str | None) -> Outcome:
        outcome = self._outcome
        stored_days = set(self._stored.days(days))
        self._refuse_collapsed_rebuild()
        outcome.unchanged = [day for day in sorted(stored_days & self._found.keys()) if self._is_unchanged(day)]
        candidates = {day: self._described(day) for day in sorted(self._found.keys() - outcome.unchanged)}
        # Stored days that have no events now. An undated run leaves them alone, unless a new `where` is the cause.
        absent = {day for day in stored_days - self._found.keys() if days.is_dated or not self._has_same_users(day)}
        files = self._write(partials, candidates)
        versions = Versions(self._stored, SketchStore(map(self._writer.data_file, files)))
        losing = self._losing_days(versions, stored_days & candidates.keys(), absent)
        outcome.written = {day: description for day, description in candidates.items() if day not in losing}
        outcome.removed = sorted({*absent, *self._dropped.days(ALL_DAYS)} - losing - candidates.keys())
        self._sample_events(partials)
        late_files = self._extend(versions, losing)
        committed = self._of_days(files, outcome.written) + self._of_days(late_files, outcome.extended)
        self._run.discard([file for file in files + late_files if file not in committed])
        self._commit(committed + self._carried_files(), found_date_order)
        report_case_variants(versions.fresh, list(outcome.written))
        return outcome

    def _refuse_collapsed_rebuild(self) -> None:
        if dropped := self._dropped.days(ALL_DAYS):
            before = sum(self._dropped.day(day).events for day in dropped)
            self._run.refuse_collapse("The log", sum(day.events for day in self._found.values()), before, "events")

    def _fingerprint(self, day: date) -> str:
        return hashlib.sha256(f"{self._found[day].events} {self._found[day].checksum}".encode()).hexdigest()[:32]

    def _has_same_users(self, day: date) -> bool:
        """Whether the stored day was made with the config's definition of everyone."""
        return definitions.are_same(self._stored.day(day).definitions[EVERYONE], self._definitions[EVERYONE])

    def _is_unchanged(self, day: date) -> bool:
        stored = self._stored.day(day)
        is_same = (definitions.are_same(own, stored.definitions.get(name)) for name, own in self._definitions.items())
        return stored.fingerprint == self._fingerprint(day) and all(is_same)

    def _described(self, day: date) -> StoredDay:
        events = self._found[day].events
        stored = self._stored.day(day) if self._stored.files([day]) else StoredDay(0, {}, "", {})
        uncovered = stored.uncovered_after(events, self._definitions)
        return StoredDay(events, stored.definitions | self._definitions, self._fingerprint(day), uncovered)

    def _write(self, partials: Messages, days: Mapping[date, StoredDay]) -> Files:
        if not days:
            return []
        with self._run.step("write", f"Merging and writing {len(days)} day(s)"):
            written = write_days(partials, days, self._found, Sizes(**dict(self._run.config.sketch)), self._writer)
            return written.collect(FILES)[0].to_pylist()

    def _sample_events(self, partials: Messages) -> None:
        """Write the sampled events. Unchanged days are included, because days from format 1 have none yet."""
        if whole := {day: self._fingerprint(day) for day in (*self._outcome.written, *self._outcome.unchanged)}:
            with self._run.step("events", "Writing the sample of single events"):
                self._events.replace(partials, whole, self._found)
        if gained := self._events.written_days.intersection(self._outcome.unchanged):
            log.info("Wrote the sample of single events for %s.", describe_days(gained, most=3))

    def _losing_days(self, versions: Versions, changed: set[date], absent: set[date]) -> set[date]:
        """The stored days that would lose users if they were replaced by what the log has now."""
        run = self._run
        if run.options.allow_shrink:
            return set()
        if SNAPSHOT_DAY in changed:  # An undated snapshot describes the present, so it may lose users.
            users = [store.everyone(SNAPSHOT_DAY).users for store in (versions.fresh, versions.stored)]
            run.refuse_collapse("The snapshot", round(users[0]), users[1], "users")
            changed = changed - {SNAPSHOT_DAY}
        redefined = {day for day in changed | absent if not self._has_same_users(day)}
        losing = absent - redefined
        if changed - redefined:
            with run.step("compare", "Checking that no user would be lost"):
                losing |= versions.days_losing_users(run.engine(), self._parser, changed - redefined)
        return losing | set(incomplete_without_filters(run, self._stored, sorted(redefined)) if redefined else [])

    def _extend(self, versions: Versions, losing: set[date]) -> Files:
        """Add the log's late events to those days, if it has any."""
        outcome = self._outcome
        files = Files()
        extensible = {
            day for day in losing & self._found.keys() if self._parser.config.time and self._has_same_users(day)
        }
        uncounted = {
            day: own for day in extensible if (own := self._counted.uncounted(day, self._found[day].contents()))
        }
        if uncounted:
            with self._run.step("late", f"Adding late events to {len(uncounted)} day(s)"):
                outcome.extended, files = add_late_events(self._run, self._source, self._parser, versions, uncounted)
                # In a rewritten file we cannot tell which events are late. Such a day loses its sampled events.
                late = {day: frozenset(own.new) for day, own in uncounted.items() if not own.rewritten}
                fingerprints = {day: own.fingerprint for day, own in outcome.extended.items()}
                self._events.extend(self._source, self._parser, fingerprints, late)
        for day in sorted(losing - outcome.extended.keys()):
            was_extended = day in extensible and any(each.is_late for each in self._counted.of_day(day))
            is_complete = was_extended and versions.shared_names(day) == self._definitions.keys()
            (outcome.unchanged if is_complete else outcome.kept).append(day)
        return files

    def _of_days(self, files: Files, days: Collection[date]) -> Files:
        return [file for file in files if self._writer.data_file(file).partition["day"] in days]

    def _carried_files(self) -> Files:
        """A day's files are replaced whole, so the dimensions and rules that the config has dropped are copied."""
        dropped = {day: own.definitions.keys() - self._definitions for day, own in self._outcome.written.items()}
        if not (names := sorted(set().union(*dropped.values()))):
            return []
        days = [day for day in dropped if dropped[day]]
        log.info("No longer in the config, and kept as stored for %s: %s.", describe_days(days), ", ".join(names))
        carried = read_files(
            self._run.engine(),
            self._stored.files(days),
            list(_CARRIED.columns),
            lambda rows: _CARRIED.to(0, definitions.defined_by(rows, names)),
        )
        return carried.stream(_CARRIED, 1).map(self._writer.write).collect(FILES)[0].to_pylist()

    def _commit(self, files: Files, found_date_order: str | None) -> None:
        """Commit `sketch_inputs` before the sketches.

        It keeps the rows of each day's old version too, so it stays right if the run dies between the two commits.
        """
        run = self._run
        outcome = self._outcome
        if not (self._found or self._store or outcome.replaced):
            return
        properties = table_settings.properties_for(run.config, self._store, found_date_order)
        if not self._dropped.days(ALL_DAYS):  # until a rebuild has replaced them, the stored days keep their settings
            run.table(SEGMENT_SKETCHES, properties)
        inputs = {day: rows for day in self._found if (rows := self._input_rows(day))}
        writes = [Write(SKETCH_INPUTS, partitions=[*inputs, *outcome.removed])] if inputs or outcome.removed else []
        before, after = self._events.writes(outcome.replaced)
        writes += before
        writes += [Write(SEGMENT_SKETCHES, partitions=outcome.replaced)] if outcome.replaced else []
        batches = (pa.RecordBatch.from_pylist(rows, SKETCH_INPUTS.schema) for rows in inputs.values())
        run.commit(writes, [*run.writer(SKETCH_INPUTS).files(batches), *self._events.files, *files])
        run.table(SEGMENT_SKETCHES, properties)
        run.commit(after, [])

    def _input_rows(self, day: date) -> list[dict[str, object]]:
        """The day's new rows of `sketch_inputs`, or none if the stored rows are still right."""
        outcome = self._outcome
        before = self._counted.of_day(day)
        contents = self._found[day].contents().items()
        now = sorted(CountedFile(self._counted.name_of(location), content) for location, content in contents)
        versions = {self._stored.day(day).fingerprint: before} if before else {}
        if day in outcome.extended:
            known = {(each.file, each.content) for each in before}
            late = [each._replace(is_late=True) for each in now if (each.file, each.content) not in known]
            versions[outcome.extended[day].fingerprint] = before + late
        elif day in outcome.written or (self._is_unchanged(day) and now != before):
            versions[self._fingerprint(day)] = now
        else:
            return []
        return [
            {
                "day": day,
                "fingerprint": fingerprint,
                "file": each.file,
                **each.content._asdict(),
                "is_late": each.is_late,
            }
            for fingerprint, files in versions.items()
            for each in files
        ]


def _report(run: Run, outcome: Outcome, days: DayRange) -> None:
    for verb, dates in (("Wrote", outcome.written), ("Unchanged:", outcome.unchanged), ("Removed", outcome.removed)):
        if dates:
            log.info("%s %s.", verb, describe_days(dates, most=3))
    if not any(vars(outcome).values()):
        log.warning("The log has no events with a user (%s), so nothing was written.", days)
    if outcome.extended:
        log.warning(
            "Added late events to %s, and kept the users that the log no longer has. %s",
            describe_days(outcome.extended),
            _how_to_shrink(run, min(outcome.extended)),
        )
    if outcome.kept:
        message = (
            f"Kept the stored sketches of {describe_days(outcome.kept)}, because the log no longer has all of their "
            f"users. {_how_to_shrink(run, outcome.kept[0])}"
        )
        if days.is_dated:
            raise UserError(message)
        log.warning("%s", message)


def _how_to_shrink(run: Run, day: date) -> str:
    command = run.config.command("sketch", "--date", day, "--allow-shrink")
    return f"If a day should hold only what the log has now, replace it with --allow-shrink ({command})."
