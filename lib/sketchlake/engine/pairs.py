"""Messages as the JVM holds them: a JavaPairRDD of bytes, under a key that tells the channel and the part.

PySpark's own `partitionBy` does the same with pickles. With these keys the JVM selects and shuffles messages by itself,
without a trip through Python. No query is planned either, which saves a tenth of a second a stage and 3 s at the start.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from sketchlake.engine.channels import Message, Outbox

if TYPE_CHECKING:  # the commands that start no JVM share modules with the jobs
    from pyspark import RDD

Pairs: TypeAlias = Any
_PART_BITS = 32


def _pack(messages: Iterable[Message]) -> Iterator[bytes]:
    _freeze_modules(len(sys.modules))
    for part, channel, data in messages:
        key = (channel << _PART_BITS | part).to_bytes(8, "big")
        yield key
        yield b"".join((key, data))


def _unpack(values: Iterable[bytes]) -> Outbox:
    for value in values:
        channel, part = divmod(int.from_bytes(value[:8], "big"), 1 << _PART_BITS)
        yield Message(part, channel, pa.py_buffer(value)[8:])


@functools.cache
def _freeze_modules(loaded: int) -> None:
    """A worker collects its garbage after each task. Walking pandas and Numba would take longer than most tasks do."""
    gc.freeze()


def _context() -> Any:
    from pyspark import SparkContext

    return SparkContext.getOrCreate()


def _values(pairs: Pairs) -> RDD[bytes]:
    from pyspark import RDD
    from pyspark.serializers import NoOpSerializer

    values = _context()._jvm.PythonRDD.valueOfPair(pairs)  # unlike `values`, it keeps the partitioner
    return RDD(values, _context(), NoOpSerializer())


def from_python(messages: RDD[Message]) -> Pairs:
    packed: Any = messages.mapPartitions(_pack, preservesPartitioning=True)
    packed._bypass_serializer = True
    return _context()._jvm.org.apache.spark.api.python.PairwiseRDD(packed._jrdd.rdd()).asJavaPairRDD()


def to_python(pairs: Pairs) -> RDD[Message]:
    return _values(pairs).mapPartitions(_unpack, preservesPartitioning=True)


def collect(pairs: Sequence[Pairs]) -> list[Message]:
    return list(_unpack(_values(union(pairs)).collect())) if pairs else []


def store(pairs: Pairs) -> Pairs:
    return pairs.persist(_context()._jvm.org.apache.spark.api.java.StorageLevels.DISK_ONLY)


def release(pairs: Pairs) -> None:
    from py4j.protocol import Py4JError

    with suppress(Py4JError, OSError):  # if the JVM has died, the job's own error says so
        pairs.unpersist(False)


def select(pairs: Pairs, first: int, last: int) -> Pairs:
    """Those of a range of channels."""
    return pairs.filterByRange(first << _PART_BITS, (last + 1 << _PART_BITS) - 1)


def union(pairs: Sequence[Pairs]) -> Pairs:
    return functools.reduce(lambda one, other: one.union(other), pairs)


def scattered(pairs: Pairs) -> Pairs:
    """Without the partitioner that they came with, which would tell Spark that they need no shuffle."""
    return pairs.coalesce(pairs.getNumPartitions()) if pairs.partitioner().isPresent() else pairs


def by_part(pairs: Sequence[Pairs], parts: int) -> Pairs:
    """Partition p has the messages of the parts that are p modulo `parts`, in the order of the list."""
    partitioner = _context()._jvm.org.apache.spark.api.python.PythonPartitioner(parts, 0)
    return union([each.partitionBy(partitioner) for each in pairs])
