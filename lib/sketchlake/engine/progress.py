"""The steps of a job: timed, and shown as a progress bar on a terminal or as log lines elsewhere."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import SparkContext
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

log = logging.getLogger(__name__)


class Steps:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str, description: str) -> Iterator[None]:
        started = time.perf_counter()
        console = Console(stderr=True)
        if console.is_terminal:
            with _bar(console, description):
                yield
        else:
            log.info("%s...", description)
            yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - started, 3)


@contextmanager
def _bar(console: Console, description: str) -> Iterator[None]:
    label, tasks = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[tasks]}")
    columns = SpinnerColumn(), label, BarColumn(), tasks, TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as progress:
        finished = threading.Event()
        task = progress.add_task(description, total=None, tasks="")
        watcher = threading.Thread(target=_watch, args=(progress, task, finished), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


def _watch(progress: Progress, task: TaskID, finished: threading.Event) -> None:
    while not finished.wait(0.3):
        context = SparkContext._active_spark_context
        if context is None or getattr(context, "_jsc", None) is None:
            continue
        tracker = context.statusTracker()
        stages = [stage for number in tracker.getActiveStageIds() if (stage := tracker.getStageInfo(number))]
        if total := sum(stage.numTasks for stage in stages):
            done = sum(stage.numCompletedTasks for stage in stages)
            running = sum(stage.numActiveTasks for stage in stages)
            progress.update(task, total=total, completed=done + running / 2, tasks=f"{done}/{total} tasks")
