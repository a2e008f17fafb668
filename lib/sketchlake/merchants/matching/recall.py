"""Finds the candidates, which are the pairs of records that are worth scoring.

A pair is a candidate if its records share a block (`block_pairs`) or are near each other (`near_pairs`), and if their
signatures say that they may be one place, or a place and its part. Both searches use three more columns:

- `side` is equal and not 0 for records that cannot match, because their source is `unique`.
- `fresh` marks a record that is new or changed. Each pair needs one. In a full run all records are fresh.
- `home` is the part of the job in which the record's pairs are scored.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, group, numbers
from sketchlake.arrays.processor import compiled
from sketchlake.merchants.batches import changed
from sketchlake.merchants.matching.block_pairs import Blocks, members
from sketchlake.merchants.matching.blocks import BY_GEOHASH
from sketchlake.merchants.matching.near_pairs import NEIGHBOURS, in_geohash_order, near_pairs


class Candidates(NamedTuple):
    """Pairs of records. `a` is the record with the lesser key."""

    a: Array
    b: Array
    routes: Array

    def where(self, wanted: Array) -> "Candidates":
        return Candidates(*(values[wanted] for values in self))


def pair_keys(a: Array, b: Array) -> Array:
    """A hash of each pair, which is the same in either order."""
    return np.minimum(a, b) * 0x2545F4914F6CDD1D + np.maximum(a, b)


def candidates(records: pa.RecordBatch, sides: Array) -> Candidates:
    """The keys of all candidates among described records that one process holds."""
    records = changed(records, side=sides, home=np.int32(0))
    found = [np.empty((3, 0), np.int64), *(run[:3] for run in Blocks(next(members(records))).pairs())]
    located = records.select(list(NEIGHBOURS)).filter(numbers(records["reach"]) > 0)
    keys, pairs = with_near_pairs(Candidates(*np.concatenate(found, axis=1)), changed(located, is_own=True))
    return Candidates(keys[pairs.a], keys[pairs.b], pairs.routes)


def with_near_pairs(in_blocks: Candidates, neighbours: pa.RecordBatch) -> tuple[Array, Candidates]:
    """Adds the pairs among NEIGHBOURS to pairs of keys, so that each pair comes once with all its routes.

    Returns the keys of the records that are in any pair, and the pairs as places among those keys. Both follow the
    geohash order, so that the records that are scored one after another are close in memory.
    """
    neighbours, codes = in_geohash_order(neighbours)
    near = near_pairs(neighbours, codes)
    keys = np.concatenate([numbers(neighbours["key"]), in_blocks.a, in_blocks.b])
    rows, firsts = dense_ids(keys)
    a, b = np.concatenate([rows[near], rows[len(neighbours) :].reshape(2, -1)], axis=1)
    routes = np.append(np.full(near.shape[1], BY_GEOHASH, np.int8), in_blocks.routes.astype(np.int8))
    return _united(keys[firsts], np.maximum(a, b), routes, *group(np.minimum(a, b), len(firsts)))


@compiled
def _united(keys: Array, later_rows: Array, routes: Array, order: Array, offsets: Array) -> tuple[Array, Candidates]:
    """Merges repeated pairs, and combines their routes. `order` and `offsets` group the pairs by their earlier row."""
    a = np.empty(len(order), np.int32)
    b = np.empty(len(order), np.int32)
    all_routes = np.zeros(len(order), np.int8)
    last_pair = np.full(len(keys), -1, np.int32)  # for each row, the last pair in which it was the later row
    is_paired = np.zeros(len(keys), np.bool_)
    count = 0
    for row in range(len(keys)):
        first = count
        for place in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            pair = uint64(order[place])
            other = uint64(later_rows[pair])
            if last_pair[other] < first:
                last_pair[other] = count
                a[count], b[count] = row, other
                is_paired[row] = is_paired[other] = True
                count += 1
            all_routes[uint64(last_pair[other])] |= routes[pair]
    places = np.cumsum(is_paired) - 1
    for pair in range(count):
        one = uint64(a[pair])
        another = uint64(b[pair])
        is_in_order = keys[one] < keys[another]
        a[pair] = places[one if is_in_order else another]
        b[pair] = places[another if is_in_order else one]
    return keys[is_paired], Candidates(a[:count], b[:count], all_routes[:count])
