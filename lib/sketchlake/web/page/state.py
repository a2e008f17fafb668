"""What the server keeps in memory between requests. Nothing here is written to disk."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import pyarrow as pa
from fastapi import Depends, Request

from sketchlake.errors import UserError
from sketchlake.warehouse.cache import Cache
from sketchlake.warehouse.reader import Snapshot
from sketchlake.web.page.claims import Claims

Value = TypeVar("Value")

_UPLOAD_BYTES = 32 << 20
_LIST_BYTES = 256 << 20
_BYTES_AN_ENTRY = 10_000  # an allowance for an entry's key and its Python objects


def version_of(*tables: Snapshot | None) -> tuple[object, ...]:
    """Return a value that changes whenever the tables' rows may have changed, even if a table was recreated."""
    return tuple(table and frozenset(table.files) for table in tables)


class PageState:
    def __init__(self) -> None:
        self.claims = Claims()
        self._uploads = Cache(_UPLOAD_BYTES)
        self._lists = Cache(_LIST_BYTES)
        self._indexes: dict[str, tuple[object, Any]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def lock(self, name: str) -> threading.Lock:
        return self._locks[name]

    def index(self, name: str, version: object, make: Callable[[], Value]) -> Value:
        """Return the index with this name, and rebuild it if the version has changed.

        Concurrent requests wait for it.
        """
        with self.lock(name):
            if name not in self._indexes or self._indexes[name][0] != version:
                self._indexes.pop(name, None)  # Free the old index's memory first.
                self._indexes[name] = version, make()
                pa.default_memory_pool().release_unused()
            return self._indexes[name][1]

    def rows(
        self,
        name: str,
        key: tuple[object, ...],
        make: Callable[[], pa.Table],
        is_current: Callable[[pa.Table], bool] = lambda _: True,
    ) -> pa.Table:
        """Return a cached list for paging, and build it if necessary.

        Lists of the same name are built one at a time.
        """
        rows = self._lists.find((name, *key))
        if rows is not None and is_current(rows):
            return rows
        with self.lock(name):
            rows = self._lists.find((name, *key))  # Another request may have built it while we waited.
            if rows is None or not is_current(rows):
                rows = make()
                self._lists.put((name, *key), rows, rows.nbytes + _BYTES_AN_ENTRY)
            return rows

    def keep_upload(self, content: bytes, value: object, size: int) -> str:
        """Keep an upload in memory, and return a key that is short enough for a URL."""
        key = hashlib.sha256(content).hexdigest()[:20]
        self._uploads.put(key, value, size + _BYTES_AN_ENTRY)
        return key

    def upload(self, key: str, kind: type[Value], remedy: str) -> Value:
        if not isinstance(value := self._uploads.find(key), kind):
            raise UserError(f"The server no longer has it. {remedy}")
        return value


async def _state(request: Request) -> PageState:
    return request.app.state.page


State = Annotated[PageState, Depends(_state)]
