"""Every format, through either supplier of batches, gives the same table."""

import gzip
import json
import uuid
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.csv
import pytest

ROWS = [
    {
        "uid": None if n % 17 == 0 else 12_000 + n % 70,
        "ts": datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=19 * n),
        "geo": {"country": ["JP", "NA", "中国", None][n % 4]},
        "amount": [0, 0.5, 12.5, None, 9][n % 5],
        "shop": f"0{n % 2}",
    }
    for n in range(300)
]
TABLE = pa.Table.from_pylist(ROWS)
SETTINGS = {
    "top": 'timezone = "Asia/Tokyo"',
    "dimensions": '{ country = "geo.country", shop = "shop" }',
    "more": """[events.segments]
        buyers = "amount > 0 AND geo.country <> 'JP'"
        first_shop = "shop = '01'"
    """,
}


def nanosecond_parquet(project, spark):
    table = TABLE.set_column(0, "UID", TABLE["uid"].cast(pa.float64()))
    project.write("logs/a.parquet", table.set_column(1, "ts", TABLE["ts"].cast(pa.timestamp("ns", "UTC")))[:100])
    local = pa.compute.local_timestamp(TABLE["ts"].cast(pa.timestamp("ns", "Asia/Tokyo")))
    project.write("logs/b [1].parquet", TABLE.set_column(1, "ts", local)[100:])


def spark_parquet(project, spark):
    spark.createDataFrame(TABLE).write.partitionBy("shop").parquet(f"{project.folder}/logs")


def csv(project, spark):
    (project.folder / "logs").mkdir()
    pyarrow.csv.write_csv(TABLE.flatten(), project.folder / "logs/a.csv")


def json_lines(project, spark):
    for shop in ("00", "01"):
        lines = []
        for n, row in enumerate(row for row in ROWS if row["shop"] == shop):
            seconds = int(row["ts"].timestamp())
            uid = row["uid"] and [row["uid"], float(row["uid"]), str(row["uid"])][n % 3]
            time = [seconds, str(seconds * 1000), seconds * 10**6, row["ts"].isoformat()][n % 4]
            lines.append(
                json.dumps({"uid": uid, "ts": time, "geo": row["geo"], "amount": row["amount"], "x": [n, {}][n % 2]})
            )
        text = "\n\n".join(lines).encode()
        if shop == "00":
            project.write("logs/shop=00/a.jsonl.gz", gzip.compress(text))
        else:
            project.write("logs/shop=01/a.json.zst", pa.compress(text, "zstd", asbytes=True))


def delta_with_deletions(project, spark):
    doomed = pa.Table.from_pylist([row | {"uid": 1} for row in ROWS], TABLE.schema)
    writer = spark.createDataFrame(pa.concat_tables([TABLE, doomed])).coalesce(1).write.format("delta")
    writer.option("delta.enableDeletionVectors", "true").save(f"{project.folder}/logs")
    spark.sql(f"DELETE FROM delta.`{project.folder}/logs` WHERE uid = 1")
    assert list((project.folder / "logs").glob("deletion_vector*"))


@pytest.fixture
def expected(new_project, request):
    if not hasattr(request.module, "_expected"):
        project = new_project("expected")
        project.configure(**SETTINGS)
        project.write("logs/a.parquet", TABLE)
        project("sketch")
        buyers = {r["uid"] for r in ROWS if r["uid"] and r["amount"] and r["geo"]["country"] in ("NA", "中国")}
        assert project.users("segment:buyers") == len(buyers)
        request.module._expected = project.table("segment_sketches")
    return request.module._expected


@pytest.mark.parametrize("write", [nanosecond_parquet, spark_parquet, csv, json_lines, delta_with_deletions])
def test_formats_give_equal_tables(project, spark, expected, write):
    project.configure(**SETTINGS)
    write(project, spark)
    project("sketch", "--date", "2026-03-02")
    assert project.table("segment_sketches") == [row for row in expected if row["day"].day == 2]
    assert "300 rows read = 282 accepted + 18 skipped + 0 rejected" in project("sketch").err
    assert project.table("segment_sketches") == expected


def test_json_rejects_keep_their_line_and_rare_fields_are_found(project):
    project.configure(more="[events.segments]\nrare = \"array_contains(tags, 'x') AND member\"")
    lines = [json.dumps({"uid": n, "ts": "2026-03-01", "site": "a"}) for n in range(2500)]
    lines += [
        '{"uid": 5, "ts": "2026-03-01", "tags": ["x"], "member": true}',
        '{"uid": 6, "ts',
        '{"uid": 7, "ts": "soon"}',
    ]
    path = project.write("logs/a b.json", "\n".join(lines))
    assert "2,503 rows read = 2,501 accepted + 0 skipped + 2 rejected" in project("sketch").err
    assert [(row["file"], row["row"]) for row in project.table("rejects")] == [
        (str(path), '{"uid": 6, "ts'),
        (str(path), '{"uid":"7","ts":"soon","site":null}'),
    ]
    assert project.users("segment:rare") == 1


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("nonsense(amount)", "cannot evaluate the rule bad"),
        ("amount + 1", "not true or false"),
        ("1 / amount > 0", "Division by zero"),
    ],
)
def test_a_rule_that_fails_is_the_users_to_mend(project, rule, message):
    project.configure(dimensions="[]", more=f"[events.segments]\nbad = '{rule}'")
    project.write("logs/a.parquet", TABLE)
    assert message in project("sketch", status=2).err


@pytest.mark.parametrize("amount", ["12,5", "3 kg"])
def test_a_rule_never_passes_over_a_number_that_it_cannot_read(project, amount):
    project.configure(more="[events.segments]\nbuyers = 'amount > 0'")
    project.write("logs/a.csv", f"uid;ts;site;amount\nu;2026-03-01;a;{amount}\n")
    assert f"'{amount}' is not a plain number" in project("sketch", status=2).err


def test_damage_that_only_a_task_meets_is_named(project):
    project.configure(dimensions="[]")
    path = project.write("logs/a.parquet", TABLE)
    path.write_bytes(b"PAR1" + b"\xff" * 100 + path.read_bytes()[104:])
    refusal = project("sketch", status=2).err
    assert f"Cannot read {path}" in refusal
    assert "Repair or remove" in refusal


def test_nan_in_json_is_a_missing_value(project):
    project.configure(more="[events.segments]\nbuyers = 'amount > 0'")
    rows = [{"uid": float("nan"), "site": "a", "amount": 1}, {"uid": 1, "site": float("nan"), "amount": float("nan")}]
    project.write("logs/a.json", "\n".join(json.dumps(row | {"ts": "2026-03-01"}) for row in rows))
    assert "1 accepted + 1 skipped" in project("sketch").err
    assert [row["dimension"] for row in project.table("segment_sketches")] == ["all"]


def test_a_column_that_came_later_is_null_on_earlier_days(project):
    project.configure(dimensions='["campaign"]', more="[events.segments]\nbig = 'amount > 0'")
    project.write("logs/1.parquet", [{"uid": 1, "ts": "2026-03-01"}])
    project.write("logs/9.parquet", [{"uid": 2, "ts": "2026-03-09", "campaign": "a", "amount": 1}])
    project("sketch", "--date", "2026-03-01")
    assert project.users("NOT (campaign:a OR segment:big)") == 1


def test_uuid_ids_are_their_usual_text(project):
    ids = [uuid.UUID(int=n * 2**100 + 0xAB) for n in range(3)]
    column = pa.array([*(id_.bytes for id_ in ids), None], pa.uuid())
    project.write("logs/a.parquet", {"uid": column, "ts": ["2026-03-01"] * 4, "site": ["a", "a", "b", "a"]})
    project("export", "site:a", "--out", project.folder / "a.csv")
    assert (project.folder / "a.csv").read_text().replace('"', "").split() == ["user", *map(str, ids[:2])]
    project.configure(more="[events.segments]\nany = 'site IS NOT NULL'")
    project("sketch")
    assert project.users("segment:any") == 3
