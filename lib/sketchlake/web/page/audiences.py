"""The Audiences view: the tree of an expression, its count, and the tables that are shown with the count."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from sketchlake.audiences.expression import RULES, Term
from sketchlake.audiences.parsing import ExpressionError, parse
from sketchlake.audiences.periods import Per
from sketchlake.errors import UserError
from sketchlake.lake import Lake
from sketchlake.web.page.expression_tree import Node, node_of, text_of, without_typos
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
    """Return the audience's `count`, or else a `mistake`. If the expression parses, its `tree` is included too."""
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
    if (corrected := without_typos(text)) != text and _can_count(lake, corrected, days):
        problem = "Use round brackets for groups, half-width punctuation, and AND or OR before NOT."
        return {"problem": problem, "corrected": corrected}
    if not isinstance(error, ExpressionError):
        return {"problem": str(error)}
    end = error.position + error.length
    pieces = [(text[: error.position], False), (text[error.position : end] or " ", True), (text[end:], False)]
    return {"problem": error.problem, "place": pieces}


def _can_count(lake: Lake, text: str, days: dict[str, Any]) -> bool:
    try:
        lake.count(text, **days)
    except UserError:
        return False
    return True


def _plain(rows: list[Any]) -> list[Row]:
    """Drop the columns that are the same in every row."""
    return [{name: value for name, value in row.items() if name not in ("expression", "warnings")} for row in rows]


@router.get("/count")
def count(lake: Opened, paging: Paging, expression: str, days: Days) -> Any:
    return paging.answer("count", [vars(lake.count(expression, **days)) | days])


@router.get("/trend")
def trend(lake: Opened, paging: Paging, expression: str, days: Days, per: Per = "day") -> Any:
    return paging.answer("trend", _plain(lake.count(expression, per=per, **days)))


@router.get("/breakdown")
def breakdown(lake: Opened, state: State, paging: Paging, expression: str, days: Days, by: Texts) -> Any:
    """The first columns of each row are the values of the dimensions."""
    sizes = segments_of(lake, state, days).sizes
    for name in by:
        if sizes.get(name, 0) > _MOST_VALUES:
            raise UserError(f"{name} has over {_MOST_VALUES:,} values. Use `sketchlake count --by` for so many.")
    return paging.answer("breakdown", _plain(lake.count(expression, by=by, **days)))


@router.get("/cohorts")
def cohorts(lake: Opened, paging: Paging, expression: str, days: Days, per: Per, returning: str | None = None) -> Any:
    """A download has one row for each cell. The page has one row for each cohort."""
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
    """The reach of the steps, counting only the users of the audience."""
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
