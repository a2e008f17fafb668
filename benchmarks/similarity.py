"""`articles`, `overlap` and `recommend` beside their peers."""

import os
import shutil
import statistics
import sys
import time
from argparse import Namespace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

import sketchlake
from audiences import REAL_LOGS, config_for, large_log, real_config, run_sketch, sketched, warehouse_of
from corpora import FILE_ARTICLES, vocabulary, write_articles, write_excerpts, write_part, write_scattered
from harness import BIN, HERE, JOBS, Measured, main, measure, report, submit, warm
from logs import DAYS, FILES, FIRST_SECOND, write_log
from peer_articles import THRESHOLD, shingles

# Top-five shares of sublinear TF-IDF cosine, on words, jieba's words and character pairs.
TFIDF_SHARES = {"en-20newsgroups": 0.781, "zh-sogou": 0.801, "ja-livedoor": 0.882}


def stored(warehouse: Path, table: str) -> pa.Table:
    return pa.table(DeltaTable(warehouse / table).scan().read_all())


def against(name: str, ours: Measured, peer: Measured, least: float) -> None:
    ratio = peer.seconds / ours.seconds
    figure = f"{ours.seconds:.1f} s against {peer.seconds:.1f} s, {ratio:.2f}x; largest worker {ours.worker_mb} MB"
    report(name, figure, f"{least}x", ratio >= least)


def run_articles(
    options: Namespace, source: Path, related: int, again: bool = False, more: str = "", on_spark: bool = False
) -> tuple[Measured, Path]:
    """The `sketchlake` command, which chooses the engine, or else `spark-submit`."""
    warehouse, config = options.work / "articles-warehouse", options.work / "articles.toml"
    keys = f'path = "{source.absolute()}"\nid = "id"\ntext = "text"\nrelated = {related}\n{more}'
    config.write_text(f'warehouse = "{warehouse}"\n[articles]\n{keys}\n')
    if not again:
        shutil.rmtree(warehouse, ignore_errors=True)
    warm(source)
    if on_spark:
        return submit(JOBS / "similar_articles.py", "-c", config), warehouse
    return measure(BIN / "sketchlake", "articles", "-c", config), warehouse


def corpus(options: Namespace, articles: int, boilerplate: int = 0) -> Path:
    articles = int(articles * options.scale)
    return write_articles(
        options.work / f"articles-{articles}{'-boilerplate' * bool(boilerplate)}", articles, boilerplate
    )


def planted_pairs(source: Path) -> dict[tuple[str, str], float]:
    """Every pair at the threshold. Articles that are not copies of each other share next to nothing."""
    pairs = {}
    for part in source.glob("*.parquet"):
        texts = dict(zip(*pq.read_table(part, columns=["id", "text"]).to_pydict().values(), strict=True))
        for copy in (name for name in texts if name.endswith("x")):
            a, b = set(shingles(texts[copy[:-1]])), set(shingles(texts[copy]))
            pairs[copy[:-1], copy] = len(a & b) / len(a | b)
    return {pair: jaccard for pair, jaccard in pairs.items() if jaccard >= THRESHOLD}


def median_run(runs: list[Measured]) -> Measured:
    seconds = statistics.median_low(run.seconds for run in runs)
    return next(run for run in runs if run.seconds == seconds)


def run_peer(options: Namespace, peer: str, source: Path, *arguments: str) -> Measured:
    """DAFT_PYTHON may name the Python of a newer Daft, which needs an older PyArrow than sketchlake does."""
    python = os.environ.get("DAFT_PYTHON", sys.executable) if peer == "daft" else sys.executable
    warm(source)
    return measure(python, HERE / "peer_articles.py", peer, source, options.work / "peer.parquet", *arguments)


def report_pairs(name: str, pairs: pa.Table, truth: dict[tuple[str, str], float], is_ours: bool = False) -> None:
    """A pair is wrong if it is under the threshold, or if it comes with another Jaccard than the true one."""
    found = {tuple(sorted((row["id_a"], row["id_b"]))): row.get("jaccard") for row in pairs.to_pylist()}
    recall = len(found.keys() & truth.keys()) / len(truth)
    wrong = sum(pair not in truth or jaccard not in (None, truth[pair]) for pair, jaccard in found.items())
    figure = f"recall {recall:.2%} of {len(truth)}, {wrong} wrong"
    report(f"  pairs of {name}", figure, *(("99.5%, none", recall >= 0.995 and not wrong) if is_ours else ()))


def duplicates(options: Namespace) -> None:
    """The median of three runs each, taken in turns. rensa and Spark take longer, and run once."""
    source = corpus(options, 2_000_000)
    truth = planted_pairs(source)
    rensa = run_peer(options, "rensa", source)
    rensa_pairs = pq.read_table(options.work / "peer.parquet")
    runs: dict[str, list[Measured]] = {"daft": [], "ours": []}
    for _ in range(3):
        shutil.rmtree(options.work / "articles-warehouse", ignore_errors=True)  # so that Daft never waits for our disk
        runs["daft"].append(run_peer(options, "daft", source))
        run, warehouse = run_articles(options, source, 0)
        runs["ours"].append(run)
    ours = median_run(runs["ours"])
    against("near-duplicates against Daft", ours, median_run(runs["daft"]), 1)
    against("near-duplicates against rensa", ours, rensa, 2)
    report_pairs("ours", stored(warehouse, "article_pairs"), truth, is_ours=True)
    report_pairs("Daft", pq.read_table(options.work / "peer.parquet"), truth)
    report_pairs("rensa", rensa_pairs, truth)
    on_spark = run_articles(options, source, 0, on_spark=True)[0]
    report("  through spark-submit", f"{on_spark.seconds:.1f} s; largest worker {on_spark.worker_mb} MB")


def scattered(options: Namespace) -> None:
    """The worst order for `articles`: every row group has a candidate, and no pair is within one file."""
    source = corpus(options, 2_000_000)
    source = write_scattered(source, source.with_name(f"{source.name}-scattered"))
    shutil.rmtree(options.work / "articles-warehouse", ignore_errors=True)
    peer = run_peer(options, "daft", source)
    ours, warehouse = run_articles(options, source, 0)
    against("scattered near-duplicates against Daft", ours, peer, 1)
    report("  pairs", str(len(stored(warehouse, "article_pairs"))))


def update(options: Namespace) -> None:
    """A tenth of the articles, all of them, and then one more file."""
    tenth = run_articles(options, corpus(options, 200_000), 0)[0]
    source = corpus(options, 2_000_000)
    full, warehouse = run_articles(options, source, 0)
    figure = f"{tenth.seconds:.1f} s and {tenth.worker_mb} MB, then {full.seconds:.1f} s and {full.worker_mb} MB"
    report("ten times the articles", figure, "10x at most", full.seconds <= 10 * tenth.seconds)
    added = len(list(source.glob("*.parquet")))
    try:
        write_part(source, added, vocabulary())
        again = run_articles(options, source, 0, again=True)[0]
    finally:
        (source / f"part-{added:03}.parquet").unlink()
    share = again.seconds / full.seconds
    figure = f"{again.seconds:.1f} s and {again.worker_mb} MB; {share:.2f} of a full run"
    report(f"with {1 / added:.0%} new articles", figure, "0.2", share <= 0.2)
    steps = dict(max(stored(warehouse, "runs").to_pylist(), key=lambda run: run["finished_at"])["timings"])
    report("  its steps", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in steps.items()))


def new_text(options: Namespace) -> None:
    """Copies from all over the corpus, each asked for once."""
    source = corpus(options, 2_000_000)
    warehouse = run_articles(options, source, 0)[1]
    pairs = {row["id_b"]: (row["id_a"], row["jaccard"]) for row in stored(warehouse, "article_pairs").to_pylist()}
    asked = sorted(pairs)[:: max(1, len(pairs) // 300)]
    rows = pq.read_table(source, columns=["id", "text"], filters=[("id", "in", asked)]).to_pylist()
    lake = sketchlake.open(options.work / "articles.toml")
    seconds, found = [], []
    for row in rows:
        started = time.perf_counter()
        matches = lake.duplicates(text=row["text"])
        seconds.append(time.perf_counter() - started)
        found.append(pairs[row["id"]] in [(match.id, match.jaccard) for match in matches])
    median, slow = 1000 * np.percentile(seconds[1:], [50, 95])
    figure = f"median {median:.1f} ms, 95% within {slow:.1f} ms, after {seconds[0]:.1f} s for the first"
    report("a new text", figure, "50 ms", slow < 50)
    report("  the job's pairs", f"{sum(found)} of {len(found)}", "all", all(found))


def containment(excerpt: str, host: str) -> float:
    own = set(shingles(excerpt))
    return len(own & set(shingles(host))) / len(own)


def excerpts(options: Namespace) -> None:
    """One article in twenty gets an excerpt."""
    source = options.work / "articles-with-excerpts"
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(corpus(options, 2_000_000), source, copy_function=os.link)
    planted = write_excerpts(source)
    shares = {pair: containment(*texts) for pair, texts in planted.items()}
    due = {pair for pair, share in shares.items() if share >= 0.9}
    without = run_articles(options, source, 0, more='excerpts = false\nfurniture = "keep"')[0]
    ours, warehouse = run_articles(options, source, 0)
    found = {
        (row["id"], row["within_id"]): row["containment"] for row in stored(warehouse, "article_excerpts").to_pylist()
    }
    recall, wrong = (
        len(due & found.keys()) / len(due),
        sum(found[pair] != shares[pair] for pair in found.keys() & shares),
    )
    report("excerpts", f"recall {recall:.2%} of {len(due)}, {wrong} wrong", "99%, none", recall >= 0.99 and not wrong)
    ratio = ours.seconds / without.seconds
    report(
        "  time", f"{ours.seconds:.1f} s against {without.seconds:.1f} s without, {ratio:.2f}x", "1.5x", ratio <= 1.5
    )


def related_update(options: Namespace) -> None:
    source = corpus(options, 200_000)
    full = run_articles(options, source, 10)[0]
    added = len(list(source.glob("*.parquet")))
    try:
        write_part(source, added, vocabulary(), articles=added * FILE_ARTICLES // 100)
        update, warehouse = run_articles(options, source, 10, again=True)
        share = own_category_share(source, stored(warehouse, "related_articles"))
    finally:
        (source / f"part-{added:03}.parquet").unlink()
    report(
        "related lists with 1% new articles",
        f"{update.seconds:.1f} s against {full.seconds:.1f} s; {share:.3f} on the topic",
    )


def mllib(options: Namespace) -> None:
    source = corpus(options, 2_000_000)
    ours = run_articles(options, source, 0, on_spark=True)[0]
    against(
        "near-duplicates against MLlib",
        ours,
        submit(HERE / "peer_articles.py", "mllib", source, options.work / "peer"),
        5,
    )


def boilerplate(options: Namespace) -> None:
    for words in (0, 500):
        used = run_articles(options, corpus(options, 200_000, words), 0)[0]
        report(
            f"near-duplicates, {words} words of boilerplate in each",
            f"{used.seconds:.1f} s, worker {used.worker_mb} MB",
        )


def own_category_share(source: Path, lists: pa.Table, skipped: int = 0) -> float:
    """Of each article's top five, with exact repeats removed. A place left empty counts as a miss."""
    rows = pq.read_table(source).to_pandas()
    labels = dict(zip(rows["id"], rows["label"], strict=True))
    asked = set(rows[rows["text"].str.strip() != ""].drop_duplicates("text")["id"])
    related = [(row["id"], row["related"][skipped:]) for row in lists.to_pylist() if row["id"] in asked]
    return sum(labels[other] == labels[name] for name, others in related for other in others[:5]) / 5 / len(related)


def related(options: Namespace) -> None:
    half = run_articles(options, corpus(options, 100_000), 10)[0]
    source, output = corpus(options, 200_000), options.work / "peer.parquet"
    ours, warehouse = run_articles(options, source, 10)
    against("related lists", ours, measure(sys.executable, HERE / "peer_articles.py", "tfidf", source, output), 2)
    shares = (
        own_category_share(source, stored(warehouse, "related_articles")),
        own_category_share(source, pq.read_table(output), 1),
    )
    report("  top five on the article's topic", "{:.3f} against {:.3f}".format(*shares))
    double = run_articles(options, corpus(options, 400_000), 10)[0]
    report(
        "  half and twice the articles",
        f"{half.seconds:.1f} s and {double.seconds:.1f} s, worker {double.worker_mb} MB",
    )


def quality(options: Namespace) -> None:
    for name, least in TFIDF_SHARES.items() if options.data else ():
        source = options.data / "articles" / f"{name}.parquet"
        used, warehouse = run_articles(options, source, 10)
        share = own_category_share(source, stored(warehouse, "related_articles"))
        report(
            f"top five in its own category, {name}", f"{share:.3f} in {used.seconds:.1f} s", f"{least}", share >= least
        )


def run_with(config: Path, section: str, script: str) -> Measured:
    config.write_text(config.read_text() + section)
    return submit(JOBS / script, "-c", config)


def overlap(options: Namespace) -> None:
    log, output = large_log(options), options.work / "peer"
    config = sketched(log)
    warm(warehouse_of(log))
    ours = run_with(config, '[overlap]\ndimensions = ["site"]\n', "audience_overlap.py")
    warm(log)
    against("overlap", ours, submit(HERE / "peer_events.py", "overlap", log, output, "site"), 10)
    truth = {(row["a"], row["b"]): row["jaccard"] for row in pq.read_table(output).to_pylist()}
    rows = stored(warehouse_of(log), "audience_overlap").to_pylist()
    found, due = (
        {(row["value_a"], row["value_b"]): row["jaccard"] for row in rows},
        [p for p in truth if truth[p] >= 0.13],
    )
    recall, error = (
        np.mean([p in found for p in due]),
        np.sqrt(np.mean([(found[p] - truth.get(p, 0)) ** 2 for p in found])),
    )
    report("  pairs from Jaccard 0.13", f"{recall:.1%} of {len(due)}", "99%", recall >= 0.99)
    report("  error", f"{error:.4f} RMS over {len(found)}", "0.01", error <= 0.01)


def many_segments(options: Namespace) -> None:
    sites = {"site": int(100_000 * options.scale), "device": 3}
    log = write_log(options.work / "many-sites", int(30e6 * options.scale), int(3e6 * options.scale), sites)
    run_sketch(log, sites)
    used = run_with(config_for(log, sites), "[overlap]\n", "audience_overlap.py")
    report(f"overlap of {sites['site']} sites", f"{used.seconds:.1f} s, largest worker {used.worker_mb} MB")


def exact_pairs(source: Path, user: str, item: str) -> str:
    return f"""
        WITH visits AS (SELECT DISTINCT {user} AS u, {item}::VARCHAR AS item FROM '{source}' WHERE {user} IS NOT NULL),
             sizes AS (SELECT item, count(*) AS n FROM visits GROUP BY item),
             shared AS (SELECT x.item a, y.item b, count(*) k FROM visits x JOIN visits y USING (u) GROUP BY ALL)
        SELECT a, b, k, k / (x.n + y.n - k) AS jaccard, k / least(x.n, y.n) AS containment,
               k * (SELECT count(DISTINCT u) FROM visits) / x.n / y.n AS lift
        FROM shared JOIN sizes x ON a = x.item JOIN sizes y ON b = y.item WHERE a <> b"""


def check_top_ten(name: str, warehouse: Path, truth: set[tuple[str, str]], seconds: float) -> None:
    found = {(row["item"], row["recommended"]) for row in stored(warehouse, "recommendations").to_pylist()}
    share = len(found & truth) / len(truth)
    report(f"exact top ten, {name}", f"{share:.2%} of {len(truth)}, in {seconds:.1f} s", "99%", share >= 0.99)


def recommend(options: Namespace) -> None:
    items, output = {"sku": int(50_000 * options.scale)}, options.work / "peer"
    log = write_log(options.work / "purchases", int(20e6 * options.scale), int(2e6 * options.scale), items)
    shutil.rmtree(warehouse_of(log), ignore_errors=True)
    warm(log)
    peer = submit(HERE / "peer_events.py", "recommend", log, output, "sku")
    for method in ("auto", "jaccard"):
        ours = run_with(config_for(log, []), f'[recommend]\nitem = "sku"\nmethod = "{method}"\n', "recommend_items.py")
        against(f"recommend, {method}", ours, peer, 2)
    truth = {(row["item"], row["recommended"]) for row in pq.read_table(output).to_pylist()}
    check_top_ten("large log", warehouse_of(log), truth, ours.seconds)


def write_views(folder: Path, events: int, front_page_share: float) -> Path:
    """Users with two events on average, and 50,000 items. Item 0 gets this share of the events."""
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        rows = events // FILES
        for part in range(FILES):
            seconds = FIRST_SECOND + (part * rows + np.arange(rows)) * DAYS * 86_400 // events
            columns = {
                "uid": rng.integers(events // 2, size=rows),
                "ts": pa.array(seconds, pa.timestamp("s", "UTC")),
                "sku": rng.integers(50_000, size=rows) * (rng.random(rows) >= front_page_share),
            }
            pq.write_table(pa.table(columns), folder / f"part-{part:02}.parquet")
        (folder / "_SUCCESS").touch()
    return folder


def dominant_item(options: Namespace) -> None:
    """Three users in four have one item. It runs on Spark, where the memory of one task can be measured."""
    events = int(48e6 * options.scale)
    for name, share in (("without", 0), ("with", 0.5)):
        log = write_views(options.work / f"views-{events}-{name}-dominant", events, share)
        for method in ("auto", "jaccard"):
            shutil.rmtree(warehouse_of(log), ignore_errors=True)
            warm(log)
            section = f'[recommend]\nitem = "sku"\nmethod = "{method}"\n'
            used = run_with(config_for(log, []), section, "recommend_items.py")
            report(f"recommend {name} a dominant item, {method}", f"{used.seconds:.1f} s, worker {used.worker_mb} MB")


def real(options: Namespace) -> None:
    if not options.data:
        return
    for name, user, item in (
        ("supermarket-baskets", "basket_id", "item_id"),
        ("online-retail", "CustomerID", "StockCode"),
    ):
        config = real_config(options, name, f'user = "{user}"')
        used = run_with(config, f'[recommend]\nitem = "{item}"\nmethod = "jaccard"\n', "recommend_items.py")
        ranked = "k >= 2 QUALIFY row_number() OVER (PARTITION BY a ORDER BY jaccard DESC, b) <= 10"
        pairs = exact_pairs(options.data / "logs" / f"{name}.parquet", user, item)
        truth = set(duckdb.sql(f"SELECT a, b FROM ({pairs}) WHERE {ranked}").fetchall())
        check_top_ten(name, options.work / f"{name}-warehouse", truth, used.seconds)
    run_with(real_config(options, "msweb", REAL_LOGS["msweb"][0]), "[overlap]\n", "run_all.py")
    pairs = exact_pairs(options.data / "logs/msweb.parquet", "split || case_id", "url")
    kept = "a < b AND k >= 20 AND (jaccard >= 0.1 OR containment >= 0.5 AND lift >= 2)"
    truth = set(duckdb.sql(f"SELECT a, b, k, jaccard FROM ({pairs}) WHERE {kept}").fetchall())
    rows = stored(options.work / "msweb-warehouse", "audience_overlap").select(
        ["value_a", "value_b", "users_both", "jaccard"]
    )
    found = set(zip(*rows.to_pydict().values(), strict=True))
    report("overlap, msweb", f"{len(found)} pairs, {len(found ^ truth)} differ", "the exact answer", found == truth)


if __name__ == "__main__":
    parts = (
        duplicates,
        scattered,
        update,
        new_text,
        excerpts,
        mllib,
        boilerplate,
        related,
        related_update,
        quality,
        overlap,
        many_segments,
        recommend,
        dominant_item,
        real,
    )
    main({part.__name__: part for part in parts}, __doc__)
