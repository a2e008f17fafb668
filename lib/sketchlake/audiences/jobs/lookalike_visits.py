"""Reads the input of the `lookalike` model from the log: each user's id, and the segments that the user is in.

A visit is marked if its event matches no term of the audience's expression. The key of a segment is odd if no term has
the segment's dimension. The model learns either from the marked visits, or from the visits to those segments.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64
from scipy import sparse

from sketchlake.arrays.buffers import Array, Mask, as_mask
from sketchlake.arrays.keys import distinct_rows, find, group, hash_texts, is_among, numbers, part_of
from sketchlake.arrays.processor import kernel
from sketchlake.arrays.seen import SeenHashes
from sketchlake.audiences.events import EventParser, Events
from sketchlake.audiences.expression import ALL, RULES, During, Like, Term, as_text
from sketchlake.audiences.jobs.flags import events_with
from sketchlake.audiences.jobs.lookalike_model import Evidence
from sketchlake.audiences.jobs.sketch_task import labels_of
from sketchlake.audiences.jobs.visits import NO_VISIT, VISITS, Visits
from sketchlake.days import numbered_day
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.sketches.collector import Labels
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.source import Batch

IDS = Channel("ids", user=pa.int64(), id=pa.string())
SEEDS = Channel("seeds", user=pa.int64())
USERS = Channel("users", id=pa.string(), is_member=pa.bool_())  # in the order of the rows of the part's VISITS
NAMES = Channel("names", segment=pa.int64(), dimension=pa.string(), value=pa.string())
_DAY = "all DURING"  # Days are treated as the values of this dimension.
_SENT_VISITS = 3_000_000  # So many are split among the parts at once, because each message costs some time in Python.


def segment_name(dimension: str, value: str) -> str:
    """Return the segment as an expression."""
    if dimension == _DAY:
        return as_text(During(ALL, numbered_day(int(value)), numbered_day(int(value))))
    return str(Term(dimension, value))


class _Found(NamedTuple):
    """What one batch of the log has."""

    visits: Visits  # a row for each event
    is_accepted: Mask
    names: pa.RecordBatch
    ids: pa.RecordBatch  # of the users that are new to the task


@dataclass(frozen=True)
class VisitSender:
    parser: EventParser
    own: list[Term | Like]
    uses_days: bool  # Whether the model uses the days on which a user came.
    parts: int

    def send(self, batches: Iterator[Batch], account: RowAccount) -> Outbox:
        seen = SeenHashes()
        for found in _in_runs(self._read(self.parser.parse(batch, account), seen) for batch in batches):
            visits = Visits.joined([each.visits for each in found])
            rows = np.flatnonzero(np.concatenate([each.is_accepted for each in found]))
            order, starts = group(part_of(visits.users.take(rows), self.parts), self.parts)
            for part in np.flatnonzero(np.diff(starts)).tolist():
                yield from visits.by_user(rows.take(order[starts[part] : starts[part + 1]])).to(part)
            names = distinct_rows(NAMES.whole([each.names for each in found]), "segment")
            yield from NAMES.by("segment", self.parts, names)
            yield from IDS.by("user", self.parts, IDS.whole([each.ids for each in found]))

    def _read(self, events: Events, seen: SeenHashes) -> _Found:
        keys, checks = events.hashes
        is_own = np.zeros(len(keys), bool)
        for named in self.own:
            is_own |= events_with(named, events)
        dimensions = labels_of(events)[1:] + self._days(events)
        bounds = [np.arange(len(keys) + 1) if each.offsets is None else each.offsets for each in dimensions]
        offsets = sum(bounds, np.zeros(len(keys) + 1, np.int64))
        codes = np.empty(offsets[-1], np.int32)
        cursors = offsets[:-1].copy()
        named_segments: list[pa.RecordBatch] = []
        for labels, own_bounds in zip(dimensions, bounds, strict=True):
            names, places = self._segments(labels, sum(map(len, named_segments)))
            _append_visits(numbers(own_bounds), numbers(labels.codes, np.int32), places, is_own, cursors, codes)
            named_segments.append(names)
        names = NAMES.whole(named_segments)
        is_accepted = events.accepted()
        rows = np.flatnonzero(is_accepted)
        new = rows[seen.add(keys.take(rows), checks.take(rows))]
        ids = IDS.batch({"user": keys.take(new), "id": events.users.take(new).cast(pa.string())})
        return _Found(Visits(keys, offsets, codes, numbers(names["segment"])), is_accepted, names, ids)

    def _days(self, events: Events) -> list[Labels]:
        codes = np.full(len(events.users), -1, np.int32)
        for code, rows in enumerate(events.rows_by_day.values()):
            codes[rows] = code
        return [Labels(_DAY, codes, pa.array(map(str, events.rows_by_day), pa.string()))] if self.uses_days else []

    def _segments(self, labels: Labels, first_place: int) -> tuple[pa.RecordBatch, Array]:
        """Return the NAMES of one dimension, and the place of each value among all the names. An empty one has -1."""
        values = labels.values.cast(pa.string()).fill_null("")
        name = Term(labels.dimension, values[0].as_py()).defined_by if labels.dimension == RULES else labels.dimension
        is_other = all(named.defined_by != name for named in self.own)
        keys = hash_texts(values, hash_texts(pa.array([labels.dimension])).repeat(len(values))) & ~1 | is_other
        names = {"segment": keys, "dimension": pa.repeat(labels.dimension, len(values)), "value": values}
        places = np.where(as_mask(pc.not_equal(values, "")), first_place + np.arange(len(values)), -1)
        return NAMES.batch(names), places


@kernel
def _append_visits(bounds: Array, values: Array, places: Array, is_own: Array, cursors: Array, codes: Array) -> None:
    """Write one dimension's visits of each event at the event's cursor."""
    for event in range(len(cursors)):
        for entry in range(uint64(bounds[event]), uint64(bounds[event + 1])):
            place = places[uint64(values[entry])] if values[entry] >= 0 else -1
            codes[uint64(cursors[event])] = 2 * place + (not is_own[event]) if place >= 0 else NO_VISIT
            cursors[event] += 1


def _in_runs(batches: Iterable[_Found]) -> Iterator[list[_Found]]:
    run = []
    size = 0
    for found in batches:
        run.append(found)
        size += max(len(found.visits.codes), len(found.visits.users))
        if size >= _SENT_VISITS:
            yield run
            run = []
            size = 0
    if run:
        yield run


def gather_users(inbox: Inbox) -> Outbox:
    """Deduplicate the users and visits of one part, and mark the members of the audience."""
    visits = Visits.received(inbox[VISITS])
    visits = visits.by_user(np.arange(len(visits.users)))
    ids = inbox[IDS]
    row_of_user = np.empty(len(visits.users), np.int64)
    row_of_user[find(visits.users, ids["user"])] = np.arange(len(ids))
    is_member = is_among(inbox[SEEDS]["user"], visits.users)
    members = visits.by_user(np.flatnonzero(is_member))
    yield from count(
        members=len(members.users),
        others=len(visits.users) - len(members.users),
        members_with_other_events=np.count_nonzero(evidence(members, from_other_events=True).sizes),
        visits=len(visits.codes),
        visits_of_members=len(members.codes),
    )
    yield from USERS.to(inbox.part, {"id": ids["id"].take(row_of_user), "is_member": is_member})
    yield from visits.to(inbox.part)
    yield from NAMES.to(inbox.part, distinct_rows(inbox[NAMES], "segment"))


def evidence(visits: Visits, from_other_events: bool) -> Evidence:
    """Choose the visits of other events than the audience's own, or else the visits in other dimensions."""
    places = visits.codes >> 1
    is_used = visits.codes & 1 if from_other_events else (visits.segments & 1).astype(bool).take(places)
    shape = len(visits.users), len(visits.segments)
    # The offsets have the type of the places, so that SciPy need not convert those.
    matrix = sparse.csr_array((is_used.astype(np.float64), places, visits.offsets.astype(places.dtype)), shape)
    return Evidence(matrix, visits.segments)
