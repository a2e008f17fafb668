"""What a dated run may leave unread."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from sketchlake.days import DayRange, numbered_day
from sketchlake.sources.columns import fold
from sketchlake.sources.files import InputFile
from sketchlake.sources.ids import is_text
from sketchlake.sources.times import END_DAY, FIRST_DAY, PER_SECOND

_DATE_KEYS = ("date", "day", "dt", "ds", "event_date", "event_day", "log_date", "partition_date")
_ONE_DAY = timedelta(days=1)
# Times outside these are rejects, which a dated run must see too.
_EARLIEST, _LATEST = numbered_day(FIRST_DAY + 1), numbered_day(END_DAY - 2)


class TimeStatistics(NamedTuple):
    """Of the time column in a file or a row group. None stands for unknown."""

    least: Any = None
    most: Any = None
    nulls: int | None = None

    def are_within(self, ranges: list[tuple[Any, Any]]) -> bool | None:
        """Whether one range holds all the times. None if they are unknown, or do not compare."""
        if self.least is not None and self.most is not None:
            with suppress(TypeError):
                return any(low <= self.least and self.most < high for low, high in ranges)
        return None

    def must_be_searched(self, unwanted: list[tuple[Any, Any]]) -> bool:
        """For the window's rows, or for those without a time."""
        return self.nulls != 0 or not self.are_within(unwanted)


@dataclass(frozen=True)
class Window:
    column: str
    days: DayRange
    zone: str
    late_days: int
    # Files that are read whatever their folder's date, because they are known to hold events of these days.
    # None stands for every file.
    needed_files: frozenset[str] | None = frozenset()

    @property
    def _first(self) -> date:
        return min(max(self.days.start, _EARLIEST), _LATEST)

    @property
    def _last(self) -> date:
        return min(max(self.days.end, _EARLIEST), _LATEST)

    def precedes(self, file: InputFile) -> bool:
        """Whether the file's partition is dated so long after the window that late events are over."""
        day = self._partition_day(file)
        return day is not None and (day - self._last).days > self.late_days + 1

    def follows(self, file: InputFile) -> bool:
        """Whether the file's partition is dated before the window. It may be dated in another zone."""
        day = self._partition_day(file)
        return day is not None and day < self._first - _ONE_DAY

    def _partition_day(self, file: InputFile) -> date | None:
        if self.needed_files is None or file.location in self.needed_files:
            return None
        keys = {fold(key): value or "" for key, value in file.partitions.items()}
        written = [keys[key] for key in (fold(self.column), *_DATE_KEYS) if key in keys]
        if keys.keys() >= {"year", "month", "day"}:
            written.append("-".join(keys[key].zfill(2) for key in ("year", "month", "day")))
        for text in written:
            if re.fullmatch(r"\d{4}-?\d\d-?\d\d", text):
                with suppress(ValueError):
                    return date.fromisoformat(text)
        return file.day

    def unwanted(self, kind: pa.DataType) -> list[tuple[Any, Any]]:
        """Half-open ranges of stored values that are sound times, and are outside the window."""
        sides = [(_EARLIEST, self._first), (self._last + _ONE_DAY, _LATEST)]
        if pa.types.is_date(kind):
            return sides
        if is_text(kind):
            return self._unwanted_iso_text()
        if pa.types.is_timestamp(kind) and not kind.tz:
            return [(datetime.combine(low, time()), datetime.combine(high, time())) for low, high in sides]
        instants = [(self._midnight(low), self._midnight(high)) for low, high in sides]
        if pa.types.is_timestamp(kind):
            return instants
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return [
                (int(low.timestamp()) * per_second, int(high.timestamp()) * per_second)
                for per_second in PER_SECOND.values()
                for low, high in instants
            ]
        return []

    def _midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), ZoneInfo(self.zone)).astimezone(UTC)

    def _unwanted_iso_text(self) -> list[tuple[str, str]]:
        """Year by year, so that no other spelling sorts inside a range. Offsets run from -12 to +14 hours."""
        before = (self._midnight(self._first) - timedelta(hours=12)).date()
        after = (self._midnight(self._last + _ONE_DAY) + timedelta(hours=14)).date() + _ONE_DAY
        years = [*range(before.year - 10, before.year), *range(after.year + 1, after.year + 11)]
        return [
            (f"{before.year}-01-", str(before)),
            (str(after), f"{after.year}-12-4"),
            *((f"{year}-01-", f"{year}-12-4") for year in years),
        ]
