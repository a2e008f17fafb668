"""Where a task's messages wait for later tasks: in memory, or in a scratch file."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from sketchlake import storage
from sketchlake.engine.channels import COUNTS, ChannelId, Message, Outbox
from sketchlake.errors import UserError

# So many bytes are sorted by part before they are written, so that a reader needs few requests.
_SORTED_BYTES = 32 << 20
_REQUEST_BYTES = 8 << 20
_INDEX_ENTRY = np.dtype([("channel", "<i8"), ("part", "<i8"), ("start", "<i8"), ("size", "<i8")])


class Store(Protocol):
    def read(self, channels: Iterable[ChannelId], part: int = 0, parts: int = 1) -> Outbox:
        """The messages for every part that is `part` modulo `parts`. Those of a channel and a part stay in order."""


@dataclass(frozen=True)
class Kept:
    """What the driver knows of one task's messages."""

    store: Store
    # For each channel, the part that all its messages are for. It is None if they are for several parts.
    destinations: dict[ChannelId, int | None]
    totals: Counter[str]


def keep_in(write: Callable[[Outbox], Store], messages: Outbox) -> Kept:
    destinations: dict[ChannelId, int | None] = {}
    totals: Counter[str] = Counter()

    def noted() -> Outbox:
        for message in messages:
            if destinations.setdefault(message.channel, message.part) != message.part:
                destinations[message.channel] = None
            if COUNTS.matches(message.channel):
                totals.update(add_counts(COUNTS.open(message.data)))
            yield message

    return Kept(write(noted()), destinations, totals)


def add_counts(counts: pa.RecordBatch) -> Counter[str]:
    totals: Counter[str] = Counter()
    for name, number in zip(*counts.to_pydict().values(), strict=True):
        totals[name] += number
    return totals


class MemoryStore:
    def __init__(self, messages: Outbox) -> None:
        self._messages = list(messages)

    def read(self, channels: Iterable[ChannelId], part: int = 0, parts: int = 1) -> Outbox:
        wanted = set(channels)
        return (each for each in self._messages if each.channel in wanted and each.part % parts == part)


class FileStore:
    """A file with the bytes of the messages, followed by an index.

    A retried task writes a new file, so no reader ever sees half of one.
    """

    def __init__(self, folder: str, messages: Outbox) -> None:
        self._location = f"{folder}/{uuid.uuid4().hex}"
        self._numbers: dict[ChannelId, int] = {}
        entries = []
        system, path = storage.filesystem(self._location)
        try:
            file = system.open_output_stream(path, compression=None)
        except (FileNotFoundError, PermissionError) as error:
            raise UserError(
                f"An executor cannot write to {folder}: {error}. The warehouse, or the folder in "
                "spark.sketchlake.scratch, must be on an object store or under the same path on every node."
            ) from None
        with file:
            for part, channel, data in _sorted_in_runs(messages):
                entries.append((self._numbers.setdefault(channel, len(self._numbers)), part, file.tell(), data.size))
                file.write(data)
            self._index_start = file.tell()
            self._index_size = file.write(np.array(entries, _INDEX_ENTRY).tobytes())

    def read(self, channels: Iterable[ChannelId], part: int = 0, parts: int = 1) -> Outbox:
        wanted = {self._numbers[channel]: channel for channel in channels}
        system, path = storage.filesystem(self._location)
        with system.open_input_file(path) as file:
            index = np.frombuffer(file.read_at(self._index_size, self._index_start), _INDEX_ENTRY)
            index = index[np.isin(index["channel"], list(wanted)) & (index["part"] % parts == part)]
            starts, ends = index["start"], index["start"] + index["size"]
            # Adjacent messages are read in one request. Different channels are not, so that each can be freed
            # separately.
            is_apart = (starts[1:] != ends[:-1]) | (np.diff(index["channel"]) != 0)
            is_apart |= np.diff(starts // _REQUEST_BYTES) != 0
            for neighbours in np.split(index, np.flatnonzero(is_apart) + 1) if len(index) else []:
                first = file.seek(int(neighbours["start"][0]))
                fetched = file.read_buffer(int(neighbours["size"].sum()))
                for number, own_part, start, size in neighbours.tolist():
                    yield Message(own_part, wanted[number], fetched.slice(start - first, size))


def _sorted_in_runs(messages: Outbox) -> Outbox:
    def order(message: Message) -> tuple[ChannelId, int]:
        return message.channel, message.part

    run: list[Message] = []
    size = 0
    for message in messages:
        run.append(message)
        size += message.data.size
        if size >= _SORTED_BYTES:
            yield from sorted(run, key=order)
            run = []
            size = 0
    yield from sorted(run, key=order)
