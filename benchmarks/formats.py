"""`sketch` on one log in every format and as frames, and a database as a source and as the target of `publish`."""

import io
import os
import shutil
import time
from argparse import Namespace
from pathlib import Path

import duckdb
import fastavro
import polars
import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq
from deltalake import write_deltalake

import sketchlake
from audiences import config_for, large_log, warehouse_of
from harness import command, main, report, warm
from logs import DIMENSIONS
from shapes import ISO_TIME

SHARE = 0.04  # of the large log's events
FILES = 4


def by_duckdb(options: str):
    def write(events: pa.Table, file: Path) -> None:
        rows = f"SELECT * REPLACE ({ISO_TIME}) FROM events"
        duckdb.sql(f"SET TimeZone = 'UTC'; COPY ({rows}) TO '{file}' ({options})")

    return write


def write_avro(events: pa.Table, file: Path) -> None:
    moment = {"type": "long", "logicalType": "timestamp-micros"}
    fields = [{"name": name, "type": moment if name == "ts" else ["null", "string"]} for name in events.column_names]
    events = events.set_column(1, "ts", events["ts"].cast(pa.int64()))
    with file.open("wb") as stream:
        rows = (row for batch in events.to_batches(1 << 16) for row in batch.to_pylist())
        fastavro.writer(stream, {"type": "record", "name": "event", "fields": fields}, rows, codec="snappy")


def write_w3c(events: pa.Table, file: Path) -> None:
    by_duckdb("FORMAT csv, HEADER false, DELIMITER ' '")(events, file)
    file.write_bytes(f"#Fields: {' '.join(events.column_names)}\n".encode() + file.read_bytes())


# The suffix of each format's files, and the function that writes one.
WRITERS = {
    "Parquet": ("parquet", pq.write_table),
    "Delta": ("", lambda events, file: write_deltalake(file.parent, events, mode="append")),
    "ORC": ("orc", pyarrow.orc.write_table),
    "CSV": ("csv", by_duckdb("FORMAT csv")),
    "gzipped CSV": ("csv.gz", by_duckdb("FORMAT csv")),
    "W3C": ("log", write_w3c),
    "JSON Lines": ("jsonl", by_duckdb("FORMAT json")),
    "JSON arrays": ("json", by_duckdb("FORMAT json, ARRAY true")),
    "Avro": ("avro", write_avro),
}


def events_of(options: Namespace) -> pa.Table:
    return pq.read_table(large_log(options, SHARE))


def users_in(config: Path | dict) -> str:
    return f"{sketchlake.open(config).count('site:site7').users:,} users of one site"


def files(options: Namespace) -> None:
    events = events_of(options)
    step = -(-len(events) // FILES)
    for name, (suffix, write) in WRITERS.items():
        log = options.work / f"as-{name.replace(' ', '-')}-{len(events)}"
        if not log.exists():
            log.mkdir()
            for number in range(FILES):
                write(events.slice(number * step, step), log / f"part-{number}.{suffix}")
        shutil.rmtree(warehouse_of(log), ignore_errors=True)
        warm(log)
        used = command("sketch", "-c", config_for(log))
        report(f"sketch, {name}", f"{used.seconds:.1f} s, {used.total_mb} MB; {users_in(config_for(log))}")


def frames(options: Namespace) -> None:
    events = events_of(options)
    warehouse = options.work / "frames-warehouse"
    config = {"warehouse": str(warehouse), "events": {"user": "uid", "time": "ts", "dimensions": list(DIMENSIONS)}}
    for name, frame in (("Arrow", events), ("pandas", events.to_pandas()), ("Polars", polars.from_arrow(events))):
        shutil.rmtree(warehouse, ignore_errors=True)
        started = time.perf_counter()
        sketchlake.open(config).run("sketch", sources={"events": frame})
        report(f"sketch, a frame of {name}", f"{time.perf_counter() - started:.1f} s; {users_in(config)}")


def copy_in(database: psycopg.Connection, table: str, rows: pa.Table) -> float:
    """Times a bare COPY of rows that are CSV already, which is the least that a load can take."""
    text = io.BytesIO()
    pyarrow.csv.write_csv(rows, text)
    started = time.perf_counter()
    with database.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write(text.getbuffer())
    return time.perf_counter() - started


def postgresql(options: Namespace) -> None:
    """POSTGRES names an empty database as HOST:PORT/NAME, which the user `postgres` can open without a password."""
    if not (address := os.environ.get("POSTGRES")):
        return
    login = f'"jdbc:postgresql://{address}"\nlogin = "postgres"\n'
    config = options.work / "postgresql.toml"
    config.write_text(
        f'warehouse = "postgresql-warehouse"\n[events]\npath = {login}table = "events"\nuser = "uid"\ntime = "ts"\n'
        f'dimensions = {list(DIMENSIONS)}\n[recommend]\nitem = "site"\ntop = 500\n[publish]\nurl = {login}'
    )
    shutil.rmtree(options.work / "postgresql-warehouse", ignore_errors=True)
    events = events_of(options)
    with psycopg.connect(f"postgresql://postgres@{address}", autocommit=True) as database:
        texts = ", ".join(f"{name} text" for name in DIMENSIONS)
        database.execute(f"DROP TABLE IF EXISTS events; CREATE TABLE events (uid text, ts timestamptz, {texts})")
        copy_in(database, "events", events)
        database.execute("ALTER TABLE events ADD id bigserial PRIMARY KEY; ANALYZE events")
        report("sketch, PostgreSQL", f"{command('sketch', '-c', config).seconds:.1f} s; {users_in(config)}")
        command("recommend", "-c", config)
        published = command("publish", "recommendations", "-c", config)
        rows = sketchlake.open(config).table("recommendations")
        database.execute("DROP TABLE IF EXISTS copied; CREATE TABLE copied (LIKE recommendations INCLUDING ALL)")
        floor = copy_in(database, "copied", rows)
    report(f"publish {len(rows):,} rows", f"{published.seconds:.1f} s, against {floor:.1f} s for a bare COPY")


if __name__ == "__main__":
    main({part.__name__: part for part in (files, frames, postgresql)}, __doc__)
