"""An expression's true members, from the log, on Spark."""

import functools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.audiences import meanings
from sketchlake.audiences.algebra import needed_terms
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.events import EventParser, Events, open_events
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, Expression, Term, evaluate, parse
from sketchlake.audiences.queries import AudienceCount, open_store
from sketchlake.audiences.saved import SavedSegments
from sketchlake.config import Config, required
from sketchlake.days import SNAPSHOT_DAY, DayRange, day_number, describe_days, numbered_day
from sketchlake.errors import UserError
from sketchlake.sketches.buffers import Mask, as_mask
from sketchlake.sketches.collector import Labels
from sketchlake.sketches.keys import distinct_rows, hash_texts, numbers
from sketchlake.sources.ledger import Ledger, Tally
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Batch
from sketchlake.spark.channels import Channel, Inbox, Outbox, count
from sketchlake.spark.parcels import Parcels
from sketchlake.spark.progress import Steps
from sketchlake.spark.session import spark_session
from sketchlake.spark.tasks import parts_for
from sketchlake.tables.contracts import USER_CLUSTERS
from sketchlake.tables.parcels import read_files
from sketchlake.tables.reader import result_table

log = logging.getLogger(__name__)

_WORD_BITS = 63
_PART_EVENTS = 4_000_000
MEMBERS = Channel("members", user=pa.string())


@dataclass
class Membership:
    parcels: Parcels  # each expression's count under its number, and MEMBERS of the first if they are listed
    tally: Tally


def count_exactly(config: Config, expressions: Sequence[str], days: DayRange) -> list[AudienceCount]:
    step = Steps()
    with membership(config, expressions, days, step) as found, step("count", "Counting users"):
        totals = found.parcels.totals()
    return [AudienceCount(text, n := totals[str(place)], n, n, True) for place, text in enumerate(expressions)]


@contextmanager
def membership(
    config: Config, texts: Sequence[str], days: DayRange, step: Steps, listed: bool = False
) -> Iterator[Membership]:
    known = meanings.definitions(config)
    expressions = [SavedSegments(config.warehouse, known).expanded(parse(text)) for text in texts]
    used = list(dict.fromkeys(term for expression in expressions for term in needed_terms(expression)))
    clusters = [term for term in used if term.dimension == CLUSTERS]
    Clusters(config.warehouse).check(clusters)
    used += [ALL] * bool(clusters and ALL not in used)  # a cluster's users count only if they were there on these days
    events = required(config.events, "events")
    meanings.check_terms((term for term in used if term not in clusters), known)
    store = open_store(config)
    sketched = {day: store.day(day).events for day in store.days(days)} if store else {}
    if not events.time and sketched:
        if len(sketched) > 1:
            raise UserError("The log is a snapshot of one day, and several are sketched. Choose its --date.")
        days = DayRange(*[min(sketched)] * 2)
    rules = {term.value for term in used if term.dimension == RULES}
    source, parser = open_events(config, days, {term.dimension for term in used}, rules)
    clustered = result_table(config.warehouse, USER_CLUSTERS, "cluster").files if clusters else []
    in_clusters = sum(file.rows for file in clustered)
    with spark_session(config.timezone, step) as spark:
        flags = _Flags(used, parts_for(source.most_rows + in_clusters, _PART_EVENTS, spark.cores))
        scanned = scan(spark, "events", source, functools.partial(flags.send_events, parser), step)
        scanned.tally.report(source)
        _check_log(sum(scanned.summaries, Counter()), sketched, bool(events.time), days)
        sent = scanned.parcels + read_files(spark, clustered, ["user", "cluster"], flags.send_clusters)
        rows = scanned.parcels.totals()["flagged"] + in_clusters
        test = functools.partial(flags.test, expressions, listed)
        yield Membership(sent[flags.channel].gather(parts_for(rows, _PART_EVENTS, spark.cores), test), scanned.tally)


def _check_log(found: Counter[int], sketched: dict[date, int], has_times: bool, days: DayRange) -> None:
    """Both count each day's events."""
    if gone := [day for day, count in sketched.items() if found[day_number(day)] < count]:
        raise UserError(
            f"The log no longer has all the sketched events of {describe_days(gone)}, so an exact answer "
            "would be too small. Choose a range that the log still holds, or count from the sketches."
        )
    if not has_times and any(found[day_number(d)] != n for d, n in sketched.items() if d != SNAPSHOT_DAY):
        raise UserError(f"The log is no longer the snapshot of {days}. Count that day from the sketches.")
    if sketched and (newer := [d for n in found if found[n] > sketched.get(d := numbered_day(n), 0)]):
        log.warning("The log has events that are not sketched yet, on %s.", describe_days(newer))


class _Flags:
    """Users travel with a bit for each term that they are in."""

    def __init__(self, terms: list[Term], parts: int) -> None:
        self._places, self._parts = {term: divmod(place, _WORD_BITS) for place, term in enumerate(terms)}, parts
        self._words = [f"bits{word}" for word in range(-(-len(terms) // _WORD_BITS))]
        self.channel = Channel("flags", user=pa.string(), **dict.fromkeys(self._words, pa.int64()))

    def send_events(self, parser: EventParser, batches: Iterator[Batch], ledger: Ledger) -> Outbox:
        ledger.summary = Counter()
        for batch in batches:
            events = parser.parse(batch, ledger)
            for day, rows in events.rows_by_day.items():
                ledger.summary[day] += 0 if events.is_repeat else len(rows)
            accepted = events.accepted()
            yield from self._send(events.users, {term: _is_in(term, events) & accepted for term in self._places})

    def send_clusters(self, rows: pa.RecordBatch) -> Outbox:
        clusters = [term for term in self._places if term.dimension == CLUSTERS]
        return self._send(rows["user"], {term: numbers(rows["cluster"]) == int(term.value) for term in clusters})

    def _send(self, users: pa.Array, members: dict[Term, Mask]) -> Outbox:
        words = np.zeros((len(self._words), len(users)), np.int64)
        for term, is_member in members.items():
            words[self._places[term][0]] |= is_member.astype(np.int64) << self._places[term][1]
        wanted = words.any(axis=0)
        flagged = pa.record_batch(
            [users.filter(wanted).cast(pa.string()), *words[:, wanted]], schema=self.channel.schema
        )
        # Once in each batch, so that one bot's events do not all reach one task.
        flagged = distinct_rows(
            flagged.append_column("key", pa.array(hash_texts(flagged["user"]))), "key", *self._words
        )
        yield from count(flagged=len(flagged))
        yield from self.channel.by("key", self._parts, flagged)

    def test(self, expressions: list[Expression], listed: bool, inbox: Inbox) -> Outbox:
        rows = inbox[self.channel]
        users = rows["user"].dictionary_encode()
        words = np.zeros((len(self._words), len(users.dictionary)), np.int64)
        for word, name in zip(words, self._words, strict=True):
            np.bitwise_or.at(word, numbers(users.indices), numbers(rows[name]))

        def member(term: Term) -> Mask:
            word, bit = self._places[term]
            return words[word] >> bit & 1 > 0

        is_present = member(ALL) if ALL in self._places else np.ones(words.shape[1], bool)
        tests = [evaluate(each, lambda term: is_present if term == ALL else member(term)) for each in expressions]
        yield from count(**{str(number): (test & is_present).sum() for number, test in enumerate(tests)})
        if listed:
            yield from MEMBERS.to(0, {"user": users.dictionary.filter(tests[0] & is_present)})


def _is_in(term: Term, events: Events) -> Mask:
    if term.dimension == RULES and term.value in events.rules:
        return events.rules[term.value]
    if term.dimension in events.values and term.value:
        _, codes, values = Labels.of(term.dimension, events.values[term.dimension])
        return np.append(as_mask(pc.equal(values, term.value)), False)[codes]
    return np.full(len(events.users), term == ALL and not events.is_repeat)
