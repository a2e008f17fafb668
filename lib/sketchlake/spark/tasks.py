"""Runs Python functions as Spark tasks: on a frame's batches, or on pieces of files that they read themselves."""

from __future__ import annotations

import functools
import gc
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

import pyarrow as pa

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Long tasks fold more repeated keys before a shuffle.
_LEAST_TASK_BYTES, _MOST_TASK_BYTES = 8 << 20, 2 << 30


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


Task = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
Work = TypeVar("Work", bound=_Sized)


def map_batches(frame: DataFrame, task: Task, schema: pa.Schema) -> DataFrame:
    from pyspark.sql.pandas.types import from_arrow_schema

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        _freeze_modules(len(sys.modules))
        return task(batches)

    return frame.mapInArrow(run, from_arrow_schema(schema))


@dataclass(frozen=True)
class Stream:
    """Batches that each task makes of a frame's own. Work added here spares them a trip through Spark's rows."""

    frame: DataFrame
    batches: Task

    def map(self, task: Task, schema: pa.Schema) -> DataFrame:
        batches = self.batches  # the frame cannot be sent to a task
        return map_batches(self.frame, lambda own: task(batches(own)), schema)


@functools.cache
def _freeze_modules(loaded: int) -> None:
    """A worker collects its garbage after each task. Walking pandas and Numba would take longer than most tasks do."""
    gc.freeze()


def map_pieces(
    spark: SparkSession, pieces: list[Work], read: Callable[[list[Work]], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    """Run `read` in each task on a run of neighbouring pieces, which tend to share their days."""
    total = sum(piece.size for piece in pieces) + 1
    cores = spark.sparkContext.defaultParallelism
    count = min(math.ceil(total / _LEAST_TASK_BYTES), cores * math.ceil(total / cores / _MOST_TASK_BYTES))
    runs: dict[int, list[Work]] = {}
    before = 0
    for piece in pieces:
        runs.setdefault((before + piece.size // 2) * count // total, []).append(piece)
        before += piece.size
    tasks = list(runs.values()) or [[]]

    def run(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                yield from read(tasks[number])

    return map_batches(spark.range(len(tasks), numPartitions=len(tasks)), run, schema)
