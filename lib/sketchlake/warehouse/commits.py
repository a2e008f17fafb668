"""Commits written files as a new version of their table, but only if the table has not changed since the run read it.

Locks usually keep runs apart. But a lock on an object store can expire while its holder is paused. The check in this
module guarantees that a run never overwrites a commit that it has not seen.
"""

import re
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from sketchlake.errors import UserError
from sketchlake.warehouse.contract import Contract, is_kept
from sketchlake.warehouse.features import check_writable
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.migrations import KEEP_LOG
from sketchlake.warehouse.reader import Snapshot


class OvertakenError(UserError):
    """Someone else has written the table since it was read."""


def check_unchanged(base: Snapshot) -> Snapshot:
    """Return the latest version of the table, or raise if its rows differ from those of `base`.

    Compaction and vacuuming do not change the rows, so they are allowed.
    """
    if base.is_current():
        return base
    latest = Snapshot(base.location, DeltaTable(base.location), base.contract)
    if latest.delta.metadata().id != base.delta.metadata().id or not latest.is_as_of(base.version):
        raise OvertakenError(
            f"Another run or tool has written {base.location} since this run read its version {base.version}. "
            "That write is kept, and this run has stopped. Run it again."
        )
    return latest


def commit(
    base: Snapshot,
    contract: Contract,
    files: Sequence[dict[str, Any]],
    run_id: str,
    replaced: Sequence[object] | None,
    removed: Sequence[DataFile] = (),
) -> Snapshot:
    """Commit the files, which are rows of the channel FILES, and return the new version.

    `replaced` lists the partitions that the files replace. None means the whole table. An empty list means that the
    files are appended, and only then can `removed` name files of `base` to remove.
    """
    now = time.time_ns() // 10**6
    added = [
        AddAction(file["path"], file["size"], dict(re.findall("(.+)=(.+)/", file["path"])), now, True, file["stats"])
        for file in files
    ]
    appends = replaced is not None and not replaced
    keys = contract.partition_by
    while True:
        latest = check_unchanged(base)
        check_writable(latest.location, latest.delta, removes_rows=bool(removed) or not appends)
        if not set(removed) <= set(latest.files):
            raise UserError(f"Another tool has compacted {base.location} while this run changed it. Run it again.")
        try:
            latest.delta.create_write_transaction(
                [*added, *(_removal(latest, file, now) for file in removed)],
                "append" if appends else "overwrite",
                _schema_after(latest, contract) if replaced is None else latest.delta.schema(),
                keys,
                [(keys[0], "in", list(map(str, replaced)))] if replaced else None,
                commit_properties=CommitProperties({"userMetadata": run_id}, max_commit_retries=0),
                post_commithook_properties=KEEP_LOG,
            )
            return Snapshot(base.location, DeltaTable(base.location, latest.version + 1), contract)
        except CommitFailedError as error:
            if latest.is_current():
                raise UserError(f"Cannot commit to {base.location}: {error}") from None


def _removal(table: Snapshot, file: DataFile, now: int) -> RemoveAction:
    return RemoveAction(
        path=quote(file.location.removeprefix(f"{table.location}/"), safe="/="),
        data_change=True,
        deletion_timestamp=now,
        size=file.size,
        partition_values={key: str(value) for key, value in file.partition.items()},
    )


def _schema_after(table: Snapshot, contract: Contract) -> Schema:
    """Return the schema after a full overwrite.

    Only the columns that are kept from the input change. Columns that other tools have added stay.
    """
    if table.contract.kept == contract.kept:
        return table.delta.schema()
    own = {name for name, _, _ in contract.columns}
    taken = {name.casefold() for name in contract.schema.names}
    stored = [column for column in table.stored_schema if not is_kept(column)]
    others = [column for column in stored if column.name.casefold() not in taken]
    return Schema.from_arrow(pa.schema([*(column for column in stored if column.name in own), *contract.kept, *others]))
