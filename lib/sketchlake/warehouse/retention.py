"""Deletes the old versions of a table: their data files, and their entries in the Delta log."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyarrow import fs

from sketchlake import storage
from sketchlake.warehouse import delta_log
from sketchlake.warehouse.migrations import KEEP_LOG
from sketchlake.warehouse.reader import Snapshot

_LEAST_LOG_DAYS = 30  # Delta's own default, so that DESCRIBE HISTORY shows what people expect
_LEAST_TOMBSTONE_DAYS = 7  # Delta's own default too, which protects other tools' running queries


def retention_properties(keep_days: int) -> dict[str, str]:
    """Return the table properties that make another tool's VACUUM keep as much as `maintain` does."""
    return {"delta.deletedFileRetentionDuration": f"interval {max(keep_days, _LEAST_TOMBSTONE_DAYS)} days"}


def expire(table: Snapshot, keep_days: int, needed: Collection[int]) -> int:
    """Delete old versions, and return the number of deleted files.

    The `needed` versions stay, and so do all versions that were current in the last `keep_days` days.
    """
    now = datetime.now(UTC)
    history = list(delta_log.commits(table.location, table.version))
    # After some time, Delta forgets when a file was removed, and VACUUM would delete it. So we list the versions to
    # keep.
    recent = [each for each in history if each.at > now - timedelta(days=keep_days)]
    kept = {each.version - 1 for each in recent if each.removes_files} | set(needed)
    kept = {version for version in kept if version < table.version and _opens(table.location, version)}
    deleted = DeltaTable(table.location).vacuum(
        retention_hours=24 * keep_days,
        dry_run=False,
        enforce_retention_duration=False,
        full=True,
        keep_versions=sorted(kept) or None,
        post_commithook_properties=KEEP_LOG,
    )
    log_start = now - timedelta(days=max(keep_days, _LEAST_LOG_DAYS))
    expired = [each.version for each in history if each.at <= log_start]
    oldest = min(max(expired, default=0), table.last_write.version, *kept)
    if history and oldest > history[-1].version and _opens(table.location, oldest):
        _drop_log_before(table.location, oldest)
    return len(deleted)


def purge(table: Snapshot) -> None:
    """Delete everything except the table's current version.

    This includes the old log, whose statistics contain values.
    """
    _drop_log_before(table.location, table.version)
    live = {storage.filesystem(file.location)[1] for file in table.files}
    system, root = storage.filesystem(table.location)
    for info in system.get_file_info(fs.FileSelector(root, recursive=True)):
        if info.is_file and info.path not in live and not storage.is_within(info.path, f"{root}/_delta_log"):
            system.delete_file(info.path)


def _opens(location: str, version: int) -> bool:
    try:
        DeltaTable(location, version)
    except DeltaError:
        return False
    return True


def _drop_log_before(location: str, version: int) -> None:
    """Replace the commits with a checkpoint. The oldest are deleted first, so that an interruption leaves no gap."""
    DeltaTable(location, version).create_checkpoint()
    system, folder = storage.filesystem(f"{location}/_delta_log")
    numbered = [
        (int(match[1]), info.path)
        for info in system.get_file_info(fs.FileSelector(folder, recursive=True))
        if info.is_file and (match := re.match(r"\.?(\d{20})\.", info.base_name))
    ]
    for number, path in sorted(numbered):
        if number < version:
            system.delete_file(path)
