"""Each job on an input and on ten times that input, to show how its time and its memory grow."""

import os
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow.parquet as pq

from audiences import QUERIES, config_for, large_log, warehouse_of
from clusters import planted_log
from corpora import write_articles
from harness import Measured, command, main, report, warm
from logs import DIMENSIONS, write_log
from merchants import generated

Jobs = Callable[[int], Iterable[tuple[str, Measured]]]


def compare(what: str, size: float, run: Jobs) -> None:
    smaller = dict(run(int(size)))
    for job, large in run(10 * int(size)):
        small = smaller[job]
        growth = large.seconds / small.seconds
        figure = f"{small.seconds:.1f} s and {small.total_mb} MB, then {large.seconds:.1f} s and {large.total_mb} MB"
        is_met = growth <= 10 and large.total_mb <= 10 * small.total_mb
        report(f"{job}, from {int(size):,} {what}", f"{figure}; {growth:.1f}x the time", "10x at most", is_met)


def from_nothing(job: str, config: Path, warehouse: Path) -> tuple[str, Measured]:
    shutil.rmtree(warehouse, ignore_errors=True)
    return job, command(job, "-c", config)


def events(options: Namespace) -> None:
    """The larger log has each file of the large log ten times, as hard links. So it has no more users."""
    usual = large_log(options)

    def run(count: int) -> Iterable[tuple[str, Measured]]:
        log = options.work / "repeated"
        shutil.rmtree(log, ignore_errors=True)
        log.mkdir()
        for file in usual.glob("*.parquet"):
            for copy in range(round(count / (100e6 * options.scale))):
                os.link(file, log / f"{file.stem}-{copy}.parquet")
        warm(usual)
        yield from_nothing("sketch", config_for(log), warehouse_of(log))
        yield "count --exact", command("count", "--exact", QUERIES[-1], "-c", config_for(log))
        shutil.rmtree(warehouse_of(log))

    compare("events", 100e6 * options.scale, run)


def users(options: Namespace) -> None:
    """Each user has ten events, and there is a site for every 5,000 users."""

    def run(count: int) -> Iterable[tuple[str, Measured]]:
        log = write_log(options.work / f"users-{count}", 10 * count, count, DIMENSIONS | {"site": count // 5000})
        config = config_for(log)
        config.write_text(config.read_text() + '[overlap]\ndimensions = ["site"]\n')
        warm(log)
        yield from_nothing("sketch", config, warehouse_of(log))
        yield "overlap", command("overlap", "-c", config)
        out = options.work / "users.parquet"
        for job, *more in (("export", "all"), ("lookalike", "site:site5", "--users", count // 100)):
            out.unlink(missing_ok=True)
            yield job, command(job, *more, "--out", out, "-c", config)
        pq.write_table(pq.read_table(out, columns=["user"]), out)
        yield "erase", command("erase", "--ids", out, "-c", config)
        shutil.rmtree(warehouse_of(log))

    compare("users", 1e6 * options.scale, run)


def recommend(options: Namespace) -> None:
    def run(count: int) -> Iterable[tuple[str, Measured]]:
        log = write_log(options.work / f"purchases-{count}", count, count // 10, {"sku": int(50_000 * options.scale)})
        config = config_for(log, [])
        config.write_text(config.read_text() + '[recommend]\nitem = "sku"\n')
        warm(log)
        yield from_nothing("recommend", config, warehouse_of(log))

    compare("events", 20e6 * options.scale, run)


def cluster(options: Namespace) -> None:
    def run(count: int) -> Iterable[tuple[str, Measured]]:
        yield "cluster", command("cluster", "-c", planted_log(options, count)[1])

    compare("users", 1e6 * options.scale, run)


def articles(options: Namespace) -> None:
    """With related lists, as by default."""

    def run(count: int) -> Iterable[tuple[str, Measured]]:
        source = write_articles(options.work / f"articles-{count}", count)
        config = options.work / "scaled-articles.toml"
        config.write_text(f'warehouse = "{config.stem}"\n[articles]\npath = "{source}"\nid = "id"\ntext = "text"\n')
        warm(source)
        yield from_nothing("articles", config, config.with_suffix(""))
        yield "dedupe", command("dedupe", "--out", config.with_suffix("") / "cleaned", "-c", config)
        shutil.rmtree(config.with_suffix(""))

    compare("articles", 200_000 * options.scale, run)


def merchants(options: Namespace) -> None:
    def run(count: int) -> Iterable[tuple[str, Measured]]:
        config = generated(options, count)
        yield from_nothing("merchants", config, config.parent / "warehouse")

    compare("records", 3e6 * options.scale, run)


if __name__ == "__main__":
    main({part.__name__: part for part in (events, users, recommend, cluster, articles, merchants)}, __doc__)
