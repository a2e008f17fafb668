"""Checks whether the log still has all the users and events that some stored days have counted.

A day's `all` sketch is a sample of its users. The check looks for each of these users in the log.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.arrays.keys import find, numbers, unique
from sketchlake.audiences.erased_users import as_theta_hashes, theta_hashes
from sketchlake.audiences.events import EventParser, Events, open_events
from sketchlake.audiences.store import SketchStore
from sketchlake.config import required
from sketchlake.days import DayRange, day_number, numbered_day
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.scan import read_again
from sketchlake.sources.source import Batch
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.run import Run

_SEEN = Channel("seen users", day=pa.int32(), hash=pa.int64())
_DAYS_A_PART = 8


def are_expected(parser: EventParser, hashes: Array) -> Mask:
    """Mark the stored users that a scan of the log should find. A scan skips placeholder ids and erased users."""
    ignored = theta_hashes(pa.array(sorted(parser.ignored_ids), pa.string()))
    return ~np.isin(hashes, ignored) & ~parser.erased.have_hashes(hashes)


@dataclass(frozen=True)
class Completeness:
    parser: EventParser
    files: list[DataFile]
    thetas: dict[int, int]  # The cut-off of each day's sample.
    events: dict[int, int]
    parts: int

    @classmethod
    def of(cls, parser: EventParser, store: SketchStore, days: Sequence[date], cores: int) -> "Completeness":
        thetas = {day_number(day): store.everyone(day).theta for day in days}
        events = {day_number(day): store.day(day).events for day in days}
        parts = max(1, min(cores, len(days)), len(days) // _DAYS_A_PART)
        return cls(parser, store.files(list(days)), thetas, events, parts)

    def observe(self, events: Events) -> Outbox:
        """Send the sampled users and the event totals of one batch. This runs in a task that reads the log."""
        totals = Counter(events.excluded_by_day)
        for day, rows in events.rows_by_day.items():
            totals[day] += len(rows)
            if day in self.thetas:
                keys = events.hashes.keys if len(rows) == len(events.users) else events.hashes.keys.take(rows)
                hashes = as_theta_hashes(keys)
                sampled = unique(hashes.take(np.flatnonzero(hashes < self.thetas[day])))
                yield from _SEEN.to(day % self.parts, {"day": np.full(len(sampled), day, np.int32), "hash": sampled})
        yield from count(**{f"events on {day}": total for day, total in totals.items() if day in self.thetas})

    def incomplete_days(self, observed: Messages) -> list[date]:
        """Return the days that have lost users or events. `observed` is read twice, so call `keep` on it first."""
        totals = observed.totals()
        totals.update(observed.stream(_SEEN).gather(self.parts, self._count_missing).totals())
        return [
            numbered_day(day)
            for day, stored in sorted(self.events.items())
            if totals[f"missing on {day}"] or totals[f"events on {day}"] < stored
        ]

    def _count_missing(self, inbox: Inbox) -> Outbox:
        store = SketchStore(self.files)
        stored = {
            day: store.everyone(numbered_day(day)).hashes for day in self.thetas if day % self.parts == inbox.part
        }
        missing = {day: hashes[are_expected(self.parser, hashes)] for day, hashes in stored.items()}
        for seen in inbox.stream(_SEEN, 1 << 22):
            days = numbers(seen["day"], np.int32)
            hashes = numbers(seen["hash"])
            for day, own in missing.items():
                places = find(own, hashes[days == day])
                missing[day] = np.delete(own, places[places >= 0])
        yield from count(**{f"missing on {day}": len(own) for day, own in missing.items()})


def incomplete_without_filters(run: Run, store: SketchStore, days: Sequence[date]) -> list[date]:
    """Check days whose `where` has changed. A user that the new `where` excludes is not lost if the log has them."""
    events = required(run.config.events, "events")
    unfiltered = run.config.model_copy(update={"events": events.model_copy(update={"where": None})})
    source, parser = open_events(unfiltered, DayRange(min(days), max(days)), dimensions=[], rules=[])
    engine = run.engine()
    completeness = Completeness.of(parser, store, days, engine.cores)
    with run.step("completeness", "Checking that the log still has the stored users"):
        observed = read_again(engine, source, functools.partial(_observe, completeness), frozenset()).keep()
        return completeness.incomplete_days(observed)


def _observe(completeness: Completeness, batches: Iterator[Batch], account: RowAccount) -> Outbox:
    for batch in batches:
        yield from completeness.observe(completeness.parser.parse(batch, account))
