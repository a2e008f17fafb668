"""Every segment of some days, largest first. A dimension may have a million values, so they stay in Arrow."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import as_mask
from sketchlake.audiences import algebra, definitions
from sketchlake.audiences.expression import ALL, Term
from sketchlake.audiences.store import Sketch, SketchStore, full_names
from sketchlake.sketches.estimate import Sample

_HELD_HASHES, _HELD_ROWS, _WALKED_AT_ONCE, _REMEMBERED = 16_000_000, 2_000_000, 4096, 100_000


@dataclass(frozen=True)
class Segment:
    segment: str  # as a term of an expression
    dimension: str
    value: str
    users: int
    low: int
    high: int
    exact: bool
    events: int


class Listing:
    def __init__(self, store: SketchStore, days: list[date], configured: set[str], day_sample: int) -> None:
        self._store, self._days, self._most_hashes = store, days, len(days) * day_sample
        self._uncovered = sum((Counter(store.day(day).uncovered) for day in days), Counter())
        self._known: dict[Term, Segment] = {}
        rows = definitions.defined_by(_totals(store, days), configured)
        self.totals = rows.take(np.argsort(-rows["users"].to_numpy(), kind="stable"))

    def largest(self, count: int) -> list[Term]:
        """By the sum of their daily users, and then by name."""
        order = [("users", "descending"), ("dimension", "ascending"), ("value", "ascending")]
        best = self.totals.take(pc.select_k_unstable(self.totals, count, order))
        return list(map(Term, best["dimension"].to_pylist(), best["value"].to_pylist()))

    def segments(self, pattern: str | None, limit: int | None) -> list[Segment]:
        """With a limit, it stops as soon as no other segment can be among them."""
        listed, chunk, hashes = list[Segment](), dict[Term, int](), 0
        for term, events, users in self._walk(pattern):
            if hashes >= _HELD_HASHES or len(chunk) == limit:
                listed += self.measure(chunk)
                chunk, hashes = {}, 0
                largest = heapq.nlargest(limit or 0, (segment.users for segment in listed))
                # A union has no more users than its days together, give or take their errors.
                if len(largest) == limit and 1.05 * users < largest[-1]:
                    break
            chunk[term] = events
            hashes += min(users, self._most_hashes) + 50 * len(self._days)
        return sorted(listed + self.measure(chunk), key=lambda segment: (-segment.users, segment.segment))[:limit]

    def _walk(self, pattern: str | None) -> Iterator[tuple[Term, int, int]]:
        rows = self.totals
        if pattern:
            pattern = pattern.casefold().replace('"', "")
            # A quick filter: any match holds the pattern's first plain run. Arrow folds case otherwise beyond ASCII.
            plain, names = re.split(r"[*?\[]", pattern.lstrip("*?"))[0], full_names(rows)
            holds = as_mask(pc.match_substring(pc.ascii_lower(names), plain))
            rows = rows.filter(holds | ~as_mask(pc.string_is_ascii(names)))
        for start in range(0, len(rows), _WALKED_AT_ONCE):
            for dimension, value, events, users in zip(
                *rows[start : start + _WALKED_AT_ONCE].to_pydict().values(), strict=True
            ):
                if not pattern or _matches(Term(dimension, value), pattern):
                    yield Term(dimension, value), events, users

    def measure(self, events: dict[Term, int]) -> list[Segment]:
        found = {term: self._known[term] for term in events.keys() & self._known.keys()}
        sketches = defaultdict(list)
        for rows in self._store.select(self._days, list(events.keys() - found.keys()), ["hll", "theta"]):
            for dimension, value, hll, theta, _ in zip(*rows.to_pydict().values(), strict=True):
                sketches[Term(dimension, value)].append(Sketch(hll, Sample.read(theta)))
        for term, own in sketches.items():
            size = algebra.union_size(own).widened(self._uncovered[term.defined_by])
            found[term] = Segment(str(term), term.dimension, term.value, *size.rounded(), events=events[term])
        if len(self._known) < _REMEMBERED:
            self._known = self._known | found  # a new one, as other threads may be reading it
        return list(found.values())


def _matches(term: Term, pattern: str) -> bool:
    name = "all" if term == ALL else ":".join(term).casefold()
    return pattern in name or fnmatchcase(name, pattern) or fnmatchcase(term.value.casefold(), pattern)


def _totals(store: SketchStore, days: list[date]) -> pa.RecordBatch:
    """Each segment's events, and the sum of its daily users."""
    held, room = list[pa.RecordBatch](), _HELD_ROWS
    for file in store.files(days):
        held += file.read(["dimension", "value", "events", "users"]).to_batches()
        if (room := room - file.rows) < 0:
            held = [_added_up(held)]
            room = max(_HELD_ROWS, len(held[0]))
    return _added_up(held)


def _added_up(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    rows = pa.concat_batches(batches)
    segments = full_names(rows).dictionary_encode().indices.to_numpy()  # numbered in the order of first appearance
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(segments), prepend=-1))
    sums = {name: np.bincount(segments, rows[name].to_numpy()).astype(np.int64) for name in ("events", "users")}
    return pa.record_batch({name: rows[name].take(firsts) for name in ("dimension", "value")} | sums)
