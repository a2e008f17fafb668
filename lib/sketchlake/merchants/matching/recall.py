"""The pairs worth scoring: records in one block or in each other's reach, that may be one or hold each other."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, group, numbers, owners, unlist
from sketchlake.arrays.processor import compiled, kernel, ones
from sketchlake.geo import cover, geohash, sphere
from sketchlake.merchants.matching.blocks import (
    BY_ADDRESS,
    BY_GEOHASH,
    BY_PHONE,
    BY_TOKENS,
    HAS_ADDRESS,
    IS_HOST,
    ROUTE_MASK,
    SIGNATURES,
)
from sketchlake.merchants.parsing.parser import degrees

# `side` is equal and not 0 for records that cannot be one: those of a source that is `unique`.
# A pair needs a `fresh` record, which in a full run all are.
# `home` is the part where a record's pairs are scored, inverted if it has no coordinates and so yields to the other's.
_COMMON = {"key": pa.int64(), "side": pa.int8(), "fresh": pa.bool_(), "home": pa.int32()}
_COMMON |= {"fields": pa.int8(), "sound": pa.int32()}
NEIGHBOURS = _COMMON | {"lat": pa.float64(), "lon": pa.float64(), "reach": pa.int16()}
NEIGHBOURS |= dict.fromkeys(SIGNATURES[:4], pa.int64())
MEMBERS = _COMMON | {"block": pa.int64(), "lat": pa.float32(), "lon": pa.float32()}
MEMBERS |= dict.fromkeys(("brand", "name", "address"), pa.int64())

_NEXT_DOOR, _ON_ITS_GROUNDS, _SAME_TOWN = (sphere.chord(metres) ** 2 for metres in (100, 200, 2500))
# What the compiled loops read of a row, side by side in memory.
_MEMBER = np.dtype([(name, np.int64) for name in ("brand", "name", "address", "block", "side", "fields", "sound")])
_NEIGHBOUR = np.dtype([(name, np.int64) for name in (*SIGNATURES[:4], "side", "reach", "key", "fields", "sound")])
_PAIRS_AT_ONCE = 1 << 20


class Candidates(NamedTuple):
    """Keys, of which `a` is the lesser."""

    a: Array
    b: Array
    routes: Array
    hosts: Array

    @classmethod
    def of(cls, rows: pa.RecordBatch, one: Array, other: Array, routes: Array) -> "Candidates":
        keys, homes = numbers(rows["key"]), numbers(rows["home"], np.int32)
        is_in_order, is_pair = keys[one] < keys[other], keys[one] != keys[other]
        a, b = np.where(is_in_order, one, other)[is_pair], np.where(is_in_order, other, one)[is_pair]
        hosts = np.where(homes[a] >= 0, homes[a], np.where(homes[b] >= 0, homes[b], ~homes[a]))
        return cls(keys[a], keys[b], routes[is_pair].astype(np.int8), hosts)

    def where(self, wanted: Array) -> "Candidates":
        return Candidates(*(values[wanted] for values in self))

    @classmethod
    def united(cls, parts: "list[Candidates]") -> "Candidates":
        """Each pair once, with all its routes."""
        a, b, routes, hosts = map(np.concatenate, zip(np.empty((4, 0), np.int8), *parts, strict=True))
        a, b = a.astype(np.int64), b.astype(np.int64)
        pairs, firsts = dense_ids(pair_keys(a, b))
        united = np.zeros(len(firsts), np.int8)
        np.bitwise_or.at(united, pairs, routes)
        return cls(a[firsts], b[firsts], united, hosts[firsts])


def pair_keys(a: Array, b: Array) -> Array:
    """The same in either order."""
    return np.minimum(a, b) * 0x2545F4914F6CDD1D + np.maximum(a, b)


def members(records: pa.RecordBatch, wanted: Array | None = None) -> pa.RecordBatch:
    """MEMBERS: a row for each wanted block of each record. A shared block says much, so signatures are halved."""
    offsets, blocks = unlist(records["blocks"])
    columns = {name: records[name] for name in _COMMON} | {"address": records["address_1"]}
    columns |= {name: records[name].cast(pa.float32(), safe=False) for name in ("lat", "lon")}
    columns |= {name: numbers(records[f"{name}_1"]) | numbers(records[f"{name}_2"]) for name in ("brand", "name")}
    rows, blocks = (each if wanted is None else each[wanted] for each in (owners(offsets), blocks))
    return pa.record_batch(columns).take(rows).append_column("block", pa.array(blocks))


def block_sizes(rows: pa.RecordBatch) -> tuple[Array, Array]:
    """With a member of each."""
    blocks, firsts = dense_ids(numbers(rows["block"]) & ~ROUTE_MASK)
    return np.bincount(blocks), firsts


def _packed(rows: pa.RecordBatch, kind: np.dtype) -> Array:
    """The first format has no `sound`."""
    return np.stack([numbers(rows[name].fill_null(0)) for name in kind.names or ()], axis=1).view(kind)[:, 0]


def in_blocks(rows: pa.RecordBatch) -> Iterator[Candidates]:
    """Among MEMBERS, which must hold whole blocks."""
    blocks, firsts = dense_ids(numbers(rows["block"]) & ~ROUTE_MASK)
    is_wanted = (np.bincount(blocks) > 1) & (np.bincount(blocks, as_mask(rows["fresh"])) > 0)
    wanted = np.flatnonzero(is_wanted[blocks])
    order, offsets = group(blocks[wanted], len(firsts))
    rows, ends = rows.take(wanted[order]), np.repeat(offsets[1:], np.diff(offsets))
    bits = _packed(rows, _MEMBER)
    points, fresh = sphere.vectors(*degrees(rows)), as_mask(rows["fresh"])
    at, out = 0, np.empty((3, _PAIRS_AT_ONCE + len(rows)), np.int32)
    while at < len(rows):
        at, count = _in_blocks(at, ends, bits, points, fresh, out)
        yield Candidates.of(rows, *out[:, :count])


@kernel
def _overlap(a: int, b: int, more_a: int, more_b: int) -> float:
    """The share of the smaller signature that the other has too."""
    least = min(ones(a) + ones(more_a), ones(b) + ones(more_b))
    return (ones(a & b) + ones(more_a & more_b)) / max(least, 1)


def overlaps(a: Array, b: Array) -> Array:
    """The same for signatures that are a row each."""
    in_a, in_b, in_both = (np.bitwise_count(each.view(np.uint64)).sum(1) for each in (a, b, a & b))
    return in_both / np.maximum(np.minimum(in_a, in_b), 1)


@kernel
def _square(points: Array, a: int, b: int) -> float:
    return (points[a, 0] - points[b, 0]) ** 2 + (points[a, 1] - points[b, 1]) ** 2 + (points[a, 2] - points[b, 2]) ** 2


@compiled(error_model="numpy")
def _in_blocks(at: int, ends: Array, bits: Array, points: Array, fresh: Array, out: Array) -> tuple[int, int]:
    count = 0
    while at < len(ends) and count < _PAIRS_AT_ONCE:
        for other in range(at + 1, ends[at]):
            a, b = bits[at], bits[other]
            routes = a.block & b.block & ROUTE_MASK
            may_hold = routes & BY_ADDRESS and (a.fields | b.fields) & IS_HOST
            if (a.side and a.side == b.side and not may_hold) or not (fresh[at] or fresh[other]):
                continue
            square = _square(points, at, other)
            brand, name = _overlap(a.brand, b.brand, 0, 0), _overlap(a.name, b.name, 0, 0)
            if routes & BY_PHONE or (may_hold and not square > _SAME_TOWN):
                is_possible = True
            elif routes & BY_ADDRESS:
                is_possible = brand >= 0.4 or name >= 0.5 or a.sound == b.sound
            elif square <= _SAME_TOWN:
                is_possible = brand >= 0.5 and name >= 0.5
            elif a.fields & b.fields & HAS_ADDRESS:  # coordinates are missing or wrong
                address = _overlap(a.address, b.address, 0, 0)
                is_possible = brand >= 0.6 and address >= (0.4 if name >= 0.9 and np.isnan(square) else 0.6)
            else:
                is_possible = np.isnan(square) and brand >= 0.7 and name >= 0.8
            if is_possible:
                out[0, count], out[1, count], out[2, count] = at, other, routes or BY_TOKENS
                count += 1
        at += 1
    return at, count


def in_reach(rows: pa.RecordBatch, is_own: Array) -> Iterator[Candidates]:
    """Among NEIGHBOURS. A pair is found where its record with the longer reach, or the greater key, is own."""
    codes = geohash.encode(*degrees(rows))
    order = np.argsort(codes)
    rows, codes, is_own = rows.take(order), codes[order], is_own[order]
    (lat, lon), fresh = degrees(rows), as_mask(rows["fresh"])
    bits = _packed(rows, _NEIGHBOUR)
    points, out = sphere.vectors(lat, lon), np.empty((2, _PAIRS_AT_ONCE + len(rows)), np.int32)
    for looks, is_sought in ((np.flatnonzero(fresh), is_own), (np.flatnonzero(~fresh), is_own & fresh)):
        sought = np.flatnonzero(is_sought)
        cells = cover.box_cells(lat[looks], lon[looks], bits["reach"][looks]).ranges()
        runs = looks[cells.owner], codes[sought].searchsorted(cells.low), codes[sought].searchsorted(cells.high)
        targets, at = (np.ascontiguousarray(points[sought].T), bits[sought]), 0
        while at < len(cells.owner):
            at, count = _in_reach(at, *runs, points, bits, *targets, out)
            yield Candidates.of(rows, out[0, :count], sought[out[1, :count]], np.full(count, BY_GEOHASH))


@compiled(error_model="numpy")
def _in_reach(
    at: int,
    looks: Array,
    firsts: Array,
    ends: Array,
    points: Array,
    bits: Array,
    spots: Array,
    others: Array,
    out: Array,
) -> tuple[int, int]:
    count, near, squares = 0, np.empty(len(others) + 1, np.uint32), np.empty(len(others) + 1)
    while at < len(looks) and count < _PAIRS_AT_ONCE:
        row, found = looks[at], np.uint64(0)
        a, x, y, z = bits[row], points[row, 0], points[row, 1], points[row, 2]
        limit = (a.reach / sphere.EARTH_RADIUS) ** 2
        for other in range(np.uint64(firsts[at]), np.uint64(ends[at])):  # without a branch, as most are too far
            square = (spots[0, other] - x) ** 2 + (spots[1, other] - y) ** 2 + (spots[2, other] - z) ** 2
            near[found], squares[found] = other, square
            found += np.uint64(square <= limit)
        for place in range(found):
            other = near[place]
            b = others[other]
            brand = _overlap(a.brand_1, b.brand_1, a.brand_2, b.brand_2)
            name = _overlap(a.name_1, b.name_1, a.name_2, b.name_2)
            if squares[place] <= _NEXT_DOOR:
                is_possible = brand >= 0.3 or name >= 0.4 or a.sound == b.sound
            else:
                is_possible = brand + name >= 0.95 or name >= 0.7
            is_possible &= not (a.side and a.side == b.side)
            is_possible |= squares[place] <= _ON_ITS_GROUNDS and (a.fields | b.fields) & IS_HOST > 0
            if is_possible and (b.reach > a.reach or (b.reach == a.reach and b.key > a.key)):
                out[0, count], out[1, count] = row, other
                count += 1
        at += 1
    return at, count


def candidates(records: pa.RecordBatch, sides: Array) -> Candidates:
    """By every route, among described records that one process holds."""
    records = records.append_column("side", pa.array(sides)).append_column(
        "home", pa.array(np.zeros(len(sides), np.int32))
    )
    located = records.select(list(NEIGHBOURS)).filter(numbers(records["reach"]) > 0)
    return Candidates.united([*in_blocks(members(records)), *in_reach(located, np.ones(len(located), bool))])
