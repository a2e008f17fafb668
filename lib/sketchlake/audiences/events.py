"""Reads the `[events]` source. Each row becomes a user, a day, dimension values and a flag for each rule."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Mask, as_mask, offsets_of
from sketchlake.arrays.murmur import WideHashes, wide_hashes
from sketchlake.audiences import definitions
from sketchlake.audiences.counted_files import CountedFiles
from sketchlake.audiences.erased_users import ErasedUsers
from sketchlake.audiences.spelling import EMPTY_VALUES, PLACEHOLDER_IDS, is_listed, normalised_ids, normalised_values
from sketchlake.audiences.store import SketchStore
from sketchlake.audiences.table_settings import normalises_ids
from sketchlake.audiences.tables import ERASED_USERS, SEGMENT_SKETCHES, SKETCH_INPUTS
from sketchlake.config import Config, EventsConfig, required
from sketchlake.days import ALL_DAYS, SNAPSHOT_DAY, DayRange, day_number
from sketchlake.errors import UserError, suggestion
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.ids import as_text, id_faults, id_text, plain
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Batch, DayOf, Request, Source
from sketchlake.sources.times import FAULTS, Days, to_days
from sketchlake.sources.window import Window
from sketchlake.sql.conditions import Condition
from sketchlake.warehouse.reader import open_table


@dataclass
class Events:
    users: pa.Array
    rows_by_day: dict[int, np.ndarray]  # the accepted rows
    values: dict[str, pa.Array]  # by dimension: texts, or lists of texts
    rules: dict[str, Mask]
    # By day, the events of placeholders and of erased users. A stored day may have counted them.
    excluded_by_day: dict[int, int]

    @functools.cached_property
    def hashes(self) -> WideHashes:
        return wide_hashes(self.users)

    def accepted(self) -> Mask:
        if sum(map(len, self.rows_by_day.values())) == len(self.users):
            return np.ones(len(self.users), bool)
        mask = np.zeros(len(self.users), bool)
        for rows in self.rows_by_day.values():
            mask[rows] = True
        return mask


@dataclass(frozen=True)
class EventParser:
    """Turns batches into events. It holds all that a task needs to know about the log."""

    config: EventsConfig
    zone: str
    days: DayRange
    dimensions: dict[str, str]
    untyped: bool
    has_rules: bool
    normalises_ids: bool
    erased: ErasedUsers

    @functools.cached_property
    def ignored_ids(self) -> frozenset[str]:
        own = pa.array(self.config.ignore_users, pa.string())
        return PLACEHOLDER_IDS | {*self.config.ignore_users, *normalised_ids(own).to_pylist()}

    def parse(self, batch: Batch, account: RowAccount) -> Events:
        parts = [plain(batch.columns[name]) for name in self.config.user]
        users, is_absent, is_placeholder = self._users(parts)
        account.skip(is_absent, "no user")
        account.skip(is_placeholder, "no user, but a placeholder such as `undefined`")
        is_excluded = is_placeholder
        if self.erased:
            is_erased = self.erased.have_ids(users) & ~is_absent & ~is_placeholder
            account.skip(is_erased, "the user was erased")
            is_excluded = is_excluded | is_erased
        days = self._days(batch)
        usable = account.reject_each(batch, ~is_absent & ~is_excluded, self._faults(parts, days))
        if self.days.is_dated:
            in_range = (days >= day_number(self.days.start)) & (days <= day_number(self.days.end))
            account.skip(usable & ~in_range, "outside the dates asked for")
            usable = usable & in_range
        values = {
            name: _values(batch.columns[column], name in self.config.fold) for name, column in self.dimensions.items()
        }
        rules = {name: as_mask(flags) for name, flags in batch.conditions.items()}
        excluded = {day: len(rows) for day, rows in _by_day(np.flatnonzero(is_excluded & (days > -1)), days).items()}
        rows = np.arange(len(usable)) if usable.all() else np.flatnonzero(usable)
        return Events(users, _by_day(rows, days), values, rules, excluded)

    def _users(self, parts: list[pa.Array]) -> tuple[pa.Array, Mask, Mask]:
        """The ids, which of them are empty, and which are placeholders."""
        texts = list(map(as_text, parts))
        if self.normalises_ids:
            texts = list(map(normalised_ids, texts))
        users = id_text(texts, self.untyped)
        is_absent = as_mask(users.is_null()) if users.null_count else np.zeros(len(users), bool)
        is_placeholder = is_listed(users, self.ignored_ids)
        for text in texts if len(texts) > 1 else []:
            is_placeholder |= is_listed(text, EMPTY_VALUES)
        return users, is_absent, is_placeholder & ~is_absent

    def _days(self, batch: Batch) -> Days:
        if self.config.time_column:
            return to_days(batch.columns[self.config.time_column], self.zone, self.config.date_order)
        return np.full(batch.rows, day_number(self.days.first or SNAPSHOT_DAY), np.int32)

    def _faults(self, user_parts: list[pa.Array], days: Days) -> Iterator[tuple[str, Mask]]:
        yield from id_faults(user_parts, self.untyped)
        if days.min() < 0:
            yield from ((reason, days == fault) for fault, reason in FAULTS.items())


def _values(column: pa.Array, is_folded: bool) -> pa.Array:
    if not pa.types.is_nested(column.type):
        return normalised_values(as_text(column), is_folded)
    offsets = offsets_of(pc.list_value_length(column).fill_null(0).to_numpy())
    return pa.LargeListArray.from_arrays(offsets, normalised_values(as_text(plain(column.flatten())), is_folded))


def _by_day(rows: np.ndarray, days: Days) -> dict[int, np.ndarray]:
    if not len(rows):
        return {}
    days = days[rows] if len(rows) < len(days) else days
    first = int(days.min())
    if first == days.max():
        return {first: rows}
    offsets = (days - first).astype(np.uint16)  # NumPy sorts 16-bit integers with its fast radix sort.
    counts = np.bincount(offsets)
    present = np.flatnonzero(counts)
    groups = np.split(rows[np.argsort(offsets, kind="stable")], np.cumsum(counts[present])[:-1])
    return dict(zip((present + first).tolist(), groups, strict=True))


def open_events(
    config: Config,
    days: DayRange = ALL_DAYS,
    dimensions: Collection[str] | None = None,
    rules: Collection[str] | None = None,
    more: Sequence[str] = (),
    starts_anew: bool = False,
    whole_times: bool = False,
) -> tuple[Source, EventParser]:
    """Open the log, and check it against the config.

    It reads the named `dimensions` and `rules`, or all of them by default, and the columns in `more`. Without
    `whole_times`, a batch's times are right only to the day. Unless `starts_anew` is set, ids are spelt as in the
    stored sketches, and a dated run also reads the files that those sketches have counted.
    """
    events = required(config.events, "events")
    if not events.time and days.first != days.last:
        raise UserError("The log has no `time`, so it is a snapshot of one day. Give --date, or no dates.")
    table = None if starts_anew else open_table(config.warehouse, SEGMENT_SKETCHES)
    store = SketchStore(table.files, table.properties) if table and table.rows else None
    columns = {name: column for name, column in events.dimensions.items() if dimensions is None or name in dimensions}
    request = Request(
        required=[*events.user, *filter(None, [events.time_column]), *more],
        labels=list(columns.values()),
        conditions={name: Condition(sql) for name, sql in events.segments.items() if rules is None or name in rules},
        window=_window(config, days, store),
        day_of=DayOf(events.time_column, config.timezone) if events.time_column and not whole_times else None,
        allows_label_lists=True,
    )
    source = open_source("events", events, request)
    return source, EventParser(
        config=events,
        zone=config.timezone,
        days=days,
        dimensions=columns,
        untyped=source.untyped,
        has_rules=bool(request.conditions),
        normalises_ids=normalises_ids(store.properties if store else None),
        erased=ErasedUsers.of(open_table(config.warehouse, ERASED_USERS), len(events.user)),
    )


def _window(config: Config, days: DayRange, store: SketchStore | None) -> Window | None:
    events = required(config.events, "events")
    if not (events.time_column and days.is_dated):
        return None
    counted = CountedFiles(events, open_table(config.warehouse, SKETCH_INPUTS), store)
    needed = counted.locations(store.days(days) if store else [])
    return Window(events.time_column, days, config.timezone, events.late_days, needed)


def open_visits(config: Config, days: DayRange) -> tuple[Source, EventParser]:
    settings = required(config.recommend, "recommend")
    events = required(config.events, "events")
    if settings.rule and settings.rule not in events.segments:
        raise UserError(
            f"recommend.rule: there is no rule {settings.rule!r}. {suggestion(settings.rule, events.segments)}"
        )
    days = days if events.time else DayRange(days.last, days.last)
    return open_events(
        config, days, [], [settings.rule] if settings.rule else [], [item_column(config)], whole_times=True
    )


def open_features(config: Config, days: DayRange) -> tuple[Source, EventParser]:
    """For `cluster`: its `features`, or else every dimension."""
    names = required(config.cluster, "cluster").features
    events = required(config.events, "events")
    named = definitions.named_definitions(names, definitions.configured(config)) if names else set(events.dimensions)
    if not named:
        raise UserError("cluster: there is nothing to cluster by. Give [events] some `dimensions`.")
    rules = [name.partition(":")[2] for name in named if ":" in name]
    return open_events(config, days if events.time else DayRange(days.last, days.last), named, rules)


def item_column(config: Config) -> str:
    """`item` is a column, or the name of a dimension."""
    item = required(config.recommend, "recommend").item
    return required(config.events, "events").dimensions.get(item, item)
