"""Every job on a real YARN, of one node on loopback, in client and in cluster mode. `make yarn` runs it."""

import os
import re
import sys
from pathlib import Path

import pyspark
import pytest

from every_job import assert_same_tables, copy_input
from servers import free_port, program, running, submit, tool

pytestmark = pytest.mark.yarn

_SERVICES = [
    *(f"resourcemanager.{name}address" for name in ("", "scheduler.", "resource-tracker.", "admin.", "webapp.")),
    *(f"nodemanager.{name}address" for name in ("", "localizer.", "webapp.")),
]


@pytest.fixture(scope="module")
def yarn(tmp_path_factory):
    """The variables with which spark-submit finds it."""
    folder = tmp_path_factory.mktemp("yarn")
    ports = {service: free_port() for service in _SERVICES}
    settings = {service: f"127.0.0.1:{port}" for service, port in ports.items()} | {
        "resourcemanager.hostname": "127.0.0.1",
        "nodemanager.hostname": "127.0.0.1",
        "nodemanager.local-dirs": folder / "local",
        "nodemanager.log-dirs": folder / "logs",
        "nodemanager.resource.memory-mb": 12_288,
        "nodemanager.vmem-check-enabled": "false",
        "nodemanager.env-whitelist": "JAVA_HOME,PATH,PYTHONPATH,SPARK_LOCAL_IP",
        "scheduler.capacity.root.queues": "default",
        "scheduler.capacity.root.default.capacity": 100,
        "scheduler.capacity.maximum-am-resource-percent": 1,
    }
    entries = (f"<property><name>yarn.{key}</name><value>{value}</value></property>" for key, value in settings.items())
    (folder / "yarn-site.xml").write_text(f"<configuration>{''.join(entries)}</configuration>")
    (folder / "capacity-scheduler.xml").write_text("<configuration/>")
    # Spark has the rest of Hadoop.
    class_path = os.pathsep.join([str(folder), f"{tool('yarn')}/*", f"{pyspark.__path__[0]}/jars/*"])
    java = ["java", "-Xmx512m", "--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", class_path]
    server = "org.apache.hadoop.yarn.server"
    home = os.environ.get("JAVA_HOME") or str(Path(program("java")).resolve().parents[1])
    with (
        running([*java, f"{server}.resourcemanager.ResourceManager"], folder / "rm.log", ports[_SERVICES[0]]),
        running(
            [*java, f"{server}.nodemanager.NodeManager"],
            folder / "nm.log",
            ports["nodemanager.address"],
            JAVA_HOME=home,
        ),
    ):
        yield {"HADOOP_CONF_DIR": str(folder)}


def submit_to(yarn, mode, tmp_path, *arguments):
    settings = {
        "spark.pyspark.python": sys.executable,
        "spark.yarn.jars": f"local:{pyspark.__path__[0]}/jars/*",
        "spark.yarn.stagingDir": tmp_path / "staging",
        "spark.yarn.maxAppAttempts": 1,
        "spark.executor.instances": 2,
        "spark.executor.memoryOverhead": "2g",
        "spark.ui.enabled": "false",
        "spark.sketchlake.directSenders": 1,
    }
    options = [f"--conf={key}={value}" for key, value in settings.items()]
    return submit("--master", "yarn", "--deploy-mode", mode, *options, *arguments, **yarn)


def logs_of(yarn):
    return "".join(path.read_text()[-3000:] for path in Path(yarn["HADOOP_CONF_DIR"]).glob("logs/*/*/std*"))


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_every_job_gives_the_embedded_engines_tables(yarn, mode, demo, new_project, tmp_path):
    project = copy_input(demo, new_project("on-yarn"))
    absolute = re.sub(r'^(warehouse|path) = "', rf'\1 = "{project.folder}/', project.config.read_text(), flags=re.M)
    project.config.write_text(absolute)
    config = project.config.name if mode == "cluster" else project.config
    done = submit_to(yarn, mode, tmp_path, "--files", project.config, "tests/every_job.py", config, project.folder)
    assert done.returncode == 0, done.stdout + done.stderr + logs_of(yarn)
    assert_same_tables(project, demo)


def test_a_warehouse_beside_a_shipped_config_is_refused(yarn, project, tmp_path):
    project.configure(path=project.write("logs/a.csv", "uid,ts,site\nu,2026-03-01,a\n"))
    job = ["--files", project.config, "jobs/sketch_segments.py", "-c", project.config.name]
    assert submit_to(yarn, "cluster", tmp_path, *job).returncode != 0
    assert "YARN will delete the warehouse" in logs_of(yarn)
