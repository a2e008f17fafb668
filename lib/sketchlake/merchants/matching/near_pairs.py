"""Finds the candidates among records that are within each other's reach. See `recall`.

A record is sent to every part that has an area within its reach, but it is *own* only in its home part. A pair is found
only in the home of its owner, which is the record with the longer reach. So no pair is found twice.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, numbers
from sketchlake.arrays.processor import inlined, kernel, ones, trailing_zeros
from sketchlake.engine.channels import taken
from sketchlake.geo import cover, geohash, sphere
from sketchlake.merchants.matching.blocks import IS_HOST, SIGNATURES, overlap
from sketchlake.merchants.parsing.parser import degrees

NEIGHBOURS = {
    "key": pa.int64(),
    "side": pa.int8(),
    "fresh": pa.bool_(),
    "fields": pa.int8(),
    "sound": pa.int32(),
    "lat": pa.float64(),
    "lon": pa.float64(),
    "reach": pa.int16(),
    **dict.fromkeys(SIGNATURES[:4], pa.int64()),
}

_NEXT_DOOR = sphere.chord(100) ** 2
_ON_ITS_GROUNDS = sphere.chord(200) ** 2  # the greatest distance of a part from its host
_LEAST_BRAND, _LEAST_NAME = 0.3, 0.4  # the overlap of two signatures
_PAIRS_AT_ONCE = 1 << 20
_RUN = 32  # records that are tested together, without a branch


class _Columns(NamedTuple):
    """What the search reads of the records. Each array ends with _RUN zeros, so that a whole run can always be read."""

    x: Array
    y: Array
    z: Array
    brand_1: Array
    brand_2: Array
    name_1: Array
    name_2: Array
    key: Array
    side: Array
    fields: Array
    sound: Array
    reach: Array

    def take(self, rows: Array) -> "_Columns":
        padded = np.append(rows, np.full(_RUN, -1))
        return _Columns(*(values[padded] for values in self))


class _Rank(NamedTuple):
    reach: int
    key: int


@inlined
def is_owner(a: Any, b: Any) -> bool:
    """Whether `a` owns the pair. The key decides between equal reaches."""
    return (a.reach > b.reach) | ((a.reach == b.reach) & (a.key > b.key))


def in_geohash_order(neighbours: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
    """The records and their geohash codes."""
    codes = geohash.encode(*degrees(neighbours))
    order = np.argsort(codes)
    return taken(neighbours, order), codes[order]


def near_pairs(neighbours: pa.RecordBatch, codes: Array) -> Array:
    """Two rows of row numbers. The records are NEIGHBOURS with the column `is_own`, in geohash order."""
    lat, lon = degrees(neighbours)
    stored = (numbers(neighbours[name].fill_null(0)) for name in _Columns._fields[3:])  # Table format 1 has no `sound`.
    records = _Columns(*(np.append(values, [0] * _RUN) for values in (*sphere.vectors(lat, lon).T, *stored)))
    is_fresh = as_mask(neighbours["fresh"])
    is_own = as_mask(neighbours["is_own"])
    found = [np.empty((2, 0), np.int32)]
    out = np.empty((2, _PAIRS_AT_ONCE + len(neighbours)), np.int32)
    # Only fresh records seek. Each first finds the owners of its pairs, and then the other pairs that it owns itself.
    for is_seeker, is_target, target_owns in ((is_fresh, is_own, True), (is_fresh & is_own, ~is_fresh, False)):
        seekers = np.flatnonzero(is_seeker)
        targets = np.flatnonzero(is_target)
        if not (len(seekers) and len(targets)):
            continue
        cells = cover.box_cells(lat[seekers], lon[seekers], records.reach[seekers])
        searches = seekers[cells.owner], *_places_in_cells(codes[targets], cells)
        target_columns = records.take(targets)
        at = 0
        while at < len(cells.owner):
            at, count = _search(at, *searches, records, target_columns, target_owns, out)
            found.append(np.stack([out[0, :count], targets[out[1, :count]]], dtype=np.int32))
    return np.concatenate(found, axis=1)


def _places_in_cells(codes: Array, cells: cover.Cells) -> tuple[Array, Array]:
    """Where each cell starts and ends among the sorted codes. Many seekers share a cell, so each is searched once."""
    ids, firsts = dense_ids((cells.column << geohash.LEVELS | cells.row) | 1 << geohash.LEVELS + cells.level)
    distinct = cells.where(firsts).ranges()
    return codes.searchsorted(distinct.low)[ids], codes.searchsorted(distinct.high)[ids]


@kernel
def _search(
    at: int,
    seekers: Array,
    firsts: Array,
    ends: Array,
    records: _Columns,
    targets: _Columns,
    target_owns: bool,
    out: Array,
) -> tuple[int, int]:
    """Compares each seeker with its targets until `out` is full. Returns the next place and a count of pairs."""
    count = 0
    while at < len(seekers) and count < _PAIRS_AT_ONCE:
        row = uint64(seekers[at])
        for first in range(firsts[at], ends[at], _RUN):
            passing = _within_reach(records, row, targets, first) & (1 << min(ends[at] - first, _RUN)) - 1
            if passing:
                passing &= _may_be_alike(records, row, targets, first, target_owns)
            while passing:
                target = uint64(first + trailing_zeros(passing))
                passing &= passing - 1
                out[0, count] = row
                out[1, count] = target
                count += _is_candidate(records, row, targets, target)
        at += 1
    return at, count


@inlined
def _square(a: _Columns, i: int, b: _Columns, j: int) -> float:
    return (b.x[j] - a.x[i]) ** 2 + (b.y[j] - a.y[i]) ** 2 + (b.z[j] - a.z[i]) ** 2


@inlined
def _square_of_reach(a: _Columns, i: int) -> float:
    return (a.reach[i] / sphere.EARTH_RADIUS) ** 2


@inlined
def _within_reach(a: _Columns, i: int, b: _Columns, first: int) -> int:
    """A bit for each record in a run."""
    limit = _square_of_reach(a, i)
    bits = 0
    for place in range(_RUN):
        bits |= int64(_square(a, i, b, uint64(first) + uint64(place)) <= limit) << place
    return bits


@inlined
def _may_be_alike(a: _Columns, i: int, b: _Columns, first: int, b_owns: bool) -> int:
    """A bit for each record in a run. This quick test passes every pair that `_is_candidate` accepts."""
    bits = 0
    for place in range(_RUN):
        j = uint64(first) + uint64(place)
        passes = _may_overlap(a.brand_1[i], b.brand_1[j], a.brand_2[i], b.brand_2[j], _LEAST_BRAND)
        passes |= _may_overlap(a.name_1[i], b.name_1[j], a.name_2[i], b.name_2[j], _LEAST_NAME)
        passes |= a.sound[i] == b.sound[j]
        passes &= (a.side[i] == 0) | (a.side[i] != b.side[j])
        passes |= (a.fields[i] | b.fields[j]) & IS_HOST != 0
        passes &= is_owner(_Rank(b.reach[j], b.key[j]), _Rank(a.reach[i], a.key[i])) == b_owns
        bits |= int64(passes) << place
    return bits


@inlined
def _may_overlap(a: int, b: int, more_a: int, more_b: int, least: float) -> bool:
    """True if `overlap` is at least this share. It needs no division."""
    fewer = min(ones(a) + ones(more_a), ones(b) + ones(more_b))
    return 256 * (ones(a & b) + ones(more_a & more_b)) >= int(256 * least) * fewer


@inlined
def _is_candidate(a: _Columns, i: int, b: _Columns, j: int) -> bool:
    square = _square(a, i, b, j)
    brand = overlap(a.brand_1[i], b.brand_1[j], a.brand_2[i], b.brand_2[j])
    name = overlap(a.name_1[i], b.name_1[j], a.name_2[i], b.name_2[j])
    if_next_door = (brand >= _LEAST_BRAND) | (name >= _LEAST_NAME) | (a.sound[i] == b.sound[j])
    is_alike = if_next_door if square <= _NEXT_DOOR else (brand + name >= 0.95) | (name >= 0.7)
    may_match = (a.side[i] == 0) | (a.side[i] != b.side[j])
    may_be_part = (square <= _ON_ITS_GROUNDS) & ((a.fields[i] | b.fields[j]) & IS_HOST != 0)
    return (is_alike & may_match | may_be_part) & (square <= _square_of_reach(b, j))
