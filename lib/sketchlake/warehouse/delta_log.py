"""Reads the commits of a table from its `_delta_log`."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from sketchlake import storage


class Commit(NamedTuple):
    version: int
    at: datetime
    is_write: bool  # false for compacting, vacuuming and altering, which leave the rows as they are
    removes_files: bool


def commit_location(table: str, version: int) -> str:
    return f"{table}/_delta_log/{version:020}.json"


def commits(table: str, newest: int) -> Iterator[Commit]:
    """From the version `newest` backwards, until the oldest commit that the log still has."""
    for version in range(newest, -1, -1):
        location = commit_location(table, version)
        if not (stored := storage.file_info(location)).is_file:
            return
        milliseconds = stored.mtime_ns // 10**6
        is_write = version == 0
        removes_files = False
        for action in map(json.loads, filter(bytes.strip, storage.read(location).splitlines())):
            if info := action.get("commitInfo"):
                milliseconds = info.get("timestamp") or milliseconds
                is_write |= info.get("operation") == "WRITE"  # a result without rows adds no file
            is_write |= any(action[kind]["dataChange"] for kind in ("add", "remove") if action.get(kind))
            removes_files |= bool(action.get("remove"))
        yield Commit(version, datetime.fromtimestamp(milliseconds / 1000, UTC), is_write, removes_files)
