"""Every job on a Spark standalone master with two workers, of which one loses its executor."""

import os
import sys
from contextlib import ExitStack

import psutil

from every_job import assert_same_tables, copy_input
from servers import free_port, running, wait_for


def test_a_cluster_gives_the_tables_of_the_embedded_engine(demo, new_project, tmp_path):
    """Set SKETCHLAKE_TEST_ARCHIVE to a packed environment to ship that, in place of naming the installed one."""
    project, port = copy_input(demo, new_project("on-a-cluster")), free_port()
    daemon, master = "org.apache.spark.deploy.", f"spark://127.0.0.1:{port}"
    quiet = {"SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false", "SPARK_DAEMON_MEMORY": "256m"}
    archive = os.environ.get("SKETCHLAKE_TEST_ARCHIVE")
    settings = {
        "spark.pyspark.python": "./environment/bin/python" if archive else sys.executable,
        "spark.pyspark.driver.python": sys.executable,
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sketchlake.directSenders": 0,  # so that Spark shuffles, as it does for a large input
        "spark.sql.execution.arrow.maxRecordsPerBatch": 7777,
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": tmp_path,
        "spark.eventLog.compress": "false",
    } | ({"spark.archives": f"{archive}#environment"} if archive else {})
    with ExitStack() as stack:
        own = ["--host", "127.0.0.1", "--webui-port", 0]
        stack.enter_context(
            running(["spark-class", f"{daemon}master.Master", *own, "--port", port], tmp_path / "m", port, **quiet)
        )
        workers = [
            stack.enter_context(
                running(
                    ["spark-class", f"{daemon}worker.Worker", *own, "-c", 1, "-m", "1g", "-d", tmp_path / name, master],
                    tmp_path / f"{name}.log",
                    **quiet,
                )
            )
            for name in ("one", "two")
        ]
        log, options = tmp_path / "job.log", [f"--conf={key}={value}" for key, value in settings.items()]
        job = stack.enter_context(
            running(
                ["spark-submit", "--master", master, *options, "tests/every_job.py", project.config, project.folder],
                log,
            )
        )
        wait_for(lambda: job.poll() is not None or "Finding the pairs to compare" in log.read_text(), 600)
        executors = [child for child in psutil.Process(workers[0].pid).children() if child.name() == "java"]
        assert executors, log.read_text()
        executors[0].kill()
        assert job.wait(600) == 0, log.read_text()
    events = "".join(path.read_text() for path in tmp_path.glob("eventlog*/events*"))
    assert "SparkListenerExecutorRemoved" in events
    assert '"spark.sql.execution.arrow.maxRecordsPerBatch":"7777"' in events
    assert_same_tables(project, demo)
