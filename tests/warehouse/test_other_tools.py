"""Other tools compact, reorder, vacuum and alter our tables. No answer and no next run may change by it."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, write_deltalake
from deltalake.transaction import AddAction, RemoveAction
from fastapi.testclient import TestClient

import sketchlake
from sketchlake.contracts import CONTRACTS
from sketchlake.demo import ONE_SHOP
from sketchlake.web.server import make_app

# They hold times, or grow with each run.
UNCOMPARED = ("runs", "failed_runs", "merchant_history", "merchant_decisions", "saved_segments", "erased_users")
ROUTES = [
    "count?expression=site:recipes.example AND NOT segment:buyers OR cluster:1 OR segment:s AND device:tablet",
    "count?expression=segment:listed OR site LIKE r* ON 2%2B DAYS&by=device&per=week",
    "count?expression=EVENT(site:shop.example AND NOT device:tablet) 2%2B TIMES",
    "retention?expression=site:shop.example&per=day",
    "reach?expression=site:shop.example&expression=site:recipes.example&best=2",
    "overlaps?segment=site:recipes.example THEN segment:buyers",
    "segments?limit=100",
    "profile?expression=site:shop.example",
    "overlaps?segment=site:recipes.example",
    "clusters",
    "saved",
    "articles?pattern=w",
    "article?id=weather-1",
    "review",
    f"explain?a={ONE_SHOP[0]}&b={ONE_SHOP[1]}",
    "lookup?name=品尚烤肉&at=40.0531,116.3062",
    "merchants?pattern=路",
    "coverage",
    "comparison",
    "leads?missing_from=guide",
    "nearby?stop=59.9139,10.7522&radius=300&where=kind = 'café'",
    "nearby/example",
    "runs",
    "failed-runs",
    "rejects",
    "page/segments?size=100",
    "page/completions?typed=r",
    "page/articles?words=rain",
    "page/duplicates?id=weather-1",
    "page/items",
    "page/merchants?words=路",
    "page/chains",
    "page/leads?missing_from=guide",
]


def answers(project):
    lake = sketchlake.open(project.config)
    client = TestClient(make_app(lake.config), base_url="http://localhost")
    found = {route: client.get(f"/api/{route}").raise_for_status().json() for route in ROUTES}
    found["recommendations"] = lake.recommendations("teapot")
    found["basket"] = lake.recommendations("teapot", "tent", "unknown")
    text = min(lake.table("article_texts")["text"].to_pylist())
    found["text"] = lake.duplicates(text=text), lake.related(text=text)
    found["history"] = lake.history(lake.explain(*ONE_SHOP).records[0]["merchant_id"])
    found["tables"] = [(each.table, each.rows) for each in lake.tables()]
    return found


def after_the_next_runs(project):
    """Of every job, on inputs that have changed a little."""
    for name in ("articles.parquet", "places.parquet", "merchants/guide.parquet"):
        pq.write_table(pq.read_table(project.folder / name)[:-5], project.folder / name)
    events = pq.read_table(project.folder / "logs/events.parquet")
    pq.write_table(events[len(events) // 14 :], project.folder / "logs/events.parquet")  # half of the first day expires
    project.write("logs/late.parquet", events[:9].set_column(0, "uid", pa.array(["late"] * 9)))
    project("nearby-join", "--stops", project.folder / "places.parquet", "--radius", 20)
    counts = project("run", "--json").rows
    project("save", "t", "segment:s")
    project("undo", *ONE_SHOP)
    project("erase", "--ids", project.write("ids.txt", "u000001"))
    project("maintain", "--keep-days", 0)
    compared = [contract for contract in CONTRACTS if contract.name not in UNCOMPARED]
    return counts, {
        contract.name: sorted(
            repr([row[name] for name, _, _ in contract.columns]) for row in project.table(contract.name)
        )
        for contract in compared
    }


def tables_of(project):
    return [
        (contract, path) for contract in CONTRACTS if (path := project.folder / "warehouse" / contract.name).exists()
    ]


def sortable(contract):
    """A column that is not the one which the job sorts by. Spark orders only by the first 32 columns."""
    kinds = (pa.string(), pa.int64(), pa.int32(), pa.float64())
    names = [name for name, kind, _ in contract.columns[:32] if kind in kinds and name not in contract.partition_by]
    return names[-1]


def scatter(contract, path):
    """The worst that a writer may do: rows and columns in any order, overlapping files, and no statistics."""
    rng, table, actions = np.random.default_rng(0), DeltaTable(path), []
    for uri in table.file_uris():
        name = uri.removeprefix(f"{path}/")
        partition = dict(folder.split("=") for folder in name.split("/")[:-1])
        rows = pq.read_table(uri, partitioning=None)
        rows = rows.take(rng.permutation(len(rows))).select(rng.permutation(rows.column_names).tolist())
        actions.append(RemoveAction(name, False, 0, partition_values=partition))
        for half in (0, 1):
            own = f"{name}.{half}.parquet"
            options = {"write_statistics": bool(half), "use_deprecated_int96_timestamps": True}
            pq.write_table(rows.take(np.arange(half, len(rows), 2)), path / own, 500, **options)
            actions.append(AddAction(own, (path / own).stat().st_size, partition, 0, False, "{}"))
    if actions:
        table.create_write_transaction(actions, "append", table.schema(), contract.partition_by)
        (commit,) = (path / "_delta_log").glob(f"{table.version() + 1:020}.json")
        commit.write_text(commit.read_text().replace('"WRITE"', '"OPTIMIZE"').replace(',"stats":"{}"', ""))


def by_delta_rs(contract, path):
    scatter(contract, path)
    DeltaTable(path).optimize.compact()
    DeltaTable(path).optimize.z_order([sortable(contract)])
    DeltaTable(path).alter.add_columns(Field("note_of_ours", "string"))
    DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    DeltaTable(path).create_checkpoint()


@pytest.fixture(scope="module")
def expected():
    return {}


def check(demo, new_project, expected, maintain):
    if not expected:
        untouched = new_project("untouched")
        shutil.copytree(demo.folder, untouched.folder, dirs_exist_ok=True)
        expected["answers"] = answers(untouched)
        expected["counts"], expected["tables"] = after_the_next_runs(untouched)
    maintain(tables_of(demo))
    for question, answer in answers(demo).items():
        assert answer == expected["answers"][question], question
    counts, tables = after_the_next_runs(demo)
    assert counts == expected["counts"]
    for name, rows in tables.items():
        assert rows == expected["tables"][name], name


@pytest.mark.parametrize("maintain", [scatter, by_delta_rs])
def test_delta_rs_and_any_other_writer_change_nothing(demo, new_project, expected, maintain):
    check(demo, new_project, expected, lambda tables: [maintain(*table) for table in tables])
    assert maintain is scatter or all("note_of_ours" in demo.table(name)[0] for name in ("places", "merchants", "runs"))


def test_spark_changes_nothing(spark, demo, new_project, expected):
    """Each command takes Spark seconds, so only `make test-other-tools` gives every table all of them."""
    is_whole = bool(os.environ.get("SKETCHLAKE_TEST_EVERY_TABLE"))

    def maintain(tables):
        spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
        for contract, path in tables:
            commands = ["OPTIMIZE {}"] * (is_whole or contract.name in ("merchant_records", "runs"))
            if is_whole:
                commands += [f"OPTIMIZE {{}} ZORDER BY ({sortable(contract)})", "VACUUM {} RETAIN 0 HOURS"]
                commands += ["ALTER TABLE {} ADD COLUMN note_of_ours STRING FIRST"]
            if commands:
                scatter(contract, path)
            for command in commands:
                spark.sql(command.format(f"delta.`{path}`"))

    check(demo, new_project, expected, maintain)


@pytest.fixture
def placed(project):
    project.write("places.csv", "id,lat,lon,name\n1,59.9,10.7,Kiosk\n")
    project.config.write_text('warehouse = "warehouse"\n[places]\npath = "places.csv"\nid = "id"\nkeep = ["name"]')
    project("places")
    return project


def test_what_cannot_be_honoured_is_refused_by_name_before_any_work(placed, spark):
    table = f"delta.`{placed.folder}/warehouse/places`"
    for alteration, name in [
        ("ADD CONSTRAINT northern CHECK (lat > 0)", "CHECK constraint northern"),
        ("SET TBLPROPERTIES (delta.appendOnly = true)", "delta.appendOnly"),
        ("CLUSTER BY (lat)", "clustering"),
    ]:
        spark.sql(f"ALTER TABLE {table} {alteration}")
        refusal = placed("places", status=2).err
        assert name in refusal
        assert "Reading" not in refusal
        assert placed("nearby", "--stop", "59.9,10.7", "--radius", 1, "--json").rows[0]["name"] == "Kiosk"
        for statement in refusal.partition("run: ")[2].split("; "):
            spark.sql(statement)
        placed("places")


def test_added_columns_and_comments_outlast_a_change_of_the_kept_columns(placed):
    placed.delta("places").alter.add_columns(Field("rating", "long"))
    placed.delta("places").alter.set_column_metadata("name", {"comment": "Reworded"})
    placed("places")
    assert placed("nearby", "--stop", "59.9,10.7", "--radius", 1, "--json").rows[0].keys() >= {"name"}
    placed.config.write_text(placed.config.read_text().replace('["name"]', '[{ title = "name" }]'))
    placed("places")
    assert list(placed.table("places")[0]) == ["id", "lat", "lon", "geohash", "title", "rating"]


def test_a_row_that_another_tool_appends_is_read_as_the_tables(placed):
    row = pa.table(placed.delta("runs").scan().read_all())
    write_deltalake(placed.folder / "warehouse/runs", row.select(row.column_names[::-1]), mode="append")
    assert len(placed("runs", "--json").rows) == 2
