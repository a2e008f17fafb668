"""What tasks send each other: whole Arrow batches.

Spark spends about a microsecond on each row that it moves, and a join here moves tens of millions of small ones. So a
task splits its output by destination itself, and Spark moves a message of rows as one value.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import group, part_of

_MESSAGE_BYTES = 448 << 10  # the JVM gives a larger array a region of its own, and collects its garbage far more often
_STREAMED_BYTES = 64 << 20


class Message(NamedTuple):
    part: int
    channel: int
    data: pa.Buffer


Rows: TypeAlias = pa.RecordBatch | Mapping[str, Any]
Outbox = Iterator[Message]


class Channel:
    """One kind of row. Columns that it does not name are dropped from what is sent."""

    def __init__(self, name: str, /, **columns: pa.DataType) -> None:
        self.code = zlib.crc32(name.encode()) >> 2 | 1 << 30
        self.columns, self.schema = columns, pa.schema(columns)

    @classmethod
    def of(cls, name: str, schema: pa.Schema) -> "Channel":
        return cls(name, **dict(zip(schema.names, schema.types, strict=True)))

    def batch(self, rows: Rows) -> pa.RecordBatch:
        return pa.record_batch([rows[name] for name in self.columns], schema=self.schema)

    def to(self, part: int, rows: Rows) -> Outbox:
        return self._messages(part, self.batch(rows))

    def split(self, destinations: Array, parts: int, rows: Rows) -> Outbox:
        batch = self.batch(rows)
        order, offsets = group(destinations, parts)
        for part in np.flatnonzero(np.diff(offsets)).tolist():
            own = order[offsets[part] : offsets[part + 1]]
            yield from self._messages(part, batch if len(own) == len(batch) else batch.take(own))

    def by(self, key: str | Array, parts: int, rows: Rows) -> Outbox:
        """Equal keys, which must be hashes, reach the same part."""
        return self.split(part_of(np.asarray(rows[key] if isinstance(key, str) else key), parts), parts, rows)

    def _messages(self, part: int, batch: pa.RecordBatch) -> Outbox:
        step = max(1, batch.num_rows * _MESSAGE_BYTES // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, step):
            yield Message(part, self.code, batch.slice(start, step).serialize())

    def open(self, data: pa.Buffer) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(data, self.schema)

    def whole(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch:
        filled = [batch for batch in batches if len(batch)]
        if len(filled) == 1:
            return filled[0]
        return pa.concat_batches(filled) if filled else pa.RecordBatch.from_pylist([], self.schema)


class Inbox:
    """What a task was sent. Each channel can be read once, and the streamed one must come last."""

    def __init__(self, part: int, messages: Iterable[Message], streamed: Channel | None = None) -> None:
        self.part, self._messages = part, iter(messages)
        self._held: dict[int, list[pa.Buffer]] = {}
        for _, code, data in self._messages:
            self._held.setdefault(code, []).append(data)
            if streamed and code == streamed.code:
                break

    def __getitem__(self, channel: Channel) -> pa.RecordBatch:
        return channel.whole([channel.open(data) for data in self._held.pop(channel.code, [])])

    def pass_on(self) -> Outbox:
        """The messages of the channels that were not read."""
        return (Message(self.part, code, data) for code, messages in self._held.items() for data in messages)

    def stream(self, channel: Channel, rows: int = 1 << 20) -> Iterator[pa.RecordBatch]:
        """The streamed channel, in batches of about so many rows, or of fewer if they are large."""
        waiting = [self[channel]]
        count, size = len(waiting[0]), 0
        for _, _, data in self._messages:
            if count >= rows or size >= _STREAMED_BYTES:
                yield channel.whole(waiting)
                waiting, count, size = [], 0, 0
            waiting.append(channel.open(data))
            count, size = count + len(waiting[-1]), size + data.size
        if count:
            yield channel.whole(waiting)


COUNTS = Channel("counts", name=pa.string(), number=pa.int64())


def count(**numbers: Any) -> Outbox:
    return COUNTS.to(0, {"name": list(numbers), "number": [int(number) for number in numbers.values()]})


def columns_of(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))
