"""Remembers what was read from the warehouse, up to a number of bytes. It is safe to use from several threads."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


class Cache:
    def __init__(self, most_bytes: int) -> None:
        self._entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(most_bytes, getsizeof=lambda entry: entry[1])
        self._lock = threading.Lock()

    def find(self, key: Hashable, default: Any = None) -> Any:
        with self._lock:
            return self._entries.get(key, (default,))[0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            self._entries[key] = value, min(size, int(self._entries.maxsize))

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def get(self, key: Hashable, make: Callable[[], Value], size: Callable[[Value], int]) -> Value:
        """The remembered value, or else a new one. Two threads that ask at the same time may both make it."""
        if (value := self.find(key)) is None:
            value = make()
            self.put(key, value, size(value))
        return value
