"""The tree of a segment expression, such as `site:a ON 3+ DAYS AND NOT segment:buyers DURING LAST 7 DAYS`.

The module `parsing` builds a tree from text, and `as_text` turns it back into text. The module `evaluation` finds the
users that a tree selects.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

MAX_TERMS = 10_000
RULES = "segment"  # Rules and saved segments are the values of this dimension.
CLUSTERS = "cluster"


class Term(NamedTuple):
    dimension: str
    value: str

    def __str__(self) -> str:
        return "all" if self == ALL else f"{_quoted(self.dimension)}:{_quoted(self.value)}"

    @property
    def defined_by(self) -> str:
        """The name under which the definition is stored. A dimension has one definition, but each rule has its own."""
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
        """Return a regular expression for the prefix followed by the glob, in the RE2 syntax that Arrow uses."""

        def translated(part: re.Match[str]) -> str:
            if part["set"]:
                members = "-".join(map(_literal, part["set"].split("-")))
                return f"[{'^' if part['negated'] else ''}{members}]"
            return {"*": ".*", "?": "."}.get(part[0]) or _literal(part[0])

        glob = re.sub(r"(?s)\[(?P<negated>!?)(?P<set>[^!][^\]]*)\]|.", translated, self.pattern)
        return f"(?s)^{_literal(prefix)}{glob}$"


@dataclass(frozen=True)
class IdList:
    """A saved list of users. It replaces the term `segment:NAME` when saved segments are expanded."""

    name: str


@dataclass(frozen=True)
class Event:
    """The users who have at least `times` events that meet the condition."""

    condition: "Expression"
    times: int = 1


@dataclass(frozen=True)
class During:
    """Each of `first` and `last` is a date, an offset in days from the end of the range, or None for no limit."""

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
    within: tuple[int | None, ...]  # The maximum number of days from each step to the next.


@dataclass(frozen=True)
class Not:
    operand: "Expression"


@dataclass(frozen=True)
class And:
    operands: tuple["Expression", ...]


@dataclass(frozen=True)
class Or:
    operands: tuple["Expression", ...]


Leaf = Term | Like | IdList | Event  # These are looked up in the warehouse or in the log.
Expression = Leaf | During | OnDays | Then | Not | And | Or


def operands_of(expression: Expression) -> tuple[Expression, ...]:
    match expression:
        case And(operands) | Or(operands) | Then(operands):
            return operands
        case Not(operand) | During(operand) | OnDays(operand) | Event(operand):
            return (operand,)
    return ()


def parts(expression: Expression) -> Iterator[Expression]:
    """Yield the expression and all its subexpressions, from left to right."""
    waiting = [expression]
    while waiting:
        yield (part := waiting.pop())
        waiting += reversed(operands_of(part))


def terms(expression: Expression) -> list[Term]:
    return list(dict.fromkeys(part for part in parts(expression) if isinstance(part, Term)))


def substituted(expression: Expression, replacement: Callable[[Term], Expression]) -> Expression:
    if isinstance(expression, Term):
        return replacement(expression)
    inner = tuple(substituted(operand, replacement) for operand in operands_of(expression))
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


def first_user_level_part(condition: Expression) -> Expression | None:
    """Return the first part of the condition that cannot be tested on a single event, such as `ON 3+ DAYS`."""
    for part in parts(condition):
        if not isinstance(part, Term | Like | Not | And | Or) or (isinstance(part, Term) and part[0] == CLUSTERS):
            return part
    return None


_BY_RISING_PRECEDENCE = (Or, And, Then, Not)


def as_text(expression: Expression) -> str:
    """Return a text that parses to the same tree, with only the necessary brackets."""

    def inner(operand: Expression) -> str:
        needs_brackets = _precedence(operand) <= _precedence(expression) and isinstance(operand, _BY_RISING_PRECEDENCE)
        return f"({as_text(operand)})" if needs_brackets else as_text(operand)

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


def _precedence(expression: Expression) -> int:
    return next((place for place, kind in enumerate(_BY_RISING_PRECEDENCE) if isinstance(expression, kind)), 4)


def _quoted(text: str) -> str:
    return text if re.fullmatch(r'[^\s()"]+', text) else _in_quotes(text)


def _in_quotes(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _literal(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)
