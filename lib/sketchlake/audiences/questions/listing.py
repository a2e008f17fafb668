"""Every segment of some days, largest first. A dimension may have a million values, so they stay in Arrow."""

import functools
import heapq
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.threads import in_threads
from sketchlake.audiences import algebra, definitions
from sketchlake.audiences.expression import ALL, Term
from sketchlake.audiences.questions.segment_rows import SegmentRows, Total, as_totals
from sketchlake.audiences.store import Sketch, SketchStore, full_names
from sketchlake.sketches.estimate import Sample

_HELD_HASHES = 16_000_000
_WALKED_AT_ONCE = 4096
_REMEMBERED_SEGMENTS = 100_000
_LARGE_UNION = 20_000  # users
_ORDER = [("users", "descending"), ("dimension", "ascending"), ("value", "ascending")]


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
        self._days = days
        self._most_hashes = len(days) * day_sample  # of one segment
        self._uncovered = sum((Counter(store.day(day).uncovered) for day in days), Counter())
        self._known: dict[int, Segment] = {}
        self.rows = SegmentRows(store.files(days))
        self.totals = self.rows.totals
        if configured != {name for day in days for name in store.day(day).definitions}:
            self.totals = definitions.defined_by(self.totals, configured)

    @functools.cached_property
    def _largest_first(self) -> pa.RecordBatch:
        return self.totals.take(np.argsort(-self.totals["users"].to_numpy(), kind="stable"))

    def largest(self, count: int) -> pa.RecordBatch:
        """Rows of `totals`, by the sum of their daily users and then by name."""
        rows = self.totals
        if len(rows) > count:
            users = rows["users"].to_numpy()
            rows = rows.filter(users >= np.partition(users, -count)[-count])
        return rows.sort_by(_ORDER)[:count]

    def segments(self, pattern: str | None, limit: int | None) -> list[Segment]:
        """With a limit, it stops measuring as soon as no remaining segment can be large enough."""
        listed: list[Segment] = []
        waiting: list[Total] = []
        hashes = 0
        least = 0  # users that a segment needs to be within the limit
        for total in self._walk(pattern):
            if hashes >= _HELD_HASHES or len(waiting) == limit:
                listed += self.measure(waiting)
                waiting = []
                hashes = 0
                if limit and len(listed) >= limit:
                    least = heapq.nlargest(limit, (segment.users for segment in listed))[-1]
            # A union has no more users than its days together, apart from the errors of the estimates.
            if 1.05 * total.users < least:
                break
            waiting.append(total)
            hashes += min(total.users, self._most_hashes) + 50 * len(self._days)
        return sorted(listed + self.measure(waiting), key=lambda segment: (-segment.users, segment.segment))[:limit]

    def _walk(self, pattern: str | None) -> Iterator[Total]:
        rows = self._largest_first
        if pattern:
            pattern = pattern.casefold().replace('"', "")
            # A quick filter: every match contains the pattern's first part without wildcards. Names that are not ASCII
            # always pass, because Arrow and Python fold their letter case differently.
            plain = re.split(r"[*?\[]", pattern.lstrip("*?"))[0]
            names = full_names(rows)
            holds = as_mask(pc.match_substring(pc.ascii_lower(names), plain))
            rows = rows.filter(holds | ~as_mask(pc.string_is_ascii(names)))
        for start in range(0, len(rows), _WALKED_AT_ONCE):
            for total in as_totals(rows[start : start + _WALKED_AT_ONCE]):
                if not pattern or _matches(total.term, pattern):
                    yield total

    def measure(self, totals: list[Total]) -> list[Segment]:
        """Counts the users of these segments. The result is in the same order."""
        known = self._known
        unknown = [total for total in totals if total.number not in known]
        sketches: list[list[Sketch]] = [[] for _ in unknown]
        numbers = np.array([total.number for total in unknown], np.int64)
        for batch in self.rows.read(numbers, ["hll", "theta"], _read_sketches):
            for place, sketch in batch:
                sketches[place].append(sketch)
        # Threads help only where the unions are large enough for NumPy to do most of the work.
        is_large = sum(total.users for total in unknown) > _LARGE_UNION * len(unknown)
        sizes = in_threads(algebra.union_size, sketches) if is_large else map(algebra.union_size, sketches)
        found = {}
        for total, size in zip(unknown, sizes, strict=True):
            count = size.widened(self._uncovered[total.term.defined_by]).rounded()
            found[total.number] = Segment(str(total.term), total.dimension, total.value, *count, events=total.events)
        if len(known) < _REMEMBERED_SEGMENTS:
            self._known = known | found  # a new dict, because other threads may be reading the old one
        return [found.get(total.number) or known[total.number] for total in totals]


def _read_sketches(places: Array, rows: pa.RecordBatch) -> list[tuple[int, Sketch]]:
    columns = places.tolist(), rows["hll"].to_pylist(), rows["theta"].to_pylist()
    return [(place, Sketch(hll, Sample.read(theta))) for place, hll, theta in zip(*columns, strict=True)]


def _matches(term: Term, pattern: str) -> bool:
    name = "all" if term == ALL else ":".join(term).casefold()
    return pattern in name or fnmatchcase(name, pattern) or fnmatchcase(term.value.casefold(), pattern)
