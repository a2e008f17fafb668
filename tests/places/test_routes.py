"""Stops that are lines, tracks or in another datum, and `where` on files that have a geometry."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import sketchlake
from sketchlake.geo.datums import from_wgs84

# Along the meridian 10 E, a hundredth of a degree apart. The route leaves out the stretch from 60.03 to 60.06.
PLACES = [(f"p{n}", 60 + n / 100) for n in range(10)]
LINES = [[60.0, 60.02, 60.03], [60.06, 60.08]]
ON_ROUTE = {"p0", "p1", "p2", "p3", "p6", "p7", "p8"}


def geojson(*geometries):
    features = [{"type": "Feature", "properties": {"kind": n}, "geometry": each} for n, each in enumerate(geometries)]
    return json.dumps({"type": "FeatureCollection", "features": features})


def gpx(body):
    return f'<?xml version="1.0"?><gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">{body}</gpx>'


def tagged(tag, line):
    return "".join(f'<{tag} lat="{lat}" lon="10"/>' for lat in line)


def kml_folder(name, line):
    coordinates = " ".join(f"10,{lat},0" for lat in line)
    shape = f"<LineString><coordinates>{coordinates}</coordinates></LineString>"
    return f"<Folder><name>{name}</name><Placemark>{shape}</Placemark></Folder>"


COORDINATES = [[[10, lat] for lat in line] for line in LINES]
SEGMENTS = "".join(f"<trkseg>{tagged('trkpt', line)}</trkseg>" for line in LINES)
FOLDERS = "".join(map(kml_folder, "ab", LINES))
ROUTES = {
    "lines.geojson": geojson(*({"type": "LineString", "coordinates": line} for line in COORDINATES)),
    "multi.geojson": geojson({"type": "MultiLineString", "coordinates": COORDINATES}),
    "track.gpx": gpx(f"{tagged('wpt', [60.05])}<trk>{SEGMENTS}</trk>"),
    "routes.gpx": gpx("".join(f"<rte>{tagged('rtept', line)}</rte>" for line in LINES)),
    "a.kml": f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{FOLDERS}</Document></kml>',
}


def index(project, more=""):
    project.config.write_text(f'warehouse = "warehouse"\n[places]\nid = "id"\n{more}')
    project("places")
    return sketchlake.open(project.config)


@pytest.fixture
def lake(project):
    project.write("places.csv", "id,lat,lon,name\n" + "".join(f"{name},{lat},10,é\n" for name, lat in PLACES))
    return index(project, 'path = "places.csv"\nkeep = "name"')


@pytest.mark.parametrize("name", ROUTES)
def test_a_route_is_its_vertices_without_the_gaps(project, lake, name):
    path = project.write(name, ROUTES[name])
    found = lake.nearby(path, 100, along=True)
    assert {row["id"] for row in found} == ON_ROUTE
    assert {row["id"]: row["leg"] for row in found if row["id"] in ("p1", "p3", "p7")} == {"p1": 0, "p3": 1, "p7": 3}
    assert {row["id"] for row in lake.nearby(path, 100)} == {"p0", "p2", "p3", "p6", "p8"}
    assert project("nearby-join", "--stops", path, "--radius", 100, "--json").rows[0]["pairs"] == 5


def test_the_join_leaves_out_gaps_and_needs_trips(project, lake):
    path = project.write("a.geojson", geojson({"type": "MultiLineString", "coordinates": COORDINATES}))
    joining = ["nearby-join", "--stops", path, "--radius", 100]
    assert "--trip" in project(*joining, "--along", status=2).err
    project(*joining, "--along", "--trip", "kind")
    assert {row["id"] for row in project.table("nearby_places")} == {
        row["id"] for row in lake.nearby(path, 100, along=True)
    }
    project(*joining)
    assert "leg" not in project.table("nearby_places")[0]


def test_points_are_joined_unless_they_stand_beside_lines(project, lake):
    assert len(lake.nearby(project.write("a.gpx", gpx(tagged("wpt", [60, 60.09]))), 100, along=True)) == 10
    line = {"type": "LineString", "coordinates": COORDINATES[1]}
    path = project.write("a.geojson", geojson({"type": "Point", "coordinates": [10, 60]}, line))
    assert {row["id"] for row in lake.nearby(path, 100, along=True)} == {"p0", "p6", "p7", "p8"}


def test_stops_in_the_datum_of_the_places(project):
    lat, lon = (each[0] for each in from_wgs84(np.array([39.9]), np.array([116.4]), "gcj02"))
    path = project.write("places.csv", f"id,lat,lon\na,{lat},{lon}\n")
    index(project, 'path = "places.csv"\ndatum = "gcj02"')
    asked = ["nearby", "--radius", 5, "--json"]
    missed = project(*asked, "--stop", f"{lat},{lon}")
    assert (missed.rows, "add --datum gcj02" in missed.err) == ([], True)
    for stops in (["--stop", f"{lat},{lon}"], ["--stops", path]):
        assert [row["id"] for row in project(*asked, *stops, "--datum", "gcj02").rows] == ["a"]
    assert "not a datum" in project(*asked, "--stop", "1,2", "--datum", "mars", status=2).err


def test_where_on_a_geometry_file(project):
    project.write("a.geojson", geojson(*({"type": "Point", "coordinates": [10, lat]} for _, lat in PLACES)))
    index(project, 'path = "a.geojson"\nwhere = "kind % 2 = 0 AND geometry.lat > 60.03"')
    assert [row["id"] for row in project.table("places")] == ["4", "6", "8"]


@pytest.mark.parametrize(("encoding", "options", "shown"), [("ascii", [], "é"), ("cp932", ["--json"], "\\u00e9")])
def test_results_print_in_any_locale(project, lake, encoding, options, shown):
    command = [sys.executable, "-m", "sketchlake", "nearby", "--stop", "60,10", "--limit", "1", "-c", project.config]
    printed = subprocess.check_output([*command, *options], env=os.environ | {"PYTHONIOENCODING": encoding})
    assert shown in printed.decode()
