"""Reads the texts again from `article_texts`, which costs less than keeping or shuffling what is made from them."""

from collections.abc import Callable, Iterator, Sequence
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
from sketchlake.warehouse.task_reading import read_files

_PIECE_BYTES = 2 << 20  # so that a piece's tokens stay in the processor's cache


def pieces(articles: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    ends = np.cumsum(numbers(pc.binary_length(articles["text"]))) // _PIECE_BYTES
    starts = np.unique(ends, return_index=True)[1].tolist()
    return (articles[start:stop] for start, stop in pairwise([*starts, len(articles)]))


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

        def send_chosen(rows: pa.RecordBatch) -> Outbox:
            chosen = rows.take(np.flatnonzero(only.passes(rows["digest"])))
            return chain.from_iterable(map(send, pieces(chosen))) if "text" in columns else send(chosen)

        return read_files(self.engine, self.files, ["digest", *columns], send_chosen)
