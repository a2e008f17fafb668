"""The single events of a sample of one day's users. Equal events are one row with a count.

The sample is every user whose hash is under `theta`. `theta` is chosen from a fixed list of steps. It is the highest
step that is under the day's cut-off and that keeps the number of rows within a limit.

A part of a day never gives a lower step than the whole day, so the rows do not depend on how the events were split or
ordered. A step is not a user's hash, so erasing a user does not have to change it.
"""

import functools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import dense_ids, hash_texts, numbers, scramble
from sketchlake.arrays.processor import compiled
from sketchlake.sketches.estimate import FULL_THETA

ROWS_A_SAMPLED_USER = 3  # A day stores at most this many rows for each of its `day_sample` users.
_PARTIAL_ROWS = 1 << 15
_ARRAYS = {"hashes": pa.int64(), "events": pa.int64(), "offsets": pa.int64(), "codes": pa.int32()}

PARTIAL_EVENTS_SCHEMA = pa.schema(
    {
        "day": pa.int32(),
        "theta": pa.int64(),
        "names": pa.list_(pa.string()),
        **{name: pa.list_(kind) for name, kind in _ARRAYS.items()},
    }
)


@functools.cache
def _steps() -> list[int]:
    steps = [FULL_THETA]
    while steps[-1]:
        steps.append(steps[-1] * 63 // 64)
    return steps[::-1]


def step_under(limit: int) -> int:
    return _steps()[bisect_right(_steps(), limit) - 1]


@dataclass(frozen=True)
class EventRows:
    """Row i is `events[i]` events of the user `hashes[i]`, in the segments names[codes[offsets[i]:offsets[i + 1]]].

    Until the rows are reduced, a code may be -1 for no segment.
    """

    theta: int
    names: pa.Array
    hashes: Array
    events: Array
    offsets: Array
    codes: Array

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def nbytes(self) -> int:
        return sum(getattr(self, name).nbytes for name in _ARRAYS)

    @classmethod
    def of_partial(cls, partials: pa.RecordBatch, row: int) -> "EventRows":
        arrays = {name: partials[name][row].values.to_numpy() for name in _ARRAYS}
        return cls(partials["theta"][row].as_py(), partials["names"][row].values, **arrays)

    @classmethod
    def of_stored(cls, rows: pa.Table, theta: int) -> "EventRows":
        segments = rows["segments"].combine_chunks()
        encoded = segments.flatten().dictionary_encode()
        offsets = offsets_of(pc.list_value_length(segments).to_numpy())
        return cls(
            theta,
            encoded.dictionary,
            numbers(rows["hash"]),
            numbers(rows["events"]),
            offsets,
            encoded.indices.to_numpy(),
        )

    @classmethod
    def joined(cls, parts: Sequence["EventRows"], names: pa.Array) -> "EventRows":
        """Concatenate parts whose codes all refer to `names`."""
        return cls(
            theta=min(part.theta for part in parts),
            names=names,
            hashes=np.concatenate([part.hashes for part in parts]),
            events=np.concatenate([part.events for part in parts]),
            offsets=offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            codes=np.concatenate([part.codes for part in parts]),
        )

    @classmethod
    def merged(cls, parts: Sequence["EventRows"], most_rows: int) -> "EventRows":
        """Merge reduced parts, each of which has its own names."""
        encoded = pa.concat_arrays([part.names for part in parts]).dictionary_encode()
        order = pc.sort_indices(encoded.dictionary).to_numpy()
        places = np.argsort(order).astype(np.int32)[encoded.indices.to_numpy()]
        starts = offsets_of(np.array([len(part.names) for part in parts]))
        recoded = [
            replace(part, codes=places[start:].take(part.codes)) for part, start in zip(parts, starts, strict=False)
        ]
        return cls.joined(recoded, encoded.dictionary.take(order)).reduced(FULL_THETA, most_rows)

    def take(self, rows: Array) -> "EventRows":
        """Select rows. The codes of each row are sorted, and those that are -1 are dropped."""
        offsets, codes = _take_codes(numbers(self.offsets), numbers(self.codes, np.int32), numbers(rows))
        return replace(self, hashes=self.hashes.take(rows), events=self.events.take(rows), offsets=offsets, codes=codes)

    def under(self, theta: int) -> "EventRows":
        return self if theta >= self.theta else replace(self.take(np.flatnonzero(self.hashes < theta)), theta=theta)

    def reduced(self, cutoff: int, most_rows: int) -> "EventRows":
        """Equal rows become one, and the sample shrinks to fit."""
        theta = min(self.theta, step_under(cutoff))
        wanted = np.flatnonzero(self.hashes < theta)
        keys = self._keys(scramble(np.arange(len(self.names)), salt=1), wanted)
        kinds, firsts = dense_ids(keys)
        events = np.bincount(kinds, self.events.take(wanted)).astype(np.int64)
        rows = replace(self.take(wanted.take(firsts)), events=events, theta=theta)
        if len(rows) > most_rows:
            return rows.under(step_under(int(np.partition(rows.hashes, most_rows)[most_rows])))
        return rows

    def _keys(self, name_keys: Array, rows: Array) -> Array:
        arrays = (numbers(self.offsets), numbers(self.codes, np.int32), numbers(name_keys), numbers(rows))
        return scramble(_sum_keys(*arrays)) + self.hashes.take(rows)

    def checksum(self) -> int:
        """It does not depend on the order of the rows."""
        return int((scramble(self._keys(hash_texts(self.names), np.arange(len(self)))) * self.events).sum())

    def segments(self) -> pa.Array:
        names = pa.DictionaryArray.from_arrays(self.codes, self.names, safe=False)
        return pa.ListArray.from_arrays(self.offsets.astype(np.int32), names)

    def partials(self, day: int) -> Iterator[pa.RecordBatch]:
        """Split reduced rows into rows of PARTIAL_EVENTS_SCHEMA, each with only the names that it uses."""
        for start in range(0, max(len(self), 1), _PARTIAL_ROWS):
            rows = slice(start, start + _PARTIAL_ROWS)
            offsets = self.offsets[start : start + _PARTIAL_ROWS + 1]
            codes = self.codes[offsets[0] : offsets[-1]]
            is_used = np.bincount(codes, minlength=len(self.names)) > 0
            places = np.cumsum(is_used, dtype=np.int32) - 1
            arrays = [self.hashes[rows], self.events[rows], offsets - offsets[0], places.take(codes)]
            lists = [pa.ListArray.from_arrays([0, len(each)], each) for each in (self.names.filter(is_used), *arrays)]
            yield pa.record_batch([[day], [self.theta], *lists], schema=PARTIAL_EVENTS_SCHEMA)


@compiled
def _take_codes(offsets: Array, codes: Array, rows: Array) -> tuple[Array, Array]:
    total = 0
    for row in rows:
        total += offsets[row + 1] - offsets[row]
    taken_offsets = np.zeros(len(rows) + 1, np.int64)
    taken = np.empty(total, np.int32)
    end = 0
    for place in range(len(rows)):
        for entry in range(uint64(offsets[rows[place]]), uint64(offsets[rows[place] + 1])):
            if codes[entry] < 0:
                continue
            at = end
            while at > taken_offsets[place] and taken[uint64(at - 1)] > codes[entry]:
                taken[uint64(at)] = taken[uint64(at - 1)]
                at -= 1
            taken[uint64(at)] = codes[entry]
            end += 1
        taken_offsets[place + 1] = end
    return taken_offsets, taken[:end]


@compiled
def _sum_keys(offsets: Array, codes: Array, name_keys: Array, rows: Array) -> Array:
    sums = np.zeros(len(rows), np.int64)
    for place in range(len(rows)):
        for entry in range(uint64(offsets[rows[place]]), uint64(offsets[rows[place] + 1])):
            if codes[entry] >= 0:
                sums[place] += name_keys[uint64(codes[entry])]
    return sums
