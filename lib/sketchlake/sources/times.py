"""Reads times in all common forms, as days or as instants. Each value is read independently of the others."""

import functools
import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from sketchlake.arrays.buffers import as_mask
from sketchlake.days import day_number
from sketchlake.sources.ids import as_text, plain

Days = NDArray[np.int32]
_INSTANT = pa.timestamp("us", "UTC")

# Error codes that are returned instead of a day number. Real days are positive.
MISSING = -1
UNREADABLE = -2
AMBIGUOUS = -3
IMPLAUSIBLE = -4
FAULTS = {
    MISSING: "time is missing",
    UNREADABLE: "time is not a timestamp, a date or an epoch number",
    AMBIGUOUS: 'time has day and month in an unknown order: set date_order to "dmy" or "mdy"',
    IMPLAUSIBLE: "time is before 1974 or after 2099",
}
# Within these years, the size of an epoch number shows its unit. Dates such as 0000 and 9999 are placeholders.
FIRST_DAY = day_number(date(1974, 1, 1))
END_DAY = day_number(date(2100, 1, 1))
DAY_SECONDS = 86_400
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_EPOCH_SERIAL = 25_569  # 1 January 1970 as a spreadsheet's day number
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# This does not match 1.77238E+12, which is an epoch time whose digits a spreadsheet has dropped.
_NUMBER = r"^-?\d+(\.\d*)?([eE]\d\d?)?$|^\d\.\d{9,}[eE]\+\d\d$"
_CLOCK = (
    r"(?i)^(?P<date>.*?)(?:(?:T|[\s:_,]+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"|T(?P<short_hour>\d\d)(?P<short_minute>\d\d)(?P<short_second>\d\d(?:\.\d+)?)|$)\s*(?P<half>[AP]M)?"
    r"\s*(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?$"
)


def to_days(column: pa.Array, zone: str, date_order: str | None = None) -> Days:
    """Return the days since 1970 in the zone, or a key of FAULTS. A time without an offset is read in the zone."""
    column = plain(column)
    if column.null_count:
        days = np.full(len(column), MISSING, np.int32)
        if column.null_count < len(column):
            days[as_mask(column.is_valid())] = to_days(column.drop_null(), zone, date_order)
        return days
    kind = column.type
    if not len(column):
        return np.empty(0, np.int32)
    if pa.types.is_timestamp(kind):
        ticks = column.view(pa.int64()).to_numpy()
        return _days_of_ticks(ticks, PER_SECOND[kind.unit], zone if kind.tz else "UTC")
    if pa.types.is_date(kind):
        return _plausible(column.cast(pa.date32()).view(pa.int32()).to_numpy())
    if pa.types.is_floating(kind):
        numbers = column.to_numpy()
        whole = np.clip(np.nan_to_num(numbers), -1, 9e18).astype(np.int64)
        return np.where(np.isnan(numbers), np.int32(MISSING), _days_of_numbers(whole, zone))
    if pa.types.is_integer(kind):
        return _days_of_numbers(column.to_numpy().astype(np.int64, copy=False), zone)
    return _days_of_text(as_text(column), zone, date_order)


def to_milliseconds(column: pa.Array, zone: str, date_order: str | None = None) -> NDArray[np.int64]:
    """Return milliseconds since 1970, for times that `to_days` has accepted. A date means the start of its day."""
    column = plain(column)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        with suppress(pa.ArrowInvalid):
            column[:1].cast(pa.int64())
            column = column.cast(pa.int64())
    if len(column) and pa.types.is_integer(column.type):
        ticks = column.to_numpy().astype(np.int64, copy=False)
        for per_second in PER_SECOND.values():
            if (
                FIRST_DAY * DAY_SECONDS * per_second
                <= int(ticks.min())
                <= int(ticks.max())
                < END_DAY * DAY_SECONDS * per_second
            ):
                return ticks * 1000 if per_second == 1 else ticks // (per_second // 1000)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        instants = _in_zone(column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False), zone)
    else:
        instants = to_instants(as_text(column), zone, date_order)
    return instants.view(pa.int64()).fill_null(0).to_numpy() // 1000


def _plausible(days: NDArray[Any]) -> Days:
    return np.where((days >= FIRST_DAY) & (days < END_DAY), days, IMPLAUSIBLE).astype(np.int32)


def _days_of_ticks(ticks: NDArray[Any], per_second: int, zone: str) -> Days:
    """Zones differ from UTC by whole quarters of an hour. So each quarter is converted once, instead of each row."""
    quarter = 900 * per_second
    first = int(ticks.min()) // quarter
    last = int(ticks.max()) // quarter
    if last - first >= len(ticks):
        return _days_of_quarters(ticks // quarter, zone)
    days = _days_of_quarters(np.arange(first, last + 1), zone)
    return np.full(len(ticks), days[0]) if (days == days[0]).all() else days[ticks // quarter - first]


def _days_of_quarters(quarters: NDArray[Any], zone: str) -> Days:
    seconds = np.clip(quarters, 0, 2 * END_DAY * 96) * 900
    if zone != "UTC":
        local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone)))
        seconds = local.view(pa.int64()).to_numpy()
    return _plausible(seconds // DAY_SECONDS)


def _days_of_numbers(numbers: NDArray[Any], zone: str) -> Days:
    days = np.full(len(numbers), IMPLAUSIBLE, np.int32)
    least = int(numbers.min())
    most = int(numbers.max())
    for per_second in PER_SECOND.values():
        low = FIRST_DAY * DAY_SECONDS * per_second
        high = END_DAY * DAY_SECONDS * per_second
        if low <= least and most < high:
            return _days_of_ticks(numbers, per_second, zone)
        if (in_unit := (numbers >= low) & (numbers < high)).any():
            days[in_unit] = _days_of_ticks(numbers[in_unit], per_second, zone)
    if (is_serial := _is_serial(numbers)).any():
        days[is_serial] = numbers[is_serial] - _EPOCH_SERIAL
    for clock_digits in (1, 10**6):  # 20240301 and 20240301235959 are not valid epoch times in any unit.
        dates = numbers // clock_digits
        if (is_date := (dates >= 1974_00_00) & (dates < 2100_00_00)).any():
            days[is_date] = _days_of_ordinals(_ordinals(pa.array(dates[is_date]).cast(pa.string()), None))
    return days


def _is_serial(numbers: NDArray[Any]) -> NDArray[Any]:
    """Whether each number is a spreadsheet's day number, such as 46082 for 1 March 2026."""
    return (numbers >= FIRST_DAY + _EPOCH_SERIAL) & (numbers < END_DAY + _EPOCH_SERIAL)


def _days_of_text(text: pa.Array, zone: str, date_order: str | None) -> Days:
    # Nearly every log has one of these forms throughout, and a cast reads it many times faster. A failing
    # cast is slow, so the first row is tried alone.
    for kind in (pa.int64(), pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            text[:1].cast(kind)
            return to_days(text.cast(kind), zone)
    encoded = pc.utf8_trim_whitespace(text).dictionary_encode()
    distinct = encoded.dictionary
    is_number = as_mask(pc.match_substring_regex(distinct, _NUMBER))
    days = np.empty(len(distinct), np.int32)
    days[is_number] = to_days(distinct.filter(is_number).cast(pa.float64()), zone)
    if not is_number.all():
        days[~is_number] = _days_of_written_times(distinct.filter(~is_number), zone, date_order)
    return days[encoded.indices.to_numpy()]


def _days_of_written_times(text: pa.Array, zone: str, date_order: str | None) -> Days:
    written = _written_times(text, date_order)
    days = _days_of_ordinals(written.ordinals)
    if (zoned := (days > 0) & written.has_zone).any():
        days[zoned] = _days_of_ticks(written.microseconds[zoned], 10**6, zone)
    return days


def _days_of_ordinals(ordinals: NDArray[Any]) -> Days:
    return np.where(ordinals > 0, _plausible(ordinals - _EPOCH_ORDINAL), ordinals).astype(np.int32)


def to_instants(text: pa.Array, zone: str, date_order: str | None = None) -> pa.Array:
    """Read text as timestamps, in the forms that `to_days` accepts but for any year. Other text becomes null."""
    for kind in (_INSTANT, pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            text[:1].cast(kind)
            return _in_zone(text.cast(kind), zone)
    encoded = pc.utf8_trim_whitespace(text).dictionary_encode()
    distinct = encoded.dictionary.cast(pa.string())
    is_number = pc.match_substring_regex(distinct, _NUMBER)
    numbers = pc.if_else(is_number, distinct, "0").cast(pa.float64()).to_numpy()
    spelt_out = pc.replace_substring_regex(distinct, r"^(\d{8})(\d{6})$", r"\1T\2")
    is_date = pc.match_substring_regex(spelt_out, r"^\d{8}(T|$)")
    written = _written_times(pc.if_else(pc.and_not(is_number, is_date), "", spelt_out), date_order)
    microseconds = written.microseconds.copy()
    has_zone = written.has_zone.copy()
    is_read = written.ordinals > 0
    for per_second in PER_SECOND.values():
        seconds = numbers / per_second
        is_epoch = (seconds >= FIRST_DAY * DAY_SECONDS) & (seconds < END_DAY * DAY_SECONDS)
        microseconds[is_epoch] = np.rint(numbers[is_epoch] * (10**6 / per_second))
        has_zone |= is_epoch
        is_read |= is_epoch
    is_serial = _is_serial(numbers)
    microseconds[is_serial] = np.rint((numbers[is_serial] - _EPOCH_SERIAL) * DAY_SECONDS) * 10**6
    times = pa.array(microseconds, pa.timestamp("us"), mask=~(is_read | is_serial))
    return pc.if_else(has_zone, times.cast(_INSTANT), _in_zone(times, zone)).take(encoded.indices)


def _in_zone(times: pa.Array, zone: str) -> pa.Array:
    """Handle daylight saving as Spark does. A repeated time is the earlier one, and a skipped time moves forward."""
    if times.type.tz or zone == "UTC":
        return times.cast(_INSTANT)
    instants = pc.assume_timezone(times, zone, ambiguous="earliest", nonexistent="earliest")
    skipped = pc.subtract(times, pc.local_timestamp(instants))
    return pc.add(instants, skipped).cast(_INSTANT)


class _WrittenTimes(NamedTuple):
    ordinals: NDArray[Any]  # of the date as it is written, or a key of FAULTS
    microseconds: NDArray[Any]  # since 1970, in UTC if the time has a zone
    has_zone: NDArray[Any]


def _written_times(text: pa.Array, date_order: str | None) -> _WrittenTimes:
    """Parse the time of day for all rows at once. There are few distinct dates, so each date is parsed separately."""
    parts = pc.extract_regex(text, _CLOCK)

    def part(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("").cast(pa.string())

    def number(name: str) -> NDArray[Any]:
        return pc.utf8_lpad(part(name), 1, "0").cast(pa.int64()).to_numpy()

    def has(name: str) -> NDArray[Any]:
        return as_mask(pc.not_equal(part(name), ""))

    hour = number("hour") + number("short_hour")
    minute = number("minute") + number("short_minute")
    has_clock = has("hour") | has("short_hour")
    # Without a time of day, the "-01" at the end of a date must not be read as an offset.
    ordinals = _ordinals(pc.if_else(has_clock, part("date"), text), date_order)
    ordinals[(hour > 23) | (minute > 59)] = UNREADABLE
    hour = np.where(has("half"), hour % 12 + 12 * as_mask(pc.starts_with(part("half"), "p", ignore_case=True)), hour)
    offset = (60 * number("zone_hour") + number("zone_minute")) * np.where(pc.equal(part("sign"), "-"), -1, 1)
    second = pc.replace_substring(pc.binary_join_element_wise("0", part("second"), part("short_second"), ""), ",", ".")
    minutes = (ordinals - _EPOCH_ORDINAL) * 1440 + 60 * hour + minute - offset * has_clock
    # A leap second stays in its minute.
    within_minute = np.minimum(second.cast(pa.float64()).to_numpy() * 10**6 + 0.001, 60 * 10**6 - 1).astype(np.int64)
    return _WrittenTimes(ordinals, minutes * 60 * 10**6 + within_minute, has_clock & (has("utc") | has("sign")))


def _ordinals(text: pa.Array, date_order: str | None) -> NDArray[Any]:
    encoded = text.dictionary_encode()
    ordinals = [_ordinal(written, date_order) for written in encoded.dictionary.to_pylist()]
    return np.array(ordinals, np.int64)[encoded.indices.to_numpy()]


@functools.lru_cache(maxsize=1 << 16)
def _ordinal(written: str, date_order: str | None) -> int:
    if not written:
        return MISSING
    written = re.sub("[年月]", "-", written).removesuffix("日")
    year_last = re.fullmatch(r"\d\d?([./-]) ?\d\d?\1 ?\d\d(\d\d)?", written)
    if year_last and not (date_order or (year_last[1] == "." and year_last[2])):
        # This includes 13/01/2024. If we accepted only such dates, days 1 to 12 of each month would be lost.
        return AMBIGUOUS
    # The time of day has already been removed. If one remains, it has a time zone that we do not know.
    if ":" in written or len(written) > 40:
        return UNREADABLE
    day_first = bool(year_last) and date_order != "mdy"
    try:
        # The parser fills missing parts from a default. So the date is complete if two defaults give the same result.
        day, again = (
            parser.parse(written, dayfirst=day_first, ignoretz=True, default=default)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (ValueError, OverflowError):
        return UNREADABLE
    # The parser also swaps day and month to make a valid date, as in 2024-13-01. We refuse that.
    numbers = [int(digits) for digits in re.findall(r"\d+", written)]
    is_swapped = len(numbers) == 3 and numbers[0 if year_last and not day_first else 1] != day.month
    if day != again or is_swapped:
        return UNREADABLE
    return day.toordinal()
