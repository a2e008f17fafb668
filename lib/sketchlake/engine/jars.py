"""Gives Delta's jars to a Spark that lacks them. Spark downloads them once, and later runs reuse them offline."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyspark
from filelock import FileLock
from pyspark.sql import SparkSession

from sketchlake.engine.java import gateway
from sketchlake.errors import UserError

log = logging.getLogger(__name__)

DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"

_SPARK_VERSION = ".".join(pyspark.__version__.split(".")[:2])


def has_delta() -> bool:
    return _class_loader().getResource(DELTA_EXTENSION.replace(".", "/") + ".class") is not None


def load_delta(submitted: Mapping[str, str]) -> list[str]:
    """Call it before the session starts. It returns the jars that the executors need, or none if Spark has Delta."""
    if has_delta():
        return []
    ivy = Path(submitted.get("spark.jars.ivy") or Path.home() / ".ivy2.5.2").absolute()
    coordinates = _delta_coordinates(gateway().jvm.scala.util.Properties.versionNumberString())
    files = [ivy / "jars" / "{}_{}-{}.jar".format(*name.split(":")) for name in coordinates]
    if not all(file.exists() for file in files):
        ivy.mkdir(parents=True, exist_ok=True)
        with FileLock(ivy / "sketchlake.lock"):
            _fetch(coordinates, ivy)
    for file in files:
        _class_loader().addURL(gateway().jvm.java.net.URL(file.as_uri()))
    return [file.as_uri() for file in files]


def _class_loader() -> Any:
    return gateway().jvm.Thread.currentThread().getContextClassLoader()


def _delta_coordinates(scala_version: str) -> list[str]:
    """Reading a table by its path needs only these two jars. Their dependencies are older copies of Spark's own."""
    scala = scala_version.rpartition(".")[0]
    name, version = (scala, "3.3.2") if _SPARK_VERSION == "3.5" else (f"{_SPARK_VERSION}_{scala}", "4.4.1")
    return [f"io.delta:delta-spark_{name}:{version}", f"io.delta:delta-storage:{version}"]


def _fetch(coordinates: list[str], ivy: Path) -> None:
    """Download in a separate session, because the job's session must have the jars when it starts."""
    log.info("Fetching %s into %s. Later runs need no network.", coordinates[0], ivy)
    gateway().jvm.System.setProperty("spark.jars.ivy", str(ivy))  # Its default differs between versions.
    messages = gateway().jvm.org.apache.ivy.util
    messages.Message.setDefaultLogger(messages.DefaultMessageLogger(-1))
    settings = [("spark.ui.enabled", "false"), ("spark.eventLog.enabled", "false"), ("spark.driver.host", "127.0.0.1")]
    with pyspark.SparkContext("local", "jars", conf=pyspark.SparkConf().setAll(settings), gateway=gateway()) as context:
        session = SparkSession(context)
        try:
            for name in coordinates:
                session.sql(f"ADD JAR 'ivy://{name}?transitive=false'")
        except Exception as error:
            cause = re.search(r"\[(?:unresolved|download failed).*]", str(error))
            raise UserError(
                f"Cannot fetch {coordinates[0]} from Maven Central: {cause[0] if cause else error}. Connect once, "
                "or name a mirror in spark.jars.repositories, or pass the jars with spark-submit --jars."
            ) from None
        finally:
            session.stop()
