"""Runs a job's function over a source's batches on Spark, once, and keeps its rows and its rejects."""

import functools
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from sketchlake.arrays.buffers import as_mask
from sketchlake.engine.channels import Channel, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import Engine
from sketchlake.errors import UserError
from sketchlake.sources.accounting import RowAccount, Tally
from sketchlake.sources.columns import find_column
from sketchlake.sources.ids import is_single_value
from sketchlake.sources.source import FILE, MALFORMED, Batch, DirectSource, Filtered, Malformed, Source
from sketchlake.warehouse.rejects import REJECTED

Supplied = Batch | Malformed | Filtered
Process = Callable[[Iterator[Batch], RowAccount], Outbox]

_WANTED = "_sketchlake_wanted"
_ACCOUNTS = Channel("accounts", pickled=pa.binary())


@dataclass
class Scan:
    messages: Messages  # kept; what `process` sent
    rejects: Messages
    tally: Tally
    summaries: list[Any]  # each task's RowAccount.summary


def scan(
    engine: Engine, name: str, source: Source, process: Process, step: Steps, unread: frozenset[str] = frozenset()
) -> Scan:
    """Each task gives `process` its batches, except of the `unread` files. `name` is the source's in `rejects`."""
    with step("scan", f"Reading {source.config.path}"):
        read = _read(engine, source, functools.partial(_run_task, process, name), unread).keep()
    accounts = list(map(pickle.loads, read.collect(_ACCOUNTS)[0]["pickled"].to_pylist()))
    tally = sum((tally for tally, _ in accounts), Tally())
    return Scan(read.without(REJECTED, _ACCOUNTS), read[REJECTED], tally, [summary for _, summary in accounts])


def read_again(engine: Engine, source: Source, process: Process, unread: frozenset[str]) -> Messages:
    """A further pass, whose rows a scan has already accounted for."""
    return _read(engine, source, functools.partial(_run_task, process, ""), unread).without(REJECTED, _ACCOUNTS)


def _read(
    engine: Engine, source: Source, run: Callable[[Iterable[Supplied]], Outbox], unread: frozenset[str]
) -> Messages:
    read = Messages(engine)
    is_direct = isinstance(source, DirectSource) and source.is_direct
    if isinstance(source, DirectSource) and is_direct:
        reader, pieces = source.reader(), [piece for piece in source.pieces() if piece.file.location not in unread]
        read += Messages.of_pieces(engine, pieces, lambda own: run(chain.from_iterable(map(reader.read, own))))
    # Conditions get a filtered pass of their own, so that they do not slow the direct one.
    if source.request.conditions or not is_direct:
        for frame, columns in source.frames(engine.sql):
            read += Messages.of_frame(engine, *_spark_pass(frame, columns, source, is_direct, run))
    return read


def _run_task(process: Process, name: str, supply: Iterable[Supplied]) -> Outbox:
    account = RowAccount()

    def batches() -> Iterator[Batch]:
        for batch in supply:
            if isinstance(batch, Malformed):
                account.reject_lines(batch)
            elif isinstance(batch, Filtered):
                account.tally += Tally(batch.rows, Counter({"left out by `where`": batch.rows}))
            elif rows := len(next(iter(batch.columns.values()))):
                account.tally.read += 0 if batch.is_repeat else rows
                yield batch

    def rejects() -> Outbox:
        for rows in account.drain():
            yield from REJECTED.to(0, rows | {"source": pa.repeat(name, len(rows["row"]))})

    for message in process(batches(), account):
        yield message
        yield from rejects()
    yield from rejects()
    yield from _ACCOUNTS.to(0, {"pickled": [pickle.dumps((account.tally, account.summary))]})


def _spark_pass(
    frame: DataFrame, schema: pa.Schema, source: Source, is_repeat: bool, run: Callable[[Iterable[Supplied]], Outbox]
) -> tuple[DataFrame, Callable[[Iterable[pa.RecordBatch]], Outbox]]:
    request, origin, reason = source.request, source.config.path, source.malformed
    for name, expression in request.computed.items():
        column, kind = _typed(frame, f"column {name}", expression.sql(schema))
        if not is_single_value(kind) and name not in request.lists:
            raise UserError(f"The column {name} is a {kind}. Make it a single value.")
        frame, schema = frame.withColumn(name, column), schema.append(pa.field(name, kind))
    names, rules = request.required if is_repeat else request.columns, list(request.conditions)
    found = [find_column(schema, name) for name in names]
    columns = [F.expr(column.sql() if column else "CAST(NULL AS STRING)") for column in found]
    if MALFORMED in frame.columns:  # JSON from Python has NaN for a missing value
        columns = [F.when(column.cast("string") != "NaN", column) for column in columns]
    tests = [_test(frame, f"rule {name}", condition.sql(schema)) for name, condition in request.conditions.items()]
    # Positions stand for names, which Spark would take apart at dots and compare without letter case.
    selected = [column.alias(f"c{place}") for place, column in enumerate(columns + tests)]
    if is_repeat:
        frame = frame.where(functools.reduce(Column.__or__, tests))
        frame = frame.where(F.col(MALFORMED).isNull()) if MALFORMED in frame.columns else frame
    else:
        selected += [F.make_valid_utf8(name).alias(name) for name in (FILE, MALFORMED) if name in frame.columns]
        selected += [_test(frame, "`where`", request.where.sql(schema)).alias(_WANTED)] if request.where else []

    def supply(batches: Iterable[pa.RecordBatch]) -> Iterator[Supplied]:
        for batch in batches:
            has = batch.schema.names
            if MALFORMED in has and batch[MALFORMED].null_count < batch.num_rows:
                is_bad = as_mask(batch[MALFORMED].is_valid())
                bad, batch = batch.filter(is_bad), batch.filter(~is_bad)
                yield Malformed(bad[MALFORMED].to_pylist(), bad[FILE], reason)
            if _WANTED in has and batch[_WANTED].true_count < batch.num_rows:
                yield Filtered(batch.num_rows - batch[_WANTED].true_count)
                batch = batch.filter(batch[_WANTED])
            values = dict(zip(names, batch.columns, strict=False))
            flags = dict(zip(rules, batch.columns[len(names) :], strict=False))
            yield Batch(values, batch[FILE] if FILE in has else origin, flags, is_repeat)

    return frame.select(selected), lambda batches: run(supply(batches))


def _typed(frame: DataFrame, what: str, sql: str) -> tuple[Column, pa.DataType]:
    try:
        column = F.expr(sql)
        return column, to_arrow_type(frame.select(column).schema[0].dataType, timezone="UTC")
    except AnalysisException as error:
        cause = str(error).split("SQLSTATE")[0].strip()
        raise UserError(f"Spark cannot evaluate the {what}: {cause}") from None


def _test(frame: DataFrame, what: str, sql: str) -> Column:
    test, kind = _typed(frame, what, sql)
    if kind in (pa.string(), pa.null()):  # a bare true/false column of a CSV file
        return test.try_cast("boolean")
    if kind != pa.bool_():
        raise UserError(f"The {what} gives a {kind}, not true or false. Add a comparison.")
    return test
