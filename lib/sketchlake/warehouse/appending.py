"""Creates tables, and appends a few rows to them, without Spark."""

from collections.abc import Mapping

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from sketchlake.warehouse.contract import FORMAT_PROPERTY, FORMAT_VERSION, Contract
from sketchlake.warehouse.reader import Snapshot, open_table


def table_of(warehouse: str, contract: Contract, properties: Mapping[str, str] = {}) -> Snapshot:
    """The table as it stands, created with these properties if it is new."""
    while not (snapshot := open_table(warehouse, contract)):
        DeltaTable.create(
            f"{warehouse}/{contract.name}",
            contract.schema,
            mode="ignore",
            partition_by=contract.partition_by,
            description=contract.grain,
            configuration={FORMAT_PROPERTY: str(FORMAT_VERSION), **properties},
            raise_if_key_not_exists=False,
        )
    return snapshot


def append(warehouse: str, contract: Contract, rows: pa.Table) -> None:
    # Without the columns' comments: delta-rs refuses those that differ from the stored ones.
    plain = pa.Table.from_arrays(rows.columns, rows.column_names)
    write_deltalake(table_of(warehouse, contract).location, plain, mode="append")
