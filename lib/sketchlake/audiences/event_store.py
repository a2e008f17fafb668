"""Reads `sampled_events`, which answers EVENT and TIMES."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask, filtered, offsets_of
from sketchlake.arrays.threads import in_threads
from sketchlake.audiences import definitions, hints
from sketchlake.audiences.evaluation import meets
from sketchlake.audiences.expression import ALL, Expression, Like, Term, parts
from sketchlake.audiences.stale_days import sketch_command
from sketchlake.audiences.store import Sketch, SketchStore, StoredDay, places_of_matches
from sketchlake.audiences.tables import SAMPLED_EVENTS
from sketchlake.config import Config
from sketchlake.days import describe_days
from sketchlake.errors import UserError
from sketchlake.sketches.estimate import Sample
from sketchlake.warehouse.cache import Cache
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import Snapshot, Watched
from sketchlake.warehouse.row_groups import Bounds, group_bounds, read_encoded, read_groups

HEAD_HASH = -1  # of the row that describes a day's sample
_COLUMNS = ["hash", "fingerprint", "segments", "events"]
_COMMON_SHARE = 0.1  # a term in more of the rows is slow to look up in the index, so the result is remembered
_DAYS_BYTES = 512 << 20
_MATCHES_BYTES = 128 << 20


class Head(NamedTuple):
    """Describes a day's sample. It has every user whose hash is under `theta`, and these dimensions and rules."""

    theta: int
    checksum: int
    definitions: dict[str, str]

    def covers(self, day: StoredDay, name: str) -> bool:
        return definitions.are_same(self.definitions.get(name), day.definitions.get(name))


def files_by_day(table: Snapshot | None) -> dict[date, tuple[DataFile, ...]]:
    files: dict[date, tuple[DataFile, ...]] = defaultdict(tuple)
    for file in table.files if table else []:
        files[file.partition["day"]] += (file,)
    return dict(files)


def _may_have_a_head(bounds: Bounds) -> list[int]:
    return [number for number, (least, _) in enumerate(bounds) if least is None or least <= HEAD_HASH]


def read_heads(files: Sequence[DataFile]) -> dict[str, Head]:
    """The head rows in a day's files, by the fingerprint of the sketches that each belongs to."""
    heads = {}
    for file in files:
        for rows in read_groups(file, group_bounds(file, "hash", _may_have_a_head), ["fingerprint", *Head._fields]):
            for row in rows.filter(pc.is_valid(rows["theta"])).to_pylist():
                heads[row["fingerprint"]] = Head(row["theta"], row["checksum"], dict(row["definitions"]))
    return heads


def read_rows(files: Sequence[DataFile], fingerprint: str) -> pa.Table:
    """A day's `hash`, `segments` and `events`, in no particular order."""
    rows = pa.concat_tables([file.read(_COLUMNS) for file in files])
    is_current = pc.and_(pc.starts_with(rows["fingerprint"], fingerprint), pc.is_valid(rows["events"]))
    return rows.drop_columns("fingerprint").filter(is_current)


@dataclass
class _EventRows:
    """One row group of a day. The rows with the segment `names[i]` are `rows[starts[i] : starts[i + 1]]`."""

    hashes: Array
    events: Array
    names: pa.Array
    starts: Array
    rows: Array
    _common: dict[Term | Like, Array] = field(default_factory=dict)  # a bit for each row

    @classmethod
    def of(cls, stored: pa.RecordBatch) -> "_EventRows":
        segments = stored["segments"].flatten()
        codes = np.from_dlpack(segments.indices)
        # A stable sort of 16-bit numbers is a radix sort, which is several times as fast.
        order = np.argsort(codes.astype(np.min_scalar_type(len(segments.dictionary))), kind="stable")
        return cls(
            hashes=np.from_dlpack(stored["hash"]),
            events=np.from_dlpack(stored["events"]),
            names=segments.dictionary,
            starts=offsets_of(np.bincount(codes, minlength=len(segments.dictionary))),
            rows=np.from_dlpack(pc.list_parent_indices(stored["segments"])).astype(np.int32).take(order),
        )

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self.hashes, self.events, self.names, self.starts, self.rows))

    def meeting(self, condition: Expression, stored_names: Mapping[Term | Like, Term | Like]) -> Array:
        """The rows whose events meet the condition."""
        if isinstance(condition, Term) and len(codes := self._codes(stored_names[condition])) == 1:
            rows = self._rows_of(codes[0])
            if (rows[1:] > rows[:-1]).all():  # no row lists the segment twice
                return rows
        return np.flatnonzero(meets(condition, lambda named: self._have(stored_names[named])))

    def _rows_of(self, code: int) -> Array:
        return self.rows[self.starts[code] : self.starts[code + 1]]

    def _have(self, named: Term | Like) -> Mask:
        if named in self._common:
            return np.unpackbits(self._common[named], count=len(self.events)).view(bool)
        has = np.full(len(self.events), named == ALL)
        for code in self._codes(named):
            has[self._rows_of(code)] = True
        if isinstance(named, Term) and np.count_nonzero(has) > _COMMON_SHARE * len(has):
            self._common[named] = np.packbits(has)
        return has

    def _codes(self, named: Term | Like) -> list[int]:
        if isinstance(named, Like):
            return places_of_matches(self.names, named.regex_after(f"{named.dimension}:"))
        # `pc.equal` would import pandas, to convert the text.
        name = ":".join(named)
        codes: Array = np.from_dlpack(pc.indices_nonzero(pc.starts_with(self.names, name)))
        lengths = np.from_dlpack(pc.binary_length(self.names))
        return codes[lengths[codes] == len(name.encode())].tolist()


def _read_day(files: Sequence[DataFile], fingerprint: str) -> list[_EventRows]:
    groups = []
    for rows in (rows for file in files for rows in read_encoded(file, _COLUMNS, ["fingerprint", "segments"])):
        fingerprints = rows["fingerprint"]
        is_current = pc.starts_with(fingerprints.dictionary, fingerprint).take(fingerprints.indices)
        is_wanted = pc.and_(is_current, rows["events"].is_valid())
        if is_wanted.true_count:
            groups.append(_EventRows.of(filtered(rows.drop_columns("fingerprint"), is_wanted)))
    return groups


def _by_user(hashes: Array, events: Array, theta: int) -> Sketch:
    if (hashes[1:] < hashes[:-1]).any():  # another tool has written the files
        order = np.argsort(hashes)
        hashes = hashes[order]
        events = events[order]
    is_last = np.ones(len(hashes), bool)
    np.not_equal(hashes[1:], hashes[:-1], out=is_last[:-1])
    lasts = np.flatnonzero(is_last)
    return Sketch(b"", Sample(hashes.take(lasts), theta), np.diff(np.cumsum(events).take(lasts), prepend=0))


class EventStore:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._files = Watched(config.warehouse, SAMPLED_EVENTS, files_by_day)
        self._days = Cache(_DAYS_BYTES)
        self._matches = Cache(_MATCHES_BYTES)

    def sketches(self, store: SketchStore, condition: Expression, days: list[date]) -> dict[date, Sketch]:
        """For each day, the sampled users with an event that meets the condition, and their numbers of events."""
        files = self._files()
        versions = {day: (files.get(day, ()), store.day(day).fingerprint) for day in days}
        heads = {day: self._head(*version) for day, version in versions.items()}
        named = [part for part in parts(condition) if isinstance(part, Term | Like)]
        names = {ALL.defined_by, *(part.defined_by for part in named)}
        thetas = {
            day: head.theta
            for day, head in heads.items()
            if head and all(head.covers(store.day(day), name) for name in names)
        }
        if lacking := [day for day in days if day not in thetas]:
            raise UserError(
                f"EVENT and TIMES need a sample of single events, and none with these dimensions and rules is stored "
                f"for {describe_days(lacking)}. While the log has those days, and the config has those names, sketch "
                f"them again ({sketch_command(self._config, lacking)}). Otherwise choose a range without them."
            )
        stored_names = hints.all_as_stored(self._config, named)
        found = {day: self._matches.find((*versions[day], condition)) for day in days}

        def match(day: date) -> Sketch:
            sketch = self._matching(*versions[day], condition, stored_names, thetas[day])
            self._matches.put((*versions[day], condition), sketch, sketch.nbytes)
            return sketch

        unmatched = [day for day in days if found[day] is None]
        # Threads speed up reading. On days that are in memory, they would mostly wait for the interpreter's lock.
        needs_reading = any(self._days.find(versions[day]) is None for day in unmatched)
        matched = in_threads(match, unmatched) if needs_reading else map(match, unmatched)
        return found | dict(zip(unmatched, matched, strict=True))

    def _head(self, files: tuple[DataFile, ...], fingerprint: str) -> Head | None:
        return self._matches.get(files, lambda: read_heads(files), lambda _: 10_000).get(fingerprint)

    def _matching(
        self,
        files: tuple[DataFile, ...],
        fingerprint: str,
        condition: Expression,
        stored_names: Mapping[Term | Like, Term | Like],
        theta: int,
    ) -> Sketch:
        groups = self._days.get(
            (files, fingerprint), lambda: _read_day(files, fingerprint), lambda read: sum(each.nbytes for each in read)
        )
        hashes = [np.empty(0, np.int64)]
        events = [np.empty(0, np.int64)]
        for group in groups:
            rows = group.meeting(condition, stored_names)
            hashes.append(group.hashes.take(rows))
            events.append(group.events.take(rows))
        return _by_user(np.concatenate(hashes), np.concatenate(events), theta)
