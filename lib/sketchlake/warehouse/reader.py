"""Reads the warehouse's Delta tables without a JVM. No answer depends on the order of files or of rows."""

import functools
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, Generic, NoReturn, TypeVar
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError

from sketchlake import storage
from sketchlake.arrays.buffers import Array, Mask, as_mask, whole
from sketchlake.arrays.threads import in_threads
from sketchlake.errors import UserError
from sketchlake.warehouse import delta_log
from sketchlake.warehouse.contract import Contract, is_kept
from sketchlake.warehouse.features import check_readable
from sketchlake.warehouse.files import DataFile, open_parquet, reading_table
from sketchlake.warehouse.row_groups import find_rows

Made = TypeVar("Made")

_FEW_FILES = 100


class Snapshot:
    """One version of a table.

    Its `schema` has the contract's columns and those that were kept from the input. A column that an older format lacks
    is read as null. A column that another tool has added is not read.
    """

    def __init__(self, location: str, table: DeltaTable, contract: Contract) -> None:
        self.location = location
        self.delta = table
        self.version = table.version()
        self.properties = table.metadata().configuration
        self.stored_schema = pa.schema(table.schema().to_arrow())
        self.contract = contract.with_kept(filter(is_kept, self.stored_schema))
        self.schema = pa.schema([column.remove_metadata() for column in self.contract.schema])
        self._commit_time = self._commit_file(self.version).mtime_ns
        self._actions = table.get_add_actions(flatten=True)  # not through pa.table, which imports pandas
        keys = contract.partition_by
        names = ["path", "num_records", "size_bytes", *(f"partition.{key}" for key in keys)]
        self.files = [
            self._file(f"{location}/{unquote(path)}", dict(zip(keys, values, strict=True)), rows, size)
            for path, rows, size, *values in zip(*(self._actions[name].to_pylist() for name in names), strict=True)
        ]

    def _file(self, location: str, partition: dict[str, Any], rows: int | None, size: int) -> DataFile:
        if rows is None:  # a writer need not put statistics in the log
            with open_parquet(location) as parquet:
                rows = parquet.metadata.num_rows
        return DataFile(location, partition, rows, size, self.schema)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def bounds(self, column: str) -> list[tuple[Any, Any]]:
        """Each file's least and greatest value, or None where the log has none."""
        if f"min.{column}" not in self._actions.column_names:
            return [(None, None)] * len(self.files)
        return list(zip(*(self._actions[f"{end}.{column}"].to_pylist() for end in ("min", "max")), strict=True))

    def _commit_file(self, version: int) -> Any:
        return storage.file_info(delta_log.commit_location(self.location, version))

    def is_current(self) -> bool:
        """This is much quicker than loading the log again. It also notices a table that was deleted and remade."""
        is_latest = not self._commit_file(self.version + 1).is_file
        return is_latest and self._commit_file(self.version).mtime_ns == self._commit_time

    def read(self, columns: list[str] | None = None, filters: Any = None) -> pa.Table:
        """The rows come in no particular order. Row groups whose statistics fail the filters are not read."""
        if not self.files:
            return self.schema.empty_table().select(columns or self.schema.names)
        if filters is None and len(self.files) <= _FEW_FILES:  # without the dataset module, which imports pandas
            return pa.concat_tables(in_threads(lambda file: file.read(columns), self.files))
        with reading_table(self.location):
            return self._scanner(filters and pq.filters_to_expression(filters), columns).to_table()

    def find(self, tested: list[str], test: Callable[[pa.RecordBatch], Array], columns: list[str]) -> pa.RecordBatch:
        """The `columns` of the rows that pass a test, in no particular order. See `find_rows`."""
        found = find_rows(self.files, tested, test, columns)
        return whole(pa.concat_tables(found or [self.schema.empty_table().select(columns)]))

    def select(self, *alternatives: Mapping[str, str]) -> list[dict[str, Any]]:
        """The rows that fit at least one alternative. A row fits if it has all the given values in their columns."""

        def has_values(rows: pa.RecordBatch, values: Mapping[str, str]) -> Mask:
            return np.logical_and.reduce([as_mask(pc.equal(rows[name], value)) for name, value in values.items()])

        def test(rows: pa.RecordBatch) -> Array:
            return np.flatnonzero(np.logical_or.reduce([has_values(rows, values) for values in alternatives]))

        tested = list(dict.fromkeys(name for values in alternatives for name in values))
        return self.find(tested, test, self.schema.names).to_pylist()

    def first(self, wanted: Any, limit: int | None, columns: list[str] | None = None) -> pa.Table:
        """The first rows that meet an Arrow expression, in the order of the contract's key."""
        order = [(name, "ascending") for name in self.contract.key]
        with reading_table(self.location):
            scanner = self._scanner(wanted, columns)
            if limit is None:
                return scanner.to_table().sort_by(order)
            best = scanner.projected_schema.empty_table()
            for batch in filter(len, scanner.to_batches()):
                best = pa.concat_tables([best, pa.table(batch)])
                best = best.take(pc.select_k_unstable(best, limit, order))
            return best

    def _scanner(self, wanted: Any, columns: list[str] | None) -> Any:
        import pyarrow.dataset as ds  # imports pandas

        def partition(file: DataFile) -> Any:
            return next((ds.field(key) == value for key, value in file.partition.items()), ds.scalar(True))

        parquet = ds.ParquetFileFormat(ds.ParquetReadOptions(coerce_int96_timestamp_unit="us"))
        system = storage.filesystem(self.location)[0]
        paths = [storage.filesystem(file.location)[1] for file in self.files]
        dataset = ds.FileSystemDataset.from_paths(paths, self.schema, parquet, system, list(map(partition, self.files)))
        return dataset.scanner(columns, wanted)

    @functools.cached_property
    def last_write(self) -> delta_log.Commit:
        """The last commit that changed rows. If the log no longer has it, its version is an upper bound."""
        version = self.version
        for commit in delta_log.commits(self.location, self.version):
            if commit.is_write:
                return commit
            version = commit.version - 1
        milliseconds = max(self._actions["modification_time"].to_pylist(), default=(self._commit_time or 0) // 10**6)
        return delta_log.Commit(version, datetime.fromtimestamp(milliseconds / 1000, UTC), True, False)

    def is_as_of(self, version: int) -> bool:
        """Whether the table still has the rows that it had at that version."""
        return version == self.version or self.last_write.version <= version < self.version


def open_table(warehouse: str, contract: Contract) -> Snapshot | None:
    location = f"{warehouse}/{contract.name}"
    try:
        if not storage.exists(f"{location}/_delta_log"):
            return None
        table = DeltaTable(location)
        check_readable(location, table, contract)
        return Snapshot(location, table, contract)
    except TableNotFoundError:
        return None
    except (DeltaError, OSError) as error:
        raise UserError(f"Cannot open the table {location}: {error}") from None


class Watched(Generic[Made]):
    """Holds a value that is made from a table. Calling it returns the value, made again if the table has changed."""

    def __init__(self, warehouse: str, contract: Contract, make: Callable[[Snapshot | None], Made]) -> None:
        self._warehouse = warehouse
        self._contract = contract
        self._make = make
        self._held: tuple[Snapshot | None, Made] | None = None

    def __call__(self) -> Made:
        held = self._held
        if held is None or held[0] is None or not held[0].is_current():
            snapshot = open_table(self._warehouse, self._contract)
            held = self._held = snapshot, self._make(snapshot)
        return held[1]


def no_table(warehouse: str, contract: Contract, job: str) -> NoReturn:
    raise UserError(f"There is no {contract.name} table in {warehouse} yet. Run `sketchlake {job}`.")


def result_table(warehouse: str, contract: Contract, job: str) -> Snapshot:
    return open_table(warehouse, contract) or no_table(warehouse, contract, job)
