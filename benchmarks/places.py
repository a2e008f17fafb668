"""`places`, `nearby` and `nearby-join`, beside DuckDB, GeoPandas, SciPy's k-d tree and SedonaDB."""

import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

import sketchlake
from harness import HERE, JOBS, command, main, measure, megabytes, report, submit, warm

OSLO = (59.9139, 10.7522)
MOSS = (59.434, 10.6577)
PEER = [sys.executable, HERE / "peer_places.py"]
INDEXED = set()


def towns(count, seed, town_count=300):
    """Points around towns of Zipf sizes, in southern Norway. More towns spread north and east, at the same density."""
    plan = np.random.default_rng(0)
    rng = np.random.default_rng(seed)
    shifts = [(5 * (k % 2), 7 * (k // 2)) for k in range(town_count // 300)]
    centres = np.concatenate([plan.uniform([58, 6], [63, 13], (300, 2)) + shift for shift in shifts])
    weights = np.tile(1 / np.arange(1, 301) ** 0.8, town_count // 300)
    town = rng.choice(len(centres), count, p=weights / weights.sum())
    return (centres[town] + rng.laplace(0, [0.02, 0.04], (count, 2))).T


def write_points(path, lat, lon):
    numbers = pa.array(np.arange(len(lat))).cast(pa.string())
    names = pc.binary_join_element_wise("Place", numbers, " ")
    pq.write_table(pa.table({"id": numbers, "lat": lat, "lon": lon, "name": names}), path, row_group_size=1 << 18)


def indexed(options, name, make=None, path=None, keys='id = "id"\nkeep = ["name"]'):
    """Runs `places` into an empty warehouse, once for each name. Returns the config and the input."""
    path = path or options.work / f"{name}.parquet"
    config = options.work / f"{name}.toml"
    if name in INDEXED:
        return config, path
    INDEXED.add(name)
    shutil.rmtree(options.work / f"{name}-warehouse", ignore_errors=True)
    if not path.exists():
        write_points(path, *make())
    config.write_text(f'warehouse = "{name}-warehouse"\n[places]\npath = "{path}"\n{keys}\n')
    warm(path)
    run = command("places", "-c", config)
    report(f"places, {name}", f"{run.seconds:.1f} s, {run.total_mb} MB")
    return config, path


def haversine(lat, lon, stop):
    lat, lon, (stop_lat, stop_lon) = np.radians(lat), np.radians(lon), np.radians(stop)
    half = np.sin((lat - stop_lat) / 2) ** 2 + np.cos(lat) * np.cos(stop_lat) * np.sin((lon - stop_lon) / 2) ** 2
    return 2 * 6_371_008.8 * np.arcsin(np.sqrt(np.minimum(half, 1)))


def agreement(name, config, ids, lat, lon):
    rng, lake, equal, returned = np.random.default_rng(1), sketchlake.open(config), [], 0
    for radius in 10 ** np.linspace(1, 6, 60):
        near = rng.integers(len(lat), size=3)
        stops = np.stack([np.clip(lat[near] + rng.normal(0, radius / 2e5, 3), -90, 90), lon[near]], axis=1)
        expected = ids[np.min([haversine(lat, lon, stop) for stop in stops], axis=0) <= radius]
        equal.append(sorted(lake.nearby(stops, radius).table["id"].to_pylist()) == sorted(expected))
        returned += len(expected)
    report(f"{name}, 10 m to 1,000 km", f"{sum(equal)} of 60 equal ({returned:,} places)", "all", all(equal))


def exact(options):
    rng = np.random.default_rng(2)
    lat, lon = np.degrees(np.arcsin(rng.uniform(-1, 1, 1_000_000))), rng.uniform(-180, 180, 1_000_000)
    agreement("globe", indexed(options, "globe", lambda: (lat, lon))[0], np.arange(len(lat)).astype(str), lat, lon)
    if options.data:
        path = options.data / "places/norway-food-places.csv"
        config, rows = indexed(options, "norway", path=path, keys='id = "tilsynsobjektid"')[0], pa.csv.read_csv(path)
        agreement("Norway", config, *(rows[name].to_numpy() for name in ("tilsynsobjektid", "lat", "lon")))
        lake = sketchlake.open(config)
        for radius in (200, 1000, 50_000):
            found = lake.nearby([OSLO, MOSS], radius)
            ratio, ranges = found.effort.rows_in_cover / len(found), len(found.ranges)
            figure = f"{found.effort.rows_in_cover:,} in the cover for {len(found):,}, {ratio:.2f}x, {ranges} ranges"
            report(f"Oslo and Moss, {radius:,} m", figure, "1.5x, 128", ratio <= 1.5 and ranges <= 128)


WARM = """
import sys, time, numpy, psutil, sketchlake
lake, times = sketchlake.open(sys.argv[1]), []
for stops in numpy.load(sys.argv[2]):
    started = time.perf_counter()
    list(lake.nearby(stops, 200))
    times.append(time.perf_counter() - started)
print(numpy.median(times[1:]) * 1000, psutil.Process().memory_info().rss >> 20)
"""


def median_of(runs, start):
    """The run with the median time."""
    return sorted((start() for _ in range(runs)), key=lambda run: run.seconds)[runs // 2]


def usual(options):
    count = int(3e6 * options.scale)
    return indexed(options, f"places-{count}", lambda: towns(count, 1))


def larger(options):
    """Ten times as many places, in ten times as many towns."""
    count = int(3e7 * options.scale)
    return indexed(options, f"places-{count}", lambda: towns(count, 1, 3000))


def race_nearby(config, path, peers):
    stops = [f"{lat},{lon}" for lat, lon in towns(10, 2).T]
    asked = ["nearby", "-c", config, "--radius=200", "--json", *(f"--stop={stop}" for stop in stops)]
    ours = median_of(5, lambda: command(*asked)).seconds
    for name, runs in peers.items():
        peer = median_of(runs, partial(measure, *PEER, "nearby", name, path, 200, *stops)).seconds
        figure = f"{ours:.2f} s against {peer:.2f} s, {peer / ours:.1f}x"
        report(f"10 stops in {config.stem}, whole process, {name}", figure, "2x", peer >= 2 * ours)


def warm_search(options, config, town_count):
    """The milliseconds of one search in a process that has searched before, and the megabytes of that process."""
    trips = options.work / "trips.npy"
    np.save(trips, towns(2000, 3, town_count).T.reshape(-1, 10, 2))
    warm(options.work / f"{config.stem}-warehouse")
    return list(map(float, subprocess.check_output([sys.executable, "-c", WARM, config, trips]).split()))


def nearby(options):
    config, path = usual(options)
    race_nearby(config, path, {"duckdb": 5, "geopandas": 1})
    usual_time, usual_memory = warm_search(options, config, 300)
    config, path = larger(options)
    race_nearby(config, path, {"duckdb": 5})
    count = int(3e7 * options.scale)
    denser = indexed(options, f"dense-{count}", lambda: towns(count, 1))[0]
    for name, each, town_count in (("ten times the area", config, 3000), ("ten times as dense", denser, 300)):
        milliseconds, memory = warm_search(options, each, town_count)
        figure = f"{usual_time:.1f} to {milliseconds:.1f} ms, {usual_memory:.0f} to {memory:.0f} MB"
        report(f"warm, {name}", figure, "under 2x", milliseconds < 2 * usual_time)


def write_stops(options, count, town_count=300):
    points = towns(count, 4, town_count)
    points[:, :: count // 30] = np.array([OSLO]).T  # thirty stops in the crowded cell
    path = options.work / "stops.parquet"
    pq.write_table(pa.table({"stop": np.arange(count), "lat": points[0], "lon": points[1]}), path)
    return path


def stored_pairs(config):
    return next(table.rows for table in sketchlake.open(config).tables() if table.table == "nearby_places")


def race_join(options, config, path, stops, radius, peers=("scipy", "sedonadb"), runs=3):
    """Every run writes into an empty folder. The first peer is the fastest, and gets as many runs as we do."""
    table = options.work / f"{config.stem}-warehouse/nearby_places"
    out = options.work / "peer-pairs"
    asked = ["-c", config, "--stops", stops, "--radius", radius]

    def ours(start):
        shutil.rmtree(table, ignore_errors=True)
        return start(*asked)

    def peer(name):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        return measure(*PEER, "join", name, path, radius, stops, f"{out}/")

    title = f"join, {config.stem}, {radius} m"
    own = median_of(runs, partial(ours, partial(command, "nearby-join")))
    figure = f"{own.seconds:.1f} s, {own.total_mb} MB; {stored_pairs(config):,} pairs in {megabytes(table):.0f} MB"
    report(title, figure)
    for name in peers:
        run = median_of(runs if name == peers[0] else 1, partial(peer, name))
        pairs = sum(pq.read_metadata(file).num_rows for file in out.iterdir())
        figure = f"{run.seconds:.1f} s, {run.total_mb} MB; {pairs:,} pairs in {megabytes(out):.0f} MB"
        report(f"{title}, {name}", f"{figure}; {run.seconds / own.seconds:.1f}x", "2x", run.seconds >= 2 * own.seconds)
    shutil.rmtree(out)
    run = ours(partial(submit, JOBS / "join_nearby.py"))
    report(f"{title}, spark-submit", f"{run.seconds:.1f} s, {run.total_mb} MB")
    shutil.rmtree(table)


def join(options):
    config, path = usual(options)
    stops = write_stops(options, int(1e6 * options.scale))
    for radius in (50, 200):
        race_join(options, config, path, stops, radius)


def crowded(options):
    """A tenth of the places are within about 90 m."""
    count = int(3e6 * options.scale)

    def make():
        points = towns(count, 1)
        points[:, ::10] = np.random.default_rng(5).uniform([59.9135, 10.7515], [59.9143, 10.7530], (count // 10, 2)).T
        return points

    race_join(options, *indexed(options, f"crowded-{count}", make), write_stops(options, count // 3), 50)


def along(options):
    """Many short trips: four stops each, about 200 m apart."""
    config, _ = usual(options)
    trips = int(250_000 * options.scale)
    steps = np.random.default_rng(1).normal(0, [0.001, 0.002], (trips, 4, 2))
    lat, lon = (towns(trips, 6).T[:, None] + steps.cumsum(axis=1)).reshape(-1, 2).T
    stops = options.work / "short-trips.parquet"
    pq.write_table(pa.table({"trip": np.repeat(np.arange(trips), 4), "lat": lat, "lon": lon}), stops)
    run = command("nearby-join", "-c", config, "--stops", stops, "--radius", 50, "--along")
    report(f"join along {trips:,} trips", f"{run.seconds:.1f} s, {run.total_mb} MB; {stored_pairs(config):,} pairs")


def tenfold(options):
    config, path = larger(options)
    race_join(options, config, path, write_stops(options, int(1e7 * options.scale), 3000), 50, ["scipy"], runs=1)
    few = write_stops(options, 1000, 3000)
    run = command("nearby-join", "-c", config, "--stops", few, "--radius", 50, "--allow-shrink")
    report(f"join of 1,000 stops, {config.stem}", f"{run.seconds:.1f} s, {run.total_mb} MB")


if __name__ == "__main__":
    parts = [exact, nearby, join, crowded, along, tenfold]
    main({part.__name__: part for part in parts}, __doc__)
