"""Sources that are frames or tables of the catalog, lookup tables, and a time in two columns."""

import pickle
from datetime import date, datetime, time
from tempfile import TemporaryDirectory

import geopandas
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sketchlake import UserError
from sketchlake.config_file import load_config
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import EngineRequest
from sketchlake.engine.session import open_engine
from sketchlake.places.reading import open_places
from sketchlake.sources.opening import open_source
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Request
from sketchlake.sources.times import to_days
from sketchlake.sql.conditions import Condition
from sketchlake.sql.types import spark_name, sql_type

EVENTS = pa.table(
    {
        "uid": ["a", "b", "c", "d", "e"],
        "article": [1, 2, 9, None, 1],
        "geo": [{"country": name} for name in ("JP", "NO", "JP", None, "bot")],
        "items": [[{"sku": "x"}, {"sku": "y"}], [], None, [{"sku": None}], []],
    }
)
ARTICLES = pa.table({"id": ["1", "2", None], "section": ["sport", "news", "none"], "words": [900, 80, 1]})
KEYS = {
    "user": "uid",
    "where": "geo.country IS DISTINCT FROM 'bot'",
    "columns": {"loud": "upper(section)"},
    "lookups": {"articles": {"on": {"article": "id"}, "keep": ("section", {"length": "words"})}},
}
REQUEST = Request(
    ["uid"], ["loud", "items.sku"], conditions={"long": Condition("length > 100")}, allows_label_lists=True
)
EXPECTED = [
    ("a", "SPORT", ["x", "y"], True),
    ("b", "NEWS", [], False),
    ("c", None, None, None),
    ("d", None, [None], None),
]


def configured(**keys):
    return load_config({"warehouse": "warehouse", "events": KEYS | keys})


def rows_of(batch):
    return zip(*(column.to_pylist() for column in [*batch.columns.values(), *batch.conditions.values()]), strict=True)


def scanned(config, request=REQUEST, session=None):
    def process(batches, account):
        account.summary = [batch.columns | batch.conditions for batch in batches]
        yield from ()

    source = open_source("events", config.events, request)
    asked = EngineRequest(session=session)
    with (
        TemporaryDirectory() as folder,
        open_engine(asked, config.timezone, Steps(), source.workload, folder) as engine,
    ):
        done = scan(engine, "events", source, process, Steps())
    assert (done.tally.read, done.tally.skipped.total()) == (5, 1)
    tables = [pa.table(columns) for summary in done.summaries for columns in summary]
    return sorted(tuple(row.values()) for table in tables for row in table.to_pylist())


@pytest.mark.parametrize(
    "as_frame",
    [
        lambda table: table,
        lambda table: table.to_reader(2),
        lambda table: table.to_pandas().assign(odd=object()).set_index(table.column_names[0]),
        lambda table: pl.from_arrow(table),
        lambda table: pl.from_arrow(table).lazy(),
    ],
)
def test_local_frames_need_no_path_and_no_spark(as_frame):
    config = configured().with_frames({"events": as_frame(EVENTS), "articles": as_frame(ARTICLES)})
    assert open_source("events", config.events, REQUEST).workload.needs_spark is None
    assert scanned(config) == EXPECTED
    assert b"sport" not in pickle.dumps(config)


def spark_frame(spark, table):
    return spark.createDataFrame(table.to_pylist(), spark_name(sql_type(pa.struct(table.schema))))


def test_spark_frames_and_tables_of_the_catalog(spark):
    events = spark_frame(spark, EVENTS)
    spark_frame(spark, ARTICLES).createOrReplaceTempView("sections")
    events.createOrReplaceTempView("clicks")
    lookups = {"articles": KEYS["lookups"]["articles"] | {"table": "sections"}}
    given = configured(lookups=lookups).with_frames({"events": events})
    assert open_source("events", given.events, REQUEST).workload.needs_spark == "reading the frame events"
    assert scanned(given, session=spark) == EXPECTED
    named = configured(table="clicks").with_frames({"articles": ARTICLES})
    assert scanned(named, session=spark) == EXPECTED
    with pytest.raises(UserError, match="cannot read the table nowhere"):
        scanned(configured(table="nowhere"), session=spark)


def test_steps_of_spark_and_of_the_task_follow_each_other(spark, project):
    project.write("logs/a.parquet", EVENTS[:2])
    project.write("logs/b.parquet", EVENTS[2:].set_column(1, "article", EVENTS["article"][2:].cast(pa.string())))
    config = configured(
        path=project.folder / "logs",
        where="reverse(geo.country) IS DISTINCT FROM 'tob'",
        columns={"key": "try_add(article, 0)", "loud": "upper(initcap(section))"},
        lookups={"articles": {"on": {"key": "id"}, "keep": ["section", {"length": "words"}]}},
    )
    assert scanned(config.with_frames({"articles": ARTICLES}), session=spark) == EXPECTED


def test_spark_reads_text_and_times_as_the_task_does(spark):
    local = pa.array([datetime(2026, 3, 1, 9)] * 5, pa.timestamp("ns"))
    more = {"n": ["120210000000000001"] * 5, "ts": ["2026/3/1 0:00Z"] * 5, "local": local, "absent": pa.nulls(5)}
    rules = ["n % 2 = 1", "hour(ts) = 9", "hour(local) = 9", "absent IS NULL", "NOT n < n"]
    request = Request(["uid"], conditions={rule: Condition(f"{rule} AND reverse(uid) = uid") for rule in rules})
    config = load_config({"warehouse": "w", "timezone": "Asia/Tokyo", "events": {"user": "uid", "where": "uid < 'e'"}})
    frame = pa.table(dict(zip(EVENTS.column_names, EVENTS.columns, strict=True)) | more)
    assert scanned(config.with_frames({"events": frame}), request, spark) == [(uid, *[True] * 5) for uid in "abcd"]


def test_a_lookup_from_a_file_matches_numbers_with_text(project):
    path = project.write("articles.csv", "ID,Section,words\n1.0,sport,900\n2,news,80\n,,\n")
    config = configured(lookups={"articles": KEYS["lookups"]["articles"] | {"path": path}})
    source = open_source("events", config.with_frames({"events": EVENTS}).events, REQUEST)
    assert [row for batch in source.local_batches() for row in rows_of(batch)] == EXPECTED


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ({}, "events: it has no `path`"),
        ({"events": EVENTS}, "events.lookups.articles: it has no `path`"),
        ({"evnts": EVENTS}, "Did you mean 'events'"),
        ({"events": [1]}, "a list is no frame"),
        (
            {"events": EVENTS, "articles": pa.concat_tables([ARTICLES, ARTICLES[1:]])},
            "has the key '2' in more than one",
        ),
        ({"events": EVENTS, "articles": ARTICLES[2:]}, "no row with a key"),
        ({"events": EVENTS, "articles": ARTICLES.drop(["words"])}, "no column 'words'"),
        ({"events": EVENTS.append_column("section", EVENTS["uid"]), "articles": ARTICLES}, "'section' already"),
    ],
)
def test_mistakes_with_frames_and_lookups(frames, message):
    with pytest.raises(UserError, match=message):
        open_source("events", configured().with_frames(frames).events, REQUEST)


def test_a_lookup_has_a_size_limit(monkeypatch):
    monkeypatch.setattr("sketchlake.sources.lookups.MOST_ROWS", 2)
    with pytest.raises(UserError, match="over the limit of 2 rows"):
        open_source("events", configured().with_frames({"events": EVENTS, "articles": ARTICLES}).events, REQUEST)


@pytest.mark.parametrize(
    ("day", "clock"),
    [
        ("2026-03-01", "23:30:00"),
        (date(2026, 3, 1), time(23, 30)),
        (datetime(2026, 3, 1), datetime(1899, 12, 31, 23, 30)),
        ("01.03.2026", "11:30 PM"),
        (20260301, 233000),
        ("2026-02-28", "15:30:00Z"),
        ("2026-03-01", None),
    ],
)
def test_a_time_in_two_columns(day, clock):
    config = load_config({"warehouse": "w", "events": {"user": "uid", "time": ["date", "time"]}})
    events = config.with_frames({"events": pd.DataFrame({"date": [day], "time": [clock]})}).events
    [batch] = open_source("events", events, Request([events.time_column])).local_batches()
    assert to_days(batch.columns[events.time_column], "Asia/Tokyo").tolist() == [20513]


def test_mixed_ids_and_a_geometry_in_pandas():
    frame = geopandas.GeoDataFrame({"id": [7.0, "x"]}, geometry=geopandas.points_from_xy([10, 11], [59, 60]), crs=4326)
    config = load_config({"warehouse": "w", "places": {"id": "id"}}).with_frames({"places": frame.to_crs(25833)})
    [batch] = open_places(config)[0].local_batches()
    assert batch.columns["id"].to_pylist() == ["7", "x"]
    assert batch.columns["geometry.lat"].to_pylist() == pytest.approx([59, 60])
