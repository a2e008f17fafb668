"""A stored day outlives its log: late events are added to it, once, and nothing that it has counted is lost."""

import shutil
from collections import Counter
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import sketchlake
from refusals import follow_advice
from sketchlake.warehouse.run import Run

DAY = date(2026, 3, 1)
DATED = ["--date", DAY]


def events(users, site="a", each=1, day=DAY):
    return [{"uid": f"u{user}", "ts": day, "site": site} for user in users for _ in range(each)]


def stored(project):
    """Each segment's users and events."""
    return {row.segment: (row.users, row.events) for row in sketchlake.open(project.config).segments(date=DAY)}


@pytest.mark.parametrize("dates", [[], DATED], ids=["undated", "dated"])
def test_late_events_are_added_to_a_day_whose_log_has_expired_and_only_once(project, dates):
    project.write("logs/dt=2026-03-01/a.parquet", events(range(100)))
    project("sketch")
    shutil.rmtree(project.folder / "logs/dt=2026-03-01")
    project.write("logs/dt=2026-03-03/a.parquet", events(["late"], "b", each=100))
    assert project("sketch", *dates, "--json").rows[0]["days_extended"] == 1
    assert project("sketch", *dates, "--json").rows[0]["days_unchanged"] == 1
    assert stored(project) == {"all": (101, 200), "site:a": (100, 100), "site:b": (1, 100)}
    assert "no longer has" in project("count", "all", "--exact", status=2).err

    project.write("logs/dt=2026-03-04/a.parquet", events([7], "b", each=5))
    project("sketch", *dates)
    shutil.rmtree(project.folder / "logs/dt=2026-03-03")
    (project.folder / "logs/dt=2026-03-04/a.parquet").rename(project.folder / "logs/dt=2026-03-04/moved.parquet")
    project("sketch", *dates)
    assert stored(project) == {"all": (101, 205), "site:a": (100, 100), "site:b": (2, 105)}
    assert project.users("site:a AND site:b") == 1


@pytest.mark.parametrize("seed", range(3))
def test_files_that_come_and_expire_in_any_order_give_the_day_of_all_of_them(project, seed):
    rng = np.random.default_rng(seed)
    seen, present = [], []
    for number in range(6):
        users = [*rng.integers(30, size=rng.integers(1, 40)), f"only-in-{number}"]
        rows = [row for user in users for row in events([user], f"s{rng.integers(4)}")]
        present.append(project.write(f"logs/{number}.parquet", rows))
        seen += rows
        if len(present) > 1 and rng.random() < 0.7:
            present.pop(rng.integers(len(present) - 1)).unlink()
        project("sketch")
    sites = Counter(row["site"] for row in seen)
    expected = {
        f"site:{site}": (len({row["uid"] for row in seen if row["site"] == site}), sites[site]) for site in sites
    }
    assert stored(project) == expected | {"all": (len({row["uid"] for row in seen}), len(seen))}


def test_a_sampled_day_gets_its_late_users_too(project):
    project.configure(more="[sketch]\nday_sample = 4096\nsegment_sample = 256")
    expiring = project.write("logs/a.parquet", events(range(30_000)))
    project.write("logs/b.parquet", events(range(30_000, 40_000)))
    project("sketch")
    expiring.unlink()
    project.write("logs/c.parquet", events(range(35_000, 60_000)))
    project("sketch")
    counted = sketchlake.open(project.config).count("site:a")
    assert counted.low <= 60_000 <= counted.high < 63_000
    assert not counted.exact
    assert stored(project)["site:a"] == (counted.users, 65_000)


def test_a_delta_log_whose_old_rows_are_deleted_counts_no_event_twice(project):
    log = project.folder / "logs"
    write_deltalake(log, pa.Table.from_pylist(events(range(10), each=2)))
    project("sketch")
    DeltaTable(log).delete("uid < 'u5'")
    write_deltalake(log, pa.Table.from_pylist(events(["late"], each=3)), mode="append")
    for _ in range(2):
        project("sketch")
        assert stored(project)["all"] == (11, 23)


def test_fewer_events_replace_a_day_unless_a_user_or_a_segments_user_would_be_lost(project):
    project.write("logs/a.parquet", events(range(10), each=3) + events(range(5), "b"))
    project("sketch")
    project.write("logs/a.parquet", events(range(10)) + events(range(5), "b"))
    refusal = project("count", "all", "--exact", status=2).err
    assert "repeated events" in refusal
    follow_advice(project, refusal)
    assert stored(project) == {"all": (10, 15), "site:a": (10, 10), "site:b": (5, 5)}

    project.write("logs/a.parquet", events(range(10)))
    refusal = project("sketch", *DATED, status=2).err
    assert stored(project)["site:b"] == (5, 5)
    follow_advice(project, refusal)
    assert stored(project) == {"all": (10, 10), "site:a": (10, 10)}


@pytest.mark.parametrize("commits", [0, 1])
def test_a_crash_while_late_events_are_committed_counts_them_once(project, monkeypatch, commits):
    expiring = project.write("logs/a.parquet", events(range(5)))
    project.write("logs/b.parquet", events(range(5, 10)))
    project("sketch")
    expiring.unlink()
    project.write("logs/c.parquet", events([9], each=4))
    commit, left = Run._commit, iter(range(commits))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Run, "_commit", lambda *arguments: [next(left), commit(*arguments)])
        project("sketch")
    project("sketch")
    assert stored(project)["all"] == (10, 14)


@pytest.mark.parametrize("late_user", ["u0", "late"])
def test_dated_runs_read_the_late_file_that_an_undated_one_found(project, late_user):
    project.write("logs/dt=2026-03-01/a.csv", "uid,ts,site\nu0,2026-03-01,a\nu1,2026-03-01,a\n")
    project.write("logs/dt=2026-03-09/a.csv", f"uid,ts,site\n{late_user},2026-03-01,b\nu2,2026-03-09,a\n")
    project("sketch")
    assert project("sketch", *DATED, "--json").rows[0]["days_unchanged"] == 1
    project("export", "site:b", *DATED, "--out", project.folder / "out.csv")
    assert (project.folder / "out.csv").read_text().split() == ['"user"', f'"{late_user}"']


def test_a_dimension_that_missed_events_is_no_longer_called_exact(project):
    project.write("logs/a.parquet", events(range(10)))
    project("sketch")
    project.configure(dimensions="[]")
    project.write("logs/b.parquet", events(range(10, 12)))
    project("sketch")
    counted = sketchlake.open(project.config).count("site:a")
    assert (counted.users, counted.high, counted.exact) == (10, 12, False)
    assert "missed 2 event(s)" in counted.warnings[0]
    project.configure()
    project("sketch")
    assert vars(sketchlake.open(project.config).count("site:a")).items() >= {"users": 12, "exact": True}.items()
