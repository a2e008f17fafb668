"""Runs whole processes, and prints each figure beside its target."""

import argparse
import compileall
import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent
JOBS = HERE.parent / "jobs"
BIN = Path(sys.executable).parent
DELTA_SETTINGS = [
    "--conf=spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension",
    "--conf=spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "--conf=spark.databricks.delta.snapshotPartitions=1",
    "--conf=spark.sql.session.timeZone=UTC",
    "--conf=spark.ui.enabled=false",
]


@dataclass
class Measured:
    seconds: float
    worker_mb: int  # the largest Python process
    total_mb: int  # every process together


def environment() -> dict[str, str]:
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def measure(*command: object) -> Measured:
    worker = total = 0
    with Path(os.devnull).open("w") as nowhere:
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), env=environment(), stdout=nowhere, stderr=nowhere)
        while True:
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                status = process.wait(0.25)
                break
            with suppress(psutil.Error):
                sizes = [(each.name(), each.memory_info().rss) for each in [process, *process.children(True)]]
                worker = max([worker, *(size for name, size in sizes if name != "java")])
                total = max(total, sum(size for _, size in sizes))
        seconds = time.perf_counter() - started
    if status:
        sys.exit(f"Failed with status {status}: {' '.join(map(str, command))}")
    return Measured(seconds, worker >> 20, total >> 20)


def command(*arguments: object) -> Measured:
    """`sketchlake JOB`, which chooses its own engine."""
    return measure(BIN / "sketchlake", *arguments)


def submit(script: Path, *arguments: object, memory: str = "4g") -> Measured:
    """Ours and the peers get the same cores and heap. Peers are handed Delta's jars."""
    options = ["--master", "local[*]", "--driver-memory", memory]
    if script.parent != JOBS:
        options += ["--jars", delta_jars(), *DELTA_SETTINGS]
    return measure(BIN / "spark-submit", *options, script, *arguments)


@functools.cache
def delta_jars() -> str:
    """In a process of its own, so that no JVM lives on beside the measured ones."""
    script = "from sketchlake.engine.jars import load_delta; print(','.join(load_delta({})))"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.strip()


def files_under(path: Path) -> list[Path]:
    return [file for file in [path, *path.rglob("*")] if file.is_file() and not file.name.startswith(".")]


def warm(path: Path) -> None:
    """Into the page cache, so that neither side pays for the disk."""
    for file in files_under(path):
        with file.open("rb") as stream:
            while stream.read(1 << 24):
                pass


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in files_under(path)) / 1e6


def report(measure: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else " met" if met else " MISSED"
    print(f"{measure}: {figure}" + (f"  [target {target}]{verdict}" if target else ""), flush=True)


def main(parts: dict[str, Callable[[argparse.Namespace], None]], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; all by default")
    parser.add_argument("--work", type=Path, default=HERE / "data", help="where generated input is kept")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full size, for a quick run")
    parser.add_argument("--data", type=Path, help="a folder of real data sets; see docs/benchmarks.md")
    parser.add_argument("--alone", action="store_true", help="without the peers, in shapes.py")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    options.work = options.work.absolute()
    options.work.mkdir(parents=True, exist_ok=True)
    # pip compiles a package when it installs it, and has done so for the peers.
    compileall.compile_dir(HERE.parent / "lib", quiet=1)
    if not (options.work / "demo").exists():  # compiles the kernels
        measure(BIN / "sketchlake", "demo", options.work / "demo")
    for name in options.parts or parts:
        parts[name](options)
