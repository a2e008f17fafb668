"""Lists segments and completes their names. There may be a million segments, so they are kept in Arrow tables."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter

from sketchlake.audiences.expression import ALL, CLUSTERS, RULES, Term
from sketchlake.audiences.questions.listing import Listing
from sketchlake.audiences.questions.segment_rows import as_totals
from sketchlake.audiences.store import full_names
from sketchlake.days import DayRange
from sketchlake.lake import Lake
from sketchlake.web.page.facets import containing
from sketchlake.web.page.paging import Paging, Row, Rows
from sketchlake.web.page.state import PageState, State
from sketchlake.web.routes.parameters import Days, Opened

router = APIRouter()

_MOST_MEASURED = 500  # In a longer list, only the segments on the current page are counted.
_COMPLETIONS = 8
_SCANNED_AT_ONCE = 50_000
_KEYWORDS = ("AND", "OR", "NOT", "THEN", "DURING", "WITHIN", "LIKE", "EVENT(", "LAST", "DAYS", "TIMES", "ON")


class Segments:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        rows = pa.table(listing.totals.append_column("name", full_names(listing.totals)))
        rows = rows.filter(pc.field("dimension") != ALL.dimension)
        self.rows = rows.sort_by([("users", "descending"), ("name", "ascending")])
        counts = self.rows.group_by("dimension").aggregate([([], "count_all")]).sort_by("dimension")
        self.sizes = dict(zip(counts["dimension"].to_pylist(), counts["count_all"].to_pylist(), strict=True))

    def measured(self, rows: pa.Table) -> list[Row]:
        return list(map(vars, self.listing.measure(as_totals(rows))))


def segments_of(lake: Lake, state: PageState, days: dict[str, Any]) -> Segments:
    listing = lake.audience_queries().listing(DayRange.parse(None, days["from_day"], days["to_day"]))
    return state.index("segments", listing, lambda: Segments(listing))


@router.get("/dimensions")
def dimensions(lake: Opened, state: State, days: Days) -> dict[str, int]:
    """The dimensions, each with its number of values."""
    clusters = {CLUSTERS: len(lake.clusters())} if lake.clusters() else {}
    return segments_of(lake, state, days).sizes | clusters


@router.get("/segments")
def browse(lake: Opened, state: State, paging: Paging, days: Days, dimension: str = "", words: str = "") -> Any:
    """The segments, largest first. A long list is sorted by the sum of daily users, which needs no sketches."""
    if dimension == CLUSTERS:
        found = [each for each in lake.clusters() if words.casefold() in f"{each.segment} {each.name}".casefold()]
        counted = [vars(each) | vars(lake.count(each.segment, **days)) | {"dimension": CLUSTERS} for each in found]
        return paging.answer("clusters", sorted(counted, key=lambda row: -row["users"]))
    segments = segments_of(lake, state, days)
    rows = segments.rows.filter(pc.field("dimension") == dimension) if dimension else segments.rows
    rows = containing(rows, words.replace('"', ""), ["name"])
    if len(rows) <= _MOST_MEASURED:
        return paging.answer("segments", sorted(segments.measured(rows), key=lambda row: -row["users"]))
    by_page = Rows(len(rows), lambda start, end: segments.measured(rows[start:end]))
    return paging.answer("segments", by_page, is_by_daily_users=True)


@router.get("/completions")
def completions(lake: Opened, state: State, days: Days, typed: str = "", keywords: bool = False) -> list[str]:
    """Completions for the word that the user is typing."""
    sought = typed.replace('"', "").casefold()
    others = [*(str(Term(RULES, saved.name)) for saved in lake.saved()), *(each.segment for each in lake.clusters())]
    words = [word for word in _KEYWORDS if keywords and word.casefold().startswith(sought)]
    found = [*words, *(name for name in others if sought and sought in name.replace('"', "").casefold())]
    rows = segments_of(lake, state, days).rows
    for start in range(0, len(rows), _SCANNED_AT_ONCE):
        if len(found) >= _COMPLETIONS:
            break
        best = containing(rows[start : start + _SCANNED_AT_ONCE], sought, ["name"])[:_COMPLETIONS]
        found += map(str, map(Term, best["dimension"].to_pylist(), best["value"].to_pylist()))
    return found[:_COMPLETIONS]
