"""Checks whether other tools have changed a table in a way that sketchlake does not support.

Each error names the feature, and says how to remove it.
"""

from itertools import takewhile
from typing import NoReturn

import pyarrow as pa
from deltalake import DeltaTable

from sketchlake import storage
from sketchlake.errors import UserError
from sketchlake.warehouse.contract import FORMAT_PROPERTY, Contract

# Older Delta protocol versions give every table the first five features, even if the table does not use them.
_WRITER_FEATURES = {
    "appendOnly",
    "invariants",
    "checkConstraints",
    "changeDataFeed",
    "generatedColumns",
    "timestampNtz",
}
_READER_FEATURES = {"timestampNtz"}
_CONSTRAINT_PREFIX = "delta.constraints."
_COLUMN_RULES = (b"delta.invariants", b"delta.generationExpression", b"delta.identity.start")


def check_readable(location: str, table: DeltaTable, contract: Contract) -> None:
    metadata = table.metadata()
    protocol = table.protocol()
    stored_format = metadata.configuration.get(FORMAT_PROPERTY)
    if stored_format is None:
        raise UserError(f"{location} is not one of sketchlake's tables. Choose another `warehouse`.")
    if int(stored_format) > contract.format:
        raise UserError(f"{location} has format {stored_format}, from a newer sketchlake. Upgrade to read it.")
    features = ["columnMapping"] if protocol.min_reader_version == 2 else protocol.reader_features or []
    for feature in sorted(set(features) - _READER_FEATURES):
        _refuse(location, f"the Delta feature {feature}", f"DROP FEATURE {feature}")
    if metadata.partition_columns != contract.partition_by:
        raise UserError(
            f"{location} is partitioned by {metadata.partition_columns}, and must be by {contract.partition_by}. "
            "Go back to the version before that change with RESTORE TABLE."
        )
    stored = {column.name for column in table.schema().fields}
    later = {name for names in contract.added_in_format.values() for name in names}
    for name, _, _ in contract.columns:
        if name not in stored and name not in later:
            raise UserError(f"{location} has lost its column {name}. Go back to a version with it with RESTORE TABLE.")


def check_alterable(location: str, table: DeltaTable) -> None:
    """Check that we can commit to the table at all, even if the commit changes no row."""
    features = set(table.protocol().writer_features or []) - _WRITER_FEATURES
    if "clustering" in features:
        _refuse_clustering(location, table)
    if features:
        # Row tracking depends on `domainMetadata`, so that feature must be dropped last.
        names = sorted(features, key=lambda name: (name == "domainMetadata", name))
        _refuse(location, f"the Delta feature {', '.join(names)}", *(f"DROP FEATURE {name}" for name in names))


def check_writable(location: str, table: DeltaTable, removes_rows: bool) -> None:
    """Refuse tables with constraints. Our tasks write the Parquet files directly, so nothing would enforce them."""
    check_alterable(location, table)
    properties = table.metadata().configuration
    if removes_rows and properties.get("delta.appendOnly", "").lower() == "true":
        _refuse(location, "delta.appendOnly", "SET TBLPROPERTIES (delta.appendOnly = false)")
    for name in (key.removeprefix(_CONSTRAINT_PREFIX) for key in properties if key.startswith(_CONSTRAINT_PREFIX)):
        _refuse(location, f"the CHECK constraint {name}", f"DROP CONSTRAINT {name}")
    for column in pa.schema(table.schema().to_arrow()):
        if not column.nullable:
            _refuse(location, f"NOT NULL on {column.name}", f"ALTER COLUMN `{column.name}` DROP NOT NULL")
        for rule in set(_COLUMN_RULES) & (column.metadata or {}).keys():
            raise UserError(
                f"{location} has {rule.decode()} on its column {column.name}, which sketchlake does not support. "
                "Go back to the version before that change with RESTORE TABLE."
            )


def _refuse_clustering(location: str, table: DeltaTable) -> NoReturn:
    """Delta cannot drop this feature, so the user must restore the last version without it."""
    since_restore = takewhile(lambda commit: commit.get("operation") != "RESTORE", table.history())
    clustered = [commit["version"] for commit in since_restore if commit.get("operation") == "CLUSTER BY"]
    version = min(clustered) - 1 if clustered else "<the last version without it>"
    _refuse_with(
        location,
        "liquid clustering",
        "SET spark.databricks.delta.restore.protocolDowngradeAllowed = true; "
        f"RESTORE TABLE {_sql_name(location)} TO VERSION AS OF {version}",
    )


def _refuse(location: str, what: str, *alterations: str) -> NoReturn:
    _refuse_with(location, what, "; ".join(f"ALTER TABLE {_sql_name(location)} {each}" for each in alterations))


def _sql_name(location: str) -> str:
    return "delta.`" + storage.spark_path(location).replace("`", "``") + "`"


def _refuse_with(location: str, what: str, statements: str) -> NoReturn:
    raise UserError(
        f"{location} has been given {what}, which sketchlake does not support. In Spark SQL, run: {statements}"
    )
