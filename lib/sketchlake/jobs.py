"""Starts a job, given its name and the options of its command.

The command line and `Lake.run` both start jobs through this module. The code of a job is imported only when the job
runs, because some imports take seconds.
"""

import datetime
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

from sketchlake.config import ClusterConfig, Config, OverlapConfig, RecommendConfig
from sketchlake.days import Day, DayRange
from sketchlake.errors import UserError, suggestion
from sketchlake.operations.order import jobs_in_order
from sketchlake.warehouse.run import Run, RunOptions, running

Counts = dict[str, Any]
Location = str | PathLike[str]

_DATED = ("sketch", "overlap", "recommend", "cluster")
PYTHON_NAMES = {"from": "from_day", "to": "to_day"}  # `from` is a keyword in Python, so these options have other names
_FLAGS = {name: flag for flag, name in PYTHON_NAMES.items()}
_POSITIONAL = ("expression", "tables")


def _sketch(run: Run, date: Day = None, from_day: Day = None, to_day: Day = None, rebuild: bool = False) -> Counts:
    from sketchlake.audiences.jobs.sketch import sketch

    return sketch(run, DayRange.parse(date, from_day, to_day), rebuild)


def _export(
    run: Run, expression: str, out: Location, date: Day = None, from_day: Day = None, to_day: Day = None
) -> Counts:
    from sketchlake.audiences.jobs.export import export

    return export(run, expression, fspath(out), DayRange.parse(date, from_day, to_day))


def _lookalike(
    run: Run, expression: str, users: int, out: Location, date: Day = None, from_day: Day = None, to_day: Day = None
) -> Counts:
    from sketchlake.audiences.jobs.lookalike import lookalike

    return lookalike(run, expression, users, fspath(out), DayRange.parse(date, from_day, to_day))


def _window(
    section: OverlapConfig | RecommendConfig | ClusterConfig | None, date: Day, first: Day, last: Day
) -> DayRange:
    days = DayRange.parse(date, first, last)
    return days.window(section.window_days if section else None) if date else days


def _overlap(run: Run, date: Day = None, from_day: Day = None, to_day: Day = None) -> Counts:
    from sketchlake.audiences.jobs.overlap import overlap

    return overlap(run, _window(run.config.overlap, date, from_day, to_day))


def _recommend(run: Run, date: Day = None, from_day: Day = None, to_day: Day = None, evaluate: bool = False) -> Counts:
    from sketchlake.recommendations.jobs import recommend

    days = _window(run.config.recommend, date, from_day, to_day)
    return recommend.evaluate(run, days) if evaluate else recommend.recommend(run, days)


def _cluster(run: Run, date: Day = None, from_day: Day = None, to_day: Day = None) -> Counts:
    from sketchlake.audiences.jobs.cluster import cluster

    return cluster(run, _window(run.config.cluster, date, from_day, to_day))


def _articles(run: Run, full: bool = False) -> Counts:
    from sketchlake.articles.jobs.articles import articles

    return articles(run, full)


def _dedupe(run: Run, out: Location) -> Counts:
    from sketchlake.articles.jobs.cleaned_corpus import CleanedCorpus
    from sketchlake.articles.jobs.dedupe import dedupe

    corpus = CleanedCorpus(run.config, fspath(out))
    run_job(run.config, "articles", run.options)
    return dedupe(run, corpus)


def _places(run: Run) -> Counts:
    from sketchlake.places.jobs.places import places

    return places(run)


def _nearby_join(
    run: Run,
    stops: object,  # a path or a frame
    radius: float,
    along: bool = False,
    limit: int | None = None,
    trip: str | None = None,
    stop_id: str | None = None,
    lat: str | None = None,
    lon: str | None = None,
    datum: str | None = None,
    encoding: str | None = None,
    format: str | None = None,
) -> Counts:
    from sketchlake.places.jobs.join import nearby_join
    from sketchlake.places.stop_files import open_stops

    opened = open_stops(
        fspath(stops) if isinstance(stops, PathLike) else stops,
        trip,
        stop_id,
        lat=lat,
        lon=lon,
        datum=datum,
        encoding=encoding,
        format=format,
    )
    return nearby_join(run, *opened, radius, along, limit)


def _merchants(run: Run, full: bool = False, dry_run: bool = False, rescore: bool = False) -> Counts:
    from sketchlake.merchants.jobs.merchants import Options, merchants

    return merchants(run, Options(full, dry_run, rescore))


def _publish(run: Run, tables: Sequence[str] = ()) -> Counts:
    from sketchlake.operations.publish import publish

    return publish(run, [tables] if isinstance(tables, str) else tables)


def _maintain(run: Run, keep_days: int = 7) -> Counts:
    from sketchlake.operations.maintain import maintain

    return maintain(run, keep_days)


def _erase(run: Run, ids: Location) -> Counts:
    from sketchlake.audiences.jobs.erase import erase

    return erase(run, fspath(ids))


def _register(run: Run, schema: str) -> Counts:
    from sketchlake.operations.register import register

    return register(run, schema)


JOBS: dict[str, Callable[..., Counts]] = {
    "sketch": _sketch,
    "export": _export,
    "lookalike": _lookalike,
    "overlap": _overlap,
    "recommend": _recommend,
    "cluster": _cluster,
    "articles": _articles,
    "dedupe": _dedupe,
    "places": _places,
    "nearby-join": _nearby_join,
    "merchants": _merchants,
    "publish": _publish,
    "maintain": _maintain,
    "erase": _erase,
    "register": _register,
}


def run_job(config: Config, name: str, options: RunOptions, **arguments: Any) -> Counts:
    if name not in JOBS:
        raise UserError(f"There is no job {name!r}. {suggestion(name, [*JOBS, 'run'])}")
    check_options(name, JOBS[name], arguments)
    with running(config, name, replace(options, arguments=_as_command(name, arguments))) as run:
        return JOBS[name](run, **arguments)


def run_all(
    config: Config, options: RunOptions, date: Day = None, from_day: Day = None, to_day: Day = None
) -> Iterator[tuple[str, Counts]]:
    """Run every job that has a section in the config. Yield each job's name and counts when it ends."""
    from sketchlake.checks import check_config

    days = DayRange.parse(date, from_day, to_day)
    if not (names := jobs_in_order(config)):
        raise UserError("The config has no section for a job. `sketchlake init -c new.toml` shows them.")
    with running(config, "run", options):  # This records a failure that happens before the first job starts.
        check_config(config, days)
    for name in names + ["publish"] * bool(config.publish and config.publish.tables):
        own = options
        if name == "sketch" and config.events and config.events.time and not days.is_dated:
            # Stored days of a log with times may lose users only if the user names those days.
            own = replace(options, allow_shrink=False)
        dates = {"date": date, "from_day": from_day, "to_day": to_day} if name in _DATED else {}
        yield name, run_job(config, name, own, **dates)


def check_options(name: str, job: Callable[..., object], arguments: Mapping[str, Any]) -> None:
    parameters = [
        each for each in inspect.signature(job).parameters.values() if each.name not in ("run", "config", "options")
    ]
    known = [parameter.name for parameter in parameters]
    for unknown in arguments.keys() - known:
        raise UserError(f"The job {name} has no option {unknown!r}. {suggestion(unknown, known)}")
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in arguments:
            raise UserError(f"The job {name} needs the option {parameter.name!r}. Give it.")


def _as_command(name: str, arguments: Mapping[str, Any]) -> list[object]:
    words: list[object] = [name]
    for key, value in arguments.items():
        flag = "--" + _FLAGS.get(key, key).replace("_", "-")
        if key in _POSITIONAL:
            words += [value] if isinstance(value, str) else value
        elif value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [flag, value if isinstance(value, str | int | float | datetime.date | PathLike) else "PATH"]
    return words
