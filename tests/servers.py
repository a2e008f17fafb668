"""Real programs for the tests, on loopback. A test is skipped where its program is missing, except in CI."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    folders += [ROOT / ".tools/airflow/bin", ROOT / ".tools/minio/bin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if found is None:
        _missing(f"{name} is not installed; .ci/run shows how")
    return found


def tool(name):
    """A folder that the Makefile fills."""
    if not (ROOT / ".tools" / name).exists():
        _missing(f"{name} is not installed; run `make .tools/{name}`")
    return ROOT / ".tools" / name


def _missing(message):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


def environment(**more):
    """An activated one that knows nothing of the tests' own Spark."""
    own = {key: value for key, value in os.environ.items() if not key.startswith(("PYSPARK", "SPARK"))}
    return (
        own
        | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
        | more
    )


def submit(*arguments, **variables):
    command = ["spark-submit", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment(**variables), capture_output=True, text=True, timeout=600)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it took too long"
        time.sleep(0.05)
    return found


@contextmanager
def running(command, log, port=None, **variables):
    """With all that it starts, until the block ends."""
    with log.open("w") as output:
        options = {"env": environment(**variables), "cwd": ROOT, "stdout": output, "stderr": output}
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)

    def listens():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(lambda: port is None or listens())
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
