"""A set of keys in bounded space, which every task can be sent. It lets a few other keys through."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numba import uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import numbers
from sketchlake.arrays.processor import compiled
from sketchlake.engine.channels import Channel, Inbox, Outbox
from sketchlake.engine.messages import Messages

FILTER_KEYS = Channel("filter keys", key=pa.int64())  # sent to part 0
_BITS = Channel("bits", bits=pa.binary())
_MOST_BYTES = 32 << 20


@dataclass(frozen=True)
class BloomFilter:
    bits: Array

    @classmethod
    def of(cls, messages: Messages, bits: int = 64) -> "BloomFilter":
        """With so many bits a key, it lets one in so many others through, or fewer."""
        (collected,) = messages.stream(FILTER_KEYS).gather(1, functools.partial(_fill, bits // 8)).collect(_BITS)
        return cls(np.frombuffer(collected["bits"][0].as_py() if len(collected) else b"\0", np.uint8))

    def passes(self, keys: Array) -> Array:
        return _passes(numbers(self.bits, np.uint8), numbers(keys))


@compiled
def _passes(bits: Array, keys: Array) -> Array:
    passes = np.empty(len(keys), np.bool_)
    for place, key in enumerate(keys):
        passes[place] = bits[uint64(key >> 3 & len(bits) - 1)] >> (key & 7) & 1
    return passes


def _fill(bytes_a_key: int, inbox: Inbox) -> Outbox:
    bits, seen = np.zeros(_MOST_BYTES, np.uint8), 0
    for batch in inbox.stream(FILTER_KEYS):
        keys = numbers(batch["key"])
        np.bitwise_or.at(bits, keys >> 3 & len(bits) - 1, (1 << (keys & 7)).astype(np.uint8))
        seen += len(keys)
    size = min(_MOST_BYTES, 1 << max(12, (bytes_a_key * seen).bit_length()))
    yield from _BITS.to(0, {"bits": [np.bitwise_or.reduce(bits.reshape(-1, size)).tobytes()]})
