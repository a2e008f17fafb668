"""The top-k join: each row's best other rows, by the dot product of their sparse vectors.

The rows are indexed in blocks, and each block is stored once. A task holds some of the rows that ask for matches. It
reads the blocks one after another, and improves its rows' lists with each. So its memory does not grow with the input.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import items_of
from sketchlake.arrays.keys import find, is_among, lists, numbers, positions
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages, Shared
from sketchlake.engine.tasks import parts_for
from sketchlake.similarity.sparse_search import MOST_BLOCK_ROWS, Block, Matches, Queries, Vectors, search

_NAMED = Channel("named rows", key=pa.int64(), name=pa.string(), group=pa.int64())
# `features` holds 64-bit hashes, and `weights` positive 16-bit integers. A dot product must fit 31 bits.
# A row is never matched within its own group, and a list has one row of each other group. The lower key wins a tie.
ROWS = Channel("rows", **_NAMED.columns, asks=pa.bool_(), features=pa.binary(), weights=pa.binary())
BEST = Channel("best", **_NAMED.columns, rank=pa.int32(), other=pa.string(), other_group=pa.int64(), score=pa.float64())

# One row is a whole `Block`, with the names of its rows.
_BLOCKS = Channel(
    "blocks",
    names=pa.large_list(pa.string()),
    keys=pa.large_list(pa.int64()),
    groups=pa.large_list(pa.int64()),
    features=pa.large_list(pa.int64()),
    offsets=pa.large_list(pa.int32()),
    postings=pa.large_list(pa.uint32()),
)

_BLOCK_ROWS = MOST_BLOCK_ROWS * 9 // 10  # on average, because hashes choose the blocks
_PART_ENTRIES = 12_000_000
_PART_MATCHES = 6_000_000
_BATCH_MATCHES = 1 << 19
_LEAST_LONGEST_LIST = 16  # in one block


@dataclass(frozen=True)
class JoinSize:
    rows: int
    entries: int  # the features of all rows together
    asking: int  # at least as many as the rows that ask


@dataclass(frozen=True)
class TopK:
    k: int
    unit: int  # The length of a vector. A score is the dot product divided by the square of this.
    longest_list: int  # A feature proposes only about so many rows, those in which it weighs most.

    def run(self, rows: Messages, size: JoinSize, finish: Callable[[pa.RecordBatch], Outbox]) -> Messages:
        """`rows` has the ROWS. `finish` gets whole lists of BEST, for the rows that ask."""
        # The blocks do not depend on the number of cores, so neither do the rows that a long list proposes.
        blocks = max(1, -(-size.rows // _BLOCK_ROWS), -(-size.entries // _PART_ENTRIES))
        index = functools.partial(_index, max(-(-self.longest_list // blocks), _LEAST_LONGEST_LIST))
        indexed = rows.map(ROWS, lambda batch: ROWS.by("key", blocks, batch)).gather(blocks, index).keep()
        cores = rows.engine.cores
        parts = max(
            parts_for(size.asking * self.k, _PART_MATCHES, cores),
            parts_for(size.entries * size.asking // max(size.rows, 1), _PART_ENTRIES, cores),
        )
        askers = rows.map(ROWS, lambda batch: ROWS.by("key", parts, batch.filter(batch["asks"])))
        return askers.gather(parts, functools.partial(self._match, finish), Shared(indexed, _BLOCKS))

    def _match(self, finish: Callable[[pa.RecordBatch], Outbox], inbox: Inbox) -> Outbox:
        askers = inbox[ROWS]
        if not len(askers):
            return
        queries = Queries.of(_vectors(askers))
        askers = _NAMED.batch(askers)
        matches = Matches.empty(len(askers), self.k)
        named: list[pa.RecordBatch] = []  # the rows that have entered a list
        for stored in inbox.stream(_BLOCKS, 1):
            columns = {name: stored[name].flatten() for name in _BLOCKS.columns}
            block = Block(*(columns[name].to_numpy() for name in Block._fields))
            rows = _NAMED.batch({"key": columns["keys"], "name": columns["names"], "group": columns["groups"]})
            named.append(rows.filter(search(queries, block, matches)))
            if sum(map(len, named)) > 2 * matches.keys.size:  # so most of them have left the lists again
                rows = pa.concat_batches(named)
                named = [rows.filter(is_among(matches.keys.ravel(), rows["key"]))]
        others = pa.concat_batches(named)
        places = find(others["key"], matches.keys.ravel()).reshape(matches.keys.shape)
        step = max(1, _BATCH_MATCHES // self.k)
        for start in range(0, len(askers), step):
            dots = matches.dots[start : start + step]
            lengths = np.count_nonzero(dots, axis=1)
            if not lengths.any():
                continue
            own = askers.take(np.repeat(np.arange(start, start + len(dots)), lengths))
            found = others.take(places[start : start + step][dots > 0])
            ranked = {"rank": positions(lengths).astype(np.int32) + 1, "score": dots[dots > 0] / self.unit**2}
            yield from finish(
                BEST.batch(columns_of(own) | ranked | {"other": found["name"], "other_group": found["group"]})
            )


def _vectors(rows: pa.RecordBatch) -> Vectors:
    offsets, features = items_of(rows["features"], np.int64)
    weights = items_of(rows["weights"], np.int16)[1]
    return Vectors(numbers(rows["key"]), numbers(rows["group"]), offsets, features, weights)


def _index(longest_list: int, inbox: Inbox) -> Outbox:
    received = inbox[ROWS]
    for start in range(0, len(received), MOST_BLOCK_ROWS):
        rows = received[start : start + MOST_BLOCK_ROWS]
        columns = Block.of(_vectors(rows), longest_list)._asdict() | {"names": rows["name"]}
        yield from _BLOCKS.to(0, {name: lists(np.array([0, len(column)]), column) for name, column in columns.items()})
