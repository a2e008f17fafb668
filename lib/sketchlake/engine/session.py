"""Chooses the engine for a job, and opens it. Nothing here imports Spark unless Spark is chosen."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import get_args

import psutil

from sketchlake.arrays.pandas_loading import load_pandas
from sketchlake.engine.embedded import EmbeddedEngine
from sketchlake.engine.failures import as_user_errors
from sketchlake.engine.progress import Steps, TaskCounts
from sketchlake.engine.scratch import spark_scratch_folder
from sketchlake.engine.seam import Engine, EngineName, EngineRequest, Workload
from sketchlake.engine.spark_conf import is_submitted, where_spark_is_named
from sketchlake.errors import UserError

log = logging.getLogger(__name__)

ENGINE_VARIABLE = "SKETCHLAKE_ENGINE"


@contextmanager
def open_engine(
    request: EngineRequest, zone: str, step: Steps, workload: Workload, warehouse: str | None = None
) -> Iterator[Engine]:
    """A cluster keeps its scratch files in the warehouse. Failures that a user can fix become UserError."""
    reason = reason_for_spark(request, workload)
    log.info(f"Engine: Spark, because {reason}." if reason else "Engine: embedded.")
    with as_user_errors(), ExitStack() as held:
        if reason:
            engine = _open_spark(request, zone, step, workload, warehouse, held)
        else:
            # The rest of the memory is for the work of the tasks, and for other programs.
            engine = EmbeddedEngine(held, _memory_bytes() // 3)
        step.progress = engine.progress
        try:
            yield engine
        finally:
            step.progress = TaskCounts


def reason_for_spark(request: EngineRequest, workload: Workload) -> str | None:
    """Why the job must run on Spark, or None if the embedded engine is to run it."""
    preferred = os.environ.get(ENGINE_VARIABLE) or "auto"
    for what, name in (("The engine", request.name), (ENGINE_VARIABLE, preferred)):
        if name not in get_args(EngineName):
            raise UserError(f"{what} is {name!r}. Choose from: {', '.join(get_args(EngineName))}.")
    if request.name == "spark":
        return "it was asked for"
    needed = _why_only_spark(request, workload)
    if request.name == "embedded" and needed:
        raise UserError(f"The embedded engine cannot run this job, because {needed}. Use `--engine spark`.")
    if needed or request.name == "embedded" or preferred == "embedded":
        return needed
    if preferred == "spark":
        return f"{ENGINE_VARIABLE} asks for it"
    return _configured_spark()


def _why_only_spark(request: EngineRequest, workload: Workload) -> str | None:
    if request.session is not None:
        return "a Spark session was given"
    if is_submitted():
        return "spark-submit started it"
    if workload.needs_spark or workload.reads_delta:
        return f"only Spark is capable of {workload.needs_spark or 'reading this Delta table'}"
    if workload.input_bytes > _memory_bytes():
        return "the input is larger than this machine's memory"
    return None


def _configured_spark() -> str | None:
    """Where the user has named a Spark to run on, if anywhere."""
    if "pyspark.sql" in sys.modules:
        from sketchlake.engine.spark_session import callers_session

        if callers_session() is not None:
            return "a Spark session is active"
    named = where_spark_is_named()
    return named and f"{named} says where Spark runs"


def _memory_bytes() -> int:
    """The memory of the machine, or the container's limit if that is less."""
    memory = psutil.virtual_memory().total
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # versions 2 and 1 of Linux's control groups
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", limit).read_text()))
    return memory


def _open_spark(
    request: EngineRequest, zone: str, step: Steps, workload: Workload, warehouse: str | None, held: ExitStack
) -> Engine:
    from sketchlake.engine.spark import SparkEngine
    from sketchlake.engine.spark_session import callers_session, own_session

    load_pandas()  # PySpark passes pandas objects to PyArrow
    # In cluster mode, YARN runs the driver in a temporary folder, and puts a config from `--files` there.
    if warehouse and "CONTAINER_ID" in os.environ and "/usercache/" in warehouse:
        raise UserError(
            f"YARN will delete the warehouse {warehouse}. In cluster mode, use absolute paths in the config."
        )
    session = request.session or callers_session()
    if session is None:
        with step("start", "Starting Spark"):
            session = own_session(workload.reads_delta)
    return SparkEngine(session, zone, held.enter_context(spark_scratch_folder(session, warehouse)), held)
