"""What sources and `publish` need of a database. Each kind of server has a subclass, with its own SQL."""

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

PUBLISHED = "Published by sketchlake"  # the comment of every table that `publish` may replace or drop


@dataclass(frozen=True)
class SelectedColumn:
    """How to read a column: an expression whose values do not depend on the session, and their types."""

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
    """Each statement commits at once, except within `transaction`."""

    error: ClassVar[type[Exception]]  # the driver's
    parameters: ClassVar[tuple[str, ...]]  # of the URL: those that are obeyed, and those that cannot change a result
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
        """An error ends the connection's block, and the server then rolls back."""
        self.execute("BEGIN")
        yield
        self.execute("COMMIT")

    # Reading. Here `table` is SQL from the config: a table, a view, or a query with an alias.

    @abstractmethod
    def columns(self, table: str) -> list[SelectedColumn]: ...

    @abstractmethod
    def leading_key(self, table: str) -> str | None:
        """The first column of a table's primary key."""

    @abstractmethod
    def share_snapshot(self) -> str | None:
        """A name by which other connections see the data as it is now, while this one is open. Not all servers can."""

    @abstractmethod
    def stream(self, query: str, rows: int, snapshot: str | None = None) -> Iterator[Sequence[Row]]:
        """The result, so many rows at a time. It is the last use of this connection."""

    # Publishing. Here tables go by their bare names.

    @abstractmethod
    def try_lock(self) -> bool:
        """Take the database's lock for publishing, if it is free. It is held until the connection ends."""

    @abstractmethod
    def comment(self, name: str) -> str | None:
        """None if there is no such table or view."""

    @abstractmethod
    def published_tables(self) -> list[str]: ...

    @abstractmethod
    def is_referenced(self, name: str) -> bool:
        """Whether a foreign key points at the table."""

    @abstractmethod
    def stored_types(self, name: str) -> dict[str, str]:
        """The type of each column, spelt as `column_type` spells it."""

    @abstractmethod
    def create_ledger(self, name: str) -> None:
        """A table whose only column, `batch`, is its primary key."""

    @abstractmethod
    def claim(self, ledger: str, batch: str) -> bool:
        """Enter a batch in the ledger, unless it is there. This waits for another transaction that has entered it."""

    @abstractmethod
    def create_staging(self, staging: str, name: str, schema: pa.Schema) -> None:
        """An empty table for the rows that will replace those of `name`."""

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
        """Give a table these columns. Those that it has already keep their indexes."""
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
        """The clause that puts a new column after another one, or first."""
