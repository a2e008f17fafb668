"""Runs every job on the demo's input in one process, wherever it is submitted, and compares what two runs wrote.

python every_job.py CONFIG FOLDER
"""

import shutil
import sys
from pathlib import Path

# They hold times, places of files, or nothing that a job makes.
UNCOMPARED = (
    "runs",
    "failed_runs",
    "rejects",
    "merchant_history",
    "merchant_decisions",
    "saved_segments",
    "saved_ids",
    "erased_users",
)
EXPORTED = "site:shop.example AND NOT segment:buyers"


def run_every_job(config, folder):
    from sketchlake.cli import main

    for arguments in (
        ["run"],
        ["nearby-join", "--stops", f"{folder}/places.parquet", "--radius", "20"],
        ["export", EXPORTED, "--out", f"{folder}/exported.csv"],
        ["erase", "--ids", f"{folder}/erased.txt"],
    ):
        try:
            main([*arguments, "-c", str(config)])
        except SystemExit as ended:
            if ended.code:
                raise


def copy_input(demo, project):
    shutil.copytree(demo.folder, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("warehouse"))
    return project


def assert_same_tables(project, demo):
    """`project` had every job run on Spark, and `demo` embedded."""
    from sketchlake.contracts import CONTRACTS

    assert {run["engine"] for run in project.table("runs")} == {"spark"}
    for name in (contract.name for contract in CONTRACTS if contract.name not in UNCOMPARED):
        if (demo.folder / "warehouse" / name).exists():
            assert sorted(map(repr, project.table(name))) == sorted(map(repr, demo.table(name))), name
    demo("export", EXPORTED, "--out", demo.folder / "exported.csv")
    assert (project.folder / "exported.csv").read_bytes() == (demo.folder / "exported.csv").read_bytes()
    assert not list(project.folder.glob("warehouse/*sketchlake-*")), "scratch files were left"


if __name__ == "__main__":
    run_every_job(Path(sys.argv[1]), sys.argv[2])
