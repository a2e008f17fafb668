"""Why a count may not be what was asked for: a value that is misspelt or spelt in several ways, or missing days."""

import unicodedata
from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from sketchlake.audiences.expression import RULES, Term
from sketchlake.audiences.store import SketchStore
from sketchlake.config import Config
from sketchlake.days import DayRange, describe_days
from sketchlake.errors import near_spellings

_HINTED_TERMS, _HINT_CANDIDATES = 3, 20_000
_COMPARED_TERMS, _COMPARED_DAYS = 10, 31
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def as_stored(config: Config, term: Term) -> Term:
    """With its value spelt as `sketch` spells the log's."""
    if term.dimension == RULES:
        return term
    if config.events and term.dimension in config.events.fold:
        return Term(term.dimension, unicodedata.normalize("NFKC", term.value).strip().lower())
    return Term(term.dimension, unicodedata.normalize("NFC", term.value).strip())


def spellings(config: Config, term: Term) -> list[Term]:
    """Those under which a day may have stored it. Format 1 kept values as the log wrote them."""
    decomposed = Term(term.dimension, unicodedata.normalize("NFD", term.value))
    return list(dict.fromkeys([as_stored(config, term), term, decomposed]))


def missing_days(within: DayRange, days: Sequence[date]) -> Iterator[str]:
    first, last = within.first or days[0], within.last or days[-1]
    if within.is_dated and (gaps := (last - first).days + 1 - len(days)):
        span = (first + timedelta(days=number) for number in range(min((last - first).days + 1, 5000)))
        listed = describe_days(set(span) - set(days), most=4)
        yield f"{gaps} day(s) of the range have no sketches, and count as empty: {listed}."


def empty_terms(config: Config, store: SketchStore | None, within: DayRange, terms: Sequence[Term]) -> Iterator[str]:
    for term in terms[:_HINTED_TERMS]:
        if "*" in term.value:
            command = config.command("segments", f"{term.dimension}:{term.value}")
            hint = f" In a term, * is plain text and not a wildcard. To list the values that fit, run: {command}"
        else:
            hint = _near_values(store, store.days(within), term) if store else ""
        yield f"{term} has no events ({within}).{hint}"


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


def alike_values(config: Config, store: SketchStore, days: list[date], terms: Sequence[Term]) -> Iterator[str]:
    """Stored values that differ from a term's only in letter case or width, and that the expression does not name."""
    own = {term: _other_cases(term) for term in terms[:_COMPARED_TERMS] if term.dimension != RULES}
    named = {spelt for term in terms[: 100 * _COMPARED_TERMS] for spelt in spellings(config, term)}
    sought = sorted(set().union(*own.values()) - named)
    found = {term for day in days[-_COMPARED_DAYS:] for term in store.present(day, sought)}
    for term, others in own.items():
        if alike := sorted(others & found):
            yield (
                f"{term} leaves out {' and '.join(map(str, alike))}, which differs only in letter case or width. "
                f"To count them as one, join them with OR, or add {term.dimension!r} to `fold` in [events]."
            )


def _other_cases(term: Term) -> set[Term]:
    narrow = unicodedata.normalize("NFKC", term.value)
    cases = {narrow, narrow.lower(), narrow.upper(), narrow.title(), narrow.capitalize()}
    return {Term(term.dimension, value) for value in cases | {each.translate(_FULL_WIDTH) for each in cases}}
