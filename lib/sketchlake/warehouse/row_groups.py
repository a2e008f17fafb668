"""Reads only the row groups of a file that a question needs.

The bounds of a row group are its least and greatest value of a column. They only make reading faster. A row group
without statistics may hold anything, and row groups may overlap and come in any order. So a reader always tests the
rows that it gets.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake.arrays.buffers import Array, Mask, offsets_of, whole
from sketchlake.arrays.threads import in_threads
from sketchlake.warehouse.cache import Cache
from sketchlake.warehouse.files import DataFile, Footer

Bounds = list[tuple[Any, Any]]  # (None, None) where they are unknown
Encoded = TypeVar("Encoded")

_CACHE = Cache(96 << 20)
_BYTES_PER_COLUMN_CHUNK = 1000  # the memory that a parsed footer takes for one column of one row group
_BYTES_PER_BOUND = 200
_SEARCHED_ROWS = 1 << 16


def group_bounds(file: DataFile, column: str, encode: Callable[[Bounds], Encoded]) -> Encoded:
    """The bounds, after `encode`. That function is part of the cache's key, so it must not be a new lambda."""

    def find() -> tuple[Encoded, int]:
        footer = _footer(file)
        leaves = footer.leaves([column])
        bounds = [_bounds(group, leaves) for group in footer.groups]
        return encode(bounds), len(bounds)

    return _CACHE.get((file.location, column, encode), find, lambda found: _BYTES_PER_BOUND * (found[1] + 1))[0]


def forget_footers() -> None:
    """So that a benchmark can time a first question more than once in a process."""
    _CACHE.clear()


def count_rows(file: DataFile) -> list[int]:
    """The number of rows in each row group."""
    return [group.num_rows for group in _footer(file).groups]


def read_groups(
    file: DataFile, groups: Sequence[int], columns: Sequence[str], most_bytes: int = 8 << 20
) -> Iterator[pa.Table]:
    """Each table has about `most_bytes`, or one row group if that is larger."""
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
        room -= footer.groups[group].total_byte_size
    yield from file.read_groups(footer, runs, columns)


def read_share(files: Sequence[DataFile], task: int, tasks: int) -> Iterator[pa.RecordBatch]:
    """One task's share of the rows. The shares are about equal, however large or small the files are."""
    total = sum(file.rows for file in files)
    low, end = (total * each // tasks for each in (task, task + 1))
    before = 0
    for file in files:
        if max(before, low) < min(before + file.rows, end):
            starts = before + offsets_of(np.array(count_rows(file)))[:-1]
            groups = np.flatnonzero((starts >= low) & (starts < end)).tolist()
            yield from map(whole, read_groups(file, groups, file.schema.names, 1))
        before += file.rows


def read_file(file: DataFile, columns: Sequence[str]) -> pa.Table:
    """All the rows, read on this thread alone."""
    footer = _footer(file)
    (rows,) = file.read_groups(footer, [range(len(footer.groups))], columns)
    return rows


def read_encoded(file: DataFile, columns: Sequence[str], encoded: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """A batch for each row group. The texts of the `encoded` columns, also within lists, come as dictionary arrays."""
    footer = _footer(file)
    groups = [[number] for number in range(len(footer.groups)) if footer.groups[number].num_rows]
    return map(whole, file.read_groups(footer, groups, columns, encoded))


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
        return [_take(file, groups, found, columns)] if len(found) else []

    pieces = [piece for own in in_threads(_pieces, files) for piece in own]
    return [table for tables in in_threads(search, pieces) for table in tables]


def locate_rows(group_sizes: Sequence[int], rows: Array) -> tuple[Mask, Array]:
    """Which row groups hold any of these rows, and each row's position when only those groups are read."""
    sizes = np.array(group_sizes)
    group_of_row = np.cumsum(sizes).searchsorted(rows, "right")
    is_read = np.bincount(group_of_row, minlength=len(sizes)) > 0
    return is_read, rows - np.cumsum(sizes * ~is_read)[group_of_row]


def _take(file: DataFile, groups: range, rows: Array, columns: Sequence[str]) -> pa.Table:
    """Reads only the row groups that hold these rows, which are counted from the start of the first group."""
    footer = _footer(file)
    is_read, places = locate_rows([footer.groups[group].num_rows for group in groups], rows)
    (read,) = file.read_groups(footer, [np.compress(is_read, groups).tolist()], columns)
    if places[-1] - places[0] + 1 == len(places):  # a slice copies nothing
        return read.slice(places[0], len(places))
    return read.take(places)


def take_rows(file: DataFile, rows: Array, columns: Sequence[str]) -> pa.Table:
    """The rows must be distinct and in order, and there must be at least one."""
    return _take(file, range(len(_footer(file).groups)), rows, columns)


def _pieces(file: DataFile) -> list[tuple[DataFile, range]]:
    """Runs of row groups that are small enough to stay in the processor's cache."""
    groups = range(len(_footer(file).groups) if file.rows else 0)
    step = max(1, len(groups) * _SEARCHED_ROWS // max(file.rows, 1))
    return [(file, groups[start : start + step]) for start in groups[::step]]


def _footer(file: DataFile) -> Footer:
    return _CACHE.get(file.location, lambda: Footer(file.location), _footer_bytes)


def _footer_bytes(footer: Footer) -> int:
    return _BYTES_PER_COLUMN_CHUNK * (len(footer.groups) + 1) * footer.metadata.num_columns


def _bounds(group: pq.RowGroupMetaData, leaves: list[int]) -> tuple[Any, Any]:
    """A file that is older than the column has no leaf for it."""
    if leaves and (known := group.column(leaves[0]).statistics) and known.has_min_max:
        return known.min, known.max
    return None, None
