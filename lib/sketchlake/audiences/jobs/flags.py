"""The first half of an exact answer: the log becomes flag rows.

A flag row has a user's 128-bit hash, and one bit for each term of the question that the user's event is in. Equal rows
that are close together in the log become one. A row also has the day and the number of its events, but only if the
expression needs them.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64

from sketchlake.arrays.buffers import Array, Mask, as_mask, offsets_of
from sketchlake.arrays.keys import numbers, scramble
from sketchlake.arrays.murmur import WideHashes, wide_hashes
from sketchlake.arrays.processor import kernel
from sketchlake.arrays.seen import SeenHashes
from sketchlake.audiences.evaluation import meets
from sketchlake.audiences.events import Events
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, Event, IdList, Leaf, Like, Term
from sketchlake.audiences.jobs.completeness import Completeness
from sketchlake.audiences.jobs.exact_cells import Cells
from sketchlake.audiences.spelling import normalised_ids
from sketchlake.audiences.store import matches
from sketchlake.engine.channels import Channel, Outbox, count
from sketchlake.sketches.collector import Labels
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.source import Batch

_RECENT_ROWS = 1 << 14  # A row is compared with about so many earlier ones, whose index fits in the processor's cache.


@dataclass
class Found:
    """What a task has seen of the log."""

    events_by_day: Counter[int] = field(default_factory=Counter)
    events_by_term: Counter[Term | Like] = field(default_factory=Counter)


def is_cluster(leaf: Leaf) -> bool:
    return isinstance(leaf, Term) and leaf.dimension == CLUSTERS


def _flagged_as(leaf: Leaf) -> Leaf:
    """The same bit serves any number of TIMES."""
    return Event(leaf.condition) if isinstance(leaf, Event) else leaf


class Flags:
    def __init__(
        self,
        spellings: Mapping[Term | Like, Term | Like],
        leaves: Sequence[Leaf],
        naming: Sequence[Leaf],
        tells_days: bool,
        cells: Cells,
    ) -> None:
        """Every member to be listed is in one of the `naming` leaves, so only their rows carry the id itself."""
        self._spellings = spellings
        self._places = {leaf: place for place, leaf in enumerate(dict.fromkeys(map(_flagged_as, leaves)))}
        self._bytes = [f"bits{number}" for number in range(-(-len(self._places) // 8))]
        self._naming = naming
        self._sent = SeenHashes()  # Each task has its own copy.
        self.cells = cells
        columns = {"key": pa.int64(), "check": pa.int64()} | dict.fromkeys(self._bytes, pa.uint8())
        if tells_days:
            columns["day"] = pa.int32()
        if any(leaf not in self._places for leaf in leaves):
            columns["events"] = pa.int32()
        if naming:
            columns["user"] = pa.string()
        self.channel = Channel("flags", **columns)

    def are_in(self, leaves: Iterable[Leaf], rows: pa.RecordBatch | Mapping[str, Array]) -> Mask:
        """Which flag rows have the bit of any of these leaves. There must be at least one."""
        places = (divmod(self._places[_flagged_as(leaf)], 8) for leaf in leaves)
        bits = (np.asarray(rows[self._bytes[byte]]) & 1 << bit for byte, bit in places)
        return functools.reduce(np.bitwise_or, bits) != 0

    def events_in(self, totals: Counter[str], leaf: Leaf) -> int:
        """From the totals of the sent rows."""
        return totals[f"in leaf {self._places[_flagged_as(leaf)]}"]

    def send_events(self, completeness: Completeness, batches: Iterator[Batch], account: RowAccount) -> Outbox:
        found = account.summary = Found()
        for batch in batches:
            events = completeness.parser.parse(batch, account)
            found.events_by_day.update({day: len(rows) for day, rows in events.rows_by_day.items()})
            yield from completeness.observe(events)
            yield from self.cells.send_values(events)
            days = np.zeros(len(events.users), np.int32)
            if "day" in self.channel.columns:
                for day, rows in events.rows_by_day.items():
                    days[rows] = day
            yield from self._send(events.users, events.hashes, self._members(events, found), days)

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
        return self._send_stored(rows["user"], {term: numbers(rows["cluster"]) == int(term.value) for term in clusters})

    def send_list(self, listed: IdList, normalises_ids: bool, rows: pa.RecordBatch) -> Outbox:
        users = normalised_ids(rows["user"]) if normalises_ids else rows["user"]
        return self._send_stored(users, {listed: np.ones(len(rows), bool)})

    def _send_stored(self, users: pa.Array, members: dict[Leaf, Mask]) -> Outbox:
        return self._send(users, wide_hashes(users), members, np.zeros(len(users), np.int32))

    def _send(self, users: pa.Array, hashes: WideHashes, members: dict[Leaf, Mask], days: Array) -> Outbox:
        bits = np.zeros((len(self._bytes), len(users)), np.uint8)
        for leaf, is_member in members.items():
            byte, bit = divmod(self._places[leaf], 8)
            bits[byte] += is_member.view(np.uint8) * np.uint8(1 << bit)
        rows = np.flatnonzero(bits.any(axis=0))
        events = np.ones(len(rows), np.int32)
        rows = rows[: _merge_equal_rows(*hashes, bits, days, rows, events, np.zeros(_RECENT_ROWS, np.int32))]
        if self._naming and "events" not in self.channel.columns:
            rows = self._without_sent(rows, hashes, bits, days)
        columns = {"key": hashes.keys.take(rows), "check": hashes.checks.take(rows), "events": events[: len(rows)]}
        columns |= {name: own.take(rows) for name, own in zip(self._bytes, bits, strict=True)}
        if "day" in self.channel.columns:
            columns["day"] = days.take(rows)
        if self._naming:
            columns["user"] = _ids_where(self.are_in(self._naming, columns), users, rows)
        sizes = {f"in leaf {self._places[leaf]}": np.count_nonzero(is_member) for leaf, is_member in members.items()}
        yield from count(flagged=len(rows), **sizes)
        yield from self.channel.to(0, columns)

    def _without_sent(self, rows: Array, hashes: WideHashes, bits: Array, days: Array) -> Array:
        """A row with an id is large, so it is worth a search among all such rows that the task has sent."""
        places = np.flatnonzero(self.are_in(self._naming, dict(zip(self._bytes, bits, strict=True))).take(rows))
        named = rows.take(places)
        checks = hashes.checks.take(named)
        for column in (*bits, days):
            checks = scramble(checks + column.take(named))
        return np.delete(rows, places[~self._sent.add(hashes.keys.take(named), checks)])


@kernel
def _merge_equal_rows(
    keys: Array, checks: Array, bits: Array, days: Array, rows: Array, events: Array, recent: Array
) -> int:
    """Drop from `rows` each one that equals a recent row, count it in `events`, and return how many are left.

    It need not find every repeat. It makes a real log several times smaller, and spares one task all of a bot's events.
    """
    kept = 0
    for row in rows:
        mixed = uint64(keys[row] + days[row])
        for byte in range(len(bits)):
            mixed = mixed * uint64(257) + uint64(bits[byte, row])
        slot = mixed & uint64(len(recent) - 1)
        earlier = rows[uint64(recent[slot])]
        is_equal = (keys[uint64(earlier)] == keys[uint64(row)]) & (kept > 0)
        if is_equal:
            is_equal = checks[earlier] == checks[row] and days[earlier] == days[row]
            for byte in range(len(bits)):
                is_equal &= bits[byte, earlier] == bits[byte, row]
        if is_equal:
            events[recent[slot]] += 1
        else:
            rows[uint64(kept)] = row
            recent[slot] = kept
            kept += 1
    return kept


def _ids_where(is_named: Mask, users: pa.Array, rows: Array) -> pa.Array:
    """The ids of these rows, with an empty text for those that need none. Arrow is slow to take with null indices."""
    named = users.take(rows[is_named]).cast(pa.string())
    _, ends, text = named.buffers()
    offsets = np.frombuffer(ends, np.int32).take(offsets_of(is_named))
    return pa.StringArray.from_buffers(len(rows), pa.py_buffer(offsets), text or pa.py_buffer(b""))


def events_with(named: Term | Like, events: Events) -> Mask:
    """It must be spelt as the parser spells values."""
    if isinstance(named, Term) and named.dimension == RULES:
        return events.rules[named.value]
    if named.dimension not in events.values:
        return np.full(len(events.users), named == ALL)
    _, codes, values, offsets = Labels.of(named.dimension, events.values[named.dimension])
    fits = matches(values, named.regex_after()) if isinstance(named, Like) else pc.equal(values, named.value)
    is_wanted = np.append(as_mask(fits) & as_mask(pc.not_equal(values, "")), False)
    wanted = np.flatnonzero(is_wanted)
    has_value = codes == int(wanted[0]) if len(wanted) == 1 else is_wanted.take(codes)
    return has_value if offsets is None else np.diff(offsets_of(has_value)[offsets]) > 0
