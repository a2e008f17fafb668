"""A table, a view or a query in MySQL, MariaDB or PostgreSQL, read inside the tasks.

A large table is split into ranges of its primary key, and each range has its own connection. The first and the last
range are open-ended. So every row is in exactly one range, even if rows are inserted during the run.
"""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from sketchlake.config import SourceConfig
from sketchlake.databases.connection import Connection, Row, SelectedColumn
from sketchlake.databases.server import Server
from sketchlake.errors import UserError
from sketchlake.sources.columns import find_column, match_name
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Batch, DirectReader, DirectSource, Piece, Request, pick_columns
from sketchlake.sql.conditions import Condition

if TYPE_CHECKING:
    from sqlglot.expressions import Expr

_SAMPLED_ROWS = 1000
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 1 << 15
_PIECE_BYTES = 8 << 20
_MOST_CONNECTIONS = 16
_TABLE_NAME = re.compile(r'(?:[\w$.]|`[^`]+`|"[^"]+")+')


def required_table(config: SourceConfig) -> str:
    if not config.table:
        raise UserError("A database needs `table`: a table, a view, or a query in brackets with an alias.")
    return config.table.strip()


class _Extent(NamedTuple):
    rows: int
    row_bytes: int  # of the columns that are read


class _Range(NamedTuple):
    condition: str
    snapshot: str | None = None


@dataclass
class DatabaseSource(DirectSource):
    def __post_init__(self) -> None:
        self._table = required_table(self.config)
        self._server = Server.of(self.config.path, self.config)
        with self._server.connect() as database:
            columns = database.columns(self._table)
        self._columns = {column.name: column for column in _with_booleans(columns, self.request)}
        self._schema = pa.schema({column.name: column.type for column in self._columns.values()})

    def schemas(self) -> dict[pa.Schema, str]:
        return {self._schema: self._table}

    def origins(self) -> list[str]:
        return [self.config.origin]

    @property
    def size(self) -> int:
        return self._extent.rows * self._extent.row_bytes

    @property
    def most_rows(self) -> int:
        return self._extent.rows

    def _selection(self) -> _Selection:
        found = filter(None, (find_column(self._schema, name) for name in self.request.stored_columns))
        names = dict.fromkeys(column.path[0] for column in found) or self._schema.names[:1]
        return _Selection(self._table, [self._columns[name] for name in names])

    @functools.cached_property
    def _extent(self) -> _Extent:
        selection = self._selection()
        with self._server.connect() as database:
            sample = database.execute(f"{selection.query} LIMIT {_SAMPLED_ROWS}")
            rows = database.count(self._table) if len(sample) == _SAMPLED_ROWS else len(sample)
        return _Extent(rows, 1 + selection.batch(sample).nbytes // len(sample) if sample else 1)

    def pieces(self) -> list[Piece]:
        file = InputFile(self.config.origin, self.size)
        return [Piece(file, self.size // len(self._ranges), each) for each in self._ranges]

    @functools.cached_property
    def _ranges(self) -> list[_Range]:
        count = min(self.size // _PIECE_BYTES, _MOST_CONNECTIONS)
        if count < 2 or not _TABLE_NAME.fullmatch(self._table):
            return [_Range("TRUE")]
        with self._server.connect() as database:
            key = self._columns.get(database.leading_key(self._table) or "")
            conditions = _cut(database, self._table, key, self._extent.rows, count) if key else ["TRUE"]
        snapshot = self._held_snapshot() if len(conditions) > 1 else None
        return [_Range(condition, snapshot) for condition in conditions]

    def _held_snapshot(self) -> str | None:
        """The snapshot lasts as long as this source, so that a retried task and a second pass see the same rows."""
        with ExitStack() as stack:
            snapshot = stack.enter_context(self._server.connect()).share_snapshot()
            if snapshot:
                weakref.finalize(self, stack.pop_all().close)
        return snapshot

    def reader(self) -> DirectReader:
        batch_rows = min(1 + _BATCH_BYTES // self._extent.row_bytes, _BATCH_ROWS)
        return _Reader(self._server, self._selection(), self.request.stored_columns, batch_rows)


@dataclass(frozen=True)
class _Selection:
    table: str
    columns: list[SelectedColumn]

    @property
    def query(self) -> str:
        selected = ", ".join(f"{column.sql} AS selected_{place}" for place, column in enumerate(self.columns))
        return f"SELECT {selected} FROM {self.table}"

    def batch(self, rows: Sequence[Row]) -> pa.RecordBatch:
        arrays = {}
        for column, values in zip(self.columns, zip(*rows, strict=True), strict=True):
            try:
                arrays[column.name] = column.array(values)
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise UserError(
                    f"The column {column.name} of {self.table} cannot be read as {column.type}: {error}. "
                    "Make `table` a query that casts it."
                ) from None
        return pa.record_batch(arrays)


@dataclass(frozen=True)
class _Reader(DirectReader):
    server: Server
    selection: _Selection
    names: list[str]
    batch_rows: int

    def read(self, piece: Piece) -> Iterator[Batch]:
        query = f"{self.selection.query} WHERE {piece.parts.condition}"
        with self.server.connect() as database:
            for rows in database.stream(query, self.batch_rows, piece.parts.snapshot):
                batch = self.selection.batch(rows)
                found = {name: find_column(batch.schema, name) for name in self.names}
                yield Batch(pick_columns(batch, piece.file, found), piece.file.location)


def _cut(database: Connection, table: str, key: SelectedColumn, rows: int, count: int) -> list[str]:
    """Return conditions for ranges of about equal size. The server finds the bounds, so they follow its collation."""
    is_instant = pa.types.is_timestamp(key.type) and key.type.tz
    if is_instant or pa.types.is_floating(key.type) or pa.types.is_nested(key.type):
        return ["TRUE"]  # For these types, a literal may differ from the stored value.
    name = database.quoted(key.name)
    conditions = []
    from_bound = past_bound = "TRUE"
    for _ in range(count - 1):
        query = _Selection(table, [key]).query
        found = database.execute(f"{query} WHERE {past_bound} ORDER BY {name} LIMIT 1 OFFSET {rows // count}")
        if not found or found[0][0] is None:
            break
        bound = database.literal(key.array(found[0])[0].as_py())
        conditions.append(f"{from_bound} AND {name} < {bound}")
        from_bound = f"{name} >= {bound}"
        past_bound = f"{name} > {bound}"
    return [*conditions, from_bound]


def _with_booleans(columns: list[SelectedColumn], request: Request) -> Iterator[SelectedColumn]:
    """MySQL's TINYINT(1) is a number, unless the config only asks whether it is true, as in `where = "is_open"`."""
    names = [column.name for column in columns]
    as_value = {match_name(name, names) for name in request.columns}
    as_truth: set[str | None] = set()
    conditions = [*request.conditions.values(), *filter(None, [request.where])]
    for expression in [*conditions, *request.computed.values()]:
        if not isinstance(expression, Condition):
            as_value |= {match_name(name, names) for name in expression.columns()}
            continue
        from sqlglot import exp  # slow to import

        for node in expression.parse().find_all(exp.Column):
            is_truth = _is_truth_value(node, expression in conditions)
            (as_truth if is_truth else as_value).add(match_name(node.name, names))
    for column in columns:
        is_boolean = column.may_be_boolean and column.name in as_truth - as_value
        yield replace(column, sql=f"{column.sql} <> 0", type=pa.bool_()) if is_boolean else column


def _is_truth_value(node: Expr, is_in_condition: bool) -> bool:
    from sqlglot import exp

    parent = node.parent
    if parent is None:
        return is_in_condition
    if isinstance(parent, exp.Paren):
        return _is_truth_value(parent, is_in_condition)
    if isinstance(parent, exp.If):  # This includes WHEN. In `CASE x WHEN a`, `a` is a value and not a condition.
        is_compared = isinstance(parent.parent, exp.Case) and parent.parent.this is not None
        return node is parent.this and not is_compared
    is_beside_truth = any(isinstance(each, exp.Boolean) for each in parent.iter_expressions())
    return isinstance(parent, exp.Connector | exp.Not) or is_beside_truth
