"""The commands that concern the whole warehouse."""

import logging
import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from sketchlake.cli import audiences, merchants, places, similarity
from sketchlake.cli.options import DEFAULT_CONFIG, AllowShrink, ConfigFile, Date, From, Json, To, load_for_job
from sketchlake.cli.output import show
from sketchlake.config import load_config
from sketchlake.days import DayRange
from sketchlake.errors import UserError

log = logging.getLogger(__name__)


def init(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Write a commented config to start from."""
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        with config.open("xb") as file:
            file.write((resources.files("sketchlake") / "template.toml").read_bytes())
    except OSError as error:
        raise UserError(f"Cannot write {config}: {error.strerror}. Name another file with -c.") from None
    log.info("Wrote %s. Fill in [events], then run `sketchlake check`.", config)


def check(config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Check the config against its inputs and the stored tables, without Spark."""
    from sketchlake.lake import Lake

    Lake(load_for_job(config)).check()
    show([{"config": str(config), "valid": True}], as_json)


def tables(config: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show each table's rows and age."""
    from sketchlake.tables.reader import describe_tables

    warehouse = load_config(config).warehouse
    rows = [vars(table) | ({} if as_json else {"age": _age(table.age_seconds)}) for table in describe_tables(warehouse)]
    show(rows, as_json, ["table", "rows", "bytes", "version", "updated", "age"])
    if not rows:
        log.info("There are no tables in %s yet. Run `sketchlake run`.", warehouse)


def _age(seconds: int) -> str:
    unit, length = next(
        unit for unit in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)) if max(seconds, 1) >= unit[1]
    )
    return f"{seconds // length} {unit}"


def run(
    config: ConfigFile = DEFAULT_CONFIG,
    date: Date = None,
    first: From = None,
    last: To = None,
    allow_shrink: AllowShrink = False,
    as_json: Json = False,
) -> None:
    """Run every job that the config has a section for, in one Spark session."""
    from sketchlake.lake import Lake

    loaded = load_for_job(config)
    if not (loaded.events or loaded.overlap or loaded.articles or loaded.places or loaded.merchants):
        raise UserError("The config has no section for a job. `sketchlake init` shows them.")
    Lake(loaded).check(DayRange.parse(date, first, last))
    if loaded.events:
        audiences.sketch(config, date, first, last, allow_shrink, as_json)
    if loaded.overlap:
        similarity.overlap(config, date, first, last, as_json)
    if loaded.recommend:
        similarity.recommend(config, date, first, last, as_json)
    if loaded.articles:
        similarity.articles(config, as_json=as_json)
    if loaded.places:
        places.places(config, as_json)
    if loaded.merchants:
        merchants.merchants(config, allow_shrink=allow_shrink, as_json=as_json)


def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo")) -> None:
    """Make sample data and a config, run every job, and show the results."""
    from sketchlake.demo import EXPRESSIONS, ONE_SHOP, write_demo

    config = write_demo(folder)
    run(config)
    print("\nThe largest segments:\n")
    audiences.segments(config=config, limit=8)
    print("\nSome audiences:\n")
    audiences.count(EXPRESSIONS, config)
    print("\nThe audiences that overlap with site:recipes.example:\n")
    similarity.overlaps("site:recipes.example", config)
    print("\nRecommended with the teapot:\n")
    similarity.recommendations("teapot", config)
    print("\nThe near-duplicates of the article weather-1, and its related articles:\n")
    similarity.duplicates("weather-1", config)
    print()
    similarity.related("weather-1", config)
    print("\nThe nearest cafés to two stops in Oslo and Moss:\n")
    places.nearby(["59.9139,10.7522", "59.4340,10.6577"], 500, config, limit=5, where="kind = 'café'")
    print("\nEach platform's share of the merchants, and two records that are one shop:\n")
    merchants.coverage(config)
    print()
    merchants.explain(*ONE_SHOP, config)
    example = ["sketchlake", "count", "-c", str(config), "site:travel.example AND NOT device:mobile"]
    print(f"\nTry your own:\n\n  {shlex.join(example)}")
