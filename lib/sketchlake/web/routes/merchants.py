"""The routes for merchants."""

from collections.abc import Iterator
from typing import Any, Literal

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from sketchlake.geo.datums import Datum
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
def review(lake: Opened, limit: Limit = 50) -> list[dict[str, Any]]:
    """The doubtful pairs, most useful first."""
    return [vars(doubt) | doubt.records() for doubt in lake.review(limit)]


@router.get("/explain")
def explain(lake: Opened, a: str, b: str) -> dict[str, Any]:
    """Why two records, each as SOURCE:ID, do or do not match."""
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
) -> list[dict[str, Any]]:
    """The known merchants that a new shop may be."""
    return list(map(vars, lake.lookup(name, address, phone, at, datum)))


@router.get("/merchants")
def merchants(lake: Opened, pattern: str = "", limit: Limit = 30) -> list[dict[str, Any]]:
    """The merchants whose id, name or address contains the pattern, each with its records."""
    return lake.merchant_queries().search(pattern, limit)


@router.get("/coverage")
def coverage(lake: Opened) -> list[dict[str, Any]]:
    """The share of all merchants that each platform lists."""
    return lake.coverage()


@router.get("/comparison")
def comparison(lake: Opened, differing: bool = True, limit: Limit = 100) -> list[dict[str, Any]]:
    """Merchants' `compare` fields by platform."""
    return lake.merchant_queries().comparison(differing, limit)


@router.get("/leads")
def leads(lake: Opened, missing_from: str, limit: Limit = 100) -> list[dict[str, Any]]:
    """The merchants that a platform lacks."""
    return lake.merchant_queries().leads(missing_from, limit).to_pylist()


@router.get("/leads.csv")
def all_leads(lake: Opened, missing_from: str) -> StreamingResponse:
    """All of them, for a spreadsheet."""
    leads = lake.merchant_queries().leads(missing_from)

    def runs() -> Iterator[list[list[Any]]]:
        yield [leads.schema.names]
        for batch in leads.to_batches(10_000):
            yield [
                [" / ".join(cell) if isinstance(cell, list) else cell for cell in row.values()]
                for row in batch.to_pylist()
            ]

    return StreamingResponse(
        csv_lines(runs()), headers={"Content-Disposition": "attachment; filename=leads.csv"}, media_type="text/csv"
    )
