"""An article's near-duplicates and related articles."""

from dataclasses import dataclass

from sketchlake.articles.tables import ARTICLE_GROUPS, ARTICLE_SIGNATURES, RELATED_ARTICLES
from sketchlake.errors import UserError
from sketchlake.warehouse.reader import result_table


@dataclass(frozen=True)
class RelatedArticle:
    rank: int
    id: str
    score: float


def check_one_of(article: object, text: str | None) -> None:
    if (article is None) == (text is None):
        raise UserError("Give either an article's id or a text.")


def related(warehouse: str, article: str) -> list[RelatedArticle]:
    rows = result_table(warehouse, RELATED_ARTICLES, "articles").select({"id": article})
    if not rows:
        raise UserError(f"There is no related list for the id {article!r}. Check it, or run `sketchlake articles`.")
    ranked = enumerate(zip(rows[0]["related"], rows[0]["scores"], strict=True), 1)
    return [RelatedArticle(rank, other, score) for rank, (other, score) in ranked]


def duplicates(warehouse: str, article: str) -> list[str]:
    groups = result_table(warehouse, ARTICLE_GROUPS, "articles")
    own = groups.select({"id": article})
    rows = groups.select({"group_id": own[0]["group_id"]}) if own else []
    return sorted(row["id"] for row in rows if row["id"] != article)


def has_article(warehouse: str, article: str) -> bool:
    return bool(result_table(warehouse, ARTICLE_SIGNATURES, "articles").read(["id"], [("id", "=", article)]))
