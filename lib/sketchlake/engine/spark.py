"""The engine that runs tasks on Spark. It makes only public DataFrame calls, so it needs no particular version.

Kept messages are stored in scratch files. A cached DataFrame would carry the plans of all earlier stages, and a local
checkpoint would be lost with its executor.
"""

from __future__ import annotations

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import mmh3
import pyarrow as pa

from sketchlake.engine.channels import ChannelId, Message, Outbox
from sketchlake.engine.failures import as_user_errors
from sketchlake.engine.progress import TaskCounts
from sketchlake.engine.seam import TASK_NUMBER, Engine, Stage
from sketchlake.engine.stores import FileStore, Kept, keep_in
from sketchlake.engine.tasks import cores_of, is_remote, map_batches, map_numbers

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# With at most this many senders, each receiver reads its messages directly from their files. This saves two copies
# through the JVM, but the number of reads is senders times receivers. With more senders, Spark shuffles.
_DIRECT_SENDERS_KEY = "spark.sketchlake.directSenders"
_DIRECT_SENDERS = 64

# A row is a whole message, and Spark 3.5 cannot limit a batch by its bytes.
_SHUFFLING = {"spark.sql.execution.arrow.maxRecordsPerBatch": "32"}

_RESULT = pa.schema({"task": pa.int64(), "pickled": pa.binary()})
_SHUFFLED = pa.schema(
    {"key": pa.int32(), "task": pa.int32(), "turn": pa.int32(), "part": pa.int64()}
    | {"name": pa.string(), "layout": pa.int64(), "data": pa.binary()}
)
_START, _HELD, _STREAMED = range(3)  # A task gets its rows in this order.

# The last step of a task. It takes the task's number and its messages, and returns rows to Spark.
_Finish = Callable[[int, Outbox], Iterator[pa.RecordBatch]]


class SparkEngine(Engine):
    name = "spark"

    def __init__(self, session: SparkSession, zone: str, scratch: str, held: ExitStack) -> None:
        super().__init__(cores_of(session), held)
        self._session = session
        self._zone = zone
        self._direct_senders = int(session.conf.get(_DIRECT_SENDERS_KEY, None) or _DIRECT_SENDERS)
        self._scratch = scratch

    @functools.cached_property
    def sql(self) -> SparkSession:
        self.held.enter_context(_configured(self._session, {"spark.sql.session.timeZone": self._zone}))
        return self._session

    def keep(self, stages: Sequence[Stage]) -> list[Kept]:
        return self._run(stages, functools.partial(keep_in, functools.partial(FileStore, self._scratch)))

    def collect(self, stages: Sequence[Stage]) -> list[Message]:
        return list(itertools.chain.from_iterable(self._run(stages, list)))

    def shuffles(self, senders: int) -> bool:
        return senders > self._direct_senders

    def progress(self) -> TaskCounts:
        if is_remote(self._session):
            return TaskCounts()
        tracker = self._session.sparkContext.statusTracker()
        stages = [stage for number in tracker.getActiveStageIds() if (stage := tracker.getStageInfo(number))]
        return TaskCounts(
            sum(stage.numTasks for stage in stages),
            sum(stage.numCompletedTasks for stage in stages),
            sum(stage.numActiveTasks for stage in stages),
        )

    def _run(self, stages: Sequence[Stage], result_of: Callable[[Outbox], Any]) -> list[Any]:
        """Return the result of each task. Stages that read a frame run as separate queries, and all others as one."""

        def finish(number: int, messages: Outbox) -> Iterator[pa.RecordBatch]:
            yield pa.record_batch([[number], [pickle.dumps(result_of(messages))]], schema=_RESULT)

        results: dict[int, bytes] = {}
        with as_user_errors():
            if counted := [stage for stage in stages if stage.frame is None]:
                with _configured(self._session, _SHUFFLING if any(stage.senders for stage in counted) else {}):
                    results.update(self._plan(counted, finish, _RESULT).collect())
            for stage in stages:
                if stage.frame is not None:
                    run = functools.partial(_run_partition, stage.work, max(results, default=-1) + 1, finish)
                    results.update(map_batches(stage.frame, run, _RESULT).collect())
        return [pickle.loads(results[number]) for number in sorted(results)]

    def _plan(self, stages: Sequence[Stage], finish: _Finish, schema: pa.Schema) -> DataFrame:
        """The stages that need no shuffle share one Python function, because each takes time to plan."""
        plain: list[_Task] = []
        frames = []
        numbers = itertools.count()
        for stage in stages:
            tasks = [functools.partial(_run_task, stage.work, own, next(numbers), finish) for own in stage.inputs]
            if stage.senders:
                frames.append(map_batches(self._shuffled(stage), functools.partial(_receive, tasks), schema))
            else:
                plain += tasks
        if plain:
            frames.append(map_numbers(self._session, len(plain), lambda place: plain[place](()), schema))
        return functools.reduce(lambda one, other: one.union(other), frames)

    def _shuffled(self, stage: Stage) -> DataFrame:
        send = functools.partial(_send, _partition_keys(len(stage.inputs)), stage.streamed)
        sent = self._plan(stage.senders, send, _SHUFFLED)
        return sent.repartition(len(stage.inputs), "key").sortWithinPartitions("task", "turn")


_Task = Callable[[Iterable[Any]], Iterator[pa.RecordBatch]]


def _run_task(
    work: Callable[..., Outbox], own: Any, number: int, finish: _Finish, brought: Iterable[Any]
) -> Iterator[pa.RecordBatch]:
    TASK_NUMBER.set(number)
    yield from finish(number, work(own, brought))


def _run_partition(
    work: Callable[..., Outbox], first: int, finish: _Finish, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    return _run_task(work, None, first + context.partitionId(), finish, batches)


def _partition_keys(tasks: int) -> list[int]:
    """For each partition, find a key that Spark's hash function sends to it.

    If Spark used another hash function, the tasks would be uneven but the results would still be right.
    """
    keys: dict[int, int] = {}
    for key in itertools.count():
        keys.setdefault(mmh3.hash(key.to_bytes(4, "little"), seed=42) % tasks, key)
        if len(keys) == tasks:
            break
    return [keys[task] for task in range(tasks)]


def _send(keys: list[int], streamed: str | None, number: int, messages: Outbox) -> Iterator[pa.RecordBatch]:
    def row(turn: int, part: int, channel: ChannelId, data: bytes) -> pa.RecordBatch:
        task = part % len(keys)
        return pa.record_batch([[each] for each in (keys[task], task, turn, part, *channel, data)], schema=_SHUFFLED)

    if number == 0:  # A task must run even if nothing is sent to it.
        yield from (row(_START, task, ChannelId("", 0), b"") for task in range(len(keys)))
    for part, channel, data in messages:
        yield row(_STREAMED if channel.name == streamed else _HELD, part, channel, data.to_pybytes())


def _receive(tasks: Sequence[_Task], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = (row for batch in batches for row in batch.to_pylist())
    for task, own in itertools.groupby(rows, lambda row: row["task"]):
        sent = (row for row in own if row["turn"] != _START)
        yield from tasks[task](
            Message(row["part"], ChannelId(row["name"], row["layout"]), pa.py_buffer(row["data"])) for row in sent
        )


@contextmanager
def _configured(session: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """The session may be the caller's, so each setting is put back."""
    with ExitStack() as restoring:
        for key, value in settings.items():
            before = session.conf.get(key, None)
            session.conf.set(key, value)
            if before is None:
                restoring.callback(session.conf.unset, key)
            else:
                restoring.callback(session.conf.set, key, before)
        yield
