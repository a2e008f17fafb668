"""A recursive descent parser for expressions.

DURING, ON and TIMES have the highest precedence. They are followed by NOT, THEN, AND and OR, in that order.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from itertools import pairwise
from typing import NoReturn

from sketchlake.audiences.expression import (
    ALL,
    CLUSTERS,
    MAX_TERMS,
    RULES,
    And,
    During,
    Expression,
    Like,
    Not,
    OnDays,
    Or,
    Term,
    Then,
    as_text,
    counted,
    first_user_level_part,
)
from sketchlake.errors import UserError, near_spellings

MAX_DEPTH = 100
MAX_CHARACTERS = 1_000_000
_SHOWN = 60  # An error message shows this many characters on each side of the mistake.
_KEYWORDS = ("AND", "OR", "THEN", "DURING", "WITHIN", "LIKE")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(
    rf'[()]|(?P<dimension>{_QUOTED}|[^\s()":]+):(?P<value>{_QUOTED}|[^\s()"]+)|(?P<quoted>{_QUOTED})|[^\s()]+',
    re.DOTALL,
)
_END = r"[0-9]{4}-[0-9]{2}-[0-9]{2}|[-+]?[0-9]{1,5}"
_DAYS_HINT = "Write DURING 2026-03-02..2026-03-08, DURING -13..-7 or DURING LAST 7 DAYS."


class ExpressionError(UserError):
    """A mistake at text[position : position + length]. The message shows the text, and marks that place."""

    def __init__(self, problem: str, text: str, position: int, length: int) -> None:
        super().__init__(problem, text, position, length)
        self.problem = problem
        self.text = text
        self.position = position
        self.length = length

    def __str__(self) -> str:
        line = "".join(character if character.isprintable() else " " for character in self.text)
        before = line[max(0, self.position - _SHOWN) : self.position]
        rest = line[self.position : self.position + _SHOWN]
        marks = " " * _width(before) + "^" * max(1, _width(rest[: self.length]))
        return f"{self.problem}\n  {before}{rest}\n  {marks}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _unquoted(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text, re.DOTALL) else text


def _term_of(token: re.Match[str]) -> Term | None:
    return Term(_unquoted(token["dimension"]), _unquoted(token["value"])) if token["value"] else None


def _term_spans(text: str) -> list[tuple[Term | Like, int, int]]:
    """Return each term and each LIKE in the text, with its start and end position."""
    tokens = list(_TOKEN.finditer(text))
    found: list[tuple[Term | Like, int, int]] = [(term, *token.span()) for token in tokens if (term := _term_of(token))]
    for (name, word), pattern in zip(pairwise(tokens), tokens[2:], strict=False):
        if word[0].upper() == "LIKE":
            found.append((Like(_unquoted(name[0]), _unquoted(pattern[0])), name.start(), pattern.end()))
    return sorted(found, key=lambda each: each[1])


def renamed(text: str, names: Mapping[Term | Like, Term]) -> str:
    """Replace some terms in the text, and leave the rest as it was typed."""
    for named, start, end in reversed(_term_spans(text)):
        if named in names:
            text = text[:start] + str(names[named]) + text[end:]
    return text


def pointing_at(named: Term | Like, text: str, problem: str) -> UserError:
    """Make an error that marks the term in the text. A term from a saved segment is not there, and gets no mark."""
    places = (
        ExpressionError(problem, text, start, end - start) for each, start, end in _term_spans(text) if each == named
    )
    return next(places, UserError(problem))


def parse(text: str) -> Expression:
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise UserError(
                f"The expression has over {MAX_CHARACTERS:,} characters. Define a rule for it in the config."
            )
        self._text = text
        self._tokens = list(_TOKEN.finditer(text))
        self._next = 0
        if sum(token["value"] is not None or token[0].upper() == "LIKE" for token in self._tokens) > MAX_TERMS:
            raise UserError(f"The expression has over {MAX_TERMS:,} terms. Define a rule for it in the config.")

    def parse(self) -> Expression:
        expression = self._expression(0)
        if self._peek():
            self._expected("AND or OR", self._hint_after_a_term())
        return expression

    def _peek(self, ahead: int = 0) -> str:
        place = self._next + ahead
        return self._tokens[place][0] if place < len(self._tokens) else ""

    def _pop(self) -> str:
        self._next += 1
        return self._peek(-1)

    def _take(self, *words: str) -> bool:
        is_next = self._peek().upper() in words
        self._next += is_next
        return is_next

    def _expression(self, depth: int) -> Expression:
        return self._joined("OR", Or, lambda: self._joined("AND", And, lambda: self._sequence(depth)))

    def _joined(self, word: str, kind: type[And | Or], operand: Callable[[], Expression]) -> Expression:
        operands = [operand()]
        while self._take(word):
            operands.append(operand())
        return operands[0] if len(operands) == 1 else kind(tuple(operands))

    def _sequence(self, depth: int) -> Expression:
        steps = [self._operand(depth)]
        limits = []
        while self._take("THEN"):
            steps.append(self._operand(depth))
            limits.append(self._amount("", "DAYS", "a THEN b WITHIN 7 DAYS") if self._take("WITHIN") else None)
        return Then(tuple(steps), tuple(limits)) if limits else steps[0]

    def _operand(self, depth: int) -> Expression:
        self._refuse_depth(depth)
        if self._take("NOT"):
            return Not(self._operand(depth + 1))
        start = self._next
        operand = self._primary(depth)
        while True:
            if self._take("DURING"):
                operand = During(operand, *self._days())
            elif self._take("ON"):
                operand = OnDays(operand, self._amount("+", "DAYS", "site:a ON 3+ DAYS"))
            elif re.fullmatch(r"[0-9]+\+?", self._peek()) and (self._peek()[-1] == "+" or self._is_unit_next()):
                operand = self._events(operand, self._amount("+", "TIMES", "site:a 3+ TIMES, or ON 3+ DAYS"), start)
            else:
                return operand
            self._refuse_depth(depth := depth + 1)

    def _is_unit_next(self) -> bool:
        return self._peek(1).upper() in ("TIMES", "TIME", "DAYS")

    def _refuse_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise UserError(f"The expression is nested over {MAX_DEPTH} deep. Remove unnecessary brackets.")

    def _primary(self, depth: int) -> Expression:
        if self._peek() and (term := _term_of(self._tokens[self._next])):
            self._pop()
            return term
        if self._take("("):
            inner = self._expression(depth + 1)
            if not self._take(")"):
                self._expected("AND, OR or a closing bracket", self._hint_after_a_term() if self._peek() else "")
            return inner
        if self._peek(1).upper() == "LIKE":
            return self._like()
        if self._take("ALL"):
            return ALL
        if self._peek(1) == "(" and self._take("EVENT"):
            start = self._next - 1
            return self._events(self._primary(depth), 1, start)
        if [self._peek(1).upper(), self._peek(2).upper()] == ["NOT", "LIKE"]:
            return self._expected("a term", 'Write NOT before the dimension: NOT url LIKE "/sport/*".')
        return self._expected("a term", 'A term is dimension:value, dimension:"a value", segment:NAME or all.')

    def _like(self) -> Like:
        if (dimension := _unquoted(self._peek())) in (RULES, CLUSTERS, ALL.dimension):
            self._expected("a dimension", "LIKE compares the values of a dimension. Join other terms with OR.")
        self._next += 2
        if self._peek() in ("", "(", ")") or (self._peek()[0] in "\"'" and not self._tokens[self._next]["quoted"]):
            self._expected("a glob in double quotes", 'Write url LIKE "/sport/*".')
        if any(low > high for each in re.findall(r"\[.+?\]", self._peek()) for low, high in _ranges(each)):
            self._expected("a glob", "In [a-z], the first character must not come after the second.")
        return Like(dimension, _unquoted(self._pop()))

    def _events(self, operand: Expression, times: int, start: int) -> Expression:
        if isinstance(operand, During):
            return replace(operand, operand=self._events(operand.operand, times, start))
        event = counted(operand, times)
        if other := first_user_level_part(event.condition):
            self._fail(user_level_part_message(other), start, self._next - 1)
        return event

    def _amount(self, sign: str, unit: str, example: str) -> int:
        if not re.fullmatch(rf"0*[1-9][0-9]{{0,8}}{re.escape(sign)}", self._peek()):
            self._expected(f"a number such as 3{sign} (at least 1)", f"Write {example}.")
        amount = int(self._pop().rstrip("+"))
        if not self._take(unit, unit[:-1]):
            self._expected(unit, f"Write {example}.")
        return amount

    def _days(self) -> tuple[date | int | None, date | int | None]:
        if self._take("LAST"):
            return 1 - self._amount("", "DAYS", "DURING LAST 7 DAYS"), 0
        if not (found := re.fullmatch(rf"({_END})?\.\.({_END})?|({_END})", self._peek())):
            self._expected("some days", _DAYS_HINT)
        first = self._day_or_offset(found[1] or found[3])
        last = self._day_or_offset(found[2] or found[3])
        if first is not None and type(first) is type(last) and first > last:  # type: ignore[operator]
            self._fail(f"The days end before they begin. Write {last}..{first}.", self._next, self._next)
        self._pop()
        return first, last

    def _day_or_offset(self, text: str | None) -> date | int | None:
        try:
            return None if text is None else int(text) if "-" not in text[1:] else date.fromisoformat(text)
        except ValueError:
            self._fail(f"There is no day {text}. Write it as YYYY-MM-DD.", self._next, self._next)

    def _hint_after_a_term(self) -> str:
        word = self._peek().upper()
        if word == "WITHIN":
            return "WITHIN follows a step of THEN: a THEN b WITHIN 7 DAYS. For a range, write DURING LAST 7 DAYS."
        if word == "NOT":
            return "Write a AND NOT b."
        if word == ")":
            return "That bracket was not opened."
        if word.startswith(".."):
            return f"The days have no spaces in them. {_DAYS_HINT}"
        near = [each for each in near_spellings(word, _KEYWORDS) if each != word and ":" not in word]
        quoting = 'A value with spaces or brackets takes double quotes: country:"United Kingdom".'
        return f"Did you mean {near[0]}? {quoting}" if near else quoting

    def _expected(self, wanted: str, hint: str = "") -> NoReturn:
        found = repr(self._peek()[:_SHOWN]) if self._peek() else "the end"
        problem = f"Cannot read the expression: expected {wanted}, found {found}. {hint}".strip()
        self._fail(problem, self._next, self._next)

    def _fail(self, problem: str, first: int, last: int) -> NoReturn:
        """Raise an error that marks the tokens from `first` to `last`, or the end of the text if there are none."""
        if first >= len(self._tokens):
            raise ExpressionError(problem, self._text, len(self._text), 0)
        start = self._tokens[first].start()
        raise ExpressionError(problem, self._text, start, self._tokens[last].end() - start)


def _ranges(character_set: str) -> list[tuple[str, str]]:
    return re.findall(r"(?=(.)-(.))", character_set[1:-1])


def user_level_part_message(part: Expression) -> str:
    return (
        f"EVENT and TIMES test single events, but {as_text(part)[:200]} is about a user. Keep only values, rules, "
        "LIKE, AND, OR and NOT there, and put the rest outside: EVENT(a AND b) ON 3+ DAYS AND cluster:1."
    )
