"""Segment expressions: `site:a AND (region:x OR region:y) AND NOT segment:buyers`."""

import functools
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

from sketchlake.errors import UserError

MAX_TERMS, MAX_DEPTH, MAX_CHARACTERS = 10_000, 100, 1_000_000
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
class Not:
    operand: "Expression"


@dataclass(frozen=True)
class And:
    operands: tuple["Expression", ...]


@dataclass(frozen=True)
class Or:
    operands: tuple["Expression", ...]


Expression = Term | Not | And | Or


Flags = TypeVar("Flags", bound=Any)


def evaluate(expression: Expression, member: Callable[[Term], Flags]) -> Flags:
    """Whether users of `all` belong, from whether they are in each term."""
    match expression:
        case Term():
            return member(expression)
        case Not(operand):
            return ~evaluate(operand, member)
    flags = [evaluate(operand, member) for operand in expression.operands]
    return functools.reduce(operator.and_ if isinstance(expression, And) else operator.or_, flags)


def substituted(expression: Expression, meaning: Callable[[Term], Expression]) -> Expression:
    match expression:
        case Term():
            return meaning(expression)
        case Not(operand):
            return Not(substituted(operand, meaning))
    return type(expression)(tuple(substituted(operand, meaning) for operand in expression.operands))


def terms(expression: Expression) -> list[Term]:
    match expression:
        case Term():
            return [expression]
        case Not(operand):
            return terms(operand)
    return list(dict.fromkeys(term for operand in expression.operands for term in terms(operand)))


_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(
    rf'\s*(?:(?P<bracket>[()])|(?P<dimension>{_QUOTED}|[^\s()":]+):(?P<value>{_QUOTED}|[^\s()"]+)|(?P<word>[^\s()]+))',
    re.DOTALL,
)


def _quoted(text: str) -> str:
    return text if re.fullmatch(r'[^\s()"]+', text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _unquoted(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if text.startswith('"') else text


def renamed(text: str, names: Mapping[Term, Term]) -> str:
    """The expression as it was typed, with other terms in place of some."""

    def rename(token: re.Match[str]) -> str:
        term = token["value"] and Term(_unquoted(token["dimension"]), _unquoted(token["value"]))
        return text[token.start() : token.start("dimension")] + str(names[term]) if term and term in names else token[0]

    return _TOKEN.sub(rename, text)


def parse(text: str) -> Expression:
    """NOT binds tightest, then AND, then OR."""
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise UserError(
                f"The expression has over {MAX_CHARACTERS:,} characters. Define a rule for it in the config."
            )
        self._text = text.strip()
        self._tokens = list(_TOKEN.finditer(self._text))[::-1]
        if sum(token["value"] is not None for token in self._tokens) > MAX_TERMS:
            raise UserError(f"The expression has over {MAX_TERMS:,} terms. Define a rule for it in the config.")

    def parse(self) -> Expression:
        expression = self._any(0)
        if self._tokens:
            self._fail("AND or OR", 'A value with spaces or brackets takes double quotes: country:"United Kingdom".')
        return expression

    def _take(self, word: str) -> bool:
        if self._tokens and self._tokens[-1].group().strip().upper() == word:
            self._tokens.pop()
            return True
        return False

    def _any(self, depth: int) -> Expression:
        return self._joined("OR", Or, lambda: self._joined("AND", And, lambda: self._operand(depth)))

    def _joined(self, word: str, kind: type[And | Or], operand: Callable[[], Expression]) -> Expression:
        operands = [operand()]
        while self._take(word):
            operands.append(operand())
        return operands[0] if len(operands) == 1 else kind(tuple(operands))

    def _operand(self, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise UserError(f"The expression is nested over {MAX_DEPTH} deep. Remove needless brackets.")
        if self._take("NOT"):
            return Not(self._operand(depth + 1))
        if self._take("ALL"):
            return ALL
        if self._take("("):
            inner = self._any(depth + 1)
            if not self._take(")"):
                self._fail("AND, OR or a closing bracket")
            return inner
        if not self._tokens or self._tokens[-1]["value"] is None:
            self._fail("a term", 'A term is dimension:value, dimension:"a value", segment:NAME or all.')
        token = self._tokens.pop()
        return Term(_unquoted(token["dimension"]), _unquoted(token["value"]))

    def _fail(self, expected: str, hint: str = "") -> NoReturn:
        found = repr(self._tokens[-1].group().strip()) if self._tokens else "the end"
        raise UserError(f"Cannot read {self._text[:200]!r}: expected {expected}, found {found}. {hint}".strip())
