"""What tasks send each other: whole Arrow batches.

Spark spends about a microsecond on each row that it moves, and a join here moves tens of millions of small ones. So a
task splits its output by destination itself, and Spark moves a message of rows as one value.
"""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import group, part_of

# The JVM gives a larger array a memory region of its own, and then collects garbage far more often.
# With its header, a message also fits the 448 KB blocks of Arrow's allocator.
_MESSAGE_BYTES = 447 << 10
_STREAMED_BYTES = 64 << 20
_COPIED_BYTES = 8 << 20


class ChannelId(NamedTuple):
    name: str
    layout: int  # a checksum of the columns' names and types


class Message(NamedTuple):
    part: int
    channel: ChannelId
    data: pa.Buffer


Rows: TypeAlias = pa.RecordBatch | Mapping[str, Any]
Outbox = Iterator[Message]


class Channel:
    """One kind of row, with a name and a schema. Other columns are dropped from the rows that are sent."""

    def __init__(self, name: str, /, **columns: pa.DataType) -> None:
        self.name = name
        self.columns = columns
        self.schema = pa.schema(columns)
        self.id = ChannelId(name, zlib.crc32(repr([(field.name, str(field.type)) for field in self.schema]).encode()))

    @classmethod
    def of(cls, name: str, schema: pa.Schema) -> "Channel":
        return cls(name, **dict(zip(schema.names, schema.types, strict=True)))

    def matches(self, sent: ChannelId) -> bool:
        """Whether a message was sent on this channel.

        A message carries no schema. Two channels with one name and different columns would misread each other's bytes.
        """
        if sent.name == self.name and sent != self.id:
            raise TypeError(
                f"Two channels are named {self.name!r}, and only one has the columns {self.schema.names}. Rename one."
            )
        return sent == self.id

    def batch(self, rows: Rows) -> pa.RecordBatch:
        return pa.record_batch([rows[name] for name in self.columns], schema=self.schema)

    def to(self, part: int, rows: Rows) -> Outbox:
        batch = self.batch(rows)
        return self._messages(batch, [part], [len(batch)])

    def to_all(self, parts: int, rows: Rows) -> Outbox:
        """Send all the rows to every part."""
        return (message._replace(part=part) for message in self.to(0, rows) for part in range(parts))

    def split(self, destinations: Array, parts: int, rows: Rows) -> Outbox:
        return self.split_picked(destinations, parts, self.batch(rows))

    def split_picked(
        self, destinations: Array, parts: int, rows: pa.RecordBatch, picked: Array | None = None, **more: Array
    ) -> Outbox:
        """Like `split`, but for the `picked` row numbers, which may repeat. `more` has further columns for them."""
        own = rows.select([name for name in self.columns if name not in more])
        order, offsets = group(destinations, parts)
        filled = np.flatnonzero(np.diff(offsets))
        if len(filled) == 1 and picked is None:
            yield from self.to(int(filled[0]), columns_of(own) | more)
            return
        # One copy for many parts is quicker than one for each. Its size is limited, so that it needs little memory.
        copies = min(len(filled), 1 + own.nbytes * len(order) // max(len(own), 1) // _COPIED_BYTES)
        for some in np.array_split(filled, copies) if copies else ():
            first = offsets[some[0]]
            places = order[first : offsets[some[-1] + 1]]
            ordered = columns_of(taken(own, places if picked is None else picked[places]))
            ordered |= {name: values[places] for name, values in more.items()}
            yield from self._messages(self.batch(ordered), some.tolist(), (offsets[some + 1] - first).tolist())

    def by(self, key: str | Array, parts: int, rows: Rows) -> Outbox:
        """Send each row to the part that its key chooses. The keys must be hashes, so that the parts are even."""
        return self.split(part_of(np.asarray(rows[key] if isinstance(key, str) else key), parts), parts, rows)

    def _messages(self, batch: pa.RecordBatch, parts: list[int], ends: list[int]) -> Outbox:
        """The rows are sorted by part. `ends` tells where the rows of each of the `parts` end."""
        step = max(1, batch.num_rows * _MESSAGE_BYTES // max(batch.nbytes, 1))
        for part, (first, end) in zip(parts, itertools.pairwise([0, *ends]), strict=True):
            for start in range(first, end, step):
                yield Message(part, self.id, batch.slice(start, min(step, end - start)).serialize())

    def open(self, data: pa.Buffer) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(data, self.schema)

    def whole(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch:
        filled = [batch for batch in batches if len(batch)]
        if len(filled) == 1:
            return filled[0]
        return pa.concat_batches(filled) if filled else pa.RecordBatch.from_pylist([], self.schema)


class Inbox:
    """The messages that one task received.

    Each channel can be read only once, so that its memory is freed afterwards. The streamed channel arrives last.
    """

    def __init__(self, part: int, messages: Iterable[Message], streamed: Channel | None = None) -> None:
        self.part = part
        self._streamed = streamed
        self._held: dict[ChannelId, list[pa.Buffer]] = {}
        self._taken: set[ChannelId] = set()
        self._arriving: Iterator[Message] = iter(messages)
        for message in self._arriving:
            if streamed and streamed.matches(message.channel):
                self._arriving = itertools.chain([message], self._arriving)
                break
            self._held.setdefault(message.channel, []).append(message.data)

    def __getitem__(self, channel: Channel) -> pa.RecordBatch:
        return channel.whole(list(map(channel.open, self._take(channel))))

    def stream(self, channel: Channel, rows: int = 1 << 20) -> Iterator[pa.RecordBatch]:
        """Read a channel in batches of about `rows` rows. A batch has fewer rows if they are large."""
        return _in_batches(channel, self._take(channel), rows)

    def pass_on(self) -> Outbox:
        """Send on the messages of the channels that were not read, except for the streamed channel."""
        held = self._held
        self._held = {}
        self._taken.update(held)
        return (Message(self.part, channel, data) for channel, messages in held.items() for data in messages)

    def _take(self, channel: Channel) -> Iterable[pa.Buffer]:
        if channel.id in self._taken:
            raise RuntimeError(f"The channel {channel.name!r} was read from this inbox before. Keep what it gave.")
        self._taken.add(channel.id)
        if self._streamed and channel.matches(self._streamed.id):
            return self._arriving_data(channel)
        return [data for sent in list(self._held) if channel.matches(sent) for data in self._held.pop(sent)]

    def _arriving_data(self, channel: Channel) -> Iterator[pa.Buffer]:
        for message in self._arriving:
            if not channel.matches(message.channel):
                raise RuntimeError(f"The channel {message.channel.name!r} arrived after the streamed {channel.name!r}.")
            yield message.data


def _in_batches(channel: Channel, messages: Iterable[pa.Buffer], rows: int) -> Iterator[pa.RecordBatch]:
    waiting: list[pa.RecordBatch] = []
    waiting_rows = waiting_bytes = 0
    for data in messages:
        waiting.append(channel.open(data))
        waiting_rows += len(waiting[-1])
        waiting_bytes += data.size
        if waiting_rows >= rows or waiting_bytes >= _STREAMED_BYTES:
            yield channel.whole(waiting)
            waiting = []
            waiting_rows = waiting_bytes = 0
    if waiting:
        yield channel.whole(waiting)


COUNTS = Channel("counts", name=pa.string(), number=pa.int64())


def count(**numbers: Any) -> Outbox:
    return COUNTS.to(0, {"name": list(numbers), "number": [int(number) for number in numbers.values()]})


def columns_of(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def taken(batch: pa.RecordBatch, rows: Array) -> pa.RecordBatch:
    """The same as `batch.take(rows)`.

    Arrow needs as long to copy an empty column as a full one. So such a column is only cut to its new length.
    """
    columns = columns_of(batch)
    empty = {name: column[: len(rows)] for name, column in columns.items() if _is_empty(column)}
    if not empty or len(rows) > len(batch):
        return batch.take(rows)
    filled = batch.select([name for name in columns if name not in empty]).take(rows)
    return pa.record_batch(columns_of(filled) | empty, schema=batch.schema)


def _is_empty(column: pa.Array) -> bool:
    """Whether all values of the column are null, or all are empty maps."""
    if isinstance(column, pa.MapArray) and not column.null_count:
        return not len(column.values)
    return column.null_count == len(column)
