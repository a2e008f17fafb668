"""Avro, ORC, W3C logs, the layouts of JSON, and a CSV file that several tasks share."""

import csv
import gzip
import io
import json
import random
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyarrow import orc

from sketchlake import UserError
from sketchlake.articles.opening import open_articles
from sketchlake.config import ArticlesConfig, SourceConfig
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Batch, Request

MOMENT = datetime(2026, 3, 1, 20, tzinfo=UTC)


def read(path, names, **keys):
    source = open_source("events", SourceConfig(path=str(path), **keys), Request(names[:1], names[1:]))
    batches = list(source.local_batches())
    tables = [pa.table(batch.columns) for batch in batches if isinstance(batch, Batch)]
    bad = [line for batch in batches if not isinstance(batch, Batch) for line in batch.lines]
    return [tuple(row.values()) for table in tables for row in table.to_pylist()], bad


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_avro(project, codec):
    fields = {
        "uid": {"type": "string", "logicalType": "uuid"},
        "ts": ["null", {"type": "long", "logicalType": "timestamp-millis"}],
        "geo": {"type": "record", "name": "Geo", "fields": [{"name": "country", "type": ["null", "string"]}]},
        "home": ["null", "Geo"],
        "code": ["long", "string"],
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        "tags": {"type": "map", "values": "string"},
    }
    schema = {
        "type": "record",
        "name": "E",
        "namespace": "n",
        "fields": [{"name": k, "type": v} for k, v in fields.items()],
    }
    row = {
        "uid": uuid.UUID(int=1),
        "ts": MOMENT,
        "geo": {"country": "JP"},
        "price": Decimal("1.50"),
        "tags": {"a": "b"},
    }
    content = io.BytesIO()
    fastavro.writer(content, schema, [row | {"code": 7, "home": None}, row | {"code": "x", "home": row["geo"]}], codec)
    project.write("logs/site=a/part-0", content.getvalue())
    common = (str(row["uid"]), MOMENT, Decimal("1.50"), "b", "a")
    columns = ["uid", "ts", "price", "tags.a", "site", "code", "home.country"]
    assert read(project.folder / "logs", columns)[0] == [(*common, "7", None), (*common, "x", "JP")]
    with pytest.raises(UserError, match="Cannot read"):
        read(project.write("cut.avro", content.getvalue()[:-30]), ["uid"])


def test_orc_is_read_by_stripe(tmp_path):
    table = pa.table({"uid": range(5000), "ts": [MOMENT] * 5000, "geo": [{"country": "JP"}] * 5000})
    orc.write_table(table, tmp_path / "a.orc", stripe_size=1024, batch_size=500)
    assert orc.ORCFile(tmp_path / "a.orc").nstripes > 1
    assert read(tmp_path, ["uid", "ts", "geo.country"], where="uid > 0")[0] == [
        (n, MOMENT, "JP") for n in range(1, 5000)
    ]


def test_a_cloudfront_log_has_its_times_in_utc(project):
    log = "#Version: 1.0\n#Fields: date time c-ip cs(Host) cs(Referer)\n"
    log += '2026-03-01\t14:59:59\t10.0.0.1\ta.example\t-\n2026-03-01\t15:00:00\t10.0.0.2\t-\t"a b\n'
    project.write("logs/E2ABC.2026-03-01-15.a1b2.gz", gzip.compress(log.encode()))
    keys = {"user": '"c-ip"', "time": 'time = ["date", "time"]', "dimensions": '{ site = "cs(Host)" }'}
    project.configure(top='timezone = "Asia/Tokyo"', **keys)
    project("sketch")
    assert [project.users("all", date=day) for day in ("2026-03-01", "2026-03-02")] == [1, 1]
    assert [project.users("site:a.example", date=day) for day in ("2026-03-01", "2026-03-02")] == [1, 0]


def test_an_iis_log_may_change_its_fields(project):
    lines = ["\ufeff#Software: IIS", "#Fields: c-ip sc-status", "10.0.0.1 200 ", "torn", "#Date: 2026-03-01"]
    lines += ["#Fields: sc-status s-port c-ip", "- 80 10.0.0.2", ""]
    path = project.write("u_ex260301.log", "\r\n".join(lines))
    assert read(path, ["c-ip", "sc-status"]) == ([("10.0.0.1", "200"), ("10.0.0.2", None)], ["torn"])


@pytest.mark.parametrize("seed", range(12))
def test_a_csv_file_gives_the_same_rows_however_it_is_cut(project, monkeypatch, seed):
    rng = random.Random(seed)
    notes = [["plain"], ['5" pipe', "x"], ["a\n7,b,c\nd", 'say "hi"', ",\n,", '"\n"', "東京"]][seed % 3]
    rows = [(str(n), rng.choice(notes), "end") for n in range(200)]
    text = io.StringIO()
    csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"])).writerows([("uid", "note", "last"), *rows])
    path = project.write("a.csv", "A title\n" + text.getvalue().replace('"5"" pipe"', '5" pipe'))
    monkeypatch.setattr("sketchlake.formats.delimited._PIECE_BYTES", rng.choice([50, 97, 700]))
    assert read(path, ["uid", "note", "last"]) == (rows, [])
    source = open_source("events", SourceConfig(path=str(path)), Request(["uid"]))
    assert sum(any(source.reader().read(piece)) for piece in source.pieces()) >= 4


OBJECTS = [{"uid": str(n), "note": ['}{"', "a\\", "[東京]\n"][n % 3], "more": [{"uid": {}}, {}]} for n in range(50)]
LAYOUTS = {
    "a.json": json.dumps(OBJECTS),
    "indented.json": "\ufeff" + json.dumps(OBJECTS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
    "a-line-each.json": "[\n" + ",\n".join(map(json.dumps, OBJECTS)) + "\n]\n",
    "stream-1-2026-03-01-10-00-00-abc": "".join(map(json.dumps, OBJECTS)),
    "some-breaks.json": "".join(json.dumps(each) + "\n" * (n % 2) for n, each in enumerate(OBJECTS)),
    "indented-objects.json": "\n".join(json.dumps(each, indent=1) for each in OBJECTS),
}


@pytest.mark.parametrize("block_bytes", [1 << 20, 301, 7])
@pytest.mark.parametrize("name", LAYOUTS)
def test_json_objects_however_they_are_laid_out(project, monkeypatch, name, block_bytes):
    monkeypatch.setattr("sketchlake.formats.json_lines._PIECE_BYTES", 1000)
    monkeypatch.setattr("sketchlake.formats.json_reader._BLOCK_BYTES", block_bytes)
    path = project.write(name, LAYOUTS[name])
    assert read(path, ["uid", "note"]) == ([(each["uid"], each["note"]) for each in OBJECTS], [])


def test_a_torn_object_cannot_swallow_those_after_it(project):
    whole = '{"uid": "7", "geo": {"city": "a"}, "n": [1, 2]}'
    for length in range(1, len(whole)):
        rows, bad = read(project.write("a.json", whole + whole[:length] + whole * 20), ["uid"])
        assert (len(bad), set(rows)) == (1, {("7",)})
        assert len(rows) >= 20


def test_json_values_of_another_shape_and_text_that_is_not_unicode(project):
    lines = [
        b'{"uid": "a", "tags": ["x"], "title": "\\ud83d\\ude00 \\ud83d"}',
        b'{"uid": "b", "tags": null, "title": "\xe9"}',
    ]
    path = project.write("a.json", b"\n".join([*lines, b'{"uid": "c", "tags": "x"}', b'{"uid": "\xe9"}']))
    rows, bad = read(path, ["uid", "first"], columns={"first": "get(tags, 0)"})
    assert (rows, len(bad)) == ([("a", "x"), ("b", None)], 2)


def test_json_folders_may_differ_and_dated_ones_are_skipped(project):
    event = json.dumps({"uid": "u", "ts": "2026-03-05T10:00:00Z"})
    project.write("logs/a.jsonl", event)
    project.write("logs/site=x/b.jsonl", event)
    assert read(project.folder / "logs", ["uid", "site"])[0] == [("u", None), ("u", "x")]
    project.write("logs/2026/03/05/10/stream-1.gz", gzip.compress(event.encode() * 3))
    project.write("logs/2026/03/01/10/stream-1", '{"damaged')
    project.write("logs/2026/03/20/10/stream-1", '{"damaged')
    assert "5 rows read = 5 accepted" in project("sketch", "--date", "2026-03-05").err


@pytest.mark.parametrize("name", ["a.parquet", "a.json"])
def test_only_the_nested_fields_in_use_are_read(project, name):
    rows = [{"uid": "u", "params": [{"key": "page", "value": {"number": 1, "text": "/a"}, "note": "x"}]}]
    path = project.write(name, rows if name.endswith("parquet") else json.dumps(rows))
    config = SourceConfig(path=str(path), columns={"page": "get(filter(params, p -> p['key'] = 'page'), 0).Value.text"})
    source = open_source("events", config, Request(["page"]))
    assert next(source.stored_batches()).columns["params"].to_pylist() == [[{"key": "page", "value": {"text": "/a"}}]]
    assert next(source.local_batches()).columns["page"].to_pylist() == ["/a"]


def test_libsvm_with_where(project):
    config = ArticlesConfig.model_validate(
        {"path": str(project.write("a.svm", "1 3:1\n-1 4:1\n+1 5:2\n")), "where": "label > 0"}
    )
    [batch] = open_articles(config).local_batches()
    assert pa.table(batch.columns).to_pydict() == {"line": ["1", "3"], "features": [["3"], ["5"]]}


def test_a_delta_feature_that_only_spark_reads_is_named(project):
    write_deltalake(project.folder / "t", pa.table({"uid": [1]}))
    features = {"readerFeatures": ["typeWidening"], "writerFeatures": ["typeWidening"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    project.write(f"t/_delta_log/{1:020}.json", json.dumps(protocol))
    with pytest.raises(UserError, match=r"(?i)Only Spark reads .*typeWidening"):
        read(project.folder / "t", ["uid"])


def test_orc_and_a_stream_as_spark_writes_them(spark, project):
    spark.createDataFrame([("u", MOMENT)], "uid string, ts timestamp").coalesce(1).write.orc(f"{project.folder}/in")
    stream = spark.readStream.schema("uid string, ts timestamp").orc(f"{project.folder}/in").writeStream.format("orc")
    stream = stream.option("checkpointLocation", f"{project.folder}/state").trigger(availableNow=True)
    stream.start(f"{project.folder}/out").awaitTermination()
    [written] = (project.folder / "out").glob("*.orc")
    project.write("out/part-of-a-retried-task.orc", written.read_bytes())
    [(uid, moment)] = read(project.folder / "out", ["uid", "ts"])[0]
    assert (uid, moment.replace(tzinfo=None)) == ("u", MOMENT.astimezone().replace(tzinfo=None))
    assert moment.utcoffset() is not None
