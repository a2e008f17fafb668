"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sketchlake.config import Config
from sketchlake.config_file import load_config

DEFAULT_CONFIG = Path("sketchlake.toml")
EXAMPLE = "Such as 'site:news AND NOT segment:buyers'."

ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The config file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Date = Annotated[str | None, typer.Option("--date", metavar="DAY", help="One day, as YYYY-MM-DD.")]
From = Annotated[str | None, typer.Option("--from", metavar="DAY", help="The first day, inclusive.")]
To = Annotated[str | None, typer.Option("--to", metavar="DAY", help="The last day, inclusive.")]
Who = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides; by default the login name.")]
AllowShrink = Annotated[bool, typer.Option("--allow-shrink", help="Go on though the input has shrunk.")]
Engine = Annotated[
    Literal["auto", "embedded", "spark"],
    typer.Option(help="`auto` runs small inputs in this process, unless a Spark master or remote is given."),
]
RunId = Annotated[str | None, typer.Option(metavar="ID", help="Names the run in `runs`; by default a random id.")]


def load_for_job(path: Path) -> Config:
    """If keys are wrong, wrong columns are reported with them."""
    from sketchlake.lake import Lake

    return load_config(path, check_inputs=lambda config: Lake(config).check())
