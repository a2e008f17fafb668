"""A Spark SQL expression on one row: its text, its parse tree, and the columns that it uses."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from sketchlake.errors import UserError

if TYPE_CHECKING:
    from sqlglot import exp

_GENERATORS = {"explode", "posexplode", "inline", "stack", "json_tuple", "variant_explode"}
_CALLS_WITH_KEYWORDS = {"cast", "try_cast", "extract", "any", "some", "all"}
_KEYWORDS_THAT_ARE_FUNCTIONS = {"left", "right", "filter", "exists", "replace", "date", "array", "isnull"}
_CALL_PREFIX = "call "


@dataclass(frozen=True)
class Condition:
    text: str

    def columns(self) -> list[str]:
        return list(_columns(self))

    def words(self) -> list[str]:
        """Return all tokens of the expression. They include the name of every struct field that it uses."""
        from sqlglot.dialects.spark import Spark

        return [token.text for token in Spark().tokenize(self.text)]

    def parse(self) -> exp.Expr:
        import sqlglot
        from sqlglot import exp

        try:
            parsed = sqlglot.parse_one(self.text, read="spark")
        except sqlglot.errors.SqlglotError as error:
            place = getattr(error, "errors", None)
            near = f" near {place[0]['highlight']!r}" if place else ""
            raise UserError(f"{self.text!r} is not valid Spark SQL{near}. Check quotes and brackets.") from None
        for call in parsed.find_all(exp.Func):
            if function_name(call).removesuffix("_outer") in _GENERATORS:
                raise UserError(
                    f"{function_name(call)} makes several rows of one, or none, which would change the counts. "
                    "Name the array itself as a dimension: the event then has each of its values."
                )
        has_other_rows = parsed.find(exp.Query, exp.AggFunc, exp.Window)
        if has_other_rows or not isinstance(parsed, exp.Condition | exp.Escape):
            raise UserError(f'{self.text!r} is not a condition on one row, such as "amount > 0".')
        return parsed

    def parse_as_written(self) -> exp.Expr:
        """Return a parse tree in which each function call keeps its original name and arguments.

        `parse` rewrites the functions that sqlglot knows. It gives the same node to some functions that behave
        differently in Spark.
        """
        import sqlglot
        from sqlglot import TokenType
        from sqlglot.dialects.spark import Spark

        dialect = Spark()
        tokens = dialect.tokenize(self.text)
        for token, following in pairwise(tokens):
            name = token.text.lower()
            is_name = token.token_type == TokenType.VAR or name in _KEYWORDS_THAT_ARE_FUNCTIONS
            if is_name and following.token_type == TokenType.L_PAREN and name not in _CALLS_WITH_KEYWORDS:
                token.token_type = TokenType.VAR
                token.text = _CALL_PREFIX + name
        try:
            return dialect.parser().parse(tokens, self.text)[0] or self.parse()
        except sqlglot.errors.SqlglotError:  # a call has keywords among its arguments, as in trim(BOTH 'x' FROM a)
            return self.parse()


@functools.lru_cache(maxsize=4096)
def _columns(condition: Condition) -> tuple[str, ...]:
    from sqlglot import exp

    return tuple(dict.fromkeys(map(column_name, condition.parse().find_all(exp.Column))))


def column_name(node: exp.Column) -> str:
    return ".".join(part.name for part in node.parts)


def function_name(node: exp.Expr) -> str:
    """Return the function's name in lower case. For an operator, return the name of its node, such as "add"."""
    from sqlglot import exp

    if isinstance(node, exp.Anonymous):
        return node.name.removeprefix(_CALL_PREFIX).lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else node.key
