"""Spark SQL conditions on one row: the columns that they use, and their text for a given schema."""

from dataclasses import dataclass

import pyarrow as pa
import sqlglot
from sqlglot import exp

from sketchlake.errors import UserError
from sketchlake.sources.columns import find_column
from sketchlake.sources.ids import is_text

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Neg, exp.Abs, exp.Round)
_ORDERINGS = (exp.GT, exp.GTE, exp.LT, exp.LTE)
_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.In)
_WRAPPERS = (exp.Paren, exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least)


@dataclass(frozen=True)
class Condition:
    text: str

    def columns(self) -> list[str]:
        return list(dict.fromkeys(map(column_name, self.parse().find_all(exp.Column))))

    def sql(self, schema: pa.Schema) -> str:
        """With each column as the schema spells it, and text that is used as a number read as one.

        Spark would cast '12.5' to an integer for `amount > 0` and fail, and would order '9' after '10'. With
        this, a condition means the same on CSV and JSON as on typed columns, and no type is guessed from rows.
        """
        edits: dict[tuple[int, int], str] = {}
        for node in self.parse().find_all(exp.Column):
            column = find_column(schema, column_name(node))
            if column is None or not is_text(column.value_type):
                edits[_span(node)] = column.sql() if column else "NULL"
            elif pair := _ordered_text_pair(node, schema):
                edits[pair[0]] = pair[1]
            elif kind := number_type(node):
                edits[_span(node)] = _as_number(column.sql(), kind)
            else:
                edits[_span(node)] = column.sql()
        text = self.text
        for (start, end), replacement in sorted(edits.items(), reverse=True):
            text = text[:start] + replacement + text[end:]
        return text

    def parse(self) -> exp.Expr:
        try:
            parsed = sqlglot.parse_one(self.text, read="spark")
        except sqlglot.errors.SqlglotError as error:
            place = getattr(error, "errors", None)
            near = f" near {place[0]['highlight']!r}" if place else ""
            raise UserError(f"{self.text!r} is not valid Spark SQL{near}. Check quotes and brackets.") from None
        if not isinstance(parsed, exp.Condition | exp.Escape) or parsed.find(exp.Query, exp.AggFunc, exp.Window):
            raise UserError(f'{self.text!r} is not a condition on one row, such as "amount > 0".')
        return parsed


def column_name(node: exp.Column) -> str:
    return ".".join(part.name for part in node.parts)


def _span(node: exp.Column) -> tuple[int, int]:
    return node.parts[0].meta["start"], node.parts[-1].meta["end"] + 1


def _is_arithmetic(node: exp.Expr) -> bool:
    return isinstance(node, _ARITHMETIC) and not node.find(exp.Interval)


def _is_number(node: exp.Expr) -> bool:
    if isinstance(node, _WRAPPERS):
        return any(map(_is_number, node.iter_expressions()))
    return node.is_number or _is_arithmetic(node)


def number_type(node: exp.Expr) -> str | None:
    """The type to read a text column as, if its place in the condition calls for a number."""
    parent = node.parent
    if parent is None:
        return None
    if _is_arithmetic(parent):
        return "DOUBLE"
    beside_number = any(map(_is_number, parent.iter_expressions()))
    if isinstance(parent, _WRAPPERS):
        return number_type(parent) or ("DOUBLE" if beside_number else None)
    if beside_number and isinstance(parent, _EQUALITIES):
        return "DECIMAL(38, 12)"  # a double cannot tell long ids apart
    return "DOUBLE" if beside_number and isinstance(parent, (*_ORDERINGS, exp.Between)) else None


def _as_number(text: str, kind: str) -> str:
    """'n/a' is a missing number. '12,5' and '3 kg' are numbers that we would misread, so they stop the run."""
    advice = "is not a plain number. Mend the input, or convert the column in the rule with try_cast and replace."
    refusal = f"raise_error(concat('the value ', quote({text}), ' {advice}'))"
    return f"coalesce(try_cast(nullif({text}, 'NaN') AS {kind}), if({text} RLIKE '[0-9]', {refusal}, NULL))"


def _ordered_text_pair(node: exp.Column, schema: pa.Schema) -> tuple[tuple[int, int], str] | None:
    """For `a < b` on two text columns: its span, and SQL that compares them as numbers where both are."""
    parent = node.parent
    if not isinstance(parent, _ORDERINGS):
        return None
    left, right = parent.left, parent.right
    if not (isinstance(left, exp.Column) and isinstance(right, exp.Column)):
        return None
    found = [find_column(schema, column_name(side)) for side in (left, right)]
    texts = [column.sql() for column in found if column and is_text(column.value_type)]
    if len(texts) < 2:
        return None
    operator = {exp.GT: " > ", exp.GTE: " >= ", exp.LT: " < ", exp.LTE: " <= "}[type(parent)]
    as_numbers = operator.join(f"try_cast({text} AS DOUBLE)" for text in texts)
    return (_span(left)[0], _span(right)[1]), f"coalesce({as_numbers}, {operator.join(texts)})"
