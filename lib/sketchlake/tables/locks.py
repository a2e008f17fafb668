"""Lets processes take turns at a warehouse."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sketchlake import storage
from sketchlake.errors import UserError

log = logging.getLogger(__name__)


@contextmanager
def locked(warehouse: str, purpose: str = "", quietly: bool = False) -> Iterator[None]:
    """It waits its turn, and the lock dies with its process."""
    if storage.is_remote(warehouse):
        yield
        return
    try:
        Path(warehouse).mkdir(parents=True, exist_ok=True)
        lock = FileLock(Path(warehouse, f".{purpose}.lock" if purpose else ".lock"))
        try:
            lock.acquire(blocking=quietly)
        except Timeout:
            log.info("Waiting for another run on %s to finish...", warehouse)
            lock.acquire()
    except OSError as error:
        raise UserError(f"Cannot write to {warehouse}: {error.strerror}. Check `warehouse`.") from None
    try:
        yield
    finally:
        lock.release()
