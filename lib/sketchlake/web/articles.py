"""The answers of the public API's article routes.

Texts are read from the source, because the API returns each text column separately and the table `article_texts` has
them joined.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.articles.questions.neighbours import has_article
from sketchlake.articles.tables import ARTICLE_GROUPS, ARTICLE_SIGNATURES, RELATED_ARTICLES
from sketchlake.config import Config, required
from sketchlake.errors import UserError
from sketchlake.lake import Lake
from sketchlake.sources.ids import as_text, id_text, plain
from sketchlake.sources.source import Batch
from sketchlake.warehouse.reader import result_table

_SHOWN = 600  # characters


def find_ids(config: Config, pattern: str, limit: int) -> list[str]:
    wanted = pc.match_substring(pc.field("id"), pattern, ignore_case=True)
    found: list[str] = []
    for contract in (ARTICLE_GROUPS, ARTICLE_SIGNATURES):
        table = result_table(config.warehouse, contract, "articles")
        found += table.first(wanted, limit, ["id"])["id"].to_pylist()
    return list(dict.fromkeys(found))[:limit]


def neighbours(lake: Lake, article: str) -> dict[str, Any]:
    if not has_article(lake.config.warehouse, article):
        raise UserError(f"There is no article {article!r}.")
    has_lists = result_table(lake.config.warehouse, RELATED_ARTICLES, "articles").rows
    return {
        "id": article,
        "duplicates": lake.duplicates(article),
        "related": lake.related(article) if has_lists else [],
    }


def texts(config: Config, ids: list[str]) -> dict[str, list[str]]:
    from sketchlake.articles.opening import open_articles  # slow to import

    settings = required(config.articles, "articles")
    found: dict[str, list[str]] = {}
    source = open_articles(settings)
    for batch in source.local_batches() if settings.text and not source.sql_for_spark else ():
        if isinstance(batch, Batch):
            own = id_text([plain(batch.columns[settings.id])], source.untyped)
            is_wanted = pc.is_in(own, pa.array(ids, own.type))
            columns = [
                as_text(plain(batch.columns[name].filter(is_wanted))).to_pylist() for name in settings.text or []
            ]
            for article, *parts in zip(own.filter(is_wanted).to_pylist(), *columns, strict=True):
                found.setdefault(article, [(part or "")[:_SHOWN] for part in parts])
        if found.keys() >= set(ids):
            break
    return found
