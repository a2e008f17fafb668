"""Launches Spark's JVM when `spark-submit` has not, or says how to install Java."""

import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any

import psutil
from pyspark import SparkConf
from pyspark.java_gateway import launch_gateway

from sketchlake.errors import UserError

_INSTALL = {
    "apt-get": "sudo apt-get update && sudo apt-get install -y default-jre-headless",
    "dnf": "sudo dnf install -y java-21-openjdk-headless",
    "pacman": "sudo pacman -S jre21-openjdk-headless",
    "apk": "sudo apk add openjdk21-jre-headless",
    "brew": "brew install --cask temurin@21",
    "conda": "conda install -c conda-forge openjdk=21",
}


# What the launcher prints before logging can be turned down.
_CHATTER = re.compile(
    r"Using incubator modules|default log4j profile|default log level|To adjust logging|WARN Utils:|sun\.misc\.Unsafe"
    r"|^WARNING: (Please consider|package)"
)


def launch_jvm() -> Any:
    check_java()
    # The environment ranks below spark-defaults.conf. The Python workers need the rest of the memory.
    quarter = psutil.virtual_memory().total // 4 >> 20
    os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{min(max(quarter, 1024), 16_384)}m")
    conf = SparkConf(loadDefaults=False).set("spark.ui.showConsoleProgress", "false")
    reading, writing = os.pipe()
    threading.Thread(target=_relay, args=(os.fdopen(reading, errors="replace"),), daemon=True).start()
    try:
        return launch_gateway(conf, {"stdout": writing, "stderr": writing})
    finally:
        os.close(writing)


def _relay(output: IO[str]) -> None:
    for line in output:
        if not _CHATTER.search(line):
            sys.stderr.write(line)


def check_java() -> None:
    """Spark's launcher takes JAVA_HOME if it is set, and else `java` on the PATH."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    if java is None:
        found = f"JAVA_HOME ({home}) holds none" if home else "none was found"
    else:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
        version = re.search(r'version "(\d+)', banner)
        if version and int(version[1]) >= 17:
            return
        found = f"{java} is older" if version else f"{java} does not run"
    command = next((command for tool, command in _INSTALL.items() if shutil.which(tool)), _INSTALL["conda"])
    raise UserError(f"Spark needs Java 17, 21 or 25, and {found}. Install it with: {command}")


if __name__ == "__main__":  # for `make`
    try:
        check_java()
    except UserError as error:
        sys.exit(str(error))
