"""Warnings that a count may not be what the user meant, because of missing days or the spelling of a value."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta

from sketchlake.audiences.expression import (
    RULES,
    During,
    Expression,
    Like,
    OnDays,
    Term,
    Then,
    as_text,
    operands_of,
    parts,
)
from sketchlake.audiences.store import SketchStore
from sketchlake.config import Config
from sketchlake.days import DayRange, describe_days
from sketchlake.errors import near_spellings

HINTED_TERMS = 3
_HINT_CANDIDATES = 20_000
_COMPARED_TERMS = 10
_COMPARED_DAYS = 31
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def as_stored(config: Config, term: Term) -> Term:
    """Normalise the term's value in the same way as `sketch` normalises the values in the log."""
    if term.dimension == RULES:
        return term
    if config.events and term.dimension in config.events.fold:
        return Term(term.dimension, unicodedata.normalize("NFKC", term.value).strip().lower())
    return Term(term.dimension, unicodedata.normalize("NFC", term.value).strip())


def glob_as_stored(config: Config, like: Like) -> Like:
    return Like(*as_stored(config, Term(like.dimension, like.pattern)))


def all_as_stored(config: Config, named: Iterable[Term | Like]) -> dict[Term | Like, Term | Like]:
    return {each: as_stored(config, each) if isinstance(each, Term) else glob_as_stored(config, each) for each in named}


def spellings(config: Config, term: Term) -> list[Term]:
    """Return the spellings under which the term may be stored. Table format 1 did not normalise values."""
    decomposed = Term(term.dimension, unicodedata.normalize("NFD", term.value))
    return list(dict.fromkeys([as_stored(config, term), term, decomposed]))


def missing_days(within: DayRange, days: Sequence[date]) -> Iterator[str]:
    first = within.first or days[0]
    last = within.last or days[-1]
    if within.is_dated and (gaps := (last - first).days + 1 - len(days)):
        span = (first + timedelta(days=number) for number in range(min((last - first).days + 1, 5000)))
        listed = describe_days(set(span) - set(days), most=4)
        yield f"{gaps} day(s) of the range have no sketches, and count as empty: {listed}."


def missing_named_days(ranges: Collection[DayRange], days: Sequence[date]) -> Iterator[str]:
    """Warn about days in DURING ranges that have no sketches. An open range ends at the first or last stored day."""
    known = {day.toordinal() for day in days}
    missing: set[int] = set()
    for each in ranges if days else ():
        # For `..-1`, days before the first stored day are not missing. Otherwise the first day would always warn.
        first = each.first.toordinal() if each.first else min(days[0].toordinal(), each.end.toordinal() + 1)
        last = each.last.toordinal() if each.last else max(days[-1].toordinal(), each.start.toordinal() - 1)
        if first > last and not {first, last} & known:
            first = last = (each.first or each.end).toordinal()
        missing |= set(range(max(first, last - 5000), last + 1)) - known
    if missing:
        listed = describe_days(map(date.fromordinal, missing), most=4)
        yield f"DURING names days that have no sketches, and count as empty: {listed}."


def never_on_one_day(expression: Expression) -> Iterator[str]:
    """Warn about a part that needs several days, but is inside ON or THEN, which test each day separately."""

    def needing_days(part: Expression) -> Iterator[Expression]:
        if isinstance(part, Then) or (isinstance(part, OnDays) and part.days > 1):
            yield part
        elif not isinstance(part, During):
            yield from (found for operand in operands_of(part) for found in needing_days(operand))

    for part in parts(expression):
        for operand in operands_of(part) if isinstance(part, OnDays | Then) else ():
            while isinstance(operand, During):
                operand = operand.operand
            for found in needing_days(operand) if not isinstance(part, Then) or not isinstance(operand, Then) else ():
                yield (
                    f"{as_text(found)[:200]} is tested on each day separately here, so it never holds. To test the "
                    "week up to each day, write all AND (...) DURING LAST 7 DAYS."
                )


def empty_terms(
    config: Config, store: SketchStore | None, within: DayRange, terms: Sequence[Term | Like]
) -> Iterator[str]:
    for term in terms[:HINTED_TERMS]:
        if isinstance(term, Like):
            hint = " A glob must match the whole value, and its wildcards are * and ?."
        elif "*" in term.value:
            hint = f" In a term, * is plain text and not a wildcard. Write {as_text(Like(*term))}."
        else:
            hint = _near_values(store, store.days(within), term) if store else ""
        yield f"{as_text(term)} has no events ({within}).{hint}"


def _near_values(store: SketchStore, days: list[date], term: Term) -> str:
    values: set[str] = set()
    seen = 0
    for table in (table for day in reversed(days) for table in store.scan(day, term.dimension, [])):
        rows = zip(*table.to_pydict().values(), strict=True)
        values.update(value for dimension, value in rows if dimension == term.dimension)
        if (seen := seen + table.num_rows) > _HINT_CANDIDATES:
            break
    near = [str(Term(term.dimension, value)) for value in near_spellings(term.value, sorted(values), most=3)]
    return f" Did you mean {' or '.join(near)}?" if near else ""


def case_variants(config: Config, store: SketchStore, days: list[date], terms: Sequence[Term]) -> Iterator[str]:
    """Warn about stored values that are not in the expression, and differ from a term only in letter case or width."""
    own = {term: _other_cases(term) for term in terms[:_COMPARED_TERMS] if term.dimension != RULES}
    named = {spelt for term in terms[: 100 * _COMPARED_TERMS] for spelt in spellings(config, term)}
    sought = sorted(set().union(*own.values()) - named)
    found = {term for day in days[-_COMPARED_DAYS:] for term in store.present(day, sought)}
    for term, others in own.items():
        if variants := sorted(others & found):
            yield (
                f"{term} leaves out {' and '.join(map(str, variants))}, which differs only in letter case or width. "
                f"To count them as one, join them with OR, or add {term.dimension!r} to `fold` in [events]."
            )


def _other_cases(term: Term) -> set[Term]:
    narrow = unicodedata.normalize("NFKC", term.value)
    cases = {narrow, narrow.lower(), narrow.upper(), narrow.title(), narrow.capitalize()}
    return {Term(term.dimension, value) for value in cases | {each.translate(_FULL_WIDTH) for each in cases}}
