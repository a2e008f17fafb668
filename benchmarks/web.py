"""The web page: the first and the second call of each view on large tables, and the memory under many clients."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from harness import BIN, main, measure, report
from merchant_sets import made_up, write_config

CLIENTS = 200
SECOND_CALL_SECONDS = 1
MOST_GROWTH = 1.5  # of the memory, from one client to all

EVENTS_CONFIG = """\
warehouse = "warehouse"

[events]
path = "events.parquet"
user = "uid"
time = "ts"
dimensions = ["site", "url"]
"""


@contextmanager
def serving(config):
    command = [BIN / "sketchlake", "serve", "--port", "0", "-c", config]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if "http://" in line).split()[-1]
            limits = httpx.Limits(max_connections=CLIENTS)
            with httpx.Client(base_url=f"{url}api/page", trust_env=False, timeout=1200, limits=limits) as client:
                client.get("settings")
                yield server, client
        finally:
            server.kill()


def seconds_for(client, request):
    """A request is an address, or an address and a body."""
    started = time.perf_counter()
    answer = client.get(request) if isinstance(request, str) else client.post(request[0], json=request[1])
    answer.raise_for_status()
    return time.perf_counter() - started


def timed(config, views):
    """A view has two requests that differ, as when its user types on, so that the second is no repeat.

    Returns the server's megabytes.
    """
    with serving(config) as (server, client):
        for view, requests in views.items():
            first, second = (seconds_for(client, request) for request in requests)
            figure = f"{first:.2f} s, then {second:.2f} s"
            report(f"  {view}", figure, f"then under {SECOND_CALL_SECONDS} s", second < SECOND_CALL_SECONDS)
        megabytes = server.memory_info().rss >> 20
    report("  the server after all of them", f"{megabytes} MB")
    return megabytes


def crowded(config, views, alone):
    """All clients come at once to a server that has read nothing yet."""
    requests = [request for own in views.values() for request in own]
    peak = 0
    with serving(config) as (server, client), ThreadPoolExecutor(CLIENTS) as pool:
        started = time.perf_counter()
        calls = [pool.submit(seconds_for, client, requests[number % len(requests)]) for number in range(CLIENTS)]
        while not all(call.done() for call in calls):
            peak = max(peak, server.memory_info().rss >> 20)
            time.sleep(0.05)
        for call in calls:
            call.result()
        figure = f"{peak} MB at most, all answered in {time.perf_counter() - started:.1f} s"
    report(f"  {CLIENTS} clients at once", figure, f"{MOST_GROWTH}x one client's", peak <= MOST_GROWTH * alone)


def merchants(options):
    records = int(3e6 * options.scale)
    folder = options.work / f"merchants-{records}"
    config = write_config(folder, made_up(folder, records, seed=7))
    if not (folder / "warehouse").exists():
        measure(BIN / "sketchlake", "merchants", "-c", config)
    shops = pq.read_table(folder / "guide.parquet")[:200].drop_null()[:2].to_pylist()
    with serving(config) as (_, client):
        found = client.get("merchants").json()["rows"][:3]
    views = {
        "review": [("review", {"reviewer": name}) for name in "ab"],
        "a pair": [f"pair?a={found[0]['record']}&b={other['record']}" for other in found[1:]],
        "all merchants": ["merchants", "merchants?page=1000"],
        "search": [f"merchants?words={shop['name'][:3]}" for shop in shops],
        "a merchant": [f"merchant?id={row['merchant_id']}" for row in found[:2]],
        "its parts": [f"parts?id={row['merchant_id']}" for row in found[:2]],
        "a new shop": [f"lookup?name={shop['name']}&at={shop['lat']},{shop['lon']}" for shop in shops],
        "chains": ["chains", "chains?page=2"],
        "coverage": ["coverage", "coverage?by_area=true"],
        "leads": ["leads?missing_from=guide", f"leads?missing_from=guide&words={shops[0]['name'][:2]}"],
        "runs": ["jobs", "tables"],
    }
    print(f"{records:,} merchant records")
    crowded(config, views, alone=timed(config, views))


def _write_events(path, segments):
    """A week in which each of so many pages is seen, and a few are seen often."""
    rng = np.random.default_rng(1)
    pages = np.append(np.arange(segments), (segments * rng.random(3 * segments) ** 4).astype(np.int64))
    columns = {
        "uid": rng.integers(segments // 2, size=len(pages)),
        "ts": np.datetime64("2026-03-02", "s") + rng.integers(7 * 86_400, size=len(pages)),
        "site": np.char.mod("s%d", pages % 50),
        "url": np.char.mod("/story/%d", pages),
    }
    pq.write_table(pa.table(columns), path, row_group_size=1 << 17)


def audiences(options):
    segments = int(1e6 * options.scale)
    folder = options.work / f"segments-{segments}"
    config = folder / "sketchlake.toml"
    if not (folder / "warehouse").exists():
        folder.mkdir(exist_ok=True)
        config.write_text(EVENTS_CONFIG)
        _write_events(folder / "events.parquet", segments)
        measure(BIN / "sketchlake", "sketch", "-c", config)

    def of_two_audiences(path, more=""):
        return [f"{path}?expression=site:s{number} AND NOT site:s9{more}" for number in (1, 2)]

    views = {
        "count": of_two_audiences("audience"),
        "trend": of_two_audiences("trend"),
        "segments": ["segments?size=10", "segments?size=10&dimension=url&page=5000"],
        "segment search": ["segments?size=10&words=story/12", "segments?size=10&words=story/123"],
        "completion": ["completions?typed=story/9999", "completions?typed=nothing"],
        "break-down": of_two_audiences("breakdown", "&by=site"),
        "cohorts": of_two_audiences("cohorts", "&per=day"),
        "reach": of_two_audiences("reach", "&step=site:s3&step=site:s4"),
        "overlaps": of_two_audiences("overlaps"),
        "profile": of_two_audiences("profile"),
    }
    print(f"{segments:,} segments")
    crowded(config, views, alone=timed(config, views))


if __name__ == "__main__":
    main({"merchants": merchants, "audiences": audiences}, __doc__)
