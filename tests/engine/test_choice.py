"""Which engine runs a job, and what it leaves behind."""

import subprocess
import sys

import pytest

from servers import environment
from sketchlake.engine.channels import count
from sketchlake.engine.messages import Messages
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import EngineRequest, Workload
from sketchlake.engine.session import open_engine, reason_for_spark
from sketchlake.errors import UserError

SMALL = Workload(1000)


@pytest.fixture
def plain_machine(monkeypatch, tmp_path):
    for name in ("SKETCHLAKE_ENGINE", "SPARK_REMOTE", "MASTER", "PYSPARK_SUBMIT_ARGS", "PYSPARK_GATEWAY_PORT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    (tmp_path / "spark-defaults.conf").write_text("# spark.master yarn\nspark.master.rest.enabled false\n")


@pytest.mark.usefixtures("plain_machine")
@pytest.mark.parametrize(
    ("variables", "workload", "reason"),
    [
        ({}, SMALL, None),
        ({}, Workload(2 << 30), None),
        ({}, Workload(1 << 50), "larger than this machine's memory"),
        ({}, Workload(0, "reading a catalog"), "reading a catalog"),
        ({"SPARK_REMOTE": "sc://127.0.0.1"}, SMALL, "SPARK_REMOTE"),
        ({"MASTER": "local[1]"}, SMALL, "MASTER"),
        ({"PYSPARK_SUBMIT_ARGS": "--master local pyspark-shell"}, SMALL, "PYSPARK_SUBMIT_ARGS"),
        ({"PYSPARK_SUBMIT_ARGS": "--driver-memory 1g pyspark-shell"}, SMALL, None),
        ({"SKETCHLAKE_ENGINE": "spark"}, SMALL, "SKETCHLAKE_ENGINE"),
        ({"SKETCHLAKE_ENGINE": "embedded", "MASTER": "local[1]"}, SMALL, None),
        ({"SKETCHLAKE_ENGINE": "embedded", "PYSPARK_GATEWAY_PORT": "1"}, SMALL, "spark-submit"),
    ],
)
def test_auto_is_embedded_if_the_input_fits_and_no_spark_is_named(monkeypatch, variables, workload, reason):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = reason_for_spark(EngineRequest(), workload)
    assert reason in found if reason else found is None


@pytest.mark.usefixtures("plain_machine")
@pytest.mark.parametrize("line", ["spark.master yarn", "  spark.master=local[2]", "spark.remote\tsc://127.0.0.1"])
def test_a_master_in_the_defaults_means_spark_unless_embedded_is_asked_for(tmp_path, line):
    (tmp_path / "spark-defaults.conf").write_text(f"spark.driver.memory 1g\n{line}\n")
    assert "spark-defaults.conf" in reason_for_spark(EngineRequest(), SMALL)
    assert reason_for_spark(EngineRequest("embedded"), SMALL) is None


@pytest.mark.parametrize(
    ("asked", "workload", "message"),
    [
        (EngineRequest("embedded"), Workload(0, "reading a catalog"), "reading a catalog. Use `--engine spark`"),
        (EngineRequest("embedded"), Workload(1 << 50), "larger than this machine's memory"),
        (EngineRequest("embedded", object()), SMALL, "a Spark session was given"),
        (EngineRequest("Spark"), SMALL, "Choose from: auto, embedded, spark"),
    ],
)
def test_what_the_embedded_engine_cannot_do_is_refused(asked, workload, message):
    with pytest.raises(UserError, match=message):
        reason_for_spark(asked, workload)


def run_script(path, text, **variables):
    path.write_text(text)
    own = environment(SKETCHLAKE_ENGINE="auto", **variables)
    done = subprocess.run([sys.executable, path], env=own, cwd=path.parent, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def test_a_script_without_a_main_guard_runs_every_job_without_spark_or_java(demo):
    script = """
import sys
from sketchlake.cli import main
print("started")
try:
    main(["run"])
finally:
    print(sorted(name for name in sys.modules if name.startswith(("pyspark", "py4j"))))
"""
    done = run_script(demo.folder / "script.py", script, JAVA_HOME="/nowhere")
    assert done.stdout.count("started") == 1
    assert done.stdout.endswith("[]\n")
    assert "Engine: embedded." in done.stderr


def test_auto_takes_an_active_session_and_leaves_it_running(project):
    project.write("logs/a.csv", "uid,ts,site\nu,2026-03-01,a\n")
    script = """
from pyspark.sql import SparkSession
from sketchlake.cli import main
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.getOrCreate()
try:
    main(["sketch"])
finally:
    assert spark.range(3).count() == 3
"""
    done = run_script(project.folder / "script.py", script, PYSPARK_PYTHON=sys.executable)
    assert "Engine: Spark, because a Spark session is active." in done.stderr
    assert project.users("site:a") == 1


def test_a_callers_session_and_the_scratch_folder_are_left_as_they_were(spark, tmp_path):
    abandoned, running = (f"sketchlake-{year}0101T000000Z-{32 * 'a'}" for year in (2020, 2999))
    for name in (abandoned, running, "sketchlake-notes"):
        (tmp_path / name).mkdir()
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    session.conf.set("spark.sketchlake.scratch", str(tmp_path))
    session.conf.set("spark.sketchlake.directSenders", "0")
    before = session.sql("SET").collect()
    with pytest.raises(KeyError), open_engine(EngineRequest(session=session), "UTC", Steps(), SMALL) as engine:
        assert engine.sql.conf.get("spark.sql.session.timeZone") == "UTC"
        sent = Messages(engine).gather(2, lambda inbox: count(tasks=1)).gather(1, lambda inbox: inbox.pass_on())
        assert sent.keep().totals() == {"tasks": 2}
        assert len(list(tmp_path.glob("*/*"))) == 1
        raise KeyError
    assert session.sql("SET").collect() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == [running, "sketchlake-notes"]


@pytest.mark.compat
def test_an_idle_worker_ends_without_a_traceback(tmp_path):
    """Spark hangs up on its workers after one to two minutes."""
    script = """
import time
from sketchlake.engine.channels import count
from sketchlake.engine.messages import Messages
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import EngineRequest, Workload
from sketchlake.engine.session import open_engine
with open_engine(EngineRequest("spark"), "UTC", Steps(), Workload(0)) as engine:
    for seconds in (130, 0):
        print(Messages(engine).gather(2, lambda inbox: count(tasks=1)).totals()["tasks"])
        time.sleep(seconds)
"""
    done = run_script(tmp_path / "script.py", script)
    assert done.stdout.split() == ["2", "2"]
    assert "Traceback" not in done.stderr
