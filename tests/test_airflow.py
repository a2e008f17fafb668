"""The DAGs in real Airflow, through real spark-submit."""

import json
import subprocess
from pathlib import Path

import pytest

from servers import ROOT, environment, program

SCRIPT = """
import json, os, pendulum
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(os.environ["AIRFLOW__CORE__DAGS_FOLDER"])
assert not bag.import_errors, bag.import_errors
found = {
    name: {task.task_id: [sorted(task.upstream_task_ids), [each.name for each in task.outlets]] for task in dag.tasks}
    for name, dag in bag.dags.items()
}
run = bag.dags["sketchlake_audiences"].test(logical_date=pendulum.datetime(2026, 3, 3, 2, 30, tz="Asia/Tokyo"))
found["states"] = {each.task_id: each.state for each in run.get_task_instances()}
os.environ["PATH"] = os.environ["LIAR"] + os.pathsep + os.environ["PATH"]
found["lied_to"] = bag.dags["sketchlake_maintenance"].test(logical_date=pendulum.datetime(2026, 3, 3)).state
print("FOUND", json.dumps(found))
"""


@pytest.mark.usefixtures("spark")  # so that the jars are there
def test_the_daily_dag_sketches_the_day_that_ended_and_trusts_only_the_runs_table(project, tmp_path):
    airflow = Path(program("airflow"))
    times = ["2026-02-20T03:00Z", "2026-02-28T03:00Z", "2026-03-02T14:59Z", "2026-03-02T15:01Z"]  # midnight is 15:00Z
    project.write("logs/a.csv", "uid,ts,site\n" + "".join(f"u{n},{time},a\n" for n, time in enumerate(times)))
    sections = '[overlap]\n[places]\npath = "p.csv"\nid = "id"\n'
    sections += '[publish]\nurl = "jdbc:mysql://127.0.0.1/x"\ntables = ["places"]'
    project.configure(top='timezone = "Asia/Tokyo"', more=sections)
    project.write("liar/spark-submit", "#!/bin/sh\nexit 0\n").chmod(0o755)
    variables = environment(
        AIRFLOW_HOME=str(tmp_path / "airflow"),
        AIRFLOW__CORE__DAGS_FOLDER=str(ROOT / "airflow_dags"),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW_CONN_SPARK_DEFAULT=json.dumps({"conn_type": "spark", "host": "local[2]"}),
        SKETCHLAKE_CONFIG=str(project.config),
        SKETCHLAKE_RETRIES="0",
        LIAR=str(project.folder / "liar"),
    )
    for command in ([airflow, "db", "migrate"], [airflow.parent / "python", "-c", SCRIPT]):
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    found = json.loads(done.stdout.rpartition("FOUND")[2].splitlines()[0])
    assert found["states"]["sketch"] == "success", done.stdout[-8000:]
    assert [str(row["day"]) for row in project.table("segment_sketches") if row["value"] == "a"] == [
        "2026-02-28",
        "2026-03-02",
    ]
    assert found["lied_to"] == "failed"
    assert found["sketchlake_audiences"]["overlap"] == [["latest_only"], ["sketchlake.audience_overlap"]]
    assert found["sketchlake_merchants"]["publish_places"] == [["places"], []]
