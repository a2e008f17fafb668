"""`sketch` on logs as Segment and GA4 deliver them, with the example configs, beside Spark SQL that shapes them too."""

import shutil
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

import sketchlake
from audiences import report_race
from harness import HERE, JOBS, command, main, report, submit, warm
from logs import DAYS, FILES, FIRST_SECOND, user_ids, zipf_column

EXAMPLES = HERE.parent / "conf" / "examples"
PARQUET_EVENTS, JSON_EVENTS = 100_000_000, 14_000_000
ROWS_AT_ONCE = 1 << 19
BROWSER = "Mozilla/5.0 (Linux; Android 14) AppleWebKit/537.36 (KHTML, like Gecko) Mobile Safari/537.36 Chrome/"

Shape = Callable[[pa.Array, np.ndarray, np.ndarray, np.random.Generator], pa.Table]


def joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def chosen(shares: dict[str | None, float], rows: int, rng: np.random.Generator) -> pa.Array:
    return pa.array(list(shares), pa.string()).take(rng.choice(len(shares), rows, p=list(shares.values())))


def struct(**fields: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def pages(rows: int, rng: np.random.Generator) -> tuple[pa.Array, pa.Array]:
    """Paths and URLs: 2,000 sites with up to 100,000 pages each, so that few URLs repeat."""
    paths = zipf_column("/articles/", 100_000, rows, rng)
    queries = chosen({"": 0.8, "?utm_source=newsletter&utm_medium=email": 0.2}, rows, rng)
    return paths, joined("https://", zipf_column("www.site", 2000, rows, rng), ".example", paths, queries)


def segment_events(ids: pa.Array, users: np.ndarray, micros: np.ndarray, rng: np.random.Generator) -> pa.Table:
    rows = len(users)
    kinds = chosen({"page": 0.7, "track": 0.25, "identify": 0.05}, rows, rng)
    events = chosen({"Product Viewed": 0.7, "Product Added": 0.22, "Order Completed": 0.08}, rows, rng)
    paths, urls = pages(rows, rng)
    page = struct(path=paths, url=urls, referrer=zipf_column("https://referrer.example/", 300, rows, rng))
    return pa.table(
        {
            "type": kinds,
            "messageId": user_ids(rows, rng),
            "timestamp": pa.array(micros // 1000, pa.timestamp("ms", "UTC")),
            "anonymousId": ids.take(users),
            "userId": pc.if_else(users % 4 == 0, joined("user-", pa.array(users).cast(pa.string())), ""),
            "event": pc.if_else(pc.equal(kinds, "track"), events, None),
            "context": struct(
                locale=zipf_column("locale", 20, rows, rng), userAgent=zipf_column(BROWSER, 40, rows, rng), page=page
            ),
            "properties": struct(value=pa.array(rng.integers(0, 10_000, rows) / 100)),
        }
    )


def ga4_events(ids: pa.Array, users: np.ndarray, micros: np.ndarray, rng: np.random.Generator) -> pa.Table:
    rows = len(users)
    paths, urls = pages(rows, rng)
    no_text = pa.nulls(rows, pa.string())
    no_number = pa.nulls(rows, pa.int64())
    parameters = {
        "ga_session_id": (no_text, pa.array(micros // 1_800_000_000 * 1800)),
        "ga_session_number": (no_text, pa.array(users % 9)),
        "page_location": (urls, no_number),
        "page_title": (paths, no_number),
        "page_referrer": (zipf_column("https://referrer.example/", 300, rows, rng), no_number),
        "engagement_time_msec": (no_text, pa.array(rng.integers(0, 60_000, rows))),
    }
    items = [
        struct(key=pa.repeat(key, rows), value=struct(string_value=text, int_value=number))
        for key, (text, number) in parameters.items()
    ]
    by_event = np.arange(len(items) * rows).reshape(len(items), rows).T.ravel()
    offsets = np.arange(rows + 1, dtype=np.int32) * len(items)
    names = {"page_view": 0.6, "user_engagement": 0.2, "scroll": 0.1, "session_start": 0.08, "purchase": 0.02}
    return pa.table(
        {
            "event_timestamp": micros,
            "event_name": chosen(names, rows, rng),
            "event_params": pa.ListArray.from_arrays(offsets, pa.concat_arrays(items).take(by_event)),
            "user_pseudo_id": ids.take(users),
            "geo": struct(country=zipf_column("country", 47, rows, rng), city=zipf_column("city", 900, rows, rng)),
            "device": struct(
                category=zipf_column("device", 3, rows, rng), language=zipf_column("language", 20, rows, rng)
            ),
        }
    )


def write_json(table: pa.Table, path: Path) -> None:
    if "timestamp" in table.column_names:
        text = "strftime(make_timestamp(epoch_us(timestamp)), '%Y-%m-%dT%H:%M:%S.%gZ')"
        rows = f"SELECT * REPLACE ({text} AS timestamp) FROM events"
    else:  # BigQuery writes integers as text
        rows = "SELECT * REPLACE (event_timestamp::VARCHAR AS event_timestamp) FROM events"
    with duckdb.connect() as connection:
        connection.register("events", table)
        connection.execute(f"COPY ({rows}) TO '{path}' (FORMAT json, COMPRESSION gzip)")


def write_log(folder: Path, shape: Shape, kind: str, events: int) -> None:
    """Seven days in time order, with a user for every ten events, unless the folder is there already."""
    if (folder / "_SUCCESS").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(2026)
    ids = user_ids(events // 10, rng)
    span = DAYS * 86_400_000_000 // FILES
    for part in range(FILES):
        micros = FIRST_SECOND * 1_000_000 + np.sort(rng.integers(span * part, span * (part + 1), events // FILES))
        runs = np.array_split(micros, len(micros) // ROWS_AT_ONCE + 1)
        table = pa.concat_tables(shape(ids, rng.integers(0, len(ids), len(run)), run, rng) for run in runs)
        if kind == "parquet":
            pq.write_table(table, folder / f"part-{part:02}.parquet")
        else:
            write_json(table, folder / f"part-{part:02}.json.gz")
    (folder / "_SUCCESS").touch()


def race(options: Namespace, vendor: str, shape: Shape, kind: str) -> None:
    events = int(options.scale * (PARQUET_EVENTS if kind == "parquet" else JSON_EVENTS))
    home = options.work / f"{vendor}-{kind}-{events}"
    log = home / vendor
    write_log(log, shape, kind, events)
    config = home / "sketchlake.toml"
    shutil.copy(EXAMPLES / f"{vendor}.toml", config)
    shutil.rmtree(home / "peer-table", ignore_errors=True)
    warm(log)
    shutil.rmtree(home / "warehouse", ignore_errors=True)
    by_default = command("sketch", "-c", config)
    shutil.rmtree(home / "warehouse")
    on_spark = submit(JOBS / "sketch_segments.py", "-c", config)
    name = f"sketch, {events:,} events of {vendor} as {'Parquet' if kind == 'parquet' else 'gzipped JSON Lines'}"
    if options.alone:
        report(name, f"{by_default.seconds:.1f} s, and {on_spark.seconds:.1f} s through spark-submit")
        return
    peer = submit(HERE / "peer_real_logs.py", vendor, kind, log, home / "peer-table")
    report_race(name, by_default, on_spark, peer, 3 if kind == "parquet" else 2)
    compare(config, home / "peer-table")


def compare(config: Path, peer_table: Path) -> None:
    """Both sides must have shaped the log alike, or the race means nothing."""
    columns = ["day", "dimension", "value"]
    ours = DeltaTable(f"{sketchlake.open(config).config.warehouse}/segment_sketches").scan().read_all()
    theirs = DeltaTable(peer_table).scan().read_all()
    own, other = (
        {tuple(row.values()) for row in pa.table(each).select(columns).to_pylist() if row["dimension"] != "all"}
        for each in (ours, theirs)
    )
    report("  segment days", f"{len(own):,} against {len(other):,}", "the same ones", own == other)


PARTS = {
    "segment-parquet": lambda options: race(options, "segment", segment_events, "parquet"),
    "ga4-parquet": lambda options: race(options, "ga4", ga4_events, "parquet"),
    "segment-json": lambda options: race(options, "segment", segment_events, "json"),
    "ga4-json": lambda options: race(options, "ga4", ga4_events, "json"),
}

if __name__ == "__main__":
    main(PARTS, __doc__)
