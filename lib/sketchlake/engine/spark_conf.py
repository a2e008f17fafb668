"""Whether the user has named a Spark to run on, found without importing Spark or starting Java."""

import importlib.util
import os
import re
from pathlib import Path


def is_submitted() -> bool:
    """Whether spark-submit started this process. If so, a JVM is already running."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def configured_remote() -> str | None:
    """The address of a Spark Connect server. A master that spark-submit was given wins over one in the defaults."""
    return os.environ.get("SPARK_REMOTE") or (None if is_submitted() else _default("spark.remote"))


def where_spark_is_named() -> str | None:
    for variable in ("SPARK_REMOTE", "MASTER"):
        if os.environ.get(variable):
            return variable
    if re.search(r"--master\b|spark\.master=", os.environ.get("PYSPARK_SUBMIT_ARGS", "")):
        return "PYSPARK_SUBMIT_ARGS"
    return str(_defaults_file()) if _default("spark.master") or _default("spark.remote") else None


def _default(key: str) -> str | None:
    file = _defaults_file()
    if file is None or not file.is_file():
        return None
    values = re.findall(rf"^[ \t]*{re.escape(key)}[ \t=:]+(\S+)", file.read_text(errors="replace"), re.MULTILINE)
    return values[-1] if values else None


def _defaults_file() -> Path | None:
    if folder := os.environ.get("SPARK_CONF_DIR"):
        return Path(folder, "spark-defaults.conf")
    if home := os.environ.get("SPARK_HOME"):
        return Path(home, "conf/spark-defaults.conf")
    installed = importlib.util.find_spec("pyspark")
    return Path(installed.origin).parent / "conf/spark-defaults.conf" if installed and installed.origin else None
