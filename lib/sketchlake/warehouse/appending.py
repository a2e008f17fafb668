"""Appends a few rows to a table, in this process."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from sketchlake.warehouse.commits import OvertakenError, commit
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.migrations import migrated_table
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.writer import TableWriter

_ATTEMPTS = 50


def append_onto(base: Snapshot, rows: Sequence[Mapping[str, Any]], author: str) -> None:
    """Append rows that depend on the rows of `base`, such as sequence numbers. It fails if the table has changed."""
    commit(base, base.contract, _written(base, rows), author, replaced=[])


def append(warehouse: str, contract: Contract, rows: Sequence[Mapping[str, Any]], author: str) -> None:
    """Append rows that do not depend on other rows. If another process commits first, this tries again."""
    files = _written(migrated_table(warehouse, contract), rows)
    for attempt in itertools.count(1):
        try:
            commit(migrated_table(warehouse, contract), contract, files, author, replaced=[])
            return
        except OvertakenError:
            if attempt == _ATTEMPTS:
                raise


def _written(table: Snapshot, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    batch = pa.RecordBatch.from_pylist(rows, table.schema)
    return list(TableWriter(table.location, table.contract).files([batch]))
