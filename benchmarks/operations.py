"""The fixed cost of each job on Spark, and what is left when a run is killed."""

import os
import random
import shutil
import signal
import statistics
import subprocess
import time

import pyarrow.parquet as pq
from deltalake import DeltaTable

from harness import BIN, HERE, JOBS, main, measure, report, submit
from sketchlake.warehouse.runs import finished_runs, latest_runs

SCRIPTS = "sketch_segments audience_overlap recommend_items cluster_users similar_articles index_places match_merchants"


def fresh_demo(options, name):
    folder = options.work / name
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(options.work / "demo", folder)
    return folder


def fixed_cost(options):
    """On the demo's input, into an empty warehouse."""
    folder, times = fresh_demo(options, "small"), []
    shutil.rmtree(folder / "warehouse")
    for number in range(3):
        times.append(submit(HERE / "peer_one_row.py", folder / f"row-{number}").seconds)
    report("a bare script that writes one row", f"{(bare := statistics.median(times)):.1f} s")
    join = ["join_nearby", "--stops", folder / "places.parquet", "--radius", 20]
    for script, *arguments in [*([script] for script in SCRIPTS.split()), join, ["maintain_tables"]]:
        seconds = submit(JOBS / f"{script}.py", "-c", folder / "sketchlake.toml", *arguments).seconds
        run = finished_runs(str(folder / "warehouse"))[0]
        steps = f"outside the run {seconds - run['seconds']:.1f}, " + ", ".join(
            f"{name} {own:.1f}" for name, own in run["timings"].items() if own >= 0.05
        )
        report(script, f"{seconds:.1f} s, {seconds / bare:.2f}x ({steps})", "1.5x", seconds <= 1.5 * bare)
    shutil.rmtree(folder)
    seconds = measure(BIN / "sketchlake", "demo", folder).seconds
    report("demo", f"{seconds:.1f} s, {seconds / bare:.2f}x", "4x", seconds <= 4 * bare)


def contents(folder):
    """Without the tables that hold times."""
    paths = (path for path in (folder / "warehouse").glob("[a-z]*") if path.name not in ("runs", "merchant_history"))
    return {
        path.name: sorted(map(repr, DeltaTable(path).to_pyarrow_table(engine="datafusion").to_pylist()))
        for path in paths
    }


def kills(options):
    """SIGKILL to a job and all its processes: at a random time, and just as each of its first commits appears."""
    folder, rng = fresh_demo(options, "killed"), random.Random(1)
    for name in ("articles.parquet", "places.parquet", "merchants/guide.parquet", "logs/events.parquet"):
        rows = pq.read_table(folder / name)
        if name.startswith("logs"):
            pq.write_table(
                rows[::9].set_column(0, "uid", rows["uid"][1::9][: len(rows[::9])]), folder / "logs/more.parquet"
            )
        else:
            pq.write_table(rows[7:], folder / name)
    config, old, states = folder / "sketchlake.toml", contents(folder), []
    jobs = {"sketch": 1, "overlap": 1, "recommend": 1, "cluster": 2, "articles": 2, "places": 1, "merchants": 2}
    for job, commits in jobs.items():
        for wanted in (None, commits):
            logs = [path / "_delta_log" for path in (folder / "warehouse").glob("[a-z]*")]
            before, deadline = sum(len(os.listdir(log)) for log in logs), time.monotonic() + rng.uniform(3, 7)  # noqa: PTH208
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            command = [BIN / "sketchlake", job, "-c", config, "--engine", "spark"]
            process = subprocess.Popen(command, start_new_session=True, **quiet)
            while process.poll() is None:
                made = sum(len(os.listdir(log)) for log in logs) - before  # noqa: PTH208
                if made >= wanted if wanted else time.monotonic() > deadline:
                    os.killpg(process.pid, signal.SIGKILL)
                    break
                time.sleep(0.001)
            states.append((process.wait(), contents(folder)))
        if job == "sketch":  # the next jobs read its table
            measure(BIN / "sketchlake", job, "-c", config)
    measure(BIN / "sketchlake", "run", "-c", config)
    new = contents(folder)
    mixed = sorted({name for _, state in states for name in state if state[name] not in (old[name], new[name])})
    versions = [
        (name, version) for run in latest_runs(str(folder / "warehouse")) for name, version in run["versions"].items()
    ]
    agree = all(DeltaTable(folder / "warehouse" / name).version() == version for name, version in versions)
    figure = f"{sum(status == -9 for status, _ in states)} kills"
    figure += f"; tables neither old nor new: {mixed or 'none'}; versions agree: {agree}"
    report("killed runs", figure, "none", agree and not mixed)


if __name__ == "__main__":
    main({"fixed_cost": fixed_cost, "kills": kills}, __doc__)
