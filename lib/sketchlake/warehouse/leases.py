"""A lock on an object store. It is a Delta table without rows, and its last commit says who holds the lock.

A Delta commit succeeds only if no other commit came first, so only one process can take the lock. The holder renews the
lock by committing regularly. If a waiting process sees no commit for LEASE_SECONDS, the lease has expired. The clocks
of different machines are never compared.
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
    """The commit fails if the table has changed since it was loaded."""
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
    seen = -1  # the last version that was seen
    since = 0.0
    while True:
        table = DeltaTable(location)
        if (state := _state(table)) == holder:
            return
        is_held = state.startswith("held")
        if is_held and seen < 0:
            on_wait()
        if table.version() != seen:
            seen = table.version()
            since = time.monotonic()
        if not is_held or time.monotonic() - since > LEASE_SECONDS:
            with suppress(CommitFailedError):
                _commit(table, holder)
                return
        time.sleep(LEASE_SECONDS / 200)


def _commit_if_held(location: str, holder: str, state: str) -> bool:
    """Read the log to see who holds the lock.

    The reply to our last commit may have been lost, so we cannot rely on it.
    """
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
                    log.error("Another run has taken the lock %s while this run was paused. Run it again.", location)
                    _thread.interrupt_main()
                    return
            except (DeltaError, OSError) as error:  # The next attempt may succeed.
                log.warning("Cannot renew the lock %s: %s", location, error)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        is_done.set()
        renewer.join()
        with suppress(DeltaError, OSError):  # The lease expires by itself.
            _commit_if_held(location, holder, "free")
