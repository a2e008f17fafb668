"""The commands that run jobs."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sketchlake.cli.options import (
    DEFAULT_CONFIG,
    EXAMPLE,
    AllowShrink,
    ConfigFile,
    Date,
    Engine,
    From,
    Json,
    RunId,
    To,
    load_for_job,
)
from sketchlake.cli.output import show, show_found

if TYPE_CHECKING:
    from sketchlake.warehouse.run import RunOptions


def _options(engine: Engine, run_id: RunId, allow_shrink: bool) -> "RunOptions":
    from sketchlake.engine.seam import EngineRequest
    from sketchlake.warehouse.run import RunOptions

    return RunOptions(EngineRequest(engine), run_id, allow_shrink)


def _run(
    name: str, config: Path, engine: Engine, run_id: RunId, allow_shrink: bool = False, **arguments: Any
) -> dict[str, Any]:
    from sketchlake.jobs import run_job

    return run_job(load_for_job(config), name, _options(engine, run_id, allow_shrink), **arguments)


def _show_counts(name: str, counts: dict[str, Any], as_json: bool) -> None:
    if name == "publish":
        show([{"table": table, "rows": rows} for table, rows in counts.items()], as_json)
    else:
        show([{"job": name, **counts}], as_json)


def sketch(
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    allow_shrink: AllowShrink = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Delete all stored days first, even days that the log no longer has.")
    ] = False,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Turn the log into daily sketches of every segment."""
    counts = _run(
        "sketch", config, engine, run_id, allow_shrink, date=date, from_day=first, to_day=last, rebuild=rebuild
    )
    _show_counts("sketch", counts, as_json)


def export(
    expression: Annotated[str, typer.Argument(help=EXAMPLE)],
    out: Annotated[str, typer.Option(metavar="PATH", help="A .csv or .parquet file. Other paths become Delta tables.")],
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Read the log, and write the exact members of an audience."""
    counts = _run(
        "export", config, engine, run_id, expression=expression, out=out, date=date, from_day=first, to_day=last
    )
    show([{"expression": expression, "users": counts["users"], "out": out}], as_json)


def lookalike(
    expression: Annotated[str, typer.Argument(help=EXAMPLE)],
    users: Annotated[int, typer.Option(metavar="N", help="How many users to find.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="A .csv or .parquet file. Other paths become Delta tables.")],
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Read the log, and write the users outside an audience who are most similar to it."""
    days: dict[str, Any] = {"date": date, "from_day": first, "to_day": last}
    counts = _run("lookalike", config, engine, run_id, expression=expression, users=users, out=out, **days)
    show([{"expression": expression, **counts, "out": out}], as_json, ["expression", "members", "users", "lift", "out"])
    if not as_json:
        print("\nThe segments that drive the score:\n")
        show_found(counts["drivers"], as_json, "No segment sets the audience apart.")


def _over_days(name: str, description: str) -> Callable[..., None]:
    """Return the command of a job whose only options are the common ones and a range of days."""

    def command(
        config: ConfigFile = DEFAULT_CONFIG,
        date: Date = None,
        first: From = None,
        last: To = None,
        allow_shrink: AllowShrink = False,
        engine: Engine = "auto",
        run_id: RunId = None,
        as_json: Json = False,
    ) -> None:
        counts = _run(name, config, engine, run_id, allow_shrink, date=date, from_day=first, to_day=last)
        _show_counts(name, counts, as_json)

    command.__name__ = name
    command.__doc__ = description
    return command


overlap = _over_days("overlap", "Find the pairs of segments that share users, from the stored sketches.")
cluster = _over_days("cluster", "Group the users by what they visited. Each group is then a segment, cluster:N.")


def recommend(
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    evaluate: Annotated[
        bool, typer.Option("--evaluate", help="Write nothing. Test on the last day, and compare with popular items.")
    ] = False,
    allow_shrink: AllowShrink = False,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Find the items to recommend with each item, from what users view or buy next."""
    days = {"date": date, "from_day": first, "to_day": last}
    _show_counts(
        "recommend", _run("recommend", config, engine, run_id, allow_shrink, evaluate=evaluate, **days), as_json
    )


def articles(
    config: ConfigFile = DEFAULT_CONFIG,
    full: Annotated[bool, typer.Option("--full", help="Process all articles, not only the changed ones.")] = False,
    allow_shrink: AllowShrink = False,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Find near-duplicate articles, their groups, and related articles."""
    _show_counts("articles", _run("articles", config, engine, run_id, allow_shrink, full=full), as_json)


def dedupe(
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A .parquet, .csv or .jsonl file. Other paths become Delta tables.")
    ],
    config: ConfigFile = DEFAULT_CONFIG,
    allow_shrink: AllowShrink = False,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Write a copy of the articles, with all their columns but without the duplicates."""
    _show_counts("dedupe", _run("dedupe", config, engine, run_id, allow_shrink, out=out) | {"out": out}, as_json)


def places(
    config: ConfigFile = DEFAULT_CONFIG,
    allow_shrink: AllowShrink = False,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Store the places in geohash order, so that `nearby` can search them fast."""
    _show_counts("places", _run("places", config, engine, run_id, allow_shrink), as_json)


def _column(what: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="COLUMN", help=f"The column of {what}, if it is not detected.")


def nearby_join(
    stops: Annotated[str, typer.Option(metavar="PATH", help="A file, folder or Delta table of points.")],
    radius: Annotated[float, typer.Option(metavar="METRES", help="The largest distance to a place.")],
    config: ConfigFile = DEFAULT_CONFIG,
    along: Annotated[bool, typer.Option("--along", help="Measure from the lines between a trip's stops.")] = False,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Keep only each trip's nearest places.")] = None,
    trip: Annotated[str | None, _column("each stop's trip")] = None,
    stop_id: Annotated[str | None, _column("each stop's id")] = None,
    lat: Annotated[str | None, _column("latitudes")] = None,
    lon: Annotated[str | None, _column("longitudes")] = None,
    datum: Annotated[str | None, typer.Option(help="The datum of the stops: wgs84, gcj02 or bd09.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The encoding of the stops, if it is not UTF-8.")] = None,
    file_format: Annotated[
        str | None, typer.Option("--format", help="The format of the stops, if not detected.")
    ] = None,
    allow_shrink: AllowShrink = False,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Find the places near each stop of many trips, or near each point of any table."""
    columns = {"trip": trip, "stop_id": stop_id, "lat": lat, "lon": lon}
    reading = {"datum": datum, "encoding": encoding, "format": file_format}
    search = {"stops": stops, "radius": radius, "along": along, "limit": limit}
    counts = _run("nearby-join", config, engine, run_id, allow_shrink, **search, **columns, **reading)
    _show_counts("nearby-join", counts, as_json)


def merchants(
    config: ConfigFile = DEFAULT_CONFIG,
    full: Annotated[bool, typer.Option("--full", help="Count the frequencies again, and score all pairs.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Write nothing. Show the number of pairs, and the largest blocks.")
    ] = False,
    rescore: Annotated[bool, typer.Option("--rescore", help="Score all pairs, with the stored frequencies.")] = False,
    allow_shrink: AllowShrink = False,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Find the records that describe the same shop, within and across sources, and give each shop a stable id."""
    counts = _run("merchants", config, engine, run_id, allow_shrink, full=full, dry_run=dry_run, rescore=rescore)
    if not dry_run:
        return _show_counts("merchants", counts, as_json)
    show(counts["routes"], as_json)
    if counts["largest_blocks"] and not as_json:
        print("\nThe largest blocks, each with one of its records:\n")
    return show(counts["largest_blocks"], as_json)


def publish(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="TABLE", help="By default, the `tables` in the config.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Copy result tables to a database, and replace them there in one step."""
    _show_counts("publish", _run("publish", config, engine, run_id, tables=names or []), as_json)


def maintain(
    config: ConfigFile = DEFAULT_CONFIG,
    keep_days: Annotated[int, typer.Option(help="For how many days old table versions stay readable.")] = 7,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Compact the tables, and delete the files that no reader and no run needs."""
    counts = _run("maintain", config, engine, run_id, keep_days=keep_days)
    show_found(counts["tables"], as_json, "There are no tables yet.")


def erase(
    ids: Annotated[str, typer.Option(metavar="FILE", help="One user id per line, or a table with the column `user`.")],
    config: ConfigFile = DEFAULT_CONFIG,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Remove users from the warehouse permanently, and keep them out of later runs."""
    counts = _run("erase", config, engine, run_id, ids=ids)
    if as_json:
        return _show_counts("erase", counts, as_json)
    rewritten = {
        name.removeprefix("files of "): files for name, files in counts.items() if name.startswith("files of ")
    }
    return show([{"table": name, "files rewritten": files} for name, files in rewritten.items()], as_json)


def register(
    schema: Annotated[str, typer.Option(metavar="NAME", help="The schema, or CATALOG.SCHEMA. A new one is created.")],
    config: ConfigFile = DEFAULT_CONFIG,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Add the warehouse's tables to Spark's catalog."""
    _show_counts("register", _run("register", config, engine, run_id, schema=schema), as_json)


def run(
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    allow_shrink: AllowShrink = False,
    engine: Engine = "auto",
    run_id: RunId = None,
    as_json: Json = False,
) -> None:
    """Run every job that has a section in the config. A job that reads another job's table runs after it."""
    from sketchlake.jobs import run_all

    for name, counts in run_all(load_for_job(config), _options(engine, run_id, allow_shrink), date, first, last):
        _show_counts(name, counts, as_json)
