"""Jobs give the same tables on each version of Spark, and over Spark Connect. `make compat` runs those marked so."""

import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from every_job import assert_same_tables, copy_input
from servers import ROOT, environment, free_port, running, tool

NEWEST = "4.2"  # that of constraints.txt
CLASSIC = [(version, "classic") for version in ("3.5", "4.0", "4.1", NEWEST)]
CONNECT = [(version, "connect") for version in ("4.0", "4.1", NEWEST)]
IN_CI = [("3.5", "classic"), (NEWEST, "connect")]


@contextmanager
def spark_of(version, client, folder, **settings):
    """The environment in which Python finds that Spark."""
    variables = {"SKETCHLAKE_ENGINE": "auto", "PYSPARK_PYTHON": sys.executable}
    if version != NEWEST:
        variables["PYTHONPATH"] = os.pathsep.join([str(tool(f"spark-{version}")), os.environ.get("PYTHONPATH", "")])
    found = run(["-c", "import pyspark; print(pyspark.__version__, pyspark.__path__[0])"], variables).stdout.split()
    assert found[0].startswith(version)
    variables["SPARK_HOME"] = found[1]
    options = ["--master", "local[2]", *(f"--conf={key}={value}" for key, value in settings.items())]
    if client == "classic":
        yield variables | {"PYSPARK_SUBMIT_ARGS": " ".join([*options, "pyspark-shell"])}
        return
    port = free_port()
    address = [f"--conf=spark.connect.grpc.binding.{each}" for each in ("address=127.0.0.1", f"port={port}")]
    server = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "--conf=spark.ui.enabled=false"]
    with running([f"{found[1]}/bin/spark-submit", *options, *address, *server], folder / "log", port, **variables):
        yield variables | {"SPARK_REMOTE": f"sc://127.0.0.1:{port}", "JAVA_HOME": "/the/client/needs/no/java"}


def run(arguments, variables, status=0):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=environment(**variables), capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stderr
    return done


def write_log(project, rule):
    rows = {"uid": list("abcd"), "site": ["Robert", "Rupert", "Rubin", "Robert"]}
    rows["ts"] = [datetime(2026, 3, 1, hour, tzinfo=UTC) for hour in range(4)]
    project.configure(more=f'[events.segments]\nchosen = "{rule}"')
    return pa.table(rows)


@pytest.mark.parametrize(
    ("version", "client"),
    [pytest.param(*each, marks=[] if each in IN_CI else [pytest.mark.compat]) for each in CLASSIC + CONNECT],
)
def test_a_job_whose_rule_only_spark_can_evaluate(version, client, project, tmp_path):
    project.write("logs/a.parquet", write_log(project, "soundex(site) = 'R163'"))
    with spark_of(version, client, tmp_path, **{"spark.sketchlake.directSenders": 0}) as variables:
        run(["-m", "sketchlake", "sketch", "-c", project.config], variables)
    assert (project.users("segment:chosen"), project.users("site:Robert")) == (3, 2)


@pytest.mark.compat
@pytest.mark.parametrize("direct_senders", [0, 64], ids=["shuffled", "direct"])
@pytest.mark.parametrize(("version", "client"), CLASSIC + CONNECT)
def test_every_job_gives_the_embedded_engines_tables(version, client, direct_senders, demo, new_project, tmp_path):
    project = copy_input(demo, new_project("on-spark"))
    with spark_of(version, client, tmp_path, **{"spark.sketchlake.directSenders": direct_senders}) as variables:
        run(["tests/every_job.py", project.config, project.folder], variables)
    assert_same_tables(project, demo)


@pytest.mark.compat
@pytest.mark.parametrize(("version", "client"), CLASSIC + CONNECT)
def test_a_mistake_that_a_task_finds_is_a_message(version, client, project, tmp_path):
    path = project.write("logs/a.parquet", write_log(project, "site = 'Rubin'"))
    path.write_bytes(b"PAR1" + b"\xff" * 40 + path.read_bytes()[44:])
    with spark_of(version, client, tmp_path) as variables:
        said = run(["-m", "sketchlake", "sketch", "-c", project.config], variables, status=2).stderr
    assert f"Error: Cannot read {path}" in said
    assert "Traceback" not in said


@pytest.mark.compat
@pytest.mark.parametrize(("version", "client"), [*CLASSIC, (NEWEST, "connect")])
def test_deltas_jars_are_fetched_for_a_table_that_only_spark_reads(version, client, project, tmp_path):
    write_deltalake(project.folder / "logs", write_log(project, "site = 'Rubin'"), partition_by=["ts"])
    command = ["-m", "sketchlake", "sketch", "-c", project.config]
    with spark_of(version, client, tmp_path) as variables:
        if client == "connect":  # The server is used as it is.
            assert "the session has no Delta" in run(command, variables, status=2).stderr
        else:
            run(command, variables)
            assert (project.users("segment:chosen"), project.users("site:Robert")) == (1, 2)
