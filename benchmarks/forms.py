"""Each form of an expression, break-downs, cohorts and a year beside DuckDB, and `lookalike` beside a regression."""

import statistics
import subprocess
from argparse import Namespace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import sketchlake
from audiences import check_errors, large_log, sketched, timed, warehouse_of
from harness import BIN, main, report, warm

DAY = "epoch_us(ts) // 86400000000"
FIRST = 20454  # 2026-01-01
LISTED = "uid < '08'"  # one user in 32


def grouped(where: str, having: str) -> str:
    return f"SELECT count(*) FROM (SELECT uid FROM log WHERE {where} GROUP BY uid HAVING {having})"


def forms(site: int, other: int) -> dict[str, tuple[str, str]]:
    """Each form's expression, and DuckDB's query."""
    a, b = f"site:site{site}", f"region:region{other}"
    is_a, is_b = f"site = 'site{site}'", f"region = 'region{other}'"
    distinct = "SELECT count(DISTINCT uid) FROM log WHERE"
    days_of_a, days_of_b = (f"FILTER (WHERE {test})" for test in (is_a, is_b))
    return {
        "DURING": (f"{a} DURING ..-4 AND NOT {a} DURING LAST 4 DAYS", grouped(is_a, f"max({DAY}) < {FIRST + 3}")),
        "ON": (f"{b} ON 2+ DAYS", grouped(is_b, f"min({DAY}) < max({DAY})")),
        "THEN": (f"{a} THEN {b}", grouped(f"{is_a} OR {is_b}", f"min({DAY}) {days_of_a} < max({DAY}) {days_of_b}")),
        "LIKE": (f'site LIKE "site{site + 1}?"', f"{distinct} site LIKE 'site{site + 1}_'"),
        "list": (f"segment:listed AND {b}", f"{distinct} {is_b} AND uid IN (SELECT uid FROM listed)"),
        "EVENT": (f"EVENT({a} AND device:device{other % 2})", f"{distinct} {is_a} AND device = 'device{other % 2}'"),
        "TIMES": (f"{b} 2+ TIMES", grouped(is_b, "count(*) >= 2")),
    }


def opened(log: Path):
    """A lake, and DuckDB with the log as the view `log`."""
    config = sketched(log)
    warm(log)
    warm(warehouse_of(log))
    database = duckdb.connect()
    database.sql(f"CREATE VIEW log AS FROM '{log}/*.parquet'")
    return sketchlake.open(config), database


def with_a_list(log: Path):
    lake, database = opened(log)
    database.sql(f"CREATE TABLE listed AS SELECT DISTINCT uid FROM log WHERE {LISTED}")
    lake.save("listed", ids=[uid for (uid,) in database.sql("FROM listed").fetchall()])
    return lake, database


def peer_seconds(database, sql: str) -> float:
    return min(timed(lambda: database.sql(sql).fetchall()) for _ in range(2))


def speed(options: Namespace) -> None:
    """Warm is a process that has asked the same form of other segments, and again is the same question."""
    log = large_log(options)
    lake, database = with_a_list(log)
    for name, (text, _) in forms(0, 0).items():
        command = [BIN / "sketchlake", "count", text, "-c", sketched(log)]
        cold = timed(subprocess.run, command, check=True, capture_output=True)
        lake = sketchlake.open(sketched(log))
        lake.count(text)
        asked = [forms(number, number)[name] for number in (2, 4, 6)]
        first_sights = [timed(lake.count, text) for text, _ in asked]
        again = statistics.median(timed(lake.count, text) for text, _ in asked)
        peers = [peer_seconds(database, sql) for _, sql in asked]
        ratio = statistics.median(peer / ours for peer, ours in zip(peers, first_sights, strict=True))
        figure = f"{1e3 * statistics.median(first_sights):.1f} ms ({1e3 * again:.1f} again) against "
        figure += f"{statistics.median(peers):.2f} s, {ratio:.0f}x; command {cold:.2f} s"
        report(f"{name}, warm", figure, "100x", ratio >= 100)


def accuracy(options: Namespace) -> None:
    lake, database = with_a_list(large_log(options))
    least = lake.count("all").users // 100
    for name in forms(0, 0):
        asked = [forms(number, number)[name] for number in range(12)]
        truths = {text: users for text, sql in asked if (users := database.sql(sql).fetchall()[0][0]) >= least}
        check_errors(name, [lake.count(text) for text in truths], list(truths.values()), 0.02)
    truths = dict(database.sql(by_category("site = 'site0'")).fetchall())
    rows = [row for row in lake.count("site:site0", by="category") if truths[row.category] >= least]
    check_errors("--by", rows, [truths[row.category] for row in rows], 0.02)


def by_category(test: str) -> str:
    return f"SELECT category, count(DISTINCT uid) FROM log WHERE uid IN (SELECT uid FROM log WHERE {test}) GROUP BY 1"


def twice(name: str, ask, peer: float, limit: float) -> None:
    first = timed(ask)
    again = statistics.median(timed(ask) for _ in range(3))
    figure = f"{again:.3f} s ({first:.2f} s the first time) against {peer:.1f} s"
    report(f"{name}, warm", figure, f"{limit} s", again < limit)


def tables(options: Namespace) -> None:
    lake, database = opened(large_log(options))
    peer = peer_seconds(database, by_category("site = 'site0'"))
    twice("a break-down by 50 values", lambda: lake.count("site:site0", by="category"), peer, 0.5)
    lake, database = opened(large_log(options, name="month", days=30))
    cohorts = f"""WITH days AS (SELECT DISTINCT uid, {DAY} AS day FROM log)
        SELECT cohort, day, count(*) FROM days JOIN (SELECT uid, min(day) AS cohort FROM days GROUP BY uid) USING (uid)
        GROUP BY ALL"""
    twice("a 30-day cohort table", lambda: lake.retention("all", per="day"), peer_seconds(database, cohorts), 0.5)


def year(options: Namespace) -> None:
    lake, database = opened(large_log(options, name="year", days=365))
    for text, sql in {
        "all": "SELECT count(DISTINCT uid) FROM log",
        "site:site5": "SELECT count(DISTINCT uid) FROM log WHERE site = 'site5'",
        "site:site5 AND NOT region:region1": grouped(
            "site = 'site5' OR region = 'region1'", "bool_or(site = 'site5') AND NOT bool_or(region = 'region1')"
        ),
        "site:site5 ON 2+ DAYS": grouped("site = 'site5'", f"min({DAY}) < max({DAY})"),
    }.items():
        twice(f"365 days of {text}", lambda text=text: lake.count(text), peer_seconds(database, sql), 0.3)


def lookalike(options: Namespace) -> None:
    """One article's click is hidden from a fifth of its readers, who are then sought among the other users."""
    if not options.data:
        return
    clicks = pq.read_table(options.data / "logs/news-clicks.parquet")
    dimensions = ["article", "region", "device", "referrer"]
    users, articles = (clicks[name].to_numpy() for name in ("user", "article"))
    log, out = options.work / "hidden-clicks.parquet", options.work / "lookalikes.parquet"
    events = {"path": str(log), "user": "user", "time": "time", "dimensions": dimensions}
    config = {"warehouse": str(options.work / "lookalike"), "timezone": "America/Sao_Paulo", "events": events}
    for rank in (1, 10, 40):
        article = np.argsort(-np.bincount(articles), kind="stable")[rank - 1]
        readers = np.unique(users[articles == article])
        hidden = np.random.default_rng(0).choice(readers, len(readers) // 5, replace=False)
        seen = clicks.filter(~((articles == article) & np.isin(users, hidden)))
        pq.write_table(seen, log)
        out.unlink(missing_ok=True)
        lake = sketchlake.open(config)
        seconds = timed(lake.run, "lookalike", expression=f"article:{article}", users=len(hidden), out=out)
        ours = np.isin(pq.read_table(out)["user"].cast("int64"), hidden).sum()
        peers = {name: np.isin(best[: len(hidden)], hidden).sum() for name, best in rankings(seen, dimensions, article)}
        figure = f"{ours} of {len(hidden)} in {seconds:.0f} s, against " + ", ".join(
            f"{n} by {by}" for by, n in peers.items()
        )
        report(f"lookalike, article {rank} by readers", figure, "the best peer's", ours >= max(peers.values()))


def rankings(clicks, dimensions: list[str], article: int):
    """The users who have not read the article, best first, by each peer."""
    ids, users = np.unique(clicks["user"], return_inverse=True)
    is_own = clicks["article"].to_numpy() == article
    is_member = np.bincount(users, is_own) > 0
    blocks = []
    for name in dimensions:
        is_evidence = ~is_own | (name != "article")
        cells = users[is_evidence], np.unique(clicks[name], return_inverse=True)[1][is_evidence]
        blocks.append(sparse.csr_array((np.ones(is_evidence.sum()), cells), (len(ids), cells[1].max() + 1)).sign())
    features = sparse.hstack(blocks, "csr")
    scores = {"activity": np.bincount(users)} | {
        f"regression (C={c})": LogisticRegression(C=c, max_iter=300)
        .fit(features, is_member)
        .decision_function(features)
        for c in (0.1, 1)
    }
    return [(name, ids[~is_member][np.argsort(-own[~is_member], kind="stable")]) for name, own in scores.items()]


if __name__ == "__main__":
    main({part.__name__: part for part in (speed, accuracy, tables, year, lookalike)}, __doc__)
