"""The `cluster` job. The driver fits a mixture model to a sample of the users, and tasks assign every user with it.

In this module, an item is one segment of the `features`, and a visit is a distinct pair of a user and an item.
docs/methods/audience-models.md describes the method.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, hash_texts, numbers
from sketchlake.arrays.murmur import hash_ids
from sketchlake.audiences.collapse import refuse_fewer_users
from sketchlake.audiences.erased_users import keep_erased_out
from sketchlake.audiences.events import EventParser, open_features
from sketchlake.audiences.expression import ALL, CLUSTERS
from sketchlake.audiences.jobs import cluster_profiles
from sketchlake.audiences.jobs.sketch_task import PARTIALS, labels_of
from sketchlake.audiences.table_settings import id_rule
from sketchlake.audiences.tables import CLUSTER_PROFILES, CLUSTER_SKETCHES, USER_CLUSTERS
from sketchlake.config import required
from sketchlake.days import DayRange, numbered_day
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.sketches import mixture
from sketchlake.sketches.collector import DayCollector, Labels
from sketchlake.sketches.estimate import FULL_THETA
from sketchlake.sketches.merge import merge_partials
from sketchlake.sketches.samples import Sizes
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Batch
from sketchlake.warehouse.contract import range_columns
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.writer import TableWriter

_PART_EVENTS = 8_000_000
_SAMPLED_USERS = 60_000
_SAMPLED_VISITS = 2_000_000
_MOST_ITEMS = 20_000
_USERS_AT_ONCE = 1 << 17

_VISITS, _SAMPLE = (Channel(name, user=pa.int64(), item=pa.int64()) for name in ("visits", "sample"))
_USERS = Channel("users", user=pa.int64(), id=pa.string())
_NAMES = Channel("names", item=pa.int64(), dimension=pa.string(), value=pa.string())
_ASSIGNED = Channel("assigned", id=pa.string(), cluster=pa.int32())
_COUNTED = Channel("counted", item=pa.int32(), cluster=pa.int32(), users=pa.int64())


def cluster(run: Run, asked: DayRange) -> dict[str, int]:
    config = run.config
    settings = required(config.cluster, "cluster")
    keep_erased_out(run)
    source, parser = open_features(config, asked)
    run.will_write(CLUSTER_PROFILES, USER_CLUSTERS, CLUSTER_SKETCHES, REJECTS)
    engine = run.engine(source.workload)
    cores = engine.cores
    send = functools.partial(_send_visits, parser, parts_for(source.most_rows, _PART_EVENTS, cores))
    scanned = scan(engine, "events", source, send, run.step)
    run.reject(scanned.rejects)
    scanned.tally.report(source)
    if not (found := {numbered_day(day) for seen in scanned.summaries for day in seen}):
        raise UserError(f"The log has no events with a user and a feature ({asked}), so nothing was replaced.")
    parts = parts_for(scanned.tally.accepted, _PART_EVENTS, cores)
    days = parser.days.or_found(found)
    with run.step("fit", "Finding clusters in a sample"):
        sets = scanned.messages.gather(parts, functools.partial(_deduplicate, parts)).keep()
        items, fitted = _fit(_first_users(sets.collect(_SAMPLE)[0], 1), settings.clusters, settings.max_clusters)
    with run.step("assign", "Assigning every user"):
        assigned = sets[_VISITS, _USERS, _NAMES].gather(parts, functools.partial(_assign, items, fitted)).keep()
        counted, names = assigned[_COUNTED, _NAMES].gather(1, _add_up).collect(_COUNTED, _NAMES)
    cells = numbers(counted["item"]), numbers(counted["cluster"])
    users = sparse.coo_array((numbers(counted["users"]), cells), (len(items) + 1, len(fitted.log_sizes))).toarray()
    described = cluster_profiles.describe(users[:-1], users[-1], names.take(find(names["item"], items)))
    run.lock()
    refuse_fewer_users(run, int(users[-1].sum()), asked)
    previous = run.previous()
    stored = run.base(CLUSTER_PROFILES)
    highest = previous["counts"]["highest"] if previous else 0
    numbered = cluster_profiles.lasting_numbers(described, len(users[-1]), stored.read() if stored else None, highest)
    sizes = Sizes(**dict(config.sketch))
    cutoff = FULL_THETA * sizes.day_sample // max(int(users[-1].sum()), sizes.day_sample)
    result = _ResultWriter(numbered, users[-1], days, sizes, cutoff)
    with run.step("write", "Writing the clusters"):
        written = assigned[_ASSIGNED].gather(parts, functools.partial(result.write_users, run.writer(USER_CLUSTERS)))
        written = written.gather(1, functools.partial(result.write_sketches, run.writer(CLUSTER_SKETCHES)))
        written += Messages.of_driver(engine, run.writer(CLUSTER_PROFILES).write([result.numbered_rows(described)]))
        run.write(Write(CLUSTER_PROFILES), Write(USER_CLUSTERS), Write(CLUSTER_SKETCHES), written=written)
    run.table(CLUSTER_SKETCHES, id_rule(parser.normalises_ids))
    counts = {"users": int(users[-1].sum()), "clusters": int(np.count_nonzero(users[-1]))}
    run.finish(scanned.tally.counts() | counts | {"highest": max(highest, int(numbered.max()))}, days)
    return counts


def _send_visits(parser: EventParser, parts: int, batches: Iterator[Batch], account: RowAccount) -> Outbox:
    account.summary = set()
    for batch in batches:
        events = parser.parse(batch, account)
        accepted = events.accepted()
        users = hash_texts(events.users)
        has_feature = np.zeros(len(events.users), bool)
        for labels in (labels for labels in labels_of(events) if labels.dimension != ALL.dimension):
            dimension = labels.dimension
            values = labels.values.cast(pa.string()).fill_null("")
            keys = hash_texts(values, hash_texts(pa.array([dimension])).repeat(len(values)))
            rows = np.flatnonzero(accepted)
            places, entries = labels.entries(rows)
            is_filled = np.append(numbers(pc.binary_length(values)) > 0, False)[labels.codes[entries]]
            rows = rows[places][is_filled]
            codes = labels.codes[entries][is_filled]
            has_feature[rows] = True
            seen = codes[dense_ids(keys[codes])[1]]
            yield from _VISITS.by("user", parts, {"user": users[rows], "item": keys[codes]})
            yield from _NAMES.by(
                "item",
                parts,
                {"item": keys[seen], "dimension": pa.repeat(dimension, len(seen)), "value": values.take(seen)},
            )
        account.summary.update(day for day, rows in events.rows_by_day.items() if has_feature[rows].any())
        firsts = np.flatnonzero(has_feature)[dense_ids(users[has_feature])[1]]
        yield from _USERS.by("user", parts, {"user": users[firsts], "id": events.users.take(firsts).cast(pa.string())})


def _deduplicate(parts: int, inbox: Inbox) -> Outbox:
    visits = distinct_rows(inbox[_VISITS], "user", "item")
    users = distinct_rows(inbox[_USERS], "user")
    for channel, rows in ((_VISITS, visits), (_USERS, users), (_NAMES, distinct_rows(inbox[_NAMES], "item"))):
        yield from channel.to(inbox.part, rows)
    # Each part sends more than its share, so that the final sample does not depend on the number of parts.
    yield from _SAMPLE.to(0, _first_users(visits, 1.2 / parts + 0.001))


def _first_users(visits: pa.RecordBatch, share: float) -> pa.RecordBatch:
    """Take users in a fixed random order until they fill this share of the sample, and return their visits."""
    draws = numbers(visits["user"]) & 0xFFFFFFFF
    distinct, counts = np.unique(draws, return_counts=True)
    taken = min(
        int(share * _SAMPLED_USERS), int(np.cumsum(counts).searchsorted(share * _SAMPLED_VISITS)) + 1, len(distinct)
    )
    return visits.filter(draws <= distinct[taken - 1]) if taken else visits


def _matrix(rows: Array, count: int, items: Array, visited: pa.Array) -> sparse.csr_array:
    columns = find(items, visited)
    cells = rows[columns >= 0].astype(np.int32), columns[columns >= 0]
    return sparse.csr_array((np.ones(len(cells[0]), np.float32), cells), (count, len(items)))


def _fit(sample: pa.RecordBatch, clusters: int | None, most: int) -> tuple[Array, mixture.Mixture]:
    """Return the most common items, and a mixture that is fitted on them."""
    items, counts = np.unique(numbers(sample["item"]), return_counts=True)
    items = items[np.sort(np.argsort(-counts, kind="stable")[:_MOST_ITEMS])]
    users, rows = np.unique(numbers(sample["user"]), return_inverse=True)  # Sorting by hash gives a random order.
    return items, mixture.fit(_matrix(rows, len(users), items, sample["item"]), clusters, most)


def _assign(items: Array, fitted: mixture.Mixture, inbox: Inbox) -> Outbox:
    """Assign each user to a cluster, and count each item's users by cluster. An extra last item counts all users."""
    visits = inbox[_VISITS]
    users = inbox[_USERS]
    names = inbox[_NAMES]
    sets = _matrix(find(users["user"], visits["user"]), len(users), items, visits["item"])
    runs = (
        fitted.scores(sets[start : start + _USERS_AT_ONCE]).argmax(1)
        for start in range(0, len(users) or 1, _USERS_AT_ONCE)
    )
    clusters = np.concatenate(list(runs)).astype(np.int32)
    width = len(fitted.log_sizes)
    cells = np.append(
        sets.indices.astype(np.int64) * width + np.repeat(clusters, np.diff(sets.indptr)), len(items) * width + clusters
    )
    counts = np.bincount(cells)
    item, cluster = np.divmod(np.flatnonzero(counts), width)
    yield from _COUNTED.to(
        0, {"item": item.astype(np.int32), "cluster": cluster.astype(np.int32), "users": counts[counts > 0]}
    )
    yield from _NAMES.to(0, names.filter(find(items, names["item"]) >= 0))
    yield from _ASSIGNED.to(inbox.part, {"id": users["id"], "cluster": clusters})


def _add_up(inbox: Inbox) -> Outbox:
    counted = pa.table(inbox[_COUNTED]).group_by(["item", "cluster"]).aggregate([("users", "sum")])
    for batch in counted.rename_columns({"users_sum": "users"}).to_batches():
        yield from _COUNTED.to(0, batch)
    yield from _NAMES.to(0, distinct_rows(inbox[_NAMES], "item"))


@dataclass(frozen=True)
class _ResultWriter:
    numbers: Array  # The public number of each cluster of the mixture.
    sizes: Array
    days: DayRange
    sketch_sizes: Sizes
    cutoff: int

    def numbered_rows(self, rows: pa.RecordBatch | dict[str, Any]) -> pa.RecordBatch:
        columns = columns_of(rows) if isinstance(rows, pa.RecordBatch) else rows
        clusters = numbers(columns["cluster"])
        days = range_columns(self.days, len(clusters))
        return pa.record_batch(columns | days | {"cluster": self.numbers[clusters], "users": self.sizes[clusters]})

    def write_users(self, writer: TableWriter, inbox: Inbox) -> Outbox:
        rows = inbox[_ASSIGNED]
        collector = DayCollector(0, self.sketch_sizes)
        labels = Labels(
            CLUSTERS, rows["cluster"].to_numpy().copy(), pa.array(map(str, range(len(self.sizes))), pa.string())
        )
        hashes, ranks = hash_ids(rows["id"], np.arange(len(rows)))
        collector.add(np.arange(len(rows)), hashes, ranks, [labels])
        for partial in collector.partials():
            yield from PARTIALS.to(0, partial)
        yield from writer.write([self.numbered_rows({"user": rows["id"], "cluster": rows["cluster"]})])

    def write_sketches(self, writer: TableWriter, inbox: Inbox) -> Outbox:
        merged = merge_partials([inbox[PARTIALS]], {0: self.cutoff}, self.sketch_sizes)
        yield from writer.write(
            self.numbered_rows(columns_of(rows) | {"cluster": rows["value"].cast(pa.int32())}) for rows in merged
        )
        yield from inbox.pass_on()
