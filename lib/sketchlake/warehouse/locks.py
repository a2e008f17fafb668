"""Lets processes take turns at a warehouse."""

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
    """It waits its turn, and the lock dies with its process."""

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
