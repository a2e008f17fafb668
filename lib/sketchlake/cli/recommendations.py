"""The question about recommendations."""

import logging
from typing import Annotated

import typer

from sketchlake.cli.options import DEFAULT_CONFIG, ConfigFile, Json
from sketchlake.cli.output import show_found
from sketchlake.config_file import load_config

log = logging.getLogger(__name__)


def recommendations(
    items: Annotated[list[str], typer.Argument(metavar="ITEM", help="One item, a basket, or a history, oldest first.")],
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Show what to recommend with an item, a basket or a history."""
    from sketchlake.recommendations.questions.lists import Recommender

    recommender = Recommender(load_config(config).warehouse, only=items)
    found = recommender.recommend(items)
    has_pairs = found and found[0].jaccard is not None
    columns = ["rank", "recommended", "score", *(["jaccard", "users_both"] if has_pairs else [])]
    show_found(found, as_json, "There is nothing to recommend.", columns)
    for warning in recommender.warnings(items):
        log.warning("%s", warning)
