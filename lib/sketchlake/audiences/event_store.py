"""Reads `sampled_events`, which answers EVENT and TIMES."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask, offsets_of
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
from sketchlake.warehouse.row_groups import Bounds, group_bounds, read_groups

HEAD_HASH = -1  # of the row that describes a day's sample
_DAYS_BYTES = 512 << 20
_MATCHES_BYTES = 128 << 20


class Head(NamedTuple):
    """A day's sample holds each user whose hash is under `theta`, with these dimensions and rules."""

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
    """Of a day's files, by the fingerprint of the sketches that each goes with."""
    heads = {}
    for file in files:
        for rows in read_groups(file, group_bounds(file, "hash", _may_have_a_head), ["fingerprint", *Head._fields]):
            for row in rows.filter(pc.is_valid(rows["theta"])).to_pylist():
                heads[row["fingerprint"]] = Head(row["theta"], row["checksum"], dict(row["definitions"]))
    return heads


def read_rows(files: Sequence[DataFile], fingerprint: str) -> pa.Table:
    """A day's `hash`, `segments` and `events`, in no particular order."""
    rows = pa.concat_tables([file.read(["hash", "fingerprint", "segments", "events"]) for file in files])
    is_current = pc.and_(pc.starts_with(rows["fingerprint"], fingerprint), pc.is_valid(rows["events"]))
    return rows.drop_columns("fingerprint").filter(is_current)


@dataclass
class _DayEvents:
    """The rows are in the order of their users' hashes. `rows[starts[i]:starts[i + 1]]` have the segment `names[i]`."""

    users: Array
    user_of_row: Array
    events: Array
    names: pa.Array
    starts: Array
    rows: Array

    @classmethod
    def read(cls, files: Sequence[DataFile], fingerprint: str) -> "_DayEvents":
        stored = read_rows(files, fingerprint)
        hashes, events, segments = (stored[name].combine_chunks() for name in ("hash", "events", "segments"))
        if (np.diff(np.from_dlpack(hashes)) < 0).any():
            hashes, events, segments = (each.take(pc.sort_indices(hashes)) for each in (hashes, events, segments))
        is_first = np.diff(np.from_dlpack(hashes), prepend=-1) != 0
        encoded = segments.flatten().dictionary_encode()
        codes = np.from_dlpack(encoded.indices)
        order = np.argsort(codes.astype(np.min_scalar_type(len(encoded.dictionary))), kind="stable")
        return cls(
            users=np.from_dlpack(hashes)[is_first],
            user_of_row=np.cumsum(is_first, dtype=np.int32) - 1,
            events=np.from_dlpack(events),
            names=encoded.dictionary,
            starts=offsets_of(np.bincount(codes)),
            rows=np.from_dlpack(pc.list_parent_indices(segments)).astype(np.int32)[order],
        )

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values())

    def matching(self, config: Config, condition: Expression, theta: int) -> Sketch:
        rows = np.flatnonzero(meets(condition, functools.partial(self._have, config)))
        users = self.user_of_row.take(rows)
        firsts = np.flatnonzero(np.diff(users, prepend=-1))
        events = np.add.reduceat(self.events.take(rows), firsts)
        return Sketch(b"", Sample(self.users.take(users.take(firsts)), theta), events)

    def _have(self, config: Config, named: Term | Like) -> Mask:
        has = np.full(len(self.events), named == ALL)
        if isinstance(named, Like):
            stored = hints.glob_as_stored(config, named)
            regex = stored.regex_after(f"{stored.dimension}:")
        else:
            regex = Like(named.dimension, "").regex_after(":".join(hints.as_stored(config, named)))
        for code in places_of_matches(self.names, regex):
            has[self.rows[self.starts[code] : self.starts[code + 1]]] = True
        return has


class EventStore:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._files = Watched(config.warehouse, SAMPLED_EVENTS, files_by_day)
        self._days = Cache(_DAYS_BYTES)
        self._matches = Cache(_MATCHES_BYTES)

    def sketches(self, store: SketchStore, condition: Expression, days: list[date]) -> dict[date, Sketch]:
        """For each day, the sampled users with an event that meets the condition, and how many they have."""
        files = self._files()
        versions = {day: (files.get(day, ()), store.day(day).fingerprint) for day in days}
        heads = {day: self._head(*version) for day, version in versions.items()}
        names = {ALL.defined_by, *(part.defined_by for part in parts(condition) if isinstance(part, Term | Like))}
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
        return {day: self._matching(*versions[day], condition, thetas[day]) for day in days}

    def _head(self, files: tuple[DataFile, ...], fingerprint: str) -> Head | None:
        return self._matches.get(files, lambda: read_heads(files), lambda _: 10_000).get(fingerprint)

    def _matching(self, files: tuple[DataFile, ...], fingerprint: str, condition: Expression, theta: int) -> Sketch:
        def match() -> Sketch:
            day = self._days.get(
                (files, fingerprint), lambda: _DayEvents.read(files, fingerprint), lambda it: it.nbytes
            )
            return day.matching(self._config, condition, theta)

        return self._matches.get((files, fingerprint, condition), match, lambda sketch: sketch.nbytes)
