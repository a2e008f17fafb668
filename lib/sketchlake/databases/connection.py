"""The operations that sources and `publish` need from a database. Each kind of server has a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

if TYPE_CHECKING:
    from sketchlake.databases.server import Server

Row = tuple[Any, ...]

# `publish` gives its tables this comment, and replaces or drops only tables that have it.
PUBLISHED = "Published by sketchlake"


@dataclass(frozen=True)
class SelectedColumn:
    """How to read one column. `sql` is an expression whose values do not depend on the session's settings."""

    name: str
    sql: str
    type: pa.DataType
    sent_as: pa.DataType  # the type of the driver's values
    may_be_boolean: bool = False  # MySQL has one type for BOOLEAN and for small numbers

    def array(self, values: Sequence[Any]) -> pa.Array:
        sent = pa.array(values, self.sent_as)
        if self.sent_as == pa.string() and pa.types.is_temporal(self.type):
            sent = sent.cast(pa.int32() if self.type == pa.date32() else pa.int64())
        return sent.cast(self.type)


class Connection(ABC):
    """Each statement is committed immediately, except inside `transaction`."""

    error: ClassVar[type[Exception]]  # the base class of the driver's errors
    parameters: ClassVar[tuple[str, ...]]  # the URL parameters that are accepted; some of them have no effect
    column_types: ClassVar[dict[pa.DataType, str]]
    text_type: ClassVar[str]
    json_type: ClassVar[str]

    def __init__(self, server: Server) -> None:
        self.server = server
        self._driver = self._open()

    @abstractmethod
    def _open(self) -> Any: ...

    @abstractmethod
    def quoted(self, name: str) -> str: ...

    @abstractmethod
    def literal(self, value: object) -> str: ...

    def close(self) -> None:
        self._driver.close()

    def execute(self, sql: str) -> list[Row]:
        with self._driver.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def count(self, table: str) -> int:
        return int(self.execute(f"SELECT COUNT(*) FROM {table}")[0][0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """After an error, the caller closes the connection, and the server then rolls the transaction back."""
        self.execute("BEGIN")
        yield
        self.execute("COMMIT")

    # Methods for reading. `table` is SQL from the config: a table, a view, or a query with an alias.

    @abstractmethod
    def columns(self, table: str) -> list[SelectedColumn]: ...

    @abstractmethod
    def leading_key(self, table: str) -> str | None:
        """The first column of a table's primary key."""

    @abstractmethod
    def share_snapshot(self) -> str | None:
        """Return a name that lets other connections read the data as it is now, or None if the server cannot do this.

        The name is valid while this connection is open.
        """

    @abstractmethod
    def stream(self, query: str, rows: int, snapshot: str | None = None) -> Iterator[Sequence[Row]]:
        """Yield the result in batches of `rows` rows. The connection cannot be used afterwards."""

    # Methods for publishing. Here a table is named by its plain name, without quotes.

    @abstractmethod
    def try_lock(self) -> bool:
        """Take the database's lock for publishing, if it is free. It is held until the connection ends."""

    @abstractmethod
    def comment(self, name: str) -> str | None:
        """Return the comment of a table or view, or None if it does not exist."""

    @abstractmethod
    def published_tables(self) -> list[str]: ...

    @abstractmethod
    def is_referenced(self, name: str) -> bool:
        """Whether a foreign key points at the table."""

    @abstractmethod
    def stored_types(self, name: str) -> dict[str, str]:
        """Return the type of each column, written in the same way as `column_type` writes it."""

    @abstractmethod
    def create_ledger(self, name: str) -> None:
        """Create the table that records the inserted batches. Its only column, `batch`, is its primary key."""

    @abstractmethod
    def claim(self, ledger: str, batch: str) -> bool:
        """Add a batch to the ledger, and return False if it was already there.

        If another open transaction has added the same batch, this waits until that transaction ends.
        """

    @abstractmethod
    def create_staging(self, staging: str, name: str, schema: pa.Schema) -> None:
        """Create an empty table for the rows that will replace the rows of `name`."""

    @abstractmethod
    def insert(self, name: str, columns: list[str], rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def swap(self, stagings: dict[str, str]) -> None:
        """Give every table the rows of its staging table, in one atomic step."""

    def column_type(self, kind: pa.DataType) -> str:
        if pa.types.is_decimal(kind):
            return f"decimal({kind.precision},{kind.scale})"
        return self.json_type if pa.types.is_nested(kind) else self.column_types.get(kind, self.text_type)

    def _types_of(self, schema: pa.Schema) -> dict[str, str]:
        return {field.name: self.column_type(field.type) for field in schema}

    def _definitions(self, types: dict[str, str]) -> str:
        return ", ".join(f"{self.quoted(column)} {kind}" for column, kind in types.items())

    def _align_columns(self, name: str, wanted: dict[str, str]) -> None:
        """Alter a table so that it has exactly these columns. Columns that already exist keep their indexes."""
        own_types = {*self.column_types.values(), self.text_type, self.json_type}

        def is_kept(column: str, kind: str) -> bool:
            is_chosen_by_user = kind not in own_types and not kind.startswith("decimal")  # such as a VARCHAR
            return column in wanted and (kind == wanted[column] or is_chosen_by_user)

        stored = self.stored_types(name)
        kept = {column for column, kind in stored.items() if is_kept(column, kind)}
        changes = [f"DROP COLUMN {self.quoted(column)}" for column in stored if column not in kept]
        for before, column in zip([None, *wanted], wanted, strict=False):
            if column not in kept:
                changes.append(f"ADD COLUMN {self.quoted(column)} {wanted[column]} {self._position(before)}")
        if changes:
            self.execute(f"ALTER TABLE {self.quoted(name)} {', '.join(changes)}")

    @abstractmethod
    def _position(self, before: str | None) -> str:
        """Return the clause that puts a new column after the column `before`, or first if that is None."""
