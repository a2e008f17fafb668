"""Airflow DAGs for the config that SKETCHLAKE_CONFIG names. docs/guides/airflow.md explains the setup.

This file does not import sketchlake, because Airflow has its own Python environment. It finds `spark-submit` and
`sketchlake` on the PATH.
"""

import os
import subprocess
import tomllib
import uuid
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.python import ShortCircuitOperator
from airflow.sdk import DAG, Asset, BaseHook, CronDataIntervalTimetable
from airflow.sdk.exceptions import AirflowSkipException

CONFIG_FILE = Path(os.environ["SKETCHLAKE_CONFIG"]).absolute()
JOBS = Path(os.environ.get("SKETCHLAKE_JOBS", Path(__file__).resolve().parent.parent / "jobs"))
CONNECTION = os.environ.get("SKETCHLAKE_SPARK_CONNECTION", "spark_default")

CONFIG = tomllib.loads(CONFIG_FILE.read_text("utf-8-sig"))
ZONE = CONFIG.get("timezone", "UTC")
DAILY_AT = timedelta(hours=2, minutes=30)  # in the config's time zone
DAILY = f"{DAILY_AT.seconds // 60 % 60} {DAILY_AT.seconds // 3600} * * *"
WEEKLY = "30 12 * * 0"
PUBLISHED = CONFIG.get("publish", {}).get("tables", [])

TABLES = {
    "sketch": ["segment_sketches"],
    "overlap": ["audience_overlap"],
    "recommend": ["recommendations", "popular_items"],
    "cluster": ["user_clusters", "cluster_profiles", "cluster_sketches"],
    "articles": ["article_pairs", "article_groups", "article_excerpts", "related_articles"],
    "places": ["places"],
    "merchants": [
        "merchants",
        *(
            f"merchant_{name}"
            for name in ("links", "pairs", "relations", "history", "comparison", "exclusive", "coverage")
        ),
    ],
}
SCRIPTS = {
    "sketch": "sketch_segments.py",
    "overlap": "audience_overlap.py",
    "recommend": "recommend_items.py",
    "cluster": "cluster_users.py",
    "articles": "similar_articles.py",
    "places": "index_places.py",
    "merchants": "match_merchants.py",
    "publish": "publish_tables.py",
    "maintain": "maintain_tables.py",
}
# The jobs of each daily DAG, and its description.
GROUPS = {
    "audiences": (
        ["sketch", "overlap", "recommend", "cluster"],
        "Sketches, and then overlap, recommendations and clusters",
    ),
    "articles": (["articles"], "Near-duplicates and related articles"),
    "merchants": (["merchants", "places"], "Merchants and places"),
}
CONFIGURED = [name for name in TABLES if ("events" if name == "sketch" else name) in CONFIG]
GROUP_OF = {name: group for group, (names, _) in GROUPS.items() for name in names}


def location(path: str) -> str:
    """Return a path of the config as a URI, so that two ways to write the same location compare as equal."""
    if path.startswith("file:"):
        path = unquote(urlsplit(path).path)
    return path.rstrip("/") if "://" in path else (CONFIG_FILE.parent / Path(path).expanduser()).resolve().as_uri()


def writer_of(table: str) -> str | None:
    """Return the job that writes a table. A table that TABLES does not list is recognised by the start of its name."""
    listed = (name for name, tables in TABLES.items() if table in tables)
    return next(listed, {"article": "articles", "merchant": "merchants"}.get(table.partition("_")[0]))


def paths_in(section: dict[str, Any]) -> Iterator[str]:
    """Yield the section's own path, and the paths of its sources and lookups."""
    for each in [section, *section.get("sources", {}).values(), *section.get("lookups", {}).values()]:
        if "path" in each:
            yield each["path"]


def writers_of_input(name: str) -> set[str]:
    """Return the other jobs whose tables this job reads as a source."""
    section = CONFIG.get("events" if GROUP_OF[name] == "audiences" else name, {})
    warehouse = location(CONFIG["warehouse"]) + "/"
    inside = [each.removeprefix(warehouse) for each in map(location, paths_in(section)) if each.startswith(warehouse)]
    writers = {writer_of(each.partition("/")[0]) for each in inside}
    return {each for each in CONFIGURED if each in writers and each != name}


def asset(table: str) -> Asset:
    return Asset(name=f"sketchlake.{table}", uri=f"{location(CONFIG['warehouse'])}/{table}")


def business_day(dag_run: Any, days_before: int = 0) -> date:
    """Return the day that had just ended when the run was due. A manual run may have no data interval."""
    due = dag_run.data_interval_end or dag_run.run_after
    return due.astimezone(ZoneInfo(ZONE)).date() - timedelta(days=1 + days_before)


def is_latest(dag_run: Any) -> bool:
    """Whether no later day is due yet. We do not use LatestOnlyOperator, because it lets every manual run through."""
    last_due = (datetime.now(ZoneInfo(ZONE)) - DAILY_AT).date()
    return business_day(dag_run) >= last_due - timedelta(days=1)


def skip_unless_latest(context: Any) -> None:
    """Check again in each task, because a user can clear one task of an old run long after `latest_only` succeeded."""
    if not is_latest(context["dag_run"]):
        raise AirflowSkipException("A later day is due, and this run's result must not replace that day's.")


class SketchlakeJob(SparkSubmitOperator):
    """Succeeds only if the job added its row to `runs`.

    On some clusters, the exit status of spark-submit can be wrong.
    """

    def execute(self, context: Any) -> None:
        # This raises if the connection is missing. The operator would then silently submit to YARN.
        BaseHook.get_connection(CONNECTION)
        run_id = f"airflow-{uuid.uuid4().hex}"
        # Arguments reach the driver under every master and deploy mode. Environment variables do not.
        self.application_args = [*(self.application_args or []), "--run-id", run_id]
        super().execute(context)
        subprocess.run(["sketchlake", "runs", "--id", run_id, "-c", str(CONFIG_FILE)], check=True)


def job(name: str, *arguments: str, task_id: str | None = None, **options: Any) -> SketchlakeJob:
    return SketchlakeJob(
        task_id=task_id or name,
        name=f"sketchlake {name}",
        application=str(JOBS / SCRIPTS[name]),
        application_args=["-c", str(CONFIG_FILE), *arguments],
        conn_id=CONNECTION,
        outlets=[asset(table) for table in TABLES.get(name, [])],
        durable=False,  # a retry runs the job again, which is always safe
        **options,
    )


def add_group(group: str, gate_id: str) -> dict[str, SketchlakeJob]:
    """Add the tasks of a group, and return them by job name.

    Only `sketch` on a log with times stores each day separately. Every other job keeps one current result, which an old
    run must not replace. So those jobs come after a gate that skips old runs.
    """
    gate = ShortCircuitOperator(task_id=gate_id, python_callable=is_latest, ignore_downstream_trigger_rules=False)
    events = CONFIG.get("events", {})
    day = "{{ business_day(dag_run) }}"
    tasks = {}
    for name in filter(CONFIGURED.__contains__, GROUPS[group][0]):
        if name == "sketch" and "time" in events:
            first = f"{{{{ business_day(dag_run, {events.get('late_days', 3)}) }}}}"
            # In a backfill, `sketch` must run even if a job whose table it reads was skipped.
            tasks[name] = job(name, "--from", first, "--to", day, trigger_rule="none_failed")
            tasks[name] >> gate
            continue
        # This includes `sketch` on a snapshot. A snapshot shows the present, so it must not be stored as a past day.
        tasks[name] = job(name, *(["--date", day] if group == "audiences" else []), pre_execute=skip_unless_latest)
        gate >> tasks[name]
        if name != "sketch" and "sketch" in tasks and "time" not in events:
            tasks["sketch"] >> tasks[name]
        if name != "sketch" and (published := [table for table in PUBLISHED if writer_of(table) == name]):
            tasks[name] >> job("publish", *published, task_id=f"publish_{name}")
    return tasks


def groups_by_dag() -> dict[str, list[str]]:
    """Return the groups of each DAG.

    A task can wait only for a task of the same DAG. So a group that reads another group's table joins that group's DAG.
    """
    home = {GROUP_OF[name]: GROUP_OF[name] for name in CONFIGURED}
    for name in CONFIGURED:
        for writer in sorted(writers_of_input(name)):
            moved = home[GROUP_OF[name]]
            target = home[GROUP_OF[writer]]
            home = {group: target if own == moved else own for group, own in home.items()}
    return {dag: [group for group, own in home.items() if own == dag] for dag in home.values()}


def new_dag(name: str, schedule: str, description: str) -> DAG:
    return DAG(
        f"sketchlake_{name}",
        description=description,
        schedule=CronDataIntervalTimetable(schedule, timezone=ZONE),
        start_date=datetime(2020, 1, 1, tzinfo=ZoneInfo(ZONE)),
        catchup=False,  # If `catchup_by_default` is on, Airflow would otherwise run every day since the start date.
        max_active_runs=1,
        default_args={"retries": int(os.environ.get("SKETCHLAKE_RETRIES", 2)), "retry_delay": timedelta(minutes=10)},
        user_defined_macros={"business_day": business_day},
        tags=["sketchlake"],
    )


def add_daily_dag(name: str, groups: list[str]) -> None:
    with new_dag(name, DAILY, ". ".join(GROUPS[group][1] for group in groups)):
        tasks = {}
        for group in groups:
            tasks |= add_group(group, "latest_only" if group == name else f"latest_only_{group}")
        for reader, task in tasks.items():
            task.set_upstream([tasks[writer] for writer in writers_of_input(reader)])


for dag_name, its_groups in groups_by_dag().items():
    add_daily_dag(dag_name, its_groups)

with new_dag("maintenance", WEEKLY, "Compacts and vacuums the tables"):
    job("maintain")
