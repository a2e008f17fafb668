"""What a job has of the engine that runs its tasks, and what decides which engine that is."""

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
    session: SparkSession | None = None  # the caller's own, which is left as it was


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
    """Tasks that run side by side. Each calls `work` with its own input, and with what Spark brings to it."""

    work: Callable[[Any, Iterable[Any]], Outbox]
    inputs: Sequence[Any] = ()  # one for each task
    frame: DataFrame | None = None  # Spark runs a task for each partition, and brings it the batches
    senders: tuple[Stage, ...] = ()  # Spark shuffles their messages, and brings each task those of its part
    streamed: str | None = None  # the name of the channel that Spark brings last


class Engine(ABC):
    """Jobs use `name`, `cores`, `held` and `sql`. The rest is for `Messages`."""

    name: ClassVar[str]

    def __init__(self, cores: int, held: ExitStack) -> None:
        self.cores = cores
        self.held = held  # released when the job ends

    @property
    @abstractmethod
    def sql(self) -> SparkSession:
        """For a job whose workload `needs_spark`."""

    @abstractmethod
    def keep(self, stages: Sequence[Stage]) -> list[Kept]:
        """Run the tasks, and store each one's messages where any later task can read them."""

    @abstractmethod
    def collect(self, stages: Sequence[Stage]) -> list[Message]:
        """Run the tasks, and bring their messages here."""

    @abstractmethod
    def shuffles(self, senders: int) -> bool:
        """Whether so many tasks are too many for each receiver to read from every one."""

    @abstractmethod
    def progress(self) -> TaskCounts: ...


def task_number() -> int:
    """In a task: its place, from 0, among the tasks that run together. Those of a scan are in the input's order."""
    return TASK_NUMBER.get()
