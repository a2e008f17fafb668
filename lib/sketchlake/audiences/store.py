"""Finds single segments in `segment_sketches` by Parquet statistics, and remembers what it has read."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import filtered, whole
from sketchlake.arrays.threads import in_threads
from sketchlake.audiences.expression import ALL, Like, Term
from sketchlake.days import DayRange
from sketchlake.errors import UserError
from sketchlake.sketches.estimate import Hashes, Sample, hll_union, unite
from sketchlake.warehouse.cache import Cache
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.row_groups import Bounds, group_bounds, read_groups

Spellings = tuple[Term, ...]  # the terms under which one value may be stored

_CACHE_BYTES = 256 << 20
_ABSENT_BYTES = 200  # to remember that a day lacks a segment
_LAST_TEXT = "\U0010ffff"
_UNREAD = object()
_MOST_VALUES = 100_000  # that `--by` accepts of a dimension on one day
_FEW_SKETCHES = 32
_NO_EVENTS = np.empty(0, np.int64)
_KEY = ["dimension", "value"]


class StoredDay(NamedTuple):
    events: int
    definitions: dict[str, str]  # of `all`, and of each dimension and rule
    fingerprint: str
    uncovered: dict[str, int]  # how many of the day's events each dimension or rule has missed, if any

    def uncovered_after(self, events: int, updated: Collection[str]) -> dict[str, int]:
        """What `uncovered` becomes when the day has this many events, and only the `updated` names have seen them."""
        missed = {name: self.uncovered.get(name, 0) + abs(events - self.events) for name in self.definitions}
        return {name: count for name, count in missed.items() if count and name not in updated}


@dataclass
class Sketch:
    """One segment on one day."""

    hll: bytes  # empty if there is only a sample
    sample: Sample
    events: Hashes = field(default_factory=lambda: _NO_EVENTS)  # per sampled user; only for EVENT and TIMES

    @property
    def nbytes(self) -> int:
        return len(self.hll) + self.sample.hashes.nbytes + self.events.nbytes + 500


def _text_ranges(bounds: Bounds) -> Bounds:
    return [("", _LAST_TEXT) if least is None else (least, most) for least, most in bounds]


def _groups_of(file: DataFile, wanted: Mapping[str, list[str] | None]) -> list[int]:
    """The row groups that may hold a wanted value. Each dimension has a sorted list of values, or None for all."""
    dimensions, values = (group_bounds(file, name, _text_ranges) for name in _KEY)
    found = {
        number
        for dimension, sought in wanted.items()
        for number, (least, most) in enumerate(dimensions)
        if least <= dimension <= most
        and (sought is None or bisect_left(sought, values[number][0]) < bisect_right(sought, values[number][1]))
    }
    return sorted(found)


def _by_dimension(terms: Iterable[Term]) -> dict[str, list[str]]:
    return {name: [term.value for term in own] for name, own in groupby(sorted(terms), lambda term: term.dimension)}


def full_names(rows: pa.RecordBatch | pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(rows["dimension"], rows["value"], ":")


def matches(texts: pa.Array, regex: str) -> pa.Array:
    try:
        return pc.match_substring_regex(texts, regex)
    except pa.ArrowInvalid:
        raise UserError("A glob of LIKE is too long, or has a faulty set such as [a-]. Make it simpler.") from None


def places_of_matches(texts: pa.Array, regex: str) -> list[int]:
    return pc.indices_nonzero(matches(texts, regex)).to_pylist()


def _bytes_of(sketches: Iterable[Sketch]) -> int:
    return _ABSENT_BYTES + sum(sketch.nbytes for sketch in sketches)


def _as_one(sketches: list[Sketch]) -> list[Sketch]:
    if not sketches:
        return []
    theta = min(sketch.sample.theta for sketch in sketches)
    hll = hll_union(sketch.hll for sketch in sketches).get_result().serialize_compact()
    return [Sketch(hll, Sample(unite([sketch.sample.under(theta) for sketch in sketches]), theta))]


class SketchStore:
    """Reads one version of the table."""

    def __init__(
        self,
        files: Iterable[DataFile],
        properties: Mapping[str, str] = {},
        read_definitions: Callable[[Mapping[str, str]], dict[str, str]] = dict,
    ) -> None:
        self.properties = properties
        self._read_definitions = read_definitions
        self._files: dict[date, list[DataFile]] = defaultdict(list)
        for file in files:
            if file.rows:
                self._files[file.partition["day"]].append(file)
        self._days: dict[date, StoredDay] = {}
        self._sketches = Cache(_CACHE_BYTES)

    def days(self, within: DayRange) -> list[date]:
        return sorted(day for day in self._files if day in within)

    def files(self, days: list[date]) -> list[DataFile]:
        return [file for day in days for file in self._files[day]]

    def day(self, day: date) -> StoredDay:
        if day not in self._days:
            events, stored, fingerprint, uncovered = next(self.rows(day, {ALL}, list(StoredDay._fields)))[1]
            definitions = self._read_definitions(dict(stored))
            self._days[day] = StoredDay(events, definitions, fingerprint, dict(uncovered or []))
        return self._days[day]

    def everyone(self, day: date) -> Sample:
        """The day's sample of all its users."""
        return self.sketches(day, [ALL])[ALL].sample

    def sketches(self, day: date, terms: list[Term]) -> dict[Term, Sketch]:
        """The sketch of each term that had events on the day."""
        found = {term: self._sketches.find((day, term), _UNREAD) for term in terms}
        if unread := {term for term, sketch in found.items() if sketch is _UNREAD}:
            read = self._read_sketches(day, unread)
            for term in unread:
                found[term] = sketch = read.get(term)
                self._sketches.put((day, term), sketch, sketch.nbytes if sketch else _ABSENT_BYTES)
        return {term: sketch for term, sketch in found.items() if sketch}

    def united(self, days: tuple[date, ...], groups: Collection[Spellings]) -> dict[Spellings, list[Sketch]]:
        """For each group of terms, one sketch of all these days, or none if the terms had no events.

        A year of daily sketches would fill the cache. The groups are read together, because they may share row groups.
        """
        found = {group: self._sketches.find((days, group)) for group in groups}
        unread: dict[Spellings, list[Sketch]] = {group: [] for group, held in found.items() if held is None}
        terms = {term for group in unread for term in group}
        room = _CACHE_BYTES
        for day in days if unread else ():
            read = self._read_sketches(day, terms)
            for group, sketches in unread.items():
                sketches += [read[term] for term in group if term in read]
            room -= _bytes_of(read.values())
            if room < 0 or day == days[-1]:
                unread = dict(zip(unread, in_threads(_as_one, list(unread.values())), strict=True))
                room = max(_CACHE_BYTES, sum(map(_bytes_of, unread.values())))
        for group, sketches in unread.items():
            self._sketches.put((days, group), sketches, _bytes_of(sketches))
        return found | unread

    def _read_sketches(self, day: date, terms: set[Term]) -> dict[Term, Sketch]:
        return {term: Sketch(hll, Sample.read(theta)) for term, (hll, theta) in self.rows(day, terms, ["hll", "theta"])}

    def values(self, day: date, dimension: str) -> dict[str, Sketch]:
        """The sketch of each value that the dimension had on the day."""

        def read() -> dict[str, Sketch]:
            found = dict(islice(self._fitting(day, Like(dimension, "*")), _MOST_VALUES + 1))
            if len(found) > _MOST_VALUES:
                raise UserError(
                    f"{dimension} has over {_MOST_VALUES:,} values on {day}, too many for a row each. "
                    "`segments` lists the largest, and `profile` those that set an audience apart."
                )
            return found

        return self._sketches.get((day, dimension), read, lambda found: _bytes_of(found.values()))

    def fitting(self, day: date, like: Like) -> list[Sketch]:
        """The sketches of the values that fit a glob. If there are many, they are united into one."""

        def read() -> list[Sketch]:
            found = [sketch for _, sketch in self._fitting(day, like)]
            return found if len(found) <= _FEW_SKETCHES else _as_one(found)

        return self._sketches.get((day, like), read, _bytes_of)

    def _fitting(self, day: date, like: Like) -> Iterator[tuple[str, Sketch]]:
        prefix = re.split(r"[*?\[]", like.pattern)[0]
        regex = like.regex_after()
        for file in self.files([day]):
            values = group_bounds(file, "value", _text_ranges)
            groups = [
                number
                for number in _groups_of(file, {like.dimension: None})
                if values[number][0][: len(prefix)] <= prefix <= values[number][1]
            ]
            for table in read_groups(file, groups, [*_KEY, "hll", "theta"]):
                rows = whole(table)
                rows = filtered(rows, matches(rows["value"], regex))
                for dimension, value, hll, theta in zip(*(column.to_pylist() for column in rows.columns), strict=True):
                    if dimension == like.dimension:
                        yield value, Sketch(hll, Sample.read(theta))

    def present(self, day: date, terms: Sequence[Term]) -> list[Term]:
        """The terms that had events on the day. Their sketches are not read."""
        wanted = _by_dimension(terms)
        groups = [self._terms_in(file, group) for file in self.files([day]) for group in _groups_of(file, wanted)]
        return [term for term in terms if any(term in group for group in groups)]

    def _terms_in(self, file: DataFile, group: int) -> set[tuple[str, str]]:
        def read() -> set[tuple[str, str]]:
            (table,) = read_groups(file, [group], _KEY)
            return set(zip(*table.to_pydict().values(), strict=True))

        return self._sketches.get((file, group), read, lambda terms: _ABSENT_BYTES * (len(terms) + 1))

    def rows(self, day: date, terms: set[Term], columns: list[str]) -> Iterator[tuple[Term, list[Any]]]:
        """The values of the columns, for each of a few terms. It avoids the PyArrow functions that import pandas."""
        sought_values = {term.value for term in terms}
        for table in self._read([day], _by_dimension(terms), columns):
            dimensions, values, *others = table.columns
            for row, value in enumerate(values.to_pylist()):
                if value in sought_values and (term := Term(dimensions[row].as_py(), value)) in terms:
                    yield term, [column[row].as_py() for column in others]

    def scan(self, day: date, dimension: str, columns: list[str]) -> Iterator[pa.Table]:
        """The row groups that hold the dimension. They may also have rows of other dimensions."""
        return self._read([day], {dimension: None}, columns)

    def _read(self, days: list[date], wanted: Mapping[str, list[str] | None], columns: list[str]) -> Iterator[pa.Table]:
        for file in self.files(days):
            yield from read_groups(file, _groups_of(file, wanted), [*_KEY, *columns])
