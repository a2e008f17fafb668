"""The Nearby view."""

import json
import tempfile
from pathlib import Path, PurePath
from typing import Annotated, Any
from xml.etree import ElementTree

import pyarrow as pa
from fastapi import APIRouter, Body, Depends, Query

from sketchlake.errors import UserError
from sketchlake.places.questions.nearby import nearby
from sketchlake.places.stops import Route, route_of
from sketchlake.places.store import PlaceStore
from sketchlake.places.tables import PLACES
from sketchlake.warehouse.reader import result_table
from sketchlake.web.page.facets import Picks, containing, facets, picked
from sketchlake.web.page.paging import Paging
from sketchlake.web.page.state import State, version_of
from sketchlake.web.routes.parameters import Opened

router = APIRouter()

MOST_PLACES = 100_000

_ROUTE_FILES = (".gpx", ".kml", ".geojson", ".csv", ".tsv", ".xlsx", ".parquet")
_GEOJSON_TYPES = ("FeatureCollection", "Feature", "Point", "MultiPoint", "LineString", "MultiLineString")


def _route(state: State, stop: Annotated[list[str], Query(default_factory=list)], route: str = "") -> Route:
    return state.upload(route, Route, "Open the route file again.") if route else route_of(stop)


GivenRoute = Annotated[Route, Depends(_route)]


def _matches_suffix(content: bytes, suffix: str) -> bool:
    """Whether the content has the format that the file name says.

    GDAL detects the format from the content, and some of its formats could make it open other files on this machine.
    """
    try:
        if suffix in (".gpx", ".kml"):
            return ElementTree.fromstring(content).tag.rpartition("}")[2] == suffix[1:]
        if suffix == ".geojson":
            return json.loads(content)["type"] in _GEOJSON_TYPES
    except (ElementTree.ParseError, ValueError, LookupError, TypeError):
        return False
    return True


@router.post("/route")
def open_route(state: State, name: str, content: Annotated[bytes, Body()]) -> dict[str, str]:
    """Read an uploaded file of stops, keep them in memory, and return a key for them."""
    suffix = PurePath(name).suffix.lower()
    if suffix not in _ROUTE_FILES:
        raise UserError(f"{name} is not a route file. Open one of: {', '.join(_ROUTE_FILES)}.")
    if not _matches_suffix(content, suffix):
        raise UserError(f"{name} does not hold {suffix[1:].upper()}. Save the route again in that format.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"route{suffix}")
        path.write_bytes(content)
        try:
            route = route_of(path)
        except UserError as error:
            raise UserError(str(error).replace(str(path), name)) from None
    return {"route": state.keep_upload(content, route, route.points.nbytes)}


@router.get("/route")
def stops(route: GivenRoute) -> dict[str, Any]:
    return {"stops": route.points.tolist(), "lines": [line.tolist() for line in route.lines()]}


@router.get("/places")
def places(
    lake: Opened,
    state: State,
    paging: Paging,
    picks: Picks,
    route: GivenRoute,
    radius: float,
    along: bool = False,
    where: str = "",
    words: str = "",
) -> Any:
    """The places near the route, nearest first.

    `unfiltered` is the number of places before the filters, so that the page can say why a list is empty. `label` is
    the column to show as a place's name: `name`, or else the first kept text column, or else the id.
    """

    table = result_table(lake.config.warehouse, PLACES, "places")

    def search() -> pa.Table:
        return nearby(PlaceStore(table), route, radius, MOST_PLACES + 1, where, along, lake.config.timezone).table

    gaps = None if route.gaps is None else route.gaps.tobytes()
    key = version_of(table), hash((route.points.tobytes(), gaps)), radius, along, where
    found = state.rows("places", key, search)
    if len(found) > MOST_PLACES:
        raise UserError(
            f"Over {MOST_PLACES:,} places are that near. Make the radius smaller, or add a condition in SQL. "
            "`sketchlake nearby` has no such limit."
        )
    kept = [name for name in found.column_names if name not in (*PLACES.schema.names, "distance_m", "stop", "leg")]
    texts = [name for name in ("id", *kept) if pa.types.is_string(found[name].type)]
    rows = containing(picked(found, picks), words, texts)
    label = "name" if "name" in kept else texts[min(1, len(texts) - 1)]
    return paging.answer("places", rows, unfiltered=len(found), kept=kept, label=label, facets=facets(found, kept))
