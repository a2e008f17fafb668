"""Parquet files, read by row group. PyArrow decodes every column but those that `parquet_texts` chooses."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake import storage
from sketchlake.arrays.pandas_loading import load_pandas
from sketchlake.errors import UserError
from sketchlake.formats.parquet_days import SkippableTime, skippable_time
from sketchlake.formats.parquet_texts import read_texts, suits_duckdb
from sketchlake.sources.columns import Column, find_column, leaf_paths, pruned
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import (
    Batch,
    DirectReader,
    DirectSource,
    Piece,
    Request,
    pick_columns,
    reading,
    with_partitions,
)
from sketchlake.sources.window import TimeStatistics, Window

_PIECE_BYTES = 16 << 20
_BATCH_ROWS = 1 << 17
_BATCH_BYTES = 8 << 20
_REPEATED_VALUE_BYTES = 6
_LARGE_BYTES = 512 << 20  # On a smaller source, DuckDB saves less time than it takes to load.


def open_parquet(file: InputFile, **options: Any) -> pq.ParquetFile:
    system, path = storage.filesystem(file.location)
    return pq.ParquetFile(
        path, filesystem=system, coerce_int96_timestamp_unit="us", buffer_size=1 << 20, pre_buffer=False, **options
    )


def _leaves(parquet: pq.ParquetFile) -> dict[str, int]:
    return {parquet.schema.column(i).path: i for i in range(len(parquet.schema))}


class _Footer(NamedTuple):
    file: InputFile
    schema: pa.Schema
    pieces: list[Piece]
    uncompressed: int
    rows: int


@dataclass
class ParquetSource(DirectSource):
    def __post_init__(self) -> None:
        self._footers = [footer for footer in self.of_each_file(self._read_footer) if footer]
        self.files = [footer.file for footer in self._footers if footer.pieces]

    def _read_footer(self, file: InputFile) -> _Footer | None:
        window = self.request.window
        # Footers are cheap to read. So even a much later partition is searched for late events, if it has statistics.
        is_much_later = window is not None and window.precedes(file)
        try:
            with reading(file.location), open_parquet(file) as parquet:
                schema = with_partitions(parquet.schema_arrow, file)
                groups = _wanted_groups(parquet, window, without_statistics=not is_much_later)
                size = sum(parquet.metadata.row_group(group).total_byte_size for group in groups)
                rows = sum(parquet.metadata.row_group(group).num_rows for group in groups)
                return _Footer(file, schema, _split(file, parquet, groups), size, rows)
        except UserError:
            if is_much_later:
                return None
            raise

    @property
    def size(self) -> int:
        return sum(footer.uncompressed for footer in self._footers)

    @property
    def most_rows(self) -> int:
        return sum(footer.rows for footer in self._footers)

    def schemas(self) -> dict[pa.Schema, str]:
        needed = [footer for footer in self._footers if footer.pieces] or self._footers[-1:]
        return {footer.schema: footer.file.location for footer in needed}

    def pieces(self) -> list[Piece]:
        return [piece for footer in self._footers for piece in footer.pieces]

    def reader(self) -> DirectReader:
        return ParquetReader(self.request, self.field_names, self.size >= _LARGE_BYTES)


def time_statistics(parquet: pq.ParquetFile, window: Window) -> list[TimeStatistics]:
    """Return the statistics of the time column for each row group."""
    time = find_column(parquet.schema_arrow, window.column)
    leaf = _leaves(parquet).get(".".join(time.path)) if time else None
    if time and getattr(time.type, "unit", None) == "ns":
        load_pandas()
    known = [TimeStatistics()] * parquet.num_row_groups
    for group in range(parquet.num_row_groups) if leaf is not None else []:
        with suppress(AttributeError, OverflowError, ValueError):  # The statistics are missing, or are not times.
            statistics = parquet.metadata.row_group(group).column(leaf).statistics
            known[group] = TimeStatistics(statistics.min, statistics.max, statistics.null_count)
    return known


def _wanted_groups(parquet: pq.ParquetFile, window: Window | None, without_statistics: bool) -> list[int]:
    groups = [i for i in range(parquet.num_row_groups) if parquet.metadata.row_group(i).num_rows]
    time = window and find_column(parquet.schema_arrow, window.column)
    if not (window and time):
        return groups if without_statistics else []
    unwanted = window.unwanted(time.value_type)
    known = time_statistics(parquet, window)
    wanted = []
    with_rejects = []
    for group in groups:
        is_unwanted = known[group].are_within(unwanted)
        if is_unwanted is False or (is_unwanted is None and without_statistics):
            wanted.append(group)
        elif is_unwanted and known[group].nulls:
            with_rejects.append(group)
    # A run replaces all the rejects of a file that it reads, so it must find them all again.
    return sorted(wanted + with_rejects) if wanted else []


def _split(file: InputFile, parquet: pq.ParquetFile, groups: list[int]) -> list[Piece]:
    pieces = []
    run = []
    size = 0
    for group in groups:
        run.append(group)
        size += file.size * parquet.metadata.row_group(group).num_rows // parquet.metadata.num_rows
        if size >= _PIECE_BYTES or group == groups[-1]:
            pieces.append(Piece(file, size, run))
            run = []
            size = 0
    return pieces


@dataclass
class ParquetReader(DirectReader):
    request: Request
    field_names: frozenset[str] | None = None
    may_use_duckdb: bool = False

    def read(self, piece: Piece) -> Iterator[Batch]:
        with reading(piece.file.location), open_parquet(piece.file) as footer:
            yield from self.read_groups(piece.file, footer, piece.parts)

    def read_groups(self, file: InputFile, footer: pq.ParquetFile, groups: list[int]) -> Iterator[Batch]:
        request = self.request
        schema = with_partitions(footer.schema_arrow, file)
        leaves = _leaves(footer)
        found = {name: find_column(schema, name) for name in request.stored_columns}
        paths = {name: ".".join(column.path) for name, column in found.items() if column}
        labels = [
            path
            for name, path in paths.items()
            if path in leaves
            and name not in request.required
            and (name in request.labels or _repeats(footer, groups[0], leaves[path]))
        ]
        columns = [column for column in found.values() if column]
        read = [leaf for column in columns for leaf in _needed_leaves(column, leaves, self.field_names)]
        # Spark and Hive write instants as INT96, which Arrow reads as times without a zone.
        instants = [
            name
            for name, path in paths.items()
            if path in leaves and footer.schema.column(leaves[path]).physical_type == "INT96"
        ]
        time = skippable_time(request, found)
        with open_parquet(file, metadata=footer.metadata, read_dictionary=labels) as parquet:
            for group in groups:  # One at a time, because nested dictionaries cannot span row groups.
                for batch in self._batches(file, parquet, group, read, time):
                    picked = pick_columns(batch, file, found)
                    picked |= {name: picked[name].cast(pa.timestamp("us", "UTC")) for name in instants}
                    yield Batch(picked, file.location)

    def _batches(
        self, file: InputFile, parquet: pq.ParquetFile, group: int, paths: list[str], time: SkippableTime | None
    ) -> Iterator[pa.RecordBatch]:
        """PyArrow decodes each column that has no shortcut."""
        leaves = _leaves(parquet)
        chunks = parquet.metadata.row_group(group)
        rows = _batch_rows(parquet, group, paths)
        shortcuts: dict[str, Iterator[pa.Array]] = {
            path: read_texts(file.location, parquet, group, path, rows)
            for path in paths
            if self.may_use_duckdb and path in leaves and suits_duckdb(file.location, parquet, group, leaves[path])
        }
        if time and (first := time.of_the_one_day(chunks.column(leaves[time.column]))) is not None:
            shortcuts[time.column] = itertools.repeat(pa.repeat(first, rows))
        decoded = [path for path in paths if path not in shortcuts]
        for batch in parquet.iter_batches(rows, [group], decoded, use_threads=False):
            for path, arrays in shortcuts.items():
                batch = batch.append_column(path, next(arrays)[: len(batch)])
            yield batch


def _needed_leaves(column: Column, leaves: dict[str, int], field_names: frozenset[str] | None) -> list[str]:
    path = ".".join(column.path)
    stored = [leaf for leaf in leaves if leaf.startswith(f"{path}.")]
    every = leaf_paths(column.type)
    if field_names is None or len(stored) != len(every):
        return [path]
    needed = leaf_paths(pruned(column.type, field_names))
    return [leaf for leaf, names in zip(stored, every, strict=True) if names in needed]


def _repeats(footer: pq.ParquetFile, group: int, leaf: int) -> bool:
    """Whether a column has few distinct values. An expression is then faster on its dictionary than on its rows."""
    chunk = footer.metadata.row_group(group).column(leaf)
    return chunk.has_dictionary_page and chunk.total_uncompressed_size < _REPEATED_VALUE_BYTES * chunk.num_values


def _batch_rows(parquet: pq.ParquetFile, number: int, columns: list[str]) -> int:
    prefixes = tuple(f"{column}." for column in columns)
    read = [leaf for path, leaf in _leaves(parquet).items() if f"{path}.".startswith(prefixes)]
    group = parquet.metadata.row_group(number)
    size = sum(group.column(leaf).total_uncompressed_size for leaf in read)
    return max(1, min(_BATCH_ROWS, group.num_rows * _BATCH_BYTES // max(size, 1)))
