"""Makes the files that tasks have written a new version of their table."""

import re
import time
from collections.abc import Sequence
from typing import Any

from deltalake import CommitProperties, DeltaTable
from deltalake.transaction import AddAction, RemoveAction

from sketchlake.warehouse.writer import TableWriter


def commit(
    writer: TableWriter,
    files: list[dict[str, Any]],
    run_id: str,
    partitions: Sequence[object] | None = None,
    appends: bool = False,
) -> None:
    """The FILES replace all the table's, or those of some partitions, unless they are appended."""
    keys, now = writer.contract.partition_by, time.time_ns() // 10**6
    added: list[AddAction | RemoveAction] = [
        AddAction(path, size, dict(re.findall("(.+)=(.+)/", path)), now, True, stats)
        for _, path, size, stats in (file.values() for file in files)
    ]
    DeltaTable(writer.location).create_write_transaction(
        added,
        "append" if appends else "overwrite",
        writer.contract.schema,
        keys,
        [(keys[0], "in", list(map(str, partitions)))] if partitions is not None else None,
        commit_properties=CommitProperties({"userMetadata": run_id}),
    )
