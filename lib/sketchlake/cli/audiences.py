"""The commands over events."""

import logging
from typing import Annotated

import typer

from sketchlake.cli.options import DEFAULT_CONFIG, EXAMPLE, ConfigFile, Date, Engine, From, Json, To, Who, load_for_job
from sketchlake.cli.output import show, show_found
from sketchlake.config_file import load_config
from sketchlake.days import DayRange

log = logging.getLogger(__name__)

_TABLE_ROWS = 100


def count(
    expressions: Annotated[list[str], typer.Argument(metavar="EXPRESSION...", help=EXAMPLE)],
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    exact: Annotated[bool, typer.Option("--exact", help="Count the log itself, as a job.")] = False,
    engine: Engine = "auto",
    as_json: Json = False,
) -> None:
    """Count the users of each expression, with a 95% interval."""
    days = DayRange.parse(date, first, last)
    if exact:
        from sketchlake.audiences.jobs.exact import count_exactly
        from sketchlake.engine.seam import EngineRequest

        counts = count_exactly(load_for_job(config), expressions, days, EngineRequest(engine))
    else:
        from sketchlake.audiences.questions.queries import Audiences

        audiences = Audiences(load_config(config))
        counts = [audiences.count(expression, days) for expression in expressions]
    show([vars(counted) for counted in counts], as_json, ["expression", "users", "low", "high", "exact"])


def segments(
    pattern: Annotated[str | None, typer.Argument(help="Part of a name, or a glob such as 'site:news*'.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help=f"The most to list; 0 for all. By default {_TABLE_ROWS}, or all with --json."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the segments and their sizes, largest first."""
    from sketchlake.audiences.questions.queries import Audiences

    most = _TABLE_ROWS if limit is None and not as_json else limit or None
    found = Audiences(load_config(config)).segments(pattern, DayRange.parse(date, first, last), most and most + 1)
    show([vars(segment) for segment in found[:most]], as_json, ["segment", "users", "low", "high", "exact", "events"])
    if not found:
        log.info("No segment matches %r.", pattern)
    elif most and len(found) > most:
        log.info("These are the largest %d. Give a pattern, or --limit 0 for all.", most)


def profile(
    expression: Annotated[
        str, typer.Argument(help=f"{EXAMPLE} `all` gives the whole site's largest segments.")
    ] = "all",
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    as_json: Json = False,
) -> None:
    """Show the segments that are most over-represented in an audience."""
    from sketchlake.audiences.questions.queries import Audiences

    found = Audiences(load_config(config)).profile(expression, DayRange.parse(date, first, last), limit)
    show_found(found, as_json, "The audience has too few users to describe.", ["segment", "users", "share", "lift"])


def save(
    name: str,
    expression: Annotated[str, typer.Argument(help=EXAMPLE)],
    config: ConfigFile = DEFAULT_CONFIG,
    who: Who = None,
) -> None:
    """Save an expression, for use in others as segment:NAME."""
    from sketchlake.audiences.questions.queries import Audiences

    Audiences(load_config(config)).save(name, expression, who)


def saved(
    config: ConfigFile = DEFAULT_CONFIG,
    forget: Annotated[str | None, typer.Option(metavar="NAME", help="Forget this one first.")] = None,
    who: Who = None,
    as_json: Json = False,
) -> None:
    """List the saved segments."""
    from sketchlake.audiences.questions.queries import Audiences

    audiences = Audiences(load_config(config))
    if forget:
        audiences.save(forget, None, who)
    show_found(audiences.saved.listed(), as_json, "There are none. `sketchlake save NAME EXPRESSION` adds one.")
