"""`cluster` beside MLlib, and the web API beside DuckDB."""

import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

import sketchlake
from audiences import QUERIES, exact_queries, large_log, report_race, sketched, timed
from harness import HERE, JOBS, command, main, report, submit, warm
from questions import served

GROUPS, SITES = 12, 2000


def purity_and_completeness(table, group):
    found = DeltaTable(table).to_pandas(columns=["user", "cluster"], engine="datafusion")
    counts = pd.crosstab(group[found.user.str[1:].astype(int)], found.cluster.to_numpy()).to_numpy()
    return counts.max(0).sum() / len(found), counts.max(1).sum() / len(found), counts.shape[1]


def planted_log(options, users):
    """Groups of uneven sizes with 40 sites each. Users make 4 to 20 visits, and 40% of those go anywhere.

    It returns the log, its config, and each user's group.
    """
    rng = np.random.default_rng(1)
    log = options.work / "planted.parquet"

    def zipf(values, count):
        odds = 1 / np.arange(2, values + 2)
        return rng.choice(values, count, p=odds / odds.sum())

    group, user = zipf(GROUPS, users), rng.permutation(np.repeat(np.arange(users), rng.integers(4, 21, users)))
    anywhere, own = rng.permutation(SITES)[zipf(SITES, len(user))], 40 * group[user] + zipf(40, len(user))
    names = pa.array([f"u{number}" for number in range(users)]), pa.array([f"site{number}" for number in range(SITES)])
    pq.write_table(
        pa.table(
            {"uid": names[0].take(user), "site": names[1].take(np.where(rng.random(len(user)) < 0.4, anywhere, own))}
        ),
        log,
    )
    config = options.work / "planted.toml"
    config.write_text(
        f'warehouse = "planted"\n[events]\npath = "{log.name}"\nuser = "uid"\ndimensions = ["site"]\n[cluster]'
    )
    shutil.rmtree(options.work / "planted", ignore_errors=True)
    return log, config, group


def planted(options):
    log, config, group = planted_log(options, int(1e6 * options.scale))
    out = options.work / "peer-clusters"
    shutil.rmtree(out, ignore_errors=True)
    warm(log)
    by_default = command("cluster", "-c", config)
    on_spark = submit(JOBS / "cluster_users.py", "-c", config)
    peer = submit(HERE / "peer_clusters.py", log, out, GROUPS)
    found, theirs = (purity_and_completeness(table, group) for table in (options.work / "planted/user_clusters", out))
    figure = "purity {:.3f}, completeness {:.3f}, {} clusters"
    report("planted groups", f"{figure.format(*found)}; MLlib {figure.format(*theirs)}", "0.95", min(found[:2]) >= 0.95)
    report_race("cluster", by_default, on_spark, peer, 2)


def real(options):
    """Prints the clusters, for a person to judge."""
    for name, user, feature in (
        (("msweb", '["split", "case_id"]', "title"), ("online-retail", '"CustomerID"', "Description"))
        if options.data
        else ()
    ):
        config, log = options.work / f"clusters-{name}.toml", options.data.absolute() / f"logs/{name}.parquet"
        events = f'path = "{log}"\nuser = {user}\ndimensions = ["{feature}"]'
        config.write_text(f'warehouse = "{config.stem}"\n[events]\n{events}\n[cluster]')
        report(name, f"{command('cluster', '-c', config).seconds:.1f} s")
        for cluster in sketchlake.open(config).clusters():
            print(f"  {cluster.users:6,}  {cluster.name}")


def api(options):
    log = large_log(options)
    with served(sketched(log)) as client:
        ask_the_api(client, log)


def ask_the_api(client, log):
    def seconds(path, expression):
        started = time.perf_counter()
        client.get(f"api/{path}", params={"expression": expression}).raise_for_status()
        return time.perf_counter() - started

    def duckdb_seconds(expression):
        return min(timed(lambda sql: duckdb.sql(sql).fetchall(), sql) for sql in exact_queries(expression, log))

    warm(log)
    warm(log.with_name(f"{log.name}-warehouse"))
    seconds("count", "site:site1999")
    ours = [seconds("count", query) for query in QUERIES]
    ratios = [duckdb_seconds(query) / own for query, own in zip(QUERIES, ours, strict=True)]
    figure = f"{1000 * min(ours):.0f} to {1000 * max(ours):.0f} ms"
    figure += f"; median {statistics.median(ratios):.0f}x, least {min(ratios):.0f}x"
    report("count through the API", figure, "100x", min(ratios) >= 100)
    with ThreadPoolExecutor(20) as pool:
        times = list(pool.map(lambda query: seconds("count", query), QUERIES * 40))
    report("20 clients", f"{len(times)} counts without an error, median {1000 * statistics.median(times):.0f} ms")
    first, then = (seconds("profile", query) for query in QUERIES[1:3])
    report("profile", f"{first:.1f} s for the first, and then {then:.2f} s")


if __name__ == "__main__":
    main({"planted": planted, "real": real, "api": api}, __doc__)
