"""Jars for Delta and databases: resolved once by Spark's Ivy, reused offline, and added to the running JVM."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyspark
from filelock import FileLock
from py4j.protocol import Py4JJavaError
from pyspark import SparkConf

from sketchlake.errors import UserError

log = logging.getLogger(__name__)

DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"


def _coordinates() -> list[str]:
    """Tables by path need only these two. Their dependencies repeat Spark's own jars, in older versions."""
    spark_minor = ".".join(pyspark.__version__.split(".")[:2])
    return [
        f"io.delta:{name}:{version('delta-spark')}" for name in (f"delta-spark_{spark_minor}_2.13", "delta-storage")
    ]


def add_delta(jvm: Any, conf: SparkConf) -> list[str]:
    return add_jars(jvm, conf, DELTA_EXTENSION, _coordinates())


def add_jars(jvm: Any, conf: SparkConf, needed_class: str, coordinates: list[str]) -> list[str]:
    """Make a class loadable on the driver. Returns the jars that executors need; none if it was there already."""
    loader = jvm.Thread.currentThread().getContextClassLoader()
    if loader.getResource(needed_class.replace(".", "/") + ".class"):
        return []
    ivy = Path(conf.get("spark.jars.ivy") or Path.home() / ".ivy2.5.2").absolute()
    jars = [ivy / "jars" / "{}_{}-{}.jar".format(*name.split(":")) for name in coordinates]
    if not all(jar.exists() for jar in jars):
        ivy.mkdir(parents=True, exist_ok=True)
        with FileLock(ivy / "sketchlake.lock"):
            _resolve(jvm, conf, ivy, coordinates)
    for jar in jars:
        loader.addURL(jvm.java.net.URL(jar.as_uri()))
    return [jar.as_uri() for jar in jars]


def _resolve(jvm: Any, conf: SparkConf, ivy: Path, coordinates: list[str]) -> None:
    log.info("Fetching %s into %s. Later runs need no network.", coordinates[0], ivy)
    messages = jvm.org.apache.ivy.util
    messages.Message.setDefaultLogger(messages.DefaultMessageLogger(-1))
    try:
        jvm.org.apache.spark.util.DependencyUtils.resolveMavenDependencies(
            False,
            None,
            ",".join(coordinates),
            conf.get("spark.jars.repositories"),
            str(ivy),
            jvm.scala.Option.apply(conf.get("spark.jars.ivySettings")),
        )
    except Py4JJavaError as error:
        raise UserError(
            f"Cannot fetch {coordinates[0]} from Maven Central: {error.java_exception.getMessage()}. Connect once, "
            "or name a mirror in spark.jars.repositories, or pass the jars with spark-submit --jars."
        ) from None
