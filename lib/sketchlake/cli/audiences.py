"""The questions about audiences and clusters."""

import logging
from typing import Annotated

import typer

from sketchlake.audiences.periods import Per
from sketchlake.cli.charts import show_bars, show_cohorts, show_csv
from sketchlake.cli.options import (
    DEFAULT_CONFIG,
    EXAMPLE,
    ConfigFile,
    Date,
    Engine,
    From,
    Json,
    Limit,
    To,
    Who,
    load_for_job,
)
from sketchlake.cli.output import show, show_found
from sketchlake.config_file import load_config
from sketchlake.days import DayRange
from sketchlake.errors import UserError

log = logging.getLogger(__name__)

_TABLE_ROWS = 100

Expressions = Annotated[list[str], typer.Argument(metavar="EXPRESSION", help=EXAMPLE)]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")]


def count(
    expressions: Expressions,
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="DIMENSION", help="Print a row for each value. Give it twice for a cross table."),
    ] = None,
    per: Annotated[Per | None, typer.Option(help="Print a row for each period. Weeks start on Monday.")] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Read the log and count exactly. This runs on an engine.")
    ] = False,
    engine: Engine = "auto",
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Count the users of each expression, with a 95% interval."""
    days = DayRange.parse(date, first, last)
    if exact:
        from sketchlake.audiences.jobs.exact import count_exactly
        from sketchlake.engine.seam import EngineRequest

        rows = count_exactly(load_for_job(config), expressions, days, EngineRequest(engine), by or [], per)
    else:
        from sketchlake.audiences.questions.queries import Audiences

        audiences = Audiences(load_config(config))
        rows = [row for expression in expressions for row in audiences.count_rows(expression, days, by or [], per)]
    is_split = bool(by or per)
    hidden = {"warnings", *(["expression"] if is_split and len(expressions) == 1 else [])}
    columns = [name for name in (rows[0] if rows else []) if name not in hidden]
    if as_csv:
        show_csv(rows, columns)
    else:
        (show_bars if is_split else show)(rows, as_json, columns)
    if not rows:
        log.info("The audience has no users to show.")


def retention(
    expression: Annotated[str, typer.Argument(help=EXAMPLE)],
    config: ConfigFile = DEFAULT_CONFIG,
    returning: Annotated[
        str | None,
        typer.Option(metavar="EXPRESSION", help="What a user must do to count as returning. By default, EXPRESSION."),
    ] = None,
    per: Annotated[Per, typer.Option(help="The length of a period. Weeks start on Monday.")] = "week",
    date: Date = None,
    first: From = None,
    last: To = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Group users by the period in which they entered an audience, and show how many return in later periods."""
    from sketchlake.audiences.questions.queries import Audiences

    found = Audiences(load_config(config)).retention(expression, returning, per, DayRange.parse(date, first, last))
    rows = list(map(vars, found))
    if as_csv:
        show_csv(rows, list(rows[0]) if rows else [])
    else:
        show_cohorts(rows, as_json)
    if not rows:
        log.info("The audience has no users in any %s.", per)


def reach(
    expressions: Expressions,
    config: ConfigFile = DEFAULT_CONFIG,
    within: Annotated[str | None, typer.Option(metavar="EXPRESSION", help="Count only these users.")] = None,
    best: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Choose N audiences, each time the one that adds most users.")
    ] = None,
    date: Date = None,
    first: From = None,
    last: To = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Show how many new users each audience adds to the audiences before it."""
    from sketchlake.audiences.questions.queries import Audiences

    found = Audiences(load_config(config)).reach(expressions, within, best, DayRange.parse(date, first, last))
    rows = list(map(vars, found))
    if as_csv:
        show_csv(rows, list(rows[0]))
    else:
        show_bars(rows, as_json, list(rows[0]))


def overlaps(
    expression: Annotated[str, typer.Argument(help=EXAMPLE)],
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Compute them now, instead of reading the result of `overlap`.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="The most rows to show. By default all stored rows, or 50 if they are computed now."),
    ] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Show the segments that share users with an audience, ordered by Jaccard similarity."""
    from sketchlake.audiences.questions.queries import Audiences

    audiences = Audiences(load_config(config))
    days = DayRange.parse(date, first, last)
    found = audiences.overlaps(expression, days, limit, fresh)
    columns = ["segment", "users", "users_both", "jaccard", "containment", "lift", "exact"]
    if as_csv:
        show_csv(list(map(vars, found)), columns)
    elif fresh or days.is_dated:
        show_found(found, as_json, "No segment shares a user with it.", columns)
    else:
        nothing = f"No overlap of {expression} is stored. --fresh finds small ones too."
        show_found(found, as_json, nothing, columns)
        try:
            if not found:
                audiences.count(expression, days)  # For an unknown value, its error suggests similar ones.
        except UserError as error:
            log.info("%s", error)


def segments(
    pattern: Annotated[str | None, typer.Argument(help="Part of a name, or a glob such as 'site:news*'.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help=f"The most rows to show; 0 for all. By default {_TABLE_ROWS}, or all with --json."),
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
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """Show the segments that are most over-represented in an audience."""
    from sketchlake.audiences.questions.queries import Audiences

    found = Audiences(load_config(config)).profile(expression, DayRange.parse(date, first, last), limit)
    nothing = "No segment is over-represented in the audience, or it has too few users to tell."
    show_found(found, as_json, nothing, ["segment", "users", "share", "lift"])


def save(
    name: Annotated[str, typer.Argument(help="The name of the new segment.")],
    expression: Annotated[str | None, typer.Argument(help=EXAMPLE)] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    ids: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A file with one user id per line, or a table with the column `user`."),
    ] = None,
    who: Who = None,
) -> None:
    """Save an expression or a list of users, for use in expressions as segment:NAME."""
    from sketchlake.audiences.expression import RULES, Term
    from sketchlake.audiences.questions.queries import Audiences

    if expression is None and ids is None:
        raise UserError("Give an expression, or --ids with a file of users.")
    Audiences(load_config(config)).save(name, expression, who, ids)
    log.info("Saved. Use it in an expression as %s.", Term(RULES, name))


def saved(
    config: ConfigFile = DEFAULT_CONFIG,
    forget: Annotated[str | None, typer.Option(metavar="NAME", help="Delete this saved segment first.")] = None,
    who: Who = None,
    as_json: Json = False,
) -> None:
    """List the saved segments."""
    from sketchlake.audiences.questions.queries import Audiences

    audiences = Audiences(load_config(config))
    if forget:
        audiences.save(forget, None, who)
    show_found(audiences.saved.listed(), as_json, "There are none. `sketchlake save NAME EXPRESSION` adds one.")


def clusters(config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """List the clusters, largest first."""
    from sketchlake.audiences.clusters import Clusters

    show_found(Clusters(load_config(config)).listed(), as_json, "There are none yet. Run `sketchlake cluster`.")
