"""`places`, `nearby` and `nearby-join`, beside GeoPandas."""

import statistics
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import sketchlake
from harness import BIN, HERE, JOBS, main, measure, report, submit, warm

OSLO, MOSS = (59.9139, 10.7522), (59.434, 10.6577)
PEER = [sys.executable, HERE / "peer_places.py"]


def towns(count, seed, town_count=300):
    """Points round towns of Zipf sizes, in southern Norway. More towns spread north and east, at the same density."""
    plan, rng = np.random.default_rng(0), np.random.default_rng(seed)
    shifts = [(5 * (k % 2), 7 * (k // 2)) for k in range(town_count // 300)]
    centres = np.concatenate([plan.uniform([58, 6], [63, 13], (300, 2)) + shift for shift in shifts])
    weights = np.tile(1 / np.arange(1, 301) ** 0.8, town_count // 300)
    town = rng.choice(len(centres), count, p=weights / weights.sum())
    return (centres[town] + rng.laplace(0, [0.02, 0.04], (count, 2))).T


def write_points(path, lat, lon):
    numbers = pa.array(np.arange(len(lat))).cast(pa.string())
    names = pa.compute.binary_join_element_wise("Place", numbers, " ")
    pq.write_table(pa.table({"id": numbers, "lat": lat, "lon": lon, "name": names}), path, row_group_size=1 << 18)


def indexed(options, name, make=None, path=None, keys='id = "id"\nkeep = ["name"]'):
    """The config and the input, after a run of `places`."""
    path, config = path or options.work / f"{name}.parquet", options.work / f"{name}.toml"
    if not path.exists():
        write_points(path, *make())
    config.write_text(f'warehouse = "{name}-warehouse"\n[places]\npath = "{path}"\n{keys}\n')
    warm(path)
    run = submit(JOBS / "index_places.py", "-c", config)
    report(f"places, {name}", f"{run.seconds:.1f} s, largest worker {run.worker_mb} MB")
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


def nearby(options):
    count = int(3e6 * options.scale)
    config, path = indexed(options, f"places-{count}", lambda: towns(count, 1))
    stops = [f"{lat},{lon}" for lat, lon in towns(10, 2).T]
    command = [BIN / "sketchlake", "nearby", "-c", config, "--radius=200", "--json", *(f"--stop={s}" for s in stops)]
    ours = statistics.median(measure(*command).seconds for _ in range(5))
    peer = statistics.median(measure(*PEER, "nearby", path, 200, *stops).seconds for _ in range(3))
    report("10 stops, whole process", f"{ours:.2f} s against {peer:.2f} s, {peer / ours:.1f}x", "5x", peer >= 5 * ours)
    figures, trips = [], options.work / "trips.npy"
    larger = indexed(options, f"places-{10 * count}", lambda: towns(10 * count, 1, 3000))[0]
    denser = indexed(options, f"dense-{10 * count}", lambda: towns(10 * count, 1))[0]
    for each, town_count in ((config, 300), (larger, 3000), (denser, 300)):
        np.save(trips, towns(2000, 3, town_count).T.reshape(-1, 10, 2))
        warm(options.work / f"{each.stem}-warehouse")
        figures.append(list(map(float, subprocess.check_output([sys.executable, "-c", WARM, each, trips]).split())))
    for name, (milliseconds, memory) in zip(("ten times the area", "ten times as dense"), figures[1:], strict=True):
        figure = f"{figures[0][0]:.1f} to {milliseconds:.1f} ms, {figures[0][1]:.0f} to {memory:.0f} MB"
        report(f"warm, {name}", figure, "under 2x", milliseconds < 2 * figures[0][0])


def join(options):
    count, stops, out = int(3e6 * options.scale), options.work / "stops.parquet", options.work / "peer.parquet"

    def crowded():
        points = towns(count, 1)
        points[:, ::10] = np.random.default_rng(5).uniform([59.9135, 10.7515], [59.9143, 10.7530], (count // 10, 2)).T
        return points

    for name, make, radius in (
        ("places", lambda: towns(count, 1), 50),
        ("places", None, 200),
        ("crowded", crowded, 50),
    ):
        config, path = indexed(options, f"{name}-{count}", make)
        points = towns(count // 3, 4)
        points[:, :: count // 90] = np.array([OSLO]).T  # thirty stops in the crowded cell
        pq.write_table(pa.table({"stop": np.arange(count // 3), "lat": points[0], "lon": points[1]}), stops)
        ours = submit(JOBS / "join_nearby.py", "-c", config, "--stops", stops, "--radius", radius)
        peer = measure(*PEER, "join", path, radius, stops, out)
        pairs = next(table.rows for table in sketchlake.open(config).tables() if table.table == "nearby_places")
        figure = (
            f"{ours.seconds:.1f} s against {peer.seconds:.1f} s, {peer.seconds / ours.seconds:.1f}x; {pairs:,} pairs "
            f"against {pq.read_metadata(out).num_rows:,}; {ours.total_mb} MB against {peer.total_mb} MB"
        )
        report(f"join, {name}, {radius} m", figure, "1x", ours.seconds <= peer.seconds)


if __name__ == "__main__":
    main({"exact": exact, "nearby": nearby, "join": join}, __doc__)
