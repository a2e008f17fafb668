"""Jobs from Python: frames as sources, a dict as config, the caller's Spark, its catalog, and a notebook."""

import re

import nbclient
import nbformat
import pandas as pd
import pytest

import sketchlake
from servers import ROOT

VISITS = pd.DataFrame({"uid": [1, 2, 2], "ts": ["2026-03-01", "2026-03-01", "2026-03-02"], "site": ["<b>a", "b", "b"]})
PLACES = pd.DataFrame({"id": ["kiosk"], "lat": [59.9], "lon": [10.7]})


@pytest.fixture
def lake(tmp_path):
    events = {"user": "uid", "time": "ts", "dimensions": ["site"]}
    return sketchlake.open({"warehouse": str(tmp_path / "it's ${here}"), "events": events, "places": {"id": "id"}})


def test_jobs_take_frames_and_their_commands_options(lake):
    assert lake.run("sketch", sources={"events": VISITS}, date="2026-03-02")["accepted"] == 1
    counts = lake.run(sources={"events": VISITS, "places": PLACES}, to="2026-03-02")
    assert (counts["sketch"]["days_written"], counts["places"]) == (1, {"places": 1})
    assert lake.run("nearby-join", sources={"stops": PLACES}, radius=5) == {"stops": 1, "pairs": 1}
    assert lake.table("segment_sketches")["value"].to_pylist() == ["all", "<b>a", "b", "all", "b"]
    assert {run["engine"] for run in lake.runs()} <= {"embedded", "spark"}


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("skech", {}, "Did you mean 'sketch'"),
        ("sketch", {"dat": "2026-03-01"}, "Did you mean 'date'"),
        ("run", {"full": True}, "no option 'full'"),
        ("export", {"expression": "all"}, "needs the option 'out'"),
        ("sketch", {"sources": {"event": VISITS}}, "Did you mean 'events'"),
        ("sketch", {"sources": {"events": VISITS[["uid"]]}}, "no column 'ts'"),
        ("sketch", {"sources": {"events": VISITS}, "engine": "fast"}, "Choose from"),
        ("sketch", {}, "`path`"),
    ],
)
def test_a_mistake_is_a_user_error(lake, job, options, message):
    with pytest.raises(sketchlake.UserError, match=message):
        lake.run(job, **options)


def test_results_show_as_tables_in_which_values_stay_text(lake):
    assert "<th>days_written</th>" in lake.run("sketch", sources={"events": VISITS})._repr_html_()
    assert "<td>site:&lt;b&gt;a</td>" in lake.segments()._repr_html_()
    assert "<td>2026-03-02</td><td>all</td><td>1</td>" in lake.trend("all")._repr_html_()
    assert lake.segments().to_pandas()["users"].tolist() == [2, 1, 1]


def test_the_callers_session_is_left_as_it_was_and_its_catalog_gets_the_tables(lake, spark):
    def state():
        return spark.sql("SET").collect(), spark.catalog.listTables()

    frame, before = spark.createDataFrame(VISITS), state()
    lake.run("sketch", sources={"events": frame})
    assert (lake.runs()[0]["engine"], lake.count("site:b").users, state()) == ("spark", 1, before)
    try:
        assert lake.run("register", schema="lake", spark=spark)["new"] == len(lake.tables())
        assert lake.run("register", schema="lake", spark=spark)["new"] == 0
        assert spark.sql("SELECT sum(events) FROM lake.segment_sketches WHERE value = 'all'").first()[0] == 3
        spark.sql("DROP TABLE lake.runs")
        spark.sql("CREATE VIEW lake.runs AS SELECT 1")
        with pytest.raises(sketchlake.UserError, match="runs exists, and is not"):
            lake.run("register", schema="lake", spark=spark)
    finally:
        spark.sql("DROP SCHEMA IF EXISTS lake CASCADE")
    assert lake.count("all").users == 2


def test_the_example_notebook_runs():
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    nbclient.execute(notebook, timeout=300)
    tables = [cell.outputs[-1].data["text/html"] for cell in notebook.cells if cell.cell_type == "code"]
    assert "<td>site:shop AND NOT segment:buyers</td>" in tables[2]
    links = pd.Series(re.findall(r"<td>(m[0-9a-f]+)</td>", tables[-1]))
    assert sorted(links.value_counts()) == [1, 2]
