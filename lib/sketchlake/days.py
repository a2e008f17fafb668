"""Days and ranges of days. A day starts at midnight in the config's time zone."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from sketchlake.errors import UserError

EPOCH = date(1970, 1, 1)
SNAPSHOT_DAY = EPOCH  # A log without times is stored under this day, unless the user gives a date.

Day = date | str | None


def day_number(day: date) -> int:
    return (day - EPOCH).days


def numbered_day(number: int) -> date:
    return EPOCH + timedelta(days=int(number))


@dataclass(frozen=True)
class DayRange:
    """A range that includes both ends. An end that is None has no limit."""

    first: date | None = None
    last: date | None = None

    @classmethod
    def parse(cls, single: Day = None, first: Day = None, last: Day = None) -> "DayRange":
        if single is not None:
            if first is not None or last is not None:
                raise UserError("Give either --date, or --from and --to, not both.")
            first = last = single
        days = cls(_parse_day(first), _parse_day(last))
        if days.start > days.end:
            raise UserError(f"--from {days.first} is after --to {days.last}. Swap them.")
        return days

    @property
    def start(self) -> date:
        return self.first or date.min

    @property
    def end(self) -> date:
        return self.last or date.max

    @property
    def is_dated(self) -> bool:
        return self.first is not None or self.last is not None

    def window(self, length: int | None) -> "DayRange":
        """Return the `length` days that end on this range's last day, or all days up to it if `length` is None."""
        first = date.fromordinal(max(1, self.end.toordinal() - length + 1)) if length else None
        return DayRange(first, self.last)

    def or_found(self, found: Collection[date]) -> "DayRange":
        """Return the range with each missing end taken from the days that were found."""
        return DayRange(self.first or min(found, default=None), self.last or max(found, default=None))

    def __contains__(self, day: date) -> bool:
        return self.start <= day <= self.end

    def __str__(self) -> str:
        if not self.is_dated:
            return "all days"
        if self.first == self.last:
            return "the snapshot" if self.first == SNAPSHOT_DAY else str(self.first)
        return f"{self.first or 'the first day'} to {self.last or 'the last day'}"


ALL_DAYS = DayRange()


def _parse_day(day: Day) -> date | None:
    if isinstance(day, datetime):
        return day.date()
    if day is None or isinstance(day, date):
        return day
    try:
        return date.fromisoformat(day)
    except ValueError:
        raise UserError(f"{day!r} is not a date. Write it as YYYY-MM-DD.") from None


def describe_days(days: Iterable[date], most: int = 10) -> str:
    """List the days for a message. Consecutive days are joined into ranges."""
    runs: list[DayRange] = []
    for day in sorted(days):
        if runs and day - runs[-1].end == timedelta(days=1):
            runs[-1] = DayRange(runs[-1].first, day)
        else:
            runs.append(DayRange(day, day))
    if len(runs) > most:
        return f"{', '.join(map(str, runs[:most]))} and more, up to {runs[-1].last}"
    return ", ".join(map(str, runs))
