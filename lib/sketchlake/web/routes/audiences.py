"""The routes for audiences."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel

from sketchlake.audiences.clusters import Cluster
from sketchlake.audiences.periods import Per
from sketchlake.audiences.questions.cohorts import Retention
from sketchlake.audiences.questions.listing import Segment
from sketchlake.audiences.questions.overlaps import Overlap
from sketchlake.audiences.questions.profiles import Trait
from sketchlake.audiences.questions.reach import Reach
from sketchlake.audiences.saved import Saved
from sketchlake.errors import UserError
from sketchlake.web.routes.parameters import Days, Limit, Name, Opened

router = APIRouter()


class Saving(BaseModel):
    name: str
    expression: str | None = None
    ids: list[str | int] | None = None  # never a path, which would let a caller read the server's files
    who: Name = None


@router.get("/days")
def days(lake: Opened) -> list[date]:
    """The days that are sketched."""
    return lake.days()


@router.get("/count")
def count(
    lake: Opened, expression: str, days: Days, by: Annotated[list[str] | None, Query()] = None, per: Per | None = None
) -> Any:
    """The number of users in an audience, with a 95% interval. With `by` or `per`, a list of such counts."""
    return lake.count(expression, by=by, per=per, **days) if by or per else vars(lake.count(expression, **days))


@router.get("/retention")
def retention(
    lake: Opened, expression: str, days: Days, returning: str | None = None, per: Per = "week"
) -> list[Retention]:
    """For each cohort of an audience, the number of users who return in each later period."""
    return lake.retention(expression, returning=returning, per=per, **days)


@router.get("/reach")
def reach(
    lake: Opened,
    expression: Annotated[list[str], Query()],
    days: Days,
    within: str | None = None,
    best: int | None = None,
) -> list[Reach]:
    """How many new users each audience adds to the audiences before it."""
    return lake.reach(expression, within=within, best=best, **days)


@router.get("/trend")
def trend(lake: Opened, expression: str, days: Days) -> list[dict[str, Any]]:
    """The number of users in an audience on each day, for the last 92 days of the range."""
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
def overlaps(lake: Opened, segment: str, days: Days, fresh: bool = False, limit: Limit | None = None) -> list[Overlap]:
    """The segments that share users with an expression.

    For a single segment without `fresh` or dates, the result of the `overlap` job is returned if there is one.
    """
    return lake.overlaps(segment, fresh=fresh, limit=limit, **days)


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
    """Saves an expression or a list of users under a name. A null expression deletes the saved segment."""
    if body.ids is None and "expression" not in body.model_fields_set:
        raise UserError("Give `expression` or `ids`. A null `expression` deletes the saved segment.")
    lake.save(body.name, body.expression, body.who, ids=body.ids)
    return lake.saved()
