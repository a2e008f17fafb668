"""`chains`, `branches` and `parts`: how merchants are related to each other."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.errors import UserError, suggestion
from sketchlake.merchants import tables
from sketchlake.merchants.questions.areas import in_area
from sketchlake.merchants.questions.catalog import Catalog
from sketchlake.warehouse.reader import open_table

_BRANCH_COLUMNS = ["merchant_id", "name", "address", "district", "phones", "lat", "lon", "sources", "brand", "chain_id"]


@dataclass(frozen=True)
class Chain:
    chain_id: str
    brand: str
    branches: int
    share: float  # of all the merchants, or of the area's


@dataclass(frozen=True)
class Part:
    merchant_id: str
    name: str
    related_id: str  # the place that it is a part of
    related_name: str
    score: float


def _check_known(catalog: Catalog) -> None:
    if not open_table(catalog.config.warehouse, tables.MERCHANT_RELATIONS):
        raise UserError("The last run did not look for chains and parts. Run `sketchlake merchants` again.")


def chains(catalog: Catalog, pattern: str, area: str | None, limit: int) -> list[Chain]:
    """The chains, largest first."""
    _check_known(catalog)
    columns = ["chain_id", "brand", *(["lat", "lon"] if area is not None else [])]
    merchants = in_area(catalog.table(tables.MERCHANTS).read(columns), area)
    in_chains = merchants.filter(merchants["chain_id"].is_valid())
    counted = in_chains.group_by(["chain_id", "brand"]).aggregate([([], "count_all")])
    counted = counted.filter(pc.match_substring(counted["brand"], pattern, ignore_case=True))
    largest = counted.sort_by([("count_all", "descending"), ("brand", "ascending"), ("chain_id", "ascending")])[:limit]
    return [
        Chain(row["chain_id"], row["brand"], row["count_all"], row["count_all"] / len(merchants))
        for row in largest.to_pylist()
    ]


def branches(catalog: Catalog, brand: str, area: str | None) -> list[dict[str, Any]]:
    """`brand` is a chain's id, a brand in any letter case, or a text that only one brand contains."""
    _check_known(catalog)
    merchants = catalog.table(tables.MERCHANTS)
    brand = brand.strip()
    wanted = (pc.field("chain_id") == brand) | pc.match_substring(pc.field("brand"), brand, ignore_case=True)
    found = merchants.first(wanted, None, _BRANCH_COLUMNS)
    exact = found.filter(pc.utf8_lower(pc.field("brand")) == brand.lower())
    names = sorted(pc.unique(found["brand"]).to_pylist())
    if not len(exact) and len(names) > 1:
        raise UserError(f"Several brands contain {brand!r}, such as {', '.join(names[:5])}. Name one in full.")
    if not names:
        known = [chain.brand for chain in chains(catalog, "", None, 1000)]
        hint = suggestion(brand, known) if len(known) < 10 else "`sketchlake chains` lists them."
        raise UserError(f"No chain has the brand or the id {brand!r}. {hint}")
    return in_area(exact if len(exact) else found, area).to_pylist()


def parts(catalog: Catalog, merchant_id: str) -> list[Part]:
    """The place that a merchant is a part of, and then its own parts."""
    _check_known(catalog)
    rows = catalog.table(tables.MERCHANT_RELATIONS).select({"merchant_id": merchant_id}, {"related_id": merchant_id})
    ids = pa.array({merchant_id, *(row[name] for row in rows for name in ("merchant_id", "related_id"))})
    named = catalog.table(tables.MERCHANTS).first(pc.field("merchant_id").isin(ids), None, ["merchant_id", "name"])
    names = dict(zip(*named.to_pydict().values(), strict=True))
    if merchant_id not in names:
        raise UserError(f"There is no open merchant {merchant_id!r}. `sketchlake history` tells what became of an id.")
    found = [
        Part(row["merchant_id"], names[row["merchant_id"]], row["related_id"], names[row["related_id"]], row["score"])
        for row in rows
    ]
    return sorted(found, key=lambda part: (part.merchant_id != merchant_id, part.name, part.merchant_id))
