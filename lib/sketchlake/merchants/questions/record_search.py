"""Finds the stored records that a new shop must be compared with: those in its blocks, and those within its reach.

The first search of a process scans `merchant_records`, and keeps nothing. Later searches, and those for many shops, use
an index in memory. The index takes several times as long to build as one scan takes, and about 200 bytes a record.
"""

import functools
import threading

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, whole
from sketchlake.arrays.keys import group, numbers, owners, places_among, unlist
from sketchlake.arrays.threads import in_threads
from sketchlake.geo import cover, sphere
from sketchlake.merchants.matching import blocks
from sketchlake.merchants.parsing.parser import degrees
from sketchlake.warehouse.reader import Snapshot

_COLUMNS = ["key", "lat", "lon", *blocks.COLUMNS, "is_gone"]
_MOST_SCANNED_SHOPS = 100
_BUCKETS = 1024  # putting the blocks into buckets takes a fifth of the time of sorting them


class RecordSearch:
    def __init__(self, records: Snapshot) -> None:
        self._records = records
        self._has_scanned = False
        self._index: _Index | None = None
        self._index_lock = threading.Lock()

    def near(self, shops: pa.RecordBatch) -> pa.RecordBatch:
        """The shops are described records. The result may also have some records that are a little too far away."""
        if not self._has_scanned and len(shops) <= _MOST_SCANNED_SHOPS:
            self._has_scanned = True
            return self._records.find(["blocks", "lat", "lon"], functools.partial(_rows_near, shops), _COLUMNS)
        with self._index_lock:
            self._index = self._index or _Index(whole(self._records.read(_COLUMNS)))
        return self._index.near(shops)


def _located(shops: pa.RecordBatch) -> tuple[Array, Array, Array]:
    """The latitude, longitude and reach of each shop that looks for neighbours."""
    reaches = numbers(shops["reach"])
    lat, lon = degrees(shops)
    return lat[reaches > 0], lon[reaches > 0], reaches[reaches > 0]


def _rows_near(shops: pa.RecordBatch, records: pa.RecordBatch) -> Array:
    places = places_among(records["blocks"].flatten(), unlist(shops["blocks"])[1], blocks.ROUTE_MASK)
    offsets = np.asarray(records["blocks"].offsets)
    rows = [offsets.searchsorted(places + offsets[0], "right") - 1]
    lat, lon = degrees(records)
    for shop_lat, shop_lon, reach in zip(*_located(shops), strict=True):
        metres = reach + 1  # so that rounding loses no record
        margin = np.degrees(metres / sphere.EARTH_RADIUS)
        in_band = np.flatnonzero((lat >= shop_lat - margin) & (lat <= shop_lat + margin))
        rows.append(in_band[sphere.distance(lat[in_band], lon[in_band], shop_lat, shop_lon) <= metres])
    return np.unique(np.concatenate(rows))


def _bucket(block_keys: Array) -> Array:
    return block_keys >> 8 & _BUCKETS - 1


class _Index:
    def __init__(self, records: pa.RecordBatch) -> None:
        self._records = records
        list(in_threads(lambda build: build(), [self._index_blocks, self._index_points]))

    def _index_blocks(self) -> None:
        offsets, keys = unlist(self._records["blocks"])
        order, self._bucket_starts = group(_bucket(keys), _BUCKETS)
        self._blocks = keys[order] & ~blocks.ROUTE_MASK
        self._row_of_block = owners(offsets)[order]

    def _index_points(self) -> None:
        geohashes = blocks.codes_of(self._records)
        self._row_of_geohash = np.argsort(geohashes).astype(np.int32)
        self._geohashes = geohashes[self._row_of_geohash]

    def near(self, shops: pa.RecordBatch) -> pa.RecordBatch:
        keys = np.unique(unlist(shops["blocks"])[1] & ~blocks.ROUTE_MASK)
        rows = [np.empty(0, np.int32)]
        for key, bucket in zip(keys, _bucket(keys), strict=True):
            own = slice(self._bucket_starts[bucket], self._bucket_starts[bucket + 1])
            rows.append(self._row_of_block[own][self._blocks[own] == key])
        lat, lon, reaches = _located(shops)
        if len(reaches):
            cells = cover.box_cells(lat, lon, reaches).ranges()
            starts = self._geohashes.searchsorted(cells.low)
            ends = self._geohashes.searchsorted(cells.high)
            rows += [self._row_of_geohash[start:end] for start, end in zip(starts, ends, strict=True)]
        return self._records.take(np.unique(np.concatenate(rows)))
