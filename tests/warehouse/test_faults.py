"""Crashes, full disks, damaged files, runs at the same time, and `maintain`."""

import itertools
import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sketchlake
from servers import running, wait_for
from sketchlake.contracts import CONTRACTS
from sketchlake.warehouse import writer
from sketchlake.warehouse.run import Run


def contents(project, names):
    return {name: sorted(map(repr, project.table(name))) for name in names}


def change_the_input(project):
    for name in ("articles.parquet", "places.parquet"):
        pq.write_table(pq.read_table(project.folder / name)[5:], project.folder / name)
    events = pq.read_table(project.folder / "logs/events.parquet")
    pq.write_table(events[::50].set_column(0, "uid", events["uid"][1::50]), project.folder / "logs/more.parquet")


def versions_agree(project):
    runs = reversed(project("runs", "--json", "--limit", 99).rows)
    last = {name: version for run in runs for name, version in run["versions"].items()}
    results = last.keys() - {"rejects", "failed_runs"}  # a run that fails writes these two
    return all(project.delta(name).version() == last[name] for name in results)


@pytest.mark.parametrize(
    ("job", "tables"),
    [
        ("sketch", ["segment_sketches"]),
        ("cluster", ["cluster_profiles", "user_clusters", "cluster_sketches"]),
        ("articles", ["article_pairs", "article_groups", "related_articles", "article_texts", "article_signatures"]),
        ("places", ["places"]),
    ],
)
def test_after_a_crash_at_any_commit_each_table_is_old_or_new_and_the_next_run_completes(
    demo, monkeypatch, job, tables
):
    change_the_input(demo)
    old, seen, commit = contents(demo, tables), [], Run._commit
    for allowed in range(len(tables) + 1):
        left = iter(range(allowed))
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(Run, "_commit", lambda *arguments, left=left: [next(left), commit(*arguments)])
            patch.setattr(Run, "finish", lambda *_, left=left, **__: next(left))
            demo(job)
        seen.append(contents(demo, tables))
    demo(job)
    new = contents(demo, tables)
    assert new != old == seen[0]
    assert all(state[name] in (old[name], new[name]) for state in seen for name in tables)
    assert versions_agree(demo)


def test_runs_at_once_take_turns_and_a_killed_one_leaves_no_lock(demo, tmp_path):
    change_the_input(demo)
    log, before = tmp_path / "log", len(demo.table("runs"))
    with running([sys.executable, "-m", "sketchlake", "sketch", "-c", demo.config], log):
        wait_for(lambda: "Merging and writing" in log.read_text())  # it holds the lock
    with running([sys.executable, "-m", "sketchlake", "places", "-c", demo.config], log) as other:
        wait_for(lambda: "Deduplicating" in log.read_text())
        for job in ("places", "sketch", "places"):
            demo(job)
        assert other.wait(90) == 0, log.read_text()
    assert len(demo.table("runs")) == before + 4
    assert len(demo.table("places")) == 4995
    assert versions_agree(demo)


def test_a_full_disk_is_named_and_loses_nothing(demo, monkeypatch):
    old = contents(demo, ["places"])
    monkeypatch.setattr(Run, "writer", lambda run, contract: FullDisk(f"{run.warehouse}/{contract.name}", contract))

    class FullDisk(writer.TableWriter):
        def _write_file(self, name, first, more):
            return super()._write_file("../" * 30 + "dev/full", first, more)

    assert "No space left" in demo("places", status=2).err
    assert contents(demo, ["places"]) == old


def test_damaged_input_and_missing_tables_are_named(demo):
    old, path = contents(demo, ["places"]), demo.folder / "places.parquet"
    path.write_bytes(b"PAR1" + bytes(5000) + path.read_bytes()[5004:])
    assert "places.parquet" in demo("places", status=2).err
    assert contents(demo, ["places"]) == old
    next((demo.folder / "warehouse/places").glob("*.parquet")).unlink()
    assert "restore the table" in demo("nearby", "--stop", "60,10", "--limit", 1, status=2).err
    shutil.rmtree(demo.folder / "warehouse/segment_sketches")
    assert "Run `sketchlake sketch`" in demo("overlap", status=2).err
    shutil.rmtree(demo.folder / "warehouse/merchant_registry")
    assert "merchant_registry" in demo("merchants", status=2).err


def test_maintain_keeps_what_readers_and_the_next_run_need(demo, monkeypatch):
    change_the_input(demo)
    for job in ("articles", "merchants", "places"):
        demo(job)
    finished = demo.delta("places").version()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "finish", lambda *_, **__: 1 / 0)
        demo("places")
    names = [contract.name for contract in CONTRACTS if contract.name != "runs"]
    old = contents(demo, names)
    assert not any(row["files_deleted"] for row in demo("maintain", "--json").rows)
    done = {row["table"]: row for row in demo("maintain", "--keep-days", 0, "--json").rows}
    assert done["places"]["files_deleted"] == 1
    assert done["runs"]["files_deleted"] > 5
    assert contents(demo, names) == old
    earlier = demo.delta("places")
    earlier.load_as_version(finished)
    for path in itertools.chain(earlier.file_uris(), demo.delta("places").file_uris()):
        assert (hashes := pq.read_table(path)["geohash"].to_pylist()) == sorted(hashes)
    assert "No article has changed" in demo("articles").err
    rows = pq.read_table(path := demo.folder / "articles.parquet")
    for new in (["n1"], ["n1", "n2"]):  # appended signatures, which the second round reads compacted
        added = rows[: len(new)].set_column(rows.schema.get_field_index("id"), "id", [new])
        pq.write_table(pa.concat_tables([rows, added]), path)
        assert demo("articles", "--json").rows[0]["new"] == 1
        assert any(
            row["files_compacted"] for row in demo("maintain", "--json").rows if row["table"] == "article_signatures"
        )
    assert demo("runs", "--json").rows[0]["job"] == "maintain"
    assert demo("merchants", "--json").rows[0]["compared"] == 0
    assert sketchlake.open(demo.config).count("segment:s").users > 0
