"""Messages reach their parts, and are shuffled only if they must be."""

import pyarrow as pa
import pytest

from sketchlake.engine.channels import Channel, count
from sketchlake.engine.messages import Messages
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import EngineRequest, Workload
from sketchlake.engine.session import open_engine


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_kept_messages_reach_their_parts_and_only_those_that_move_are_shuffled(spark, parts):
    staying, moving, seen = (Channel(name, part=pa.int64()) for name in ("staying", "moving", "seen"))

    def send(inbox):
        yield from staying.to(inbox.part, {"part": [inbox.part]})
        yield from moving.to(0, {"part": [inbox.part]})
        yield from count(tasks=1)

    def receive(inbox):
        own = inbox[staying]["part"].to_pylist()
        streamed = [part for batch in inbox.stream(moving) for part in batch["part"].to_pylist()]
        return seen.to(0, {"part": [100 * inbox.part + part for part in own + streamed]})

    def shuffles(messages):
        return messages._pending[0].toDebugString().count(b"ShuffledRDD")

    with open_engine(EngineRequest("spark"), "UTC", Steps(), Workload(0)) as session:
        kept = Messages(session).gather(3, send).keep()
        (found,) = kept[staying].gather(parts, receive, kept.stream(moving)).collect(seen)
        assert sorted(found["part"].to_pylist()) == sorted([0, 1, 2, *(100 * (n % parts) + n for n in range(3))])
        assert kept.totals() == {"tasks": 3}
        assert shuffles(kept[staying].gather(parts, receive)) == (1 if parts == 3 else 2)
        assert shuffles(kept[moving].gather(parts, receive)) == 2
