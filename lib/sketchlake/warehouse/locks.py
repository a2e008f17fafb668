"""Locks that let only one process at a time work on a warehouse."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sketchlake import storage
from sketchlake.errors import UserError
from sketchlake.warehouse.leases import leased

log = logging.getLogger(__name__)


@contextmanager
def locked(warehouse: str, purpose: str = "", quietly: bool = False) -> Iterator[None]:
    """Wait for a lock, and hold it during the block. The lock is also released if the process dies.

    Each `purpose` is a separate lock. The default one protects commits. `articles` and `merchants` each have a lock
    under the job's name. The lock "people" protects short appends, such as a person's decision.
    """

    def on_wait() -> None:
        log.log(logging.DEBUG if quietly else logging.INFO, "Waiting for another run on %s to finish...", warehouse)

    if storage.is_remote(warehouse):
        with leased(f"{warehouse}/_locks/{purpose or 'commits'}", on_wait):
            yield
        return
    try:
        Path(warehouse).mkdir(parents=True, exist_ok=True)
        lock = FileLock(Path(warehouse, f".{purpose}.lock" if purpose else ".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
    except OSError as error:
        raise UserError(f"Cannot write to {warehouse}: {error.strerror}. Check `warehouse`.") from None
    try:
        yield
    finally:
        lock.release()
