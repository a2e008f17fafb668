"""Adds late events to stored days when some or all of their other events have been deleted from the log.

Users are added by a union of the sketches, which is safe to repeat. Event totals are not safe to repeat, so an event is
added only if `CountedFiles` shows that it was not counted before. A rewritten file may have both counted events and
late events. From such a file, only the events of users who are new to the day are added.
"""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import datasketches
import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find, group, is_among, numbers
from sketchlake.audiences.counted_files import Uncounted
from sketchlake.audiences.erased_users import theta_hashes
from sketchlake.audiences.events import EventParser
from sketchlake.audiences.jobs.sketch_merge import with_descriptions
from sketchlake.audiences.jobs.sketch_task import labels_of
from sketchlake.audiences.jobs.versions import FRESH, STORED, Versions, segment_keys
from sketchlake.audiences.store import SketchStore, StoredDay
from sketchlake.audiences.tables import SEGMENT_SKETCHES
from sketchlake.days import day_number, numbered_day
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.sketches.estimate import hll_union
from sketchlake.sketches.formats import read_samples
from sketchlake.sketches.merge import stored_columns
from sketchlake.sketches.samples import unite_samples
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.scan import read_again
from sketchlake.sources.source import Batch, Source
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.writer import FILES, TableWriter

_LATE = Channel("late events", key=pa.int64(), events=pa.int64())
_ORDER = [(name, "ascending") for name in SEGMENT_SKETCHES.key]


class Extended(NamedTuple):
    days: dict[date, StoredDay]  # The days that have gained events or users.
    files: list[dict[str, Any]]  # The files that were written, also for days that have gained nothing.


def add_late_events(
    run: Run, source: Source, parser: EventParser, versions: Versions, uncounted: Mapping[date, Uncounted]
) -> Extended:
    days = sorted(uncounted)
    engine = run.engine()
    sent, parts = versions.send(engine, days, with_unshared=True)
    counter = _LateCounter(parser, dict(uncounted), versions.stored.files(days), parts)
    unread = frozenset(source.origins()).difference(*(each.new | each.rewritten for each in uncounted.values()))
    late = read_again(engine, source, counter.send, unread).keep()
    totals = late.totals()
    described = {day: _described(versions, day, totals[f"late on {day_number(day)}"]) for day in days}
    numbered = {day_number(day): description for day, description in described.items()}
    united = (
        (sent + late[_LATE]).gather(parts, functools.partial(_unite, numbered, run.writer(SEGMENT_SKETCHES))).keep()
    )
    totals.update(united.totals())
    gained = [day for day in days if totals[f"late on {day_number(day)}"] or totals[f"grown on {day_number(day)}"]]
    return Extended({day: described[day] for day in gained}, united.collect(FILES)[0].to_pylist())


def _described(versions: Versions, day: date, late_events: int) -> StoredDay:
    stored = versions.stored.day(day)
    fingerprint = hashlib.sha256((stored.fingerprint + versions.fresh.day(day).fingerprint).encode()).hexdigest()[:32]
    extended = stored._replace(events=stored.events + late_events, fingerprint=fingerprint)
    return extended._replace(
        uncovered=stored.uncovered | stored.uncovered_after(extended.events, versions.shared_names(day))
    )


@dataclass(frozen=True)
class _LateCounter:
    parser: EventParser
    uncounted: dict[date, Uncounted]
    stored: list[DataFile]
    parts: int

    def send(self, batches: Iterator[Batch], account: RowAccount) -> Outbox:
        """Send the number of late events in each segment."""
        store = SketchStore(self.stored)
        for batch in batches:
            events = self.parser.parse(batch, account)
            for number, rows in events.rows_by_day.items():
                files = self.uncounted.get(day := numbered_day(number))
                if files and batch.file in files.rewritten:
                    hashes = theta_hashes(events.users.take(rows))
                    everyone = store.everyone(day)
                    rows = rows[(hashes < everyone.theta) & ~is_among(everyone.hashes, hashes)]
                elif not (files and batch.file in files.new):
                    continue
                yield from count(**{f"late on {number}": len(rows)})
                for labels in labels_of(events):
                    codes = labels.codes[labels.entries(rows)[1]]
                    codes, totals = np.unique(codes[codes >= 0], return_counts=True)
                    names = {"day": pa.repeat(day, len(codes)), "dimension": pa.repeat(labels.dimension, len(codes))}
                    keys = segment_keys(pa.record_batch(names | {"value": labels.values.take(codes)}))
                    yield from _LATE.by("key", self.parts, {"key": keys, "events": totals})


def _unite(described: dict[int, StoredDay], writer: TableWriter, inbox: Inbox) -> Outbox:
    stored = inbox[STORED]
    fresh = inbox[FRESH]
    late = inbox[_LATE]
    both = pa.concat_batches([stored, fresh])
    if not len(both):
        return
    segments, firsts = dense_ids(both["key"])  # Stored row i is segment i. New segments follow.
    order, starts = group(segments, len(firsts))
    offsets, hashes, thetas = read_samples(both["theta"].take(order))
    bounds = np.minimum.reduceat(thetas, starts[:-1])
    united_offsets, united = unite_samples(offsets[starts], hashes, bounds)
    rows = both.take(firsts)
    is_stored = np.arange(len(rows)) < len(stored)
    has_grown = ~is_stored | (np.diff(united_offsets) > np.diff(offsets)[starts[:-1]])
    yield from count(**{f"grown on {day}": 1 for day in np.unique(rows["day"].view(pa.int32()).filter(has_grown))})
    columns = stored_columns(united_offsets, united, bounds, _united_hll(both["hll"].take(order), starts))
    places = find(rows["key"], late["key"])
    added = np.bincount(places[places >= 0], numbers(late["events"])[places >= 0], len(rows)).astype(np.int64)
    # Some late events in rewritten files are not counted, but a segment must have at least as many events as users.
    events = np.maximum(numbers(rows["events"]) * is_stored + added, np.diff(united_offsets))
    result = pa.record_batch(columns_of(rows) | columns | {"events": events}).sort_by(_ORDER)
    yield from writer.write([with_descriptions(result, described)])


def _united_hll(sketches: pa.Array, starts: Array) -> pa.Array:
    united = sketches.take(starts[:-1]).to_pylist()
    for segment in np.flatnonzero(np.diff(starts) > 1):
        union = hll_union(sketches[starts[segment] : starts[segment + 1]].to_pylist())
        united[segment] = union.get_result(datasketches.HLL_4).serialize_compact()
    return pa.array(united, pa.binary())
