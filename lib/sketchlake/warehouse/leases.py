"""A lock on an object store: a Delta table without rows, whose last commit says whether it is held.

A commit succeeds only if no other came first, and the holder commits again and again while it lives. No clocks are
compared: a lease has run out once a waiter has seen no commit for long enough.
"""

import _thread
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable
from deltalake.exceptions import CommitFailedError, DeltaError

log = logging.getLogger(__name__)

LEASE_SECONDS = 60.0
_SCHEMA = pa.schema({"unused": pa.int32()})


def _commit(table: DeltaTable, state: str) -> None:
    """It fails if the table has moved on since it was loaded."""
    properties = CommitProperties({"userMetadata": state}, max_commit_retries=0)
    table.create_write_transaction([], "append", _SCHEMA, commit_properties=properties)


def _state(table: DeltaTable) -> str:
    return next(iter(table.history(1))).get("userMetadata", "")


def _acquire(location: str, holder: str, on_wait: Callable[[], None]) -> None:
    if not DeltaTable.is_deltatable(location):
        with suppress(DeltaError):  # another process was first
            DeltaTable.create(
                location, _SCHEMA, mode="ignore", configuration={"delta.logRetentionDuration": "interval 1 days"}
            )
    seen, since = -1, 0.0
    while True:
        table = DeltaTable(location)
        if (state := _state(table)) == holder:
            return
        is_held = state.startswith("held")
        if is_held and seen < 0:
            on_wait()
        if table.version() != seen:
            seen, since = table.version(), time.monotonic()
        if not is_held or time.monotonic() - since > LEASE_SECONDS:
            with suppress(CommitFailedError):
                _commit(table, holder)
                return
        time.sleep(LEASE_SECONDS / 200)


def _commit_if_held(location: str, holder: str, state: str) -> bool:
    """The log decides who holds it, and not the reply to our last commit, which may have been lost."""
    table = DeltaTable(location)
    if _state(table) != holder:
        return False
    _commit(table, state)
    return True


@contextmanager
def leased(location: str, on_wait: Callable[[], None]) -> Iterator[None]:
    holder = f"held by {uuid.uuid4().hex}"
    is_done = threading.Event()
    _acquire(location, holder, on_wait)

    def renew() -> None:
        while not is_done.wait(LEASE_SECONDS / 6):
            try:
                if not _commit_if_held(location, holder, holder):
                    log.error("Another run has taken the lock %s, as this one stood still. Run it again.", location)
                    _thread.interrupt_main()
                    return
            except (DeltaError, OSError) as error:  # the next try may get through
                log.warning("Cannot renew the lock %s: %s", location, error)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        is_done.set()
        renewer.join()
        with suppress(DeltaError, OSError):  # it runs out by itself
            _commit_if_held(location, holder, "free")
