"""What `sketch` stores, keeps and refuses."""

import subprocess
import sys
import threading
import time
from datetime import date

import datasketches
import numpy as np
import pytest
from filelock import FileLock

import sketchlake
from refusals import follow_advice

BUYERS = "[events.segments]\nbuyers = 'amount > 0'"


def day_of(day, users, site="a"):
    return [
        {"uid": f"u{n}", "ts": date(2026, 3, day), "site": site, "region": f"r{n % 2}", "amount": n % 3} for n in users
    ]


def test_spark_sql_and_the_library_merge_the_stored_sketches_with_their_own(project, spark):
    sizes = {"one": 1, "list": 5, "set": 900, "dense": 30_000}
    ids = [f"用户{n}" for size in sizes.values() for n in range(size)]
    sites = [site for site, size in sizes.items() for _ in range(size)]
    project.write("logs/a.parquet", {"uid": ids, "ts": ["2026-03-01"] * len(ids), "site": sites})
    project("sketch")
    spark.read.format("delta").load(f"{project.folder}/warehouse/segment_sketches").createOrReplaceTempView("ours")
    spark.read.parquet(f"{project.folder}/logs").createOrReplaceTempView("log")
    theirs = "SELECT site, hll_sketch_agg(uid, 14), theta_sketch_agg(uid, 16) FROM log GROUP BY site"
    ours = "SELECT value, hll, theta FROM ours WHERE dimension = 'site'"
    query = """SELECT value, hll_sketch_estimate(hll_union_agg(hll)), theta_sketch_estimate(theta_union_agg(theta, 16))
               FROM ({}) GROUP BY value ORDER BY value"""
    alone, merged = (spark.sql(query.format(rows)).collect() for rows in (ours, f"{ours} UNION ALL {theirs}"))
    assert alone == merged
    for site, hll, theta in merged:
        assert (hll, theta) == (pytest.approx(sizes[site], rel=0.025), sizes[site])
    union = datasketches.theta_union(16)
    for row in project.table("segment_sketches"):
        union.update(datasketches.compact_theta_sketch.deserialize(row["theta"]))
    assert union.get_result().get_estimate() == 30_000
    assert all(
        project.delta(name).protocol().min_reader_version == 1 for name in ("segment_sketches", "rejects", "runs")
    )


def test_files_row_order_and_backfill_order_do_not_matter(new_project, monkeypatch):
    rng = np.random.default_rng(0)
    log = {"uid": rng.integers(40_000, size=90_000), "site": rng.zipf(1.5, 90_000) % 40}
    log |= {"ts": 1_772_323_200 + rng.integers(3 * 86_400, size=90_000), "amount": rng.integers(3, size=90_000)}
    whole, backfilled = new_project("whole"), new_project("backfilled")
    for project in (whole, backfilled):
        project.configure(more=f"{BUYERS}\n[sketch]\nday_sample = 4096\nsegment_sample = 256")
    whole.write("logs/a.parquet", log)
    whole("sketch")
    monkeypatch.setattr("sketchlake.engine.tasks._LEAST_TASK_BYTES", 1)
    monkeypatch.setattr("sketchlake.audiences.jobs.sketch_merge._FILE_BYTES", 100_000)
    for part, rows in enumerate(np.array_split(rng.permutation(90_000), 5)):
        backfilled.write(f"logs/{part}.parquet", {name: column[rows] for name, column in log.items()})
    backfilled("sketch", "--date", "2026-03-03")
    backfilled("sketch", "--from", "2026-03-01", "--to", "2026-03-02")
    assert len(backfilled.delta("segment_sketches").file_uris()) > 3
    stored = whole.table("segment_sketches")
    assert backfilled.table("segment_sketches") == stored
    assert backfilled.table("sampled_events") == (events := whole.table("sampled_events"))
    assert backfilled.users("site:1 AND NOT segment:buyers") == whole.users("site:1 AND NOT segment:buyers")
    listed = whole("segments", "--date", "2026-03-01", "--json").rows
    assert {row["value"]: row["users"] for row in listed} == {
        r["value"]: r["users"] for r in stored if r["day"].day == 1
    }
    assert whole("segments", "--limit", 5, "--json").rows == whole("segments", "--json").rows[:5]

    version = whole.delta("segment_sketches").version()
    assert whole("sketch", "--json").rows[0]["days_unchanged"] == 3
    assert whole.delta("segment_sketches").version() == version
    runs = sorted(whole.table("runs"), key=lambda run: run["started_at"])
    assert [dict(run["versions"])["segment_sketches"] for run in runs] == [version] * 2
    assert (runs[0]["from_day"], runs[0]["to_day"]) == (date(2026, 3, 1), date(2026, 3, 3))
    assert [row["rows"] for row in whole("tables", "--json").rows] == [len(stored), len(events), 3, 0, 2]


def test_sketches_outlive_the_log(project):
    for day in (1, 2, 3):
        project.write(f"logs/{day}.parquet", day_of(day, range(10)))
    project("sketch")
    lake = sketchlake.open(project.config)
    assert lake.count("all").users == 10

    (project.folder / "logs/1.parquet").unlink()
    project.write("logs/2.parquet", day_of(2, range(4)))
    project.write("logs/3.parquet", day_of(3, range(12)))
    assert "Kept the stored sketches of 2026-03-02, because" in project("sketch").err
    assert [lake.count("all", date=date(2026, 3, day)).users for day in (1, 2, 3)] == [10, 10, 12]
    assert "2026-03-01 to 2026-03-02" in project("count", "all", "--exact", status=2).err
    assert "no longer has" in project("export", "all", "--out", project.folder / "x.csv", status=2).err

    project.write("logs/3.parquet", day_of(3, range(13)))
    assert "--allow-shrink" in project("sketch", "--from", "2026-03-01", "--to", "2026-03-03", status=2).err
    assert [lake.count("all", date=date(2026, 3, day)).users for day in (1, 2, 3)] == [10, 10, 13]

    project("sketch", "--from", "2026-03-01", "--to", "2026-03-02", "--allow-shrink")
    assert [(str(row["day"]), row["users"]) for row in project.table("segment_sketches") if row["value"] == "all"] == [
        ("2026-03-02", 4),
        ("2026-03-03", 13),
    ]
    (project.folder / "logs/2.parquet").unlink()
    project("sketch", "--date", "2026-03-02", "--allow-shrink")
    assert "no sketches for 2026-03-02" in project("count", "all", "--date", "2026-03-02", status=2).err


def test_a_corrected_day_of_the_same_size_is_replaced(project):
    project.write("logs/1.parquet", day_of(1, range(5), "typo"))
    project("sketch")
    project.write("logs/1.parquet", day_of(1, range(5), "type"))
    project("sketch")
    assert "Did you mean site:type?" in project("count", "site:typo").err
    assert (project.users("site:typo"), project.users("site:type")) == (0, 5)


def test_meanings_never_mix(project):
    project.write("logs/a.parquet", day_of(1, range(6)) + day_of(2, range(3, 9)))
    project.configure(more=BUYERS + "\nnobody = 'amount > 99'")
    project("sketch")
    assert (project.users("segment:buyers"), project.users("segment:nobody")) == (6, 0)

    for change, name in [
        ({"top": 'timezone = "Asia/Tokyo"'}, "timezone"),
        ({"user": '"region"'}, "events.user"),
        ({"time": ""}, "events.time"),
        ({"more": "[sketch]\nhll_lg_k = 12"}, "sketch.hll_lg_k"),
    ]:
        project.configure(**change)
        for command in (["sketch"], ["count", "all"], ["check"]):
            assert f"{name} is" in project(*command, status=2).err

    project.configure(more="[events.segments]\nbuyers = 'AMOUNT>0'")
    assert project.users("segment:buyers") == 6

    project.configure(dimensions='["region"]', more="[events.segments]\nbuyers = 'amount > 1'")
    assert "kept as stored" in project("sketch", "--date", "2026-03-02").err
    assert project.users("site:a") == 9
    assert project.users("segment:nobody") == 0
    assert project.users("segment:buyers AND region:r0", date="2026-03-02") == 1
    refusal = project("count", "segment:buyers OR region:r0", status=2).err
    assert "segment:buyers had another definition on 2026-03-01" in refusal
    assert "region is missing on 2026-03-01" in refusal
    assert "sketch --from 2026-03-01 --to 2026-03-01" in refusal
    assert {row["segment"] for row in project("segments", "--json").rows} == {"all", "site:a"}
    assert "Did you mean 'region'?" in project("count", "regio:r0", status=2).err
    assert "Did you mean 'buyers'?" in project("count", "segment:buyer", status=2).err


def test_a_log_without_times_is_a_snapshot(project):
    project.configure(time="", user='["uid", "region"]')
    project.write("logs/a.parquet", day_of(1, range(9)))
    project("sketch")
    project.write("logs/a.parquet", day_of(1, range(4)))
    follow_advice(project, project("sketch", status=2).err)
    assert project.users("all") == project("count", "all", "--exact", "--json").rows[0]["users"] == 4
    project("sketch", "--date", "2026-03-07")
    assert project.users("site:a", date="2026-03-07") == 4
    project.write("logs/a.parquet", day_of(1, range(6)))
    assert "no longer the snapshot" in project("count", "all", "--exact", "--date", "2026-03-07", status=2).err
    assert "--date" in project("count", "all", "--exact", status=2).err
    assert "snapshot" in project("sketch", "--from", "2026-03-01", "--to", "2026-03-02", status=2).err


def rejected(project):
    return [row | {"run_id": None} for row in project.table("rejects")]


def test_every_row_is_accounted_for(project):
    good = "".join(f"u{n},2026-03-01,a\n" for n in range(60))
    project.write("logs/dt=2026-03-01/a.csv", f"uid,ts,site\n{good},2026-03-01,a\n,never,a\nu1,never,a\nu2\n")
    project.write("logs/dt=2026-03-09/a.csv", f"uid,ts,site\n{good.replace('-01,', '-09,')}u3,,a\n")
    assert "125 rows read = 120 accepted + 2 skipped + 3 rejected" in project("sketch").err
    rejects = rejected(project)
    assert [(row["job"], row["source"], row["row"]) for row in rejects] == [
        ("sketch", "events", "u2"),
        ("sketch", "events", '{"uid":"u1","ts":"never","site":"a"}'),
        ("sketch", "events", '{"uid":"u3","ts":null,"site":"a"}'),
    ]
    project("sketch", "--date", "2026-03-01")
    assert rejected(project) == rejects

    version = project.delta("segment_sketches").version()
    project.write("logs/dt=2026-03-01/a.csv", f"uid,ts,site\n{good}{good}" + "u1,01/03/2026,a\n" * 20)
    refusal = project("sketch", status=2).err
    assert "The commonest reason (20 rows): time has day and month in an unknown order" in refusal
    assert project.delta("segment_sketches").version() == version

    project.configure(more='date_order = "dmy"')
    project("sketch", "--date", "2026-03-01")
    assert rejected(project) == rejects[2:]


def test_an_empty_log_writes_nothing(project):
    project.write("logs/a.csv", "uid,ts,site\n")
    assert "no events" in project("sketch").err
    project.write("logs/a.csv", "uid,ts,site\nu,2026-03-01,a\n")
    assert "no events" in project("run", "--date", "2026-04-01").err
    assert "no sketches" in project("count", "all", status=2).err


def test_a_run_waits_for_the_warehouse_lock(project):
    project.write("logs/a.parquet", day_of(1, range(3)))
    locked, released = threading.Event(), threading.Event()

    def hold():
        with FileLock(project.folder / "warehouse/.lock"):
            locked.set()
            time.sleep(4)
            released.set()

    threading.Thread(target=hold).start()
    locked.wait()
    project("sketch")
    assert released.is_set()
    assert project.users("all") == 3


def test_counting_loads_no_jvm_and_values_stay_text(project):
    project.write("logs/a.parquet", day_of(1, range(3), "[bold]\x1b[2J') --"))
    project("sketch")
    assert "[bold]\\x1b[2J') --" in project("segments", "bold").out
    script = (
        "import sys, sketchlake; print(sketchlake.open(sys.argv[1]).count('all').users,"
        "{'pyspark', 'numba', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, project.config], text=True) == "3 set()\n"
