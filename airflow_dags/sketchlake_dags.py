"""A DAG for each part of the config that SKETCHLAKE_CONFIG names. docs/airflow.md says how to set them up.

This file imports only Airflow, which has its own environment. `spark-submit` and `sketchlake` come from the PATH.
"""

import os
import subprocess
import tomllib
import uuid
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.latest_only import LatestOnlyOperator
from airflow.sdk import DAG, Asset, BaseHook, CronDataIntervalTimetable

CONFIG_FILE = Path(os.environ["SKETCHLAKE_CONFIG"]).absolute()
JOBS = Path(os.environ.get("SKETCHLAKE_JOBS", Path(__file__).resolve().parent.parent / "jobs"))
CONNECTION = os.environ.get("SKETCHLAKE_SPARK_CONNECTION", "spark_default")

CONFIG = tomllib.loads(CONFIG_FILE.read_text("utf-8-sig"))
ZONE = CONFIG.get("timezone", "UTC")
DAILY, WEEKLY = "30 2 * * *", "30 12 * * 0"  # in that zone
PUBLISHED = CONFIG.get("publish", {}).get("tables", [])

TABLES = {
    "sketch": ["segment_sketches"],
    "overlap": ["audience_overlap"],
    "recommend": ["recommendations"],
    "cluster": ["user_clusters", "cluster_profiles", "cluster_sketches"],
    "articles": ["article_pairs", "article_groups", "related_articles"],
    "places": ["places"],
    "merchants": [
        "merchants",
        *(f"merchant_{name}" for name in ("links", "pairs", "history", "comparison", "exclusive", "coverage")),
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


def asset(table: str) -> Asset:
    warehouse = CONFIG["warehouse"]
    root = warehouse.rstrip("/") if "://" in warehouse else (CONFIG_FILE.parent / warehouse).resolve().as_uri()
    return Asset(name=f"sketchlake.{table}", uri=f"{root}/{table}")


def business_day(dag_run: Any, days_before: int = 0) -> date:
    """The day that had just ended when the run was due. A run that was started by hand may have no interval."""
    due = dag_run.data_interval_end or dag_run.run_after
    return due.astimezone(ZoneInfo(ZONE)).date() - timedelta(days=1 + days_before)


class SketchlakeJob(SparkSubmitOperator):
    """It succeeds only if the job has left its row in `runs`: on some clusters, spark-submit's status can be wrong."""

    def execute(self, context: Any) -> None:
        BaseHook.get_connection(CONNECTION)  # without one, the operator would quietly submit to YARN
        run_id = f"airflow-{uuid.uuid4().hex}"
        self.env_vars = {**(self.env_vars or {}), "SKETCHLAKE_RUN_ID": run_id}
        super().execute(context)
        subprocess.run(["sketchlake", "runs", "--id", run_id, "-c", str(CONFIG_FILE)], check=True)


def job(name: str, *arguments: str, task_id: str | None = None) -> SketchlakeJob:
    return SketchlakeJob(
        task_id=task_id or name,
        name=f"sketchlake {name}",
        application=str(JOBS / SCRIPTS[name]),
        application_args=["-c", str(CONFIG_FILE), *arguments],
        conn_id=CONNECTION,
        outlets=[asset(table) for table in TABLES.get(name, [])],
        durable=False,  # a retry runs the job again, which is always safe
    )


def current_results(names: list[str], *arguments: str) -> LatestOnlyOperator:
    """Jobs that hold one current result, which a backfill must not replace with an old one."""
    gate = LatestOnlyOperator(task_id="latest_only")
    for name in filter(CONFIG.__contains__, names):
        task = gate >> job(name, *arguments)
        if published := [table for table in TABLES[name] if table in PUBLISHED]:
            task >> job("publish", *published, task_id=f"publish_{name}")
    return gate


def new_dag(name: str, schedule: str, description: str) -> DAG:
    return DAG(
        f"sketchlake_{name}",
        description=description,
        schedule=CronDataIntervalTimetable(schedule, timezone=ZONE),
        start_date=datetime(2020, 1, 1, tzinfo=ZoneInfo(ZONE)),
        max_active_runs=1,
        default_args={"retries": int(os.environ.get("SKETCHLAKE_RETRIES", 2)), "retry_delay": timedelta(minutes=10)},
        user_defined_macros={"business_day": business_day},
        tags=["sketchlake"],
    )


if events := CONFIG.get("events"):
    with new_dag("audiences", DAILY, "Sketches, and then overlap, recommendations and clusters") as audiences:
        day, late_days = "{{ business_day(dag_run) }}", events.get("late_days", 3) if "time" in events else 0
        sketch = job("sketch", "--from", f"{{{{ business_day(dag_run, {late_days}) }}}}", "--to", day)
        gate = current_results(["overlap", "recommend", "cluster"], "--date", day)
        if "time" in events:
            sketch >> gate
        else:  # a snapshot shows only the present, so it must not be stored as a past day either
            sketch.set_downstream(gate.downstream_list)
            gate >> sketch

if "articles" in CONFIG:
    with new_dag("articles", DAILY, "Near-duplicates and related articles") as articles:
        current_results(["articles"])

if "merchants" in CONFIG or "places" in CONFIG:
    with new_dag("merchants", DAILY, "Merchants and places") as merchants:
        current_results(["merchants", "places"])

with new_dag("maintenance", WEEKLY, "Compacts and vacuums the tables") as maintenance:
    job("maintain")
