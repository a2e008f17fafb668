import json
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from articling import configure, pairs_of, run, words


@pytest.fixture
def story():
    return words(np.random.default_rng(0), 200)


def test_a_chain_of_edits_never_removes_an_article_that_is_unlike_the_kept_one(project, story):
    tokens = story.split()
    texts = {}
    for step in range(12):
        tokens[8 + 16 * step] = tokens[16 + 16 * step - 1] = f"edit{step}"
        texts[f"{step:02}"] = " ".join(tokens)
    configure(project, 'related = 0\nmethod = "exact"')
    run(project, texts)
    pairs, rows = pairs_of(project), project.table("article_groups")
    kept = {row["id"] for row in rows if row["is_kept"]}
    assert len({row["group_id"] for row in rows}) == 1
    assert 1 < len(kept) < 7
    assert not any(a in kept and b in kept for a, b in pairs)
    for row in rows:
        assert row["kept_id"] in kept
        assert row["is_kept"] or tuple(sorted((row["id"], row["kept_id"]))) in pairs


@pytest.mark.parametrize(
    "values",
    [
        [9, 10, None],
        ["9", "10", ""],
        ["2026-03-02T09:00:00+09:00", "2026-03-02 01:00:00Z", None],
        ["Mar 9, 2026", "Apr 1, 2026", "unknown"],
        [datetime(2026, 3, 1), datetime(2026, 3, 2), None],
        ["draft", "final", None],
    ],
)
def test_the_greatest_value_survives_and_otherwise_the_longest(project, story, values):
    rows = {"id": ["1", "2", "3"], "text": [story + " a", story, story + " a b"], "published": values}
    project.write("articles.parquet", rows)
    for keys, survivor in [("", "3"), ('prefer = "published"', "2")]:
        configure(project, f"related = 0\n{keys}")
        project("articles")
        assert [row["kept_id"] for row in project.table("article_groups")] == [survivor] * 3


@pytest.mark.parametrize("part_bytes", [10**9, 20_000])
def test_the_rows_come_out_whole_and_in_order(project, story, monkeypatch, part_bytes):
    monkeypatch.setattr("sketchlake.articles.jobs.dedupe._PART_BYTES", part_bytes)
    rng = np.random.default_rng(1)
    texts = [f"<p>{words(rng, 50)}</p>" for _ in range(200)] + [story, story + " corrected", None]
    more = {"tags": ["a"], "by": {"name": "Ann", "desk": 3}, "at": datetime(2026, 3, 1)}
    rows = [{"id": 1000 - n, "text": text, **more} for n, text in enumerate(texts)]
    project.write("articles.parquet", [*rows, rows[0], rows[1] | {"text": "shorter"}, rows[2] | {"id": None}])
    configure(project)
    expected = rows[:200] + rows[201:]
    for _ in range(2):
        counts = project("dedupe", "--out", project.folder / "clean.parquet", "--json").rows[0]
        project("dedupe", "--out", project.folder / "clean")
    assert (counts["read"], counts["kept"], counts["duplicates"]) == (206, 202, 1)
    assert pq.read_table(project.folder / "clean.parquet").to_pylist() == expected
    table = pa.table(DeltaTable(project.folder / "clean").scan().read_all())
    assert sorted(table.to_pylist(), key=lambda row: -row["id"]) == expected
    assert "CSV cannot hold the column 'tags'" in project("dedupe", "--out", project.folder / "a.csv", status=2).err


def test_csv_and_json_keep_their_values(project, story):
    project.write("a.csv", f'id,text,code\n1,{story},007\n2,{story} b,1.50\n3,"Two\nlines",\n')
    configure(project, path="a.csv")
    project("dedupe", "--out", project.folder / "clean.csv")
    as_text = arrow_csv.ConvertOptions(column_types={"code": pa.string()})
    assert arrow_csv.read_csv(project.folder / "clean.csv", convert_options=as_text)["code"].to_pylist() == ["1.50", ""]
    rows = [{"id": 1, "text": story}, {"id": 2, "text": f"{story} b", "views": 1.5, "by": {"a": [1, None]}}]
    project.write("a.json", json.dumps(rows, indent=2))
    configure(project, path="a.json")
    project("dedupe", "--out", project.folder / "clean.jsonl")
    assert list(map(json.loads, (project.folder / "clean.jsonl").read_text().splitlines())) == rows[1:]


def test_nothing_of_the_users_own_is_replaced(project):
    project.write("in/a.parquet", [{"id": 1, "text": "a"}])
    own = project.write("own.parquet", [{"id": 1, "text": "a"}])
    configure(project, path="in")
    project("dedupe", "--out", project.folder / "edited.csv")
    project.write("edited.csv", "id,text\n1,mine\n")
    for out, message in [
        (own, "is not as `dedupe` left it"),
        ("edited.csv", "is not as `dedupe` left it"),
        (".", "Choose another --out"),
        ("in/clean.parquet", "part of an input"),
        ("warehouse/article_pairs", "warehouse table"),
        ("clean.xlsx", "End --out in"),
    ]:
        assert message in project("dedupe", "--out", project.folder / out, status=2).err
