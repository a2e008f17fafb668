"""The second half of an exact answer: each user's flag rows meet in one task, which evaluates the expressions.

Most users cannot be members, because they are not in the rarest terms that every member must have. A Bloom filter of
the users in those terms drops the rows of the others before the shuffle.
"""

import functools
from collections.abc import Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.arrays.keys import dense_ids, group, numbers
from sketchlake.audiences.evaluation import Days, Evaluator, Question, cover
from sketchlake.audiences.expression import ALL, Event, IdList, Leaf
from sketchlake.audiences.jobs.exact_cells import VALUES
from sketchlake.audiences.jobs.flags import Flags, is_cluster
from sketchlake.days import day_number
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter

MEMBERS = Channel("members", user=pa.string())
_PART_ROWS = 4_000_000
_FILTER_BITS = 16  # for each key, so that about one other user in 200 passes


def evaluate(flags: Flags, sent: Messages, questions: Sequence[Question], days: Sequence[date]) -> Messages:
    """Each question's count under its number, and the MEMBERS of the first if the rows carry ids."""
    sent = sent.keep()
    totals = sent.totals()
    weight = functools.partial(flags.events_in, totals)
    required = {leaf for question in questions for leaf in cover(question.expression, weight)}
    candidates = None
    if required and 2 * sum(map(weight, required)) < totals["flagged"] + totals["values"]:
        keys = sent.map(flags.channel, functools.partial(_send_keys, flags, list(required)), rows=1)
        candidates = BloomFilter.of(keys, _FILTER_BITS)
    parts = parts_for(totals["flagged"] + totals["values"], _PART_ROWS, sent.engine.cores)
    routed = Messages(sent.engine)
    for channel in (flags.channel, VALUES):
        routed += sent.map(channel, functools.partial(_route, channel, candidates, parts))
    return routed.gather(parts, functools.partial(_evaluate, flags, questions, days))


def _send_keys(flags: Flags, leaves: list[Leaf], rows: pa.RecordBatch) -> Outbox:
    return FILTER_KEYS.to(0, {"key": numbers(rows["key"]).take(np.flatnonzero(flags.are_in(leaves, rows)))})


def _route(channel: Channel, candidates: BloomFilter | None, parts: int, rows: pa.RecordBatch) -> Outbox:
    if candidates:
        rows = rows.take(np.flatnonzero(candidates.passes(rows["key"])))
    return channel.by("key", parts, rows)


def _evaluate(flags: Flags, questions: Sequence[Question], days: Sequence[date], inbox: Inbox) -> Outbox:
    rows = inbox[flags.channel]
    users = _FlaggedUsers(flags, rows)
    evaluator = Evaluator(users, days)
    values = users.with_their_numbers(inbox[VALUES])
    for place, question in enumerate(questions):
        members = evaluator.members(*question)
        yield from count(**{str(place): members.sum()})
        if len(values):
            yield from flags.cells.count(place, question.within, values, members[numbers(values["user"])])
        if "user" in flags.channel.columns and not place:
            named = np.flatnonzero(pc.binary_length(rows["user"]).to_numpy())
            row_of_user = np.zeros(len(users), np.int64)
            row_of_user[users.of_row[named]] = named
            yield from MEMBERS.to(0, {"user": rows["user"].take(row_of_user[members])})


class _FlaggedUsers:
    def __init__(self, flags: Flags, rows: pa.RecordBatch) -> None:
        self._are_in = functools.lru_cache(16)(lambda leaf: flags.are_in([leaf], rows))
        self._rows = rows
        self.of_row, firsts = number_users(numbers(rows["key"]), numbers(rows["check"]))
        self._count = len(firsts)

    def __len__(self) -> int:
        return self._count

    def with_their_numbers(self, others: pa.RecordBatch) -> pa.RecordBatch:
        """Those of the other rows that are of these users, with a column `user`."""
        if not len(others):
            return others
        both = (np.concatenate([numbers(self._rows[name]), numbers(others[name])]) for name in ("key", "check"))
        users = number_users(*both)[0][len(self._rows) :]
        return others.append_column("user", pa.array(users)).filter(users < len(self))

    @functools.cached_property
    def _rows_by_day(self) -> dict[int, Array]:
        days = numbers(self._rows["day"])
        numbered, firsts = dense_ids(days)
        order, starts = group(numbered, len(firsts))
        return {day: order[starts[place] : starts[place + 1]] for place, day in enumerate(days[firsts].tolist())}

    def have(self, leaf: Leaf, days: Days) -> Mask:
        # The users of a saved list or of a cluster come from the warehouse, and their rows have no day.
        if "day" in self._rows.schema.names and not (isinstance(leaf, IdList) or is_cluster(leaf)):
            of_days = [self._rows_by_day.get(day_number(day), np.empty(0, np.int32)) for day in days]
            rows = np.concatenate([np.empty(0, np.int32), *of_days])
            rows = rows[self._are_in(leaf)[rows]]
        else:
            rows = np.flatnonzero(self._are_in(leaf))
        if isinstance(leaf, Event) and leaf.times > 1:
            return np.bincount(self.of_row[rows], np.asarray(self._rows["events"])[rows], len(self)) >= leaf.times
        has = np.zeros(len(self), bool)
        has[self.of_row.take(rows)] = True
        # A cluster's users count only if they were there on these days.
        return has & self.have(ALL, days) if is_cluster(leaf) else has


def number_users(keys: Array, checks: Array) -> tuple[Array, Array]:
    """As `dense_ids`, and the checks tell apart the users whose keys collide."""
    users, firsts = dense_ids(keys)
    collides = checks != checks.take(firsts).take(users)
    return dense_ids(np.where(collides, checks, keys)) if collides.any() else (users, firsts)
