"""The routes for reviewing pairs of records, and for listing decisions. Several people can review at once."""

import itertools
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import APIRouter
from pydantic import BaseModel, Field

from sketchlake.errors import UserError
from sketchlake.lake import Lake
from sketchlake.merchants import decisions
from sketchlake.merchants.decisions import Decision, InForce, Known
from sketchlake.merchants.questions.catalog import Catalog
from sketchlake.merchants.tables import MERCHANT_DECISIONS, MERCHANT_PAIRS
from sketchlake.warehouse.reader import open_table
from sketchlake.web.page.claims import Pair
from sketchlake.web.page.differences import differences
from sketchlake.web.page.merchants import members, records_of
from sketchlake.web.page.paging import Paging, Row, Rows
from sketchlake.web.page.state import PageState, State, version_of
from sketchlake.web.routes.parameters import Name, Opened

router = APIRouter()

_MOST_QUEUED = 20_000
_MOST_IN_A_SPLIT = 2000  # decisions
_COMPARED = ("name", "other_names", "address", "phones", "category", "website", "postcode", "brand", "branch")


class Asking(BaseModel):
    reviewer: Annotated[str, Field(max_length=100)]
    skipped: list[Pair] = []
    wanted: Pair | None = None
    area: str = ""
    kind: Literal["", "pairs", "merges"] = ""


class Deciding(BaseModel):
    action: Literal["bind", "unbind"]
    a: str
    b: str
    who: Name = None
    note: Name = None


class Undoing(BaseModel):
    sequences: Annotated[list[int], Field(min_length=1)]
    who: Name = None


class Splitting(BaseModel):
    merchant_id: str
    records: Annotated[list[str], Field(min_length=1)]
    who: Name = None


def _history(lake: Lake, state: PageState) -> list[Decision]:
    """Oldest first."""
    table = open_table(lake.config.warehouse, MERCHANT_DECISIONS)

    def read() -> list[Decision]:
        return [Decision(**row) for row in table.read().sort_by("sequence").to_pylist()] if table else []

    return state.index("decisions", version_of(table), read)


def _records(decision: Decision) -> Pair:
    return f"{decision.source_a}:{decision.id_a}", f"{decision.source_b}:{decision.id_b}"


def _queue(lake: Lake, state: PageState, area: str) -> pa.Table:
    """Return the review queue. It is slow to build, so it is cached, and the caller removes newly decided pairs."""

    def make() -> pa.Table:
        columns = {"record_a": pa.string(), "record_b": pa.string(), "merged": pa.bool_()}
        with state.lock("deciding"):
            schema = pa.schema(columns, {"decisions": str(len(_history(lake, state)))})
            doubts = lake.review(_MOST_QUEUED, area or None)
        return pa.Table.from_pylist([doubt.records() | {"merged": doubt.merged} for doubt in doubts], schema)

    def is_current(queue: pa.Table) -> bool:
        """The queue omits the pairs that were already decided when it was built.

        If one was undone, it is out of date.
        """
        history = _history(lake, state)
        earlier = InForce(history[: int(queue.schema.metadata[b"decisions"])])
        return set(earlier.by_pair.values()) <= set(InForce(history).by_pair.values())

    version = version_of(lake.merchant_queries().table(MERCHANT_PAIRS))
    return state.rows("queue", (version, area), make, is_current)


@router.post("/review")
def next_pair(lake: Opened, state: State, body: Asking) -> Row:
    """Claim a pair for the reviewer. This is the wanted pair if it is free, and otherwise the most useful free pair."""
    queue = _queue(lake, state, body.area)
    decided = {frozenset(_records(each)) for each in InForce(_history(lake, state)).by_pair.values()}
    kinds = {"": (False, True), "pairs": (False,), "merges": (True,)}[body.kind]
    waiting = [
        (a, b)
        for a, b, merged in zip(*queue.to_pydict().values(), strict=True)
        if merged in kinds and frozenset((a, b)) not in decided
    ]
    skipped = set(body.skipped)
    wanted = [pair for pair in waiting if body.wanted and set(pair) == set(body.wanted)]
    return {
        "pair": state.claims.claim(body.reviewer, [*wanted, *(pair for pair in waiting if pair not in skipped)]),
        "waiting": len(waiting),
        "skipped": len(skipped.intersection(waiting)),
        "has_more": len(queue) == _MOST_QUEUED,
    }


def _text(value: str | list[str] | None) -> str:
    return ", ".join(value) if isinstance(value, list) else value or ""


@router.get("/pair")
def pair(lake: Opened, state: State, a: str, b: str) -> Row:
    """The explanation of a pair, the differences in each field, and the other records that a decision would affect."""
    catalog = lake.merchant_queries()
    explanation = catalog.explain(a, b)
    fields = {}
    for name in _COMPARED:
        texts = [_text(record.get(name)) for record in explanation.records]
        if any(texts):
            fields[name] = differences(*texts) if all(texts) else tuple([(text, False)] for text in texts)
    merchants = [
        records_of(catalog, members(catalog, state).of(record["merchant_id"])) for record in explanation.records
    ]
    named = [record["record"] for record in explanation.records]
    partners = {each["record"]: each for own in merchants for each in own if each["record"] not in named}
    displaced = [] if explanation.match else _displaced(catalog, InForce(_history(lake, state)), named, merchants)
    return vars(explanation) | {"fields": fields, "partners": list(partners.values()), "displaced": displaced}


def _displaced(catalog: Catalog, in_force: InForce, named: list[str], merchants: list[list[Row]]) -> list[Row]:
    """Return the records that a bind would push out of their merchant.

    This happens to a record of a `unique` source when the bind brings in another record of the same source.
    """
    found = []
    for own, incoming, records in zip(named, named[::-1], merchants, strict=True):
        source = catalog.split(incoming)[0]
        if not catalog.settings.section.sources[source].unique:
            continue
        for rival in (record for record in records if record["source"] == source and record["record"] != own):
            lineages = [known.lineage for known in catalog.known([own, rival["record"]])]
            if in_force.between(*lineages)[0] != "bind":
                found.append(rival | {"partner": own})
    return found


@router.post("/decisions")
def decide(lake: Opened, state: State, body: Deciding) -> Row:
    """Record a decision. `sequence` is null if someone else has already made the same decision."""
    with state.lock("deciding"):
        made = lake.merchant_queries().decide(body.action, body.a, body.b, body.who, body.note)
    return {"sequence": made and made.sequence}


@router.post("/undo")
def undo(lake: Opened, state: State, body: Undoing) -> Row:
    """Withdraw these decisions. If any of them is no longer in force, withdraw none."""
    with state.lock("deciding"):
        in_force = {each.sequence: each for each in InForce(_history(lake, state)).by_pair.values()}
        if gone := [sequence for sequence in body.sequences if sequence not in in_force]:
            return {"withdrawn": [], "gone": gone}
        withdrawn = [in_force[sequence] for sequence in body.sequences]
        decisions.record(lake.config.warehouse, [_undoing(each, body.who) for each in withdrawn])
    return {"withdrawn": list(map(str, withdrawn)), "gone": []}


def _undoing(decision: Decision, who: str | None) -> Decision:
    a = Known(decision.source_a, decision.id_a, decision.lineage_a)
    b = Known(decision.source_b, decision.id_b, decision.lineage_b)
    return Decision.of("undo", a, b, who, f"withdraws decision {decision.sequence}")


@router.post("/split")
def split(lake: Opened, state: State, body: Splitting) -> Row:
    """Unbind each of the chosen records from each of the merchant's other records."""
    catalog = lake.merchant_queries()
    own = {record["record"] for record in records_of(catalog, members(catalog, state).of(body.merchant_id))}
    if not set(body.records) < own:
        raise UserError("Choose some of this merchant's records, but not all. If it has changed, reload the page.")
    leaving, staying = (catalog.known(sorted(names)) for names in (set(body.records), own - set(body.records)))
    if len(leaving) * len(staying) > _MOST_IN_A_SPLIT:
        raise UserError(f"That takes over {_MOST_IN_A_SPLIT:,} decisions. Split off fewer records at a time.")
    note = f"split of {body.merchant_id}"
    apart = [Decision.of("unbind", a, b, body.who, note) for a, b in itertools.product(leaving, staying)]
    with state.lock("deciding"):
        return {"sequences": [each.sequence for each in decisions.record(lake.config.warehouse, apart)]}


@router.get("/decisions")
def listed(lake: Opened, state: State, paging: Paging, merchant_id: str = "", who: str = "") -> Any:
    """Newest first."""
    catalog = lake.merchant_queries()
    history = _history(lake, state)
    in_force = {each.sequence for each in InForce(history).by_pair.values()}
    found = [each for each in reversed(history) if who.casefold() in each.who.casefold()]
    if merchant_id:
        own = set(catalog.registered(members(catalog, state).of(merchant_id), "lineage").tolist())
        found = [each for each in found if own & each.pair]

    def between(start: int, end: int) -> list[Row]:
        names = _names(catalog, [record for each in found[start:end] for record in _records(each)])
        return [
            {name: getattr(each, name) for name in ("sequence", "action", "who", "at", "note")}
            | {"in_force": each.sequence in in_force}
            | {f"record_{side}": record for side, record in zip("ab", _records(each), strict=True)}
            | {f"name_{side}": names.get(record) for side, record in zip("ab", _records(each), strict=True)}
            for each in found[start:end]
        ]

    return paging.answer("decisions", Rows(len(found), between))


def _names(catalog: Catalog, records: list[str]) -> dict[str, str]:
    """Return the names of the records that still exist. A decision can refer to a deleted record or source."""
    known = [record for record in records if record.partition(":")[0] in catalog.settings.sources]
    rows = catalog.files.take(catalog.keys_of(known), ["key", "source", "id", "name"]).to_pylist()
    return {f"{row['source']}:{row['id']}": row["name"] for row in rows}
