"""Finds single segments in `segment_sketches` by Parquet statistics, and remembers what it has read."""

import functools
import threading
from bisect import bisect_left, bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.audiences.expression import ALL, Term
from sketchlake.days import DayRange
from sketchlake.sketches.estimate import Sample
from sketchlake.warehouse.reader import DataFile, Snapshot

_CACHE_BYTES, _SELECTED_BYTES, _GROUPS_AT_ONCE = 256 << 20, 8 << 20, 32
_KEY = ["dimension", "value"]


class StoredDay(NamedTuple):
    events: int
    definitions: dict[str, str]
    fingerprint: str


@dataclass
class Sketch:
    """One segment on one day."""

    hll: bytes  # empty if the sample alone stands for it
    sample: Sample

    @property
    def nbytes(self) -> int:
        return len(self.hll) + self.sample.hashes.nbytes + 500


class _IndexedFile:
    """It keeps the footer but not the file open, as a table can have thousands."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        with file.open() as parquet:
            self._metadata = parquet.metadata
        self._places = [self._metadata.schema.names.index(name) for name in _KEY]

    @functools.cached_property
    def _ranges(self) -> list[tuple[str, str, str, str]]:
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        return [(*self._range(group, self._places[0]), *self._range(group, self._places[1])) for group in groups]

    @staticmethod
    def _range(group: Any, place: int) -> tuple[str, str]:
        statistics = group.column(place).statistics
        return (statistics.min, statistics.max) if statistics and statistics.has_min_max else ("", "\U0010ffff")

    def groups(self, wanted: dict[str, list[str]]) -> list[int]:
        """Those that may hold any of these dimensions' values, which are sorted."""
        return [
            number
            for number, (least, most, least_value, most_value) in enumerate(self._ranges)
            if any(
                least <= dimension <= most and bisect_left(values, least_value) < bisect_right(values, most_value)
                for dimension, values in wanted.items()
            )
        ]

    def groups_of(self, dimension: str) -> list[int]:
        return [number for number, (least, most, _, _) in enumerate(self._ranges) if least <= dimension <= most]

    def read(self, groups: list[int], columns: list[str], at_once: int = 1) -> Iterator[pa.Table]:
        if groups:
            with self._file.open(metadata=self._metadata) as parquet:
                for start in range(0, len(groups), at_once):
                    yield parquet.read_row_groups(groups[start : start + at_once], [*_KEY, *columns], use_threads=False)

    def rows(self, wanted: set[Term], columns: list[str]) -> Iterator[tuple[Term, list[Any]]]:
        """For a few terms. It calls none of Arrow's functions that import pandas."""
        for table in self.read(self.groups(_by_dimension(wanted)), columns):
            for row, key in enumerate(zip(*(table[name].to_pylist() for name in _KEY), strict=True)):
                if key in wanted:
                    yield Term(*key), [table[name][row].as_py() for name in columns]


def _by_dimension(terms: Iterable[Term]) -> dict[str, list[str]]:
    return {name: [term.value for term in own] for name, own in groupby(sorted(terms), lambda term: term.dimension)}


def full_names(rows: pa.RecordBatch | pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(rows["dimension"], rows["value"], ":")


class SketchStore:
    """One version of the table."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._files: dict[date, list[DataFile]] = defaultdict(list)
        for file in snapshot.files:
            self._files[file.partition["day"]].append(file)
        self._indexed: dict[date, list[_IndexedFile]] = {}
        self._days: dict[date, StoredDay] = {}
        self._cache: OrderedDict[tuple[date, Term], Sketch | None] = OrderedDict()
        self._cached_bytes = 0
        self._cache_lock = threading.Lock()

    def days(self, within: DayRange) -> list[date]:
        return sorted(day for day in self._files if day in within)

    def files(self, days: list[date]) -> list[DataFile]:
        return [file for day in days for file in self._files[day]]

    def day(self, day: date) -> StoredDay:
        if day not in self._days:
            events, definitions, fingerprint = next(self.rows(day, {ALL}, list(StoredDay._fields)))[1]
            self._days[day] = StoredDay(events, dict(definitions), fingerprint)
        return self._days[day]

    def sketches(self, day: date, terms: list[Term]) -> dict[Term, Sketch]:
        """Those of the terms that had events on the day."""
        with self._cache_lock:
            found = {term: self._cache[day, term] for term in terms if (day, term) in self._cache}
            for term in found:
                self._cache.move_to_end((day, term))
        if missing := set(terms) - found.keys():
            read = {
                term: Sketch(hll, Sample.read(theta))
                for term, (hll, theta) in self.rows(day, missing, ["hll", "theta"])
            }
            for term in missing:
                found[term] = read.get(term)
                self._remember(day, term, found[term])
        return {term: sketch for term, sketch in found.items() if sketch}

    def rows(self, day: date, terms: set[Term], columns: list[str]) -> Iterator[tuple[Term, list[Any]]]:
        for file in self._files_of(day):
            yield from file.rows(terms, columns)

    def select(self, days: list[date], terms: list[Term], columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The rows of many terms, each with its term's `place` in the list."""
        wanted, names = _by_dimension(terms), pa.array(map(":".join, terms), pa.string())
        files = (file for day in days if terms for file in self._files_of(day))
        tables = (table for file in files for table in file.read(file.groups(wanted), columns, _GROUPS_AT_ONCE))
        for first in tables:
            held = [first]  # of several files, since each search indexes the names anew
            while sum(table.nbytes for table in held) < _SELECTED_BYTES and (more := next(tables, None)):
                held.append(more)
            rows = pa.concat_tables(held)
            places = pc.index_in(full_names(rows), names)
            yield from rows.append_column("place", places).filter(places.is_valid()).to_batches()

    def scan(self, day: date, dimension: str, columns: list[str]) -> Iterator[pa.Table]:
        """Row groups that hold the dimension, and perhaps its neighbours."""
        for file in self._files_of(day):
            yield from file.read(file.groups_of(dimension), columns)

    def _files_of(self, day: date) -> list[_IndexedFile]:
        if day not in self._indexed:
            self._indexed[day] = [_IndexedFile(file) for file in self._files[day]]
        return self._indexed[day]

    def _remember(self, day: date, term: Term, sketch: Sketch | None) -> None:
        def size(sketch: Sketch | None) -> int:
            return sketch.nbytes if sketch else 200

        with self._cache_lock:
            if (day, term) not in self._cache:
                self._cache[day, term] = sketch
                self._cached_bytes += size(sketch)
            while self._cached_bytes > _CACHE_BYTES:
                self._cached_bytes -= size(self._cache.popitem(last=False)[1])
