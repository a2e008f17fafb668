"""Compares two versions of a day's sketches: the stored version, and the fresh version that was made from the log."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import find, hash_texts, is_among, numbers, owners, scramble
from sketchlake.audiences import definitions
from sketchlake.audiences.events import EventParser
from sketchlake.audiences.jobs.completeness import are_expected
from sketchlake.audiences.store import SketchStore
from sketchlake.audiences.tables import SEGMENT_SKETCHES
from sketchlake.days import day_number, numbered_day
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.engine.tasks import parts_for
from sketchlake.sketches.formats import read_samples
from sketchlake.warehouse.task_reading import read_files

_PART_BYTES = 64 << 20
_COLUMNS = {
    name: SEGMENT_SKETCHES.schema.field(name).type for name in ("day", "dimension", "value", "events", "hll", "theta")
}
STORED, FRESH = (Channel(f"{name} sketches", key=pa.int64(), **_COLUMNS) for name in ("stored", "fresh"))


def segment_keys(rows: pa.RecordBatch) -> Array:
    days = scramble(numbers(rows["day"].view(pa.int32())))
    return hash_texts(rows["value"], hash_texts(rows["dimension"], days))


@dataclass(frozen=True)
class Versions:
    stored: SketchStore
    fresh: SketchStore  # Its files are written, but not yet committed.

    def shared_names(self, day: date) -> set[str]:
        """Return the names (dimensions, rules and `all`) that have the same definition in both versions."""
        stored = self.stored.day(day).definitions
        return {
            name for name, own in self.fresh.day(day).definitions.items() if definitions.are_same(own, stored.get(name))
        }

    def send(self, engine: Engine, days: list[date], with_unshared: bool) -> tuple[Messages, int]:
        """Send both versions of each segment to the same part. Return the messages and the number of parts.

        Only the shared names are sent. With `with_unshared`, the stored sketches of all other names are sent too.
        """
        stored = self.stored.files(days)
        fresh = self.fresh.files(days)
        parts = parts_for(sum(file.size for file in stored + fresh), _PART_BYTES, engine.cores)
        shared = {day: self.shared_names(day) for day in days}
        sent = read_files(engine, fresh, list(_COLUMNS), functools.partial(_send, FRESH, shared, parts))
        send_stored = functools.partial(_send, STORED, None if with_unshared else shared, parts)
        return sent + read_files(engine, stored, list(_COLUMNS), send_stored), parts

    def days_losing_users(self, engine: Engine, parser: EventParser, days: Collection[date]) -> set[date]:
        """Return the days on which a stored user is missing from the fresh sketches.

        A user who has moved to another segment is normally a correction of the log, and is not lost. But if the day
        also has fewer events, a user who is missing from any segment counts as lost.
        """
        losing = set()
        shrunk = []
        for day in days:
            stored = self.stored.everyone(day)
            fresh = self.fresh.everyone(day)
            expected = stored.under(fresh.theta)
            if not is_among(fresh.hashes, expected[are_expected(parser, expected)]).all():
                losing.add(day)
            elif self.fresh.day(day).events < self.stored.day(day).events:
                shrunk.append(day)
        if shrunk:
            sent, parts = self.send(engine, shrunk, with_unshared=False)
            totals = sent.gather(parts, functools.partial(_count_lost, parser)).totals()
            losing |= {numbered_day(int(day)) for day in totals}
        return losing


def _send(channel: Channel, names: Mapping[date, set[str]] | None, parts: int, rows: pa.RecordBatch) -> Outbox:
    """A batch comes from one file, so all its rows have the same day."""
    if names is not None and len(rows):
        rows = definitions.defined_by(rows, names[rows["day"][0].as_py()])
    return channel.by("key", parts, columns_of(rows) | {"key": segment_keys(rows)})


def _count_lost(parser: EventParser, inbox: Inbox) -> Outbox:
    stored = inbox[STORED]
    fresh = inbox[FRESH]
    offsets, hashes, _ = read_samples(stored["theta"])
    fresh_offsets, fresh_hashes, fresh_thetas = read_samples(fresh["theta"])
    rows = owners(offsets)
    # A segment that is missing from the fresh sketches has lost all its users.
    thetas = np.append(fresh_thetas, np.iinfo(np.int64).max)[find(fresh["key"], stored["key"])]
    memberships = numbers(fresh["key"])[owners(fresh_offsets)] + fresh_hashes
    is_lost = ~is_among(memberships, numbers(stored["key"])[rows] + hashes) & (hashes < thetas[rows])
    is_lost[is_lost] = are_expected(parser, hashes[is_lost])
    days = pc.unique(stored["day"].take(rows[is_lost])).to_pylist()
    return count(**{str(day_number(day)): 1 for day in days})
