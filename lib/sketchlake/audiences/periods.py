"""Days, weeks and months. Weeks start on Monday."""

import calendar
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Literal, get_args

from sketchlake.days import DayRange
from sketchlake.errors import UserError, suggestion

Per = Literal["day", "week", "month"]


def periods(per: str, within: DayRange, days: Sequence[date]) -> dict[date, DayRange]:
    """Map the first day of each period that contains any of `days` to the part of that period inside `within`."""
    if per not in get_args(Per):
        raise UserError(f"There is no period {per!r}. {suggestion(per, get_args(Per))}")
    last = within.last or max(days, default=date.max)
    wholes = dict(_whole_period(per, day) for day in days)
    return {first: DayRange(max(first, within.start), min(end, last)) for first, end in sorted(wholes.items())}


def periods_or_whole(per: str | None, within: DayRange, days: Sequence[date]) -> dict[date | None, DayRange]:
    return dict(periods(per, within, days).items()) if per else {None: within}


def periods_between(per: str, first: date, later: date) -> int:
    if per == "month":
        return 12 * (later.year - first.year) + later.month - first.month
    return (later - first).days // (7 if per == "week" else 1)


def _whole_period(per: str, day: date) -> tuple[date, date]:
    if per == "month":
        return day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1])
    if per == "week":
        return day - timedelta(days=day.weekday()), day + timedelta(days=6 - day.weekday())
    return day, day
