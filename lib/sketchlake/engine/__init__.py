"""The engines that run the tasks of a job: threads of this process, or Spark. docs/architecture.md explains both."""

import sys
from pathlib import Path


def prefer_installed_pyspark() -> None:
    """Let Python import the PySpark that pip installed, and not the zipped copy that Spark puts first.

    The two are the same code, but Python must compile the zipped copy on every start.
    """
    for entry in [entry for entry in sys.path if entry.endswith("pyspark.zip")]:
        installed = Path(entry).resolve().parents[2]
        if installed.name == "pyspark" and installed.parent in map(Path.resolve, map(Path, sys.path)):
            sys.path[:] = [each for each in sys.path if Path(each).parent != Path(entry).parent]
