"""Prepares a new text as the last run of `articles` prepared the stored ones."""

import pyarrow as pa

from sketchlake.articles.comparison import TOKEN_SEPARATOR, Comparison
from sketchlake.articles.identity import Identity
from sketchlake.articles.tables import ARTICLE_FURNITURE
from sketchlake.config import Config, required
from sketchlake.errors import UserError
from sketchlake.text.markup import without_markup
from sketchlake.warehouse.reader import result_table
from sketchlake.warehouse.runs import latest_runs

_MOST_CHARACTERS = 5_000_000


def stored_comparison(config: Config) -> Comparison:
    settings = required(config.articles, "articles")
    if stored := Identity.of_run(latest_runs(config.warehouse).get("articles")):
        comparison = Comparison.stored(settings, result_table(config.warehouse, ARTICLE_FURNITURE, "articles"))
        if stored.pairs == Identity.of(settings, comparison).pairs:
            return comparison
    raise UserError(
        "No run of this release has stored the articles with this `threshold` and `shingle`, so a text cannot be "
        f"compared with them. Run `{config.command('articles')}`."
    )


def as_stored_text(comparison: Comparison, text: str) -> pa.Array:
    """Where the source has `tokens`, spaces separate those of the text."""
    if len(text) > _MOST_CHARACTERS:
        raise UserError(f"The text has over {_MOST_CHARACTERS:,} characters. Split it.")
    if comparison.settings.tokens:
        text = TOKEN_SEPARATOR.join(text.split())
    # A command's argument holds a lone surrogate for each byte that is not UTF-8.
    texts = pa.array([text.encode(errors="replace")]).cast(pa.string())
    return texts if comparison.settings.tokens else without_markup(texts)
