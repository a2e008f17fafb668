"""The Spark session. What the submitter sets wins over the defaults here."""

import functools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from sketchlake import storage
from sketchlake.engine.jars import DELTA_EXTENSION, add_delta
from sketchlake.engine.java import launch_jvm
from sketchlake.engine.scratch import is_local_master

_DEFAULTS = {
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.maxBytesPerBatch": "4m",
    # Over loopback TCP, a task that streams both ways can stall for good once a receive buffer overfills.
    "spark.python.unix.domain.socket.enabled": str(os.name == "posix").lower(),
    "spark.python.unix.domain.socket.dir": "/tmp",  # a socket's path must be short
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
}
_LOCAL_DEFAULTS = {
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.buffer.size": str(256 << 10),
    "spark.shuffle.file.buffer": "128k",
    "spark.shuffle.checksum.enabled": "false",
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",  # hashes do not compress
    "spark.sql.files.maxPartitionBytes": "2g",  # long tasks fold more repeated users; each core still gets one
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
    "spark.databricks.delta.snapshotPartitions": "1",
}


def callers_session() -> SparkSession | None:
    """The process's active session, unless it is our own."""
    if own_session.cache_info().currsize:
        return None
    return SparkSession.getActiveSession()


@functools.cache
def own_session() -> SparkSession:
    """It lasts as long as the process."""
    _start()
    return SparkSession.builder.getOrCreate()


def _start() -> SparkContext:
    # spark-submit has started its JVM already.
    SparkContext._ensure_initialized(gateway=None if "PYSPARK_GATEWAY_PORT" in os.environ else launch_jvm())
    jvm: Any = SparkContext._jvm
    conf = SparkConf()  # with everything from the command line and spark-defaults.conf
    _quieten(jvm, conf)
    is_local = is_local_master(conf.get("spark.master"))
    defaults = dict(_DEFAULTS)
    if is_local:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        defaults |= _LOCAL_DEFAULTS | {"spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1))}
        defaults["spark.sql.warehouse.dir"] = str(Path(tempfile.gettempdir(), "spark-warehouse"))
    if endpoint := storage.s3_endpoint():
        defaults |= {"spark.hadoop.fs.s3a.endpoint": endpoint, "spark.hadoop.fs.s3a.path.style.access": "true"}
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    conf.setIfMissing("spark.master", "local[*]")
    if conf.get("spark.app.name") in (None, "pyspark-shell"):
        conf.setAppName("sketchlake")
    _append(conf, "spark.sql.extensions", [DELTA_EXTENSION])
    jars = add_delta(jvm, conf)
    if not is_local:
        _append(conf, "spark.jars", jars)
    return SparkContext(conf=conf)


def _quieten(jvm: Any, conf: SparkConf) -> None:
    """Unless the submitter configured logging. Failures reach the user as exceptions all the same."""
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # they print each error as JSON
        PySparkLogger.getLogger(name).disabled = True
    log4j = jvm.org.apache.logging.log4j
    source = log4j.LogManager.getContext(False).getConfiguration().getConfigurationSource().toString()
    if source.endswith("log4j2-defaults.properties") and not conf.contains("spark.log.level"):
        # Spark would load its defaults once more on first use, over the level.
        jvm.org.apache.spark.SparkConf().log()
        jvm.org.apache.spark.util.Utils.setLogLevel(log4j.Level.FATAL)


def _append(conf: SparkConf, key: str, items: list[str]) -> None:
    if joined := ",".join(dict.fromkeys(filter(None, [*(conf.get(key) or "").split(","), *items]))):
        conf.set(key, joined)
