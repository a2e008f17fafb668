"""The command that writes a first config."""

import logging
from importlib import resources
from typing import Annotated, Literal

import typer

from sketchlake.cli.options import DEFAULT_CONFIG, ConfigFile
from sketchlake.errors import UserError

log = logging.getLogger(__name__)


def init(
    config: ConfigFile = DEFAULT_CONFIG,
    source: Annotated[
        str | None, typer.Option("--from", metavar="PATH", help="Guess the config from this file or folder.")
    ] = None,
    format_: Annotated[str | None, typer.Option("--format", help="The input's format, if it is not detected.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The input's encoding, if it is not UTF-8.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="The order of day and month in dates such as 01/02/2026.")
    ] = None,
) -> None:
    """Write a commented config to start from."""
    if source:
        from sketchlake.first_config.guessing import guessed_config

        text = guessed_config(source, config.absolute().parent, {"format": format_, "encoding": encoding}, date_order)
        advice = "Read the guesses in its comments, then run `sketchlake run`."
    elif format_ or encoding or date_order:
        raise UserError("These options describe an input. Name it with --from.")
    else:
        text = (resources.files("sketchlake") / "template.toml").read_text("utf-8")
        advice = "Fill in the sections that you need, delete the others, then run `sketchlake check`."
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        with config.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UserError(f"Cannot write {config}: {error.strerror}. Name another file with -c.") from None
    log.info("Wrote %s. %s", config, advice)
