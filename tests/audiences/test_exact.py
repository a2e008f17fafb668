"""`count --exact` and `export`, against Python sets."""

import csv
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from sketchlake.audiences.jobs.flagged_users import number_users


def test_exact_counts_equal_sets_and_sketches(project):
    rng = np.random.default_rng(0)
    rows = [
        {"uid": int(uid), "ts": date(2026, 3, int(day)), "site": f"s{site}", "amount": int(amount)}
        for uid, day, site, amount in rng.integers([0, 1, 0, 0], [400, 4, 80, 5], (3000, 4))
    ]
    project.write("logs/a.parquet", rows)
    project.configure(more="[events.segments]\nbig = 'amount = 4'")

    def users(test):
        return {row["uid"] for row in rows if row["ts"].day >= 2 and test(row)}

    everyone, big = users(lambda row: True), users(lambda row: row["amount"] == 4)
    site = [users(lambda row, n=n: row["site"] == f"s{n}") for n in range(80)]
    expected = {
        "all": everyone,
        "NOT segment:big": everyone - big,
        "(site:s1 OR site:s2) AND segment:big AND NOT site:s3": ((site[1] | site[2]) & big) - site[3],
        "NOT (" + " OR ".join(f"site:s{n}" for n in range(10, 80)) + ")": everyone - set().union(*site[10:]),
        "site:s79 AND NOT site:unseen": site[79],
        "NOT (NOT site:s1 OR site:s2) OR site:s2 AND NOT NOT site:s3": site[1] - site[2] | site[2] & site[3],
    }
    exact = project("count", *expected, "--exact", "--from", "2026-03-02", "--json").rows
    assert [row["users"] for row in exact] == [len(members) for members in expected.values()]
    for expression in list(expected)[2:]:
        project("export", expression, "--from", "2026-03-02", "--out", project.folder / "out.parquet")
        exported = pq.read_table(project.folder / "out.parquet")["user"].to_pylist()
        assert exported == sorted(map(str, expected[expression]))
    project("sketch")
    assert project("count", *expected, "--from", "2026-03-02", "--json").rows == exact
    assert "Did you mean 'site'?" in project("count", "sit:s1", "--exact", status=2).err


def test_users_whose_keys_collide_stay_apart():
    users, _ = number_users(np.array([7, 7, 8, 7, 7]), np.array([1, 2, 3, 2, 1]))
    assert users.tolist() == [0, 1, 2, 1, 0]


def test_export_writes_each_format_and_no_formula(project, monkeypatch):
    monkeypatch.setattr("sketchlake.audiences.jobs.export._PART_USERS", 2)
    ids = ["007", "+8613800000000", "-aB_c", "a,b", '=HYPERLINK("x")', "-2+cmd|x"]
    project.write(
        "logs/a.parquet", {"uid": [*ids, *ids, "other"], "ts": ["2026-03-01"] * 13, "site": ["a"] * 12 + ["b"]}
    )
    out = project.folder / "out"
    for name in ("a.csv", "a.parquet", "table", "table"):
        assert project("export", "site:a", "--out", out / name, "--json").rows[0]["users"] == 6
    assert sorted(path.name for path in out.iterdir()) == ["a.csv", "a.parquet", "table"]
    assert pq.read_table(out / "a.parquet")["user"].to_pylist() == sorted(ids)
    assert sorted(pa.table(DeltaTable(out / "table").scan().read_all())["user"].to_pylist()) == sorted(ids)
    with (out / "a.csv").open() as file:
        assert {row["user"] for row in csv.DictReader(file)} == {*ids[:4], *("'" + text for text in ids[4:])}
    project("export", "site:none", "--out", out / "a.csv")
    assert (out / "a.csv").read_text().split() == ['"user"']


@pytest.mark.parametrize("path", ["logs", "logs/*", "logs/**/*.*", "lo*"])
@pytest.mark.parametrize(
    "target",
    ["logs/a.parquet", "logs/new.csv", "logs/new", "warehouse/runs", "notes", "a.csv", "a.parquet", "table", "b.csv"],
)
def test_export_overwrites_nothing_else(project, path, target):
    project.configure(path=path)
    project.write("logs/a.parquet", {"uid": ["u"], "ts": ["2026-03-01"], "site": ["a"]})
    project.write("notes/keep.txt", "mine")
    project.write("a.csv", '"user"\n"mine"\n')
    project.write("b.csv", "user,name\n")
    project.write("a.parquet", [{"user": "mine"}])
    write_deltalake(project.folder / "table", pa.table({"user": ["mine"]}))
    assert "Choose another --out" in project("export", "all", "--out", project.folder / target, status=2).err


def test_an_export_that_was_edited_is_no_longer_replaced_and_other_endings_are_refused(project):
    project.write("logs/a.parquet", {"uid": ["u"], "ts": ["2026-03-01"], "site": ["a"]})
    out = project.folder / "a.csv"
    project("export", "all", "--out", out)
    project("export", "all", "--out", out)
    out.write_text('"user"\n"mine"\n')
    assert "not an earlier export" in project("export", "all", "--out", out, status=2).err
    for name in ("a.xlsx", "a.json", "a.TSV", "a.parquet.gz"):
        assert "End --out in .csv" in project("export", "all", "--out", project.folder / name, status=2).err
        assert not (project.folder / name).exists()
