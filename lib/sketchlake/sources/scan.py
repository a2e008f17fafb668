"""Runs a job's function over a source's batches on Spark, once, and keeps its rows and its rejects."""

import functools
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type

from sketchlake.errors import UserError
from sketchlake.sketches.buffers import as_mask
from sketchlake.sources.columns import find_column
from sketchlake.sources.ids import is_single_value
from sketchlake.sources.ledger import REJECT_TYPE, Ledger, Tally
from sketchlake.sources.source import FILE, MALFORMED, Batch, DirectSource, Filtered, Malformed, Piece, Source
from sketchlake.spark.progress import Steps
from sketchlake.spark.session import kept_on_disk
from sketchlake.spark.tasks import map_batches, map_pieces

Supplied = Batch | Malformed | Filtered
Process = Callable[[Iterator[Batch], Ledger], Iterator[pa.RecordBatch]]

# A task has one output, so its rejects and its closing account travel in columns beside the job's rows.
_WANTED = "_sketchlake_wanted"
_EXTRA = [pa.field("_reject", REJECT_TYPE), pa.field("_account", pa.binary())]


@dataclass
class Scan:
    rows: DataFrame
    rejects: DataFrame
    tally: Tally
    summaries: list[Any]  # each task's Ledger.summary


@contextmanager
def scan(spark: SparkSession, source: Source, process: Process, schema: pa.Schema, step: Steps) -> Iterator[Scan]:
    """Each task gives `process` its batches. The output, of that schema, stays on the executors' disks."""
    with kept_on_disk(_read(spark, source, process, schema)) as output:
        with step("scan", f"Reading {source.config.path}"):
            accounts = [pickle.loads(row[0]) for row in output.select("_account").dropna().collect()]
        yield Scan(
            rows=_own_rows(output, schema),
            rejects=output.where("_reject IS NOT NULL").select("_reject.*"),
            tally=sum((tally for tally, _ in accounts), Tally()),
            summaries=[summary for _, summary in accounts],
        )


def read_again(spark: SparkSession, source: Source, process: Process, schema: pa.Schema) -> DataFrame:
    """A further pass, whose rows a scan has already accounted for."""
    return _own_rows(_read(spark, source, process, schema), schema)


def _own_rows(output: DataFrame, schema: pa.Schema) -> DataFrame:
    return output.where("_reject IS NULL AND _account IS NULL").select(schema.names)


def _read(spark: SparkSession, source: Source, process: Process, schema: pa.Schema) -> DataFrame:
    tagged = pa.schema([*schema, *_EXTRA])
    run = functools.partial(_run_task, process, tagged)
    passes = []
    is_direct = isinstance(source, DirectSource) and not source.request.needs_sql
    if isinstance(source, DirectSource) and is_direct:
        reader = source.reader()

        def read(pieces: list[Piece]) -> Iterator[pa.RecordBatch]:
            return run(batch for piece in pieces for batch in reader.read(piece))

        passes.append(map_pieces(spark, source.pieces(), read, tagged))
    # Conditions get a filtered pass of their own, so that they do not slow the direct one.
    if source.request.conditions or not is_direct:
        passes += [
            _spark_pass(frame, columns, source, is_direct, run, tagged) for frame, columns in source.frames(spark)
        ]
    passes = passes or [spark.createDataFrame([], from_arrow_schema(tagged))]
    return functools.reduce(DataFrame.union, passes)


def _run_task(process: Process, tagged: pa.Schema, supply: Iterable[Supplied]) -> Iterator[pa.RecordBatch]:
    ledger = Ledger()

    def batches() -> Iterator[Batch]:
        for batch in supply:
            if isinstance(batch, Malformed):
                ledger.reject_lines(batch)
            elif isinstance(batch, Filtered):
                ledger.tally += Tally(batch.rows, Counter({"left out by `where`": batch.rows}))
            elif rows := len(next(iter(batch.columns.values()))):
                ledger.tally.read += 0 if batch.is_repeat else rows
                yield batch

    def widened(**columns: pa.Array) -> pa.RecordBatch:
        rows = len(next(iter(columns.values())))
        filled = [columns[field.name] if field.name in columns else pa.nulls(rows, field.type) for field in tagged]
        return pa.record_batch(filled, schema=tagged)

    for output in process(batches(), ledger):
        if output.num_rows:
            yield widened(**dict(zip(output.schema.names, output.columns, strict=True)))
        yield from (widened(_reject=rejects) for rejects in ledger.drain())
    yield from (widened(_reject=rejects) for rejects in ledger.drain())
    yield widened(_account=pa.array([pickle.dumps((ledger.tally, ledger.summary))]))


def _spark_pass(
    frame: DataFrame,
    schema: pa.Schema,
    source: Source,
    is_repeat: bool,
    run: Callable[[Iterable[Supplied]], Iterator[pa.RecordBatch]],
    tagged: pa.Schema,
) -> DataFrame:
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
        columns = [F.when(~column.cast("string").isin("NaN", '"NaN"'), column) for column in columns]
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

    return map_batches(frame.select(selected), lambda batches: run(supply(batches)), tagged)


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
