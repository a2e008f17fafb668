"""After `erase`, no file of the warehouse holds the id, and no count or export holds the user."""

import json
import shutil

import datasketches
import pyarrow.parquet as pq
import pytest

import sketchlake
from sketchlake.audiences.id_lists import read_ids
from sketchlake.warehouse.run import Run

# They sort first and last, so that the statistics of files hold them too.
GONE = ["0000-gone/away", "zzzz-gone-too"]
SECTIONS = "max_rejected = 0.2\n[overlap]\nmin_users = 1\n[cluster]\nclusters = 2\n[recommend]\nitem = 'site'"


def day(number, users):
    lines = [f"{user},2026-03-0{number},{site}" for user in users for site in ("a", "b")]
    return "\n".join(["uid,ts,site", *lines, ""])


def files_naming(project, ids):
    def content(path):
        is_parquet = path.suffix == ".parquet"
        return path.read_bytes() + (
            repr(pq.read_table(path, partitioning=None).to_pylist()).encode() if is_parquet else b""
        )

    spellings = [
        spelt.encode() for each in ids for spelt in (each, each.replace("/", "\\/"), each.rpartition("/")[0] or each)
    ]
    files = [path for path in (project.folder / "warehouse").rglob("*") if path.is_file()]
    return {
        path.relative_to(project.folder).parts[1] for path in files if any(each in content(path) for each in spellings)
    }


@pytest.fixture
def tracked(project):
    others = [f"u{n}" for n in range(20)]
    project.configure(more=SECTIONS)
    project.write("logs/1.csv", day(1, GONE + others) + f"{GONE[1]},2026-03-01,profile/{GONE[1]}\n")
    project.write("logs/2.csv", day(2, GONE + others) + f"{GONE[0]},never,a\n{GONE[1]},ragged\nu1,never,a\n")
    project.write("logs/3.csv", day(3, GONE))
    project("run")
    project.configure(more=SECTIONS.replace("0.2", "0"))
    project("sketch", status=2)
    project.configure(more=SECTIONS)
    project.write("ids.txt", "\n".join(GONE))
    return project


def assert_gone(project):
    lake = sketchlake.open(project.config)
    assert files_naming(project, GONE) == set()
    assert [lake.count(text).users for text in ("all", "site:a AND site:b")] == [20, 20]
    assert (
        sum(lake.count(each.segment).users for each in lake.clusters())
        == sum(each.users for each in lake.clusters())
        == 20
    )
    assert [each.users_both for each in lake.overlaps("site:a")] == [20]
    assert [str(day) for day in lake.days()] == ["2026-03-01", "2026-03-02"]


def test_the_users_are_gone_from_every_file_and_stay_out_though_the_log_has_them(tracked):
    assert files_naming(tracked, GONE) >= {"rejects", "user_clusters", "segment_sketches", "failed_runs"}
    (tracked.folder / "logs/1.csv").unlink()
    told = tracked("erase", "--ids", tracked.folder / "ids.txt", "--json")
    assert told.rows[0]["ids"] == 2
    assert "earlier exports" in told.err
    assert_gone(tracked)
    assert {json.loads(row["row"])["uid"] for row in tracked.table("rejects")} == {"u1"}
    for row in tracked.table("segment_sketches"):
        assert round(datasketches.hll_sketch.deserialize(row["hll"]).get_estimate()) == row["users"] == 20

    tracked("export", "all", "--from", "2026-03-02", "--out", tracked.folder / "out.parquet")
    assert len(pq.read_table(tracked.folder / "out.parquet")) == 20
    assert "the user was erased" in tracked("run").err
    tracked.configure(more=SECTIONS.replace("0.2", "0"))
    tracked("sketch", status=2)
    assert_gone(tracked)


def test_what_other_tools_left_of_them_goes_too(tracked, spark):
    table = f"delta.`{tracked.folder}/warehouse/user_clusters`"
    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES (delta.enableChangeDataFeed = true)")
    spark.sql(f"DELETE FROM {table} WHERE user = '{GONE[1]}'")
    spark.sql(f"OPTIMIZE {table} ZORDER BY (user)")
    tracked("erase", "--ids", tracked.folder / "ids.txt")
    assert_gone(tracked)
    assert spark.sql(f"SELECT * FROM {table}").count() == 20


@pytest.mark.parametrize("commits", [1, 3, 9])
def test_an_interrupted_run_is_completed_by_the_next(tracked, monkeypatch, commits):
    commit, left = Run._commit, iter(range(commits))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Run, "_commit", lambda *arguments: [next(left), commit(*arguments)])
        tracked("erase", "--ids", tracked.folder / "ids.txt")
    tracked("erase", "--ids", tracked.folder / "ids.txt")
    assert_gone(tracked)


def test_a_job_that_began_before_the_erasure_cannot_bring_them_back(tracked, monkeypatch):
    lock = Run.lock

    def erase_first(run):
        monkeypatch.undo()
        sketchlake.open(tracked.config).run("erase", ids=tracked.folder / "ids.txt")
        lock(run)

    monkeypatch.setattr(Run, "lock", erase_first)
    assert "erased_users" in tracked("cluster", status=2).err
    assert_gone(tracked)


def test_a_sampled_day_keeps_the_samples_of_a_day_that_never_had_them(new_project):
    def samples(project):
        rows = project.table("segment_sketches")
        return {row["value"]: datasketches.compact_theta_sketch.deserialize(row["theta"]) for row in rows}

    erased, clean = new_project("erased"), new_project("clean")
    for project, users in ((erased, range(20_000)), (clean, range(0, 20_000, 2))):
        project.configure(more="[sketch]\nday_sample = 4096\nsegment_sample = 256")
        project.write("logs/a.parquet", [{"uid": n, "ts": "2026-03-01", "site": f"s{n % 3}"} for n in users])
        project("sketch")
    shutil.rmtree(erased.folder / "logs")
    erased("erase", "--ids", erased.write("ids.parquet", {"customer": range(1, 20_000, 2)}))
    for value, sample in samples(erased).items():
        assert list(sample) == [each for each in samples(clean)[value] if each < sample.theta64]


def test_an_id_of_several_columns_and_a_saved_segment_that_names_a_user(new_project):
    project = new_project("several")
    project.configure(user='["site", "uid"]', more="max_rejected = 0.9")
    project.write("logs/a.csv", "uid,ts,site\ngone-one,2026-03-01,a\ngone-one,never,a\ngone-one,a\nu,2026-03-01,a\n")
    project("sketch")
    project("erase", "--ids", project.write("ids.csv", "uid,site\ngone-one,a\n"))
    assert (files_naming(project, ["gone-one"]), project.users("all")) == (set(), 1)

    project = new_project("saved")
    project.configure(dimensions='["uid"]')
    project.write("logs/a.csv", "uid,ts\ngone-one,2026-03-01\nu,2026-03-01\n")
    project("sketch")
    project("save", "two", "uid:gone-one OR uid:u")
    project("erase", "--ids", project.write("ids.csv", "gone-one\n"))
    assert (files_naming(project, ["gone-one"]), project.users("segment:two")) == (set(), 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", "a,b\r\n\r\n007\r\n"),
        ("ids", "user\na,b\n007\n007"),
        ("ids.csv", '\ufeff"a,b"\n007\n'),
        ("ids.csv", "Requests\n\nname;UID\nx;a,b\ny;007\n"),
        ("ids.jsonl", '{"user_id": "a,b"}\n{"user_id": "007"}'),
    ],
)
def test_a_list_of_ids_is_read_as_people_save_it(project, name, content):
    ids = read_ids(sketchlake.open(project.config).config, str(project.write(name, content)), 10)
    assert ids.to_pylist() == ["a,b", "007"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("name,email\na,b\n", "which column"), ("user\n", "has no ids"), ("user\n1.23457E+15\n", "lost digits")],
)
def test_a_doubtful_list_erases_no_one(project, content, message):
    assert message in project("erase", "--ids", project.write("ids.csv", content), status=2).err
