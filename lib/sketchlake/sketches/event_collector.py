"""Keeps the single events of a day's sampled users, beside the `DayCollector` that gathers its sketches."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import positions
from sketchlake.sketches.collector import DayCollector, Labels
from sketchlake.sketches.estimate import FULL_THETA
from sketchlake.sketches.event_rows import ROWS_A_SAMPLED_USER, EventRows, step_under
from sketchlake.sketches.samples import Sizes, day_cutoff

_NO_NAMES = pa.array([], pa.string())  # Until the rows are reduced, their codes are the collector's segment numbers.


class EventCollector:
    def __init__(self, day: int, sizes: Sizes) -> None:
        self.sketches = DayCollector(day, sizes)
        self._day_sample = sizes.day_sample
        self._most_rows = ROWS_A_SAMPLED_USER * sizes.day_sample
        self._theta = FULL_THETA
        self._held: list[EventRows] = []
        self._held_rows = 0
        self._held_bytes = 0

    @property
    def nbytes(self) -> int:
        return self.sketches.nbytes + self._held_bytes

    def add(self, rows: Array, hashes: Array, ranks: Array, dimensions: list[Labels]) -> None:
        """Like `DayCollector.add`. The first labels are the segment `all`, which the stored rows leave out."""
        segments = self.sketches.add(rows, hashes, ranks, dimensions)
        self._theta = min(self._theta, step_under(day_cutoff(self.sketches.gauge, self._day_sample)))
        sampled = np.flatnonzero(hashes < np.uint64(2 * self._theta))
        offsets, codes = _by_row(rows, sampled, dimensions[1:], segments[1:])
        theta_hashes = (hashes.take(sampled) >> np.uint64(1)).view(np.int64)
        self._hold(EventRows(self._theta, _NO_NAMES, theta_hashes, np.ones(len(sampled), np.int64), offsets, codes))
        if self._held_rows > 3 * self._most_rows // 2:
            self._hold(self._reduced())

    def partials(self) -> Iterator[pa.RecordBatch]:
        return self._reduced().partials(self.sketches.day)

    def _hold(self, rows: EventRows) -> None:
        self._held.append(rows)
        self._held_rows += len(rows)
        self._held_bytes += rows.nbytes

    def _reduced(self) -> EventRows:
        """Remove the held rows from the collector, and return them reduced."""
        rows = EventRows.joined(self._held, self.sketches.full_names()).reduced(self._theta, self._most_rows)
        self._held = []
        self._held_rows = self._held_bytes = 0
        self._theta = rows.theta
        return rows


def _by_row(rows: Array, sampled: Array, dimensions: list[Labels], segments: list[Array]) -> tuple[Array, Array]:
    """The offsets and segments of the sampled rows, from each dimension's segments of all the rows."""
    plain = [own for labels, own in zip(dimensions, segments, strict=True) if labels.offsets is None]
    lists = [
        (offsets_of(np.diff(labels.offsets)[rows]), own)
        for labels, own in zip(dimensions, segments, strict=True)
        if labels.offsets is not None
    ]
    list_sizes = [np.diff(starts)[sampled] for starts, _ in lists]
    offsets = offsets_of(sum(list_sizes, np.full(len(sampled), len(plain))))
    codes = np.empty(offsets[-1], np.int32)
    for place, own in enumerate(plain):
        codes[offsets[:-1] + place if lists else slice(place, None, len(plain))] = own.take(sampled)
    ends = offsets[:-1] + len(plain)
    for (starts, own), sizes in zip(lists, list_sizes, strict=True):
        within = positions(sizes)
        codes[np.repeat(ends, sizes) + within] = own[np.repeat(starts[sampled], sizes) + within]
        ends = ends + sizes
    return offsets, codes
