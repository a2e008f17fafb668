"""The questions about merchants and the decisions on them, over the tables of the last run."""

import functools
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.errors import UserError, suggestion
from sketchlake.geo.datums import Datum, to_wgs84
from sketchlake.merchant_fields import TEXTS
from sketchlake.merchants import decisions, tables
from sketchlake.merchants.decisions import Action, Decision
from sketchlake.merchants.questions import explanation, review, structure
from sketchlake.merchants.questions.areas import check_area, is_in_area
from sketchlake.merchants.questions.catalog import Catalog, RecordName
from sketchlake.merchants.questions.lookup import Candidate, Lookup
from sketchlake.merchants.reading import text_of
from sketchlake.places.stops import Stop, parse_point


@dataclass(frozen=True)
class Event:
    merchant_id: str
    event: str
    successor_id: str | None
    split_from: str | None
    at: datetime


class MerchantQueries(Catalog):
    @functools.cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self)

    def lookup(self, texts: Mapping[str, str | None], at: Stop | None, datum: Datum) -> list[Candidate]:
        if text_of(pa.array([texts.get("name")], pa.string()), 1).null_count:
            raise UserError(f"{texts.get('name')!r} is not a name. Give the shop's with --name.")
        return self.lookup_each([(texts, at)], datum)[0]

    def lookup_each(
        self, shops: Sequence[tuple[Mapping[str, str | None], Stop | None]], datum: Datum
    ) -> list[list[Candidate]]:
        """Each shop is given as its text fields and its location."""
        for name in sorted({name for texts, _ in shops for name in texts} - set(TEXTS)):
            raise UserError(f"A shop has no field {name!r}. {suggestion(name, TEXTS)}")
        points = np.array([(0, 0) if at is None else parse_point(at) for _, at in shops], float).reshape(-1, 2)
        points[~points.any(1)] = np.nan
        lat, lon = to_wgs84(points[:, 0], points[:, 1], datum)
        columns = {name: pa.array([texts.get(name) for texts, _ in shops], pa.string()) for name in TEXTS}
        return list(self._lookup.find_each(pa.table(columns | {"lat": lat, "lon": lon})))

    def lookup_file(self, path: str | Path, columns: Mapping[str, str | None], datum: Datum, encoding: str) -> pa.Table:
        from sketchlake.merchants.questions import lookup_files  # the readers of files are slow to import

        shops = lookup_files.read_shops(path, columns, datum, encoding)
        return lookup_files.best_matches(self._lookup, shops)

    def explain(self, one: RecordName, other: RecordName) -> explanation.Explanation:
        return explanation.explain(self, one, other)

    def review(self, limit: int, area: str | None = None) -> list[review.Doubt]:
        return review.doubts(self, limit, area)

    def chains(self, pattern: str, area: str | None, limit: int) -> list[structure.Chain]:
        return structure.chains(self, pattern, area, limit)

    def branches(self, brand: str, area: str | None) -> list[dict[str, Any]]:
        return structure.branches(self, brand, area)

    def parts(self, merchant_id: str) -> list[structure.Part]:
        return structure.parts(self, merchant_id)

    def evaluate(self, path: str | Path) -> dict[str, float]:
        from sketchlake.merchants.questions import labels

        return labels.evaluate(self, path)

    def decide(
        self, action: Action, one: RecordName, other: RecordName, who: str | None, note: str | None
    ) -> Decision | None:
        # Since the decision, an id may have passed to another shop, or its source may have been removed.
        earlier = decisions.in_force(self.config.warehouse).named(one, other) if action == "undo" else None
        a, b = earlier or self.known([one, other], closed_too=True)
        return next(iter(decisions.record(self.config.warehouse, [Decision.of(action, a, b, who, note)])), None)

    def history(self, merchant_id: str) -> list[Event]:
        """The events of this merchant id, oldest first."""
        events = sorted(
            self.table(tables.MERCHANT_HISTORY).select({"merchant_id": merchant_id}), key=lambda row: row["at"]
        )
        if not events:
            raise UserError(f"There has been no merchant {merchant_id!r}. Take its id from `merchant_links`.")
        return [Event(**{name: row[name] for name in Event.__annotations__}) for row in events]

    def coverage(self, by_area: bool) -> list[dict[str, Any]]:
        rows = self.table(tables.MERCHANT_COVERAGE).read()
        if by_area:
            return rows.sort_by(
                [("merchants", "descending"), ("area", "ascending"), ("source", "ascending")]
            ).to_pylist()
        counts = ["merchants", "listed", "exclusive"]
        sums = (
            rows.sort_by("source").group_by("source", use_threads=False).aggregate([(name, "sum") for name in counts])
        )
        totals = sums.rename_columns(["source", *counts]).to_pylist()
        places = {source: place for place, source in enumerate(self.settings.sources)}
        totals.sort(key=lambda row: places.get(row["source"], len(places)))
        return [row | {"coverage": row["listed"] / row["merchants"]} for row in totals]

    def search(self, pattern: str, limit: int) -> list[dict[str, Any]]:
        """Merchants whose id, name or address contains the pattern, each with its records as `links`."""
        tests = (
            pc.match_substring(pc.field(name), pattern, ignore_case=True) for name in ("name", "address", "merchant_id")
        )
        found = self.table(tables.MERCHANTS).first(functools.reduce(operator.or_, tests), limit)
        links = self.table(tables.MERCHANT_LINKS).first(
            pc.field("merchant_id").isin(found["merchant_id"].combine_chunks()), None
        )
        records = defaultdict(list)
        for link in links.to_pylist():
            records[link["merchant_id"]].append(f"{link['source']}:{link['id']}")
        return [row | {"links": sorted(records[row["merchant_id"]])} for row in found.to_pylist()]

    def comparison(self, differing: bool, limit: int) -> list[dict[str, Any]]:
        wanted = pc.field("differs") if differing else None
        return self.table(tables.MERCHANT_COMPARISON).first(wanted, limit).to_pylist()

    def leads(self, missing_from: str, limit: int | None = None, area: str | None = None) -> pa.Table:
        """The merchants that a source lacks, in the order of their ids."""
        return self.counted_leads(missing_from, limit, area)[0]

    def counted_leads(self, missing_from: str, limit: int | None, area: str | None) -> tuple[pa.Table, int]:
        """The first leads, and how many there are in all."""
        self.check_source(missing_from)
        table = self.table(tables.MERCHANT_EXCLUSIVE)
        tested = ["merchant_id", "missing_from", *(["lat", "lon"] if area is not None else [])]

        def leads_up_to(last_id: str | None, rows: pa.RecordBatch) -> Array:
            is_wanted = as_mask(pc.equal(rows["missing_from"], missing_from))
            if last_id is not None:
                is_wanted = is_wanted & as_mask(pc.less_equal(rows["merchant_id"], last_id))
            return np.flatnonzero(is_wanted if area is None else is_wanted & is_in_area(rows, area))

        if area is not None:
            check_area(area)
        ids = table.find(tested, functools.partial(leads_up_to, None), ["merchant_id"])["merchant_id"]
        last_id = None
        if limit is not None and limit < len(ids):
            last_id = pc.max(ids.take(pc.bottom_k_unstable(ids, limit + 1))).as_py()
        leads = table.find(tested, functools.partial(leads_up_to, last_id), table.schema.names)
        return pa.table(leads.sort_by("merchant_id")[:limit]), len(ids)
