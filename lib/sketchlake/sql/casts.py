"""Translates Spark's casts and time functions to DuckDB's SQL."""

import pyarrow as pa
from sqlglot import exp

from sketchlake.sql.types import (
    BOOLEAN,
    DATE,
    DOUBLE,
    INSTANT,
    INTEGER,
    LOCAL_TIME,
    TEXT,
    duckdb_name,
    is_number,
    is_time,
)
from sketchlake.sql.values import NeedsSpark, Value, cast_text, converted, time_constant

_TYPES = {
    "text": TEXT,
    "boolean": BOOLEAN,
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": INTEGER,
    "double": DOUBLE,
    "date": DATE,
    "timestamptz": INSTANT,
    "timestampntz": LOCAL_TIME,
}
_TIME_PARTS = {
    **{part: f"{part}({{}})" for part in ("year", "quarter", "month", "day", "hour", "minute", "second")},
    "dayofmonth": "day({})",
    "dayofweek": "(dayofweek({}) + 1)",
    "weekday": "(isodow({}) - 1)",
}
_MICROSECONDS = {"timestamp_seconds": 10**6, "timestamp_millis": 10**3, "timestamp_micros": 1}
TIME_FUNCTIONS = (*_TIME_PARTS, *_MICROSECONDS, "date", "to_date", "to_timestamp")


def cast(value: Value, node: exp.Cast, zone: str) -> Value:
    name = node.to.this.value.lower()
    sizes = [int(size.name) for size in node.to.expressions if size.name.isdecimal()]
    if name == "decimal" and len(sizes) == 2 and 0 < sizes[0] <= 38 and sizes[1] <= sizes[0]:
        kind = pa.decimal128(*sizes)
    elif name in _TYPES and not node.to.expressions:
        kind = _TYPES[name]
    else:
        raise NeedsSpark
    # sqlglot parses both `cast` and `try_cast` as TryCast. Only a real `try_cast` has the flag "safe".
    return _cast(value, kind, zone, is_lenient=bool(node.args.get("safe")))


def _cast(value: Value, kind: pa.DataType, zone: str, is_lenient: bool = False) -> Value:
    given = value.type
    if given in (kind, pa.null()):
        return Value(converted(value, kind).sql, kind)
    if given == TEXT:
        return time_constant(value, kind, zone) if is_time(kind) else cast_text(value, kind, is_lenient)
    if is_number(given) and kind == BOOLEAN:
        return Value(f"({value} <> 0)", kind)
    if pa.types.is_integer(kind) and is_number(given):  # DuckDB would round
        sql = value.sql if pa.types.is_integer(given) else f"trunc({value})"
    elif (
        (kind == TEXT and (pa.types.is_integer(given) or given in (BOOLEAN, DATE)))
        or (kind == DOUBLE and is_number(given))
        or (is_number(kind) and (given == BOOLEAN or pa.types.is_integer(given) or pa.types.is_decimal(given)))
        or (is_time(given) and is_time(kind) and (given, kind) != (LOCAL_TIME, INSTANT))
    ):
        sql = value.sql
    else:
        raise NeedsSpark
    return Value(f"{'TRY_CAST' if is_lenient else 'CAST'}({sql} AS {duckdb_name(kind)})", kind)


def time_function(name: str, argument: Value, zone: str) -> Value:
    if name in _MICROSECONDS:
        if not (pa.types.is_integer(argument.type) or pa.types.is_decimal(argument.type)):
            raise NeedsSpark
        number = converted(argument, INTEGER) if pa.types.is_integer(argument.type) else argument
        return Value(f"make_timestamptz(CAST({number} * {_MICROSECONDS[name]} AS BIGINT))", INSTANT)
    if name in _TIME_PARTS:
        moment = argument if is_time(argument.type) else _cast(argument, INSTANT, zone)
        return Value(_TIME_PARTS[name].format(moment), INTEGER)
    return _cast(argument, INSTANT if name == "to_timestamp" else DATE, zone)
