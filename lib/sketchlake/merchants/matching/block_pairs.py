"""Finds the candidates among records that share a block. See `recall`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numba import uint64

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, group, numbers, owners, part_of, scramble, unlist
from sketchlake.arrays.processor import compiled, inlined, prefetch
from sketchlake.geo import sphere
from sketchlake.merchants.matching.blocks import (
    BY_ADDRESS,
    BY_PHONE,
    BY_TOKENS,
    HAS_ADDRESS,
    IS_HOST,
    ROUTE_MASK,
    overlap,
)
from sketchlake.merchants.matching.near_pairs import is_owner
from sketchlake.merchants.parsing.parser import degrees
from sketchlake.similarity.bloom_filter import BloomFilter

# One record in one block. It fills one line of the processor's cache, so it is copied in one step.
MEMBER = np.dtype(
    [
        *((name, np.int64) for name in ("block", "key", "brand", "name", "address")),
        ("lat", np.float32),
        ("lon", np.float32),
        ("sound", np.int32),
        ("home", np.int32),
        ("reach", np.int16),
        ("side", np.int8),
        ("fields", np.int8),
        ("fresh", np.bool_),
    ],
    align=True,
)

_SAME_TOWN = sphere.chord(2500) ** 2
_PAIRS_AT_ONCE = 1 << 19
_READ_AHEAD = 16


def block_hashes(blocks: Array) -> Array:
    """A hash of each block that does not depend on its routes."""
    return scramble(blocks & ~ROUTE_MASK)


def members(records: pa.RecordBatch, parts: int = 1, wanted: BloomFilter | None = None) -> Iterator[Array]:
    """For each part, a MEMBER for each of the records' wanted blocks that belong to that part."""
    offsets, blocks = unlist(records["blocks"])
    rows = owners(offsets)
    hashes = block_hashes(blocks)
    if wanted:
        places = np.flatnonzero(wanted.passes(hashes))
        rows = rows[places]
        blocks = blocks[places]
        hashes = hashes[places]
    order, starts = group(part_of(hashes, parts), parts)
    each_record = _as_members(records)
    return (_in_blocks(each_record, rows, numbers(blocks), own) for own in np.split(order, starts[1:-1]))


@compiled
def _in_blocks(records: Array, rows: Array, blocks: Array, places: Array) -> Array:
    found = np.empty(len(places), records.dtype)
    for at, place in enumerate(places):
        found[at] = records[uint64(rows[uint64(place)])]
        found[at].block = blocks[uint64(place)]
    return found


def _as_members(records: pa.RecordBatch) -> Array:
    found = np.zeros(len(records), MEMBER)
    for name in ("key", "sound", "home", "reach", "side", "fields"):
        found[name] = records[name].fill_null(0)  # the first table format has no `sound`
    found["fresh"] = as_mask(records["fresh"])
    found["lat"], found["lon"] = degrees(records)
    found["address"] = records["address_1"]
    for name in ("brand", "name"):  # A shared block is good evidence, so signatures of half the size are enough.
        found[name] = numbers(records[f"{name}_1"]) | numbers(records[f"{name}_2"])
    return found


class Blocks:
    """Members, grouped by their block. They must include all the members of each block."""

    def __init__(self, members: Array) -> None:
        self._members = members.view()
        self._members.flags.writeable = False  # Numba would compile the search again for a writable array.
        blocks, self._firsts = dense_ids(members["block"] & ~ROUTE_MASK)
        self._order, self._offsets = group(blocks, len(self._firsts))
        self.sizes = np.diff(self._offsets)

    def examples(self, blocks: Array) -> Array:
        """A member of each of these blocks."""
        return self._members[self._firsts[blocks]]

    def pairs(self) -> Iterator[Array]:
        """Yields the candidates in batches. A batch has four rows: the smaller key, the larger key, routes and home."""
        largest = self.sizes.max(initial=0)
        at = 0
        while at < len(self._order):
            out = np.empty((4, _PAIRS_AT_ONCE + largest), np.int64)
            at, count = _search(self._members, self._order, self._offsets, at, largest, out)
            yield out[:, :count]


@compiled(error_model="numpy")
def _search(members: Array, order: Array, offsets: Array, at: int, largest: int, out: Array) -> tuple[int, int]:
    """Continues from position `at` of `order` until `out` is full. Returns the next position and the count of pairs."""
    own = np.empty(largest, members.dtype)
    points = np.zeros((largest, 3))
    count = 0
    for block in range(np.searchsorted(offsets, at, "right") - 1, len(offsets) - 1):
        first = offsets[block]
        size = offsets[block + 1] - first
        has_fresh = needs_distances = False
        for place in range(size):
            prefetch(members, order[min(first + place + _READ_AHEAD, len(order) - 1)])
            own[place] = members[uint64(order[first + place])]
            has_fresh |= own[place].fresh
            needs_distances |= (own[place].block & (BY_PHONE | BY_ADDRESS) == 0) | (own[place].fields & IS_HOST != 0)
        if size == 1 or not has_fresh:
            continue
        for place in range(size if needs_distances else 0):
            points[place, 0], points[place, 1], points[place, 2] = _unit_vector(own[place].lat, own[place].lon)
        for place in range(max(at - first, 0), size):
            if count >= _PAIRS_AT_ONCE:
                return first + place, count
            for other in range(place + 1, size):
                a, b = own[uint64(place)], own[uint64(other)]
                square = 0.0
                for axis in range(3):
                    square += (points[uint64(place), axis] - points[uint64(other), axis]) ** 2
                if _is_candidate(a, b, square):
                    out[0, count] = min(a.key, b.key)
                    out[1, count] = max(a.key, b.key)
                    out[2, count] = a.block & b.block & ROUTE_MASK or BY_TOKENS
                    out[3, count] = a.home if is_owner(a, b) else b.home
                    count += 1
    return len(order), count


@inlined
def _unit_vector(lat_degrees: float, lon_degrees: float) -> tuple[float, float, float]:
    lat, lon = np.radians(np.float64(lat_degrees)), np.radians(np.float64(lon_degrees))
    return np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)


@inlined
def _is_candidate(a: Any, b: Any, square: float) -> bool:
    """`square` is the squared distance of the two unit vectors, or NaN."""
    routes = a.block & b.block & ROUTE_MASK
    may_be_part = (routes & BY_ADDRESS != 0) & ((a.fields | b.fields) & IS_HOST != 0)
    brand = overlap(a.brand, b.brand, 0, 0)
    name = overlap(a.name, b.name, 0, 0)
    # Conditions are joined with & and |, because the processor cannot predict a branch on any of them.
    if routes & BY_PHONE or (may_be_part and not square > _SAME_TOWN):
        is_alike = True
    elif routes & BY_ADDRESS:
        is_alike = (brand >= 0.4) | (name >= 0.5) | (a.sound == b.sound)
    else:
        is_unlocated = np.isnan(square)
        least_address = 0.4 if (name >= 0.9) & is_unlocated else 0.6
        by_address = (brand >= 0.6) & (overlap(a.address, b.address, 0, 0) >= least_address)
        by_name_alone = is_unlocated & (brand >= 0.7) & (name >= 0.8)
        # The coordinates may be wrong, so distant records can still be candidates.
        if_not_near = by_address if a.fields & b.fields & HAS_ADDRESS else by_name_alone
        is_alike = (brand >= 0.5) & (name >= 0.5) if square <= _SAME_TOWN else if_not_near
    may_match = (a.side == 0) | (a.side != b.side)
    return is_alike & (may_match | may_be_part) & (a.fresh | b.fresh) & (a.key != b.key)
