"""The questions about articles."""

import sys
from typing import Annotated

import typer

from sketchlake.cli.options import DEFAULT_CONFIG, ConfigFile, Json
from sketchlake.cli.output import show_found
from sketchlake.config_file import load_config
from sketchlake.errors import UserError

ArticleId = Annotated[str | None, typer.Argument(metavar="ID", help="The id of a stored article.", show_default=False)]
Text = Annotated[str | None, typer.Option(help="A new text, instead of ID. Use - to read standard input.")]

_SHOWN_PASSAGES = 3
_SHOWN_CHARACTERS = 60


def _given_text(article: str | None, text: str | None) -> str | None:
    from sketchlake.articles.questions.neighbours import check_one_of

    check_one_of(article, text)
    if text != "-":
        return text
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"Standard input is not UTF-8 ({error}). Convert it, for example with iconv.") from None


def _in_short(passages: list[str]) -> str:
    """Return a summary of the longest passages. A long passage is shown by its start and its end."""
    half = _SHOWN_CHARACTERS // 2
    longest = [" ".join(passage.split()) for passage in sorted(passages, key=len, reverse=True)[:_SHOWN_PASSAGES]]
    shown = [each if len(each) <= _SHOWN_CHARACTERS else f"{each[:half]} ... {each[-half:]}" for each in longest]
    return " | ".join(shown) + (f" | and {more} more" if (more := len(passages) - len(shown)) else "")


def related(
    article: ArticleId = None, text: Text = None, config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False
) -> None:
    """Show the articles that are related to an article or to a new text, best first."""
    from sketchlake.articles.questions import neighbours
    from sketchlake.articles.questions.queries import TextQueries

    text = _given_text(article, text)
    loaded = load_config(config)
    found = neighbours.related(loaded.warehouse, article or "") if text is None else TextQueries(loaded).related(text)
    show_found(found, as_json, "No article is related to it.")


def duplicates(
    article: ArticleId = None, text: Text = None, config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False
) -> None:
    """Show the near-duplicates of an article, or the stored articles that match a new text."""
    from sketchlake.articles.questions import neighbours
    from sketchlake.articles.questions.queries import TextQueries

    text = _given_text(article, text)
    loaded = load_config(config)
    if text is not None:
        matches = TextQueries(loaded).duplicates(text)
        rows = [vars(match) | ({} if as_json else {"passages": _in_short(match.passages)}) for match in matches]
        show_found(rows, as_json, "No stored article is a near-duplicate of the text, contains it or is part of it.")
        return
    found = [{"id": other} for other in neighbours.duplicates(loaded.warehouse, article or "")]
    is_known = found or neighbours.has_article(loaded.warehouse, article or "")
    nothing = f"The article {article!r} is in no group." if is_known else f"No article has the id {article!r}."
    show_found(found, as_json, nothing)
