"""The routes for articles and recommendations."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel

from sketchlake.web import articles
from sketchlake.web.routes.parameters import Limit, Opened

router = APIRouter()


class NewText(BaseModel):
    text: str


@router.get("/articles")
def some_articles(lake: Opened, pattern: str = "", limit: Limit = 30) -> list[str]:
    """The article ids that contain the pattern. Articles with duplicates come first."""
    return articles.find_ids(lake.config, pattern, limit)


@router.get("/article")
def article(lake: Opened, id: str) -> dict[str, Any]:
    """An article's duplicates and its related articles."""
    return articles.neighbours(lake, id)


@router.get("/article-texts")
def article_texts(lake: Opened, id: Annotated[list[str], Query(max_length=200)]) -> dict[str, list[str]]:
    """The start of each text column of these articles, read from their source."""
    return articles.texts(lake.config, id)


@router.post("/duplicates")
def duplicates_of_text(lake: Opened, body: NewText) -> list[dict[str, Any]]:
    """The stored articles that are near-duplicates of a text, contain it, or are part of it."""
    return list(map(vars, lake.duplicates(text=body.text)))


@router.post("/related")
def related_to_text(lake: Opened, body: NewText) -> list[dict[str, Any]]:
    """The stored articles that are related to a text, best first."""
    return list(map(vars, lake.related(text=body.text)))


@router.get("/recommendations")
def recommendations(lake: Opened, item: Annotated[list[str], Query()]) -> list[dict[str, Any]]:
    """What to recommend with an item, a basket, or a history with its oldest item first."""
    return list(map(vars, lake.recommendations(item)))
