"""The routes for places."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from sketchlake.places.tables import PLACES
from sketchlake.warehouse.reader import result_table
from sketchlake.web.routes.parameters import Limit, Opened

router = APIRouter()


@router.get("/nearby")
def nearby(
    lake: Opened,
    stop: Annotated[list[str], Query()],
    radius: float | None = None,
    limit: Limit = 2000,
    where: str | None = None,
    along: bool = False,
    datum: str = "wgs84",
) -> dict[str, Any]:
    """The stops, each given as LAT,LON, and the places near any of them, nearest first."""
    found = lake.nearby(stop, radius, limit=limit, where=where, along=along, datum=datum)
    return {"stops": found.stops.tolist(), "places": list(found)}


@router.get("/nearby/example")
def example_place(lake: Opened) -> dict[str, Any] | None:
    """One stored place, to use as a first stop."""
    return next(iter(result_table(lake.config.warehouse, PLACES, "places").first(None, 1).to_pylist()), None)
