"""Users with their segments, in a form that is small to shuffle. A visit is a pair of a user and a segment.

Each batch of visits lists the 64-bit keys of its own segments once. A visit then needs only a small code.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numba import uint64

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import dense_ids, group
from sketchlake.arrays.processor import kernel
from sketchlake.arrays.unions import unite_lists
from sketchlake.engine.channels import Channel, Outbox

# One row is a whole batch. Its sizes and codes have the smallest unsigned type that holds them.
VISITS = Channel("visits", users=pa.binary(), sizes=pa.binary(), codes=pa.binary(), segments=pa.binary())
NO_VISIT = -1


@dataclass(frozen=True)
class Visits:
    """Row i belongs to `users[i]`, and has the visits `codes[offsets[i] : offsets[i + 1]]`.

    A code is twice the place of its segment, plus 1 if the visit is marked. It may also be NO_VISIT, and a user or a
    visit may be repeated, except in the result of `by_user`.
    """

    users: Array
    offsets: Array
    codes: Array
    segments: Array

    @classmethod
    def joined(cls, batches: Sequence["Visits"]) -> "Visits":
        def join(arrays: list[Array], dtype: type[np.generic] = np.int64) -> Array:
            return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype)

        codes = join([batch.codes for batch in batches], np.int32)
        segments = join([batch.segments for batch in batches])
        places, firsts = dense_ids(segments)
        first_code = first_segment = 0
        for batch in batches:
            _renumber(codes[first_code : first_code + len(batch.codes)], places[first_segment:])
            first_code += len(batch.codes)
            first_segment += len(batch.segments)
        offsets = offsets_of(join([np.diff(batch.offsets) for batch in batches]))
        return cls(join([batch.users for batch in batches]), offsets, codes, segments[firsts])

    @classmethod
    def received(cls, rows: pa.RecordBatch) -> "Visits":
        """From rows of VISITS."""

        def read(users: pa.Buffer, sizes: pa.Buffer, codes: pa.Buffer, segments: pa.Buffer) -> Visits:
            keys = np.frombuffer(segments, np.int64)
            offsets = offsets_of(np.frombuffer(sizes, np.min_scalar_type(len(keys))))
            return cls(np.frombuffer(users, np.int64), offsets, np.frombuffer(codes, _code_type(keys)), keys)

        return cls.joined([read(*(cell.as_buffer() for cell in row)) for row in zip(*rows.columns, strict=True)])

    def to(self, part: int) -> Outbox:
        """Send a result of `by_user`."""
        sizes = np.diff(self.offsets).astype(np.min_scalar_type(len(self.segments)))
        arrays = (self.users, sizes, self.codes.astype(_code_type(self.segments)), self.segments)
        return VISITS.to(part, {name: [array.tobytes()] for name, array in zip(VISITS.columns, arrays, strict=True)})

    def by_user(self, rows: Array) -> "Visits":
        """One row for each user of these rows, in order of appearance. A visit is marked if any of its repeats is."""
        users = self.users.take(rows)
        numbered, firsts = dense_ids(users)
        order, first_rows = group(numbered, len(firsts))
        offsets, codes, is_visited = unite_lists(
            self.offsets, self.codes, rows.take(order), first_rows, len(self.segments), flag_bits=1
        )
        _renumber(codes, np.cumsum(is_visited, dtype=np.int32) - 1)
        return Visits(users.take(firsts), offsets, codes, self.segments[is_visited])


def _code_type(segments: Array) -> np.dtype[np.unsignedinteger]:
    return np.min_scalar_type(2 * len(segments))


@kernel
def _renumber(codes: Array, places: Array) -> None:
    for visit in range(len(codes)):
        if codes[visit] != NO_VISIT:
            codes[visit] = 2 * places[uint64(codes[visit] >> 1)] + (codes[visit] & 1)
