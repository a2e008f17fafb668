"""A piece of DuckDB SQL with the type that Spark would give it, and Spark's rules for converting types."""

import re
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
from dateutil.parser import parse as parse_time

from sketchlake.sql.types import BOOLEAN, DATE, DOUBLE, INSTANT, INTEGER, TEXT, duckdb_name, is_number, is_time

PLAIN_NUMBER = r"(?i)^ *[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf|infinity) *$"
ISO_TIME = r"^\d{4}-\d\d?-\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d:\d\d)?)?$"
NUMBER_ADVICE = "is not a plain number. Fix the input, or convert the column with try_cast and replace."

_BLANKS = r"[\x00-\x20\x7f]*"
_WHOLE = rf"{_BLANKS}[-+]?[0-9]+{_BLANKS}"
_FRACTION = rf"{_BLANKS}[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?"
_FLOATING = rf"{_FRACTION}[dDfF]?{_BLANKS}|(?i){_BLANKS}([-+]?inf(inity)?|nan){_BLANKS}"


class NeedsSpark(Exception):
    """Only Spark can evaluate this, because we have no tested translation. The argument is the function's name."""


@dataclass(frozen=True)
class Value:
    sql: str
    type: pa.DataType
    constant: str | int | Decimal | None = None  # of a literal

    def __str__(self) -> str:
        return self.sql


NULL = Value("NULL", pa.null())


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def text_constant(text: str) -> Value:
    return Value(f"({quoted(text)}::VARCHAR)", TEXT, text)


def refusal(value: Value, cause: str) -> str:
    """SQL that stops the run."""
    return f"error('the value ''' || ({value})::VARCHAR || ''' ' || {quoted(cause)})"


def converted(value: Value, kind: pa.DataType) -> Value:
    """Convert with DuckDB's own cast. Use this only for pairs of types on which DuckDB and Spark agree."""
    if value.type == kind or pa.types.is_nested(kind):
        return Value(value.sql, kind, value.constant)
    return Value(f"CAST({value} AS {duckdb_name(kind)})", kind, value.constant)


def expect(value: Value, kind: pa.DataType) -> Value:
    """Convert a function's argument to the type that it needs. Only Spark's safe implicit casts are translated."""
    if value.type in (kind, pa.null()) or (pa.types.is_integer(value.type) and kind in (INTEGER, TEXT)):
        return converted(value, kind)
    if value.type == TEXT and kind == BOOLEAN:
        return cast_text(value, kind, is_lenient=False)
    raise NeedsSpark


def text_as_number(value: Value, kind: pa.DataType) -> Value:
    """Read text as a number. 'n/a' becomes null. '12,5' and '3 kg' could be misread, so they stop the run."""
    return Value(
        f"CASE WHEN regexp_matches({value}, '{PLAIN_NUMBER}') THEN {converted(value, kind)} "
        f"WHEN regexp_matches({value}, '[0-9]') THEN {refusal(value, NUMBER_ADVICE)} END",
        kind,
    )


def cast_text(value: Value, kind: pa.DataType, is_lenient: bool) -> Value:
    """Check the text with a pattern first, because DuckDB accepts more than Spark, such as '1.5' as an integer."""
    trimmed = f"regexp_replace({value}, '^{_BLANKS}|{_BLANKS}$', '', 'g')"
    if kind == BOOLEAN:
        read = (
            f"CASE WHEN regexp_full_match({value}, '(?i){_BLANKS}(t|true|y|yes|1){_BLANKS}') THEN true "
            f"WHEN regexp_full_match({value}, '(?i){_BLANKS}(f|false|n|no|0){_BLANKS}') THEN false END"
        )
    elif is_number(kind):
        pattern = _WHOLE if pa.types.is_integer(kind) else _FLOATING if pa.types.is_floating(kind) else None
        cast = f"TRY_CAST({{}} AS {duckdb_name(kind)})"
        bare = f"regexp_replace({trimmed}, '([0-9.])[dDfF]$', '\\1')"
        read = (
            f"CASE WHEN regexp_full_match({value}, '{pattern or _FRACTION + _BLANKS}') "
            f"THEN coalesce({cast.format(value)}, {cast.format(bare)}) END"
        )
    else:
        raise NeedsSpark
    if is_lenient:
        return Value(read, kind)
    cause = f"cannot be cast to {duckdb_name(kind)}. Fix the input, or use try_cast."
    return Value(f"CASE WHEN {value} IS NOT NULL THEN coalesce({read}, {refusal(value, cause)}) END", kind)


def time_constant(value: Value, kind: pa.DataType, zone: str) -> Value:
    if not (isinstance(value.constant, str) and re.match(ISO_TIME, value.constant)):
        raise NeedsSpark
    try:
        moment = parse_time(value.constant, yearfirst=True, dayfirst=False)
    except ValueError:
        raise NeedsSpark from None
    if moment.month != int(value.constant.split("-")[1]):
        raise NeedsSpark
    if kind == INSTANT:
        written = (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))).astimezone(ZoneInfo("UTC"))
    else:
        written = datetime.combine(moment.date(), time() if kind == DATE else moment.time())
    return Value(f"CAST('{written.isoformat()}' AS {duckdb_name(kind)})", kind)


def unified(values: list[Value], zone: str) -> list[Value]:
    """Convert the values to their common type, so that they can be compared or be the branches of a CASE."""
    kinds = {value.type for value in values} - {pa.null()}
    others = kinds - {TEXT}
    if len(kinds) <= 1:
        return [converted(value, next(iter(kinds), pa.null())) for value in values]
    if all(map(is_number, kinds)):
        return [converted(value, common_number_type(kinds)) for value in values]
    if others == {BOOLEAN}:
        return [expect(value, BOOLEAN) for value in values]
    if others and all(map(is_time, others)) and len(others - {DATE}) <= 1:
        kind = next(iter(others - {DATE}), DATE)
        return [time_constant(each, kind, zone) if each.type == TEXT else converted(each, kind) for each in values]
    raise NeedsSpark


def common_number_type(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return next(iter(kinds))
    if any(map(pa.types.is_floating, kinds)):
        return DOUBLE
    if all(map(pa.types.is_integer, kinds)):
        return INTEGER
    scale = max(decimal_digits(kind)[1] for kind in kinds)
    return decimal_type(max(decimal_digits(kind)[0] for kind in kinds), scale)


def decimal_digits(kind: pa.DataType) -> tuple[int, int]:
    """Return the number of digits before the decimal point, and the number after it."""
    if pa.types.is_decimal(kind):
        return kind.precision - kind.scale, kind.scale
    return len(str(2**kind.bit_width)), 0


def decimal_type(whole_digits: int, scale: int) -> pa.DataType:
    """Above 38 digits, Spark rounds the fraction. We keep the fraction, and a value that is too large stops the run."""
    if whole_digits + scale > 38 and scale > 18:
        raise NeedsSpark
    return pa.decimal128(min(whole_digits + scale, 38), scale)
