"""The DAGs in real Airflow, through real spark-submit."""

import json
import re
import subprocess
from pathlib import Path

from servers import ROOT, environment, free_port, program

LOADING = """
import json, os, pendulum
from airflow.dag_processing.dagbag import DagBag

def load():
    bag = DagBag(os.environ["AIRFLOW__CORE__DAGS_FOLDER"])
    assert not bag.import_errors, bag.import_errors
    return {name.removeprefix("sketchlake_"): dag for name, dag in bag.dags.items()}

def states(dag, **options):
    return {each.task_id: each.state for each in dag.test(**options).get_task_instances()}

def upstream(dags):
    return {name: {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks} for name, dag in dags.items()}

dags = load()
found = {}
"""
RUNS = """
found["upstream"] = upstream(dags)
found["outlets"] = [each.name for each in dags["audiences"].get_task("overlap").outlets]
found["catchup"] = [dag.catchup for dag in dags.values()]
old = pendulum.datetime(2026, 3, 3, 2, 30, tz="Asia/Tokyo")
found["old"] = states(dags["audiences"], logical_date=old)

os.environ["PATH"] = os.environ["LIAR"] + os.pathsep + os.environ["PATH"]
os.environ["AIRFLOW_CONN_SPARK_DEFAULT"] = os.environ["KUBERNETES"]
found["cleared"] = states(dags["audiences"], logical_date=old.add(days=1), mark_success_pattern="sketch|latest_only")
found["lied_to"] = states(dags["audiences"], logical_date=pendulum.now(), mark_success_pattern="sketch")
"""
SHAPES = """
for name, path in json.loads(os.environ["CONFIGS"]).items():
    os.environ["SKETCHLAKE_CONFIG"] = path
    found[name] = upstream(load())
"""


def in_airflow(project, script, migrates=False, **more):
    airflow = Path(program("airflow"))
    variables = environment(
        AIRFLOW_HOME=str(project.folder.parent / "airflow"),
        AIRFLOW__CORE__DAGS_FOLDER=str(ROOT / "airflow_dags"),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT="true",
        AIRFLOW_CONN_SPARK_DEFAULT=json.dumps({"conn_type": "spark", "host": "local[2]"}),
        SKETCHLAKE_CONFIG=str(project.config),
        SKETCHLAKE_RETRIES="0",
        **more,
    )
    variables.pop("SKETCHLAKE_ENGINE", None)
    commands = [[airflow, "db", "migrate"]] if migrates else []
    commands.append([airflow.parent / "python", "-c", f'{LOADING}{script}print("FOUND", json.dumps(found))'])
    for command in commands:
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return json.loads(done.stdout.rpartition("FOUND")[2].splitlines()[0]), done.stdout[-8000:]


def test_only_the_latest_run_replaces_results_and_only_the_runs_table_is_trusted(project):
    times = ["2026-02-20T03:00Z", "2026-02-28T03:00Z", "2026-03-02T14:59Z", "2026-03-02T15:01Z"]  # midnight is 15:00Z
    project.write("logs/a.csv", "uid,ts,site\n" + "".join(f"u{n},{time},a\n" for n, time in enumerate(times)))
    sections = '[overlap]\n[places]\npath = "p.csv"\nid = "id"\n'
    sections += '[publish]\nurl = "jdbc:mysql://db.example/x"\ntables = ["places"]'
    project.configure(top='timezone = "Asia/Tokyo"', more=sections)
    submitted = project.folder / "submitted"
    project.write("liar/spark-submit", f'#!/bin/sh\necho "$@" >> {submitted}\n').chmod(0o755)
    # Only the script above is started for it, so nothing connects to this master.
    kubernetes = {"conn_type": "spark", "host": f"k8s://https://127.0.0.1:{free_port()}"}
    found, log = in_airflow(
        project, RUNS, migrates=True, LIAR=str(project.folder / "liar"), KUBERNETES=json.dumps(kubernetes)
    )

    assert found["old"] == {"sketch": "success", "latest_only": "success", "overlap": "skipped"}, log
    days = [str(row["day"]) for row in project.table("segment_sketches") if row["value"] == "a"]
    assert days == ["2026-02-28", "2026-03-02"]
    assert found["cleared"]["overlap"] == "skipped"
    assert found["lied_to"] == {"sketch": "success", "latest_only": "success", "overlap": "failed"}, log
    (command,) = submitted.read_text().splitlines()
    assert "--master k8s://" in command
    assert re.search(r"audience_overlap.py .*--date \d{4}-\d\d-\d\d --run-id airflow-\w+$", command)
    assert not any(found["catchup"])
    assert found["outlets"] == ["sketchlake.audience_overlap"]
    assert found["upstream"]["audiences"]["overlap"] == ["latest_only"]
    assert found["upstream"]["merchants"]["publish_places"] == ["places"]


def test_a_job_runs_after_the_job_whose_table_it_reads(project):
    merchants = '[merchants.sources.own]\npath = "own.csv"\n'
    texts = {
        "places": f'{merchants}[places]\npath = "./x/../warehouse/merchants/"',
        "merchants": '[places]\npath = "warehouse-2/merchants"\n[merchants.sources.own]\npath = "warehouse/places"',
        "lookup": f'{merchants}[events]\ntime = "ts"\n[events.lookups.shops]\npath = "warehouse/merchant_records"',
        "snapshot": '[events]\npath = "users.csv"\n[overlap]',
    }
    configs = {name: project.write(f"{name}.toml", f'warehouse = "warehouse"\n{text}') for name, text in texts.items()}
    found, _ = in_airflow(project, SHAPES, CONFIGS=json.dumps(configs, default=str))
    gate = ["latest_only"]
    assert found["places"]["merchants"] == {"latest_only": [], "merchants": gate, "places": [*gate, "merchants"]}
    assert found["merchants"]["merchants"] == {"latest_only": [], "merchants": [*gate, "places"], "places": gate}
    assert found["lookup"].keys() == {"merchants", "maintenance"}
    assert found["lookup"]["merchants"]["sketch"] == ["merchants"]
    assert found["snapshot"]["audiences"] == {"latest_only": [], "sketch": gate, "overlap": [*gate, "sketch"]}
