"""Splits work into tasks, and runs Python functions as tasks of Spark SQL."""

from __future__ import annotations

import functools
import gc
import json
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar

import pyarrow as pa

from sketchlake.errors import UserError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

OWN_WORKERS = "SKETCHLAKE_OWN_WORKERS"  # It is set if the Spark session was started only for our jobs.

# A long task removes more repeated keys before a shuffle.
_LEAST_TASK_BYTES = 8 << 20
_MOST_TASK_BYTES = 2 << 30


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


Work = TypeVar("Work", bound=_Sized)


def parts_for(size: int, part_size: int, cores: int) -> int:
    """The number of parts that keeps each under `part_size`. It is a multiple of the cores, unless the work is tiny."""
    needed = -(-size // part_size)
    return max(1, min(cores, 100 * size // part_size)) if needed <= cores else cores * -(-needed // cores)


def deal(pieces: list[Work], cores: int) -> list[list[Work]]:
    """Give each task a run of adjacent pieces, since those often have the same days. There is at least one task."""
    total = sum(piece.size for piece in pieces) + 1
    count = min(math.ceil(total / _LEAST_TASK_BYTES), cores * math.ceil(total / cores / _MOST_TASK_BYTES))
    runs: dict[int, list[Work]] = {}
    before = 0
    for piece in pieces:
        runs.setdefault((before + piece.size // 2) * count // total, []).append(piece)
        before += piece.size
    return list(runs.values()) or [[]]


def map_batches(
    frame: DataFrame, task: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]], schema: pa.Schema | str
) -> DataFrame:
    from pyspark.sql.pandas.types import from_arrow_schema

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            with _in_worker():
                yield from task(batches)
        except UserError as error:
            # Spark passes on only the text of a traceback. The driver finds this one line in it.
            raise UserError(json.dumps(error.problems)) from None

    return frame.mapInArrow(run, schema if isinstance(schema, str) else from_arrow_schema(schema))


@contextmanager
def _in_worker() -> Iterator[None]:
    """Prepare a Python worker for being idle. Spark keeps it for later tasks, and disconnects it after a minute."""
    is_ours = OWN_WORKERS in os.environ and os.name == "posix" and threading.current_thread() is threading.main_thread()
    if is_ours:
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # Python's own setting, so that a task gets an exception
    yield
    _freeze_modules(len(sys.modules))
    if is_ours:  # It then ends silently, and not with the traceback of a broken pipe.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)


@functools.cache
def _freeze_modules(loaded: int) -> None:
    """Hide the loaded modules from the garbage collector.

    A worker collects garbage after each task, and visiting all of pandas and Numba would take longer than most tasks.
    """
    gc.freeze()


def map_numbers(
    sql: SparkSession, count: int, task: Callable[[int], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    """One of Spark's tasks for each number below the count."""

    def run(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                yield from task(number)

    return map_batches(sql.range(0, count, numPartitions=count), run, schema)


def is_remote(sql: SparkSession) -> bool:
    """Whether it is a client of Spark Connect, which has no SparkContext."""
    return ".connect." in type(sql).__module__


def cores_of(sql: SparkSession) -> int:
    if not is_remote(sql):
        return sql.sparkContext.defaultParallelism
    # A range is cut into as many partitions as the server has cores, and its last row is in the last of them.
    return sql.range(1 << 16).where("id = 65535").selectExpr("spark_partition_id()").collect()[0][0] + 1
