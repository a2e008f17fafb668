"""The interface between jobs and engines, and the facts that decide which engine runs a job."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from sketchlake.engine.progress import TaskCounts

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from sketchlake.engine.channels import Message, Outbox
    from sketchlake.engine.stores import Kept

EngineName = Literal["auto", "embedded", "spark"]

TASK_NUMBER: ContextVar[int] = ContextVar("task_number")


@dataclass(frozen=True)
class EngineRequest:
    """What the caller asked for."""

    name: EngineName = "auto"
    session: SparkSession | None = None  # The caller's own session. The job leaves it as it was.


@dataclass(frozen=True)
class Workload:
    """What a job knows of its work before an engine starts."""

    input_bytes: int  # uncompressed
    needs_spark: str | None = None  # what only Spark can do, such as "reading a database"
    reads_delta: bool = False  # whether Spark itself reads a Delta table, for which it needs Delta's jars

    @classmethod
    def merged(cls, workloads: Sequence[Workload]) -> Workload:
        return cls(
            sum(each.input_bytes for each in workloads),
            next((each.needs_spark for each in workloads if each.needs_spark), None),
            any(each.reads_delta for each in workloads),
        )


@dataclass(frozen=True)
class Stage:
    """Tasks that run in parallel. Each calls `work` with its own input, and with the data that Spark passes to it."""

    work: Callable[[Any, Iterable[Any]], Outbox]
    inputs: Sequence[Any] = ()  # one for each task
    # Spark runs a task for each partition of this frame, and passes it the partition's batches.
    frame: DataFrame | None = None
    # Spark shuffles the messages of these stages, and passes each task those of its part.
    senders: tuple[Stage, ...] = ()
    streamed: str | None = None  # the name of the channel that Spark passes last


class Engine(ABC):
    """Jobs use `name`, `cores`, `held` and `sql`. The rest is for `Messages`."""

    name: ClassVar[str]

    def __init__(self, cores: int, held: ExitStack) -> None:
        self.cores = cores
        self.held = held  # released when the job ends

    @property
    @abstractmethod
    def sql(self) -> SparkSession:
        """The Spark session. Only a job whose workload `needs_spark` may use it."""

    @abstractmethod
    def keep(self, stages: Sequence[Stage]) -> list[Kept]:
        """Run the tasks, and store each one's messages where any later task can read them."""

    @abstractmethod
    def collect(self, stages: Sequence[Stage]) -> list[Message]:
        """Run the tasks, and bring their messages here."""

    @abstractmethod
    def shuffles(self, senders: int) -> bool:
        """Whether there are too many senders for each receiver to read directly from all of them."""

    @abstractmethod
    def progress(self) -> TaskCounts: ...


def task_number() -> int:
    """The number of the current task in its stage, from 0. The tasks of a scan are numbered in the input's order."""
    return TASK_NUMBER.get()
