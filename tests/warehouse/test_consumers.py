"""Other programs read every table, and this version opens what an earlier one stored."""

import re
import tarfile

import polars
import pytest

import sketchlake
from merchanting import links
from servers import ROOT
from sketchlake.contracts import CONTRACTS


def test_delta_rs_polars_and_spark_read_every_table_and_run_its_pages_query(spark, demo):
    for contract in CONTRACTS:
        table, path = demo.delta(contract.name), str(demo.folder / "warehouse" / contract.name)
        assert table.protocol().min_reader_version == 1
        assert table.metadata().configuration["sketchlake.format"] == str(contract.format)
        rows, frame = len(demo.table(contract.name)), spark.read.format("delta").load(path)
        assert rows or contract.name == "rejects"
        assert polars.read_delta(path).shape == frame.toArrow().shape == (rows, len(frame.columns))
        assert frame.columns[: len(contract.columns)] == contract.schema.names
        frame.createOrReplaceTempView(contract.name)
    for contract in CONTRACTS:
        (query,) = re.findall(r"```sql\n(.+?)```", (ROOT / f"docs/tables/{contract.name}.md").read_text(), re.DOTALL)
        assert spark.sql(query).take(1) or contract.name == "rejects", query


@pytest.fixture
def stored(project):
    """Tiny inputs, and the warehouse of format 1 that was made of them."""
    with tarfile.open(ROOT / "tests/format-1.tar.gz") as archive:
        archive.extractall(project.folder, filter="data")
    return project


def test_a_stored_warehouse_of_format_1_opens_and_is_built_on(stored):
    lake = sketchlake.open(stored.config)
    assert {table.table for table in lake.tables()} == {
        path.name for path in (stored.folder / "warehouse").glob("[a-z]*")
    }
    assert (lake.count("site:a AND NOT site:b").users, lake.count("segment:kept").users) == (1, 3)
    assert lake.count("cluster:1").users == 3
    assert lake.duplicates("1") == ["2"]
    assert [place["name"] for place in lake.nearby([(59.9, 10.7)], 10)] == ["Kiosk"]
    before = links(stored)
    assert lake.lookup("福源记饺子馆", at=(40.05, 116.3))[0].merchant_id == before["shops:1"]
    stored.write("logs/b.csv", "uid,ts,site\nnew,2026-03-02,a\n")
    for table, column in (("runs", "job"), ("segment_sketches", "day")):
        stored.delta(table).alter.set_column_metadata(column, {"comment": "As another release worded it"})
    stored("run")
    stored("maintain", "--keep-days", 0)
    assert lake.count("site:a").users == 3
    assert links(stored) == before


def test_a_newer_format_is_refused(stored):
    stored.delta("places").alter.set_table_properties({"sketchlake.format": "2"}, raise_if_not_exists=False)
    for command in (["places"], ["nearby", "--stop", "1,2", "--limit", 1]):
        assert "newer sketchlake" in stored(*command, status=2).err
