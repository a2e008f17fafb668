"""Each question through the command line, Python and the web API, on small and large tables.

A command is a whole process. Python's first call is on a newly opened lake, in a process that has loaded its libraries,
as DuckDB has. One server answers all the questions about a warehouse, so it may have read their tables before.
The parts that start with `real` need `--data`.
"""

import subprocess
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import duckdb
import httpx
import pandas as pd
import pyarrow.parquet as pq

import sketchlake
from audiences import QUERIES, config_for, exact_queries, large_log, timed
from harness import BIN, main, measure, report, warm
from logs import DIMENSIONS, write_log
from merchant_sets import made_up, prepare, write_config
from places import towns, write_points
from shapes import shaped_log
from similarity import corpus
from sketchlake.lake import Lake
from sketchlake.warehouse.row_groups import forget_footers

EXPRESSION = QUERIES[-1]


@dataclass
class Question:
    command: list[Any]  # its arguments
    call: Callable[[Lake], object]
    route: str  # below /api
    body: object = None  # of a POST request
    sql: str | None = None  # DuckDB's exact answer


def route(path: str, **parameters: object) -> str:
    return f"{path}?{urlencode(parameters, doseq=True)}"


@contextmanager
def served(config: Path):
    command = [BIN / "sketchlake", "serve", "--port", "0", "-c", config]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=server.stderr.readline().split()[-1], trust_env=False, timeout=600) as client:
                yield client
        finally:
            server.terminate()


def request(client: httpx.Client, question: Question) -> None:
    client.request("POST" if question.body else "GET", f"api/{question.route}", json=question.body).raise_for_status()


def ask(name: str, config: Path, questions: dict[str, Question]) -> None:
    warm(Path(sketchlake.open(config).config.warehouse))
    with served(config) as client:
        for label, question in questions.items():
            lake = sketchlake.open(config)
            for _ in range(2):  # loads the libraries, and compiles the kernels
                question.call(lake)
            command = [BIN / "sketchlake", *map(str, question.command), "-c", config]
            figures = [f"command {timed(subprocess.run, command, check=True, capture_output=True):.2f} s"]
            forget_footers()
            lake = sketchlake.open(config)
            figures.append("Python " + ", ".join(f"{timed(question.call, lake):.3f}" for _ in range(3)))
            figures.append("API " + ", ".join(f"{timed(request, client, question):.3f}" for _ in range(3)))
            if question.sql:
                figures.append(f"DuckDB {timed(lambda sql: duckdb.sql(sql).fetchall(), question.sql):.2f} s")
            report(f"{name}, {label}", "; ".join(figures))


def built(config: Path, job: str = "run") -> Path:
    """The config, after a run of its jobs."""
    if not Path(sketchlake.open(config).config.warehouse, "runs").exists():
        measure(BIN / "sketchlake", job, "-c", config)
    return config


def project(options, name: str, sections: str) -> Path:
    folder = options.work / f"questions-{name}"
    folder.mkdir(exist_ok=True)
    (folder / "sketchlake.toml").write_text(f'warehouse = "warehouse"\n{sections}\n')
    return built(folder / "sketchlake.toml")


def count(text: str, sql: str | None = None, **keys: str) -> Question:
    flags = [part for key, value in keys.items() for part in (f"--{key}", value)]
    return Question(
        ["count", text, *flags], lambda lake: lake.count(text, **keys), route("count", expression=text, **keys), sql=sql
    )


def audience_questions(a: str, b: str, glob: str, by: str, many: list[str]) -> dict[str, Question]:
    """`a` and `b` are terms of different dimensions, `by` is a dimension, and `many` are some more terms."""
    return {
        "count": count(f"{a} AND NOT {b}"),
        "count of all": count("all"),
        "DURING": count(f"{a} DURING LAST 2 DAYS"),
        "ON": count(f"{b} ON 2+ DAYS"),
        "THEN": count(f"{a} THEN {b}"),
        "LIKE": count(glob),
        "EVENT": count(f"EVENT({a} AND {b})"),
        "TIMES": count(f"{b} 2+ TIMES"),
        "--by": count(a, by=by),
        "--per": count(a, per="day"),
        "retention": Question(["retention", b], lambda lake: lake.retention(b), route("retention", expression=b)),
        "reach": Question(["reach", *many], lambda lake: lake.reach(many), route("reach", expression=many)),
        "segments": Question(["segments", "--limit", 100], lambda lake: lake.segments(limit=100), "segments?limit=100"),
        "profile": Question(["profile", a], lambda lake: lake.profile(a), route("profile", expression=a)),
        "overlaps": Question(["overlaps", a], lambda lake: lake.overlaps(a), route("overlaps", segment=a)),
    }


def ask_of_log(name: str, log: Path, labels: tuple[str, ...] = ()) -> None:
    """All the questions, or those with these labels."""
    config = built(config_for(log), "sketch")
    warm(log)
    sites = [f"site:site{number}" for number in range(10)]
    questions = audience_questions("site:site5", "region:region1", 'site LIKE "site6?"', "category", sites)
    questions["count"] = count(EXPRESSION, exact_queries(EXPRESSION, log)[1])
    files = f"'{log}/*.parquet'"
    largest = f"""WITH stack AS (UNPIVOT {files} ON {", ".join(DIMENSIONS)})
        SELECT name, value, count(DISTINCT uid) FROM stack {{}} GROUP BY ALL ORDER BY 3 DESC LIMIT 100"""
    questions["profile"].sql = largest.format(f"WHERE uid IN (SELECT uid FROM {files} WHERE site = 'site5')")
    questions["segments"].sql = None if "large" in name else largest.format("")  # DuckDB would spill to disk
    ask(name, config, {label: questions[label] for label in labels or questions})


def small_log(options) -> None:
    ask_of_log("10,000 events", shaped_log(options, "10,000 events"), ("count", "segments", "profile"))


def year(options) -> None:
    ask_of_log("a year of days", shaped_log(options, "a year of days"))


def many_sites(options) -> None:
    ask_of_log("a million sites", shaped_log(options, "a million sites"), ("count", "LIKE", "segments", "profile"))


def large(options) -> None:
    ask_of_log("the large log", large_log(options))


def recommendation_questions(config: Path) -> dict[str, Question]:
    items = sketchlake.open(config).table("popular_items")["item"][:5].to_pylist()
    return {
        f"recommendations for {len(given)}": Question(
            ["recommendations", *given],
            lambda lake, given=given: lake.recommendations(given),
            route("recommendations", item=given),
        )
        for given in (items[:1], items)
    }


def recommendations(options) -> None:
    items = {"sku": int(50_000 * options.scale)}
    log = write_log(options.work / "purchases", int(20e6 * options.scale), int(2e6 * options.scale), items)
    events = f'[events]\npath = "{log}"\nuser = "uid"\ntime = "ts"\ndimensions = []'
    config = project(options, "purchases", f'{events}\n[recommend]\nitem = "sku"')
    ask("50,000 items", config, recommendation_questions(config))


def real_logs(options) -> None:
    if not options.data:
        return
    logs = options.data.absolute() / "logs"
    sections = f"""timezone = "America/Sao_Paulo"
        [events]
        path = "{logs}/news-clicks.parquet"
        user = "user"
        time = "time"
        dimensions = ["article", "region", "device", "referrer"]
        [recommend]
        item = "article"
        [cluster]
        features = ["article"]"""
    config = project(options, "news", sections)
    largest = [each.segment for each in sketchlake.open(config).segments("article:", limit=10)]
    questions = audience_questions(largest[0], "region:21", 'article LIKE "16*"', "region", largest)
    questions["clusters"] = Question(["clusters"], lambda lake: lake.clusters(), "clusters")
    ask("news-clicks", config, questions | recommendation_questions(config))
    sections = f"""[events]
        path = "{logs}/online-retail.parquet"
        user = "CustomerID"
        time = "InvoiceDate"
        where = "CustomerID IS NOT NULL"
        dimensions = {{ item = "StockCode", country = "Country" }}"""
    config = project(options, "retail", sections)
    largest = [each.segment for each in sketchlake.open(config).segments("item:", limit=10)]
    ask("online-retail", config, audience_questions(largest[0], "country:Germany", 'item LIKE "22*"', "item", largest))


def ask_of_articles(options, name: str, source: Path) -> None:
    config = project(options, source.stem, f'[articles]\npath = "{source}"\nid = "id"\ntext = "text"')
    (row,) = pq.read_table(min(source.glob("*.parquet"), default=source), columns=["id", "text"])[7:8].to_pylist()
    article, text = row["id"], row["text"]
    stored = route("article", id=article)
    questions = {
        "related": Question(["related", article], lambda lake: lake.related(article), stored),
        "duplicates": Question(["duplicates", article], lambda lake: lake.duplicates(article), stored),
        "related --text": Question(
            ["related", "--text", text], lambda lake: lake.related(text=text), "related", {"text": text}
        ),
        "duplicates --text": Question(
            ["duplicates", "--text", text], lambda lake: lake.duplicates(text=text), "duplicates", {"text": text}
        ),
    }
    ask(name, config, questions)


def articles(options) -> None:
    ask_of_articles(options, "200,000 articles", corpus(options, 200_000))


def real_articles(options) -> None:
    for name in ("en-20newsgroups", "zh-sogou") if options.data else ():
        ask_of_articles(options, name, options.data.absolute() / f"articles/{name}.parquet")


def ask_of_places(options, name: str, source: Path, id_column: str, stops: list[tuple[float, float]]) -> None:
    config = project(options, source.stem, f'[places]\npath = "{source}"\nid = "{id_column}"')
    texts = [f"{lat},{lon}" for lat, lon in stops]
    command = ["nearby", *(f"--stop={text}" for text in texts), "--radius", 200]
    question = Question(command, lambda lake: lake.nearby(stops, 200), route("nearby", stop=texts, radius=200))
    ask(name, config, {"nearby": question})


def places(options) -> None:
    source = options.work / "questions-places.parquet"
    if not source.exists():
        write_points(source, *towns(int(3e6 * options.scale), 1))
    ask_of_places(options, "3 million places", source, "id", list(zip(*towns(10, 2).tolist(), strict=True)))


def real_places(options) -> None:
    if options.data:
        source = options.data.absolute() / "places/norway-food-places.csv"
        stops = pd.read_csv(source)[["lat", "lon"]].to_numpy()[:10].tolist()
        ask_of_places(options, "Norway's food places", source, "tilsynsobjektid", stops)


def ask_of_merchants(name: str, config: Path, records: pd.DataFrame) -> None:
    """The records are looked up as if they were new shops."""
    built(config, "merchants")
    pair = pd.read_csv(config.parent / "labels.csv", nrows=1, dtype=str).iloc[0]
    a, b = f"{pair.source_a}:{pair.id_a}", f"{pair.source_b}:{pair.id_b}"
    records = records.dropna(subset=["name", "address", "lat"])[["name", "address", "lat", "lon"]][:1000]
    file = config.parent / "new-shops.csv"
    records.to_csv(file, index=False)
    shops = [{"name": row.name, "address": row.address, "at": f"{row.lat},{row.lon}"} for row in records.itertuples()]
    shop = shops[0]
    flags = [part for key, value in shop.items() for part in (f"--{key}", value)]
    source = pair.source_b
    questions = {
        "lookup": Question(["lookup", *flags], lambda lake: lake.lookup(**shop), route("lookup", **shop)),
        "lookup --file": Question(["lookup", "--file", file], lambda lake: lake.lookup_file(file), "lookup", shops),
        "explain": Question(["explain", a, b], lambda lake: lake.explain(a, b), route("explain", a=a, b=b)),
        "review": Question(["review"], lambda lake: lake.review(), "review"),
        "leads": Question(
            ["leads", "--missing-from", source],
            lambda lake: lake.leads(source, limit=50),
            route("leads", missing_from=source, limit=50),
        ),
        "chains": Question(["chains"], lambda lake: lake.chains(), "chains"),
        "coverage": Question(["coverage"], lambda lake: lake.coverage(), "coverage"),
        "tables": Question(["tables"], lambda lake: lake.tables(), "tables"),
    }
    ask(name, config, questions)


def merchants(options) -> None:
    records = int(3e6 * options.scale)
    folder = options.work / f"merchants-{records}"
    config = write_config(folder, made_up(folder, records, seed=7))
    first_rows = pq.ParquetFile(folder / "guide.parquet").read_row_group(0)
    ask_of_merchants(f"{records:,} records", config, first_rows.to_pandas())


def real_merchants(options) -> None:
    if options.data:
        records = pd.read_csv(options.data / "merchants/nanjing/dianping.csv")
        ask_of_merchants("Nanjing", prepare("nanjing", options.data, options.work), records)


if __name__ == "__main__":
    parts = [small_log, year, many_sites, large, recommendations, articles, places, merchants]
    parts += [real_logs, real_articles, real_places, real_merchants]
    main({part.__name__: part for part in parts}, __doc__)
