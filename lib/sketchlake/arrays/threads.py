"""Runs a question's work on several cores. Arrow, NumPy and the compiled kernels release the interpreter's lock."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # more would only wait for the interpreter's lock
_THREAD_NAME = "sketchlake-question"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`. The threads work only a few items ahead, so that few results wait in memory."""
    threads = min(usable_cores(), _MOST_THREADS)
    is_nested = threading.current_thread().name.startswith(_THREAD_NAME)  # it must not wait for its own pool
    if threads < 2 or is_nested or (isinstance(items, Sequence) and len(items) < 2):
        yield from map(function, items)
        return
    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(_pool(os.getpid(), threads).submit(function, item))
        if len(running) > 2 * threads:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


@functools.cache
def _pool(_process: int, threads: int) -> ThreadPoolExecutor:
    """The threads last, because a new thread must ask the system for all its memory. A forked process gets new ones."""
    return ThreadPoolExecutor(threads, _THREAD_NAME)
