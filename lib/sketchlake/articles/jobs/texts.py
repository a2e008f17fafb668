"""Reads the texts again from `article_texts`, which costs less than keeping or shuffling what is made from them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import numbers
from sketchlake.articles.comparison import Comparison
from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.row_groups import count_rows, locate_rows, read_groups

_PIECE_BYTES = 1 << 20  # so that a piece's tokens stay in the processor's cache
_JOINED_BYTES = 2 << 20  # of the chosen rows that are sent on together
_READ_BYTES = 1 << 20  # so that a row group stays in the cache until its chosen rows are copied


def in_pieces(texts: pa.Array) -> Iterator[pa.Array]:
    ends = np.cumsum(numbers(pc.binary_length(texts))) // _PIECE_BYTES
    starts = np.unique(ends, return_index=True)[1].tolist()
    return (texts[start:stop] for start, stop in pairwise([*starts, len(texts)]))


@dataclass(frozen=True)
class StoredTexts:
    engine: Engine
    files: list[DataFile]
    comparison: Comparison
    parts: int  # of the job's channels

    def read(
        self, send: Callable[[pa.RecordBatch], Outbox], only: BloomFilter, columns: Sequence[str] = ("text",)
    ) -> Messages:
        """`send` gets `digest` and the columns: of the rows whose digest is in the filter, and of a few others."""

        def read_own(files: list[DataFile]) -> Outbox:
            for file in files:
                rows = np.flatnonzero(only.passes(digests_of(file)))
                for batch in read_rows(file, rows, ["digest", *columns]):
                    yield from send(batch)

        return Messages.of_pieces(self.engine, self.files, read_own) if self.files else Messages(self.engine)


def digests_of(file: DataFile) -> Array:
    return numbers(file.read(["digest"])["digest"])


def read_rows(file: DataFile, rows: Array, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The rows with these numbers, which must be sorted. A row group that has none of them is not read."""
    if not len(rows):
        return
    is_read, places = locate_rows(count_rows(file), rows)

    def chosen() -> Iterator[pa.Table]:
        start = 0
        for table in read_groups(file, np.flatnonzero(is_read).tolist(), columns, _READ_BYTES):
            first, last = places.searchsorted([start, start + len(table)])
            yield table.take(places[first:last] - start)
            start += len(table)

    yield from _joined(chosen())


def _joined(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """Joins small tables, because every batch costs some time in Python."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for table in tables:
        waiting += table.to_batches()
        size += table.nbytes
        if size >= _JOINED_BYTES:
            yield pa.concat_batches(waiting)
            waiting = []
            size = 0
    if waiting:
        yield pa.concat_batches(waiting)
