"""Delta tables as input. Spark's own reader is the oracle."""

import shutil
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import WriterProperties, write_deltalake

from sketchlake.config import SourceConfig
from sketchlake.days import DayRange
from sketchlake.errors import UserError
from sketchlake.formats import delta
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Request
from sketchlake.sources.window import Window

COLUMNS = ["uid", "ts", "geo.city", "shop", "day", "late", "tags"]


def opened(folder, columns=COLUMNS, window=None):
    request = Request(columns, lists=["tags"], window=window)
    return open_source("events", SourceConfig(path=str(folder)), request)


def rows_of(source):
    batches = [batch for piece in source.pieces() for batch in source.reader().read(piece)]
    assert {batch.file for batch in batches} == {source.config.path}
    rows = (zip(*(column.to_pylist() for column in batch.columns.values()), strict=True) for batch in batches)
    return sorted(row for own in rows for row in own)


@pytest.fixture(scope="module")
def lived_in(spark, tmp_path_factory):
    """Partitioned, with many row groups, rows deleted and updated in place, and columns that came later."""
    folder = tmp_path_factory.mktemp("delta") / "a log"
    table = f"delta.`{folder}`"
    spark.conf.set("parquet.block.row.count.limit", 150)
    spark.range(3000, numPartitions=1).selectExpr(
        "id AS uid",
        "timestamp_seconds(1772323200 + id * 60) AS ts",
        "named_struct('city', if(id % 7 = 0, NULL, 'c' || id % 5)) AS geo",
        "if(id % 3 = 0, NULL, 'a b%/' || id % 3) AS shop",
        "DATE '2026-03-01' AS day",
    ).write.format("delta").partitionBy("shop", "day").options(
        **{"delta.enableDeletionVectors": "true", "delta.randomizeFilePrefixes": "true"}
    ).save(str(folder))
    spark.conf.unset("parquet.block.row.count.limit")
    assert {pq.read_metadata(path).num_row_groups for path in folder.rglob("*.parquet")} == {7}
    spark.sql(f"ALTER TABLE {table} ADD COLUMNS (late INT, tags ARRAY<STRING>)")
    spark.sql(f"UPDATE {table} SET late = 1, tags = array('x') WHERE uid % 11 = 0 AND shop IS NOT NULL")
    spark.sql(f"DELETE FROM {table} WHERE uid BETWEEN 700 AND 1500 AND shop IS NOT NULL")
    assert list(folder.rglob("deletion_vector*"))
    return folder


@pytest.mark.parametrize("piece_bytes", [2000, 1 << 20])
def test_rows_are_those_that_spark_reads(spark, lived_in, monkeypatch, piece_bytes):
    monkeypatch.setattr(delta, "_PIECE_BYTES", piece_bytes)
    expected, source = spark.read.format("delta").load(str(lived_in)).select(COLUMNS).toArrow(), opened(lived_in)
    assert source.is_direct
    assert rows_of(source) == sorted(zip(*expected.to_pydict().values(), strict=True))
    assert len(rows_of(opened(lived_in, ["day"]))) == len(expected) == 3000 - 534


def test_a_damaged_deletion_vector_is_named(lived_in, tmp_path):
    copy = shutil.copytree(lived_in, tmp_path / "copy")
    for path in copy.rglob("deletion_vector*.bin"):
        path.write_bytes(path.read_bytes()[:-6] + bytes(6))
    with pytest.raises(UserError, match=r"deletion vector .* is damaged"):
        rows_of(opened(copy))
    for path in copy.rglob("deletion_vector*.bin"):
        path.unlink()
    with pytest.raises(UserError, match=r"\.bin is missing"):
        rows_of(opened(copy))


def test_clones_and_renamed_columns_go_through_spark(spark, lived_in, project):
    table = f"delta.`{project.folder}/logs`"
    spark.sql(f"CREATE TABLE {table} SHALLOW CLONE delta.`{lived_in}`")
    assert not opened(project.folder / "logs").is_direct
    mapping = {"delta.columnMapping.mode": "name"}
    frame = spark.read.format("delta").load(f"{project.folder}/logs").selectExpr("uid", "ts", "geo.city AS site")
    frame.write.format("delta").options(**mapping).save(f"{project.folder}/mapped")
    project.configure(path="mapped")
    project("sketch", "--date", "2026-03-01")
    assert project.users("site:c1") == frame.where("site = 'c1' AND uid < 1440").count() > 0


def test_a_partitions_time_without_a_zone_is_in_the_configs(spark, project):
    project.write("logs/ts=2026-03-01 20%3A00%3A00/a.parquet", {"uid": [1], "site": ["a"]})
    spark.sql(f"CONVERT TO DELTA parquet.`{project.folder}/logs` PARTITIONED BY (ts `TIMESTAMP`)")
    project.configure(top='timezone = "Asia/Tokyo"')
    assert "1 accepted" in project("sketch", "--date", "2026-03-01").err


@pytest.mark.parametrize("partition_by", [[], ["ts"]])
def test_a_date_that_python_cannot_hold_is_one_reject(spark, project, partition_by):
    rows = "id AS uid", "if(id = 0, DATE '0000-01-01', DATE '2026-03-01') AS ts", "'a' AS site"
    writer = spark.range(50, numPartitions=1).selectExpr(*rows).write.format("delta").partitionBy(*partition_by)
    writer.option("datetimeRebaseMode", "CORRECTED").save(f"{project.folder}/logs")
    assert "49 accepted + 0 skipped + 1 rejected" in project("sketch", "--date", "2026-03-01").err


def test_columns_with_alike_names_go_through_spark(tmp_path):
    write_deltalake(tmp_path, pa.table({"site_id": [1], "site__id": [2]}))
    assert not opened(tmp_path, ["site__id"]).is_direct


def test_a_dated_run_leaves_other_row_groups_unread(tmp_path):
    times = [datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=n) for n in range(240)]
    times[200] = None
    rows, groups = pa.table({"uid": range(240), "ts": times}), WriterProperties(max_row_group_size=12)
    write_deltalake(tmp_path, rows, writer_properties=groups)
    window = Window("ts", DayRange(*[date(2026, 3, 3)] * 2), "Asia/Tokyo", 0)
    assert [uid for uid, _ in rows_of(opened(tmp_path, ["uid", "ts"], window))] == [*range(36, 72), *range(192, 204)]


@pytest.mark.parametrize(("is_epoch", "partition_by"), [(True, None), (False, None), (False, "ts")])
def test_a_dated_run_leaves_other_files_unread(project, is_epoch, partition_by):
    for day in (1, 9):
        time = 1_772_280_000 + day * 86_400 if is_epoch else date(2026, 3, day)
        rows = pa.table({"uid": ["u"], "ts": [time], "site": ["a"]})
        write_deltalake(project.folder / "logs", rows, mode="append", partition_by=partition_by)
        if day == 1:
            next((project.folder / "logs").rglob("*.parquet")).write_text("damaged")
    project("sketch", "--date", "2026-03-09")
    assert project.users("all") == 1
    assert "Repair or remove" in project("sketch", status=2).err


def test_other_days_bad_times_do_not_stop_a_dated_run(project):
    times = [None if n % 100 == 0 else 1_772_323_200 + n // 100 * 86_400 for n in range(3000)]
    write_deltalake(project.folder / "logs", pa.table({"uid": range(3000), "ts": times, "site": ["a"] * 3000}))
    assert "99 accepted + 2,871 skipped + 30 rejected" in project("sketch", "--date", "2026-03-05").err


def test_a_table_without_rows_is_read(project):
    write_deltalake(
        project.folder / "logs",
        pa.table({"uid": [1], "ts": [date(2026, 3, 1)], "site": ["a"]})[:0],
        partition_by="site",
    )
    assert "0 rows read" in project("sketch", "--date", "2026-03-05").err
