"""What the server keeps between requests. All of it is bounded, and none of it outlives the server."""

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


def version_of(*tables: Snapshot | None) -> tuple[object, ...]:
    """It differs whenever their rows may, even if a table was deleted and made again."""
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
        """One for each name. Requests that need it at the same time wait for one of them to make it."""
        with self.lock(name):
            if name not in self._indexes or self._indexes[name][0] != version:
                self._indexes.pop(name, None)  # frees the old one first
                self._indexes[name] = version, make()
            return self._indexes[name][1]

    def rows(self, name: str, key: tuple[object, ...], make: Callable[[], pa.Table]) -> pa.Table:
        """A list that someone is paging through."""
        with self.lock(name):
            return self._lists.get((name, *key), make, lambda rows: rows.nbytes + 1000)

    def keep_upload(self, content: bytes, value: object, size: int) -> str:
        """Returns a key that is short enough for an address."""
        key = hashlib.sha256(content).hexdigest()[:20]
        self._uploads.put(key, value, size + 1000)
        return key

    def upload(self, key: str, kind: type[Value], remedy: str) -> Value:
        if not isinstance(value := self._uploads.find(key), kind):
            raise UserError(f"The server no longer has it. {remedy}")
        return value


async def _state(request: Request) -> PageState:
    return request.app.state.page


State = Annotated[PageState, Depends(_state)]
