"""The tasks of an exact answer. Users travel as 128-bit hashes, with a bit for each term that they are in.

A row stands for a user's events that set the same bits. It tells their day and their number only if a form needs that.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, group, hash_texts, numbers, scramble
from sketchlake.audiences.evaluation import Days, Evaluator, Question, meets
from sketchlake.audiences.events import Events
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, Event, IdList, Leaf, Like, Term
from sketchlake.audiences.jobs.completeness import Completeness
from sketchlake.audiences.jobs.exact_cells import VALUES, Cells
from sketchlake.audiences.spelling import normalised_ids
from sketchlake.audiences.store import matches
from sketchlake.days import day_number
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.sketches.collector import Labels
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.source import Batch

_WORD_BITS = 63
MEMBERS = Channel("members", user=pa.string())


@dataclass
class Found:
    """What a task has seen of the log."""

    events_by_day: Counter[int] = field(default_factory=Counter)
    events_by_term: Counter[Term | Like] = field(default_factory=Counter)


def flagged_as(leaf: Leaf) -> Leaf:
    """The same bit serves any number of TIMES."""
    return Event(leaf.condition) if isinstance(leaf, Event) else leaf


def is_cluster(leaf: Leaf) -> bool:
    return isinstance(leaf, Term) and leaf.dimension == CLUSTERS


class Flags:
    def __init__(
        self,
        spellings: Mapping[Term | Like, Term | Like],
        leaves: Sequence[Leaf],
        naming: Sequence[Leaf],
        tells_days: bool,
        cells: Cells,
        parts: int,
    ) -> None:
        """Every member to be listed is in one of `naming`, so only the rows of those carry the id itself."""
        self._spellings = spellings
        flagged = dict.fromkeys(map(flagged_as, leaves))
        self._places = {leaf: divmod(place, _WORD_BITS) for place, leaf in enumerate(flagged)}
        self._words = [f"bits{word}" for word in range(-(-len(flagged) // _WORD_BITS))]
        self._naming = set(map(flagged_as, naming))
        self._cells = cells
        self._parts = parts
        self._details = ["day"] * tells_days + ["events"] * any(leaf not in flagged for leaf in leaves)
        numbered = dict.fromkeys(["key", "check", *self._words, *self._details], pa.int64())
        self.channel = Channel("flags", user=pa.string(), **numbered)

    def send_events(self, completeness: Completeness, batches: Iterator[Batch], account: RowAccount) -> Outbox:
        found = account.summary = Found()
        for batch in batches:
            events = completeness.parser.parse(batch, account)
            found.events_by_day.update({day: len(rows) for day, rows in events.rows_by_day.items()})
            yield from completeness.observe(events)
            yield from self._cells.send_values(events, self._parts)
            days = np.zeros(len(events.users), np.int64)
            for day, rows in events.rows_by_day.items() if "day" in self._details else ():
                days[rows] = day
            yield from self._send(events.users, self._members(events, found), days)

    def _members(self, events: Events, found: Found) -> dict[Leaf, Mask]:
        accepted = events.accepted()

        @functools.cache
        def have(named: Term | Like) -> Mask:
            has = events_with(self._spellings.get(named, named), events) & accepted
            found.events_by_term[named] += int(np.count_nonzero(has))
            return has

        return {
            leaf: meets(leaf.condition, have) & accepted if isinstance(leaf, Event) else have(leaf)
            for leaf in self._places
            if not (isinstance(leaf, IdList) or is_cluster(leaf))
        }

    def send_clusters(self, rows: pa.RecordBatch) -> Outbox:
        clusters = [leaf for leaf in self._places if isinstance(leaf, Term) and is_cluster(leaf)]
        members: dict[Leaf, Mask] = {term: numbers(rows["cluster"]) == int(term.value) for term in clusters}
        return self._send(rows["user"], members, np.zeros(len(rows), np.int64))

    def send_list(self, listed: IdList, normalises_ids: bool, rows: pa.RecordBatch) -> Outbox:
        users = normalised_ids(rows["user"]) if normalises_ids else rows["user"]
        return self._send(users, {listed: np.ones(len(rows), bool)}, np.zeros(len(rows), np.int64))

    def _send(self, users: pa.Array, members: dict[Leaf, Mask], days: Array) -> Outbox:
        wanted = np.flatnonzero(functools.reduce(np.logical_or, members.values(), np.zeros(len(users), bool)))
        words = np.zeros((len(self._words), len(wanted)), np.int64)
        is_named = np.zeros(len(wanted), bool)
        for leaf, is_member in members.items():
            word, bit = self._places[leaf]
            words[word] |= is_member[wanted].astype(np.int64) << bit
            if leaf in self._naming:
                is_named |= is_member[wanted]
        users = users.take(wanted).cast(pa.string())
        keys = hash_texts(users)
        columns = {"key": keys, "check": hash_texts(users, keys), "day": days[wanted]}
        columns |= dict(zip(self._words, words, strict=True))
        # Equal rows become one, so that a bot's events do not all reach one task.
        for column in [*words, *([columns["day"]] if "day" in self._details else [])]:
            keys = scramble(keys) + column
        kinds, firsts = dense_ids(keys)
        columns = {name: column[firsts] for name, column in columns.items()} | {"events": np.bincount(kinds)}
        named = users.take(pa.array(firsts, mask=~is_named[firsts])) if self._naming else pa.nulls(len(firsts))
        yield from count(flagged=len(firsts))
        yield from self.channel.by("key", self._parts, columns | {"user": named})

    def test(self, questions: Sequence[Question], days: Sequence[date], inbox: Inbox) -> Outbox:
        """Each question's count under its number, and the MEMBERS of the first if they are to be listed."""
        rows = inbox[self.channel]
        users = _FlaggedUsers(rows, self._places)
        evaluator = Evaluator(users, days)
        values = users.with_their_numbers(inbox[VALUES])
        for place, question in enumerate(questions):
            members = evaluator.members(*question)
            yield from count(**{str(place): members.sum()})
            if len(values):
                yield from self._cells.count(place, question.within, values, members[numbers(values["user"])])
            if self._naming and not place:
                named = np.flatnonzero(as_mask(rows["user"].is_valid()))
                row_of_user = np.zeros(len(users), np.int64)
                row_of_user[users.of_row[named]] = named
                yield from MEMBERS.to(0, {"user": rows["user"].take(row_of_user[members])})


class _FlaggedUsers:
    def __init__(self, rows: pa.RecordBatch, places: dict[Leaf, tuple[int, int]]) -> None:
        self._rows = rows
        self._places = places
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
        word, bit = self._places[flagged_as(leaf)]
        bits = numbers(self._rows[f"bits{word}"])
        if "day" in self._rows.schema.names and not (isinstance(leaf, IdList) or is_cluster(leaf)):
            of_days = [self._rows_by_day.get(day_number(day), np.empty(0, np.int32)) for day in days]
            rows = np.concatenate([np.empty(0, np.int32), *of_days])
            rows = rows[bits[rows] & 1 << bit != 0]
        else:
            rows = np.flatnonzero(bits & 1 << bit)
        if isinstance(leaf, Event) and leaf.times > 1:
            return np.bincount(self.of_row[rows], numbers(self._rows["events"])[rows], len(self)) >= leaf.times
        has = np.zeros(len(self), bool)
        has[self.of_row[rows]] = True
        # A cluster's users count only if they were there on these days.
        return has & self.have(ALL, days) if is_cluster(leaf) else has


def number_users(keys: Array, checks: Array) -> tuple[Array, Array]:
    """As `dense_ids`, and the checks tell apart the users whose keys collide."""
    users, firsts = dense_ids(keys)
    collides = checks != checks[firsts][users]
    return dense_ids(np.where(collides, checks, keys)) if collides.any() else (users, firsts)


def events_with(named: Term | Like, events: Events) -> Mask:
    """It must be spelt as the parser spells values."""
    if isinstance(named, Term) and named.dimension == RULES:
        return events.rules[named.value]
    if named.dimension not in events.values:
        return np.full(len(events.users), named == ALL)
    _, codes, values, offsets = Labels.of(named.dimension, events.values[named.dimension])
    fits = matches(values, named.regex_after()) if isinstance(named, Like) else pc.equal(values, named.value)
    has_value = np.append(as_mask(fits) & as_mask(pc.not_equal(values, "")), False)[codes]
    return has_value if offsets is None else np.diff(offsets_of(has_value)[offsets]) > 0
