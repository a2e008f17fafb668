"""`sketch` beside Spark SQL's sketch aggregates, and `count` beside DuckDB."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import duckdb
import numpy as np

import sketchlake
from harness import BIN, HERE, JOBS, Measured, command, main, measure, megabytes, report, submit, warm
from logs import DIMENSIONS, write_log
from sketchlake.audiences.evaluation import meets
from sketchlake.audiences.expression import ALL, And, Expression, Not, Term, terms
from sketchlake.audiences.parsing import parse

QUERIES = [
    "site:site1500",
    "site:site100",
    "site:site3",
    "device:device1",
    "all",
    "site:site50 OR site:site51 OR site:site700",
    "site:site20 AND device:device0",
    "region:region3 AND NOT category:category1",
    "site:site5 AND (region:region1 OR region:region2) AND NOT device:device2",
]


def large_log(options: Namespace, share: float = 1.0, name: str = "log", **shape) -> Path:
    events = int(100e6 * options.scale * share)
    return write_log(options.work / f"{name}-{events}", events, int(10e6 * options.scale), **shape)


def config_for(log: Path, dimensions=DIMENSIONS) -> Path:
    config = log.with_name(f"{log.name}.toml")
    config.write_text(
        f'warehouse = "{log.name}-warehouse"\n[events]\npath = "{log.name}"\nuser = "uid"\ntime = "ts"\n'
        f"dimensions = {json.dumps(list(dimensions))}\n"
    )
    return config


def warehouse_of(log: Path) -> Path:
    return log.with_name(f"{log.name}-warehouse")


def run_sketch(log: Path, dimensions=DIMENSIONS, on_spark: bool = False) -> Measured:
    shutil.rmtree(warehouse_of(log), ignore_errors=True)
    warm(log)
    config = config_for(log, dimensions)
    return submit(JOBS / "sketch_segments.py", "-c", config) if on_spark else command("sketch", "-c", config)


def report_race(name: str, by_default: Measured, on_spark: Measured, peer: Measured, least: float) -> None:
    for how, ours in (("the default command", by_default), ("spark-submit", on_spark)):
        ratio = peer.seconds / ours.seconds
        figure = f"{ours.seconds:.1f} s against {peer.seconds:.1f} s, {ratio:.2f}x, in {ours.total_mb} MB"
        report(f"{name}, {how}", figure, f"{least}x", ratio >= least)


def sketched(log: Path) -> Path:
    if not warehouse_of(log).exists():
        run_sketch(log)
    return config_for(log)


def race(name: str, log: Path, kind: str, least: float) -> None:
    by_default = run_sketch(log)
    on_spark = run_sketch(log, on_spark=True)
    output = log.with_name("peer-table")
    shutil.rmtree(output, ignore_errors=True)
    warm(log)
    peer = submit(HERE / "peer_sketch.py", kind, log, output, *DIMENSIONS)
    report_race(name, by_default, on_spark, peer, least)
    size, peer_size = megabytes(warehouse_of(log)), megabytes(output)
    figure = f"{size:.0f} MB, of which {megabytes(warehouse_of(log) / 'sampled_events'):.0f} MB are single events"
    report("  warehouse", f"{figure}, against {peer_size:.0f} MB", "at most 3x", size <= 3 * peer_size)


def parquet(options: Namespace) -> None:
    race("sketch, Parquet in time order", large_log(options), "parquet", 7)


def random_order(options: Namespace) -> None:
    race("sketch, Parquet in random order", large_log(options, name="shuffled", in_time_order=False), "parquet", 3)


def delta(options: Namespace) -> None:
    source = large_log(options)
    log = source.with_name(f"delta-{source.name}")
    if not log.exists():
        shutil.copytree(source, log, copy_function=os.link)
        submit(HERE / "make_delta_log.py", log)
    race("sketch, Delta with deletions", log, "delta", 1)


def json_lines(options: Namespace) -> None:
    source = large_log(options)
    log = source.with_name(f"json-{source.name}")
    if not log.exists():
        log.mkdir()
        for part in source.glob("*.parquet"):
            iso_time = "strftime(make_timestamp(epoch_us(ts)), '%Y-%m-%dT%H:%M:%S.%gZ')"
            rows = f"SELECT * REPLACE ({iso_time} AS ts) FROM '{part}'"
            duckdb.sql(f"COPY ({rows}) TO '{log / part.stem}.json'")
    race("sketch, JSON Lines", log, "json", 1)


def check_errors(name: str, counts: list, truths: list[int], limit: float) -> None:
    error = np.sqrt(np.mean([(count.users / truth - 1) ** 2 for count, truth in zip(counts, truths, strict=True)]))
    inexact = [(count, truth) for count, truth in zip(counts, truths, strict=True) if not count.exact]
    figure = f"{error:.2%} RMS over {len(counts)}, of which {len(counts) - len(inexact)} exact"
    report(f"error, {name}", figure, f"{limit:.0%}", error <= limit)
    if inexact:
        covered = np.mean([count.low <= truth <= count.high for count, truth in inexact])
        report("  intervals that hold the truth", f"{covered:.1%} of {len(inexact)}", "95%", covered >= 0.95)


def random_audiences(log: Path, shapes: list[str], least: int, count: int) -> dict[str, int]:
    """Expressions with at least so many users, and their true sizes."""
    rng = np.random.default_rng(0)
    ranks = {
        "site": [*range(16), *range(20, 120, 10), 200, 400, 800],
        "category": range(0, 48, 3),
        "region": range(0, 45, 3),
        "device": range(3),
    }
    pool = [Term(name, f"{name}{rank}") for name in ranks for rank in ranks[name]]
    bits = " | ".join(f"(({term.dimension} = '{term.value}')::BIGINT << {bit})" for bit, term in enumerate(pool))
    users = duckdb.sql(f"SELECT bit_or({bits}) AS bits FROM '{log}/*.parquet' GROUP BY uid").fetchnumpy()["bits"]
    members = {term: (users >> bit & 1).astype(bool) for bit, term in enumerate(pool)}
    audiences = {}
    while len(audiences) < count:
        text = rng.choice(shapes).format(*(pool[place] for place in rng.choice(len(pool), 4, replace=False)))
        if (size := int(meets(parse(text), members.__getitem__).sum())) >= least:
            audiences[text] = size
    return audiences


def accuracy(options: Namespace) -> None:
    log = large_log(options)
    lake = sketchlake.open(sketched(log))
    truths = {}
    for name in DIMENSIONS:
        rows = duckdb.sql(f"SELECT {name}, count(DISTINCT uid) FROM '{log}/*.parquet' GROUP BY 1").fetchall()
        truths |= {f"{name}:{value}": users for value, users in rows}
    mixes = ["{} AND {}", "{} AND NOT {}", "{} AND ({} OR {})", "{} AND {} AND NOT {}", "({} OR {}) AND NOT ({} OR {})"]
    small_site = write_log(options.work / "site-300000", 3_000_000, 300_000)
    for name, site, audiences, limit in [
        ("segments", lake, truths, 0.01),
        ("unions", lake, random_audiences(log, ["{} OR {}", "{} OR {} OR {} OR {}"], 1, 300), 0.01),
        ("AND/NOT from 1% of users", lake, random_audiences(log, mixes, lake.count("all").users // 100, 600), 0.02),
        (
            "AND/NOT from 300 of 300,000 users",
            sketchlake.open(sketched(small_site)),
            random_audiences(small_site, mixes, 300, 300),
            0.02,
        ),
    ]:
        check_errors(name, [site.count(text) for text in audiences], list(audiences.values()), limit)


def as_sql(expression: Expression) -> str:
    if isinstance(expression, Term):
        return f"bool_or({expression.dimension} = '{expression.value}')"
    if isinstance(expression, Not):
        return f"NOT {as_sql(expression.operand)}"
    return "(" + (" AND " if isinstance(expression, And) else " OR ").join(map(as_sql, expression.operands)) + ")"


def exact_queries(text: str, log: Path) -> list[str]:
    """The ways to ask DuckDB. The fastest counts."""
    expression, files = parse(text), f"'{log}/*.parquet'"
    test = " OR ".join("true" if term == ALL else f"{term.dimension} = '{term.value}'" for term in terms(expression))
    if " AND " not in text:
        return [f"SELECT count(DISTINCT uid) FROM {files} WHERE {test}"]
    first = terms(expression)[0]
    grouped = (
        f"SELECT count(*) FROM (SELECT uid FROM {files} WHERE ({test}) {{}} GROUP BY uid HAVING {as_sql(expression)})"
    )
    narrowed = f"AND uid IN (SELECT uid FROM {files} WHERE {first.dimension} = '{first.value}')"
    return [grouped.format(""), grouped.format(narrowed)]


def timed(function, *arguments, **options) -> float:
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def count(options: Namespace) -> None:
    log = large_log(options)
    config = sketched(log)
    warm(log)
    warm(warehouse_of(log))
    database = duckdb.connect()
    quiet = {"check": True, "capture_output": True}
    warm_ratios, cold_ratios = [], []
    for text in QUERIES:
        peer, sql = min(
            (timed(lambda sql: database.sql(sql).fetchall(), sql), sql) for sql in 2 * exact_queries(text, log)
        )
        first_sights = []
        for _ in range(5):
            lake = sketchlake.open(config)
            lake.count("site:site1999")  # the process is warm, but has not seen this query's segments
            first_sights.append(timed(lake.count, text))
        ours, again = statistics.median(first_sights), timed(lake.count, text)
        cold = min(timed(subprocess.run, [BIN / "sketchlake", "count", text, "-c", config], **quiet) for _ in range(2))
        script = f"import duckdb; print(duckdb.sql({sql!r}).fetchall())"
        peer_cold = min(timed(subprocess.run, [sys.executable, "-c", script], **quiet) for _ in range(2))
        warm_ratios.append(peer / ours)
        cold_ratios.append(peer_cold / cold)
        figure = f"{1e3 * ours:.1f} ms ({1e3 * again:.1f} again) against {peer:.2f} s"
        figure += f"; cold {cold:.2f} s against {peer_cold:.2f} s"
        report(f"  {text}", figure)
    for name, ratios, least in (("warm", warm_ratios, 100), ("cold", cold_ratios, 3)):
        figure = f"median {statistics.median(ratios):.1f}x, least {min(ratios):.1f}x"
        report(f"count, {name}", figure, f"{least}x", min(ratios) >= least)


def exact(options: Namespace) -> None:
    """`count --exact` and `export` against DuckDB's faster query. Each time is the median of three whole processes."""
    for log in (large_log(options, 0.1), large_log(options)):
        config = sketched(log)
        out = options.work / "exported.parquet"
        out.unlink(missing_ok=True)
        warm(log)
        text = QUERIES[-1]
        sql = min(exact_queries(text, log), key=lambda sql: duckdb_process(sql).seconds)
        export = f"COPY ({sql.replace('count(*)', 'uid', 1)} ORDER BY uid) TO '{options.work / 'peer.parquet'}'"
        for arguments, query in ((["count", "--exact", text], sql), (["export", text, "--out", out], export)):
            turns = [(command(*arguments, "-c", config).seconds, duckdb_process(query).seconds) for _ in range(3)]
            ours, peer = map(statistics.median, zip(*turns, strict=True))
            figure = f"{ours:.1f} s against {peer:.1f} s, {peer / ours:.2f}x"
            report(f"{log.name}, {arguments[0]}", figure, "1x", ours <= peer)
        on_spark = submit(JOBS / "export_segment.py", text, "--out", out, "-c", config)
        report("  export through spark-submit", f"{on_spark.seconds:.1f} s")
        same = (
            duckdb.read_parquet(str(out)).fetchall() == duckdb.read_parquet(f"{options.work}/peer.parquet").fetchall()
        )
        report("  the exported ids", "equal DuckDB's" if same else "differ", "equal", same)


def duckdb_process(sql: str) -> Measured:
    return measure(sys.executable, "-c", f"import duckdb; duckdb.execute({sql!r}).fetchall()")


REAL_LOGS = {
    "online-retail": (
        'user = "CustomerID"\ntime = "InvoiceDate"\ndimensions = { country = "Country", item = "StockCode" }\n'
        'segments = { returns = "Quantity < 0" }',
        [
            "all",
            'country:"United Kingdom" AND item:85123A AND NOT segment:returns',
            "country:France OR country:Germany",
        ],
    ),
    "msweb": (
        'user = ["split", "case_id"]\ndimensions = { area = "url" }',
        ["all", "area:/msdownload AND area:/ie AND NOT area:/search", "NOT (area:/support OR area:/products)"],
    ),
}


def real_config(options: Namespace, name: str, keys: str) -> Path:
    config = options.work / f"{name}.toml"
    shutil.rmtree(options.work / f"{name}-warehouse", ignore_errors=True)
    path = (options.data / "logs" / f"{name}.parquet").absolute()
    config.write_text(f'warehouse = "{name}-warehouse"\n[events]\npath = "{path}"\n{keys}\n')
    return config


def real(options: Namespace) -> None:
    for name, (keys, expressions) in REAL_LOGS.items() if options.data else ():
        config = real_config(options, name, keys)
        seconds = command("sketch", "-c", config).seconds
        asking = [BIN / "sketchlake", "count", *expressions, "-c", config, "--json"]
        ours, exact = (
            [
                json.loads(line)
                for line in subprocess.run(asking + more, capture_output=True, check=True).stdout.splitlines()
            ]
            for more in ([], ["--exact"])
        )
        agrees = all(count["low"] <= truth["users"] <= count["high"] for count, truth in zip(ours, exact, strict=True))
        figure = (
            f"sketch {seconds:.1f} s; count {[row['users'] for row in ours]}, exact {[row['users'] for row in exact]}"
        )
        report(name, figure, "within the intervals", agrees)


if __name__ == "__main__":
    parts = (parquet, random_order, delta, json_lines, accuracy, count, exact, real)
    main({part.__name__: part for part in parts}, __doc__)
