"""Translates a Spark SQL expression to DuckDB's SQL, node by node, and finds the type of each node."""

import itertools
import re

import pyarrow as pa
from sqlglot import exp

from sketchlake.errors import UserError
from sketchlake.sources.columns import is_list
from sketchlake.sql import nested, numbers
from sketchlake.sql.casts import TIME_FUNCTIONS, cast, time_function
from sketchlake.sql.conditions import column_name, function_name
from sketchlake.sql.inputs import Input, Reading, TypedExpression
from sketchlake.sql.text_functions import text_function, whole_number_of
from sketchlake.sql.text_uses import EXACT, ORDERINGS
from sketchlake.sql.types import BOOLEAN, DOUBLE, INSTANT, INTEGER, TEXT, duckdb_name, is_number
from sketchlake.sql.values import (
    ISO_TIME,
    NULL,
    PLAIN_NUMBER,
    NeedsSpark,
    Value,
    converted,
    expect,
    text_as_number,
    text_constant,
    unified,
)

_COMPARISONS = ORDERINGS | {
    "eq": "=",
    "neq": "<>",
    "nullsafeeq": "IS NOT DISTINCT FROM",
    "nullsafeneq": "IS DISTINCT FROM",
}
_CHOICES = {"coalesce": "coalesce", "nvl": "coalesce", "ifnull": "coalesce", "greatest": "greatest", "least": "least"}
_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}
# Some translations repeat their argument, so the SQL of a deeply nested expression could grow exponentially.
_LONGEST_SQL = 1 << 20


def translate(expression: TypedExpression, zone: str) -> Value:
    """Raises NeedsSpark with the name of the first function that is not translated."""
    return _Translator(expression, zone).value(expression.tree)


class _Translator:
    def __init__(self, expression: TypedExpression, zone: str) -> None:
        self._expression = expression
        self._zone = zone
        self._variables: dict[str, Value] = {}  # the variables of the lambdas that enclose the current node
        self._lambdas = itertools.count()

    def value(self, node: exp.Expr) -> Value:
        try:
            value = self._bare_value(node)
            if len(value.sql) > _LONGEST_SQL:
                raise NeedsSpark
        except NeedsSpark as error:
            raise NeedsSpark(*error.args or [_name_for_users(node)]) from None
        if value.type == TEXT and (kind := self._expression.uses.number_type(node)):
            is_word = node.is_string and not re.match(PLAIN_NUMBER, node.name)
            if is_word and node.parent and function_name(node.parent) != "nullif":
                raise UserError(f"{self._expression.text!r} uses the text {node.name!r} as a number. Write a number.")
            return text_as_number(value, kind)
        return value

    def _bare_value(self, node: exp.Expr) -> Value:
        name = function_name(node)
        match node:
            case exp.Column() if column_name(node) in self._expression.uses.types:
                return Value(self._expression.name_of(node), self._expression.input_of(node).type)
            case exp.Identifier() if node.name.lower() in self._variables:
                return self._variables[node.name.lower()]
            case exp.Literal() | exp.RawString() | exp.Boolean() | exp.Null():
                return self._literal(node)
            case exp.Paren():
                return self.value(node.this)
            case exp.And() | exp.Or():
                return self._connected(node)
            case exp.Not():
                return _negated(self._test(node.this))
            case exp.Is(expression=exp.Null()):
                return _negated_if_asked(node, Value(f"({self.value(node.this)} IS NULL)", BOOLEAN))
            case exp.Is(expression=exp.Boolean()):
                is_so = f"({self._test(node.this)} IS {node.expression.sql()})"
                return _negated_if_asked(node, Value(is_so, BOOLEAN))
            case exp.In(expressions=[_, *_]):
                sought, *listed = self._comparable([node.this, *node.expressions])
                return Value(f"({sought} IN ({', '.join(map(str, listed))}))", BOOLEAN)
            case exp.Between() if not node.args.get("symmetric"):
                tested, low, high = self._comparable([node.this, node.args["low"], node.args["high"]])
                return Value(f"({tested} >= {low} AND {tested} <= {high})", BOOLEAN)
            case exp.Case():
                return self._case(node)
            case exp.Cast():
                return cast(self.value(node.this), node, self._zone)
            case exp.Dot(expression=exp.Identifier()):
                return nested.field(self.value(node.this), node.expression.name)
            case exp.Bracket(expressions=[index]) if "source_offset" not in node.args:
                return nested.element("[]", self.value(node.this), self.value(index))
            case exp.Neg():
                return _negative(self.value(node.this))
            case exp.Anonymous():
                return self._call(name, node.expressions)
            case exp.Like() | exp.ILike() | exp.RegexpLike() | exp.DPipe():
                return _negated_if_asked(node, self._call(name, [node.this, node.expression]))
            case exp.Binary() if name in _COMPARISONS:
                return self._comparison(node, _COMPARISONS[name])
            case exp.Binary() if name in numbers.OPERATORS:
                return self._call(name, [node.this, node.expression])
        raise NeedsSpark

    def _literal(self, node: exp.Expr) -> Value:
        if isinstance(node, exp.Null):
            return NULL
        if isinstance(node, exp.Boolean):
            return Value(node.sql(), BOOLEAN)
        if node.is_number:
            return numbers.number_constant(node.name)
        if not node.meta:
            raise NeedsSpark
        # sqlglot and Spark read some escapes differently. For example, '\d' is 'd' in Spark. So use the original text.
        written = self._expression.text[node.meta["start"] : node.meta["end"] + 1]
        if isinstance(node, exp.RawString):
            return text_constant(written[2:-1])
        if re.search(r"\\(U|u[dD]|[01][0-7]{2})", written):
            raise NeedsSpark
        return text_constant(re.sub(r"\\(u[0-9a-fA-F]{4}|.)", _unescaped, written[1:-1], flags=re.DOTALL))

    def _test(self, node: exp.Expr) -> Value:
        return expect(self.value(node), BOOLEAN)

    def _comparable(self, nodes: list[exp.Expr]) -> list[Value]:
        values = unified([self.value(node) for node in nodes], self._zone)
        if pa.types.is_nested(values[0].type):
            raise NeedsSpark
        return values

    def _connected(self, node: exp.And | exp.Or) -> Value:
        """Translate AND or OR with short-circuit evaluation, as in Spark, so that `b <> 0 AND a / b > 1` is safe."""
        parts = [self._test(part).sql for part in node.flatten()]
        is_and = isinstance(node, exp.And)
        whole = "(" + (" AND " if is_and else " OR ").join(parts) + ")"
        if not any(re.search(r"error\(|CAST\(c| [-+*] ", part) for part in parts[1:]):
            return Value(whole, BOOLEAN)
        deciding = "false" if is_and else "true"
        stops = " ".join(f"WHEN {part} IS {deciding} THEN {deciding}" for part in parts[:-1])
        return Value(f"CASE {stops} ELSE {whole} END", BOOLEAN)

    def _comparison(self, node: exp.Binary, operator: str) -> Value:
        left, right = self._comparable([node.this, node.expression])
        if not self._expression.uses.is_ordered_text_pair(node):
            return Value(f"({left} {operator} {right})", BOOLEAN)
        ways = [
            f" {operator} ".join(
                f"TRY_CAST(CASE WHEN regexp_matches({side}, '{pattern}') THEN {side} END AS {duckdb_name(kind)})"
                for side in (left, right)
            )
            for pattern, kind in ((r"^-?\d+$", EXACT), (PLAIN_NUMBER, DOUBLE), (ISO_TIME, INSTANT))
        ]
        return Value(f"coalesce({', '.join(ways)}, {left} {operator} {right})", BOOLEAN)

    def _case(self, node: exp.Case) -> Value:
        branches = node.args["ifs"]
        if node.this:
            pairs = [self._comparable([node.this, branch.this]) for branch in branches]
            tests = [Value(f"{tested} = {other}", BOOLEAN) for tested, other in pairs]
        else:
            tests = [self._test(branch.this) for branch in branches]
        otherwise = self.value(node.args["default"]) if node.args.get("default") else NULL
        return self._first_that_holds(tests, [*(self.value(branch.args["true"]) for branch in branches), otherwise])

    def _first_that_holds(self, tests: list[Value], results: list[Value]) -> Value:
        results = unified(results, self._zone)
        branches = " ".join(f"WHEN {test} THEN {result}" for test, result in zip(tests, results, strict=False))
        return Value(f"CASE {branches} ELSE {results[-1]} END", results[0].type)

    def _call(self, name: str, nodes: list[exp.Expr]) -> Value:
        if name in ("filter", "transform", "exists", "forall") and len(nodes) == 2:
            return self._for_each(name, self.value(nodes[0]), nodes[1])
        try:
            arguments = [self.value(node) for node in nodes]
        except NeedsSpark as error:
            raise NeedsSpark(*(() if error.args[0] in ("lambda", "column") else error.args)) from None
        match name, arguments:
            case (_, [left, right]) if name in numbers.OPERATORS:
                return numbers.arithmetic(name, left, right)
            case ("abs", [number]) if is_number(number.type):
                return Value(f"abs({number})", number.type)
            case ("round" | "floor" | "ceil", [number]):
                return numbers.rounded(name, number, 0)
            case ("round", [number, places]):
                return numbers.rounded(name, number, whole_number_of(places))
            case (_, [_, _, *_]) if name in _CHOICES:
                if _CHOICES[name] == "coalesce" and any(each.type == TEXT for each in arguments):
                    # An id may be a number in one column and text in another. Spark would fail on the first non-numeric
                    # id.
                    arguments = [expect(each, TEXT) if pa.types.is_integer(each.type) else each for each in arguments]
                same_type = unified(arguments, self._zone)
                return Value(f"{_CHOICES[name]}({', '.join(map(str, same_type))})", same_type[0].type)
            case ("nullif", [first, _]):
                left, right = self._comparable(nodes)
                return Value(f"CASE WHEN {left} = {right} THEN NULL ELSE {first} END", first.type)
            case ("if", [test, *results]) if len(results) == 2:
                return self._first_that_holds([expect(test, BOOLEAN)], results)
            case ("isnull" | "isnotnull", [tested]):
                return Value(f"({tested} IS {'' if name == 'isnull' else 'NOT '}NULL)", BOOLEAN)
            case ("get" | "element_at" | "try_element_at", [container, index]):
                return nested.element(name, container, index)
            case ("array", [_, *_]):
                same_type = unified(arguments, self._zone)
                return Value(f"[{', '.join(map(str, same_type))}]", pa.list_(same_type[0].type))
            case ("size" | "cardinality" | "array_size" | "array_contains", [Value(type=kind), *_]) if (
                kind == NULL.type
            ):
                return converted(NULL, BOOLEAN if name == "array_contains" else INTEGER)
            case ("size" | "cardinality" | "array_size", [array]) if is_list(array.type):
                return Value(f"len({array})", INTEGER)
            case ("array_contains", [array, sought]) if is_list(array.type):
                item = self._item_of(array)
                return nested.any_item(array, item, self._equal(item, sought), sought)
            case (_, [argument]) if name in TIME_FUNCTIONS:
                return time_function(name, argument, self._zone)
            case ("parse_url" | "try_parse_url", [_, Value(constant="HOST")]) if isinstance(nodes[0], exp.Column):
                usual = self._expression.name_for(Input(column_name(nodes[0]), TEXT, Reading.USUAL_HOSTS))
                return Value(f"coalesce({usual}, {text_function(name, arguments)})", TEXT)
        return text_function(name, arguments)

    def _equal(self, item: Value, sought: Value) -> Value:
        if item.type == TEXT and is_number(sought.type):
            item = text_as_number(item, EXACT)
        if pa.types.is_nested(item.type) or sought.type == NULL.type:
            raise NeedsSpark
        left, right = unified([item, sought], self._zone)
        return Value(f"({left} = {right})", BOOLEAN)

    def _for_each(self, name: str, array: Value, function: exp.Expr) -> Value:
        if array.type == NULL.type:
            return NULL
        if not (is_list(array.type) and isinstance(function, exp.Lambda) and len(function.expressions) == 1):
            raise NeedsSpark
        item = self._item_of(array)
        outer = self._variables
        self._variables = outer | {function.expressions[0].name.lower(): item}
        result = self.value(function.this) if name == "transform" else self._test(function.this)
        self._variables = outer
        if name == "exists":
            return nested.any_item(array, item, result)
        if name == "forall":
            return _negated(nested.any_item(array, item, _negated(result)))
        kind = array.type if name == "filter" else pa.list_(result.type)
        return Value(f"list_{name}({array}, lambda {item}: {result})", kind)

    def _item_of(self, array: Value) -> Value:
        return Value(f"item{next(self._lambdas)}", array.type.value_type)


def _name_for_users(node: exp.Expr) -> str:
    if isinstance(node, exp.Binary | exp.Literal) and not isinstance(node, exp.Func):
        return node.sql("spark", normalize_functions="lower").replace("call ", "")
    return "cast" if isinstance(node, exp.Cast) else function_name(node)


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPES.get(escape[1], escape[1])


def _negated(test: Value) -> Value:
    return Value(f"(NOT {test})", BOOLEAN)


def _negated_if_asked(node: exp.Expr, test: Value) -> Value:
    return _negated(test) if node.args.get("negate") else test


def _negative(number: Value) -> Value:
    if number.type == NULL.type:
        return converted(NULL, DOUBLE)
    if not is_number(number.type):
        raise NeedsSpark
    return Value(f"(-{number})", number.type, -number.constant if isinstance(number.constant, int) else None)
