"""The `publish` job: copies result tables to MySQL or MariaDB, each replaced in one step."""

import os
import uuid
from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sketchlake.config import PublishConfig, required
from sketchlake.contracts import CONTRACTS
from sketchlake.engine.seam import Engine, Workload
from sketchlake.errors import UserError, suggestion
from sketchlake.formats.databases import connection, is_mysql, jdbc_options, talking_to
from sketchlake.sources.columns import quote_name
from sketchlake.warehouse.locks import locked
from sketchlake.warehouse.reader import Snapshot, result_table
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.task_reading import frame_of

_MARK = "Published by sketchlake"
_TYPES = {
    "boolean": "BOOLEAN",
    "byte": "TINYINT",
    "integer": "INT",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
}
_TYPES |= {"date": "DATE", "timestamp": "DATETIME(6)", "binary": "LONGBLOB"}
_MOST_CONNECTIONS, _ROWS_A_BATCH = 4, 5000


def publish(run: Run, tables: Sequence[str] = ()) -> dict[str, int]:
    """Each table's rows."""
    config = run.config
    settings, contracts = required(config.publish, "publish"), {contract.name: contract for contract in CONTRACTS}
    if not is_mysql(settings.url):
        raise UserError("publish.url: tables are published to MySQL or MariaDB. Begin it with jdbc:mysql://.")
    if settings.password_env and settings.password_env not in os.environ:
        raise UserError(f"The environment has no {settings.password_env}. Set it to the database's password.")
    if not (names := list(dict.fromkeys(tables or settings.tables))):
        raise UserError("Name the tables to publish, here or as `tables` in [publish].")
    for name in set(names) - contracts.keys():
        raise UserError(f"There is no table {name!r}. {suggestion(name, contracts)}")
    run.will_write()
    with locked(config.warehouse):  # so that the versions are those of whole runs
        snapshots = {name: result_table(config.warehouse, contracts[name], "run") for name in names}
    engine = run.engine(Workload(0, "writing to a database"), zone="UTC")
    with talking_to(settings.url), run.step("publish", "Copying the tables"):
        _replace(engine, settings, {settings.prefix + name: table for name, table in snapshots.items()})
    counts = {name: table.rows for name, table in snapshots.items()}
    run.finish(counts)
    return counts


def _replace(engine: Engine, settings: PublishConfig, tables: dict[str, Snapshot]) -> None:
    """All are filled under other names, and then one RENAME swaps them in."""
    options, tag = jdbc_options(engine.sql, settings.url, settings), uuid.uuid4().hex[:8]
    spare = {name: [quote_name(f"_{kind}_{tag}_{name}"[:64]) for kind in ("new", "old")] for name in tables}
    with connection(engine.sql, options) as database:
        statement, renames = database.createStatement(), []
        try:
            for name, table in tables.items():
                frame = frame_of(engine, table.files, table.schema)
                (new, old), columns = spare[name], _columns(database, name)
                # A copy of the last one keeps the indexes that its readers have added.
                like = f"LIKE {quote_name(name)}" if columns == frame.columns else _definition(frame)
                statement.execute(f"CREATE TABLE {new} {like}")
                rows = frame.select(*map(_as_stored, frame.schema)).coalesce(_MOST_CONNECTIONS)
                rows.write.format("jdbc").options(dbtable=new, batchsize=_ROWS_A_BATCH, **options).save(mode="append")
                renames += [f"{quote_name(name)} TO {old}"] * bool(columns) + [f"{new} TO {quote_name(name)}"]
            statement.execute(f"RENAME TABLE {', '.join(renames)}")
        finally:
            statement.execute(f"DROP TABLE IF EXISTS {', '.join(each for pair in spare.values() for each in pair)}")


def _columns(database: Any, name: str) -> list[str]:
    """Of the table that is there, if any. It must be one that was published."""
    query = database.prepareStatement(
        "SELECT column_name, table_comment FROM information_schema.columns "
        "JOIN information_schema.tables USING (table_schema, table_name) "
        "WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position"
    )
    query.setString(1, name)
    rows, columns = query.executeQuery(), []
    while rows.next():
        if rows.getString(2) != _MARK:
            raise UserError(
                f"The database has a table {name} that sketchlake did not publish. Set `prefix` in [publish]."
            )
        columns.append(rows.getString(1))
    return columns


def _definition(frame: DataFrame) -> str:
    def kind(of: T.DataType) -> str:
        return of.simpleString() if isinstance(of, T.DecimalType) else _TYPES.get(of.typeName(), "LONGTEXT")

    columns = ", ".join(f"{quote_name(field.name)} {kind(field.dataType)}" for field in frame.schema)
    return f"({columns}) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin COMMENT '{_MARK}'"


def _as_stored(field: T.StructField) -> Column:
    """Arrays and maps become JSON, and times are in UTC."""
    column, kind = F.col(quote_name(field.name)), field.dataType.typeName()
    if kind in ("array", "map"):
        column = F.to_json(column)
    elif kind in ("float", "double"):
        column = F.when(~F.isnan(column), column)
    elif kind == "timestamp":
        column = column.cast("timestamp_ntz")
    return column.alias(field.name)
