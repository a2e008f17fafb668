"""A table's data files, read as the table's schema.

Other tools may compact or alter our tables, and their files have their own column order and types. A file that was
written before a column was added lacks that column. So every reader goes through `DataFile`, which hides these
differences.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake import storage
from sketchlake.errors import UserError

_BATCH_BYTES = 16 << 20
_BATCH_ROWS = 1 << 20
_READ_OPTIONS = {"pre_buffer": False, "coerce_int96_timestamp_unit": "us", "arrow_extensions_enabled": True}


@contextmanager
def reading_table(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(
            f"Cannot read {location}: {str(error).rstrip('.')}. If `maintain` has just run, try again. "
            "Otherwise restore the table from a backup."
        ) from None


def open_parquet(location: str) -> pq.ParquetFile:
    system, path = storage.filesystem(location)
    with reading_table(location):
        return pq.ParquetFile(system.open_input_file(path), **_READ_OPTIONS)


class Footer:
    """What a Parquet file says about itself. It is read once, for many reads of row groups."""

    def __init__(self, location: str) -> None:
        with _open_reader(location) as reader:
            self.metadata: pq.FileMetaData = reader.metadata
            self._leaves: dict[str, list[int]] = {}
            for number, path in enumerate(reader.column_paths):
                self._leaves.setdefault(path[0], []).append(number)
        self.groups: list[pq.RowGroupMetaData] = list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))

    def leaves(self, columns: Sequence[str]) -> list[int]:
        """The numbers of the file's own columns that hold these. A list has one, and a map has two."""
        return [leaf for name in columns for leaf in self._leaves.get(name, ())]


@contextmanager
def _open_reader(location: str, **options: Any) -> Iterator[pq.ParquetReader]:
    """`pq.ParquetFile` wraps this reader, but takes longer to open than a small row group takes to read."""
    system, path = storage.filesystem(location)
    with reading_table(location), system.open_input_file(path) as stream:
        reader = pq.ParquetReader()
        reader.open(stream, **_READ_OPTIONS, **options)
        yield reader


@dataclass(frozen=True)
class DataFile:
    """Two files are equal if their locations are, because a table's files never change."""

    location: str
    partition: dict[str, Any] = field(compare=False)
    rows: int = field(compare=False)
    size: int = field(compare=False)
    schema: pa.Schema = field(compare=False)  # of the table, and not of the file

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        names = self.schema.names if columns is None else columns
        batch_rows = min(max(1, self.rows * _BATCH_BYTES // self.size), _BATCH_ROWS)
        with reading_table(self.location), open_parquet(self.location) as parquet:
            for batch in parquet.iter_batches(batch_rows, columns=self._stored(names), use_threads=False):
                yield self._conformed(batch, self._schema_of(names))

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        names = self.schema.names if columns is None else columns
        with reading_table(self.location), open_parquet(self.location) as parquet:
            return self._conformed(parquet.read(self._stored(names)), self._schema_of(names))

    def read_groups(
        self, footer: Footer, runs: Sequence[Sequence[int]], columns: Sequence[str], encoded: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        """A table for each run of row groups. The texts of the `encoded` columns come as dictionary arrays."""
        schema = self._schema_of(columns, encoded)
        leaves = footer.leaves(self._stored(columns))
        with _open_reader(self.location, metadata=footer.metadata, read_dictionary=footer.leaves(encoded)) as reader:
            for run in runs:
                yield self._conformed(reader.read_row_groups(run, leaves, use_threads=False), schema)

    def _stored(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.partition]

    def _schema_of(self, names: Sequence[str], encoded: Sequence[str] = ()) -> pa.Schema:
        fields = map(self.schema.field, names)
        return pa.schema([each.with_type(_encoded(each.type)) if each.name in encoded else each for each in fields])

    def _conformed(self, rows: Any, schema: pa.Schema) -> Any:
        """The rows are a record batch or a table, and the result is of the same kind."""
        if rows.schema.equals(schema, check_metadata=True):
            return rows
        present = set(rows.schema.names)
        columns = []
        for name, kind in zip(schema.names, schema.types, strict=True):
            if name in self.partition:
                columns.append(pa.repeat(pa.scalar(self.partition[name], kind), rows.num_rows))
            elif name not in present:
                columns.append(pa.nulls(rows.num_rows, kind))
            else:
                columns.append(rows[name] if rows[name].type == kind else rows[name].cast(kind))
        return type(rows).from_arrays(columns, schema=schema)


def _encoded(kind: pa.DataType) -> pa.DataType:
    return pa.list_(_encoded(kind.value_type)) if pa.types.is_list(kind) else pa.dictionary(pa.int32(), kind)
