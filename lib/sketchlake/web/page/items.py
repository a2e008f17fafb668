"""The items that have recommendations, and the list for one item or for a basket."""

from typing import Annotated, Any

import pyarrow as pa
from fastapi import APIRouter, Query

from sketchlake.recommendations.tables import RECOMMENDATIONS
from sketchlake.warehouse.reader import result_table
from sketchlake.web.page.facets import containing
from sketchlake.web.page.paging import Paging
from sketchlake.web.page.state import State, version_of
from sketchlake.web.routes.parameters import Opened

router = APIRouter()


@router.get("/items")
def items(lake: Opened, state: State, paging: Paging, words: str = "") -> Any:
    table = result_table(lake.config.warehouse, RECOMMENDATIONS, "recommend")

    def read() -> pa.Table:
        return table.read(["item", "recommended"], [("rank", "=", 1)]).sort_by("item")

    return paging.answer("items", containing(state.rows("items", version_of(table), read), words, ["item"]))


@router.get("/recommendations")
def recommendations(lake: Opened, paging: Paging, item: Annotated[list[str], Query()]) -> Any:
    return paging.answer("recommendations", lake.recommendations(*item))
