"""The tree of a segment expression, such as `site:a ON 3+ DAYS AND NOT segment:buyers DURING LAST 7 DAYS`.

`parsing` makes one from text, `as_text` prints one back, and `evaluation` says who is in it.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

MAX_TERMS = 10_000
RULES = "segment"  # the dimension under which rules and saved segments stand
CLUSTERS = "cluster"


class Term(NamedTuple):
    dimension: str
    value: str

    def __str__(self) -> str:
        return "all" if self == ALL else f"{_quoted(self.dimension)}:{_quoted(self.value)}"

    @property
    def defined_by(self) -> str:
        """The name under which its definition is stored: each rule has its own."""
        return f"{RULES}:{self.value}" if self.dimension == RULES else self.dimension


ALL = Term("all", "all")


@dataclass(frozen=True)
class Like:
    dimension: str
    pattern: str

    @property
    def defined_by(self) -> str:
        return self.dimension

    def regex_after(self, prefix: str = "") -> str:
        """For a plain text and then the glob, in the syntax of RE2, which Arrow uses."""

        def translated(part: re.Match[str]) -> str:
            if part["set"]:
                members = "-".join(map(_literal, part["set"].split("-")))
                return f"[{'^' if part['negated'] else ''}{members}]"
            return {"*": ".*", "?": "."}.get(part[0]) or _literal(part[0])

        glob = re.sub(r"(?s)\[(?P<negated>!?)(?P<set>[^!][^\]]*)\]|.", translated, self.pattern)
        return f"(?s)^{_literal(prefix)}{glob}$"


@dataclass(frozen=True)
class IdList:
    """What `segment:NAME` stands for, where a list of users was saved under that name."""

    name: str


@dataclass(frozen=True)
class Event:
    """The users with so many events that each meet the condition."""

    condition: "Expression"
    times: int = 1


@dataclass(frozen=True)
class During:
    """An end is a day, a number of days from the range's last, or None if it is open."""

    operand: "Expression"
    first: date | int | None
    last: date | int | None


@dataclass(frozen=True)
class OnDays:
    operand: "Expression"
    days: int


@dataclass(frozen=True)
class Then:
    operands: tuple["Expression", ...]
    within: tuple[int | None, ...]  # the most days between each step and the next


@dataclass(frozen=True)
class Not:
    operand: "Expression"


@dataclass(frozen=True)
class And:
    operands: tuple["Expression", ...]


@dataclass(frozen=True)
class Or:
    operands: tuple["Expression", ...]


Leaf = Term | Like | IdList | Event  # what is looked up, in the warehouse or in the log
Expression = Leaf | During | OnDays | Then | Not | And | Or


def operands_of(expression: Expression) -> tuple[Expression, ...]:
    match expression:
        case And(operands) | Or(operands) | Then(operands):
            return operands
        case Not(operand) | During(operand) | OnDays(operand) | Event(operand):
            return (operand,)
    return ()


def parts(expression: Expression) -> Iterator[Expression]:
    """The expression and all that is in it, from left to right."""
    waiting = [expression]
    while waiting:
        yield (part := waiting.pop())
        waiting += reversed(operands_of(part))


def terms(expression: Expression) -> list[Term]:
    return list(dict.fromkeys(part for part in parts(expression) if isinstance(part, Term)))


def substituted(expression: Expression, meaning: Callable[[Term], Expression]) -> Expression:
    if isinstance(expression, Term):
        return meaning(expression)
    inner = tuple(substituted(operand, meaning) for operand in operands_of(expression))
    match expression:
        case And() | Or() | Then():
            return replace(expression, operands=inner)
        case Not() | During() | OnDays():
            return replace(expression, operand=inner[0])
        case Event():
            return counted(inner[0], expression.times)
    return expression


def counted(condition: Expression, times: int) -> Event:
    """`EVENT(a) 3+ TIMES` is the same as `a 3+ TIMES`."""
    is_one_event = isinstance(condition, Event) and condition.times == 1
    return Event(operands_of(condition)[0] if is_one_event else condition, times)


def beyond_one_event(condition: Expression) -> Expression | None:
    """The first part of a condition that says something of a user, and not of a single event."""
    for part in parts(condition):
        if not isinstance(part, Term | Like | Not | And | Or) or (isinstance(part, Term) and part[0] == CLUSTERS):
            return part
    return None


_LOOSEST_FIRST = (Or, And, Then, Not)


def as_text(expression: Expression) -> str:
    """A text that parses to the same tree, with no more brackets than it needs."""

    def inner(operand: Expression) -> str:
        is_looser = _tightness(operand) <= _tightness(expression) and isinstance(operand, _LOOSEST_FIRST)
        return f"({as_text(operand)})" if is_looser else as_text(operand)

    match expression:
        case Like(dimension, pattern):
            return f"{_quoted(dimension)} LIKE {_in_quotes(pattern)}"
        case IdList(name):
            return str(Term(RULES, name))
        case Event(Term() as term, times) if times > 1:
            return f"{term} {times}+ TIMES"
        case Event(condition, times):
            return f"EVENT({as_text(condition)})" + (f" {times}+ TIMES" if times > 1 else "")
        case During(operand, int(first), 0):
            return f"{inner(operand)} DURING LAST {1 - first} DAYS"
        case During(operand, first, last) if first == last is not None:
            return f"{inner(operand)} DURING {first}"
        case During(operand, first, last):
            return f"{inner(operand)} DURING {'' if first is None else first}..{'' if last is None else last}"
        case OnDays(operand, days):
            return f"{inner(operand)} ON {days}+ DAYS"
        case Not(operand):
            return f"NOT {inner(operand)}"
        case Then(operands, within):
            limits = ["", *(f" WITHIN {days} DAYS" if days else "" for days in within)]
            return " THEN ".join(inner(step) + limit for step, limit in zip(operands, limits, strict=True))
        case And(operands) | Or(operands):
            return (" AND " if isinstance(expression, And) else " OR ").join(map(inner, operands))
    return str(expression)


def _tightness(expression: Expression) -> int:
    return next((place for place, kind in enumerate(_LOOSEST_FIRST) if isinstance(expression, kind)), 4)


def _quoted(text: str) -> str:
    return text if re.fullmatch(r'[^\s()"]+', text) else _in_quotes(text)


def _in_quotes(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _literal(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)
