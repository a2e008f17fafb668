"""The Articles view. It reads texts from the warehouse, so it shows the texts that the job compared."""

from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, Body

from sketchlake.articles import tables
from sketchlake.articles.comparison import TOKEN_SEPARATOR
from sketchlake.errors import UserError
from sketchlake.lake import Lake
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.reader import Snapshot, open_table, result_table
from sketchlake.web.page.differences import differences
from sketchlake.web.page.facets import containing
from sketchlake.web.page.finder import find_rows
from sketchlake.web.page.paging import Paging, Row, Rows
from sketchlake.web.page.state import PageState, State, version_of
from sketchlake.web.routes.parameters import Opened

router = APIRouter()

_TITLE_CHARACTERS = 120
_MOST_COMPARED = 200_000  # characters of each text


def _table(lake: Lake, contract: Contract) -> Snapshot:
    return result_table(lake.config.warehouse, contract, "articles")


def _titles(lake: Lake, state: PageState) -> pa.Table:
    """Return each article's `id`, `digest`, `title` and number of `duplicates`. The title is the start of the text."""
    signatures = _table(lake, tables.ARTICLE_SIGNATURES)
    groups = _table(lake, tables.ARTICLE_GROUPS)
    texts = open_table(lake.config.warehouse, tables.ARTICLE_TEXTS)  # Release 0.1 did not write this table.

    def read() -> pa.Table:
        titles = [pa.table({"digest": pa.array([], pa.int64()), "title": pa.array([], pa.string())})]
        for batch in (batch for file in (texts.files if texts else []) for batch in file.batches(["digest", "text"])):
            starts = pc.utf8_ltrim_whitespace(pc.utf8_slice_codeunits(batch["text"], 0, _TITLE_CHARACTERS))
            lines = pc.list_element(pc.split_pattern(starts, "\n", max_splits=1), 0)
            titles.append(pa.table({"digest": batch["digest"], "title": _readable(lines)}))
        stored = pa.concat_tables(titles)
        articles = signatures.read(["id", "digest"]).sort_by("id")
        members = groups.read(["id", "group_id"])
        sizes = members.group_by("group_id").aggregate([([], "count_all")])
        group_ids = members["group_id"].take(pc.index_in(articles["id"], members["id"]))
        counts = sizes["count_all"].take(pc.index_in(group_ids, sizes["group_id"]))
        return articles.append_column(
            "title", stored["title"].take(pc.index_in(articles["digest"], stored["digest"]))
        ).append_column("duplicates", pc.subtract(counts.fill_null(1), 1))

    return state.index("titles", version_of(signatures, groups, texts), read)


def _readable(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(texts, TOKEN_SEPARATOR, " ")


def _titled(lake: Lake, state: PageState, rows: list[Row]) -> Rows:
    def between(start: int, end: int) -> list[Row]:
        ids = pa.array([row["id"] for row in rows[start:end]], pa.string())
        found = _titles(lake, state).filter(pc.field("id").isin(ids))
        titles = dict(zip(found["id"].to_pylist(), found["title"].to_pylist(), strict=True))
        return [{"id": row["id"], "title": titles.get(row["id"]), **row} for row in rows[start:end]]

    return Rows(len(rows), between)


def _article(lake: Lake, state: PageState, article_id: str) -> Row:
    """Return an article with its text. Several input rows can have its id, so the digest selects the right one."""
    found = _titles(lake, state).filter(pc.field("id") == article_id).to_pylist()
    if not found:
        raise UserError(f"There is no article {article_id!r}.")
    digest = found[0].pop("digest")
    if (table := open_table(lake.config.warehouse, tables.ARTICLE_TEXTS)) is None:
        return found[0] | {"text": None}
    rows = find_rows(state, table, "id", [article_id], ["id", "digest", "text"]).filter(pc.field("digest") == digest)
    return found[0] | {"text": next(iter(_readable(rows["text"]).to_pylist()), None)}


@router.get("/articles")
def search(lake: Opened, state: State, paging: Paging, words: str = "", duplicated: bool = False) -> Any:
    titles = _titles(lake, state).drop_columns("digest")

    def find() -> pa.Table:
        return containing(titles.filter(pc.field("duplicates") > 0) if duplicated else titles, words, ["title", "id"])

    key = version_of(_table(lake, tables.ARTICLE_SIGNATURES), _table(lake, tables.ARTICLE_GROUPS)), words, duplicated
    return paging.answer("articles", state.rows("articles", key, find) if words or duplicated else titles)


@router.get("/article")
def article(lake: Opened, state: State, id: str) -> Row:
    return _article(lake, state, id)


@router.get("/duplicates")
def duplicates(lake: Opened, state: State, paging: Paging, id: str) -> Any:
    """The other articles of its group, most similar first, followed by its excerpts.

    An article that is in the group only through other articles has no `jaccard`.
    """
    groups = _table(lake, tables.ARTICLE_GROUPS)
    group_ids = find_rows(state, groups, "id", [id])["group_id"].to_pylist()
    pairs = _table(lake, tables.ARTICLE_PAIRS).select({"id_a": id}, {"id_b": id})
    scores = {pair["id_b" if pair["id_a"] == id else "id_a"]: pair["jaccard"] for pair in pairs}
    rows = [
        _match(row["id"], "duplicate", jaccard=scores.get(row["id"]), is_kept=row["is_kept"])
        for row in find_rows(state, groups, "group_id", group_ids).to_pylist()
        if row["id"] != id
    ]
    rows.sort(key=lambda row: -(row["jaccard"] or 0))
    table = open_table(lake.config.warehouse, tables.ARTICLE_EXCERPTS)
    excerpts = [
        _match(row["within_id"], "within", containment=row["containment"])
        if row["id"] == id
        else _match(row["id"], "holds", containment=row["containment"])
        for row in (table.select({"id": id}, {"within_id": id}) if table else [])
    ]
    excerpts.sort(key=lambda row: (-row["containment"], row["id"]))
    return paging.answer("duplicates", _titled(lake, state, rows + excerpts))


def _match(article_id: str, relation: str, **known: object) -> Row:
    return {"id": article_id, "relation": relation, "jaccard": None, "containment": None, "is_kept": None} | known


@router.get("/related")
def related(lake: Opened, state: State, paging: Paging, id: str = "", text: str = "") -> Any:
    """The related articles of a stored article, or of a pasted text."""
    if text:
        rows = list(map(vars, lake.related(text=_pasted(state, text))))
    else:
        lists = find_rows(state, _table(lake, tables.RELATED_ARTICLES), "id", [id]).to_pylist()
        pairs = [pair for row in lists for pair in zip(row["related"], row["scores"], strict=True)]
        rows = [{"rank": rank, "id": other, "score": score} for rank, (other, score) in enumerate(pairs, 1)]
    return paging.answer("related", _titled(lake, state, rows))


@router.get("/differences")
def compare(lake: Opened, state: State, other: str, id: str = "", text: str = "") -> Row:
    """The differences between a stored article or a pasted text, and another article."""
    one = {"id": None, "text": _pasted(state, text)} if text else _article(lake, state, id)
    articles = [one, _article(lake, state, other)]
    texts = [each["text"] or "" for each in articles]
    marked = differences(*(own[:_MOST_COMPARED] for own in texts))
    return {"ids": [each["id"] for each in articles], "texts": marked, "is_cut": max(map(len, texts)) > _MOST_COMPARED}


def _pasted(state: PageState, key: str) -> str:
    return state.upload(key, str, "Paste the text again.")


@router.post("/text")
def paste(state: State, text: Annotated[str, Body(embed=True)]) -> Row:
    """Keep a pasted text in memory, and return a key for it."""
    content = text.encode(errors="replace")
    return {"text": state.keep_upload(content, content.decode(), 4 * len(text))}


@router.get("/text-matches")
def text_matches(lake: Opened, state: State, paging: Paging, text: str) -> Any:
    matches = list(map(vars, lake.duplicates(text=_pasted(state, text))))
    return paging.answer("matches", _titled(lake, state, matches))
