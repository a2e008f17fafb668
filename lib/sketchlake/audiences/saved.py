"""Expressions that people have saved under a name."""

import getpass
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from sketchlake.audiences.expression import MAX_TERMS, RULES, Expression, Term, parse, substituted, terms
from sketchlake.audiences.tables import SAVED_SEGMENTS
from sketchlake.errors import UserError, suggestion
from sketchlake.warehouse.reader import Snapshot, Watched


@dataclass(frozen=True)
class Saved:
    name: str
    expression: str
    who: str
    at: datetime


def _in_force(table: Snapshot | None) -> tuple[dict[str, Saved], int]:
    """By name, and the last sequence number."""
    rows = sorted(table.read().to_pylist() if table else [], key=lambda row: row["sequence"])
    latest = {row["name"]: Saved(row["name"], row["expression"], row["who"], row["at"]) for row in rows}
    in_force = {name: saved for name, saved in sorted(latest.items()) if saved.expression}
    return in_force, rows[-1]["sequence"] if rows else 0


class SavedSegments:
    def __init__(self, warehouse: str, configured: Collection[str]) -> None:
        self._warehouse, self._configured = warehouse, configured
        self._stored = Watched(warehouse, SAVED_SEGMENTS, _in_force)

    def listed(self) -> list[Saved]:
        return list(self._stored()[0].values())

    def _may_be_saved(self, expression: Expression) -> bool:
        return any(term.dimension == RULES and term.defined_by not in self._configured for term in terms(expression))

    def definitions(self, expression: Expression) -> set[str]:
        """Their names as rules have them, for the hint at a name that is misspelt."""
        return {Term(RULES, name).defined_by for name in self._stored()[0]} if self._may_be_saved(expression) else set()

    def expanded(self, expression: Expression) -> Expression:
        """With what each saved name stands for. A rule of the config wins over a saved segment of its name."""
        if not self._may_be_saved(expression):
            return expression
        return self._expand(expression, {name: saved.expression for name, saved in self._stored()[0].items()})

    def _expand(self, expression: Expression, texts: dict[str, str]) -> Expression:
        counted = 0

        def meaning(term: Term, within: tuple[str, ...]) -> Expression:
            nonlocal counted
            if (counted := counted + 1) > MAX_TERMS:
                raise UserError(f"With its saved segments, the expression has over {MAX_TERMS:,} terms. Shorten it.")
            if term.dimension != RULES or term.value not in texts or term.defined_by in self._configured:
                return term
            if term.value in within:
                raise UserError(f"The saved segment {term.value!r} would contain itself. Choose another name.")
            return substituted(parse(texts[term.value]), lambda inner: meaning(inner, (*within, term.value)))

        try:
            return substituted(expression, lambda term: meaning(term, ()))
        except RecursionError:
            raise UserError("With its saved segments, the expression is nested too deep. Flatten it.") from None

    def save(
        self, name: str, text: str | None, who: str | None, check: Callable[[Expression, set[str]], object]
    ) -> None:
        """It replaces any of that name. No other saved segment may break by it."""
        from sketchlake.warehouse.appending import append_onto  # questions do not need these
        from sketchlake.warehouse.locks import locked
        from sketchlake.warehouse.migrations import migrated_table

        if not re.fullmatch(r"[^\x00-\x1f]{1,100}", name) or name != name.strip():
            raise UserError(f"{name!r} cannot name a segment. Use up to 100 characters, without spaces at the ends.")
        with locked(self._warehouse, "people", quietly=True):
            table = migrated_table(self._warehouse, SAVED_SEGMENTS)
            stored, last = _in_force(table)
            texts, own = {each: saved.expression for each, saved in stored.items()}, Term(RULES, name)
            if text is not None:
                check(self._expand(own, texts | {name: text}), {Term(RULES, each).defined_by for each in texts})
            elif name not in texts:
                raise UserError(f"There is no saved segment {name!r}. {suggestion(name, texts)}")
            elif users := [each for each, other in texts.items() if own in terms(parse(other))]:
                raise UserError(f"{name!r} is used in {', '.join(users)}. Change or forget that first.")
            row = {"name": name, "expression": text, "who": who or getpass.getuser(), "at": datetime.now(UTC)}
            append_onto(table, [row | {"sequence": last + 1}], str(row["who"]))
