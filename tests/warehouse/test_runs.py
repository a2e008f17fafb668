"""A run commits only onto what it built on, refuses a collapsed input, and is recorded when it fails."""

import contextlib
import time

import pyarrow.parquet as pq
import pytest
from deltalake.exceptions import DeltaError

import sketchlake
from refusals import follow_advice
from sketchlake.contracts import CONTRACTS
from sketchlake.warehouse import leases, run
from sketchlake.warehouse.run import Run

PLACES = 'warehouse = "warehouse"\n[places]\npath = "places.csv"\nid = "id"\nmax_rejected = 0.3'


def write_places(project, good, bad=0):
    lines = [f"{n},59.9,10.7" for n in range(good)] + [f"bad{n},0,0" for n in range(bad)]
    project.write("places.csv", "\n".join(["id,lat,lon", *lines]))


def results(project):
    names = [each.name for each in CONTRACTS if each.name not in ("runs", "failed_runs", "rejects")]
    return {name: repr(project.table(name)) for name in names}


def while_it_stands_still(monkeypatch, action):
    """Between writing its files and its first commit. Its lock is like a lease that has run out."""
    commit = Run._commit

    def late_commit(*arguments):
        monkeypatch.setattr(Run, "_commit", commit)
        action()
        commit(*arguments)

    monkeypatch.setattr(run, "locked", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(Run, "_commit", late_commit)


@pytest.mark.parametrize("is_new", [True, False])
def test_a_run_that_stood_still_does_not_overwrite_the_one_that_overtook_it(project, monkeypatch, is_new):
    def overtake():
        write_places(project, 9)
        sketchlake.open(project.config).run("places")

    project.config.write_text(PLACES)
    write_places(project, 8)
    if not is_new:
        project("places")
    while_it_stands_still(monkeypatch, overtake)
    assert "Another run" in project("places", status=2).err
    assert len(project.table("places")) == 9


def test_maintenance_by_another_tool_does_not_stop_a_run(project, monkeypatch):
    project.config.write_text(PLACES)
    write_places(project, 8)
    project("places")
    write_places(project, 9)
    while_it_stands_still(monkeypatch, lambda: project.delta("places").optimize.z_order(["id"]))
    project("places")
    assert len(project.table("places")) == 9


def test_a_renewal_whose_reply_is_lost_does_not_stop_the_holder(tmp_path, monkeypatch):
    commit, renewals = leases._commit, []

    def without_a_reply(table, state):
        commit(table, state)
        renewals.append(state)
        raise DeltaError("the connection was reset")

    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.3)
    with leases.leased(str(tmp_path / "lock"), lambda: None):
        monkeypatch.setattr(leases, "_commit", without_a_reply)
        while len(renewals) < 3:
            time.sleep(0.01)
    assert renewals[-1] == "free"


def test_every_job_refuses_a_collapsed_input_and_offers_a_command_that_goes_on(demo):
    before = results(demo)
    for name, rows in (("logs/events", 40), ("articles", 0), ("places", 0), ("merchants/guide", 0)):
        path = demo.folder / f"{name}.parquet"
        pq.write_table(pq.read_table(path)[:rows], path)
    jobs = [
        ["recommend"],
        ["cluster"],
        ["articles"],
        ["nearby-join", "--stops", demo.folder / "places.parquet", "--radius", 9],
    ]
    refusals = [demo(*job, status=2).err for job in [*jobs, ["places"], ["merchants"]]]
    assert "Kept the stored sketches" in demo("run", status=2).err
    assert results(demo) == before
    for refusal in refusals:
        assert "no result was replaced" in refusal
        follow_advice(demo, refusal)
    assert demo.table("places") == demo.table("article_pairs") == []


def test_fewer_days_may_have_fewer_users(demo):
    for job in ("overlap", "recommend"):
        demo(job, "--from", "2026-03-02", "--to", "2026-03-02")
    demo.write("logs/more.parquet", [{"uid": "u", "ts": "2026-03-20", "site": "a"}])
    demo("sketch", "--date", "2026-03-20")
    assert "has 1 users" in demo("overlap", "--from", "2026-03-20", "--to", "2026-03-20", status=2).err


def test_a_failed_run_is_recorded_apart_with_its_own_rejects(project):
    def rejects():
        return sorted((row["run_id"], row["run_failed"]) for row in project.table("rejects"))

    project.config.write_text(PLACES)
    write_places(project, 9, bad=1)
    project("places", "--run-id", "good")
    write_places(project, 1, bad=2)
    for run_id in ("first", "second"):
        project("places", "--run-id", run_id, status=2)
    assert [row["run_id"] for row in project.table("runs")] == ["good"]
    failures = project("runs", "--failed", "--json").rows
    assert [row["run_id"] for row in failures] == ["second", "first"]
    assert "2 of 3 rows were rejected" in failures[0]["message"]
    assert failures[0]["started_at"] < failures[0]["failed_at"]
    assert "has failed: 2 of 3" in project("runs", "--id", "second", status=2).err
    assert "latest run of places failed" in project("runs").err
    assert rejects() == [("good", False), ("second", True), ("second", True)]

    write_places(project, 9)
    project("places", "--run-id", "second")
    assert rejects() == []
    assert project("runs", "--id", "second").err == ""


def test_jobs_run_after_those_whose_tables_they_read(project):
    shops = '[merchants.sources.own]\npath = "shops.csv"\nid = "id"\nname = "name"\nlat = "lat"\nlon = "lon"'
    project.config.write_text(
        f'warehouse = "warehouse"\n[places]\npath = "warehouse/merchants"\nid = "merchant_id"\n{shops}'
    )
    rows = ["id,name,lat,lon", "1,福源记饺子馆,40.05,116.3", "2,秦味轩面馆,40.06,116.3"]
    for count in (1, 2):
        project.write("shops.csv", "\n".join(rows[: count + 1]))
        project("check")
        assert [row["job"] for row in project("run", "--json").rows] == ["merchants", "places"]
        assert len(project.table("places")) == count
    project.config.write_text(project.config.read_text().replace("shops.csv", "warehouse/places"))
    assert "wait for each other" in project("run", status=2).err
