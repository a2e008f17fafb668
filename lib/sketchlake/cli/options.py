"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sketchlake.config import Config
from sketchlake.config_file import load_config

DEFAULT_CONFIG = Path("sketchlake.toml")
EXAMPLE = "An audience, such as 'site:news AND NOT segment:buyers'."

ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The config file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
Date = Annotated[str | None, typer.Option("--date", metavar="DAY", help="One day, as YYYY-MM-DD.")]
From = Annotated[str | None, typer.Option("--from", metavar="DAY", help="The first day, inclusive.")]
To = Annotated[str | None, typer.Option("--to", metavar="DAY", help="The last day, inclusive.")]
Limit = Annotated[int, typer.Option(min=1, help="The most rows to show.")]
Who = Annotated[str | None, typer.Option(metavar="NAME", help="Who makes this change. By default, your login name.")]
AllowShrink = Annotated[bool, typer.Option("--allow-shrink", help="Replace the result even if the input has shrunk.")]
Engine = Annotated[
    Literal["auto", "embedded", "spark"],
    typer.Option(help="`embedded` runs in this process and needs no Java. `auto` chooses, and prints its choice."),
]
RunId = Annotated[str | None, typer.Option(metavar="ID", help="The run's id in `runs`. By default, a random id.")]


def load_for_job(path: Path) -> Config:
    """Load the config. If it has wrong keys, also check its columns, so that one report has all the mistakes."""
    from sketchlake.lake import Lake

    return load_config(path, check_inputs=lambda config: Lake(config).check())
