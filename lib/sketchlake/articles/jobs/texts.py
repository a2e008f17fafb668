"""Reads the texts again from `article_texts`, which costs less than keeping or shuffling what is made from them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.keys import numbers
from sketchlake.articles.comparison import Comparison
from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.row_groups import count_rows, read_groups

_PIECE_BYTES = 1 << 20  # so that a piece's tokens stay in the processor's cache
_JOINED_BYTES = 4 << 20  # of the chosen rows that are sent on together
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
            tables = chain.from_iterable(_chosen_rows(file, only, ["digest", *columns]) for file in files)
            return chain.from_iterable(map(send, _joined(tables)))

        return Messages.of_pieces(self.engine, self.files, read_own) if self.files else Messages(self.engine)


def _chosen_rows(file: DataFile, only: BloomFilter, columns: list[str]) -> Iterator[pa.Table]:
    """The digests come first, so that a row group without a chosen row is never read."""
    rows = np.flatnonzero(only.passes(numbers(file.read(["digest"])["digest"])))
    groups = np.unique(np.cumsum(count_rows(file)).searchsorted(rows, "right"))
    for table in read_groups(file, groups.tolist(), columns, _READ_BYTES):
        yield table.filter(only.passes(numbers(table["digest"])))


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
