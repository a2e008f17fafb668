"""The Arrow types of SQL values, and their names in Spark and in DuckDB."""

import re
from typing import Any

import pyarrow as pa

from sketchlake.sources.columns import is_list, quote_name
from sketchlake.sources.ids import is_text

TEXT = pa.string()
BOOLEAN = pa.bool_()
INTEGER = pa.int64()
DOUBLE = pa.float64()
DATE = pa.date32()
INSTANT = pa.timestamp("us", "UTC")
LOCAL_TIME = pa.timestamp("us")

# The names in the JSON form of a Spark schema. Spark SQL accepts the same names, and DuckDB accepts most of them.
_SPARK_NAMES = {
    pa.null(): "void",
    TEXT: "string",
    BOOLEAN: "boolean",
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    INTEGER: "long",
    pa.float32(): "float",
    DOUBLE: "double",
    pa.binary(): "binary",
    DATE: "date",
    INSTANT: "timestamp",
    LOCAL_TIME: "timestamp_ntz",
}
_DUCKDB_NAMES = {pa.int8(): "tinyint", INSTANT: "timestamptz", LOCAL_TIME: "timestamp"}
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): INTEGER, pa.uint64(): pa.decimal128(20, 0)}


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_time(kind: pa.DataType) -> bool:
    return kind in (DATE, INSTANT, LOCAL_TIME)


def sql_type(kind: pa.DataType) -> pa.DataType:
    """Return the SQL type of a stored type. A type that Spark does not have, such as UUID, becomes text."""
    if pa.types.is_dictionary(kind):
        return sql_type(kind.value_type)
    if pa.types.is_map(kind):
        return pa.map_(sql_type(kind.key_type), sql_type(kind.item_type))
    if is_list(kind):
        return pa.list_(sql_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: sql_type(field.type) for field in kind})
    if pa.types.is_timestamp(kind):
        return INSTANT if kind.tz else LOCAL_TIME
    if pa.types.is_date(kind):
        return DATE
    if pa.types.is_decimal(kind) and kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind) or pa.types.is_binary_view(kind):
        return pa.binary()
    if kind in _SIGNED:
        return _SIGNED[kind]
    return kind if kind in _SPARK_NAMES and not is_text(kind) else TEXT


def duckdb_name(kind: pa.DataType) -> str:
    """Only for types that are not nested."""
    return _DUCKDB_NAMES.get(kind) or spark_name(kind)


def spark_name(kind: pa.DataType) -> str:
    if pa.types.is_map(kind):
        return f"map<{spark_name(kind.key_type)}, {spark_name(kind.item_type)}>"
    if is_list(kind):
        return f"array<{spark_name(kind.value_type)}>"
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(f'{quote_name(field.name)}: {spark_name(field.type)}' for field in kind)}>"
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision}, {kind.scale})"
    return _SPARK_NAMES[kind]


def from_spark(described: Any) -> pa.DataType:
    """Convert the `jsonValue()` of a Spark type, which works in every version. An unknown type becomes text."""
    match described:
        case {"type": "struct", "fields": fields}:
            return pa.struct({field["name"]: from_spark(field["type"]) for field in fields})
        case {"type": "array", "elementType": element}:
            return pa.list_(from_spark(element))
        case {"type": "map", "keyType": key, "valueType": value}:
            return pa.map_(from_spark(key), from_spark(value))
    if digits := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", str(described)):
        return pa.decimal128(int(digits[1]), int(digits[2]))
    return next((kind for kind, name in _SPARK_NAMES.items() if name == described), TEXT)
