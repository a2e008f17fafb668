"""A set of keys in bounded space, which every task can be sent. It lets a few other keys through."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.sketches.buffers import Array
from sketchlake.sketches.keys import numbers
from sketchlake.spark.channels import Channel, Inbox, Outbox
from sketchlake.spark.parcels import Parcels

SIEVED = Channel("sieved", key=pa.int64())  # sent to part 0
_BITS = Channel("bits", bits=pa.binary())
_MOST_BYTES = 32 << 20


@dataclass(frozen=True)
class Sieve:
    bits: Array

    @classmethod
    def of(cls, parcels: Parcels) -> "Sieve":
        (collected,) = parcels.stream(SIEVED).gather(1, _fill).collect(_BITS)
        return cls(np.frombuffer(collected["bits"][0].as_py() if len(collected) else b"\0", np.uint8))

    def passes(self, keys: Array) -> Array:
        return (self.bits[keys >> 3 & len(self.bits) - 1] >> (keys & 7) & 1).astype(bool)


def _fill(inbox: Inbox) -> Outbox:
    bits, seen = np.zeros(_MOST_BYTES, np.uint8), 0
    for batch in inbox.stream(SIEVED):
        keys = numbers(batch["key"])
        np.bitwise_or.at(bits, keys >> 3 & len(bits) - 1, (1 << (keys & 7)).astype(np.uint8))
        seen += len(keys)
    size = min(_MOST_BYTES, 1 << max(12, (8 * seen).bit_length()))  # lets 1 in 64 through, or fewer
    yield from _BITS.to(0, {"bits": [np.bitwise_or.reduce(bits.reshape(-1, size)).tobytes()]})
