"""A search tree over places that are sorted by geohash.

Each node is a run of consecutive places in one geohash cell, and has a ball that contains them. A node with many places
has two children, one for each half of its cell. A search skips every node whose ball is out of reach.

The nodes are stored in depth-first order. So a search needs no stack: it goes to the next node, or jumps past the
descendants of the current one.
"""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled

_LEAF_PLACES = 32
ROUNDING = 1e-9  # It is added to a bound, so that a rounding error never skips anything.


class PlaceTree(NamedTuple):
    places: Array  # unit vectors
    starts: Array  # for each node, its first place
    ends: Array  # for each node, the first place after it
    jumps: Array  # for each node, the first node after its descendants. For a leaf, that is the next node.
    balls: Array  # for each node, the three coordinates of a centre, and a radius


def place_tree(places: Array, codes: Array) -> PlaceTree:
    """`codes` are the sorted geohash codes of the places."""
    starts, ends = _split(codes)
    jumps = starts.searchsorted(ends)
    boxes = _boxes(places, starts, ends, jumps)
    low, high = boxes[:, :3], boxes[:, 3:]
    radii = np.linalg.norm(high - low, axis=1) / 2 + ROUNDING
    return PlaceTree(places, starts, ends, jumps, np.column_stack([(low + high) / 2, radii]))


@compiled
def _split(codes: Array) -> tuple[Array, Array]:
    starts = np.empty(2 * len(codes), np.int64)
    ends = np.empty(2 * len(codes), np.int64)
    count = 0
    waiting = [(0, len(codes))]
    while waiting:
        start, end = waiting.pop()
        starts[count] = start
        ends[count] = end
        count += 1
        if end - start > _LEAF_PLACES and codes[start] != codes[end - 1]:
            # The highest bit in which the codes differ is 0 in the first half of the cell, and 1 in the second.
            bit = 0
            while (codes[start] ^ codes[end - 1]) >> bit > 1:
                bit += 1
            middle = start + np.searchsorted(codes[start:end], codes[end - 1] >> bit << bit)
            waiting.append((middle, end))
            waiting.append((start, middle))
    return starts[:count], ends[:count]


@compiled
def _boxes(places: Array, starts: Array, ends: Array, jumps: Array) -> Array:
    """For each node, the least and then the greatest of each coordinate."""
    boxes = np.empty((len(starts), 6))
    for node in range(len(starts) - 1, -1, -1):
        for axis in range(3):
            if jumps[node] == node + 1:
                low = high = places[starts[node], axis]
                for place in range(starts[node], ends[node]):
                    low = min(low, places[place, axis])
                    high = max(high, places[place, axis])
            else:
                second_child = jumps[node + 1]
                low = min(boxes[node + 1, axis], boxes[second_child, axis])
                high = max(boxes[node + 1, 3 + axis], boxes[second_child, 3 + axis])
            boxes[node, axis] = low
            boxes[node, 3 + axis] = high
    return boxes
