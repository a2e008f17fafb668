"""Spark's JVM: that of `spark-submit`, or else one launched here. If there is no Java, it says how to install it."""

import functools
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any

import psutil

from sketchlake.engine.spark_conf import is_submitted
from sketchlake.errors import UserError

_INSTALL = {
    "apt-get": "sudo apt-get update && sudo apt-get install -y default-jre-headless",
    "dnf": "sudo dnf install -y java-17-openjdk-headless",
    "pacman": "sudo pacman -S jre17-openjdk-headless",
    "apk": "sudo apk add openjdk17-jre-headless",
    "brew": "brew install --cask temurin@17",
    "conda": "conda install -c conda-forge openjdk=17",
}


# The launcher prints these lines before logging can be configured.
_CHATTER = re.compile(
    r"Using incubator modules|default log4j profile|default log level|To adjust logging|WARN Utils:|sun\.misc\.Unsafe"
    r"|^WARNING: (Please consider|package)|^Ivy Default Cache|^The jars for the packages|added as a dependency$"
)


@functools.cache
def gateway() -> Any:
    # A PySpark that is only a client of Spark Connect has neither of these.
    from pyspark import SparkConf
    from pyspark.java_gateway import launch_gateway

    if is_submitted():
        return launch_gateway()
    check_java()
    # A value in spark-defaults.conf overrides this variable. The Python workers need the rest of the memory.
    quarter = psutil.virtual_memory().total // 4 >> 20
    os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{min(max(quarter, 1024), 16_384)}m")
    conf = SparkConf(loadDefaults=False).set("spark.ui.showConsoleProgress", "false")
    reading, writing = os.pipe()
    threading.Thread(target=_relay, args=(os.fdopen(reading, errors="replace"),), daemon=True).start()
    try:
        return launch_gateway(conf, {"stdout": writing, "stderr": writing})
    finally:
        os.close(writing)


def submitted_settings() -> dict[str, str]:
    """The settings from the command line and spark-defaults.conf. Spark's launcher passes them as Java properties."""
    system = gateway().jvm.System
    names = gateway().jvm.java.lang.String.join("\n", system.getProperties().stringPropertyNames()).split("\n")
    return {name: system.getProperty(name) for name in names if name.startswith("spark.")}


def _relay(output: IO[str]) -> None:
    for line in output:
        if not _CHATTER.search(line):
            sys.stderr.write(line)


def check_java() -> None:
    """Spark's launcher takes JAVA_HOME if it is set, and else `java` on the PATH."""
    import pyspark

    # The Arrow library inside Spark 3.5 fails on Java 21.
    is_old = pyspark.__version__.startswith("3.")
    supported, needed = (range(8, 21), "8, 11 or 17") if is_old else (range(17, 100), "17 or later")
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    if java is None:
        found = f"JAVA_HOME ({home}) holds none" if home else "none was found"
    else:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
        version = re.search(r'version "(?:1\.)?(\d+)', banner)
        if version and int(version[1]) in supported:
            return
        found = f"{java} is Java {version[1]}" if version else f"{java} does not run"
    command = next((command for tool, command in _INSTALL.items() if shutil.which(tool)), _INSTALL["conda"])
    raise UserError(f"Spark {pyspark.__version__} needs Java {needed}, and {found}. Install it with: {command}")
