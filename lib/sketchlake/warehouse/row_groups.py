"""The index that lets a look-up read few row groups: each one's least and greatest value of a column.

It serves speed alone. A row group without statistics may hold anything, and groups may overlap and come in any order.
So a reader always tests the rows that it gets.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake.arrays.buffers import Array, whole
from sketchlake.arrays.threads import in_threads
from sketchlake.warehouse.cache import Cache
from sketchlake.warehouse.files import DataFile, open_parquet

Bounds = list[tuple[Any, Any]]  # (None, None) where they are unknown
Encoded = TypeVar("Encoded")

_CACHE = Cache(96 << 20)
_BYTES_A_COLUMN_CHUNK = 1000  # of a parsed footer
_BYTES_A_BOUND = 200
_SEARCHED_ROWS = 1 << 16


def group_bounds(file: DataFile, column: str, encode: Callable[[Bounds], Encoded]) -> Encoded:
    """The bounds in the form that the reader searches. `encode` is part of the cache's key, so it is no lambda."""

    def find() -> tuple[Encoded, int]:
        bounds = [_bounds(group, column) for group in _groups(file)]
        return encode(bounds), len(bounds)

    return _CACHE.get((file.location, column, encode), find, lambda found: _BYTES_A_BOUND * (found[1] + 1))[0]


def count_rows(file: DataFile) -> list[int]:
    """Of each row group."""
    return [group.num_rows for group in _groups(file)]


def read_groups(
    file: DataFile, groups: Sequence[int], columns: Sequence[str], most_bytes: int = 8 << 20
) -> Iterator[pa.Table]:
    """In tables of about so many bytes, or of one row group if that is larger."""
    if not len(groups):
        return
    footer = _footer(file)
    runs: list[list[int]] = []
    room = 0
    for group in map(int, groups):
        if room <= 0:
            runs.append([])
            room = most_bytes
        runs[-1].append(group)
        room -= footer.row_group(group).total_byte_size
    yield from file.read_groups(footer, runs, columns)


def find_rows(
    files: Sequence[DataFile], tested: Sequence[str], test: Callable[[pa.RecordBatch], Array], columns: Sequence[str]
) -> list[pa.Table]:
    """Searches by columns that the files are not sorted by.

    `test` gets the `tested` columns of some rows, and returns the positions of those that it wants, in order.
    `columns` are then read only from the row groups that hold such a row.
    """

    def search(piece: tuple[DataFile, range]) -> list[pa.Table]:
        file, groups = piece
        footer = _footer(file)
        (rows,) = file.read_groups(footer, [groups], tested)
        found = test(whole(rows))
        if not len(found):
            return []
        sizes = np.array([footer.row_group(group).num_rows for group in groups])
        group_of_found = np.cumsum(sizes).searchsorted(found, "right")
        is_read = np.bincount(group_of_found, minlength=len(sizes)) > 0
        (rows,) = file.read_groups(footer, [np.compress(is_read, groups).tolist()], columns)
        skipped_rows = np.cumsum(sizes * ~is_read)
        return [rows.take(found - skipped_rows[group_of_found])]

    pieces = [piece for own in in_threads(_pieces, files) for piece in own]
    return [table for tables in in_threads(search, pieces) for table in tables]


def _pieces(file: DataFile) -> list[tuple[DataFile, range]]:
    """Runs of row groups that are small enough to stay in the processor's cache."""
    groups = range(_footer(file).num_row_groups if file.rows else 0)
    step = max(1, len(groups) * _SEARCHED_ROWS // max(file.rows, 1))
    return [(file, groups[start : start + step]) for start in groups[::step]]


def _footer(file: DataFile) -> pq.FileMetaData:
    def read() -> pq.FileMetaData:
        with open_parquet(file.location) as parquet:
            return parquet.metadata

    return _CACHE.get(
        file.location, read, lambda footer: _BYTES_A_COLUMN_CHUNK * (footer.num_row_groups + 1) * footer.num_columns
    )


def _groups(file: DataFile) -> Iterator[pq.RowGroupMetaData]:
    footer = _footer(file)
    return map(footer.row_group, range(footer.num_row_groups))


def _bounds(group: pq.RowGroupMetaData, column: str) -> tuple[Any, Any]:
    # The footer's `schema` would find the column sooner, but its reference cycle keeps evicted footers in memory.
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema == column and (known := chunk.statistics) and known.has_min_max:
            return known.min, known.max
    return None, None
