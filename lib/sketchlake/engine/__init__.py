"""Starts Spark, the same way under `sketchlake` and under `spark-submit`, and runs Python tasks on it."""

import sys
from pathlib import Path


def prefer_installed_pyspark() -> None:
    """Spark puts its zipped copy first, which Python compiles on every start. Where pip installed it, both are one."""
    for entry in [entry for entry in sys.path if entry.endswith("pyspark.zip")]:
        installed = Path(entry).resolve().parents[2]
        if installed.name == "pyspark" and installed.parent in map(Path.resolve, map(Path, sys.path)):
            sys.path[:] = [each for each in sys.path if Path(each).parent != Path(entry).parent]
