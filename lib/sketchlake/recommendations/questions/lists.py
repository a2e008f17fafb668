"""The stored recommendations: of one item, or added up for a basket or a history."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.days import DayRange
from sketchlake.errors import UserError
from sketchlake.recommendations.tables import POPULAR_ITEMS, RECOMMENDATION_RESERVES, RECOMMENDATIONS
from sketchlake.warehouse.reader import Snapshot, open_table, result_table
from sketchlake.warehouse.runs import latest_runs
from sketchlake.warehouse.tables import RUNS

MOST_ITEMS = 1000
_NAMED_ITEMS = 5


@dataclass(frozen=True)
class Recommendation:
    rank: int
    recommended: str
    jaccard: float | None  # None in a list for several items, and in the fallback
    users_both: int | None
    score: float
    warnings: list[str] = field(default_factory=list)


class _Lists:
    """A table's rows, by item."""

    def __init__(self, table: Snapshot, only: Sequence[str] | None) -> None:
        rows = table.read(None, None if only is None else [("item", "in", list(only))])
        self.rows = rows.combine_chunks()
        items = pc.dictionary_encode(rows["item"]).combine_chunks()
        self._numbers = {item: number for number, item in enumerate(items.dictionary.to_pylist())}
        self._order = np.argsort(items.indices.to_numpy(), kind="stable")
        self._starts = np.append(0, np.cumsum(np.bincount(items.indices.to_numpy())))

    def __contains__(self, item: str) -> bool:
        return item in self._numbers

    def places(self, item: str) -> Array:
        number = self._numbers.get(item)
        return self._order[:0] if number is None else self._order[self._starts[number] : self._starts[number + 1]]


class Recommender:
    """It holds the tables in memory, or `only` the lists of these items."""

    def __init__(self, warehouse: str, only: Sequence[str] | None = None) -> None:
        runs = open_table(warehouse, RUNS)
        main = result_table(warehouse, RECOMMENDATIONS, "recommend")
        reserves, popular = (open_table(warehouse, each) for each in (RECOMMENDATION_RESERVES, POPULAR_ITEMS))
        self._tables = [table for table in (main, reserves, popular) if table]
        run = latest_runs(warehouse).get("recommend", {})
        # A run's row follows its tables, so while it is missing the settings may be those of the run before.
        is_recorded = run and main.is_as_of(run["versions"].get(RECOMMENDATIONS.name, -1))
        self._tables += [runs] if runs and not is_recorded else []
        used = json.loads(run.get("settings") or "{}")
        self._lists = [_Lists(table, only) for table in (main, reserves) if table]
        self._top: int = used.get("top") or pc.max(self._lists[0].rows["rank"]).as_py() or 0
        self._falloff: float = used.get("falloff", 0) if used.get("steps") else 0
        self._lists_every_item = run.get("method") == "auto"
        self._days = DayRange(run.get("from_day"), run.get("to_day"))
        rows = popular.read().sort_by("rank").to_pylist() if popular else []
        self._popular = [(row["item"], row["score"]) for row in rows]

    def is_current(self) -> bool:
        return all(table.is_current() for table in self._tables)

    def recommend(self, items: Sequence[str]) -> list[Recommendation]:
        """A history comes oldest first. The list has none of its items."""
        if len(items) > MOST_ITEMS:
            raise UserError(f"That is {len(items):,} items. Give the last {MOST_ITEMS:,} at most.")
        main = self._lists[0]
        if len(set(items)) == 1 and items[0] in main:
            rows = sorted(main.rows.take(main.places(items[0])).to_pylist(), key=lambda row: row["rank"])
            return [
                Recommendation(row["rank"], row["recommended"], row["jaccard"], row["users_both"], _score(row))
                for row in rows
            ]
        given = set(items)
        listed = dict(self._added_up(items, len(given) + self._top))
        listed |= {item: score for item, score in self._popular[: len(given) + 2 * self._top] if item not in listed}
        scored = [(item, score) for item, score in listed.items() if item not in given][: self._top]
        scores = np.minimum.accumulate(
            [score for _, score in scored]
        ).tolist()  # a filler comes last, and so does its score
        warnings = self.warnings(items)
        return [
            Recommendation(rank, item, None, None, score, warnings)
            for rank, ((item, _), score) in enumerate(zip(scored, scores, strict=True), 1)
        ]

    def _added_up(self, items: Sequence[str], length: int) -> list[tuple[str, float]]:
        """In a history, an item counts for as much as a pair of events that are so many steps apart."""
        weights = np.arange(len(items), 0, -1, dtype=np.float64) ** -self._falloff
        weights /= weights.sum()
        names = []
        scores = []
        for lists in self._lists if items else []:
            places = list(map(lists.places, items))
            rows = lists.rows.take(np.concatenate(places))
            own = pc.coalesce(rows["score"], rows["jaccard"]) if "jaccard" in rows.column_names else rows["score"]
            names += rows["recommended"].chunks
            scores.append(own.to_numpy() * np.repeat(weights, list(map(len, places))))
        others = pa.chunked_array(names, pa.string()).combine_chunks().dictionary_encode()
        sums = np.bincount(others.indices.to_numpy(), np.concatenate([np.empty(0), *scores])).astype(np.float64)
        best = pa.table({"item": others.dictionary, "score": sums}).sort_by(
            [("score", "descending"), ("item", "ascending")]
        )
        return list(zip(*best[:length].to_pydict().values(), strict=True))

    def warnings(self, items: Sequence[str]) -> list[str]:
        """Why some of the items have no list."""
        unknown = [item for item in dict.fromkeys(items) if item not in self._lists[0]]
        if not unknown:
            return []
        names = ", ".join(map(repr, unknown[:_NAMED_ITEMS]))
        names += f" and {len(unknown) - _NAMED_ITEMS} more" if len(unknown) > _NAMED_ITEMS else ""
        days = self._days
        covered = f"covers {days.first} to {days.last}" if days.first and days.last else "was made"
        within = "on those days" if days.first and days.last else "then"
        cause = f"The stored result {covered}, and `recommend` counted no event of {names} {within}"
        cause += "." if self._lists_every_item else ", or too few users shared with any other item."
        is_fallback = self._popular and len(unknown) == len(set(items))
        return [cause + (" These are the items that were popular lately." if is_fallback else "")]


def _score(row: dict[str, float]) -> float:
    return row["jaccard"] if row["score"] is None else row["score"]
