"""Converts between expressions and the tree that the page's builder edits.

The page never parses or prints an expression itself. It asks the server.
"""

import re
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sketchlake.audiences.expression import (
    And,
    During,
    Event,
    Expression,
    Like,
    Not,
    OnDays,
    Or,
    Term,
    Then,
    as_text,
    operands_of,
)
from sketchlake.audiences.parsing import parse
from sketchlake.errors import UserError

_CORRECTIONS = str.maketrans("[]（）【】：\u201c\u201d", '()()():""')


class Node(BaseModel):
    """One node of the tree. The text of a "text" node is parsed, so it can be a term or a whole expression."""

    kind: Literal["text", "like", "and", "or", "then", "not", "during", "days", "event"]
    operands: list["Node"] = []
    text: str = ""  # in a "like" node, the glob
    dimension: str = ""
    least: int = 1  # the minimum number of days or of events
    first: Annotated[int | date | None, Field(union_mode="left_to_right")] = None
    last: Annotated[int | date | None, Field(union_mode="left_to_right")] = None
    within: list[int | None] = []


def node_of(expression: Expression) -> Node:
    operands = list(map(node_of, operands_of(expression)))
    match expression:
        case Like(dimension, pattern):
            return Node(kind="like", dimension=dimension, text=pattern)
        case And():
            return Node(kind="and", operands=operands)
        case Or():
            return Node(kind="or", operands=operands)
        case Then(_, within):
            return Node(kind="then", operands=operands, within=list(within))
        case Not():
            return Node(kind="not", operands=operands)
        case During(_, first, last):
            return Node(kind="during", operands=operands, first=first, last=last)
        case OnDays(_, days):
            return Node(kind="days", operands=operands, least=days)
        case Event(_, times):
            return Node(kind="event", operands=operands, least=times)
    dimension = expression.dimension if isinstance(expression, Term) else ""
    return Node(kind="text", text=as_text(expression), dimension=dimension)


def _expression_of(node: Node) -> Expression:
    operands = tuple(map(_expression_of, node.operands))
    match node.kind, operands:
        case "text", ():
            return parse(node.text)
        case "like", ():
            return Like(node.dimension, node.text)
        case "and", (_, _, *_):
            return And(operands)
        case "or", (_, _, *_):
            return Or(operands)
        case "then", (_, _, *_) if len(node.within) == len(operands) - 1:
            return Then(operands, tuple(node.within))
        case "not", (operand,):
            return Not(operand)
        case "during", (operand,):
            return During(operand, node.first, node.last)
        case "days", (operand,):
            return OnDays(operand, node.least)
        case "event", (operand,):
            return Event(operand, node.least)
    raise UserError(f"A node of the kind {node.kind!r} cannot have {len(operands)} operand(s).")


def text_of(node: Node) -> str:
    """Print the tree. The text is parsed once more, so that the parser refuses any invalid tree."""
    return as_text(parse(as_text(_expression_of(node))))


def without_typos(text: str) -> str:
    """Correct common typing mistakes.

    Square and full-width brackets become round brackets, and AND is added before a NOT that directly follows a term.
    """
    parts = re.split(r'("(?:[^"\\]|\\.)*")', text)
    parts[::2] = [part.translate(_CORRECTIONS) for part in parts[::2]]
    return re.sub(r"(?i)(:\S+|[)\"])\s+(NOT)\b", r"\1 AND \2", "".join(parts))
