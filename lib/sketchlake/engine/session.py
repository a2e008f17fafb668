"""The Spark session. What the submitter sets wins over the defaults here."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger

from sketchlake import storage
from sketchlake.engine import jit
from sketchlake.engine.jars import DELTA_EXTENSION, add_delta
from sketchlake.engine.java import launch_jvm
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import Engine, EngineRequest, Workload
from sketchlake.errors import UserError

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


@contextmanager
def open_engine(request: EngineRequest, zone: str, step: Steps, workload: Workload) -> Iterator[Engine]:
    """On the process's one context, started if need be. Failures that a user can mend become UserError."""
    context = SparkContext._active_spark_context
    if context is None:
        with step("start", "Starting Spark"):
            context = _start()
    try:
        with ExitStack() as held:
            yield Engine(context, zone, held)
    except (PySparkException, Py4JJavaError) as error:
        if cause := _mendable_cause(str(error)):
            raise UserError(cause) from None
        raise


def _is_local(master: str | None) -> bool:
    return re.fullmatch(r"local(\[.*])?", master or "local") is not None


def _start() -> SparkContext:
    # spark-submit has started its JVM already.
    SparkContext._ensure_initialized(gateway=None if "PYSPARK_GATEWAY_PORT" in os.environ else launch_jvm())
    jvm: Any = SparkContext._jvm
    conf = SparkConf()  # with everything from the command line and spark-defaults.conf
    _quieten(jvm, conf)
    is_local = _is_local(conf.get("spark.master"))
    defaults = dict(_DEFAULTS)
    if is_local:
        jit.hold_back()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        defaults |= _LOCAL_DEFAULTS | {"spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1))}
        defaults["spark.sql.warehouse.dir"] = str(Path(tempfile.gettempdir(), "spark-warehouse"))
        if sys.platform == "linux" and Path(__file__).exists():  # not in a zip, which only tasks are given
            defaults["spark.python.daemon.module"] = "sketchlake.engine.daemon"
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


def _mendable_cause(failure: str) -> str | None:
    if ours := re.search(r"^sketchlake\.errors\.\w+: (.+)", failure, re.MULTILINE):
        return ours[1]
    if "No space left on device" in failure:
        return "A disk of Spark's is full, and no table was changed. Free some space, or set `spark.local.dir`."
    if "fs.s3a.S3AFileSystem not found" in failure:
        return (
            "Spark needs its S3 jars for this input. Add --packages org.apache.hadoop:hadoop-aws:3.5.0 to spark-submit."
        )
    if "No module named 'sketchlake'" in failure:
        return "The executors' Python has no sketchlake. Ship the environment with --archives, or set PYSPARK_PYTHON."
    if unreadable := re.search(r"\[FAILED_READ_FILE[\w.]*] (.+?) *SQLSTATE", failure):
        return f"{unreadable[1]} Repair or remove the file."
    if unknown := re.search(r"\[PARQUET_TYPE_\w+] (.+?) *SQLSTATE", failure):
        return f"Rules need Spark to read the files, and it cannot: {unknown[1]} Save that column as text."
    # SQL states of class 22 and P0001 are faults in the data, and only a rule computes on that.
    if in_rule := re.search(r"\[[A-Z_.]+] (.+?) *SQLSTATE: (?:22|P0001)", failure):
        return f"A rule or a computed column failed on a row: {in_rule[1]}"
    return None
