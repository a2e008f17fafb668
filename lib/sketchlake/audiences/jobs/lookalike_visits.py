"""Reads the input of the `lookalike` model from the log. A visit is a distinct pair of a user and a segment."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask, as_mask
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, hash_texts, is_among, numbers
from sketchlake.audiences.events import EventParser, Events
from sketchlake.audiences.expression import ALL, RULES, During, Like, Term, as_text
from sketchlake.audiences.jobs.flags import events_with
from sketchlake.audiences.jobs.lookalike_model import Visits
from sketchlake.audiences.jobs.sketch_task import labels_of
from sketchlake.days import numbered_day
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.sketches.collector import Labels
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.source import Batch

# The `origin` of a visit is made from these bit flags. The job chooses one flag, and uses the visits that have it.
OWN_EVENT = 0  # The event matches a term of the audience's expression.
OTHER_EVENT = 1  # The event matches no term.
OTHER_DIMENSION = 2  # No term has the same dimension as the segment.

VISITS = Channel("visits", user=pa.int64(), segment=pa.int64(), origin=pa.int8())
IDS = Channel("ids", user=pa.int64(), id=pa.string())
SEEDS = Channel("seeds", user=pa.int64())
USERS = Channel("users", user=pa.int64(), id=pa.string(), is_member=pa.bool_())
NAMES = Channel("names", segment=pa.int64(), dimension=pa.string(), value=pa.string())
_DAY = "all DURING"  # Days are treated as the values of this dimension.


def segment_name(dimension: str, value: str) -> str:
    """Return the segment as an expression."""
    if dimension == _DAY:
        return as_text(During(ALL, numbered_day(int(value)), numbered_day(int(value))))
    return str(Term(dimension, value))


@dataclass(frozen=True)
class VisitSender:
    parser: EventParser
    own: list[Term | Like]
    uses_days: bool  # Whether the model uses the days on which a user came.
    parts: int

    def send(self, batches: Iterator[Batch], account: RowAccount) -> Outbox:
        for batch in batches:
            events = self.parser.parse(batch, account)
            rows = np.flatnonzero(events.accepted())
            users = events.hashes.keys
            is_own = np.zeros(len(users), bool)
            for named in self.own:
                is_own |= events_with(named, events)
            origins = np.where(is_own, OWN_EVENT, OTHER_EVENT).astype(np.int8)
            found = [
                self._visits(labels, rows, users, origins) for labels in labels_of(events)[1:] + self._days(events)
            ]
            yield from VISITS.by("user", self.parts, VISITS.whole([visits for visits, _ in found]))
            yield from NAMES.by("segment", self.parts, NAMES.whole([names for _, names in found]))
            firsts = rows[dense_ids(users[rows])[1]]
            ids = events.users.take(firsts).cast(pa.string())
            yield from IDS.by("user", self.parts, {"user": users[firsts], "id": ids})

    def _days(self, events: Events) -> list[Labels]:
        codes = np.full(len(events.users), -1, np.int32)
        for code, rows in enumerate(events.rows_by_day.values()):
            codes[rows] = code
        return [Labels(_DAY, codes, pa.array(map(str, events.rows_by_day), pa.string()))] if self.uses_days else []

    def _visits(
        self, labels: Labels, rows: Array, users: Array, origins: Array
    ) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """Return the VISITS and the NAMES of one dimension."""
        values = labels.values.cast(pa.string()).fill_null("")
        name = Term(labels.dimension, values[0].as_py()).defined_by if labels.dimension == RULES else labels.dimension
        is_other = all(named.defined_by != name for named in self.own)
        keys = hash_texts(values, hash_texts(pa.array([labels.dimension])).repeat(len(values)))
        places, entries = labels.entries(rows)
        is_filled = np.append(as_mask(pc.not_equal(values, "")), False)[labels.codes[entries]]
        rows = rows[places][is_filled]
        codes = labels.codes[entries][is_filled]
        visits = {"user": users[rows], "segment": keys[codes], "origin": origins[rows] + OTHER_DIMENSION * is_other}
        seen = np.flatnonzero(np.bincount(codes))
        names = {"segment": keys[seen], "dimension": pa.repeat(labels.dimension, len(seen)), "value": values.take(seen)}
        return _merged(VISITS.batch(visits)), distinct_rows(NAMES.batch(names), "segment")


def _merged(visits: pa.RecordBatch) -> pa.RecordBatch:
    """Return one row for each user and segment, with the flags of all its origins."""
    # Both columns are hashes, so their sum is as good a key as a new hash.
    pairs, firsts = dense_ids(numbers(visits["user"]) + numbers(visits["segment"]))
    origins = np.zeros(len(firsts), np.int8)
    for flag in (OTHER_EVENT, OTHER_DIMENSION):
        origins[pairs[numbers(visits["origin"], np.int8) & flag > 0]] |= flag
    return VISITS.batch(columns_of(visits.take(firsts)) | {"origin": origins})


def gather_users(inbox: Inbox) -> Outbox:
    """Deduplicate the users and visits of one part, and mark the members of the audience."""
    visits = _merged(inbox[VISITS])
    users = distinct_rows(inbox[IDS], "user")
    is_member = is_among(inbox[SEEDS]["user"], users["user"])
    visitors = find(users["user"], visits["user"])
    has_other_events = np.zeros(len(users), bool)
    has_other_events[visitors[numbers(visits["origin"], np.int8) & OTHER_EVENT > 0]] = True
    yield from count(
        members=is_member.sum(),
        others=(~is_member).sum(),
        members_with_other_events=(is_member & has_other_events).sum(),
        visits=len(visits),
        visits_of_members=is_member[visitors].sum(),
    )
    yield from USERS.to(inbox.part, columns_of(users) | {"is_member": is_member})
    yield from VISITS.to(inbox.part, visits)
    yield from NAMES.to(inbox.part, distinct_rows(inbox[NAMES], "segment"))


def evidence(users: pa.RecordBatch, visits: pa.RecordBatch, origin: int) -> Visits:
    """Return the visits of these users whose origin has this flag."""
    visits = visits.filter(numbers(visits["origin"], np.int8) & origin > 0)
    places = find(users["user"], visits["user"])
    is_selected: Mask = places >= 0
    return Visits(places[is_selected], numbers(visits["segment"])[is_selected], len(users))
