"""The engine for inputs that fit in memory: the same tasks, on threads of this process, and no Java.

Threads start at once and work in any script or notebook. They run side by side because Arrow, NumPy and the compiled
kernels release the interpreter's lock. The tasks' messages stay in memory. The size of an input does not tell how many
there will be, so once the process has used up its share of the memory, further messages go to scratch files.
"""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING, Any

import cloudpickle
import psutil

from sketchlake.arrays.threads import usable_cores
from sketchlake.engine.channels import Message, Outbox
from sketchlake.engine.progress import TaskCounts
from sketchlake.engine.scratch import scratch_folder
from sketchlake.engine.seam import TASK_NUMBER, Engine, Stage
from sketchlake.engine.stores import FileStore, Kept, MemoryStore, Store, keep_in

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_CHECKED_BYTES = 16 << 20  # A task checks the memory at its first message, and each time that it has sent so much.


class EmbeddedEngine(Engine):
    name = "embedded"

    def __init__(self, held: ExitStack, memory_bytes: int) -> None:
        super().__init__(usable_cores(), held)
        self._memory_bytes = memory_bytes
        self._scratch = held.enter_context(ExitStack())  # It is closed after the threads have ended.
        self._folder: str | None = None
        self._folder_lock = threading.Lock()
        self._threads = held.enter_context(ThreadPoolExecutor(self.cores, "sketchlake"))
        self._running: list[Future[Kept]] = []

    @property
    def sql(self) -> SparkSession:
        raise RuntimeError("The embedded engine has no Spark session. The job's workload must say `needs_spark`.")

    def keep(self, stages: Sequence[Stage]) -> list[Kept]:
        stopped = threading.Event()
        try:
            for stage in stages:
                # As on Spark, each task gets its own copy of the function, and of all that it refers to.
                work = cloudpickle.dumps(stage.work)
                for own in stage.inputs:
                    self._running.append(self._threads.submit(self._run, len(self._running), work, own, stopped))
            finished = wait(self._running, return_when=FIRST_EXCEPTION).done
            return [task.result() for task in self._running if task in finished]
        finally:
            # After a failure or an interrupt, no task may go on writing files.
            stopped.set()
            wait([task for task in self._running if not task.cancel()])
            self._running = []

    def collect(self, stages: Sequence[Stage]) -> list[Message]:
        return [message for kept in self.keep(stages) for message in kept.store.read(kept.destinations)]

    def shuffles(self, senders: int) -> bool:
        return False

    def progress(self) -> TaskCounts:
        tasks = list(self._running)
        return TaskCounts(len(tasks), sum(task.done() for task in tasks), sum(task.running() for task in tasks))

    def _run(self, number: int, work: bytes, own: Any, stopped: threading.Event) -> Kept:
        def until_stopped() -> Outbox:
            for message in pickle.loads(work)(own, ()):
                if stopped.is_set():
                    raise CancelledError
                yield message

        TASK_NUMBER.set(number)
        return keep_in(self._store, until_stopped())

    def _store(self, messages: Outbox) -> Store:
        in_memory: list[Message] = []
        unchecked_bytes = _CHECKED_BYTES
        for message in messages:
            in_memory.append(message)
            unchecked_bytes += message.data.size
            if unchecked_bytes >= _CHECKED_BYTES:
                if psutil.Process().memory_info().rss > self._memory_bytes:
                    return self._spill(chain(in_memory, messages))
                unchecked_bytes = 0
        return MemoryStore(iter(in_memory))

    def _spill(self, messages: Outbox) -> Store:
        with self._folder_lock:
            if self._folder is None:
                creating = scratch_folder(tempfile.gettempdir(), "Name another folder in TMPDIR.", is_private=True)
                self._folder = self._scratch.enter_context(creating)
        return FileStore(self._folder, messages)
