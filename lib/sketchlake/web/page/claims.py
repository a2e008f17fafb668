"""Tracks the pair that each reviewer is looking at, so that no other reviewer gets either of its records."""

import threading
from collections.abc import Iterable

from cachetools import TTLCache

Pair = tuple[str, str]

_SECONDS = 600  # After this time, we assume that the reviewer has left.
_MOST_REVIEWERS = 1000


class Claims:
    def __init__(self) -> None:
        self._held: TTLCache[str, Pair] = TTLCache(_MOST_REVIEWERS, _SECONDS)
        self._lock = threading.Lock()

    def claim(self, reviewer: str, pairs: Iterable[Pair]) -> Pair | None:
        """Claim and return the first free pair. The reviewer's previous claim is released."""
        with self._lock:
            self._held.pop(reviewer, None)
            taken = {record for pair in self._held.values() for record in pair}
            free = next((pair for pair in pairs if taken.isdisjoint(pair)), None)
            if free:
                self._held[reviewer] = free
            return free
