"""The commands that find what is alike."""

import logging
from typing import Annotated

import typer

from sketchlake.cli.options import DEFAULT_CONFIG, ConfigFile, Json
from sketchlake.cli.output import show_found
from sketchlake.config_file import load_config
from sketchlake.days import DayRange
from sketchlake.errors import UserError


def clusters(config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """List the clusters, largest first."""
    from sketchlake.audiences.clusters import Clusters

    show_found(Clusters(load_config(config)).listed(), as_json, "There are none yet. Run `sketchlake cluster`.")


def overlaps(
    segment: Annotated[str, typer.Argument(help="Such as site:news.example.")],
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Show the segments that overlap with one, by Jaccard."""
    from sketchlake.audiences.questions import overlaps as stored_overlaps

    nothing = f"No overlap of {segment} is stored. `sketchlake segments` lists the segments."
    columns = ["segment", "users", "users_both", "jaccard", "containment", "lift", "exact"]
    loaded = load_config(config)
    show_found(found := stored_overlaps.overlaps(loaded.warehouse, segment), as_json, nothing, columns)
    if not found:
        from sketchlake.audiences.questions.queries import Audiences

        try:
            Audiences(loaded).count(segment, DayRange())  # it offers near spellings of a value that was never seen
        except UserError as error:
            logging.getLogger(__name__).info("%s", error)
