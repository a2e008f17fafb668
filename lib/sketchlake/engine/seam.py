"""What a job has of the engine that runs its tasks, and what decides which engine that is."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

EngineName = Literal["auto", "embedded", "spark"]

# These decide what the input means, so they are the same for every submitter.
_READING = {
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
}


@dataclass(frozen=True)
class EngineRequest:
    """What the caller asked for."""

    name: EngineName = "auto"
    session: SparkSession | None = None  # the caller's own, which is left as it was


@dataclass(frozen=True)
class Workload:
    """What a job knows of its work before an engine starts."""

    input_bytes: int  # uncompressed
    needs_spark: str | None = None  # what only Spark can do, such as "reading a database"


@dataclass(frozen=True)
class Engine:
    """What a job has of Spark."""

    context: SparkContext
    zone: str
    held: ExitStack  # released when the job ends
    name = "spark"

    @property
    def cores(self) -> int:
        return self.context.defaultParallelism

    @property
    def sql(self) -> SparkSession:
        """It takes 3 seconds to start, and most jobs on Parquet or CSV never need it."""
        from pyspark.sql import SparkSession

        from sketchlake.engine import jit

        jit.release()
        session = SparkSession.builder.getOrCreate()
        for key, value in (_READING | {"spark.sql.session.timeZone": self.zone}).items():
            session.conf.set(key, value)
        return session
