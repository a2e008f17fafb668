"""`nearby` and `nearby-join` against brute force, on one table of many files and row groups."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import deltalake
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sketchlake
from oracles import haversine, scatter
from sketchlake.places.jobs import join
from sketchlake.places.jobs import places as job
from sketchlake.places.stops import parse_point

OSLO, MOSS = (59.9139, 10.7522), (59.434, 10.6577)
CENTRES = [OSLO, MOSS, (90, 0), (-89.99, 70), (0.001, 180), (-41, -179.9999)]
HOSTILE = "</script><img src=x onerror=alert(1)>{{ 7 * 191 }}`${x}`"
CONFIG = 'warehouse = "warehouse"\n[places]\npath = "places.parquet"\nid = "id"\nkeep = ["name", "stars", "grade"]'


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("places")
    spots = [scatter(rng, *centre, 10 ** rng.uniform(0, 6.5, 3000)) for centre in CENTRES]
    lat, lon = np.concatenate([*spots, np.tile([[59.92], [10.76]], 6000)], axis=1)
    numbers = np.arange(len(lat))
    columns = {
        "id": numbers.astype(str),
        "lat": lat,
        "lon": lon,
        "name": [HOSTILE, *(f"Café {n}" for n in numbers[1:])],
    }
    stars = pa.array(np.where(lat < -80, 9, numbers % 5), mask=numbers % 7 == 0)
    table = pa.table(columns | {"stars": stars, "grade": np.array(["2", "10", "n/a", "2.5"])[numbers % 4]})
    pq.write_table(table, folder / "places.parquet")
    (folder / "sketchlake.toml").write_text(CONFIG)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "PLACES", replace(job.PLACES, row_group_bytes=10_000, file_bytes=150_000))
        patch.setattr(job, "_PART_BYTES", table.nbytes // 6)
        sketchlake.open(folder / "sketchlake.toml").run("places")
    return folder, table


@pytest.fixture
def lake(world, project):
    shutil.copytree(world[0], project.folder, dirs_exist_ok=True)
    return sketchlake.open(project.config)


def brute_force(table, stops, radius):
    each = haversine(table["lat"].to_numpy()[:, None], table["lon"].to_numpy()[:, None], *np.array(stops).T)
    near = np.flatnonzero(each.min(1) <= radius)
    return {str(place): (each[place].argmin(), pytest.approx(each[place].min(), abs=1e-5)) for place in near}


def test_the_table_is_in_geohash_order_across_files(lake, project):
    files = sorted(pq.read_table(path)["geohash"].to_pylist() for path in project.delta("places").file_uris())
    hashes = [text for file in files for text in file]
    assert len(files) > 8
    assert hashes == sorted(hashes)


@pytest.mark.parametrize("radius", [10, 200, 50_000, 1e6])
def test_each_place_comes_once_with_its_nearest_stop(world, lake, radius):
    stops = [*CENTRES, OSLO, (59.914, 10.7523)]
    found = lake.nearby(stops, radius)
    assert {row["id"]: (row["stop"], row["distance_m"]) for row in found} == brute_force(world[1], stops, radius)
    order = [(row["distance_m"], row["id"]) for row in found]
    assert order == sorted(set(order))


def test_only_what_is_near_is_read(lake, project):
    found = lake.nearby([OSLO, MOSS], 200)
    assert found.effort.rows_in_cover <= 1.5 * len(found)
    assert found.effort.rows <= 2 * len(found)
    assert len(found.ranges) <= 128
    told = project("nearby", "--stop", "59.9139,10.7522", "--stop", "59.434, 10.6577", "--radius", 200, "--explain")
    assert f"rows returned:     {len(found):,}" in told.err
    assert len(told.out.splitlines()) == len(found) + 2


@pytest.mark.parametrize(("stop", "radius"), [(OSLO, None), ((20, 20), None), ((59.92, 10.76), 50), (MOSS, 1.05)])
def test_a_limit_gives_the_nearest(lake, stop, radius):
    assert list(lake.nearby([stop], radius, limit=25)) == lake.nearby([stop], radius or 1e9)[:25]


@pytest.mark.parametrize(
    "where",
    [
        "stars >= 3 AND NOT name ILIKE 'CAFÉ 1%'",
        "stars IS NULL OR stars NOT IN (1, 2)",
        "stars IS NOT NULL AND name NOT LIKE '%7'",
        "stars / 2 BETWEEN 0.5 AND 1.5",
        "lower(name) = 'café 12' OR -stars + 1 = 0 OR stars = '4'",
        "grade > 2",
        "grade = 2 OR grade IN (2.5)",
        "grade = 'n/a'",
    ],
)
def test_conditions_mean_what_they_do_in_sql(world, lake, where):
    sql = where if "n/a" in where else where.replace("grade", "try_cast(grade AS DOUBLE)")
    expected = {row[0] for row in duckdb.from_arrow(world[1]).filter(sql).select("id").fetchall()}
    near = {row["id"] for row in lake.nearby([OSLO], 500)}
    assert {row["id"] for row in lake.nearby([OSLO], 500, where=where)} == near & expected != set()


def test_a_condition_skips_row_groups(lake):
    assert lake.nearby([OSLO], 1e9, where="stars = 9").effort.rows < 5000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--stop", "1,2"], "Give a radius"),
        (["--radius", 5], "no stops"),
        (["--stop", "1,2", "--radius", "nan"], "in metres"),
        (["--stop", "139.7,35.6", "--radius", 5], "Write 35.6,139.7"),
        (["--stop", "oslo", "--radius", 5], "not a latitude"),
        (["--stop", "1,2", "--limit", 0], "1 or more"),
        (["--stop", "1,2", "--limit", 1, "--where", "star > 1"], "Did you mean 'stars'"),
        (["--stop", "1,2", "--limit", 1, "--where", "stars = 'many'"], "many"),
        (["--stop", "1,2", "--limit", 1, "--where", "name > 1"], "not a plain number"),
        (["--stop", "1,2", "--limit", 1, "--where", "stars"], "not true or false"),
        (["--stop", "1,2", "--limit", 1, "--where", "stars / 0 > 1"], "Division by zero"),
        (["--stop", "1,2", "--limit", 1, "--where", "soundex(name) = 'a'"], "cannot use"),
        (["--stop", "1,2", "--stop", "-1,-178", "--limit", 1, "--along"], "opposite sides"),
        (["--stops", "nowhere.csv", "--limit", 1], "No files"),
    ],
)
def test_mistakes_are_explained(lake, project, arguments, message):
    assert message in project("nearby", *arguments, status=2).err


@pytest.mark.parametrize("text", ["59.5,10.25", " (59.5, 10.25)", "59,5; 10,25", "59,5, 10,25", "59.5 10.25"])
def test_a_stop_as_people_type_it(text):
    assert parse_point(text) == (59.5, 10.25)


def test_a_bad_stop_in_a_file_is_not_passed_over(lake, project):
    path = project.write("stops.csv", "Latitude,Longitude\n59,10\n,11\n")
    assert "coordinates are missing" in project("nearby", "--stops", path, "--limit", 1, status=2).err


def test_a_corridor_finds_what_many_stops_along_it_do(world, lake):
    way = np.linspace([59.9139, 10.7522], [59.434, 10.7522], 1500)  # a meridian
    found = {row["id"]: row for row in lake.nearby([way[0], way[-1], way[-1]], 3000, along=True)}
    assert brute_force(world[1], way, 3000).keys() <= found.keys() <= brute_force(world[1], way, 3001).keys()
    assert all(row["stop"] == (row["lat"] < way[750, 0]) for row in found.values())


def test_geojson_a_frame_and_a_map_in_which_names_stay_text(world, lake, project):
    stop = [world[1][name][0].as_py() for name in ("lat", "lon")]
    page = project.folder / "map.html"
    printed = project("nearby", "--stop", "{},{}".format(*stop), "--limit", 3, "--geojson", "--map", page).out
    first, frame = json.loads(printed)["features"][0], lake.nearby([stop], limit=3).to_geopandas()
    assert first["geometry"]["coordinates"] == stop[::-1] == [frame.geometry.x[0], frame.geometry.y[0]]
    assert first["properties"]["name"] == frame["name"][0] == HOSTILE
    assert frame.crs == 4326
    assert "onerror" in page.read_text()
    assert not any(text in page.read_text() for text in ("<img", "u003cimg", "${x}", "7 * 191"))


def test_the_command_imports_nothing_heavy(lake, project):
    script = (
        "import atexit, sys; from sketchlake.cli import main;"
        "atexit.register(lambda: print({'pandas', 'geopandas', 'pyspark', 'numba'} & set(sys.modules)));"
        f"main(['nearby', '--stop', '59.9139,10.7522', '--radius', '5', '-c', {str(project.config)!r}])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


@pytest.mark.parametrize(("has_trips", "radius"), [(True, 3000), (False, 700), (True, 1e6)])
def test_the_join_gives_each_trip_what_brute_force_does(world, lake, project, has_trips, radius):
    rng = np.random.default_rng(2)
    stops = np.concatenate([scatter(rng, *centre, rng.uniform(0, 2000, 4)) for centre in CENTRES], axis=1).T
    trips = rng.integers(3, size=len(stops)) if has_trips else np.arange(len(stops))
    columns = pa.table({"lat": stops[:, 0], "lng": stops[:, 1]} | ({"trip_id": trips} if has_trips else {}))
    project.write("stops/a.parquet", columns[:10])
    project.write("stops/b.parquet", columns[10:])
    project("nearby-join", "--stops", project.folder / "stops", "--radius", radius)
    rows, expected = project.table("nearby_places"), {}
    for trip in set(trips):
        own = np.flatnonzero(trips == trip)
        for place, (stop, metres) in brute_force(world[1], stops[own], radius).items():
            expected[str(trip) if has_trips else None, str(own[stop]), place] = metres
    assert len(rows) == len(expected)
    assert {(row["trip"], row["stop"], row["id"]): row["distance_m"] for row in rows} == expected
    assert all(row["name"] in (f"Café {row['id']}", HOSTILE) for row in rows)


@pytest.mark.parametrize(("along", "limit", "has_trips"), [(True, None, True), (True, 7, True), (False, 3, False)])
def test_the_join_gives_each_trip_what_nearby_gives_it(lake, project, along, limit, has_trips):
    rng = np.random.default_rng(3)
    stops = np.concatenate([scatter(rng, *centre, rng.uniform(0, 4000, 5)) for centre in CENTRES], axis=1).T
    trips = np.arange(len(stops)) // (4 if has_trips else 1)  # so most trips leave their town
    mixed = np.argsort(np.arange(len(stops)) % 4, kind="stable")
    columns = {"id": np.arange(len(stops)), "lat": stops[:, 0], "lon": stops[:, 1]}
    table = pa.table(columns | ({"trip": trips} if has_trips else {})).take(mixed)
    project.write("stops/a.parquet", table[:10])
    project.write("stops/b.parquet", table[10:])
    lake.run("nearby-join", stops=project.folder / "stops", radius=900, along=along, limit=limit)
    expected = []
    for trip in set(trips):
        own = np.flatnonzero(trips == trip)
        for place in lake.nearby(stops[own], 900, limit=limit, along=along):
            leg = str(own[place["leg"]]) if along else None
            expected.append((str(own[place["stop"]]), place["id"], leg, round(place["distance_m"], 6)))
    rows = project.table("nearby_places")
    assert len(expected) > 20
    assert sorted((row["stop"], row["id"], row.get("leg"), round(row["distance_m"], 6)) for row in rows) == sorted(
        expected
    )


def test_the_join_reads_a_table_that_another_tool_has_shuffled(world, lake, project):
    table = lake.table("places")
    shuffled = table.take(np.random.default_rng(4).permutation(len(table)))
    deltalake.write_deltalake(project.folder / "warehouse/places", shuffled, mode="overwrite")
    lake.run("nearby-join", stops=project.write("stops.csv", f"lat,lon\n{OSLO[0]},{OSLO[1]}\n"), radius=500)
    found = {row["id"]: (0, row["distance_m"]) for row in project.table("nearby_places")}
    assert found == brute_force(world[1], [OSLO], 500)


def test_the_join_names_stops_rejects_bad_ones_and_refuses_a_flood(lake, project, monkeypatch):
    path = project.write("stops.csv", "id;lat;lon\n" + "".join(f"s{n};59,9139;10,7522\n" for n in range(30)) + "x;0;0")
    project("nearby-join", "--stops", path, "--radius", 2)
    assert {row["stop"] for row in project.table("nearby_places")} == {f"s{n}" for n in range(30)}
    assert [row["source"] for row in project.table("rejects")] == ["stops"]
    monkeypatch.setattr(join, "MOST_PAIRS", 10_000)
    assert "smaller --radius" in project("nearby-join", "--stops", path, "--radius", 5000, status=2).err
