"""Messages reach their parts in the same way on every engine, and a misused channel fails loudly."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from sketchlake.engine.channels import Channel, Inbox, count
from sketchlake.engine.embedded import EmbeddedEngine
from sketchlake.engine.messages import Messages, Shared
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import EngineRequest, Workload, task_number
from sketchlake.engine.session import open_engine
from sketchlake.engine.stores import FileStore, MemoryStore
from sketchlake.errors import Mistakes, UserError

STAYING, MOVING, SEEN = (Channel(name, number=pa.int64()) for name in ("staying", "moving", "seen"))
NAMESAKE = Channel("moving", number=pa.float64())


@pytest.fixture(params=["embedded", "embedded without memory", "spark", "spark with shuffles"])
def engine(request):
    with ExitStack() as stack:
        if request.param == "embedded without memory":
            yield EmbeddedEngine(stack, memory_bytes=0)
            return
        if request.param == "spark with shuffles":
            spark = request.getfixturevalue("spark")
            spark.conf.set("spark.sketchlake.directSenders", "0")
            stack.callback(spark.conf.unset, "spark.sketchlake.directSenders")
        yield stack.enter_context(open_engine(EngineRequest(request.param.split()[0]), "UTC", Steps(), Workload(0)))


@pytest.fixture
def embedded():
    with open_engine(EngineRequest("embedded"), "UTC", Steps(), Workload(0)) as engine:
        yield engine


@pytest.mark.parametrize(("parts", "is_kept"), [(1, True), (3, True), (2, False), (7, False)])
def test_messages_reach_their_parts_and_every_part_has_a_task(engine, parts, is_kept):
    def send(inbox):
        yield from MOVING.split(np.arange(5), 5, {"number": 10 * np.arange(5) + inbox.part})
        yield from STAYING.to(inbox.part, {"number": [inbox.part]})
        yield from count(tasks=1)

    def receive(inbox):
        stayed = inbox[STAYING]["number"].to_pylist()
        moved = [number for batch in inbox.stream(MOVING, 2) for number in batch["number"].to_pylist()]
        return SEEN.to(0, {"number": [1000 * task_number() + number for number in [999, *stayed, *moved]]})

    sent = Messages(engine).gather(3, send)
    sent = sent.keep() if is_kept else sent
    (found,) = sent[STAYING].gather(parts, receive, sent.stream(MOVING)).collect(SEEN)
    expected = [1000 * part + 999 for part in range(parts)]
    expected += [1000 * (sender % parts) + sender for sender in range(3)]
    expected += [1000 * (part % parts) + 10 * part + sender for part in range(5) for sender in range(3)]
    assert sorted(found["number"].to_pylist()) == sorted(expected)
    assert sent.totals() == {"tasks": 3}


def test_every_task_reads_all_shared_messages_beside_its_own(engine):
    def send(inbox):
        yield from MOVING.to(inbox.part + 1, {"number": [1 << inbox.part]})
        yield from SEEN.to(0, {"number": [10 << inbox.part]})
        yield from STAYING.to(1 - inbox.part, {"number": [100 << inbox.part]})

    def receive(inbox):
        batches = [inbox[STAYING], inbox[SEEN], *inbox.stream(MOVING, 1)]
        return SEEN.to(0, {"number": [sum(number for batch in batches for number in batch["number"].to_pylist())]})

    sent = Messages(engine).gather(2, send)
    (found,) = sent[STAYING].gather(3, receive, Shared(sent[MOVING, SEEN], MOVING)).collect(SEEN)
    assert found["number"].to_pylist() == [233, 133, 33]


def test_a_shuffle_gives_each_part_a_task_of_sparks_own(spark):
    from pyspark import TaskContext

    def report(inbox):
        return SEEN.to(0, {"number": [100 * inbox.part + TaskContext.get().partitionId()]})

    session = spark.newSession()
    session.conf.set("spark.sketchlake.directSenders", "0")
    with open_engine(EngineRequest(session=session), "UTC", Steps(), Workload(0)) as engine:
        (found,) = Messages(engine).gather(1, lambda inbox: count(tasks=1)).gather(7, report).collect(SEEN)
    assert found["number"].to_pylist() == [101 * part for part in range(7)]


def test_a_task_has_its_own_copy_of_what_its_function_refers_to(embedded):
    seen = []

    def remember(inbox):
        seen.append(inbox.part)
        return SEEN.to(0, {"number": seen})

    assert Messages(embedded).gather(3, remember).collect(SEEN)[0]["number"].to_pylist() == [0, 1, 2]
    assert seen == []


def test_a_mistake_found_in_a_task_reaches_the_user_whole(engine):
    problems = ['The file "é.csv" has\ntwo lines.', "[Another] one."]

    def fail(pieces):
        raise Mistakes(problems)

    with pytest.raises(UserError) as raised:
        Messages.of_pieces(engine, [SimpleNamespace(size=1)], fail).keep()
    assert raised.value.problems == problems


def test_one_failure_stops_the_other_embedded_tasks(embedded, tmp_path):
    def work(inbox):
        if inbox.part == 0:
            raise UserError("first")
        for _ in range(1000):
            time.sleep(0.01)
            yield from count(steps=1)
        (tmp_path / "finished").touch()

    with pytest.raises(UserError, match="first"):
        Messages(embedded).gather(4, work).keep()
    assert not (tmp_path / "finished").exists()


def test_two_channels_of_one_name_do_not_read_each_others_bytes(embedded):
    sent = Messages.of_driver(embedded, MOVING.to(0, {"number": [1]}))
    reads = [
        lambda: sent.collect(NAMESAKE),
        lambda: sent.without(NAMESAKE),
        lambda: sent.gather(1, lambda inbox: SEEN.to(0, inbox[NAMESAKE])).keep(),
        lambda: sent.stream(NAMESAKE).gather(1, lambda inbox: count()).keep(),
        lambda: sent.gather(1, Inbox.pass_on).collect(NAMESAKE),
    ]
    for read in reads:
        with pytest.raises(TypeError, match="Two channels are named 'moving'"):
            read()
    assert sent.collect(Channel("moving", number=pa.int64()))[0]["number"].to_pylist() == [1]


@pytest.mark.parametrize("streamed", [None, MOVING])
@pytest.mark.parametrize("second", [Inbox.__getitem__, Inbox.stream])
@pytest.mark.parametrize("first", [lambda inbox: [inbox[MOVING]], lambda inbox: list(inbox.stream(MOVING))])
def test_an_inbox_gives_a_channel_whole_and_refuses_a_second_read(streamed, first, second):
    inbox = Inbox(0, [*MOVING.to(0, {"number": [1]}), *MOVING.to(0, {"number": [2]})], streamed)
    assert pa.concat_batches(first(inbox))["number"].to_pylist() == [1, 2]
    with pytest.raises(RuntimeError, match="'moving' was read from this inbox before"):
        second(inbox, MOVING)


def test_a_channel_that_was_passed_on_or_came_late_is_not_taken_for_empty():
    messages = [*MOVING.to(0, {"number": [1]}), *STAYING.to(0, {"number": [2]})]
    inbox = Inbox(0, messages)
    assert len(list(inbox.pass_on())) == 2
    with pytest.raises(RuntimeError, match="was read"):
        inbox[STAYING]
    with pytest.raises(RuntimeError, match="'staying' arrived after the streamed 'moving'"):
        list(Inbox(0, messages, MOVING).stream(MOVING))


def test_a_scratch_file_gives_what_memory_gives(tmp_path, monkeypatch):
    monkeypatch.setattr("sketchlake.engine.stores._SORTED_BYTES", 20_000)
    monkeypatch.setattr("sketchlake.engine.stores._REQUEST_BYTES", 3_000)
    random = np.random.default_rng(1)
    messages = [
        message
        for channel in random.choice([STAYING, MOVING, SEEN], 200)
        for message in channel.to(int(random.integers(6)), {"number": random.integers(99, size=random.integers(200))})
    ]
    stores = FileStore(str(tmp_path), iter(messages)), MemoryStore(iter(messages))
    for part, parts in [(0, 1), (1, 2), (5, 6), (8, 9)]:
        read = [sorted(store.read([SEEN.id, MOVING.id], part, parts), key=lambda each: each[:2]) for store in stores]
        assert read[0] == read[1]
        assert bool(read[0]) == (part < 6)


@pytest.mark.parametrize(("memory_bytes", "files"), [(0, 2), (1 << 50, 0)])
def test_the_embedded_engine_writes_scratch_files_only_past_its_memory(monkeypatch, tmp_path, memory_bytes, files):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with ExitStack() as stack:
        engine = EmbeddedEngine(stack, memory_bytes)
        kept = Messages(engine).gather(2, lambda inbox: SEEN.to(0, {"number": [inbox.part]})).keep()
        assert len(list(tmp_path.glob("*/*"))) == files
        assert kept.collect(SEEN)[0]["number"].to_pylist() == [0, 1]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("rows", [0, 1, 300_000])
def test_a_split_sends_each_picked_row_to_its_destination_in_order(rows):
    channel = Channel("mixed", text=pa.string(), nothing=pa.string(), place=pa.int64())
    rng = np.random.default_rng(1)
    texts = pa.array([f"{number:040}" for number in range(rows)], pa.string())
    batch = pa.record_batch({"text": texts, "nothing": pa.nulls(rows, pa.string())})
    picked = rng.integers(max(rows, 1), size=rows)
    destinations = rng.choice([0, 2, 3, 6], rows)
    sent = list(channel.split_picked(destinations, 7, batch, picked, place=np.arange(rows)))
    for part in range(7):
        own = np.flatnonzero(destinations == part)
        received = Inbox(part, (message for message in sent if message.part == part))[channel]
        assert received == batch.take(picked[own]).append_column("place", pa.array(own))
