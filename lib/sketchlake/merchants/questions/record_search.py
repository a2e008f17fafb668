"""Finds the stored records that a new shop must be compared with: those in its blocks, and those within its reach.

The first search of a process scans `merchant_records`, and keeps nothing. Later searches use an index in
memory. The index takes several times as long to build as one scan takes, and about 180 bytes a record.
"""

import functools
import threading
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, Mask, whole
from sketchlake.arrays.keys import KeySet, numbers, unique, unlist
from sketchlake.arrays.processor import kernel
from sketchlake.arrays.threads import in_threads
from sketchlake.geo import cover, sphere
from sketchlake.merchants.matching import blocks
from sketchlake.merchants.parsing.parser import degrees
from sketchlake.warehouse.reader import Snapshot

_COLUMNS = ["key", "lat", "lon", *blocks.COLUMNS, "is_gone"]
_FEW_SHOPS = 10
_BUCKETS = 1024  # putting the blocks into buckets takes a fifth of the time of sorting them


class RecordSearch:
    def __init__(self, records: Snapshot) -> None:
        self._records = records
        self._has_scanned = False
        self._index: _Index | None = None
        self._index_lock = threading.Lock()

    @property
    def has_index(self) -> bool:
        return self._index is not None

    def near(self, shops: pa.RecordBatch) -> pa.RecordBatch:
        """The shops are described records. The result may also have a few other records."""
        if not self._has_scanned:
            self._has_scanned = True
            own_blocks = KeySet(unlist(shops["blocks"])[1], blocks.ROUTE_MASK)
            in_reach = functools.partial(_in_circles, *_located(shops))
            if len(shops) > _FEW_SHOPS:
                in_reach = functools.partial(_in_cells, *_cells(shops))
            test = functools.partial(_rows_near, own_blocks, in_reach)
            return self._records.find(["blocks", "lat", "lon"], test, _COLUMNS)
        with self._index_lock:
            self._index = self._index or _Index(whole(self._records.read(_COLUMNS)))
        return self._index.near(shops)


def _located(shops: pa.RecordBatch) -> tuple[Array, Array, Array]:
    """The latitude, longitude and reach of each shop that looks for neighbours."""
    reaches = numbers(shops["reach"])
    lat, lon = degrees(shops)
    return lat[reaches > 0], lon[reaches > 0], reaches[reaches > 0]


def _cells(shops: pa.RecordBatch) -> tuple[Array, Array]:
    """Ranges of geohashes that cover each shop's reach. They are sorted by their starts, and may overlap."""
    ranges = cover.box_cells(*_located(shops)).ranges()
    order = np.argsort(ranges.low)
    return ranges.low[order], ranges.high[order]


def _rows_near(own_blocks: KeySet, in_reach: Callable[[pa.RecordBatch], Mask], records: pa.RecordBatch) -> Array:
    is_near = in_reach(records)
    places = own_blocks.places_in(records["blocks"].flatten())
    offsets = np.asarray(records["blocks"].offsets)
    is_near[offsets.searchsorted(places + offsets[0], "right") - 1] = True
    return np.flatnonzero(is_near)


def _in_circles(shop_lats: Array, shop_lons: Array, reaches: Array, records: pa.RecordBatch) -> Mask:
    """This passes fewer records than `_in_cells`, but its time grows with the number of shops."""
    lat, lon = degrees(records)
    is_near = np.zeros(len(records), bool)
    for shop_lat, shop_lon, reach in zip(shop_lats, shop_lons, reaches, strict=True):
        metres = reach + 1  # so that rounding loses no record
        margin = np.degrees(metres / sphere.EARTH_RADIUS)
        in_band = np.flatnonzero((lat >= shop_lat - margin) & (lat <= shop_lat + margin))
        is_near[in_band] |= sphere.distance(lat[in_band], lon[in_band], shop_lat, shop_lon) <= metres
    return is_near


def _in_cells(starts: Array, ends: Array, records: pa.RecordBatch) -> Mask:
    geohashes = blocks.codes_of(records)
    farthest_ends = np.maximum.accumulate(np.append(-1, ends))
    return geohashes < farthest_ends[starts.searchsorted(geohashes, "right")]


@kernel
def _fill_buckets(offsets: Array, keys: Array, starts: Array, high_bits: Array, rows: Array) -> None:
    """Sorts the blocks into buckets, by counting. It keeps each block's row and the high half of its key."""
    for key in keys:
        starts[(key >> 8 & _BUCKETS - 1) + 2] += 1
    for bucket in range(_BUCKETS):
        starts[bucket + 2] += starts[bucket + 1]
    for row in range(len(offsets) - 1):
        for key in keys[offsets[row] : offsets[row + 1]]:
            cursor = (key >> 8 & _BUCKETS - 1) + 1
            high_bits[starts[cursor]] = key >> 32
            rows[starts[cursor]] = row
            starts[cursor] += 1


class _Index:
    def __init__(self, records: pa.RecordBatch) -> None:
        self._records = records
        list(in_threads(lambda build: build(), [self._index_blocks, self._index_points]))

    def _index_blocks(self) -> None:
        offsets, keys = unlist(self._records["blocks"])
        self._bucket_starts = np.zeros(_BUCKETS + 2, np.int64)
        self._high_bits = np.empty(len(keys), np.int32)
        self._row_of_block = np.empty(len(keys), np.int32)
        _fill_buckets(offsets, keys, self._bucket_starts, self._high_bits, self._row_of_block)

    def _index_points(self) -> None:
        geohashes = blocks.codes_of(self._records)
        self._row_of_geohash = np.argsort(geohashes).astype(np.int32)
        self._geohashes = geohashes[self._row_of_geohash]

    def near(self, shops: pa.RecordBatch) -> pa.RecordBatch:
        keys = unique(unlist(shops["blocks"])[1] & ~blocks.ROUTE_MASK)
        rows = [np.empty(0, np.int32)]
        for key in keys.tolist():
            bucket = key >> 8 & _BUCKETS - 1
            own = slice(self._bucket_starts[bucket], self._bucket_starts[bucket + 1])
            rows.append(self._row_of_block[own][self._high_bits[own] == key >> 32])
        starts, ends = map(self._geohashes.searchsorted, _cells(shops))
        rows += [self._row_of_geohash[start:end] for start, end in zip(starts, ends, strict=True)]
        return self._records.take(np.sort(unique(np.concatenate(rows))))
