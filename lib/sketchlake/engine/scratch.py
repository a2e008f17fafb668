"""The folder in which a job keeps the messages of its tasks. On Spark, the driver and every executor must reach it."""

from __future__ import annotations

import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from pyarrow import fs

from sketchlake import storage
from sketchlake.engine.tasks import is_remote
from sketchlake.errors import UserError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

SCRATCH_KEY = "spark.sketchlake.scratch"
_ABANDONED_AFTER = timedelta(days=2)
_STAMP = "%Y%m%dT%H%M%S%z"
_NAME = re.compile(r"sketchlake-(\d{8}T\d{6}Z)-[0-9a-f]{32}")


def is_local_master(master: str | None) -> bool:
    return re.fullmatch(r"local(\[.*])?", master or "local") is not None


@contextmanager
def spark_scratch_folder(session: SparkSession, warehouse: str | None) -> Iterator[str]:
    is_local = not is_remote(session) and is_local_master(session.sparkContext.master)
    with scratch_folder(_parent(session, warehouse, is_local), f"Name a folder in {SCRATCH_KEY}.", is_local) as folder:
        if not (is_local or storage.is_remote(folder)):
            # On a cluster the executors may be another user, who has the rights that the parent folder gives.
            with suppress(OSError):  # A mounted bucket has no modes.
                Path(folder).chmod(Path(folder).parent.stat().st_mode)
        yield folder


@contextmanager
def scratch_folder(parent: str, remedy: str, is_private: bool = False) -> Iterator[str]:
    """A new folder, which is removed afterwards. If a killed job leaves one behind, a later job removes it."""
    folder = f"{parent}/sketchlake-{datetime.now(UTC):%Y%m%dT%H%M%S}Z-{uuid.uuid4().hex}"
    system, path = storage.filesystem(folder)
    try:
        system.create_dir(path)
    except OSError as error:
        raise UserError(f"Cannot write temporary files to {parent}: {error}. {remedy}") from None
    if is_private and not storage.is_remote(folder):
        with suppress(OSError):  # A mounted bucket has no modes.
            Path(path).chmod(0o700)
    with suppress(OSError):  # A shared folder need not allow listing.
        remove_scratch_before(parent, datetime.now(UTC) - _ABANDONED_AFTER)
    try:
        yield folder
    finally:
        with suppress(OSError):
            system.delete_dir(path)


def _parent(session: SparkSession, warehouse: str | None, is_local: bool) -> str:
    if chosen := session.conf.get(SCRATCH_KEY, None):
        return storage.absolute(chosen, Path.cwd())
    if is_local:
        folders = os.environ.get("SPARK_LOCAL_DIRS") or session.sparkContext.getConf().get("spark.local.dir")
        return storage.absolute(folders.split(",")[0], Path.cwd()) if folders else tempfile.gettempdir()
    if warehouse is None:
        raise UserError(f"This job needs a folder that every executor can write to. Name one in {SCRATCH_KEY}.")
    return warehouse


def remove_scratch_before(parent: str, moment: datetime) -> None:
    system, path = storage.filesystem(parent)
    for entry in system.get_file_info(fs.FileSelector(path)):
        name = _NAME.fullmatch(entry.base_name)
        if name and datetime.strptime(name[1], _STAMP) < moment.replace(microsecond=0):
            with suppress(OSError):  # It may be another user's.
                system.delete_dir(entry.path)
