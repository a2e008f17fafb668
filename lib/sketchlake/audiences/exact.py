"""An expression's true members, from the log, on Spark."""

import functools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sketchlake.audiences import meanings
from sketchlake.audiences.algebra import needed_terms
from sketchlake.audiences.clusters import Clusters
from sketchlake.audiences.events import EventParser, Events, open_events
from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, Term, evaluate, parse
from sketchlake.audiences.queries import AudienceCount, open_store
from sketchlake.audiences.saved import SavedSegments
from sketchlake.config import Config, required
from sketchlake.days import SNAPSHOT_DAY, DayRange, day_number, describe_days, numbered_day
from sketchlake.errors import UserError
from sketchlake.sketches.buffers import Mask, as_mask
from sketchlake.sources.ledger import Ledger, Tally
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Batch
from sketchlake.spark.progress import Steps
from sketchlake.spark.session import spark_session
from sketchlake.spark.tasks import map_batches
from sketchlake.tables.contracts import USER_CLUSTERS
from sketchlake.tables.parcels import frame_of
from sketchlake.tables.reader import result_table

log = logging.getLogger(__name__)

_WORD_BITS = 63


@dataclass
class Membership:
    users: DataFrame  # `user`, and a bit for each term
    tests: list[Column]  # one for each expression
    tally: Tally


def count_exactly(config: Config, expressions: Sequence[str], days: DayRange) -> list[AudienceCount]:
    step = Steps()
    with membership(config, expressions, days, step) as found, step("count", "Counting users"):
        counts = found.users.select([F.count_if(test) for test in found.tests]).collect()[0]
    return [AudienceCount(text, n, n, n, True) for text, n in zip(expressions, counts, strict=True)]


@contextmanager
def membership(config: Config, texts: Sequence[str], days: DayRange, step: Steps) -> Iterator[Membership]:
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
    words = [f"bits{word}" for word in range(-(-len(used) // _WORD_BITS))]
    schema = pa.schema({"user": pa.string(), **dict.fromkeys(words, pa.int64())})
    places = {term: divmod(place, _WORD_BITS) for place, term in enumerate(used)}

    def has_bit(term: Term) -> Column:
        word, bit = places[term]
        return F.col(words[word]).bitwiseAND(1 << bit) != 0

    def member(term: Term) -> Column:
        return F.lit(True) if term == ALL else has_bit(term)

    task = functools.partial(_flag_users, parser, places, schema)
    with spark_session(config.timezone, step) as spark, scan(spark, source, task, schema, step) as scanned:
        scanned.tally.report(source)
        found: Counter[int] = sum(scanned.summaries, Counter())
        if gone := [day for day, count in sketched.items() if found[day_number(day)] < count]:
            raise UserError(
                f"The log no longer has all the sketched events of {describe_days(gone)}, so an exact answer "
                "would be too small. Choose a range that the log still holds, or count from the sketches."
            )
        if not events.time and any(found[day_number(d)] != n for d, n in sketched.items() if d != SNAPSHOT_DAY):
            raise UserError(f"The log is no longer the snapshot of {days}. Count that day from the sketches.")
        if sketched and (newer := [d for n in found if found[n] > sketched.get(d := numbered_day(n), 0)]):
            log.warning("The log has events that are not sketched yet, on %s.", describe_days(newer))
        rows = scanned.rows
        if clusters:
            table = result_table(config.warehouse, USER_CLUSTERS, "cluster")
            flag = functools.partial(_flag_clusters, {int(term.value): places[term] for term in clusters}, schema)
            rows = rows.union(map_batches(frame_of(spark, table.files, table.schema), flag, schema))
        users = rows.groupBy("user").agg(*(F.bit_or(word).alias(word) for word in words))
        users = users.where(has_bit(ALL)) if clusters else users
        yield Membership(users, [evaluate(expression, member) for expression in expressions], scanned.tally)


def _flag_users(
    parser: EventParser,
    places: dict[Term, tuple[int, int]],
    schema: pa.Schema,
    batches: Iterator[Batch],
    ledger: Ledger,
) -> Iterator[pa.RecordBatch]:
    """The user of each event that is in some term, with a bit for each term that it is in."""
    ledger.summary = Counter()
    for batch in batches:
        events = parser.parse(batch, ledger)
        accepted = events.accepted()
        for day, rows in events.rows_by_day.items():
            ledger.summary[day] += 0 if events.is_repeat else len(rows)
        words = np.zeros((len(schema) - 1, len(accepted)), np.int64)
        for term, (word, bit) in places.items():
            words[word] |= _is_in(term, events).astype(np.int64) << bit
        wanted = accepted & words.any(axis=0)
        yield pa.record_batch([events.users.filter(wanted).cast(pa.string()), *words[:, wanted]], schema=schema)


def _flag_clusters(
    places: dict[int, tuple[int, int]], schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        words = np.zeros((len(schema) - 1, len(batch)), np.int64)
        for cluster, (word, bit) in places.items():
            words[word] |= (batch["cluster"].to_numpy() == cluster).astype(np.int64) << bit
        yield pa.record_batch([batch["user"], *words], schema=schema).filter(words.any(axis=0))


def _is_in(term: Term, events: Events) -> Mask:
    if term.dimension == RULES and term.value in events.rules:
        return events.rules[term.value]
    if term.dimension in events.values and term.value:
        return as_mask(pc.is_in(events.values[term.dimension], pa.array([term.value])))
    return np.full(len(events.users), term == ALL and not events.is_repeat)
