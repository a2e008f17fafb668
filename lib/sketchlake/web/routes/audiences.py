"""The routes for audiences."""

from datetime import date
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from sketchlake.audiences.clusters import Cluster
from sketchlake.audiences.questions.listing import Segment
from sketchlake.audiences.questions.overlaps import Overlap
from sketchlake.audiences.questions.profiles import Trait
from sketchlake.audiences.saved import Saved
from sketchlake.web.routes.parameters import Days, Limit, Name, Opened

router = APIRouter()


class Saving(BaseModel):
    name: str
    expression: str | None
    who: Name = None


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
