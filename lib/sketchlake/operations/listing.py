"""The size and age of each table."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sketchlake.contracts import CONTRACTS
from sketchlake.warehouse.reader import open_table


@dataclass(frozen=True)
class TableInfo:
    table: str
    rows: int
    bytes: int
    version: int
    updated: datetime
    age_seconds: int


def describe_tables(warehouse: str) -> list[TableInfo]:
    described = []
    for contract in CONTRACTS:
        if snapshot := open_table(warehouse, contract):
            size = sum(file.size for file in snapshot.files)
            updated = snapshot.last_write.at
            age = max(0, int((datetime.now(UTC) - updated).total_seconds()))
            described.append(TableInfo(contract.name, snapshot.rows, size, snapshot.version, updated, age))
    return described
