"""Writes an expression for Spark itself to evaluate.

The user's text is kept. Only the column names change, and text that is used as a number is converted.
"""

import pyarrow as pa
from sqlglot import exp

from sketchlake.sql.conditions import function_name
from sketchlake.sql.inputs import TypedExpression
from sketchlake.sql.text_uses import EXACT, ORDERINGS
from sketchlake.sql.types import TEXT, spark_name
from sketchlake.sql.values import ISO_TIME, NUMBER_ADVICE, PLAIN_NUMBER


def spark_sql(expression: TypedExpression, prefix: str) -> str:
    """Each input gets the prefix: with the prefix `s0`, the input `c3` is the column `s0c3`."""
    edits: dict[tuple[int, int], str] = {}
    for node in expression.columns:
        name = prefix + expression.name_of(node)
        parent = node.parent
        if parent and expression.uses.is_ordered_text_pair(parent):
            left = parent.this
            right = parent.expression
            names = [prefix + expression.name_of(side) for side in (left, right)]
            edits[_span(left)[0], _span(right)[1]] = _ordered_pair(names, ORDERINGS[function_name(parent)])
        elif expression.input_of(node).type == TEXT and (kind := expression.uses.number_type(node)):
            edits[_span(node)] = _as_number(name, kind)
        else:
            edits[_span(node)] = name
    text = expression.text
    for literal in expression.tree.find_all(exp.Literal):
        if literal.is_string and literal.meta and (kind := expression.uses.number_type(literal)):
            start = literal.meta["start"]
            end = literal.meta["end"] + 1
            edits[start, end] = _as_number(text[start:end], kind)
    for (start, end), replacement in sorted(edits.items(), reverse=True):
        text = f"{text[:start]} {replacement} {text[end:]}"
    return text


def _span(node: exp.Column) -> tuple[int, int]:
    return node.parts[0].meta["start"], node.parts[-1].meta["end"] + 1


def _as_number(text: str, kind: pa.DataType) -> str:
    refusal = f"""raise_error(concat("the value '", {text}, "' {NUMBER_ADVICE}"))"""
    return (
        f"CASE WHEN {text} RLIKE '{PLAIN_NUMBER}' THEN CAST({text} AS {spark_name(kind)}) "
        f"WHEN {text} RLIKE '[0-9]' THEN {refusal} END"
    )


def _ordered_pair(names: list[str], operator: str) -> str:
    def compared(pattern: str, kind: str) -> str:
        return f" {operator} ".join(
            f"try_cast(if({name} RLIKE r'{pattern}', {name}, NULL) AS {kind})" for name in names
        )

    ways = [compared(r"^-?\d+$", spark_name(EXACT)), compared(PLAIN_NUMBER, "double"), compared(ISO_TIME, "timestamp")]
    return f"coalesce({', '.join(ways)}, {f' {operator} '.join(names)})"
