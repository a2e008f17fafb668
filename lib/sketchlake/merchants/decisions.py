"""People's decisions on pairs of records: which decisions apply now, and whether a new one contradicts them.

A decision names each record by its *lineage*. That is a key which the record keeps when it is edited.
"""

import getpass
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from sketchlake.errors import Mistakes, UserError
from sketchlake.merchants.tables import MERCHANT_DECISIONS
from sketchlake.warehouse.reader import Snapshot, open_table

if TYPE_CHECKING:
    from sketchlake.merchants.matching.resolving import Decided

Action = Literal["bind", "unbind", "undo"]


class Known(NamedTuple):
    """A record, as a decision refers to it."""

    source: str
    id: str
    lineage: int


@dataclass(frozen=True)
class Decision:
    source_a: str
    id_a: str
    source_b: str
    id_b: str
    action: Action
    who: str
    at: datetime
    note: str | None
    sequence: int
    lineage_a: int
    lineage_b: int

    @classmethod
    def of(cls, action: Action, one: Known, other: Known, who: str | None, note: str | None = None) -> "Decision":
        a, b = sorted([one, other])
        return cls(*a[:2], *b[:2], action, who or getpass.getuser(), datetime.now(UTC), note, 0, a.lineage, b.lineage)

    @property
    def pair(self) -> frozenset[int]:
        return frozenset((self.lineage_a, self.lineage_b))

    @property
    def records(self) -> str:
        return f"{self.source_a}:{self.id_a} {self.source_b}:{self.id_b}"

    def __str__(self) -> str:
        return f"{self.action} {self.records} ({self.who}, {self.at:%Y-%m-%d %H:%M} UTC)"


class InForce:
    def __init__(self, history: Iterable[Decision]) -> None:
        self.by_pair: dict[frozenset[int], Decision] = {}
        self._of: dict[int, dict[int, Decision]] = defaultdict(dict)
        self.last = 0
        self.history: list[tuple[Action, int, int]] = []  # the action and the lineages of every decision, in order
        for decision in sorted(history, key=lambda each: each.sequence):
            self._apply(decision)

    def _apply(self, decision: Decision) -> None:
        a = decision.lineage_a
        b = decision.lineage_b
        self.last = decision.sequence
        self.history.append((decision.action, a, b))
        if decision.action == "undo":
            for held, key in ((self._of[a], b), (self._of[b], a)):
                held.pop(key, None)
            self.by_pair.pop(decision.pair, None)
        else:
            self.by_pair[decision.pair] = self._of[a][b] = self._of[b][a] = decision

    def _team(self, lineage: int) -> dict[int, tuple[Decision, ...]]:
        """The lineages that are bound to this one, directly or through others. Each has the binds that connect it."""
        team: dict[int, tuple[Decision, ...]] = {lineage: ()}
        for member in (waiting := [lineage]):
            for other, decision in self._of.get(member, {}).items():
                if decision.action == "bind" and other not in team:
                    team[other] = (*team[member], decision)
                    waiting.append(other)
        return team

    def between(self, a: int, b: int) -> tuple[Action | None, tuple[Decision, ...]]:
        """Whether two lineages are bound or kept apart, also through others, and the decisions that cause this."""
        ours = self._team(a)
        if b in ours:
            return "bind", ours[b]
        theirs = self._team(b)
        for member, way in ours.items():
            for other, decision in self._of.get(member, {}).items():
                if other in theirs:
                    return "unbind", (*way, decision, *theirs[other])
        return None, ()

    def named(self, *names: str | tuple[str, str]) -> tuple[Known, Known] | None:
        """Finds the latest decision that still applies to these two `source:id` names, and returns its records."""
        wanted = {name if isinstance(name, str) else f"{name[0]}:{name[1]}" for name in names}
        for each in reversed(self.by_pair.values()):
            if wanted == {f"{each.source_a}:{each.id_a}", f"{each.source_b}:{each.id_b}"}:
                return Known(each.source_a, each.id_a, each.lineage_a), Known(each.source_b, each.id_b, each.lineage_b)
        return None

    def add(self, decision: Decision) -> Decision | None:
        """Applies the decision and returns it with its sequence number. Returns None if it already applies."""
        if len(decision.pair) < 2:
            raise UserError(f"{decision.records} is one record twice. Name two.")
        standing, (verdict, grounds) = (
            self.by_pair.get(decision.pair),
            self.between(decision.lineage_a, decision.lineage_b),
        )
        if decision.action == "undo" and standing is None:
            through = f" They are linked through: {'; '.join(map(str, grounds))}." if grounds else ""
            raise UserError(f"No decision on {decision.records} is in force, so there is none to undo.{through}")
        if decision.action != "undo" and verdict not in (None, decision.action):
            named = "; ".join(map(str, grounds))
            raise UserError(
                f"{decision.action} {decision.records} contradicts: {named}. Withdraw one with `undo` first."
            )
        if standing and standing.action == decision.action:
            return None
        self._apply(numbered := replace(decision, sequence=self.last + 1))
        return numbered

    def decided(self) -> "Decided":
        from sketchlake.merchants.matching.resolving import Decided  # It imports Numba, which is slow.

        teams: dict[int, int] = {}
        for lineage in (lineage for lineage, own in self._of.items() if own):
            if lineage not in teams:
                teams |= dict.fromkeys(self._team(lineage), lineage)
        apart = [
            [teams[each] for each in pair] for pair, decision in self.by_pair.items() if decision.action == "unbind"
        ]
        a, b = np.array(apart, np.int64).reshape(-1, 2).T
        return Decided(np.array(list(teams), np.int64), np.array(list(teams.values()), np.int64), (a, b))


def in_force(warehouse: str) -> InForce:
    return _in_force(open_table(warehouse, MERCHANT_DECISIONS))


def _in_force(table: Snapshot | None) -> InForce:
    return InForce(Decision(**row) for row in (table.read().to_pylist() if table else []))


def record(warehouse: str, decisions: Sequence[Decision]) -> list[Decision]:
    """Stores all decisions in one commit, or none if any is refused. Returns those that did not apply already."""
    # These are slow to import, and questions do not need them.
    from sketchlake.warehouse.appending import append_onto
    from sketchlake.warehouse.locks import locked
    from sketchlake.warehouse.migrations import migrated_table

    with locked(warehouse, "people", quietly=True):
        table = migrated_table(warehouse, MERCHANT_DECISIONS)
        standing = _in_force(table)
        added = list[Decision]()
        problems = []
        for decision in decisions:
            try:
                added += filter(None, [standing.add(decision)])
            except UserError as error:
                problems.append(str(error))
        if problems:
            raise Mistakes(problems)
        if added:
            append_onto(table, list(map(asdict, added)), added[0].who)
    return added
