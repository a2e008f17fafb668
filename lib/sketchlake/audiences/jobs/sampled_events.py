"""The part of `sketch` that writes `sampled_events`.

A day's rows carry the fingerprint of its sketches, and a reader takes only the rows whose fingerprint matches. New rows
are added before the sketches are committed, and old rows are removed afterwards. So a reader finds matching rows even
if a run dies between those commits.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.arrays.murmur import hash_ids
from sketchlake.audiences import definitions
from sketchlake.audiences.event_store import HEAD_HASH, Head, files_by_day, read_heads, read_rows
from sketchlake.audiences.events import EventParser
from sketchlake.audiences.jobs.sketch_task import PARTIAL_EVENTS, DaySummary, labels_of
from sketchlake.audiences.store import SketchStore
from sketchlake.audiences.tables import SAMPLED_EVENTS
from sketchlake.days import day_number, numbered_day
from sketchlake.engine.channels import Inbox, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.sketches.event_collector import EventCollector
from sketchlake.sketches.event_rows import ROWS_A_SAMPLED_USER, EventRows, step_under
from sketchlake.sketches.samples import Sizes, day_cutoff
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.scan import read_again
from sketchlake.sources.source import Batch, Source
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.writer import FILES, TableWriter

_PART_ROWS = 3_000_000
_WRITTEN_ROWS = 1 << 17
# Parquet stores these texts in a dictionary anyway. Passing it the codes avoids building millions of strings.
_CODED = pa.dictionary(pa.int32(), pa.string())
_CODED_COLUMNS = {"fingerprint": _CODED, "segments": pa.list_(_CODED)}
_AS_WRITTEN = replace(
    SAMPLED_EVENTS,
    columns=[(name, _CODED_COLUMNS.get(name, kind), text) for name, kind, text in SAMPLED_EVENTS.columns],
)


@dataclass(frozen=True)
class _Plan:
    """How to make one day's rows."""

    fingerprint: str
    definitions: dict[str, str]
    theta: int
    stored_files: tuple[DataFile, ...]
    extends: str | None = None  # the fingerprint of stored rows that the new ones are added to


class SampledEvents:
    """Writes the sampled events of one run. The warehouse must be locked."""

    def __init__(self, run: Run, stored: SketchStore, configured: dict[str, str]) -> None:
        self._run = run
        self._stored = stored
        self._configured = configured
        self._sizes = Sizes(**dict(run.config.sketch))
        self._stored_files = files_by_day(run.base(SAMPLED_EVENTS))
        self._fingerprints: dict[date, str] = {}
        self.files: list[dict[str, Any]] = []

    def replace(self, partials: Messages, fingerprints: Mapping[date, str], found: Mapping[date, DaySummary]) -> None:
        """Write the rows of days that were read completely. A day is skipped if the same rows are already stored."""
        plans = {
            day: _Plan(
                fingerprint,
                self._configured,
                step_under(day_cutoff(found[day].gauge, self._sizes.day_sample)),
                self._stored_files.get(day, ()),
            )
            for day, fingerprint in fingerprints.items()
        }
        self._write(partials, plans, sum(min(found[day].events, self._most_rows) for day in plans))

    def extend(
        self, source: Source, parser: EventParser, fingerprints: Mapping[date, str], late: Mapping[date, frozenset[str]]
    ) -> None:
        """Add the events of each day's `late` files. Any other day loses its rows when it gets its new fingerprint."""
        plans = {}
        for day in late.keys() & fingerprints.keys():
            files = self._stored_files.get(day, ())
            before = self._stored.day(day).fingerprint
            if head := read_heads(files).get(before):
                shared = {
                    name: own
                    for name, own in head.definitions.items()
                    if definitions.are_same(own, self._configured.get(name))
                }
                plans[day] = _Plan(fingerprints[day], shared, head.theta, files, extends=before)
        if plans:
            unread = frozenset(source.origins()).difference(*(late[day] for day in plans))
            task = functools.partial(_collect_late, parser, self._sizes, {day: late[day] for day in plans})
            self._write(read_again(self._run.engine(), source, task, unread), plans, len(plans) * self._most_rows)

    @property
    def _most_rows(self) -> int:
        return ROWS_A_SAMPLED_USER * self._sizes.day_sample

    def _write(self, partials: Messages, plans: Mapping[date, _Plan], rows: int) -> None:
        if not plans:
            return
        self._run.table(SAMPLED_EVENTS)  # Create the table first, so that `erase` finds the files of a run that died.
        self._fingerprints |= {day: plan.fingerprint for day, plan in plans.items()}
        parts = min(len(plans), parts_for(rows, _PART_ROWS, partials.engine.cores))
        targets = {day_number(day): (place % parts, plans[day].theta) for place, day in enumerate(sorted(plans))}
        sent = partials.map(PARTIAL_EVENTS, functools.partial(_send, targets), 1).stream(PARTIAL_EVENTS)
        merge = functools.partial(_merge, dict(plans), self._most_rows, self._run.writer(_AS_WRITTEN))
        self.files += sent.gather(parts, merge).collect(FILES)[0].to_pylist()

    @property
    def written_days(self) -> set[date]:
        writer = self._run.writer(SAMPLED_EVENTS)
        return {writer.data_file(file).partition["day"] for file in self.files}

    def writes(self, replaced: Collection[date]) -> tuple[list[Write], list[Write]]:
        """The commits before and after the one in which the sketches of these days are replaced or removed."""
        written = self.written_days
        # Two sets of rows must never have one fingerprint.
        clashing = {day for day in written if self._fingerprints[day] in read_heads(self._stored_files.get(day, ()))}
        outdated = (written | (set(replaced) - self._fingerprints.keys())) - clashing
        first, last = (
            [file for day in days for file in self._stored_files.get(day, ())] for days in (clashing, outdated)
        )
        return (
            [Write(SAMPLED_EVENTS, partitions=[], removed=first)] if written else [],
            [Write(SAMPLED_EVENTS, partitions=[], removed=last)] if last else [],
        )


def _collect_late(
    parser: EventParser,
    sizes: Sizes,
    late: Mapping[date, frozenset[str]],
    batches: Iterator[Batch],
    account: RowAccount,
) -> Outbox:
    for batch in batches:
        events = parser.parse(batch, account)
        for day, rows in events.rows_by_day.items():
            if batch.file in late.get(numbered_day(day), ()):
                collector = EventCollector(day, sizes)
                collector.add(rows, *hash_ids(events.users, rows), labels_of(events))
                for partial in collector.partials():
                    yield from PARTIAL_EVENTS.to(0, partial)


def _send(targets: Mapping[int, tuple[int, int]], partials: pa.RecordBatch) -> Outbox:
    """Send only the users in the whole day's sample. A task has often kept many more."""
    for row, day in enumerate(partials["day"].to_pylist()):
        if day in targets:
            part, theta = targets[day]
            for partial in EventRows.of_partial(partials, row).under(theta).partials(day):
                yield from PARTIAL_EVENTS.to(part, partial)


def _merge(plans: Mapping[date, _Plan], most_rows: int, writer: TableWriter, inbox: Inbox) -> Outbox:
    held: dict[date, list[EventRows]] = defaultdict(list)
    for partials in inbox.stream(PARTIAL_EVENTS, 1):
        for row, day in enumerate(map(numbered_day, partials["day"].to_pylist())):
            held[day].append(EventRows.of_partial(partials, row))
            if sum(map(len, held[day])) > 2 * most_rows:
                held[day] = [EventRows.merged(held[day], most_rows)]
    for day in sorted(held):
        plan = plans[day]
        parts = held.pop(day)
        if plan.extends:
            parts.append(EventRows.of_stored(read_rows(plan.stored_files, plan.extends), plan.theta))
        rows = EventRows.merged(parts, most_rows)
        head = Head(rows.theta, rows.checksum(), plan.definitions)
        stored = read_heads(plan.stored_files)
        if stored.keys() != {plan.fingerprint} or not _is_same(stored[plan.fingerprint], head):
            yield from writer.write(_batches(day, plan.fingerprint, head, rows))


def _is_same(stored: Head, head: Head) -> bool:
    names = (definitions.are_same(own, stored.definitions.get(name)) for name, own in head.definitions.items())
    return (stored.theta, stored.checksum) == (head.theta, head.checksum) and all(names)


def _batches(day: date, fingerprint: str, head: Head, rows: EventRows) -> Iterable[pa.RecordBatch]:
    """The head row, and then the others in the order of their hashes."""
    schema = _AS_WRITTEN.schema
    yield pa.RecordBatch.from_pylist(
        [{"day": day, "fingerprint": fingerprint, "hash": HEAD_HASH} | head._asdict()], schema
    )
    length = min(len(rows), _WRITTEN_ROWS)
    constant = {name: pa.nulls(length, schema.field(name).type) for name in Head._fields}
    constant["day"] = pa.repeat(day, length)
    constant["fingerprint"] = pa.DictionaryArray.from_arrays(np.zeros(length, np.int32), [fingerprint])
    order = np.argsort(rows.hashes)
    for start in range(0, len(rows), _WRITTEN_ROWS):
        run = rows.take(order[start : start + _WRITTEN_ROWS])
        columns = {name: column[: len(run)] for name, column in constant.items()}
        yield pa.record_batch(columns | {"hash": run.hashes, "segments": run.segments(), "events": run.events})
