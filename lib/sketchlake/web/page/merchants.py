"""The Merchants view: search, one merchant, chains, and the lists that compare platforms."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find, numbers
from sketchlake.errors import UserError
from sketchlake.merchants import tables
from sketchlake.merchants.matching.identity import id_texts
from sketchlake.merchants.questions.areas import in_area
from sketchlake.merchants.questions.catalog import Catalog
from sketchlake.web.page.facets import Picks, containing, facets, picked
from sketchlake.web.page.finder import find_rows
from sketchlake.web.page.merchant_search import Members, MerchantSearch
from sketchlake.web.page.paging import Paging, Row, Rows
from sketchlake.web.page.state import PageState, State, version_of
from sketchlake.web.routes.parameters import Opened

router = APIRouter()

_ALL = 2**31  # as a limit
_NO_FACETS = ("merchant_id", "missing_from", "name", "address", "website", "postcode", "chain_id")


def members(catalog: Catalog, state: PageState) -> Members:
    return state.index("members", catalog, lambda: Members(catalog))


def records_of(catalog: Catalog, keys: Array) -> list[Row]:
    """Return the records in the order of the keys."""
    rows = catalog.files.take(keys, ["key", "source", "id", "name", "address", "phones", "lat", "lon"])
    rows = rows.take(find(rows["key"], keys)).drop_columns("key")
    merchant_ids = id_texts(catalog.registered(keys, "merchant")).to_pylist()
    return [
        {"merchant_id": merchant_id, "record": f"{row['source']}:{row['id']}", **row}
        for merchant_id, row in zip(merchant_ids, rows.to_pylist(), strict=True)
    ]


def _records_of_merchant(catalog: Catalog, state: PageState, merchant_id: str) -> list[Row]:
    return sorted(records_of(catalog, members(catalog, state).of(merchant_id)), key=lambda row: row["record"])


@router.get("/merchants")
def search(lake: Opened, state: State, paging: Paging, words: str = "") -> Any:
    """One record of each merchant that is found."""
    catalog = lake.merchant_queries()
    everyone = members(catalog, state)

    def find_keys() -> pa.Table:
        if not words.strip():
            return pa.table({"key": everyone.keys[np.sort(dense_ids(everyone.merchants)[1])]})
        index = state.index("search", catalog, lambda: MerchantSearch(catalog, everyone))
        return pa.table({"key": index.find(words)})

    keys = state.rows("found", (version_of(catalog.records), words), find_keys)["key"]
    return paging.answer("merchants", Rows(len(keys), lambda start, end: records_of(catalog, numbers(keys[start:end]))))


@router.get("/merchant")
def merchant(lake: Opened, state: State, id: str) -> Row:
    """`master` is null if the merchant has closed or was merged. Its history shows which."""
    catalog = lake.merchant_queries()
    events = find_rows(state, catalog.table(tables.MERCHANT_HISTORY), "merchant_id", [id]).sort_by("generation")
    if not len(events):
        raise UserError(f"There has been no merchant {id!r}.")
    master = find_rows(state, catalog.table(tables.MERCHANTS), "merchant_id", [id]).to_pylist(maps_as_pydicts="strict")
    return {
        "master": next(iter(master), None),
        "records": _records_of_merchant(catalog, state, id),
        "history": events.to_pylist(),
    }


@router.get("/records")
def records(lake: Opened, state: State, paging: Paging, id: str) -> Any:
    return paging.answer("records", _records_of_merchant(lake.merchant_queries(), state, id))


@router.get("/parts")
def parts(lake: Opened, paging: Paging, id: str) -> Any:
    return paging.answer("parts", lake.parts(id))


@router.get("/chains")
def chains(lake: Opened, state: State, paging: Paging, words: str = "", area: str = "") -> Any:
    version = version_of(lake.merchant_queries().table(tables.MERCHANTS))
    rows = state.rows("chains", (version, area), lambda: _table(list(map(vars, lake.chains("", area or None, _ALL)))))
    return paging.answer("chains", containing(rows, words, ["brand"]) if len(rows) else rows)


@router.get("/branches")
def branches(lake: Opened, state: State, paging: Paging, chain: str, area: str = "") -> Any:
    version = version_of(lake.merchant_queries().table(tables.MERCHANTS))
    rows = state.rows("branches", (version, chain, area), lambda: _table(lake.branches(chain, area or None)))
    return paging.answer("branches", rows)


def _table(rows: list[Row]) -> pa.Table:
    return pa.Table.from_pylist(rows)


@router.get("/lookup")
def lookup(
    lake: Opened, paging: Paging, name: str, address: str | None = None, phone: str | None = None, at: str | None = None
) -> Any:
    return paging.answer("matches", lake.lookup(name, address, phone, at))


@router.get("/coverage")
def coverage(lake: Opened, paging: Paging, by_area: bool = False) -> Any:
    return paging.answer("coverage", lake.coverage(by_area))


@router.get("/comparison")
def comparison(lake: Opened, state: State, paging: Paging, picks: Picks, words: str = "", alike: bool = False) -> Any:
    table = lake.merchant_queries().table(tables.MERCHANT_COMPARISON)
    wanted = None if alike else pc.field("differs")
    rows = state.rows("comparison", (version_of(table), alike), lambda: table.first(wanted, None))
    shown = containing(picked(rows, picks), words, ["name"])
    return paging.answer("comparison", shown, facets=facets(rows, ["field"]), unfiltered=len(rows))


@router.get("/leads")
def leads(
    lake: Opened, state: State, paging: Paging, picks: Picks, missing_from: str, words: str = "", area: str = ""
) -> Any:
    key = version_of(lake.merchant_queries().table(tables.MERCHANT_EXCLUSIVE)), missing_from
    rows = state.rows("leads", key, lambda: lake.leads(missing_from))
    offered = state.index("lead facets", key, lambda: facets(rows, sorted(set(rows.column_names) - set(_NO_FACETS))))
    shown = containing(in_area(picked(rows, picks), area or None), words, ["name", "address"])
    return paging.answer("leads", shown, facets=offered, unfiltered=len(rows))
