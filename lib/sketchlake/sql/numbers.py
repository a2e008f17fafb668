"""Translates Spark's arithmetic to DuckDB's SQL."""

from decimal import Decimal

import pyarrow as pa

from sketchlake.sql.types import DOUBLE, INTEGER, TEXT, is_number
from sketchlake.sql.values import NULL, NeedsSpark, Value, common_number_type, converted, decimal_digits, decimal_type

OPERATORS = ("add", "sub", "mul", "div", "intdiv", "mod", "pmod")
_SIGNS = {"add": "+", "sub": "-", "mul": "*"}


def number_constant(written: str) -> Value:
    if "e" in written.lower():
        return Value(f"CAST('{float(written)!r}' AS double)", DOUBLE)
    if written.isdecimal() and int(written) < 2**63:
        return converted(Value(str(int(written)), pa.null(), int(written)), INTEGER)
    whole, _, fraction = written.lstrip("0").partition(".")
    return converted(Value(f"'{written}'", pa.null(), Decimal(written)), decimal_type(len(whole) or 1, len(fraction)))


def arithmetic(name: str, left: Value, right: Value) -> Value:
    """Every integer is widened to 64 bits. So a sum that would overflow a smaller type in Spark is correct here."""
    kinds = {left.type, right.type}
    if not all(map(is_number, kinds - {pa.null()})):
        raise NeedsSpark
    if pa.null() in kinds:
        return converted(NULL, DOUBLE if name == "div" else INTEGER)
    kind = common_number_type(kinds)
    kind = INTEGER if pa.types.is_integer(kind) else kind
    if name in _SIGNS and pa.types.is_decimal(kind):
        return _decimal_arithmetic(name, left, right)
    if name == "div" and pa.types.is_decimal(kind):
        return _decimal_quotient(left, right)
    kind = DOUBLE if name == "div" else kind
    left = converted(left, kind)
    right = converted(right, kind)
    if name in _SIGNS:
        return Value(f"({left} {_SIGNS[name]} {right})", kind)
    if name == "intdiv":
        return _unless_zero(left, right, _whole_quotient(left, right))
    remainder = f"({left} % {right})"
    if name == "pmod":
        remainder = f"CASE WHEN {remainder} < 0 THEN ({remainder} + {right}) % {right} ELSE {remainder} END"
    return _unless_zero(left, right, Value(f"({left} / {right})" if name == "div" else remainder, kind))


def _unless_zero(dividend: Value, divisor: Value, result: Value) -> Value:
    if divisor.constant:
        return result
    is_refused = f"{divisor} = 0 AND {dividend} IS NOT NULL"
    return Value(
        f"CASE WHEN {is_refused} THEN error('Division by zero. Use nullif(x, 0).') ELSE {result} END", result.type
    )


def _whole_quotient(left: Value, right: Value) -> Value:
    if left.type == INTEGER:
        return Value(f"({left} // {right})", INTEGER)
    if not pa.types.is_decimal(left.type):
        raise NeedsSpark
    # DuckDB divides decimals as doubles. Removing the decimal points gives integers with the same quotient.
    dividend, divisor = (f"CAST(replace(CAST({each} AS VARCHAR), '.', '') AS HUGEINT)" for each in (left, right))
    return Value(f"CAST({dividend} // {divisor} AS BIGINT)", INTEGER)


def _decimal_arithmetic(name: str, left: Value, right: Value) -> Value:
    left_whole, left_scale = decimal_digits(left.type)
    right_whole, right_scale = decimal_digits(right.type)
    if name == "mul":
        kind = decimal_type(left_whole + right_whole + 1, left_scale + right_scale)
    else:
        kind = decimal_type(max(left_whole, right_whole) + 1, max(left_scale, right_scale))
    # With fewer digits DuckDB would work in 64 bits, and overflow.
    left = converted(left, pa.decimal128(38, left_scale))
    right = converted(right, pa.decimal128(38, right_scale))
    return converted(Value(f"({left} {_SIGNS[name]} {right})", pa.null()), kind)


def _decimal_quotient(left: Value, right: Value) -> Value:
    """Divide a decimal by a literal, as in `cents / 100.0`. The result has Spark's scale, and 15 correct digits."""
    divisor = Decimal(right.constant or 0)
    scale = max(6, decimal_digits(left.type)[1] + len(divisor.as_tuple().digits) + 1)
    if not divisor or scale > 12:
        raise NeedsSpark
    quotient = f"CAST({converted(left, DOUBLE)} / {converted(right, DOUBLE)} AS VARCHAR)"
    return converted(Value(quotient, TEXT), pa.decimal128(38, scale))


def rounded(name: str, value: Value, places: int) -> Value:
    """Translate `round`, `floor` or `ceil`."""
    if pa.types.is_integer(value.type) and places >= 0:
        return value
    if pa.types.is_decimal(value.type) and places >= 0:
        whole, scale = decimal_digits(value.type)
        call = f"round({value}, {places})" if name == "round" else f"{name}({value})"
        return converted(Value(call, pa.null()), decimal_type(whole + 1, min(scale, places)))
    if value.type != DOUBLE or not 0 <= places <= 9:
        raise NeedsSpark
    if name != "round":
        limited = f"CASE WHEN {value} >= {2**63} THEN {2**63 - 1} WHEN {value} <= {-(2**63)} THEN {-(2**63)}"
        return Value(f"CASE WHEN isnan({value}) THEN 0 ELSE {limited} ELSE {name}({value})::BIGINT END END", INTEGER)
    # Spark rounds the shortest decimal text of a double. So 1.005 rounds up, although the double is slightly smaller.
    exact = f"CAST(CAST({value} AS VARCHAR) AS DECIMAL(38, {places}))"
    return Value(f"CASE WHEN abs({value}) < 1e17 THEN {exact}::VARCHAR::DOUBLE ELSE {value} END", DOUBLE)
