"""Reads the warehouse's Delta tables without a JVM."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError

from sketchlake import storage
from sketchlake.errors import UserError
from sketchlake.warehouse.contract import FORMAT_PROPERTY, FORMAT_VERSION, Contract

Made = TypeVar("Made")

_FEW_FILES = 100
_MAINTENANCE = ("OPTIMIZE", "VACUUM START", "VACUUM END")


@contextmanager
def reading_table(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(
            f"Cannot read {location}: {str(error).rstrip('.')}. If `maintain` has just run, try again. "
            "Otherwise restore the table from a backup."
        ) from None


def without_views(rows: Any) -> Any:
    """A file that delta-rs has compacted is read with view types, which few of Arrow's functions take."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_map(kind):
            return pa.map_(plain(kind.key_type), plain(kind.item_type))
        return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)

    return rows.cast(pa.schema([(field.name, plain(field.type)) for field in rows.schema]))


class DataFile(NamedTuple):
    location: str
    partition: dict[str, Any]
    rows: int
    size: int

    def __hash__(self) -> int:
        return hash(self.location)

    def open(self, **options: Any) -> pq.ParquetFile:
        system, path = storage.filesystem(self.location)
        with reading_table(self.location):
            return pq.ParquetFile(system.open_input_file(path), pre_buffer=False, **options)


class Snapshot:
    """One version of a table."""

    def __init__(self, location: str, table: DeltaTable) -> None:
        self.location = location
        self.version = table.version()
        self.properties = table.metadata().configuration
        self._table = table
        self._stamp = self._commit(self.version).mtime_ns
        keys = table.metadata().partition_columns
        self._actions = actions = table.get_add_actions(flatten=True)  # not through pa.table, which imports pandas
        names = ["path", "num_records", "size_bytes", *(f"partition.{key}" for key in keys)]
        self.files = [
            DataFile(f"{location}/{unquote(path)}", dict(zip(keys, values, strict=True)), rows, size)
            for path, rows, size, *values in zip(*(actions[name].to_pylist() for name in names), strict=True)
        ]

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self._table.schema().to_arrow())

    def bounds(self, column: str) -> list[tuple[Any, Any]]:
        """Each file's least and greatest value, or None where the log has none."""
        if f"min.{column}" not in self._actions.column_names:
            return [(None, None)] * len(self.files)
        return list(zip(*(self._actions[f"{end}.{column}"].to_pylist() for end in ("min", "max")), strict=True))

    def _commit(self, version: int) -> Any:
        return storage.file_info(f"{self.location}/_delta_log/{version:020}.json")

    def is_current(self) -> bool:
        """Much quicker than loading the log again. It also notices a table that was made anew."""
        return not self._commit(self.version + 1).is_file and self._commit(self.version).mtime_ns == self._stamp

    def read(self, columns: list[str] | None = None, filters: Any = None) -> pa.Table:
        """Without the partition columns. Statistics skip the row groups that the filters rule out."""
        if not self.files:
            return self.schema.empty_table().select(columns or self.schema.names)
        if filters is None and len(self.files) <= _FEW_FILES:  # without the dataset module, which imports pandas
            return pa.concat_tables([without_views(file.open().read(columns)) for file in self.files])
        with reading_table(self.location):
            return self.scanner(filters and pq.filters_to_expression(filters), columns).to_table()

    def scanner(self, wanted: Any, columns: list[str] | None = None) -> Any:
        """For the rows that meet an Arrow expression, as they are needed."""
        import pyarrow.dataset as ds  # imports pandas

        paths = [storage.filesystem(file.location)[1] for file in self.files]
        return ds.dataset(paths, self.schema, "parquet", storage.filesystem(self.location)[0]).scanner(columns, wanted)

    def select(self, *alternatives: Mapping[str, str]) -> list[dict[str, Any]]:
        """The rows that have all the values of any of these."""
        return self.read(
            None, [[(name, "=", value) for name, value in each.items()] for each in alternatives]
        ).to_pylist()

    @functools.cached_property
    def last_write(self) -> tuple[int, datetime]:
        """The version and the time of the last commit that changed rows, which maintenance does not."""
        for limit in (1, None):
            for commit in self._table.history(limit):
                if commit["version"] <= self.version and commit.get("operation") not in _MAINTENANCE:
                    return commit["version"], datetime.fromtimestamp(commit["timestamp"] / 1000, UTC)
        return self.version, datetime.fromtimestamp(self._stamp / 1e9, UTC)

    def is_as_of(self, version: int) -> bool:
        """Whether it has the rows that it had at that version."""
        return self.last_write[0] <= version <= self.version


def open_table(warehouse: str, contract: Contract) -> Snapshot | None:
    location = f"{warehouse}/{contract.name}"
    try:
        if not storage.exists(f"{location}/_delta_log"):
            return None
        table = DeltaTable(location)
    except TableNotFoundError:
        return None
    except (DeltaError, OSError) as error:
        raise UserError(f"Cannot open the table {location}: {error}") from None
    stored_format = table.metadata().configuration.get(FORMAT_PROPERTY)
    if stored_format is None:
        raise UserError(f"{location} is not one of sketchlake's tables. Choose another `warehouse`.")
    if int(stored_format) > FORMAT_VERSION:
        raise UserError(f"{location} has format {stored_format}, from a newer sketchlake. Upgrade to read it.")
    if table.protocol().min_reader_version > 1:
        raise UserError(
            f"{location} has been given Delta features that sketchlake does not read, such as deletion vectors "
            "or column mapping. Remove them with ALTER TABLE ... DROP FEATURE."
        )
    return Snapshot(location, table)


class Watched(Generic[Made]):
    """Something that is made of a table, and made again when the table has changed."""

    def __init__(self, warehouse: str, contract: Contract, make: Callable[[Snapshot | None], Made]) -> None:
        self._warehouse, self._contract, self._make = warehouse, contract, make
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
