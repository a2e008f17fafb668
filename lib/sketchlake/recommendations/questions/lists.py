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
_BASELINE_WEIGHT = 0.5  # the weight of popularity when lists are added up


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

    def __init__(self, table: Snapshot, only: Sequence[str] | None, baseline: pa.Table) -> None:
        rows = table.read(None, None if only is None else [("item", "in", list(only))])
        if "jaccard" in rows.column_names:  # format 1 has no scores
            rows = rows.set_column(
                rows.column_names.index("score"), "score", pc.coalesce(rows["score"], rows["jaccard"])
            )
        self.rows = rows.combine_chunks()
        expected = baseline["score"].take(pc.index_in(rows["recommended"], baseline["item"])).fill_null(0)
        self.gains = np.maximum(rows["score"].to_numpy() - expected.to_numpy(), 0)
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
    """It holds the tables in memory. With `only`, it holds just the lists of those items."""

    def __init__(self, warehouse: str, only: Sequence[str] | None = None) -> None:
        runs = open_table(warehouse, RUNS)
        main = result_table(warehouse, RECOMMENDATIONS, "recommend")
        reserves, popular = (open_table(warehouse, each) for each in (RECOMMENDATION_RESERVES, POPULAR_ITEMS))
        self._tables = [table for table in (main, reserves, popular) if table]
        run = latest_runs(warehouse).get("recommend", {})
        # A run writes its row in `runs` last. Until then the settings may be outdated, so `runs` is watched too.
        is_recorded = run and main.is_as_of(run["versions"].get(RECOMMENDATIONS.name, -1))
        self._tables += [runs] if runs and not is_recorded else []
        used = json.loads(run.get("settings") or "{}")
        self._is_auto = run.get("method") == "auto"
        self._popular = (
            (popular.read() if popular else POPULAR_ITEMS.schema.empty_table())
            .sort_by("rank")
            .select(["item", "score"])
        )
        self._baseline = self._popular if self._is_auto else self._popular[:0]  # Jaccard is not a probability.
        self._lists = [_Lists(table, only, self._baseline) for table in (main, reserves) if table]
        self._top: int = used.get("top") or pc.max(self._lists[0].rows["rank"]).as_py() or 0
        self._falloff: float = used.get("falloff", 0) if used.get("steps") else 0
        self._days = DayRange(run.get("from_day"), run.get("to_day"))

    def is_current(self) -> bool:
        return all(table.is_current() for table in self._tables)

    def recommend(self, items: Sequence[str]) -> list[Recommendation]:
        """A history comes oldest first. The list has none of its items."""
        if len(items) > MOST_ITEMS:
            raise UserError(f"That is {len(items):,} items. Give the last {MOST_ITEMS:,} at most.")
        main = self._lists[0]
        given = set(items)
        if len(given) == 1 and items[0] in main:
            rows = main.rows.take(main.places(items[0])).select(
                ["rank", "recommended", "jaccard", "users_both", "score"]
            )
            return [Recommendation(**row) for row in rows.sort_by("rank").to_pylist()]
        known = [item for item in items if item in main]
        scored = self._added_up(known) if known else self._popular
        others = [row for row in scored[: len(given) + self._top].to_pylist() if row["item"] not in given]
        warnings = self.warnings(items)
        return [
            Recommendation(rank, row["item"], None, None, row["score"], warnings)
            for rank, row in enumerate(others[: self._top], 1)
        ]

    def _added_up(self, items: Sequence[str]) -> pa.Table:
        """The sum of the items' lists, best first.

        Every list has the popular items. So popularity counts once, and each list adds only what it has above that.
        In a history, the item that is n steps from the end weighs as much as a pair of events n steps apart.
        """
        weights = np.arange(len(items), 0, -1, dtype=np.float64) ** -self._falloff
        names = self._baseline["item"].chunks
        scores = [_BASELINE_WEIGHT * self._baseline["score"].to_numpy()]
        for lists in self._lists:
            places = list(map(lists.places, items))
            rows = np.concatenate(places)
            names += lists.rows["recommended"].take(rows).chunks
            scores.append(lists.gains[rows] * np.repeat(weights, list(map(len, places))))
        others = pa.chunked_array(names, pa.string()).combine_chunks().dictionary_encode()
        means = np.bincount(others.indices.to_numpy(), np.concatenate(scores)) / weights.sum()
        return pa.table({"item": others.dictionary, "score": means}).sort_by(
            [("score", "descending"), ("item", "ascending")]
        )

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
        cause += "." if self._is_auto else ", or too few users shared with any other item."
        is_fallback = len(self._popular) and len(unknown) == len(set(items))
        return [cause + (" These are the items that were popular lately." if is_fallback else "")]
