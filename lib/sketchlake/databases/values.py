"""Converts Arrow columns to Python values that both database drivers can store."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.databases.connection import Row

# PostgreSQL cannot store NUL in text. It is replaced for every database, so that all get the same rows.
_NUL = "\0"
_REPLACEMENT = "\ufffd"


def stored_rows(batch: pa.RecordBatch) -> list[Row]:
    """Arrays, maps and structs become JSON, and numbers that are not finite become null."""
    return list(zip(*map(_stored_values, batch.columns), strict=True))


def _stored_values(column: pa.Array) -> list[Any]:
    kind = column.type
    if pa.types.is_nested(kind):
        encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
        return [None if value is None else encode(_for_json(value, kind)) for value in column.to_pylist()]
    if pa.types.is_floating(kind):
        column = pc.if_else(pc.is_finite(column), column, None)
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind):
        column = pc.replace_substring(column, _NUL, _REPLACEMENT)
    return column.to_pylist()


def _for_json(value: Any, kind: pa.DataType) -> Any:
    if isinstance(value, str):
        return value.replace(_NUL, _REPLACEMENT)
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return float(str(np.float32(value))) if kind == pa.float32() else value  # 0.1, and not 0.10000000149
    if isinstance(value, dict):
        return {field.name: _for_json(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and pa.types.is_map(kind):
        return {_for_json(str(key), pa.string()): _for_json(item, kind.item_type) for key, item in value}
    if isinstance(value, list):
        return [_for_json(item, kind.value_type) for item in value]
    return value
