"""The JSON API. docs/web.md lists it, and /api/openapi.json describes it."""

from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from sketchlake.audiences.clusters import Cluster
from sketchlake.audiences.questions.listing import Segment
from sketchlake.audiences.questions.overlaps import Overlap
from sketchlake.audiences.questions.profiles import Trait
from sketchlake.audiences.saved import Saved
from sketchlake.geo.datums import Datum
from sketchlake.lake import Lake
from sketchlake.operations.listing import TableInfo
from sketchlake.places.tables import PLACES
from sketchlake.sheets import csv_lines
from sketchlake.warehouse.reader import result_table
from sketchlake.warehouse.runs import rejects_by_reason
from sketchlake.web import articles

router = APIRouter(prefix="/api")


async def _lake(request: Request) -> Lake:
    return request.app.state.lake


async def _days(first: Annotated[date | None, Query(alias="from")] = None, to: date | None = None) -> dict[str, Any]:
    return {"from_day": first, "to_day": to}


Opened = Annotated[Lake, Depends(_lake)]
Days = Annotated[dict[str, Any], Depends(_days)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Name = Annotated[str | None, Field(max_length=200)]


class Saving(BaseModel):
    name: str
    expression: str | None
    who: Name = None


class Deciding(BaseModel):
    action: Literal["bind", "unbind", "undo"]
    a: str
    b: str
    who: Name = None
    note: Name = None


@router.get("/days")
def days(lake: Opened) -> list[date]:
    """The days that are sketched."""
    return lake.days()


@router.get("/count")
def count(lake: Opened, expression: str, days: Days) -> dict[str, Any]:
    """An audience's users, with a 95% interval and any warnings."""
    return vars(lake.count(expression, **days))


@router.get("/trend")
def trend(lake: Opened, expression: str, days: Days) -> list[dict[str, Any]]:
    """The same for each day by itself."""
    return [vars(counted) | {"day": day} for day, counted in lake.trend(expression, **days).items()]


@router.get("/profile")
def profile(lake: Opened, expression: str, days: Days, limit: Limit = 20) -> list[Trait]:
    """The segments that are most over-represented in an audience."""
    return lake.profile(expression, limit=limit, **days)


@router.get("/segments")
def segments(lake: Opened, days: Days, pattern: str = "", limit: Limit = 20) -> list[Segment]:
    """The largest segments whose names contain the pattern."""
    return lake.segments(pattern, limit=limit, **days)


@router.get("/overlaps")
def overlaps(lake: Opened, segment: str) -> list[Overlap]:
    """The segments that overlap with one."""
    return lake.overlaps(segment)


@router.get("/clusters")
def clusters(lake: Opened) -> list[Cluster]:
    """The clusters, largest first."""
    return lake.clusters()


@router.get("/saved")
def saved(lake: Opened) -> list[Saved]:
    """The saved segments."""
    return lake.saved()


@router.post("/saved")
def save(lake: Opened, body: Saving) -> list[Saved]:
    """Saves an expression under a name, or forgets the name if the expression is null."""
    lake.save(body.name, body.expression, body.who)
    return lake.saved()


@router.get("/articles")
def some_articles(lake: Opened, pattern: str = "", limit: Limit = 30) -> list[str]:
    """Ids that contain the pattern, those with duplicates first."""
    return articles.find_ids(lake.config, pattern, limit)


@router.get("/article")
def article(lake: Opened, id: str) -> dict[str, Any]:
    """An article's duplicates and its related list."""
    return articles.neighbours(lake, id)


@router.get("/article-texts")
def article_texts(lake: Opened, id: Annotated[list[str], Query(max_length=200)]) -> dict[str, list[str]]:
    """The start of each text column of these articles, read from their source."""
    return articles.texts(lake.config, id)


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
    """The table's first place, as somewhere to start."""
    return next(iter(result_table(lake.config.warehouse, PLACES, "places").first(None, 1).to_pylist()), None)


@router.get("/tables")
def tables(lake: Opened) -> list[TableInfo]:
    """Each table's rows and age."""
    return lake.tables()


@router.get("/runs")
def runs(lake: Opened, limit: Limit = 20) -> list[dict[str, Any]]:
    """The finished runs, newest first."""
    return lake.runs(limit=limit)


@router.get("/failed-runs")
def failures(lake: Opened, limit: Limit = 20) -> list[dict[str, Any]]:
    """The runs that stopped with an error, newest first."""
    return lake.runs(failed=True, limit=limit)


@router.get("/rejects")
def rejects(lake: Opened) -> list[dict[str, Any]]:
    """Rejected rows by job, source and reason, with an example of each."""
    return rejects_by_reason(lake.config.warehouse)
