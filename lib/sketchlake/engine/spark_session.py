"""Finds the Spark session that a job runs on, or starts one. What the submitter sets wins over the defaults here."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from sketchlake import storage
from sketchlake.engine import jars
from sketchlake.engine.java import gateway, submitted_settings
from sketchlake.engine.scratch import is_local_master
from sketchlake.engine.spark_conf import configured_remote
from sketchlake.engine.tasks import OWN_WORKERS, is_remote

if TYPE_CHECKING:
    from pyspark import SparkContext

_DEFAULTS = {
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.ansi.enabled": "true",  # as it is from Spark 4 on
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.maxBytesPerBatch": "4m",
    # Over loopback TCP, a task that streams both ways can hang forever when a receive buffer is full.
    "spark.python.unix.domain.socket.enabled": str(os.name == "posix").lower(),
    "spark.python.unix.domain.socket.dir": "/tmp",  # a socket's path must be short
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    f"spark.executorEnv.{OWN_WORKERS}": "1",
}
_LOCAL_DEFAULTS = {
    "spark.master": "local[*]",
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.buffer.size": str(256 << 10),
    "spark.shuffle.file.buffer": "128k",
    "spark.shuffle.checksum.enabled": "false",
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",  # hashes do not compress
    "spark.sql.files.maxPartitionBytes": "2g",  # A long task removes more repeated users. Each core still gets a task.
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
    "spark.sql.warehouse.dir": str(Path(tempfile.gettempdir(), "spark-warehouse")),
    "spark.databricks.delta.snapshotPartitions": "1",
}

_own_context: SparkContext | None = None  # It lasts as long as the process, for later jobs.


def _active_session() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def callers_session() -> SparkSession | None:
    """The process's active session, unless it is our own."""
    session = _active_session()
    return session if session and (is_remote(session) or session.sparkContext is not _own_context) else None


def own_session(needs_delta: bool) -> SparkSession:
    if remote := configured_remote():
        return SparkSession.builder.remote(remote).getOrCreate()
    if session := _active_session():
        if not needs_delta or jars.DELTA_EXTENSION in (session.conf.get("spark.sql.extensions", None) or ""):
            return session
        session.stop()  # An extension can be given only at the start.
    return _start(needs_delta)


def _start(needs_delta: bool) -> SparkSession:
    from pyspark import SparkConf, SparkContext

    global _own_context
    submitted = submitted_settings()
    _silence_log(gateway().jvm, submitted)
    is_local = is_local_master(submitted.get("spark.master"))
    settings = _DEFAULTS | (_LOCAL_DEFAULTS if is_local else {})
    if is_local:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if endpoint := storage.s3_endpoint():
        settings |= {"spark.hadoop.fs.s3a.endpoint": endpoint, "spark.hadoop.fs.s3a.path.style.access": "true"}
    settings |= submitted
    if settings.get("spark.app.name") in (None, "pyspark-shell"):
        settings["spark.app.name"] = "sketchlake"
    added = jars.load_delta(submitted) if needs_delta else []
    if jars.has_delta():
        settings.setdefault("spark.sql.catalog.spark_catalog", jars.DELTA_CATALOG)
        _append(settings, "spark.sql.extensions", [jars.DELTA_EXTENSION])
    _append(settings, "spark.jars", [] if is_local else added)
    _own_context = SparkContext(conf=SparkConf().setAll(list(settings.items())), gateway=gateway())
    return SparkSession.builder.getOrCreate()


def _silence_log(jvm: Any, submitted: dict[str, str]) -> None:
    """Turn Spark's log off, unless the user has configured it. Failures still reach the user as exceptions."""
    with suppress(ImportError):  # It is new in Spark 4, where it prints each error as JSON.
        from pyspark.logger import PySparkLogger

        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).disabled = True
    log4j = jvm.org.apache.logging.log4j
    source = log4j.LogManager.getContext(False).getConfiguration().getConfigurationSource().toString()
    if source.endswith("log4j2-defaults.properties") and "spark.log.level" not in submitted:
        # Spark loads its logging defaults again on first use, which would reset the level. So we cause that first use
        # now.
        jvm.org.apache.spark.SparkConf().log()
        log4j.core.config.Configurator.setRootLevel(log4j.Level.FATAL)


def _append(settings: dict[str, str], key: str, items: list[str]) -> None:
    if joined := ",".join(dict.fromkeys(filter(None, [*settings.get(key, "").split(","), *items]))):
        settings[key] = joined
