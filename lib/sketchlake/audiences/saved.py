"""Expressions and lists of users that people have saved under a name."""

import getpass
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from sketchlake.audiences.expression import (
    MAX_TERMS,
    RULES,
    Event,
    Expression,
    IdList,
    Term,
    first_user_level_part,
    parts,
    substituted,
    terms,
)
from sketchlake.audiences.parsing import parse, user_level_part_message
from sketchlake.audiences.saved_ids import SavedIds, list_key
from sketchlake.audiences.tables import SAVED_SEGMENTS
from sketchlake.errors import UserError, suggestion
from sketchlake.warehouse.reader import Snapshot, Watched

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Saved:
    name: str
    expression: str | None  # This is None for a list of users.
    who: str
    at: datetime
    ids: int | None = None  # The number of ids, for a list of users.


def _current(table: Snapshot | None) -> tuple[dict[str, Saved], int]:
    """Return the current saved segments by name, and the table's highest sequence number."""
    if table is None or not table.rows:
        return {}, 0
    stored = table.read()
    # Arrow would import pandas to convert a time with a zone.
    stored = stored.drop_columns("at").append_column("microseconds", stored["at"].cast(pa.int64()))
    rows = sorted(stored.to_pylist(), key=lambda row: row["sequence"])
    latest = {row["name"]: row for row in rows}
    current = {
        name: Saved(name, row["expression"], row["who"], _EPOCH + timedelta(microseconds=row["microseconds"]))
        for name, row in sorted(latest.items())
        if row["expression"] or row["list"]
    }
    return current, rows[-1]["sequence"]


class SavedSegments:
    def __init__(self, warehouse: str, configured: Collection[str]) -> None:
        self._warehouse = warehouse
        self._configured = configured
        self.lists = SavedIds(warehouse)
        self._stored = Watched(warehouse, SAVED_SEGMENTS, _current)

    def listed(self) -> list[Saved]:
        return [
            saved if saved.expression else replace(saved, ids=sum(file.rows for file in self.lists.files(IdList(name))))
            for name, saved in self._stored()[0].items()
        ]

    def _may_be_saved(self, expression: Expression) -> bool:
        return any(term.dimension == RULES and term.defined_by not in self._configured for term in terms(expression))

    def definitions(self, expression: Expression) -> set[str]:
        """Return the saved names as `segment:NAME`, so that an error can suggest one for a misspelled name."""
        return {Term(RULES, name).defined_by for name in self._stored()[0]} if self._may_be_saved(expression) else set()

    def expanded(self, expression: Expression) -> Expression:
        """Replace each saved name with its expression or list. A config rule with the same name has priority."""
        if not self._may_be_saved(expression):
            return expression
        return self._expand(expression, {name: saved.expression for name, saved in self._stored()[0].items()})

    def _expand(self, expression: Expression, texts: dict[str, str | None]) -> Expression:
        counted = 0

        def expand_term(term: Term, within: tuple[str, ...]) -> Expression:
            nonlocal counted
            if (counted := counted + 1) > MAX_TERMS:
                raise UserError(f"With its saved segments, the expression has over {MAX_TERMS:,} terms. Shorten it.")
            if term.dimension != RULES or term.value not in texts or term.defined_by in self._configured:
                return term
            if term.value in within:
                raise UserError(f"The saved segment {term.value!r} would contain itself. Choose another name.")
            if (text := texts[term.value]) is None:
                return IdList(term.value)
            return substituted(parse(text), lambda inner: expand_term(inner, (*within, term.value)))

        try:
            expanded = substituted(expression, lambda term: expand_term(term, ()))
        except RecursionError:
            raise UserError("With its saved segments, the expression is nested too deep. Flatten it.") from None
        for part in parts(expanded):
            if isinstance(part, Event) and (other := first_user_level_part(part.condition)):
                raise UserError(user_level_part_message(other))
        return expanded

    def save(
        self,
        name: str,
        text: str | None,
        ids: pa.Array | None,
        who: str | None,
        check: Callable[[Expression, set[str]], object],
    ) -> None:
        """Save an expression or a list under the name. If both `text` and `ids` are None, forget the name.

        The change is refused if it would make another saved segment invalid.
        """
        from sketchlake.warehouse.appending import append_onto  # Imported here, so that questions start quickly.
        from sketchlake.warehouse.locks import locked
        from sketchlake.warehouse.migrations import migrated_table

        if not re.fullmatch(r"[^\x00-\x1f]{1,100}", name) or name != name.strip():
            raise UserError(f"{name!r} cannot name a segment. Use up to 100 characters, without spaces at the ends.")
        who = who or getpass.getuser()
        with locked(self._warehouse, "people", quietly=True):
            table = migrated_table(self._warehouse, SAVED_SEGMENTS)
            stored, last = _current(table)
            texts = {each: saved.expression for each, saved in stored.items()}
            if text is None and ids is None:
                _check_forgetting(name, texts)
            else:
                names = {Term(RULES, each).defined_by for each in texts}
                check(self._expand(Term(RULES, name), texts | {name: text}), names)
                self._check_others(name, texts | {name: text})
            if ids is not None:  # Write the ids first, so that the new row never points to a missing list.
                self.lists.replace(name, ids, who)
            row = {"name": name, "expression": text, "who": who, "at": datetime.now(UTC), "sequence": last + 1}
            append_onto(table, [row | {"list": None if ids is None else list_key(name)}], who)
            if ids is None and self.lists.files(IdList(name)):
                self.lists.replace(name, None, who)

    def _check_others(self, name: str, texts: dict[str, str | None]) -> None:
        for other in sorted(texts.keys() - {name}):
            try:
                self._expand(Term(RULES, other), texts)
            except UserError as error:
                raise UserError(f"That would break the saved segment {other!r}. {error}") from None


def _check_forgetting(name: str, texts: dict[str, str | None]) -> None:
    if name not in texts:
        raise UserError(f"There is no saved segment {name!r}. {suggestion(name, texts)}")
    if users := [each for each, text in texts.items() if text and Term(RULES, name) in terms(parse(text))]:
        raise UserError(f"{name!r} is used in {', '.join(users)}. Change or forget that first.")
