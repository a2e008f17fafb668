"""Joins matching pairs into merchants, with the best pair first.

If A matches B and B matches C, the three become one merchant only if A and C are similar too.
"""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import group
from sketchlake.arrays.processor import compiled, inlined
from sketchlake.merchants.matching.blocks import HAS_ADDRESS, HAS_POINT

MOST_RECORDS = 200  # The scores alone never put more records in one merchant.
JOINED, TAKEN, CONFLICT, UNBOUND = range(4)


class Links(NamedTuple):
    """Pairs of rows, stored as an adjacency list."""

    offsets: Array
    others: Array

    @classmethod
    def of(cls, a: Array, b: Array, rows: int) -> "Links":
        order, offsets = group(np.concatenate([a, b]), rows)
        return cls(offsets, np.concatenate([b, a])[order].astype(np.int64))


class _Groups(NamedTuple):
    roots: Array  # for each row, the row that represents its group
    rings: Array  # the next row of the same group, as a circular list
    sizes: Array


@compiled
def _singles(rows: int) -> _Groups:
    return _Groups(np.arange(rows), np.arange(rows), np.ones(rows, np.int64))


@inlined
def _unite(groups: _Groups, a: int, b: int) -> None:
    roots, rings, sizes = groups
    large, small = (roots[a], roots[b]) if sizes[roots[a]] >= sizes[roots[b]] else (roots[b], roots[a])
    if large != small:
        row = small
        for _ in range(sizes[small]):
            roots[row] = large
            row = rings[row]
        rings[large], rings[small] = rings[small], rings[large]
        sizes[large] += sizes[small]


@inlined
def _links_between(groups: _Groups, links: Links, a: int, b: int, fields: Array) -> tuple[int, int]:
    """Counts the pairs between two groups whose rows share one of the `fields`. Returns (linked pairs, all pairs)."""
    linked = comparable = 0
    row = a
    for _ in range(groups.sizes[groups.roots[a]]):
        for place in range(links.offsets[row], links.offsets[row + 1]):
            other = links.others[place]
            linked += groups.roots[other] == groups.roots[b] and fields[row] & fields[other] != 0
        other = b
        for _ in range(groups.sizes[groups.roots[b]]):
            comparable = comparable + (fields[row] & fields[other] != 0)
            other = groups.rings[other]
        row = groups.rings[row]
    return linked, comparable


@compiled
def group_records(
    a: Array, b: Array, is_held: Array, fields: Array, unique_bits: Array, bound_to: Array, apart: Links, alike: Links
) -> tuple[Array, Array]:
    """Returns the representative row of each row's group, and the outcome of each pair. The best pair comes first.

    A pair joins two groups if three conditions are met. No `unique` source is in both groups. No person has kept the
    groups `apart`. All their records that can be compared are `alike`.

    A person's bind joins groups whatever the scores are. So the third condition is tested on the groups that the scores
    alone have made. It is not tested for a pair that `is_held` together after a shop has moved.
    """
    rows = len(fields)
    scored = _singles(rows)
    whole = _singles(rows)
    bits = unique_bits.copy()
    places = fields & (HAS_POINT | HAS_ADDRESS)
    anything = np.ones(rows, np.int64)
    for row in range(rows):
        both = bits[whole.roots[row]] | bits[whole.roots[bound_to[row]]]
        _unite(whole, row, bound_to[row])
        bits[whole.roots[row]] = both
    outcomes = np.full(len(a), JOINED, np.int8)
    for pair in range(len(a)):
        one = a[pair]
        other = b[pair]
        if scored.roots[one] == scored.roots[other]:
            continue
        if whole.roots[one] != whole.roots[other]:
            if len(apart.others) and _links_between(whole, apart, one, other, anything)[0]:
                outcomes[pair] = UNBOUND
            elif bits[whole.roots[one]] & bits[whole.roots[other]]:
                outcomes[pair] = TAKEN
        both = bits[whole.roots[one]] | bits[whole.roots[other]]
        if outcomes[pair] == JOINED and not is_held[pair]:
            is_too_large = scored.sizes[scored.roots[one]] + scored.sizes[scored.roots[other]] > MOST_RECORDS
            linked, comparable = (0, 1) if is_too_large else _links_between(scored, alike, one, other, places)
            if linked < comparable:
                outcomes[pair] = CONFLICT
                continue
            _unite(scored, one, other)
        if outcomes[pair] == JOINED:
            _unite(whole, one, other)
            bits[whole.roots[one]] = both
    return whole.roots, outcomes
