"""Finds the text that an expression uses as a number or a time.

An expression must mean the same on CSV and JSON as on typed columns. Plain Spark does not do this. For `amount > 0` it
casts '12.5' to an integer and fails, and it sorts '9' after '10'. Here, the position of the text in the expression
decides how the text is read. No type is guessed from the rows.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
from sqlglot import exp

from sketchlake.sql.conditions import column_name, function_name
from sketchlake.sql.types import TEXT, is_number, is_time
from sketchlake.sql.values import ISO_TIME

# A double would round long ids. This type holds 22 digits, and leaves room for sums and small products.
EXACT = pa.decimal128(32, 10)

ORDERINGS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_EQUALITIES = {"eq", "neq", "nullsafeeq", "nullsafeneq", "in"}
_COMPARISONS = {*ORDERINGS, *_EQUALITIES, "between"}
_REMAINDERS = {"mod", "pmod", "intdiv"}
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "abs", "round", "floor", "ceil", *_REMAINDERS}
_CHOICES = {"paren", "coalesce", "nvl", "ifnull", "nullif", "greatest", "least"}  # these return one of their arguments
_TIME_PARTS = {"year", "quarter", "month", "day", "dayofmonth", "dayofweek", "weekday", "hour", "minute", "second"}
_GIVE_NUMBERS = {"length", "size", "instr", *_TIME_PARTS}
_GIVE_TIMES = {"date", "to_date", "to_timestamp", "timestamp_seconds", "timestamp_millis", "timestamp_micros"}
_TAKE_TIMES = {"date", "to_date", "to_timestamp", *_TIME_PARTS}
_TAKE_EPOCHS = {"timestamp_seconds", "timestamp_millis", "timestamp_micros"}


@dataclass(frozen=True)
class TextUses:
    types: Mapping[str, pa.DataType]  # of the expression's columns
    # a cache, because IN may have thousands of items
    _by_parent: dict[int, pa.DataType | None] = field(default_factory=dict)

    def number_type(self, node: exp.Expr) -> pa.DataType | None:
        """Return the type to read text as, if the expression needs a number at this node."""
        parent = node.parent
        if parent is None:
            return None
        if id(parent) not in self._by_parent:
            self._by_parent[id(parent)] = self._type_of_operands(parent)
        return self._by_parent[id(parent)]

    def _type_of_operands(self, parent: exp.Expr) -> pa.DataType | None:
        name = function_name(parent)
        if name in _TAKE_EPOCHS:
            return EXACT
        if _is_arithmetic(parent):
            return self._arithmetic_type(parent)
        if name in _CHOICES:
            return self.number_type(parent) or (EXACT if self._is_number(parent) else None)
        numbers = [each for each in parent.iter_expressions() if self._is_number(each)]
        if name in _COMPARISONS and numbers:
            return pa.float64() if all(map(self._fits_a_double, numbers)) else EXACT
        return None

    def is_used_as_time(self, node: exp.Expr) -> bool:
        parent = node.parent
        if parent is None:
            return False
        name = function_name(parent)
        others = [each for each in parent.iter_expressions() if each is not node]
        if isinstance(parent, exp.Cast):
            return parent.to.is_type("date", "timestamptz", "timestampltz", "timestamp")
        if name in _TAKE_TIMES:
            return not others  # a second argument is the format of the text
        if name in _CHOICES:
            return name != "nullif" and self.is_used_as_time(parent)
        if name in ("add", "sub"):
            return any(isinstance(each, exp.Interval) for each in others)
        if name in _EQUALITIES:  # A date without a time may be a label, so it is compared as text.
            return any(self._is_time(each) and not (each.is_string and ":" not in each.name) for each in others)
        return name in _COMPARISONS and any(map(self._is_time, others))

    def is_ordered_text_pair(self, node: exp.Expr | None) -> bool:
        """Whether the node is like `a < b` on two text columns. Only their values can show how to compare them."""
        if node is None or function_name(node) not in ORDERINGS:
            return False
        return all(self._column_type(side) == TEXT for side in node.iter_expressions())

    def _arithmetic_type(self, operation: exp.Expr) -> pa.DataType:
        """Return EXACT, or a double if the result is divided, or is multiplied by anything but an integer literal."""
        node: exp.Expr | None = operation
        while node is not None and (_is_arithmetic(node) or function_name(node) in _CHOICES):
            name = function_name(node)
            if name in _REMAINDERS:
                break
            if name == "div" or (name == "mul" and not any(each.is_int for each in node.iter_expressions())):
                return pa.float64()
            node = node.parent
        return EXACT

    def _column_type(self, node: exp.Expr) -> pa.DataType:
        return self.types.get(column_name(node), pa.null()) if isinstance(node, exp.Column) else pa.null()

    def _is_number(self, node: exp.Expr) -> bool:
        name = function_name(node)
        if name in _CHOICES:
            # A number column next to text does not make the result a number. An example is coalesce(user_id, cookie).
            numbers = [each for each in node.iter_expressions() if self._is_number(each)]
            is_all = len(numbers) == len(list(node.iter_expressions()))
            return is_all or any(not isinstance(each, exp.Column) for each in numbers)
        if isinstance(node, exp.Cast):
            return node.to.is_type(*exp.DataType.NUMERIC_TYPES)
        return node.is_number or _is_arithmetic(node) or name in _GIVE_NUMBERS or is_number(self._column_type(node))

    def _fits_a_double(self, node: exp.Expr) -> bool:
        if node.is_number:
            return not node.is_int or abs(node.to_py()) < 2**53
        return pa.types.is_floating(self._column_type(node))

    def _is_time(self, node: exp.Expr) -> bool:
        if isinstance(node, exp.Cast):
            return node.to.is_type(*exp.DataType.TEMPORAL_TYPES)
        if node.is_string:
            return bool(re.match(ISO_TIME, node.name))
        return function_name(node) in _GIVE_TIMES or is_time(self._column_type(node)) or bool(node.find(exp.Interval))


def _is_arithmetic(node: exp.Expr) -> bool:
    return function_name(node) in _ARITHMETIC and not node.find(exp.Interval)
