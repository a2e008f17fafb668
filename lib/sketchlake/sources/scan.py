"""Runs a job's function once over all batches of a source, and keeps its output and the rejected rows."""

import functools
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from sketchlake.engine.channels import Channel, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import Engine
from sketchlake.engine.tasks import deal
from sketchlake.sources import through_spark
from sketchlake.sources.accounting import RowAccount, Tally
from sketchlake.sources.opening import check_columns
from sketchlake.sources.source import Batch, DirectReader, DirectSource, Filtered, Malformed, Piece, Source, Supplied
from sketchlake.sources.steps import Plan
from sketchlake.sources.through_spark import Rows, Unpack
from sketchlake.warehouse.rejects import REJECTED

Process = Callable[[Iterator[Batch], RowAccount], Outbox]
Task = Callable[[Iterable[Supplied]], Outbox]

_ACCOUNTS = Channel("accounts", pickled=pa.binary())
_LOOKUP_ROWS = Channel("lookup rows", pickled=pa.binary())


@dataclass
class Scan:
    messages: Messages  # what `process` sent; already kept, so it can be read several times
    rejects: Messages
    tally: Tally
    summaries: list[Any]  # each task's RowAccount.summary


def scan(
    engine: Engine, name: str, source: Source, process: Process, step: Steps, unread: frozenset[str] = frozenset()
) -> Scan:
    """Give the batches to `process` in each task, skipping the `unread` files.

    `name` is the name of the source in the table `rejects`.
    """
    with step("scan", f"Reading {source.config.origin}"):
        read = _read(engine, source, functools.partial(_run_task, process, name), unread).keep()
    accounts = list(map(pickle.loads, read.collect(_ACCOUNTS)[0]["pickled"].to_pylist()))
    tally = sum((tally for tally, _ in accounts), Tally())
    return Scan(read.without(REJECTED, _ACCOUNTS), read[REJECTED], tally, [summary for _, summary in accounts])


def read_again(engine: Engine, source: Source, process: Process, unread: frozenset[str]) -> Messages:
    """Read the source once more. The rows are not counted, because a scan has already counted them."""
    return _read(engine, source, functools.partial(_run_task, process, ""), unread).without(REJECTED, _ACCOUNTS)


def _read_lookups(engine: Engine, source: Source) -> None:
    while source.lookups_for_spark:
        table, rows = source.lookups_for_spark.pop()
        kept = _read(engine, rows, _send_whole, frozenset()).keep()
        table.check_size(kept.totals()["rows"], kept.totals()["bytes"])
        table.fill(map(pickle.loads, kept.collect(_LOOKUP_ROWS)[0]["pickled"].to_pylist()), rows.untyped)


def _send_whole(supply: Iterable[Supplied]) -> Outbox:
    for batch in supply:
        if isinstance(batch, Batch):
            yield from count(rows=batch.rows, bytes=sum(column.nbytes for column in batch.columns.values()))
        if not isinstance(batch, Filtered):
            yield from _LOOKUP_ROWS.to(0, {"pickled": [pickle.dumps(batch)]})


def _read(engine: Engine, source: Source, run: Task, unread: frozenset[str]) -> Messages:
    _read_lookups(engine, source)
    if not (isinstance(source, DirectSource) and source.is_direct):
        read = Messages(engine)
        for frame, schema in source.frames(engine.sql):
            rows = through_spark.stored_rows(frame, schema, source.request, source.origins()[0])
            read += _through_spark(engine, source, rows, {schema: source.origins()[0]}, run)
        return read
    reader = source.reader()
    pieces = [piece for piece in source.pieces() if piece.file.location not in unread]
    if not source.sql_for_spark:
        return Messages.of_pieces(engine, pieces, functools.partial(_run_on_pieces, run, source.plan, reader))
    runs = deal(pieces, engine.cores)
    rows = Rows(engine.sql.range(0, len(runs), numPartitions=len(runs)), functools.partial(_read_runs, reader, runs))
    return _through_spark(engine, source, rows, source.schemas(), run)


def _through_spark(engine: Engine, source: Source, rows: Rows, schemas: dict[pa.Schema, str], run: Task) -> Messages:
    plan = check_columns(source, schemas, functools.partial(through_spark.result_type, engine.sql))
    rows = through_spark.evaluated(engine.sql, rows, plan)
    return Messages.of_frame(engine, rows.frame, functools.partial(_run_on_frame, run, rows.unpack))


def _run_on_pieces(run: Task, plan: Plan, reader: DirectReader, pieces: list[Piece]) -> Outbox:
    return run(plan.run(chain.from_iterable(map(reader.read, pieces))))


def _run_on_frame(run: Task, unpack: Unpack, batches: Iterable[pa.RecordBatch]) -> Outbox:
    return run(unpack(batches))


def _read_runs(reader: DirectReader, runs: list[list[Piece]], numbers: Iterable[pa.RecordBatch]) -> Iterator[Supplied]:
    for batch in numbers:
        for number in batch["id"].to_pylist():
            yield from chain.from_iterable(map(reader.read, runs[number]))


def _run_task(process: Process, name: str, supply: Iterable[Supplied]) -> Outbox:
    account = RowAccount()

    def batches() -> Iterator[Batch]:
        for batch in supply:
            if isinstance(batch, Malformed):
                account.reject_lines(batch)
            elif isinstance(batch, Filtered):
                account.tally += Tally(batch.rows, Counter({"left out by `where`": batch.rows}))
            elif batch.rows:
                account.tally.read += batch.rows
                yield batch

    def rejects() -> Outbox:
        for rows in account.drain():
            yield from REJECTED.to(0, rows | {"source": pa.repeat(name, len(rows["row"]))})

    for message in process(batches(), account):
        yield message
        yield from rejects()
    yield from rejects()
    yield from _ACCOUNTS.to(0, {"pickled": [pickle.dumps((account.tally, account.summary))]})
