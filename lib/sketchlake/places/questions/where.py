"""`nearby --where`: a SQL condition on the columns of `places`."""

import functools
import operator

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from sketchlake.errors import UserError, suggestion
from sketchlake.sources.columns import match_name
from sketchlake.sql.conditions import Condition, column_name
from sketchlake.sql.evaluator import Clock, Evaluator
from sketchlake.sql.types import sql_type
from sketchlake.sql.values import NeedsSpark

_COMPARISONS = {"eq": operator.eq, "gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class PlaceFilter:
    def __init__(self, text: str, schema: pa.Schema, zone: str) -> None:
        condition = Condition(text)
        self._fields = {name: _field(name, schema) for name in condition.columns()}
        self._evaluate = Evaluator(f"the condition {text!r}", condition, Clock(zone), is_test=True)
        try:
            self._evaluate.translated({name: sql_type(field.type) for name, field in self._fields.items()})
        except NeedsSpark as error:
            kinds = ", ".join(f"{field.name} ({field.type})" for field in schema)
            raise UserError(
                f"A condition here cannot use `{error}` in this way, since only Spark evaluates it. Compute it in "
                f"`columns` of [places], and add the result to `keep`. The columns are {kinds}."
            ) from None
        tree = condition.parse()
        parts = tree.flatten() if isinstance(tree, exp.And) else [tree]
        bounds = [bound for part in parts if (bound := self._bound(part)) is not None]
        # A simpler condition that Arrow can test on the statistics of a row group. Every wanted place meets it too.
        self.bound: pc.Expression = functools.reduce(operator.and_, bounds, pc.scalar(True))

    def __call__(self, rows: pa.Table) -> pa.Table:
        columns = {name: rows[field.name].combine_chunks() for name, field in self._fields.items()}
        return rows.filter(self._evaluate(columns, len(rows)))

    def _bound(self, part: exp.Expr) -> pc.Expression | None:
        """The same test for Arrow, if it compares a column with a literal of the same type."""
        if not (part.key in _COMPARISONS and isinstance(part.this, exp.Column)):
            return None
        field = self._fields[column_name(part.this)]
        literal = part.expression
        compare = functools.partial(_COMPARISONS[part.key], pc.field(field.name))
        if field.type == pa.int64() and literal.is_int and abs(literal.to_py()) < 2**63:
            return compare(literal.to_py())
        if field.type == pa.float64() and literal.is_number:
            return compare(float(literal.to_py()))
        is_word = literal.is_string and literal.name.isalpha()
        return compare(literal.name) if field.type == pa.string() and part.key == "eq" and is_word else None


def _field(name: str, schema: pa.Schema) -> pa.Field:
    if (found := match_name(name, schema.names)) is None:
        raise UserError(
            f"`places` has no column {name!r}. {suggestion(name, schema.names)} "
            "Put text in single quotes, and add other columns to `keep`."
        )
    return schema.field(found)
