"""Chooses one row for each id.

Identical rows count as one. If rows with the same id differ, the longest row wins. A tie goes to the smallest digest,
so the result does not depend on the order of the input.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, distinct_rows, hash_texts, numbers, scramble
from sketchlake.engine.channels import Outbox, count
from sketchlake.sources.accounting import REPEATED_ID, Tally, batch_lines
from sketchlake.sources.ids import as_text
from sketchlake.sources.source import Batch
from sketchlake.warehouse.rejects import REJECTED

MARKS = {"_digest": pa.int64(), "_length": pa.int64(), "_file": pa.int32()}


class Deduplicated(NamedTuple):
    winners: pa.RecordBatch
    losers: pa.RecordBatch
    repeats: int


def deduplicate(read: pa.RecordBatch, digest: str, length: str) -> Deduplicated:
    """`read` must contain all the rows of each of its ids."""
    rows = distinct_rows(read, digest)
    ids = dense_ids(hash_texts(rows["id"]))[0]
    repeated = np.flatnonzero(np.bincount(ids)[ids] > 1)
    repeated = repeated[np.lexsort((numbers(rows[digest])[repeated], -numbers(rows[length])[repeated], ids[repeated]))]
    is_loser = np.zeros(len(rows), bool)
    is_loser[repeated[1:][ids[repeated[1:]] == ids[repeated[:-1]]]] = True
    return Deduplicated(rows.filter(~is_loser) if len(repeated) else rows, rows.filter(is_loser), len(read) - len(rows))


def deduplication_tally(totals: Counter[str], source: str = "") -> Tally:
    repeats = totals[f"{source}repeats"]
    losers = totals[f"{source}losers"]
    return Tally(0, Counter({"repeats another row": repeats}), Counter({REPEATED_ID: losers}))


def digests(columns: Iterable[pa.Array]) -> tuple[Array, Array]:
    """Return a hash of each row, and its approximate length in bytes."""
    digest = None
    length = np.zeros(1, np.int64)
    for column in columns:
        if column.type == pa.float64():
            bits = numbers(column.fill_null(np.nan), np.float64).view(np.int64)
            digest = scramble(bits if digest is None else bits + digest)
            size = 8 * numbers(column.is_valid())
        else:
            text = as_text(column)
            digest = hash_texts(text, digest)
            size = numbers(pc.binary_length(text).fill_null(0))
        length = length + size
    assert digest is not None
    return digest, length


@dataclass(frozen=True)
class Marker:
    """Adds the MARKS columns to rows, and later turns the losing rows into rejects.

    It is for jobs that send whole rows between tasks, and so do not have to read the input again.
    """

    origins: list[str]
    source: str = ""  # separates the counts of several sources
    hidden: tuple[str, ...] = ()  # columns that mean nothing to a user

    def marks(self, batch: Batch, columns: Iterable[pa.Array]) -> dict[str, Array]:
        digest, length = digests(columns)
        return {"_digest": digest, "_length": length, "_file": self.files(batch, len(digest))}

    def files(self, batch: Batch, rows: int) -> Array:
        """The mark `_file` for each row."""
        place = pc.index_in(pa.array([batch.file]), pa.array(self.origins, pa.string())).fill_null(0)
        return np.full(rows, place[0].as_py(), np.int32)

    def account(self, deduplicated: Deduplicated) -> Outbox:
        losers = deduplicated.losers
        yield from count(**{f"{self.source}repeats": deduplicated.repeats, f"{self.source}losers": len(losers)})
        if len(losers):
            shown = {name: losers[name] for name in losers.schema.names if name not in (*MARKS, *self.hidden)}
            lines, _ = batch_lines(Batch(shown, ""), np.ones(len(losers), bool))
            files = pa.array(self.origins).take(losers["_file"])
            labels = {"source": pa.repeat(self.source, len(lines)), "reason": pa.repeat(REPEATED_ID, len(lines))}
            yield from REJECTED.to(0, labels | {"file": files, "row": lines})
