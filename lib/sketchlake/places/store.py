"""Reads the places in some geohash ranges.

The table is sorted by geohash, so the statistics of its files and row groups show which of them can be skipped.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake import storage
from sketchlake.arrays.buffers import Array
from sketchlake.geo import geohash
from sketchlake.geo.cover import overlap
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.row_groups import group_bounds, read_groups


@dataclass
class Effort:
    """What a search has read."""

    files: int = 0
    row_groups: int = 0
    rows: int = 0
    rows_in_cover: int = 0


def _codes(bounds: list[tuple[str | None, str | None]]) -> Array:
    """The least and the greatest geohash codes. Where the statistics are missing, every code is possible."""
    codes = [(geohash.code_of(low or "0"), geohash.code_of(high) if high else geohash.END) for low, high in bounds]
    return np.array(codes, np.int64).reshape(-1, 2).T


def degrees(rows: pa.Table) -> tuple[Array, Array]:
    """The latitudes and longitudes. This avoids `to_numpy`, which imports pandas and would slow down `nearby`."""
    lat, lon = (np.concatenate([np.from_dlpack(chunk) for chunk in rows[name].chunks]) for name in ("lat", "lon"))
    return lat, lon


def as_arrow(values: Array) -> pa.Array:
    """This avoids `pa.array`, which imports pandas too."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def groups_in_ranges(file: DataFile, low: Array, high: Array) -> list[int]:
    """The row groups that can have a place in the ranges. The ranges must come from `cover.unite`."""
    return np.flatnonzero(overlap(low, high, *group_bounds(file, "geohash", _codes))).tolist()


class PlaceStore:
    """One version of the table `places`, with the least and the greatest geohash code of each file."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.schema = snapshot.schema
        self.least, self.most = _codes(snapshot.bounds("geohash"))

    def scan(self, low: Array, high: Array, where: pc.Expression | None, effort: Effort) -> Iterator[pa.Table]:
        """The rows that are in the ranges and meet the condition. The ranges must come from `cover.unite`.

        The column `geohash` is read only if there is a condition, which may use it.
        """
        columns = [name for name in self.schema.names if name != "geohash" or where is not None]
        for number in np.flatnonzero(overlap(low, high, self.least, self.most)):
            file = self.snapshot.files[number]
            groups = groups_in_ranges(file, low, high)
            if groups and where is not None:
                groups = _groups_that_may_meet(where, file, groups)
            effort.files += bool(groups)
            effort.row_groups += len(groups)
            for rows in filter(len, read_groups(file, groups, columns)):
                codes = geohash.encode(*degrees(rows))
                covered = rows.take(as_arrow(np.flatnonzero(overlap(low, high, codes, codes))))
                effort.rows += len(rows)
                effort.rows_in_cover += len(covered)
                matching = covered if where is None else covered.filter(where)
                if len(matching):
                    yield matching


def _groups_that_may_meet(where: pc.Expression, file: DataFile, groups: list[int]) -> list[int]:
    import pyarrow.dataset as ds  # It imports pandas, which is slow.

    system, path = storage.filesystem(file.location)
    fragment = ds.ParquetFileFormat().make_fragment(path, system, row_groups=groups)
    return [group.id for group in fragment.subset(where, file.schema).row_groups]
