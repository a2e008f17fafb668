"""The slower path, for inputs that only Spark can read and expressions that only Spark can evaluate.

It uses only the public DataFrame API, so it works on PySpark 3.5 and 4, and over Spark Connect.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING

import pyarrow as pa

from sketchlake.engine.tasks import map_batches
from sketchlake.errors import UserError
from sketchlake.sources.columns import find_column
from sketchlake.sources.source import Batch, Request, Supplied
from sketchlake.sources.steps import Plan, Step, run_steps
from sketchlake.sources.window import Window
from sketchlake.sql.evaluator import Evaluator
from sketchlake.sql.types import BOOLEAN, TEXT, from_spark, spark_name, sql_type

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Unpack = Callable[[Iterable[pa.RecordBatch]], Iterator[Supplied]]


@dataclass(frozen=True)
class Rows:
    """A DataFrame, and the function that turns its Arrow batches into our batches inside a task."""

    frame: DataFrame
    unpack: Unpack


def arrow_schema(frame: DataFrame) -> pa.Schema:
    return pa.schema(list(from_spark(frame.schema.jsonValue())))


def within_window(frame: DataFrame, schema: pa.Schema, window: Window | None) -> DataFrame:
    """Filter out most rows that are outside the window, with a condition that lets Spark skip files."""
    time = window and find_column(schema, window.column)
    if not (window and time and (unwanted := window.unwanted(time.value_type))):
        return frame
    name = time.sql()
    outside = (f"({name} < {_literal(low)} OR {name} >= {_literal(high)})" for low, high in unwanted)
    return frame.where(f"{name} IS NULL OR {' AND '.join(outside)}")


def _literal(value: object) -> str:
    if isinstance(value, datetime):
        return f"{'TIMESTAMP' if value.tzinfo else 'TIMESTAMP_NTZ'} '{value.isoformat()}'"
    return f"DATE '{value}'" if isinstance(value, date) else repr(value)


def stored_rows(frame: DataFrame, schema: pa.Schema, request: Request, origin: str) -> Rows:
    """The stored columns of a frame that Spark reads."""
    names = request.stored_columns
    selected = []
    for place, name in enumerate(names):
        column = find_column(schema, name)
        sql = column.sql() if column else "NULL"
        is_text = column is None or sql_type(column.value_type) == TEXT or column.value_type == pa.null()
        # Columns are renamed by position, because Spark splits names at dots and ignores their letter case.
        selected.append(f"CAST({sql} AS STRING) AS c{place}" if is_text else f"{sql} AS c{place}")

    def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[Supplied]:
        for batch in batches:
            yield Batch(dict(zip(names, batch.columns, strict=True)), origin)

    return Rows(frame.selectExpr(*selected), unpack)


def result_type(spark: SparkSession, step: Step, evaluator: Evaluator) -> pa.DataType:
    from pyspark.errors import AnalysisException

    from sketchlake.sql.inputs import TypedExpression  # these import sqlglot
    from sketchlake.sql.spark_text import spark_sql

    expression = TypedExpression(evaluator.condition, step.types)
    nulls = [f"CAST(NULL AS {spark_name(each.type)}) AS c{place}" for place, each in enumerate(expression.inputs)]
    try:
        kind = arrow_schema(spark.range(0).selectExpr("id", *nulls).selectExpr(spark_sql(expression, "")))[0].type
    except AnalysisException as error:
        cause = str(error).split("SQLSTATE")[0].split("; line")[0].strip()
        raise UserError(f"Spark cannot evaluate {evaluator.what}, {evaluator.condition.text!r}: {cause}") from None
    if evaluator.is_test:
        evaluator.check_test(kind)
    return BOOLEAN if evaluator.is_test else TEXT if kind == pa.null() else kind


def evaluated(spark: SparkSession, rows: Rows, plan: Plan) -> Rows:
    """Apply all steps of a checked plan.

    A "trip" sends batches from Python to Spark and back. It is slow, so steps that do not depend on each other share
    one trip.
    """
    before: list[Step] = []
    trip: list[Step] = []
    for step in plan.steps:
        needs_trip = any(earlier.drops_rows or earlier.name in step.inputs.values() for earlier in trip)
        if needs_trip or (trip and step.drops_rows):
            rows = _with_trip(spark, rows, before, trip)
            before = []
            trip = []
        (trip if step.name in plan.spark_steps else before).append(step)
    if trip:
        rows = _with_trip(spark, rows, before, trip)
        before = []
    unpack = rows.unpack
    return Rows(rows.frame, lambda batches: plan.run(unpack(batches), before))


def _with_trip(spark: SparkSession, rows: Rows, before: list[Step], trip: list[Step]) -> Rows:
    """Let Spark evaluate the steps of one trip.

    Only the inputs of these steps become Spark columns. The whole batch is pickled into one cell of its first row, so
    Spark never converts the other columns.
    """
    from sketchlake.sql.inputs import TypedExpression  # these import sqlglot
    from sketchlake.sql.spark_text import spark_sql

    columns = ["carried binary"]
    results = ["carried"]
    for number, step in enumerate(trip):
        assert isinstance(step.make, Evaluator)
        expression = TypedExpression(step.make.condition, step.types)
        columns += [f"s{number}c{place} {spark_name(each.type)}" for place, each in enumerate(expression.inputs)]
        kind = spark_name(result_type(spark, step, step.make))
        sql = spark_sql(expression, f"s{number}")
        results.append(f"try_cast(({sql}\n) AS {kind}) AS r{number}")
    pack = functools.partial(_pack, rows.unpack, before, trip)
    frame = map_batches(rows.frame, pack, ", ".join(columns)).selectExpr(*results)
    return Rows(frame, functools.partial(_unpack, trip))


def _pack(
    unpack: Unpack, before: list[Step], trip: list[Step], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from sketchlake.sql.inputs import TypedExpression

    inputs = [
        (f"s{number}c{place}", step, step.make, each)
        for number, step in enumerate(trip)
        if isinstance(step.make, Evaluator)
        for place, each in enumerate(TypedExpression(step.make.condition, step.types).inputs)
    ]
    for supplied in run_steps(before, unpack(batches)):
        count = supplied.rows if isinstance(supplied, Batch) else 1
        columns = {"carried": pa.concat_arrays([pa.array([pickle.dumps(supplied)]), pa.nulls(count - 1, pa.binary())])}
        for name, step, evaluator, wanted in inputs:
            if isinstance(supplied, Batch):
                columns[name] = evaluator.supplied(wanted, step.given(supplied)[wanted.column]).cast(wanted.type, False)
            else:
                columns[name] = pa.nulls(1, wanted.type)
        yield pa.record_batch(columns)


def _unpack(trip: list[Step], batches: Iterable[pa.RecordBatch]) -> Iterator[Supplied]:
    """Rebuild our batches. Spark keeps the order of a task's rows, but splits them into batches of another size."""
    waiting: pa.Table | None = None
    supplied: Supplied | None = None
    for batch in batches:
        table = pa.Table.from_batches([batch])
        waiting = table if waiting is None else pa.concat_tables([waiting, table])
        while len(waiting):
            supplied = supplied or pickle.loads(waiting["carried"][0].as_py())
            count = supplied.rows if isinstance(supplied, Batch) else 1
            if len(waiting) < count:
                break
            for step, result in zip(trip, waiting.slice(0, count).columns[1:], strict=True):
                if isinstance(supplied, Batch):
                    *others, supplied = step.with_result(supplied, result.combine_chunks())
                    yield from others
            yield supplied
            supplied = None
            waiting = waiting.slice(count)
