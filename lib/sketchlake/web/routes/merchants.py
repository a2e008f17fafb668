"""The routes for merchants."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from sketchlake.geo.datums import Datum
from sketchlake.merchants.questions.spreadsheets import runs_of
from sketchlake.sheets import csv_lines
from sketchlake.web.routes.parameters import Limit, Name, Opened

router = APIRouter()


class Deciding(BaseModel):
    action: Literal["bind", "unbind", "undo"]
    a: str
    b: str
    who: Name = None
    note: Name = None


@router.get("/review")
def review(lake: Opened, limit: Limit = 50, area: str | None = None) -> list[dict[str, Any]]:
    """The doubtful pairs and merges, most useful first."""
    return [vars(doubt) | doubt.records() for doubt in lake.review(limit, area)]


@router.get("/explain")
def explain(lake: Opened, a: str, b: str) -> dict[str, Any]:
    """Why two records match or do not match. Each record is written as SOURCE:ID."""
    return vars(lake.explain(a, b))


@router.post("/decisions")
def decide(lake: Opened, body: Deciding) -> dict[str, bool]:
    """Binds or unbinds two records, or withdraws the decision on them."""
    return {"recorded": lake.merchant_queries().decide(body.action, body.a, body.b, body.who, body.note) is not None}


@router.get("/lookup")
def lookup(
    lake: Opened,
    name: str,
    address: str | None = None,
    phone: str | None = None,
    at: str | None = None,
    datum: Datum = "wgs84",
    category: str | None = None,
    website: str | None = None,
    brand: str | None = None,
    postcode: str | None = None,
) -> list[dict[str, Any]]:
    """The known merchants that match a new shop."""
    evidence = {"category": category, "website": website, "brand": brand, "postcode": postcode}
    return list(map(vars, lake.lookup(name, address, phone, at, datum, **evidence)))


@router.post("/lookup")
def lookup_each(
    lake: Opened, shops: Annotated[list[dict[str, str | None]], Field(max_length=10_000)], datum: Datum = "wgs84"
) -> list[list[dict[str, Any]]]:
    """The known merchants that match each shop of a list. A shop has the same keys as the GET route."""
    given = [({key: text for key, text in shop.items() if key != "at"}, shop.get("at")) for shop in shops]
    return [list(map(vars, found)) for found in lake.merchant_queries().lookup_each(given, datum)]


@router.get("/chains")
def chains(lake: Opened, pattern: str = "", area: str | None = None, limit: Limit = 50) -> list[dict[str, Any]]:
    """The largest chains, each with its share of the merchants."""
    return list(map(vars, lake.chains(pattern, area, limit)))


@router.get("/branches")
def branches(lake: Opened, brand: str, area: str | None = None) -> list[dict[str, Any]]:
    """The merchants of a brand, or of a chain's id."""
    return lake.branches(brand, area)


@router.get("/parts")
def parts(lake: Opened, merchant_id: str) -> list[dict[str, Any]]:
    """The larger place that a merchant is part of, followed by the merchant's own parts."""
    return list(map(vars, lake.parts(merchant_id)))


@router.get("/merchants")
def merchants(lake: Opened, pattern: str = "", limit: Limit = 30) -> list[dict[str, Any]]:
    """The merchants whose id, name or address contains the pattern, each with its records."""
    return lake.merchant_queries().search(pattern, limit)


@router.get("/coverage")
def coverage(lake: Opened) -> list[dict[str, Any]]:
    """The share of all merchants that each source lists."""
    return lake.coverage()


@router.get("/comparison")
def comparison(lake: Opened, differing: bool = True, limit: Limit = 100) -> list[dict[str, Any]]:
    """Each source's values of the `compare` fields."""
    return lake.merchant_queries().comparison(differing, limit)


@router.get("/leads")
def leads(lake: Opened, missing_from: str, limit: Limit = 100, area: str | None = None) -> list[dict[str, Any]]:
    """The merchants that one source does not have."""
    return lake.leads(missing_from, area, limit).to_pylist()


@router.get("/leads.csv")
def all_leads(lake: Opened, missing_from: str, area: str | None = None) -> StreamingResponse:
    """All merchants that one source does not have, as a CSV file."""
    batches = runs_of(lake.leads(missing_from, area))
    return StreamingResponse(
        csv_lines(batches), headers={"Content-Disposition": "attachment; filename=leads.csv"}, media_type="text/csv"
    )
