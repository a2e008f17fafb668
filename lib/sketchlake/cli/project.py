"""The commands that concern the whole warehouse."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from sketchlake.cli import articles, audiences, jobs, merchants, places, recommendations
from sketchlake.cli.options import DEFAULT_CONFIG, ConfigFile, Json, Limit, load_for_job
from sketchlake.cli.output import show, show_found
from sketchlake.config_file import load_config
from sketchlake.errors import UserError

log = logging.getLogger(__name__)


def check(config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Check the config against its inputs and the stored tables, without starting Spark."""
    from sketchlake.lake import Lake

    Lake(load_for_job(config)).check()
    show([{"config": str(config), "valid": True}], as_json)


def tables(config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show the size and the age of each table."""
    from sketchlake.operations.listing import describe_tables

    warehouse = load_config(config).warehouse
    rows = [vars(table) | ({} if as_json else {"age": _age(table.age_seconds)}) for table in describe_tables(warehouse)]
    show(rows, as_json, ["table", "rows", "bytes", "version", "updated", "age"])
    if not rows:
        log.info("There are no tables in %s yet. Run `sketchlake run`.", warehouse)


def _age(seconds: int) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"


def runs(
    config: ConfigFile = DEFAULT_CONFIG,
    run_id: Annotated[
        str | None, typer.Option("--id", help="Show only this run. It is an error if the run has not finished.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Show the failed runs instead.")] = False,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """Show the finished runs, or the failed ones, newest first."""
    from sketchlake.warehouse.runs import failed_runs, finished_runs

    loaded = load_config(config)
    finished = [run for run in finished_runs(loaded.warehouse) if run_id in (None, run["run_id"])]
    failures = [run for run in failed_runs(loaded.warehouse) if run_id in (None, run["run_id"])]
    if failed:
        return show_found(failures[:limit], as_json, "No run has failed.", ["job", "failed_at", "run_id", "message"])
    last_success = {run["job"]: run["finished_at"] for run in reversed(finished)}
    unresolved = [run for run in failures if run["failed_at"] > last_success.get(run["job"], run["started_at"])]
    if run_id and unresolved:
        raise UserError(f"The run {run_id} has failed: {unresolved[0]['message']}")
    if run_id and not finished:
        raise UserError(f"No run with the id {run_id} has finished. Look at its log, and run it again.")
    columns = ["job", "finished_at", "seconds", "engine", "from_day", "to_day", "run_id"]
    show_found(finished[:limit], as_json, "No run has finished yet.", columns)
    if names := sorted({run["job"] for run in unresolved} - {"run"}):
        log.warning(
            "The latest run of %s failed. See why with: %s", ", ".join(names), loaded.command("runs", "--failed")
        )
    return None


def serve(
    config: ConfigFile = DEFAULT_CONFIG,
    host: Annotated[
        str, typer.Option(help="The address to listen on. All but loopback need SKETCHLAKE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port. 0 chooses a free port.")] = 8750,
) -> None:
    """Serve a web page and a JSON API over the tables."""
    from sketchlake.web import server

    server.serve(load_config(config), host, port)


def demo(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")] = Path("demo")) -> None:
    """Make sample data and a config, run every job, and show the results."""
    from sketchlake.demo import EXPRESSIONS, ONE_SHOP, compiling_ahead, write_demo

    config = write_demo(folder)
    log.info("Wrote sample data to %s. After installing, the first run also compiles for about half a minute.", folder)
    with compiling_ahead(config):
        jobs.run(config)
    print("\nThe largest segments:\n")
    audiences.segments(config=config, limit=8)
    print("\nSome audiences:\n")
    audiences.count(EXPRESSIONS, config)
    print("\nThe audiences that overlap with site:recipes.example:\n")
    audiences.overlaps("site:recipes.example", config)
    print("\nThe clusters that were found:\n")
    audiences.clusters(config)
    print("\nRecommended with the teapot:\n")
    recommendations.recommendations(["teapot"], config)
    print("\nThe near-duplicates of the article weather-1, and its related articles:\n")
    articles.duplicates("weather-1", config=config)
    print()
    articles.related("weather-1", config=config)
    print("\nThe nearest cafés to two stops in Oslo and Moss:\n")
    places.nearby(["59.9139,10.7522", "59.4340,10.6577"], 500, config, limit=5, where="kind = 'café'")
    print("\nEach platform's share of the merchants, and two records that are one shop:\n")
    merchants.coverage(config)
    print()
    merchants.explain(*ONE_SHOP, config)
    example = ["sketchlake", "count", "-c", str(config), "site:travel.example AND NOT device:mobile"]
    print(f"\nTry your own:\n\n  {shlex.join(example)}")
    print(f"\nOr open the page:\n\n  {shlex.join(['sketchlake', 'serve', '-c', str(config)])}")
