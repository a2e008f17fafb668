"""Input and warehouse on MinIO. The endpoint and the keys are given, so that no client looks anywhere else."""

import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyarrow import fs

from servers import environment, free_port, program, running, submit, wait_for
from sketchlake.demo import ONE_SHOP


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    key, secret, endpoint = "dummy-key", "dummy-secret", f"http://127.0.0.1:{port}"
    own = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    variables = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": endpoint}
    variables |= {"AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    (folder / "data/lake").mkdir(parents=True)
    with running(
        [program("minio"), "server", "--address", f"127.0.0.1:{port}", folder / "data"], folder / "log", port, **own
    ):
        wait_for(lambda: "API:" in (folder / "log").read_text())
        yield (
            fs.S3FileSystem(access_key=key, secret_key=secret, endpoint_override=endpoint, region="us-east-1"),
            variables,
        )


def test_jobs_and_questions_give_what_they_do_on_a_local_disk(store, demo):
    """Rules need Spark's own S3 jars, of 700 MB. Set SKETCHLAKE_TEST_S3A to fetch them and keep the rules."""
    system, variables = store
    write_deltalake(demo.folder / "articles", pq.read_table(demo.folder / "articles.parquet"))
    for path in [*demo.folder.rglob("*.parquet"), *demo.folder.glob("articles/_delta_log/*.json")]:
        if "warehouse" not in path.parts:
            with system.open_output_stream(f"lake/{path.relative_to(demo.folder)}") as stream:
                stream.write(path.read_bytes())
    text = (
        demo.config.read_text()
        .replace('path = "', 'path = "s3://lake/')
        .replace("articles.parquet", "articles")
        .replace('"warehouse"', '"s3://lake/warehouse"')
    )
    packages = ["--packages", "org.apache.hadoop:hadoop-aws:3.5.0"] if os.environ.get("SKETCHLAKE_TEST_S3A") else []
    config = demo.write("s3.toml", text if packages else text.replace("buyers =", "# buyers ="))
    done = submit(*packages, "jobs/run_all.py", "-c", config, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    export = ["jobs/export_segment.py", "site:shop.example", "--out", "s3://lake/out/users.csv", "-c", config]
    done = submit("--conf=spark.sketchlake.scratch=s3://lake/scratch", *export, **variables)  # as on a cluster
    assert done.returncode == 0, done.stdout + done.stderr
    assert system.get_file_info(fs.FileSelector("lake/scratch", recursive=True)) == []
    assert system.open_input_stream("lake/out/users.csv").read().count(b"\n") == demo.users("site:shop.example") + 1
    for question in (
        ["maintain", "--keep-days=0"],
        ["bind", *ONE_SHOP],
        ["count", "cluster:1 AND NOT device:mobile"],
        ["nearby", "--stop=59.9139,10.7522", "--radius=300", "--where=kind = 'café'"],
        ["lookup", "--name=品尚烤肉", "--at=40.0531,116.3062"],
        ["related", "weather-1"],
    ):
        answer = subprocess.check_output(
            ["sketchlake", *question, "-c", config], env=environment(**variables), text=True
        )
        assert question[0] in ("maintain", "bind") or answer == demo(*question).out


HOLDER = """
import sys, time
from sketchlake.warehouse import leases, locks
leases.LEASE_SECONDS = 2
for _ in range(int(sys.argv[1])):
    with locks.locked("s3://lake/turns"):
        print("in", flush=True)
        time.sleep(float(sys.argv[2]))
        print("out", flush=True)
"""


def test_processes_take_turns_at_a_lease_that_dies_with_its_holder(store, tmp_path):
    log, variables = tmp_path / "dead", store[1]
    with running([sys.executable, "-c", HOLDER, 1, 100], log, **variables):
        wait_for(lambda: "in" in log.read_text())
    with (tmp_path / "turns").open("a") as turns:
        commands = [
            [sys.executable, "-c", HOLDER, *arguments] for arguments in (("1", "3"), ("5", "0.02"), ("5", "0.02"))
        ]
        holders = [subprocess.Popen(command, env=environment(**variables), stdout=turns) for command in commands]
        assert [holder.wait(60) for holder in holders] == [0, 0, 0]
    assert (tmp_path / "turns").read_text().split() == ["in", "out"] * 11
