"""How work is cut into tasks, and Python tasks within Spark SQL."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Protocol, TypeVar

import pyarrow as pa

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Long tasks fold more repeated keys before a shuffle.
_LEAST_TASK_BYTES, _MOST_TASK_BYTES = 8 << 20, 2 << 30


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


Work = TypeVar("Work", bound=_Sized)


def parts_for(size: int, part_size: int, cores: int) -> int:
    """Enough parts to bound each one, and to use the cores unless the work is tiny."""
    needed = -(-size // part_size)
    return max(1, min(cores, 100 * size // part_size)) if needed <= cores else cores * -(-needed // cores)


def deal(pieces: list[Work], cores: int) -> list[list[Work]]:
    """For each task a run of neighbouring pieces, which tend to share their days. There is always a task."""
    total = sum(piece.size for piece in pieces) + 1
    count = min(math.ceil(total / _LEAST_TASK_BYTES), cores * math.ceil(total / cores / _MOST_TASK_BYTES))
    runs: dict[int, list[Work]] = {}
    before = 0
    for piece in pieces:
        runs.setdefault((before + piece.size // 2) * count // total, []).append(piece)
        before += piece.size
    return list(runs.values()) or [[]]


def map_batches(
    frame: DataFrame, task: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    from pyspark.sql.pandas.types import from_arrow_schema

    return frame.mapInArrow(task, from_arrow_schema(schema))


def map_pieces(
    sql: SparkSession, pieces: list[Work], read: Callable[[list[Work]], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    tasks = deal(pieces, sql.sparkContext.defaultParallelism)

    def run(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                yield from read(tasks[number])

    return map_batches(sql.range(len(tasks), numPartitions=len(tasks)), run, schema)
