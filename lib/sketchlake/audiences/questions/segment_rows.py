"""Numbers every segment of some files of `segment_sketches`, and remembers which segment each row belongs to.

One pass reads the names and the counts. After it, the sketches of any segments can be read without their names.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, whole
from sketchlake.arrays.threads import in_threads
from sketchlake.audiences.expression import Term
from sketchlake.audiences.store import full_names
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.row_groups import count_rows, read_file, take_rows

Converted = TypeVar("Converted")

_COLUMNS = ["dimension", "value", "events", "users"]
_HELD_ROWS = 4_000_000
_MANY_SEGMENTS = 50_000  # in one file
_PIECE_BYTES = 16 << 20


class Total(NamedTuple):
    """A row of `SegmentRows.totals`."""

    dimension: str
    value: str
    events: int
    users: int  # the sum of each day's users
    number: int

    @property
    def term(self) -> Term:
        return Term(self.dimension, self.value)


def as_totals(rows: pa.RecordBatch | pa.Table) -> list[Total]:
    return list(map(Total, *(rows[name].to_pylist() for name in Total._fields)))


class SegmentRows:
    def __init__(self, files: list[DataFile]) -> None:
        self._files = files
        self._numbers: list[Array] = []  # for each file, the segment of each row
        is_hashed = max(file.rows for file in files) > _MANY_SEGMENTS
        added_up: list[pa.RecordBatch] = []
        waiting: list[pa.RecordBatch] = []
        room = _HELD_ROWS
        for place, rows in enumerate(in_threads(functools.partial(_daily_rows, is_hashed), files), 1):
            waiting.append(rows)
            room -= len(rows)
            if room < 0 or place == len(files):
                added_up = [self._add_up(added_up, waiting)]
                waiting = []
                room = max(_HELD_ROWS, len(added_up[0]))
        self.totals = added_up[0].select(_COLUMNS).append_column("number", pa.array(np.arange(len(added_up[0]))))

    def _add_up(self, added_up: list[pa.RecordBatch], files_rows: list[pa.RecordBatch]) -> pa.RecordBatch:
        """A row for each segment. The segments that were added up before come first, so they keep their numbers."""
        batches = added_up + files_rows
        rows = pa.concat_batches(batches)
        numbers, firsts = _numbered(rows["key"])
        self._numbers += np.split(numbers, np.cumsum(list(map(len, batches)))[:-1])[len(added_up) :]
        columns = {
            name: np.bincount(numbers, rows[name].to_numpy()).astype(np.int64)
            if name in ("events", "users")
            else rows[name].take(firsts)
            for name in rows.schema.names
        }
        return pa.record_batch(columns)

    def read(
        self, numbers: Array, columns: list[str], convert: Callable[[Array, pa.RecordBatch], Converted]
    ) -> Iterator[Converted]:
        """Reads the rows of these segments, and converts them batch by batch on several threads.

        `convert` gets the place of each row's segment among the `numbers`, and the rows.
        """
        place_of_segment = np.full(len(self.totals), -1, np.int32)
        place_of_segment[numbers] = np.arange(len(numbers))

        def pieces() -> Iterator[tuple[DataFile, Array, Array]]:
            for file, segments in zip(self._files, self._numbers, strict=True):
                places = place_of_segment.take(segments)
                rows = np.flatnonzero(places >= 0)
                for own in np.split(rows, rows.searchsorted(_piece_ends(file))):
                    if len(own):
                        yield file, own, places[own]

        def read_piece(piece: tuple[DataFile, Array, Array]) -> Converted:
            file, rows, places = piece
            return convert(places, whole(take_rows(file, rows, columns)))

        return in_threads(read_piece, pieces() if len(numbers) else [])


def _piece_ends(file: DataFile) -> Array:
    """Rows at which to cut a large file, between its row groups."""
    ends = np.cumsum(count_rows(file))
    step = max(1, len(ends) * _PIECE_BYTES // file.size)
    return ends[step - 1 : -1 : step]


def _daily_rows(is_hashed: bool, file: DataFile) -> pa.RecordBatch:
    """With a `key` for each segment. Hashes group a million names several times faster, but need Numba to load."""
    rows = whole(read_file(file, _COLUMNS))
    if not is_hashed:
        return rows.append_column("key", full_names(rows))
    from sketchlake.arrays.keys import hash_texts

    return rows.append_column("key", pa.array(hash_texts(full_names(rows))))


def _numbered(keys: pa.Array) -> tuple[Array, Array]:
    """Each key's number, counted in order of first appearance, and the place of each first appearance."""
    if pa.types.is_integer(keys.type):
        from sketchlake.arrays.keys import dense_ids

        return dense_ids(keys)
    numbers = keys.dictionary_encode().indices.to_numpy()
    return numbers, np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
