"""The Audiences view: an expression's tree, and all that is shown beside its count."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from sketchlake.audiences.expression import RULES, Term
from sketchlake.audiences.parsing import ExpressionError, parse
from sketchlake.audiences.periods import Per
from sketchlake.errors import UserError
from sketchlake.lake import Lake
from sketchlake.web.page.expression_tree import Node, node_of, text_of, without_slips
from sketchlake.web.page.paging import Paging, Row
from sketchlake.web.page.segments import segments_of
from sketchlake.web.page.state import State
from sketchlake.web.routes.parameters import Days, Opened

router = APIRouter()

_MOST_LISTED = 1000  # overlaps, or segments of a profile
_MOST_VALUES = 10_000  # of a dimension in a break-down

Texts = Annotated[list[str], Query()]


@router.post("/expression")
def printed(node: Node) -> Row:
    try:
        return {"text": text_of(node)}
    except ExpressionError as error:
        raise UserError(error.problem) from None


@router.get("/audience")
def audience(lake: Opened, expression: str, days: Days) -> Row:
    """Its `count`, or else a `mistake`. It has a `tree` if it parses, even so."""
    tree = None
    try:
        tree = node_of(parse(expression))
        count = lake.count(expression, **days)
    except UserError as error:
        return {"expression": expression, "tree": tree, "mistake": _mistake(lake, expression, days, error)}
    dates = [part for name, day in zip(("--from", "--to"), days.values(), strict=True) if day for part in (name, day)]
    export = lake.config.command("export", expression, *dates, "--out", "members.csv")
    return {"expression": expression, "tree": tree, "count": vars(count), "export": export}


def _mistake(lake: Lake, text: str, days: dict[str, Any], error: UserError) -> Row:
    if (mended := without_slips(text)) != text and _counts(lake, mended, days):
        problem = "Groups take round brackets, marks are half-width, and NOT needs AND or OR before it."
        return {"problem": problem, "mended": mended}
    if not isinstance(error, ExpressionError):
        return {"problem": str(error)}
    end = error.position + error.length
    runs = [(text[: error.position], False), (text[error.position : end] or " ", True), (text[end:], False)]
    return {"problem": error.problem, "place": runs}


def _counts(lake: Lake, text: str, days: dict[str, Any]) -> bool:
    try:
        lake.count(text, **days)
    except UserError:
        return False
    return True


def _plain(rows: list[Any]) -> list[Row]:
    """Without what every row repeats."""
    return [{name: value for name, value in row.items() if name not in ("expression", "warnings")} for row in rows]


@router.get("/count")
def count(lake: Opened, paging: Paging, expression: str, days: Days) -> Any:
    return paging.answer("count", [vars(lake.count(expression, **days)) | days])


@router.get("/trend")
def trend(lake: Opened, paging: Paging, expression: str, days: Days, per: Per = "day") -> Any:
    return paging.answer("trend", _plain(lake.count(expression, per=per, **days)))


@router.get("/breakdown")
def breakdown(lake: Opened, state: State, paging: Paging, expression: str, days: Days, by: Texts) -> Any:
    """A row's first columns are the values."""
    sizes = segments_of(lake, state, days).sizes
    for name in by:
        if sizes.get(name, 0) > _MOST_VALUES:
            raise UserError(f"{name} has over {_MOST_VALUES:,} values. Use `sketchlake count --by` for so many.")
    return paging.answer("breakdown", _plain(lake.count(expression, by=by, **days)))


@router.get("/cohorts")
def cohorts(lake: Opened, paging: Paging, expression: str, days: Days, per: Per, returning: str | None = None) -> Any:
    """A download has a row for each cell, and the page a row for each cohort."""
    cells = lake.retention(expression, returning=returning, per=per, **days)
    if paging.format:
        return paging.answer("cohorts", cells)
    rows: dict[object, Row] = {}
    for cell in cells:
        row = rows.setdefault(cell.cohort, {"cohort": cell.cohort, "users": cell.cohort_users, "exact": cell.exact})
        row.setdefault("cells", {})[cell.after] = vars(cell)
    return paging.answer("cohorts", list(rows.values()))


@router.get("/reach")
def reach(lake: Opened, paging: Paging, expression: str, days: Days, step: Texts, best: bool = False) -> Any:
    """Within the audience."""
    return paging.answer("reach", lake.reach(step, within=expression, best=len(step) if best else None, **days))


@router.get("/overlaps")
def overlaps(lake: Opened, paging: Paging, expression: str, days: Days) -> Any:
    found = lake.overlaps(expression, fresh=True, limit=_MOST_LISTED, **days)
    return paging.answer("overlaps", found, is_cut=len(found) == _MOST_LISTED)


@router.get("/profile")
def profile(lake: Opened, paging: Paging, expression: str, days: Days) -> Any:
    found = lake.profile(expression, limit=_MOST_LISTED, **days)
    return paging.answer("profile", found, is_cut=len(found) == _MOST_LISTED)


@router.get("/saved")
def saved(lake: Opened, paging: Paging) -> Any:
    rows = [{"segment": str(Term(RULES, each.name)), **vars(each)} for each in lake.saved()]
    return paging.answer("saved", rows)
