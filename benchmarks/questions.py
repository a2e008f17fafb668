"""Each question through the command line, Python and the web API, on small and large tables."""

import subprocess
import sys
from contextlib import contextmanager

import duckdb
import httpx
import pandas as pd

import sketchlake
from audiences import QUERIES, exact_queries, large_log, sketched, timed, warehouse_of
from harness import BIN, JOBS, main, measure, report, submit, warm
from merchants import from_nothing, generated
from shapes import shaped_log
from similarity import corpus, run_articles

EXPRESSION = QUERIES[-1]


@contextmanager
def served(config):
    with subprocess.Popen(
        [BIN / "sketchlake", "serve", "--port", "0", "-c", config], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            with httpx.Client(base_url=server.stderr.readline().split()[-1], trust_env=False, timeout=600) as client:
                yield client
        finally:
            server.terminate()


def ask(name, config, questions):
    """A question is its command's arguments, its call, its path in the API, and DuckDB's query, or None of each."""
    with served(config) as client:
        for question, (arguments, call, path, sql) in questions.items():
            lake, figures = sketchlake.open(config), []
            if arguments:
                command = [BIN / "sketchlake", *arguments, "-c", config]
                figures.append(f"command {timed(subprocess.run, command, check=True, capture_output=True):.2f} s")
            figures.append(f"Python {timed(call, lake):.3f} s and then {timed(call, lake):.3f} s")
            if path:
                first, again = (
                    timed(lambda path: client.get(f"api/{path}").raise_for_status(), path) for _ in range(2)
                )
                figures.append(f"API {first:.3f} s and then {again:.3f} s")
            if sql:
                figures.append(f"DuckDB {timed(lambda sql: duckdb.sql(sql).fetchall(), sql):.2f} s")
            report(f"{name}, {question}", "; ".join(figures))


def audiences(options):
    logs = {name: shaped_log(options, name) for name in ("10,000 events", "a year of days", "a million sites")}
    for name, log in (logs | {"the large log": large_log(options)}).items():
        config, files = sketched(log), f"'{log}/*.parquet'"
        warm(log)
        warm(warehouse_of(log))
        each = "stack AS (UNPIVOT " + files + " ON site, category, region, device)"
        largest = f"WITH {each} SELECT name, value, count(DISTINCT uid) FROM stack GROUP BY ALL"
        largest += " ORDER BY 3 DESC LIMIT 100"
        members = f"SELECT uid FROM {files} WHERE site = 'site5'"
        questions = {
            "count": (
                ["count", EXPRESSION],
                lambda lake: lake.count(EXPRESSION),
                f"count?expression={EXPRESSION}",
                exact_queries(EXPRESSION, log)[1],
            ),
            "count of all": (
                ["count", "all"],
                lambda lake: lake.count("all"),
                "count?expression=all",
                exact_queries("all", log)[0],
            ),
            "segments": (
                ["segments"],
                lambda lake: lake.segments(limit=100),
                "segments?limit=100",
                None if "large" in name else largest,
            ),
            "profile": (
                ["profile", "site:site5"],
                lambda lake: lake.profile("site:site5"),
                "profile?expression=site:site5",
                largest.replace("GROUP BY", f"WHERE uid IN ({members}) GROUP BY"),
            ),
            "trend": (
                None,
                lambda lake: lake.trend("site:site5"),
                "trend?expression=site:site5",
                f"SELECT ts::DATE, count(DISTINCT uid) FROM {files} WHERE site = 'site5' GROUP BY 1",
            ),
        }
        ask(name, config, questions)


def exact(options):
    """`count --exact` and `export`, against DuckDB as a whole process."""
    for log in (large_log(options, 0.1), large_log(options)):
        config, out = sketched(log), options.work / "exported.parquet"
        warm(log)
        sql = exact_queries(EXPRESSION, log)[1]
        export = f"COPY ({sql.replace('count(*)', 'uid', 1)} ORDER BY uid) TO '{options.work / 'peer.parquet'}'"
        for name, ours, query in (
            ("count --exact", measure(BIN / "sketchlake", "count", "--exact", EXPRESSION, "-c", config), sql),
            ("export", submit(JOBS / "export_segment.py", EXPRESSION, "--out", out, "-c", config), export),
        ):
            peer = measure(sys.executable, "-c", f"import duckdb; print(duckdb.sql({query!r}))")
            report(f"{log.name}, {name}", f"{ours.seconds:.1f} s against {peer.seconds:.1f} s")


def articles(options):
    run_articles(options, corpus(options, 200_000), 10)
    questions = {
        "related": (["related", "3-7"], lambda lake: lake.related("3-7"), "article?id=3-7", None),
        "duplicates": (["duplicates", "3-7"], lambda lake: lake.duplicates("3-7"), None, None),
    }
    ask("200,000 articles", options.work / "articles.toml", questions)


def merchants(options):
    for records in (int(3e5 * options.scale), int(3e6 * options.scale)):
        config = generated(options, records)
        if not (config.parent / "warehouse").exists():
            from_nothing(config)
        pair = pd.read_csv(config.parent / "labels.csv", nrows=1).iloc[0]
        a, b = f"guide:{pair.id_a}", f"delivery:{pair.id_b}"
        name = pd.read_parquet(config.parent / "guide.parquet", columns=["name"]).name[0]
        questions = {
            "lookup": (
                ["lookup", "--name", name],
                lambda lake, name=name: lake.lookup(name),
                f"lookup?name={name}",
                None,
            ),
            "explain": (["explain", a, b], lambda lake, a=a, b=b: lake.explain(a, b), f"explain?a={a}&b={b}", None),
            "review": (["review"], lambda lake: lake.review(), "review", None),
            "coverage": (["coverage"], lambda lake: lake.coverage(), "coverage", None),
            "tables": (["tables"], lambda lake: lake.tables(), "tables", None),
        }
        ask(f"{records:,} records", config, questions)


if __name__ == "__main__":
    main({part.__name__: part for part in (audiences, exact, articles, merchants)}, __doc__)
