"""The tasks of an exact answer. Users travel as 128-bit hashes, with a bit for each term that they are in."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, distinct_rows, hash_texts, numbers
from sketchlake.audiences.events import Events
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, And, Expression, Not, Or, Term, evaluate
from sketchlake.audiences.jobs.completeness import Completeness
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.sketches.collector import Labels
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.source import Batch

_WORD_BITS = 63
MEMBERS = Channel("members", user=pa.string())


class Flags:
    def __init__(self, terms: dict[Term, Term], expressions: list[Expression], is_listed: bool, parts: int) -> None:
        """Each of the terms comes with its value as the parser spells it."""
        self._spellings = terms
        self._places, self._parts = {term: divmod(place, _WORD_BITS) for place, term in enumerate(terms)}, parts
        self._words = [f"bits{word}" for word in range(-(-len(terms) // _WORD_BITS))]
        self._expressions = expressions
        # Every member is in one of these, so only their rows need to carry the id itself.
        self._naming = {ALL, *_asserted(expressions[0])} if is_listed else set()
        self.channel = Channel("flags", user=pa.string(), **dict.fromkeys(["key", "check", *self._words], pa.int64()))

    def send_events(self, completeness: Completeness, batches: Iterator[Batch], account: RowAccount) -> Outbox:
        """The account's summary has each day's events, and each term's."""
        by_day, by_term = account.summary = Counter[int](), Counter[Term]()
        for batch in batches:
            events = completeness.parser.parse(batch, account)
            accepted = events.accepted()
            members = {term: _is_in(spelt, events) & accepted for term, spelt in self._spellings.items()}
            by_day.update({day: len(rows) for day, rows in events.rows_by_day.items()})
            by_term.update({term: int(np.count_nonzero(is_member)) for term, is_member in members.items()})
            yield from completeness.observe(events)
            yield from self._send(events.users, members)

    def send_clusters(self, rows: pa.RecordBatch) -> Outbox:
        clusters = [term for term in self._places if term.dimension == CLUSTERS]
        return self._send(rows["user"], {term: numbers(rows["cluster"]) == int(term.value) for term in clusters})

    def _send(self, users: pa.Array, members: dict[Term, Mask]) -> Outbox:
        wanted = np.flatnonzero(np.logical_or.reduce(list(members.values())))
        words, is_named = np.zeros((len(self._words), len(wanted)), np.int64), np.zeros(len(wanted), bool)
        for term, is_member in members.items():
            (word, bit), is_member = self._places[term], is_member[wanted]
            words[word] |= is_member.astype(np.int64) << bit
            is_named |= is_member & (term in self._naming)
        users = users.take(wanted).cast(pa.string())
        keys = hash_texts(users)
        named = users.take(pa.array(np.arange(len(users)), mask=~is_named)) if self._naming else pa.nulls(len(users))
        flagged = pa.record_batch([named, keys, hash_texts(users, keys), *words], schema=self.channel.schema)
        flagged = distinct_rows(flagged, "key", *self._words)  # so that one bot's events do not all reach one task
        yield from count(flagged=len(flagged))
        yield from self.channel.by("key", self._parts, flagged)

    def test(self, inbox: Inbox) -> Outbox:
        """Each expression's count under its number, and the MEMBERS of the first if it is listed."""
        rows = inbox[self.channel]
        users, firsts = number_users(numbers(rows["key"]), numbers(rows["check"]))
        words = np.zeros((len(self._words), len(firsts)), np.int64)
        for word, name in zip(words, self._words, strict=True):
            np.bitwise_or.at(word, users, numbers(rows[name]))

        def member(term: Term) -> Mask:
            word, bit = self._places[term]
            return words[word] >> bit & 1 > 0

        is_present = member(ALL) if ALL in self._places else np.ones(len(firsts), bool)
        tests = [
            evaluate(each, lambda term: is_present if term == ALL else member(term)) & is_present
            for each in self._expressions
        ]
        yield from count(**{str(number): test.sum() for number, test in enumerate(tests)})
        if self._naming:
            named = np.flatnonzero(as_mask(rows["user"].is_valid()))
            firsts[users[named]] = named
            yield from MEMBERS.to(0, {"user": rows["user"].take(firsts[tests[0]])})


def number_users(keys: Array, checks: Array) -> tuple[Array, Array]:
    """As `dense_ids`, and the checks tell apart the users whose keys collide."""
    users, firsts = dense_ids(keys)
    collides = checks != checks[firsts][users]
    return dense_ids(np.where(collides, checks, keys)) if collides.any() else (users, firsts)


def _asserted(expression: Expression, is_negated: bool = False) -> set[Term]:
    """The terms that stand under an even number of NOTs."""
    if isinstance(expression, And | Or):
        return set().union(*(_asserted(operand, is_negated) for operand in expression.operands))
    if isinstance(expression, Not):
        return _asserted(expression.operand, not is_negated)
    return set() if is_negated else {expression}


def _is_in(term: Term, events: Events) -> Mask:
    if term.dimension == RULES and term.value in events.rules:
        return events.rules[term.value]
    if term.dimension in events.values and term.value:
        _, codes, values, offsets = Labels.of(term.dimension, events.values[term.dimension])
        has_value = np.append(as_mask(pc.equal(values, term.value)), False)[codes]
        return has_value if offsets is None else np.diff(offsets_of(has_value)[offsets]) > 0
    return np.full(len(events.users), term == ALL)
