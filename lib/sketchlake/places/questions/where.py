"""A SQL condition on the columns of `places`, as an Arrow expression that a scan can use."""

import functools
import operator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from sketchlake.errors import UserError, suggestion
from sketchlake.sources.columns import match_name
from sketchlake.sql.conditions import Condition, column_name, number_type

_BINARY: dict[type[exp.Expr], Any] = {
    exp.And: operator.and_,
    exp.Or: operator.or_,
    exp.Add: operator.add,
    exp.Sub: operator.sub,
    exp.Mul: operator.mul,
}
_COMPARISONS: dict[type[exp.Expr], Any] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
}
_FUNCTIONS: dict[type[exp.Expr], Any] = {
    exp.Lower: pc.utf8_lower,
    exp.Upper: pc.utf8_upper,
    exp.Length: pc.utf8_length,
    exp.Abs: pc.abs,
    exp.Neg: pc.negate,
    exp.Not: pc.invert,
}


def arrow_condition(text: str, schema: pa.Schema) -> pc.Expression:
    try:
        condition = _translate(Condition(text).parse(), schema)
        schema.empty_table().filter(condition)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        cause = str(error).splitlines()[0]
        kinds = ", ".join(f"{field.name} ({field.type})" for field in schema)
        raise UserError(f"Cannot evaluate {text!r}: {cause}. The columns are {kinds}.") from None
    return condition


def _translate(node: exp.Expr, schema: pa.Schema) -> pc.Expression:
    def of(part: exp.Expr) -> pc.Expression:
        return _translate(part, schema)

    def compared(compare: Any, left: exp.Expr, right: exp.Expr) -> pc.Expression:
        return compare(_operand(left, right, schema), _operand(right, left, schema))

    if type(node) in _COMPARISONS:
        return compared(_COMPARISONS[type(node)], node.this, node.expression)
    if type(node) in _BINARY:
        return _BINARY[type(node)](of(node.this), of(node.expression))
    if type(node) in _FUNCTIONS:
        return _FUNCTIONS[type(node)](of(node.this))
    match node:
        case exp.Paren():
            return of(node.this)
        case exp.Column():
            return _column(node, schema)
        case exp.Literal() | exp.Boolean() | exp.Null():
            value: Any = node.to_py()
            return pc.scalar(float(value) if node.is_number and not node.is_int else value)
        case exp.Div():
            return of(node.this).cast(pa.float64()) / of(node.expression)
        case exp.Between():
            low, high = node.args["low"], node.args["high"]
            return compared(operator.ge, node.this, low) & compared(operator.le, node.this, high)
        case exp.In(expressions=[_, *_]):
            return functools.reduce(operator.or_, (compared(operator.eq, node.this, e) for e in node.expressions))
        case exp.Is(expression=exp.Null()):
            test = of(node.this).is_null()
        case exp.Like() | exp.ILike() if node.expression.is_string:
            test = pc.match_like(of(node.this), node.expression.name, ignore_case=isinstance(node, exp.ILike))
        case _:
            raise UserError(
                f"A condition here cannot use {node.sql('spark')!r}. It has comparisons, AND, OR, NOT, IN, BETWEEN, "
                "LIKE, ILIKE, IS NULL, arithmetic, lower, upper, length and abs."
            )
    return ~test if node.args.get("negate") else test


def _field(node: exp.Column, schema: pa.Schema) -> pa.Field:
    if (name := match_name(column_name(node), schema.names)) is None:
        raise UserError(
            f"`places` has no column {column_name(node)!r}. {suggestion(column_name(node), schema.names)} "
            "Put text in single quotes, and add other columns to `keep`."
        )
    return schema.field(name)


def _column(node: exp.Column, schema: pa.Schema) -> pc.Expression:
    """Text that is used as a number is read as one, as in rules."""
    field = _field(node, schema)
    column = pc.field(field.name)
    if field.type != pa.string() or not (kind := number_type(node)):
        return column
    number = pc.if_else(pc.match_substring_regex(column, r"\d"), column, pa.scalar(None, pa.string()))
    return number.cast(pa.float64() if kind == "DOUBLE" else pa.decimal256(60, 25))


def _operand(node: exp.Expr, other: exp.Expr, schema: pa.Schema) -> pc.Expression:
    """A literal beside a column takes the column's type, so that '2026-03-01' is a date and 0.1 is exact."""
    if isinstance(node, exp.Literal) and isinstance(other, exp.Column):
        kind = _field(other, schema).type
        if pa.types.is_decimal(kind) or (kind == pa.string() and (number_type(other) or "DOUBLE") != "DOUBLE"):
            return pc.scalar(pa.scalar(node.name).cast(pa.decimal128(38, 12)))
        if node.is_string and not (kind == pa.string() and number_type(other)):
            return pc.scalar(pa.scalar(node.name).cast(kind))
    return _translate(node, schema)
