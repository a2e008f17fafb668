"""The jobs on inputs of other shapes than those that they were tuned on, each beside its peer."""

import shutil
import sys
from importlib import metadata

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import sketchlake
from audiences import large_log, run_sketch
from corpora import VOCABULARY, vocabulary, write_part
from harness import HERE, main, measure, report, submit
from logs import DIMENSIONS
from merchant_sets import made_up, write_config
from merchants import by_command, from_nothing, splink
from similarity import run_articles
from sketchlake.merchants.samples import CITIES

ISO_TIME = "strftime(make_timestamp(epoch_us(ts)), '%Y-%m-%dT%H:%M:%S.%gZ') AS ts"
# The format, what replaces columns of the usual log, the rows, and how DuckDB writes them.
LOGS = {
    "10,000 events": ("parquet", "uid AS uid", "LIMIT 10000", "part.parquet'"),
    "integer ids": ("parquet", "(hash(uid) >> 34)::BIGINT AS uid", "", "part.parquet'"),
    "ids of 192 characters": ("parquet", "repeat(uid, 6) AS uid", "", "part.parquet'"),
    "one CSV file": ("csv", ISO_TIME, "", "part.csv'"),
    "JSON Lines": ("json", ISO_TIME, "", "part.json'"),
    "a year of days": ("parquet", "ts + (ts - TIMESTAMPTZ '2026-01-01 00:00Z') * 51 AS ts", "", "part.parquet'"),
    "a million sites": ("parquet", "'site' || (1e6 ** random())::INT AS site", "", "part.parquet'"),
    "5,000 small files": ("parquet", "uid AS uid", "", None),
}


def shaped_log(options, name):
    """A tenth of the large log, rewritten."""
    usual, (_, replaced, limit, target) = large_log(options, 0.1), LOGS[name]
    folder = options.work / f"shape-{name.replace(' ', '-').replace(',', '')}"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(exist_ok=True)
        rows = f"SELECT * REPLACE ({replaced}) FROM '{usual}/*.parquet' {limit}"
        if target:
            duckdb.sql(f"SET TimeZone = 'UTC'; SELECT setseed(0); COPY ({rows}) TO '{folder}/{target}")
        else:
            table = pq.read_table(usual)
            for number, start in enumerate(range(0, len(table), step := len(table) // 5000)):
                pq.write_table(table[start : start + step], folder / f"part-{number:04}.parquet")
        (folder / "_SUCCESS").touch()
    return folder


def beside(name, ours, peer, more=""):
    against = f" against {peer.seconds:.1f} s, {peer.seconds / ours.seconds:.1f}x" if peer else ""
    report(name, f"{ours.seconds:.1f} s{against}; largest worker {ours.worker_mb} MB{more}")


def logs(options):
    for name, (kind, *_) in LOGS.items():
        log = shaped_log(options, name)
        ours = run_sketch(log)
        peer = not options.alone and submit(
            HERE / "peer_sketch.py", kind, log, options.work / "peer-shape", *DIMENSIONS
        )
        shutil.rmtree(options.work / "peer-shape", ignore_errors=True)
        beside(f"sketch, {name}", ours, peer)


def chinese_words():
    """jieba's commonest."""
    lines = metadata.distribution("jieba").locate_file("jieba/dict.txt").read_text().splitlines()
    entries = sorted((line.split() for line in lines), key=lambda entry: -int(entry[1]))
    return [entry[0] for entry in entries[:VOCABULARY]]


def corpus_of(options, name):
    folder, rng = options.work / f"shape-{name}", np.random.default_rng(0)
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(exist_ok=True)
        words = vocabulary().to_pylist() if name == "long" else chinese_words()
        if name == "Japanese":  # kana for the commonest words, and as endings
            kana = np.array(list(map(chr, range(0x3042, 0x3093))))
            words = [
                (word if rank > 200 else "") + "".join(rng.choice(kana, 1 + rank % 2))
                for rank, word in enumerate(words)
            ]
        if name != "long":
            words[0] = "，"
        for part in range(max(1, int(3 * options.scale))):
            if name == "long":
                write_part(folder, part, pa.array(words), articles=200, longer=200)
            else:
                write_part(folder, part, pa.array(words), separator="")
        (folder / "_SUCCESS").touch()
    return folder


def articles(options):
    """60,000 of about 250 words, or 600 of 50,000."""
    for name in ("Chinese", "Japanese", "long"):
        source = corpus_of(options, name)
        for what, related, script in (("near-duplicates", 0, "rensa"), ("related lists", 10, "tfidf")):
            ours, command = run_articles(options, source, related)[0], (script, source, options.work / "peer.parquet")
            peer = not options.alone and measure(sys.executable, HERE / "peer_articles.py", *command, name)
            beside(f"{what}, {name} articles", ours, peer)


def merchants(options):
    """The 300,000 generated records, without their coordinates, or with all cities moved onto one."""
    usual = options.work / f"merchants-{int(3e5 * options.scale)}"
    made_up(usual, int(3e5 * options.scale), seed=7)
    for name in ("without coordinates", "in one dense city"):
        folder = options.work / f"shape-{name.replace(' ', '-')}"
        folder.mkdir(exist_ok=True)
        lists = {platform: pd.read_parquet(usual / f"{platform}.parquet") for platform in ("guide", "delivery")}
        cities = np.array([city[3:5] for city in CITIES])
        for platform, rows in lists.items():
            points = rows[["lat", "lon"]].to_numpy()
            own = cities[np.nan_to_num(((points[:, None] - cities) ** 2).sum(2)).argmin(1)]
            rows[["lat", "lon"]] = np.nan if name == "without coordinates" else points - own + cities[0]
            rows.to_parquet(folder / f"{platform}.parquet", row_group_size=1 << 17)
        config = write_config(folder, made_up(folder, 0, 0))
        ours = from_nothing(by_command, config)
        f1 = sketchlake.open(config).evaluate(folder / "labels.csv")["f1"]
        blocks = "unlocated" if name == "without coordinates" else "narrow"
        peer, peer_f1 = (None, 0) if options.alone else splink(folder, blocks)
        beside(f"merchants {name}", ours, peer, f"; F1 {f1:.3f}" + f" against {peer_f1:.3f}" * bool(peer))


if __name__ == "__main__":
    main({"logs": logs, "articles": articles, "merchants": merchants}, __doc__)
