"""PostgreSQL, through Psycopg."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import psycopg
import pyarrow as pa
from psycopg import sql

from sketchlake.databases.connection import PUBLISHED, Connection, Row, SelectedColumn
from sketchlake.errors import UserError

_TLS_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_PLAIN_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int32(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
}
_LONGEST_NAME = 63  # in bytes; the server cuts a longer one short
_LOCK = zlib.crc32(b"sketchlake publish")
_IN_OWN_SCHEMA = "relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"


class PostgreSQL(Connection):
    error = psycopg.Error
    parameters = (
        *("ssl", "sslmode", "sslrootcert", "sslcert", "sslkey", "currentSchema", "options", "ApplicationName"),
        *("connectTimeout", "loginTimeout"),
        # The other parameters only tune the Java driver, and are ignored.
        *("reWriteBatchedInserts", "prepareThreshold", "stringtype", "tcpKeepAlive", "defaultRowFetchSize"),
        "binaryTransfer",
    )
    column_types: ClassVar = {
        pa.bool_(): "boolean",
        pa.int8(): "smallint",
        pa.int16(): "smallint",
        pa.int32(): "integer",
        pa.int64(): "bigint",
        pa.float32(): "real",
        pa.float64(): "double precision",
        pa.date32(): "date",
        pa.timestamp("us"): "timestamp without time zone",
        pa.timestamp("us", "UTC"): "timestamp with time zone",
        pa.binary(): "bytea",
    }
    text_type = "text"
    json_type = "jsonb"

    def _open(self) -> Any:
        server = self.server
        options = server.parameter("options") or ""
        if schema := server.parameter("currentSchema"):
            options += " -c search_path=" + schema.replace("\\", "\\\\").replace(" ", "\\ ")
        return psycopg.connect(
            host=server.host,
            port=server.port or 5432,
            dbname=server.database,
            user=server.user,
            password=server.password or None,
            sslmode=server.choice("sslmode", _TLS_MODES) or ("verify-full" if server.flag("ssl") else None),
            sslrootcert=server.parameter("sslrootcert"),
            sslcert=server.parameter("sslcert"),
            sslkey=server.parameter("sslkey"),
            options=options or None,
            application_name=server.parameter("ApplicationName") or "sketchlake",
            connect_timeout=server.number("connectTimeout") or server.number("loginTimeout") or 30,
            client_encoding="utf8",
            autocommit=True,
            prepare_threshold=None,  # a pooler may give each transaction another session
        )

    def quoted(self, name: str) -> str:
        return sql.Identifier(name).as_string(self._driver)

    def literal(self, value: object) -> str:
        return sql.Literal(value).as_string(self._driver)

    def _begin_long_transaction(self, isolation: str) -> None:
        self.execute(f"BEGIN ISOLATION LEVEL {isolation} READ ONLY")
        self.execute("SET LOCAL idle_in_transaction_session_timeout = '1d'")

    def columns(self, table: str) -> list[SelectedColumn]:
        return [self._selected(each) for each in self._driver.execute(f"SELECT * FROM {table} LIMIT 0").description]

    def _selected(self, column: psycopg.Column) -> SelectedColumn:
        name = self.quoted(column.name)
        known = self._driver.adapters.types.get(column.type_code)
        kind = known.name if known else None

        def selected(expression: str, of: pa.DataType, sent_as: pa.DataType | None = None) -> SelectedColumn:
            return SelectedColumn(column.name, expression, of, sent_as or of)

        if known and known.array_oid == column.type_code:
            if kind in _PLAIN_TYPES:
                return selected(name, pa.list_(_PLAIN_TYPES[kind]))
            return selected(f"{name}::text[]", pa.list_(pa.string()))
        if kind in _PLAIN_TYPES:
            return selected(name, _PLAIN_TYPES[kind])
        if kind in ("timestamp", "timestamptz"):
            ticks = f"CASE WHEN isfinite({name}) THEN (extract(epoch FROM {name}) * 1000000)::bigint END"
            return selected(ticks, pa.timestamp("us", "UTC" if kind == "timestamptz" else None), pa.int64())
        if kind == "date":
            return selected(f"CASE WHEN isfinite({name}) THEN {name} - '1970-01-01' END", pa.date32(), pa.int32())
        if kind == "numeric":
            is_bounded = column.precision is not None and 0 <= (column.scale or 0) <= column.precision <= 38
            decimal = pa.decimal128(column.precision, column.scale or 0) if is_bounded else pa.decimal128(38, 18)
            return selected(f"round(NULLIF({name}, 'NaN'), {decimal.scale})::text", decimal, pa.string())
        return selected(f"{name}::text", pa.string())

    def leading_key(self, table: str) -> str | None:
        found = self.execute(
            "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] "
            f"WHERE indisprimary AND indrelid = to_regclass({self.literal(table)})"
        )
        return found[0][0] if found else None

    def share_snapshot(self) -> str:
        self._begin_long_transaction("REPEATABLE READ")
        return self.execute("SELECT pg_export_snapshot()")[0][0]

    def stream(self, query: str, rows: int, snapshot: str | None = None) -> Iterator[Sequence[Row]]:
        self._begin_long_transaction("REPEATABLE READ")
        if snapshot:
            self.execute(f"SET TRANSACTION SNAPSHOT {self.literal(snapshot)}")
        self.execute("SET LOCAL cursor_tuple_fraction = 1")  # plan for all the rows, not for the first ones
        self.execute(f"DECLARE result NO SCROLL CURSOR FOR {query}")
        while fetched := self.execute(f"FETCH {rows} FROM result"):
            yield fetched
        self.execute("COMMIT")

    def try_lock(self) -> bool:
        # The lock belongs to a transaction. Behind a connection pooler, a session's lock would stay after we
        # disconnect.
        self._begin_long_transaction("READ COMMITTED")
        is_taken = self.execute(f"SELECT pg_try_advisory_xact_lock({_LOCK})")[0][0]
        if not is_taken:
            self.execute("COMMIT")
        return is_taken

    def _oid(self, name: str) -> str:
        """Look only in the current schema, so that a table of the same name in another schema is never touched."""
        return f"(SELECT oid FROM pg_class WHERE {_IN_OWN_SCHEMA} AND relname = {self.literal(name)})"

    def comment(self, name: str) -> str | None:
        if len(name.encode()) > _LONGEST_NAME:
            raise UserError(f"The name {name} is longer than PostgreSQL's {_LONGEST_NAME} bytes. Shorten `prefix`.")
        found = self.execute(f"SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = {self._oid(name)}")
        return (found[0][0] or "") if found else None

    def published_tables(self) -> list[str]:
        found = self.execute(
            f"SELECT relname FROM pg_class WHERE {_IN_OWN_SCHEMA} AND pg_has_role(relowner, 'USAGE') "
            f"AND obj_description(oid, 'pg_class') = '{PUBLISHED}'"
        )
        return [name for (name,) in found]

    def is_referenced(self, name: str) -> bool:
        return self.count(f"pg_constraint WHERE confrelid = {self._oid(name)}") > 0

    def stored_types(self, name: str) -> dict[str, str]:
        found = self.execute(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
            f"WHERE attrelid = {self._oid(name)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return {column: kind.replace("numeric", "decimal") for column, kind in found}

    def _create(self, kind: str, name: str, definitions: str) -> None:
        # Statements that are sent together form one transaction. So the table never exists without its comment.
        table = self.quoted(name)
        self.execute(f"CREATE {kind} {table} ({definitions}); COMMENT ON TABLE {table} IS '{PUBLISHED}'")

    def create_ledger(self, name: str) -> None:
        self._create("UNLOGGED TABLE", name, "batch text PRIMARY KEY")

    def claim(self, ledger: str, batch: str) -> bool:
        entry = f"INSERT INTO {self.quoted(ledger)} VALUES ({self.literal(batch)})"
        return bool(self.execute(f"{entry} ON CONFLICT DO NOTHING RETURNING batch"))

    def create_staging(self, staging: str, name: str, schema: pa.Schema) -> None:
        self._create("UNLOGGED TABLE", staging, self._definitions(self._types_of(schema)))

    def _position(self, before: str | None) -> str:
        return ""  # a new column always comes last

    def insert(self, name: str, columns: list[str], rows: Sequence[Row]) -> None:
        statement = f"COPY {self.quoted(name)} ({', '.join(map(self.quoted, columns))}) FROM STDIN"
        with self._driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)

    def swap(self, stagings: dict[str, str]) -> None:
        """Copy the rows instead of renaming the tables.

        After a rename, views, grants and indexes would follow the old table.
        """
        with self.transaction():
            for name, staging in stagings.items():
                types = self.stored_types(staging)
                if self.comment(name) == PUBLISHED:
                    self._align_columns(name, types)
                    self.execute(f"DELETE FROM {self.quoted(name)}")  # unlike TRUNCATE, it makes no reader wait
                else:
                    self._create("TABLE", name, self._definitions(types))
                columns = ", ".join(map(self.quoted, types))
                self.execute(
                    f"INSERT INTO {self.quoted(name)} ({columns}) SELECT {columns} FROM {self.quoted(staging)}"
                )
