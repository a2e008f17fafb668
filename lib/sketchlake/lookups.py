"""Single rows of the similarity jobs' tables, without a JVM."""

from dataclasses import dataclass

from sketchlake.audiences.expression import Term, parse
from sketchlake.errors import UserError
from sketchlake.tables.contracts import (
    ARTICLE_GROUPS,
    ARTICLE_SIGNATURES,
    AUDIENCE_OVERLAP,
    RECOMMENDATIONS,
    RELATED_ARTICLES,
)
from sketchlake.tables.reader import result_table


@dataclass(frozen=True)
class RelatedArticle:
    rank: int
    id: str
    score: float


@dataclass(frozen=True)
class Overlap:
    """With the segment asked for."""

    segment: str
    users: int
    users_both: int
    users_both_low: int
    users_both_high: int
    jaccard: float
    containment: float
    lift: float
    exact: bool


@dataclass(frozen=True)
class Recommendation:
    rank: int
    recommended: str
    jaccard: float
    users_both: int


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


def overlaps(warehouse: str, segment: str) -> list[Overlap]:
    term = parse(segment)
    if not isinstance(term, Term):
        raise UserError(f"{segment!r} is not one segment. Name one, such as site:news.example.")
    sides = [{f"dimension_{side}": term.dimension, f"value_{side}": term.value} for side in "ab"]
    found = []
    for row in result_table(warehouse, AUDIENCE_OVERLAP, "overlap").select(*sides):
        other = "b" if (row["dimension_a"], row["value_a"]) == term else "a"
        row |= {"segment": str(Term(row[f"dimension_{other}"], row[f"value_{other}"])), "users": row[f"users_{other}"]}
        found.append(Overlap(**{name: row[name] for name in Overlap.__annotations__}))
    return sorted(found, key=lambda overlap: (-overlap.jaccard, overlap.segment))


def recommendations(warehouse: str, item: str) -> list[Recommendation]:
    rows = result_table(warehouse, RECOMMENDATIONS, "recommend").select({"item": item})
    found = [Recommendation(**{name: row[name] for name in Recommendation.__annotations__}) for row in rows]
    return sorted(found, key=lambda recommendation: recommendation.rank)
