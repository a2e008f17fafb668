"""The `[events]` source: its rows as a user, a day, dimension values and rule flags."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Mask, as_mask
from sketchlake.audiences import definitions
from sketchlake.config import Config, EventsConfig, required
from sketchlake.days import ALL_DAYS, SNAPSHOT_DAY, DayRange, day_number
from sketchlake.errors import UserError, suggestion
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.ids import as_text, id_faults, id_text, plain
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Batch, Request, Source
from sketchlake.sources.times import FAULTS, Days, to_days
from sketchlake.sources.window import Window
from sketchlake.sql.conditions import Condition


@dataclass
class Events:
    users: pa.Array
    rows_by_day: dict[int, np.ndarray]  # the accepted rows
    values: dict[str, pa.Array]  # by dimension
    rules: dict[str, Mask]

    def accepted(self) -> Mask:
        mask = np.zeros(len(self.users), bool)
        for rows in self.rows_by_day.values():
            mask[rows] = True
        return mask


@dataclass(frozen=True)
class EventParser:
    """The part of an open log that goes to the tasks."""

    config: EventsConfig
    zone: str
    days: DayRange
    dimensions: dict[str, str]
    untyped: bool
    has_rules: bool

    def parse(self, batch: Batch, account: RowAccount) -> Events:
        parts = [plain(batch.columns[name]) for name in self.config.user]
        users = id_text(parts, self.untyped)
        usable = as_mask(users.is_valid()) if users.null_count else np.ones(len(users), bool)
        account.skip(batch, ~usable, "no user")
        days = self._days(batch, len(users))
        for reason, is_faulty in self._faults(parts, days):
            account.reject(batch, usable & is_faulty, reason)
            usable = usable & ~is_faulty
        if self.days.is_dated:
            in_range = (days >= day_number(self.days.start)) & (days <= day_number(self.days.end))
            account.skip(batch, usable & ~in_range, "outside the dates asked for")
            usable = usable & in_range
        values = {name: as_text(batch.columns[column]) for name, column in self.dimensions.items()}
        rules = {name: as_mask(flags) for name, flags in batch.conditions.items()}
        return Events(users, _by_day(np.flatnonzero(usable), days), values, rules)

    def _days(self, batch: Batch, rows: int) -> Days:
        if self.config.time_column:
            return to_days(batch.columns[self.config.time_column], self.zone, self.config.date_order)
        return np.full(rows, day_number(self.days.first or SNAPSHOT_DAY), np.int32)

    def _faults(self, user_parts: list[pa.Array], days: Days) -> Iterator[tuple[str, Mask]]:
        yield from id_faults(user_parts, self.untyped)
        if days.min() < 0:
            yield from ((reason, days == fault) for fault, reason in FAULTS.items())


def _by_day(rows: np.ndarray, days: Days) -> dict[int, np.ndarray]:
    if not len(rows):
        return {}
    days = days[rows] if len(rows) < len(days) else days
    first = int(days.min())
    if first == days.max():
        return {first: rows}
    offsets = (days - first).astype(np.uint16)  # 16 bits get NumPy's radix sort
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
) -> tuple[Source, EventParser]:
    """Check the log against the config, for all its dimensions and rules or only those named, and `more` columns."""
    events = required(config.events, "events")
    if not events.time and days.first != days.last:
        raise UserError("The log has no `time`, so it is a snapshot of one day. Give --date, or no dates.")
    columns = {name: column for name, column in events.dimensions.items() if dimensions is None or name in dimensions}
    request = Request(
        required=[*events.user, *filter(None, [events.time_column]), *more],
        labels=list(columns.values()),
        conditions={name: Condition(sql) for name, sql in events.segments.items() if rules is None or name in rules},
        window=Window(events.time_column, days, config.timezone, events.late_days)
        if events.time_column and days.is_dated
        else None,
    )
    source = open_source("events", events, request)
    return source, EventParser(events, config.timezone, days, columns, source.untyped, bool(request.conditions))


def open_visits(config: Config, days: DayRange) -> tuple[Source, EventParser]:
    settings, events = required(config.recommend, "recommend"), required(config.events, "events")
    if settings.rule and settings.rule not in events.segments:
        raise UserError(
            f"recommend.rule: there is no rule {settings.rule!r}. {suggestion(settings.rule, events.segments)}"
        )
    days = days if events.time else DayRange(days.last, days.last)
    return open_events(config, days, [], [settings.rule] if settings.rule else [], [item_column(config)])


def open_features(config: Config, days: DayRange) -> tuple[Source, EventParser]:
    """For `cluster`: its `features`, or else every dimension."""
    names, events = required(config.cluster, "cluster").features, required(config.events, "events")
    named = definitions.named_definitions(names, definitions.configured(config)) if names else set(events.dimensions)
    if not named:
        raise UserError("cluster: there is nothing to cluster by. Give [events] some `dimensions`.")
    rules = [name.partition(":")[2] for name in named if ":" in name]
    return open_events(config, days if events.time else DayRange(days.last, days.last), named, rules)


def item_column(config: Config) -> str:
    """`item` is a column, or the name of a dimension."""
    item = required(config.recommend, "recommend").item
    return required(config.events, "events").dimensions.get(item, item)
