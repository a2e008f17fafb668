"""A table's data files, read as the table's schema.

Other tools compact and alter our tables. A file that they wrote has its own column order and types, and a file that
is older than a column lacks it. So every reader goes through `DataFile`, and none sees a file's own schema.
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


@contextmanager
def reading_table(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(
            f"Cannot read {location}: {str(error).rstrip('.')}. If `maintain` has just run, try again. "
            "Otherwise restore the table from a backup."
        ) from None


def open_parquet(location: str, footer: pq.FileMetaData | None = None) -> pq.ParquetFile:
    system, path = storage.filesystem(location)
    with reading_table(location):
        stream = system.open_input_file(path)
        return pq.ParquetFile(stream, metadata=footer, pre_buffer=False, coerce_int96_timestamp_unit="us")


@dataclass(frozen=True)
class DataFile:
    """Its location identifies it, because a table's files never change."""

    location: str
    partition: dict[str, Any] = field(compare=False)
    rows: int = field(compare=False)
    size: int = field(compare=False)
    schema: pa.Schema = field(compare=False)  # the table's

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        names = self.schema.names if columns is None else columns
        batch_rows = min(max(1, self.rows * _BATCH_BYTES // self.size), _BATCH_ROWS)
        with reading_table(self.location), open_parquet(self.location) as parquet:
            for batch in parquet.iter_batches(batch_rows, columns=self._stored(names), use_threads=False):
                yield self._conformed(batch, names)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        names = self.schema.names if columns is None else columns
        with reading_table(self.location), open_parquet(self.location) as parquet:
            return self._conformed(parquet.read(self._stored(names)), names)

    def read_groups(
        self, footer: pq.FileMetaData, runs: Sequence[Sequence[int]], columns: Sequence[str]
    ) -> Iterator[pa.Table]:
        """A table for each run of row groups."""
        with reading_table(self.location), open_parquet(self.location, footer) as parquet:
            for run in runs:
                yield self._conformed(parquet.read_row_groups(run, self._stored(columns), use_threads=False), columns)

    def _stored(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.partition]

    def _conformed(self, rows: Any, names: Sequence[str]) -> Any:
        """A record batch or a table, as it came."""
        schema = pa.schema([self.schema.field(name) for name in names])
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
