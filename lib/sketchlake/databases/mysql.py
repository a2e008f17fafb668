"""MySQL and MariaDB, through PyMySQL."""

import hashlib
import re
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE, FLAG

from sketchlake.databases.connection import PUBLISHED, Connection, Row, SelectedColumn
from sketchlake.databases.server import Server
from sketchlake.errors import UserError

# MySQL's JDBC driver and MariaDB's have different words for the same modes.
_TLS_MODES = {
    **dict.fromkeys(("disabled", "disable", "false"), "disabled"),
    "preferred": "preferred",
    **dict.fromkeys(("required", "trust"), "required"),
    **dict.fromkeys(("verify_ca", "verify-ca"), "verify_ca"),
    **dict.fromkeys(("verify_identity", "verify-full", "verify_full", "true"), "verify_identity"),
}
_BINARY_CHARSET = 63
_INTEGERS = {
    FIELD_TYPE.TINY: pa.int32(),
    FIELD_TYPE.SHORT: pa.int32(),
    FIELD_TYPE.YEAR: pa.int32(),
    FIELD_TYPE.INT24: pa.int32(),
    FIELD_TYPE.LONG: pa.int64(),
    FIELD_TYPE.LONGLONG: pa.int64(),
}
_A_WEEK = 7 * 86_400


class MySQL(Connection):
    error = pymysql.Error
    parameters = (
        *("sslMode", "useSSL", "requireSSL", "verifyServerCertificate", "trustServerCertificate", "serverSslCert"),
        *("disableSslHostnameVerification", "allowPublicKeyRetrieval", "connectTimeout", "socketTimeout"),
        *("localSocket", "sessionVariables", "tinyInt1isBit"),
        # The other parameters only tune the Java driver, and are ignored. Text is always UTF-8, and the server converts
        # times to UTC.
        *("useUnicode", "characterEncoding", "serverTimezone", "connectionTimeZone", "useLegacyDatetimeCode"),
        *("zeroDateTimeBehavior", "autoReconnect", "tcpKeepAlive", "useCompression", "allowMultiQueries"),
        *("rewriteBatchedStatements", "useBulkStmts", "useServerPrepStmts", "cachePrepStmts", "prepStmtCacheSize"),
        *("prepStmtCacheSqlLimit", "useCursorFetch", "defaultFetchSize", "permitMysqlScheme"),
    )
    column_types: ClassVar = {
        pa.bool_(): "tinyint(1)",
        pa.int8(): "tinyint",
        pa.int16(): "smallint",
        pa.int32(): "int",
        pa.int64(): "bigint",
        pa.float32(): "float",
        pa.float64(): "double",
        pa.date32(): "date",
        pa.timestamp("us"): "datetime(6)",
        pa.timestamp("us", "UTC"): "datetime(6)",
        pa.binary(): "longblob",
    }
    text_type = "longtext"
    json_type = "longtext"

    def _open(self) -> Any:
        server = self.server
        server.choice("allowPublicKeyRetrieval", ["true"])  # without TLS, PyMySQL always asks for the key
        socket_timeout = (server.number("socketTimeout") or 0) / 1000 or None
        # The timeouts are long, because a task may pause between batches, and the connection that holds the lock is
        # idle for the whole run.
        variables = [f"net_write_timeout = {_A_WEEK}", f"wait_timeout = {_A_WEEK}"]
        variables += filter(None, [server.parameter("sessionVariables")])
        connect: Any = pymysql.connect
        return connect(
            host=server.host,
            port=server.port or 3306,
            unix_socket=server.parameter("localSocket"),
            database=server.database,
            user=server.user,
            password=server.password.encode(),
            charset="utf8mb4",
            autocommit=True,
            conv=dict(pymysql.converters.encoders),  # no decoders: Arrow parses whole columns of text much faster
            init_command=f"SET {', '.join(variables)}",
            connect_timeout=(server.number("connectTimeout") or 30_000) / 1000,
            read_timeout=socket_timeout,
            write_timeout=socket_timeout,
            **_tls_options(server),
        )

    def quoted(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, value: object) -> str:
        with self._driver.cursor() as cursor:
            return cursor.mogrify("%s", [value])

    def columns(self, table: str) -> list[SelectedColumn]:
        with self._driver.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {table} LIMIT 0")
            # `description` does not say whether a column is unsigned, or is bytes.
            return [self._selected(field) for field in cursor._result.fields]

    def _selected(self, field: Any) -> SelectedColumn:
        name = self.quoted(field.name)
        text = SelectedColumn(field.name, name, pa.string(), pa.string())
        is_unsigned = bool(field.flags & FLAG.UNSIGNED)
        match field.type_code:
            case FIELD_TYPE.TINY if field.length == 1 and self.server.flag("tinyInt1isBit"):
                return replace(text, sql=f"{name} <> 0", type=pa.bool_())
            case FIELD_TYPE.TINY if field.length == 1:
                return replace(text, type=pa.int32(), may_be_boolean=True)
            case FIELD_TYPE.LONGLONG if is_unsigned:
                return replace(text, type=pa.decimal128(20, 0))
            case code if code in _INTEGERS:
                return replace(text, type=_INTEGERS[code])
            case FIELD_TYPE.BIT:
                return replace(text, sql=f"{name} + 0", type=pa.bool_() if field.length == 1 else pa.decimal128(20, 0))
            case FIELD_TYPE.FLOAT:  # MySQL sends a FLOAT with only six digits, which can move a longitude by 50 metres.
                return replace(text, sql=f"{name} + 0e0", type=pa.float32())
            case FIELD_TYPE.DOUBLE:
                return replace(text, type=pa.float64())
            case FIELD_TYPE.DECIMAL | FIELD_TYPE.NEWDECIMAL:
                digits = field.length - (field.scale > 0) - (not is_unsigned)
                return replace(text, type=pa.decimal128(min(max(digits, field.scale, 1), 38), field.scale))
            case FIELD_TYPE.TIMESTAMP:  # As text, it would be in the session's time zone.
                sql = f"CAST(NULLIF(UNIX_TIMESTAMP({name}), 0) * 1000000 AS SIGNED)"
                return replace(text, sql=sql, type=pa.timestamp("us", "UTC"))
            case FIELD_TYPE.DATETIME:  # these differences are null for a date such as 0000-00-00
                return replace(text, sql=f"TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {name})", type=pa.timestamp("us"))
            case FIELD_TYPE.DATE:
                return replace(text, sql=f"DATEDIFF({name}, '1970-01-01')", type=pa.date32())
            case FIELD_TYPE.TIME | FIELD_TYPE.JSON | FIELD_TYPE.NULL:
                return text
        return replace(text, type=pa.binary(), sent_as=pa.binary()) if field.charsetnr == _BINARY_CHARSET else text

    def leading_key(self, table: str) -> str | None:
        keys = self.execute(f"SHOW KEYS FROM {table} WHERE Key_name = 'PRIMARY' AND Seq_in_index = 1")
        return keys[0][4] if keys else None

    def share_snapshot(self) -> None:
        return None

    def stream(self, query: str, rows: int, snapshot: str | None = None) -> Iterator[Sequence[Row]]:
        with self._driver.cursor(pymysql.cursors.SSCursor) as cursor:
            cursor.execute(query)
            try:
                while fetched := cursor.fetchmany(rows):
                    yield fetched
            finally:  # Without this, closing the cursor reads all remaining rows, even if the connection is lost.
                cursor._result.unbuffered_active = False

    def try_lock(self) -> bool:
        # a lock's name has at most 64 characters
        database = hashlib.sha256(str(self.server.database).encode()).hexdigest()[:32]
        return self.execute(f"SELECT GET_LOCK('sketchlake publish {database}', 0)") == [("1",)]

    def comment(self, name: str) -> str | None:
        found = self.execute(f"SELECT table_comment FROM information_schema.tables WHERE {self._is_table(name)}")
        return found[0][0] if found else None

    def published_tables(self) -> list[str]:
        found = self.execute(
            "SELECT table_name FROM information_schema.tables "
            f"WHERE table_schema = DATABASE() AND table_comment = '{PUBLISHED}'"
        )
        return [name for (name,) in found]

    def is_referenced(self, name: str) -> bool:
        keys = "information_schema.referential_constraints WHERE unique_constraint_schema = DATABASE()"
        return self.count(f"{keys} AND referenced_table_name = {self.literal(name)}") > 0

    def stored_types(self, name: str) -> dict[str, str]:
        found = self.execute(
            "SELECT column_name, CAST(column_type AS CHAR) FROM information_schema.columns "
            f"WHERE {self._is_table(name)} ORDER BY ordinal_position"
        )
        # MariaDB adds a display width to every integer type. Only the width 1 matters, because it marks a BOOLEAN.
        return {column: re.sub(r"int\((?!1\))\d+\)", "int", kind) for column, kind in found}

    def _is_table(self, name: str) -> str:
        return f"table_schema = DATABASE() AND table_name = {self.literal(name)}"

    def _create(self, name: str, definitions: str) -> None:
        self.execute(
            f"CREATE TABLE {self.quoted(name)} ({definitions}) "
            f"ENGINE InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin COMMENT '{PUBLISHED}'"
        )

    def create_ledger(self, name: str) -> None:
        self._create(name, "batch VARCHAR(64) PRIMARY KEY")

    def claim(self, ledger: str, batch: str) -> bool:
        with self._driver.cursor() as cursor:
            return cursor.execute(f"INSERT IGNORE INTO {self.quoted(ledger)} VALUES ({self.literal(batch)})") == 1

    def create_staging(self, staging: str, name: str, schema: pa.Schema) -> None:
        if self.comment(name) is None:
            self._create(staging, self._definitions(self._types_of(schema)))
        else:  # A copy of the existing table keeps the indexes that users have added.
            self.execute(f"CREATE TABLE {self.quoted(staging)} LIKE {self.quoted(name)}")
            self._align_columns(staging, self._types_of(schema))

    def _position(self, before: str | None) -> str:
        return "FIRST" if before is None else f"AFTER {self.quoted(before)}"

    def insert(self, name: str, columns: list[str], rows: Sequence[Row]) -> None:
        self.execute("SET sql_mode = 'STRICT_ALL_TABLES'")  # otherwise a value that does not fit is cut short
        target = f"{self.quoted(name)} ({', '.join(map(self.quoted, columns))})".replace("%", "%%")
        with self._driver.cursor() as cursor:
            cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(columns))})", rows)

    def swap(self, stagings: dict[str, str]) -> None:
        renames = []
        for name, staging in stagings.items():
            if self.comment(name) == PUBLISHED:
                renames.append(f"{self.quoted(name)} TO {self.quoted(f'{staging}_old')}")
            renames.append(f"{self.quoted(staging)} TO {self.quoted(name)}")
        self.execute(f"RENAME TABLE {', '.join(renames)}")


def _tls_mode(server: Server) -> str:
    if mode := server.choice("sslMode", _TLS_MODES):
        return _TLS_MODES[mode]
    if not (server.flag("useSSL") or server.flag("requireSSL") or server.flag("verifyServerCertificate")):
        if server.flag("useSSL") is False:
            return "disabled"
        if not server.parameter("serverSslCert"):
            return "preferred"
    if server.flag("trustServerCertificate") or server.flag("verifyServerCertificate") is False:
        return "required"
    return "verify_ca" if server.flag("disableSslHostnameVerification") else "verify_identity"


def _tls_options(server: Server) -> dict[str, Any]:
    mode = _tls_mode(server)
    if mode in ("disabled", "preferred"):  # By default, PyMySQL uses TLS if the server offers it.
        return {"ssl_disabled": mode == "disabled"}
    try:
        context = ssl.create_default_context(cafile=server.parameter("serverSslCert"))
    except OSError as error:
        raise UserError(
            f"Cannot read the file that serverSslCert names: {error.strerror}. "
            "It must be a PEM file, at the same path on every machine."
        ) from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # MySQL's self-generated certificates fail the strict check.
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    return {"ssl": context}
