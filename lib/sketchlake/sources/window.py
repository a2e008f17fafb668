"""Decides which files and row groups a run with --date, --from or --to can skip."""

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
# Times outside this range are rejects, which a dated run must also find.
_EARLIEST = numbered_day(FIRST_DAY + 1)
_LATEST = numbered_day(END_DAY - 2)


class TimeStatistics(NamedTuple):
    """The statistics of the time column in a file or a row group. None means unknown."""

    least: Any = None
    most: Any = None
    nulls: int | None = None

    def are_within(self, ranges: list[tuple[Any, Any]]) -> bool | None:
        """Whether one of the ranges contains all the times. None if the times are unknown or cannot be compared."""
        if self.least is not None and self.most is not None:
            with suppress(TypeError):
                return any(low <= self.least and self.most < high for low, high in ranges)
        return None

    def must_be_searched(self, unwanted: list[tuple[Any, Any]]) -> bool:
        """Whether there may be rows inside the window, or rows without a time."""
        return self.nulls != 0 or not self.are_within(unwanted)


@dataclass(frozen=True)
class Window:
    column: str
    days: DayRange
    zone: str
    late_days: int
    # Files that are read whatever their folder's date, because they are known to hold events of these days.
    # None means every file.
    needed_files: frozenset[str] | None = frozenset()

    @property
    def _first(self) -> date:
        return min(max(self.days.start, _EARLIEST), _LATEST)

    @property
    def _last(self) -> date:
        return min(max(self.days.end, _EARLIEST), _LATEST)

    def precedes(self, file: InputFile) -> bool:
        """Whether the file's folder is dated so long after the window that it can have no late events for it."""
        day = self._partition_day(file)
        return day is not None and (day - self._last).days > self.late_days + 1

    def follows(self, file: InputFile) -> bool:
        """Whether the file's folder is dated before the window. One extra day allows for another time zone."""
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
        """Return half-open ranges of stored values that are valid times outside the window."""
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
        """Return ranges of ISO text, one for each year, so that no other date format sorts inside a range.

        The margins allow for offsets from -12 to +14 hours.
        """
        before = (self._midnight(self._first) - timedelta(hours=12)).date()
        after = (self._midnight(self._last + _ONE_DAY) + timedelta(hours=14)).date() + _ONE_DAY
        years = [*range(before.year - 10, before.year), *range(after.year + 1, after.year + 11)]
        return [
            (f"{before.year}-01-", str(before)),
            (str(after), f"{after.year}-12-4"),
            *((f"{year}-01-", f"{year}-12-4") for year in years),
        ]
