"""Jobs on a standalone master with one worker and with two. The sizing page is based on these figures.

Each worker has one core, and is pinned to it. The driver and the master run on this machine too.
"""

import json
import shutil
import socket
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from audiences import config_for, large_log, warehouse_of
from corpora import write_articles
from harness import BIN, JOBS, environment, main, measure, megabytes, report, warm
from merchants import generated


@contextmanager
def daemon(name: str, arguments: list[object], ready: str, log: Path, core: int | None = None) -> Iterator[None]:
    start = [BIN / "spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1", "--webui-port", 0]
    pinned = [] if core is None else ["taskset", "--cpu-list", core]
    variables = environment() | {"SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false"}
    with log.open("w") as output:
        process = psutil.Popen(
            list(map(str, pinned + start + arguments)), env=variables, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        while ready not in log.read_text():
            if process.poll() is not None:
                sys.exit(f"Spark's {name} did not start. See {log}.")
            time.sleep(0.2)
        yield
    finally:
        for each in [*process.children(recursive=True), process]:
            each.terminate()
        process.wait()


@contextmanager
def cluster(folder: Path, workers: int) -> Iterator[str]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    master = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(daemon("master.Master", ["--port", port], "ALIVE", folder / "master.log"))
        for core in psutil.Process().cpu_affinity()[:workers]:
            arguments = ["-c", 1, "-m", "2g", "-d", folder / f"worker-{core}", master]
            log = folder / f"worker-{core}.log"
            stack.enter_context(daemon("worker.Worker", arguments, "Successfully registered", log, core))
        yield master


def run(options: Namespace, name: str, script: str, config: Path, source: Path, warehouse: Path) -> None:
    """With two workers it runs twice: as it does by default, and with every message shuffled as on a large cluster."""
    folder = options.work / "standalone"
    for workers, direct_senders in ((1, 64), (2, 64), (2, 0)):
        for earlier in (folder, warehouse):
            shutil.rmtree(earlier, ignore_errors=True)
        folder.mkdir()
        warm(source)
        read = megabytes(source)
        settings = {
            "spark.pyspark.python": sys.executable,
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": folder,
            "spark.eventLog.compress": "false",
            "spark.sketchlake.directSenders": direct_senders,
        }
        with cluster(folder, workers) as master:
            submitting = [f"--master={master}", *(f"--conf={key}={value}" for key, value in settings.items())]
            used = measure(BIN / "spark-submit", *submitting, JOBS / script, "-c", config)
        lines = (json.loads(line) for file in folder.glob("*/events*") for line in file.read_text().splitlines())
        tasks = [line["Task Metrics"] for line in lines if line["Event"] == "SparkListenerTaskEnd"]
        shuffled = sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks) / 1e6
        in_tasks = sum(task["Executor Run Time"] for task in tasks) / 1000
        figure = f"{used.seconds:.1f} s, {in_tasks:.0f} s in tasks; {read:.0f} MB read"
        figure += f", {shuffled:.0f} MB shuffled, {megabytes(warehouse):.0f} MB stored"
        report(f"{name}, {workers} worker(s){'' if direct_senders else ', shuffled'}", figure)
    shutil.rmtree(warehouse)


def sketch(options: Namespace) -> None:
    log = large_log(options)
    run(options, "sketch", "sketch_segments.py", config_for(log), log, warehouse_of(log))


def articles(options: Namespace) -> None:
    count = int(2e6 * options.scale)
    source = write_articles(options.work / f"articles-{count}", count)
    config = options.work / "on-workers.toml"
    keys = f'path = "{source}"\nid = "id"\ntext = "text"\nrelated = 0'
    config.write_text(f'warehouse = "{config.stem}"\n[articles]\n{keys}\n')
    run(options, "articles", "similar_articles.py", config, source, config.with_suffix(""))


def merchants(options: Namespace) -> None:
    config = generated(options, int(3e6 * options.scale))
    run(options, "merchants", "match_merchants.py", config, config.parent, config.parent / "warehouse")


if __name__ == "__main__":
    main({part.__name__: part for part in (sketch, articles, merchants)}, __doc__)
