"""The steps of a job: timed, and shown as a progress bar on a terminal or as log lines elsewhere."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, TaskID

log = logging.getLogger(__name__)


class TaskCounts(NamedTuple):
    total: int = 0
    done: int = 0
    running: int = 0


class Steps:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.progress: Callable[[], TaskCounts] = TaskCounts  # An open engine replaces this function.

    @contextmanager
    def __call__(self, name: str, description: str) -> Iterator[None]:
        from rich.console import Console  # Questions import this module too, and should start fast.

        started = time.perf_counter()
        console = Console(stderr=True)
        if console.is_terminal:
            with _bar(console, description, self.progress):
                yield
        else:
            log.info("%s...", description)
            yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - started, 3)


@contextmanager
def _bar(console: Console, description: str, counts: Callable[[], TaskCounts]) -> Iterator[None]:
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    tasks = TextColumn("{task.fields[tasks]}")
    columns = SpinnerColumn(), label, BarColumn(), tasks, TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as progress:
        finished = threading.Event()
        task = progress.add_task(description, total=None, tasks="")
        watcher = threading.Thread(target=_watch, args=(progress, task, counts, finished), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


def _watch(progress: Progress, task: TaskID, counts: Callable[[], TaskCounts], finished: threading.Event) -> None:
    while not finished.wait(0.3):
        total, done, running = counts()
        if total:
            progress.update(task, total=total, completed=done + running / 2, tasks=f"{done}/{total} tasks")
