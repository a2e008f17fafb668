"""The `places` job on every kind of input."""

import json
from datetime import date, datetime
from decimal import Decimal

import geopandas
import numpy as np
import pyarrow as pa
import pygeohash
import pytest
import shapely
from deltalake import write_deltalake

from sketchlake.geo.datums import from_wgs84

ROWS = [{"id": 1, "lat": 59.91, "lon": 10.75, "name": "Blå"}, {"id": 2, "lat": -33.9, "lon": 151.2, "name": "海"}]
COLUMNS = 'lat = "lat"\nlon = "lon"\nkeep = ["name"]'


def configure(project, path, keys=COLUMNS):
    project.config.write_text(f'warehouse = "warehouse"\n[places]\npath = "{path}"\nid = "id"\n{keys}\n')


def assert_stored(project, rows=ROWS):
    for found, row in zip(project.table("places"), rows, strict=True):
        assert found.pop("geohash") == pygeohash.encode(found["lat"], found["lon"], 12)
        assert found == pytest.approx(row | {"id": str(row["id"])}, abs=1e-7)


def frame(rows=ROWS):
    points = [shapely.Point(row["lon"], row["lat"]) for row in rows]
    return geopandas.GeoDataFrame([{"id": row["id"], "name": row["name"]} for row in rows], geometry=points, crs=4326)


WRITERS = {
    "a.parquet": lambda project, name: project.write(name, ROWS),
    "a.csv": lambda project, name: project.write(
        name, "\ufeffSteder\r\n\r\nID;Lat;Lon;Name\r\n1;59,91;10,75;Blå\r\n;;;\r\n2;\u221233,9°;151,2;海\r\n"
    ),
    "a.jsonl": lambda project, name: project.write(name, "\n".join(map(json.dumps, ROWS))),
    "delta": lambda project, name: write_deltalake(project.folder / name, pa.Table.from_pylist(ROWS)),
    "a.geojson": lambda project, name: frame().to_file(project.folder / name),
    "a.gpkg": lambda project, name: frame().to_crs(3857).to_file(project.folder / name),
    "shapes": lambda project, name: frame().to_crs(3395).to_file(project.folder / name, driver="ESRI Shapefile"),
    "wkb.parquet": lambda project, name: frame().to_crs(3857).to_parquet(project.folder / name),
    "native.parquet": lambda project, name: frame().to_parquet(project.folder / name, geometry_encoding="geoarrow"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table_and_the_same_stops(project, name):
    WRITERS[name](project, name)
    configure(project, name)
    project("places")
    assert_stored(project)
    found = project("nearby", "--stops", project.folder / name, "--radius", 1, "--json").rows
    assert {row["id"]: row["stop"] for row in found} == {"1": 0, "2": 1}


def features(*own):
    point = {"type": "Point", "coordinates": [10, 59]}
    listed = [{"type": "Feature", "geometry": point, "properties": {"name": "x"}} | each for each in own]
    return json.dumps({"type": "FeatureCollection", "features": listed})


def test_geojson_keeps_its_ids_and_its_text(project):
    names = ["10:00", "2024/01/02", 1, "x"]
    for file, pair in (("a", names[:2]), ("b", names[2:])):
        project.write(f"in/{file}.geojson", features(*({"properties": {"name": name}} for name in pair)))
    project.write("in/c.geojson", features({"id": 7}))
    configure(project, "in", 'keep = ["name"]')
    project("places")
    ids = ["a.geojson:0", "a.geojson:1", "b.geojson:0", "b.geojson:1", "7"]
    assert {row["id"]: row["name"] for row in project.table("places")} == dict(
        zip(ids, map(str, [*names, "x"]), strict=True)
    )
    project.write("in/c.geojson", features({"id": 7}, {"id": 7}, {"id": 1}))
    assert "ids that repeat" in project("places", status=2).err


def test_a_wrapped_heading_full_width_digits_and_chinese_that_passes_for_utf_8(project):
    project.write("a.csv", 'id,"Name\n(full)",lat,lon\n1,a,\uff15\uff19.5,10\n2,b,N/A,10\n')
    configure(project, "a.csv", 'max_rejected = 0.7\nkeep = { name = "name (full)" }')
    project("places")
    assert [(row["name"], row["lat"]) for row in project.table("places")] == [("a", 59.5)]
    assert [row["reason"] for row in project.table("rejects")] == ["coordinates are missing"]
    rows = "".join(f"{number},{name},59,10\n" for number, name in enumerate(["a", "b", "小楼", "医院", "药店"]))
    project.write("a.csv", f"id,name (full),lat,lon\n{rows}".encode("gb18030"))
    project("places")
    assert {row["name"] for row in project.table("places")} == {"a", "b"}


def test_a_polygon_counts_by_a_point_inside_it(project):
    ring = shapely.Point(600_000, 6_640_000).buffer(500).difference(shapely.Point(600_000, 6_640_000).buffer(400))
    shapes = geopandas.GeoDataFrame({"id": ["ring", "none"]}, geometry=[ring, None], crs=25832)
    for layer in ("parks", "other"):
        shapes.to_file(project.folder / "a.gpkg", layer=layer)
    configure(project, "a.gpkg", "")
    assert "parks, other" in project("places", status=2).err
    configure(project, "a.gpkg", 'layer = "parks"\nmax_rejected = 0.5')
    project("places")
    (place,) = project.table("places")
    assert shapes.to_crs(4326).geometry[0].contains(shapely.Point(place["lon"], place["lat"]))
    assert [row["reason"] for row in project.table("rejects")] == ["coordinates are missing"]


def test_a_shapefile_without_its_projection_needs_crs(project):
    frame().to_crs(3857).to_file(project.folder / "a.shp")
    (project.folder / "a.prj").unlink()
    configure(project, "a.shp", 'keep = ["name"]')
    assert "Set `crs`" in project("places", status=2).err
    configure(project, "a.shp", 'keep = ["name"]\ncrs = "EPSG:3857"')
    project("places")
    assert_stored(project)


def test_bad_rows_are_rejected_and_repeated_ids_settled(project):
    lines = ["a,1,2,x", "a,1,2,x", "a,1,2,longer", "b,,2,", "c,0,0,", "d,95,200,", "e,120,30,", "f,north,2,", ",1,2,"]
    project.write("a.csv", "\n".join(["id,lat,lon,name", *lines]))
    configure(project, "a.csv", f"{COLUMNS}\nmax_rejected = 0.7")
    assert "9 rows read = 1 accepted + 1 skipped + 7 rejected" in project("places").err
    assert_stored(project, [{"id": "a", "lat": 1, "lon": 2, "name": "longer"}])
    reasons = {json.loads(row["row"])["id"]: row["reason"] for row in project.table("rejects")}
    words = {"a": "another row", "b": "missing", "c": "(0, 0)", "d": "range", "e": "swapped", "f": "numbers"}
    assert all(word in reasons[name] for name, word in words.items())
    assert {row["file"] for row in project.table("rejects")} == {str(project.folder / "a.csv")}


def test_swapped_coordinates_are_named_and_replace_nothing(project):
    project.write("a.parquet", ROWS)
    configure(project, "a.parquet", 'lat = "lon"\nlon = "lat"')
    assert "swapped" in project("check", status=2).err
    configure(project, "a.parquet")
    project("places")
    project.write("a.parquet", [row | {"lat": row["lon"], "lon": row["lat"]} for row in ROWS])
    assert "swapped" in project("places", status=2).err
    assert_stored(project)
    assert "swapped" in project("nearby", "--stop", "10.75,59.91", "--radius", 500).err
    assert "swapped" not in project("nearby", "--stop", "59.8,10.75", "--radius", 500).err


def test_a_declared_datum_is_converted(project):
    lat, lon = from_wgs84(np.array([39.9]), np.array([116.4]), "bd09")
    project.write("a.parquet", {"id": [1], "纬度": lat, "经度": lon})
    configure(project, "a.parquet", 'datum = "bd09"')
    project("places")
    assert_stored(project, [{"id": 1, "lat": 39.9, "lon": 116.4}])


def test_kept_columns_keep_their_types_can_change_and_are_read_by_spark(spark, project):
    extra = {"Opening hours": "9-5", "since": date(2020, 1, 2), "at": datetime(2026, 1, 1), "price": Decimal("1.50")}
    project.write("a.parquet", [row | extra | {"stop": np.nan} for row in ROWS])
    configure(project, "a.parquet")
    project("places")
    configure(project, "a.parquet", 'keep = ["stop"]')
    assert "Rename it" in project("places", status=2).err
    configure(project, "a.parquet", f'keep = ["id", {str(list(extra))[1:-1]}, {{ bus = "stop" }}]')
    project("places")
    where = "since = '2020-01-02' AND price = 1.5 AND `opening hours` LIKE '9%'"
    (found,) = project("nearby", "--stop", "59.91,10.75", "--radius", 1, "--where", where, "--json").rows
    assert list(found.values())[5:] == ["9-5", "2020-01-02", "2026-01-01T00:00:00+00:00", 1.5, None]
    table = spark.read.format("delta").load(str(project.folder / "warehouse/places"))
    assert [row["Opening hours"] for row in table.where("geohash >= 'u' AND lat > 59").collect()] == ["9-5"]
    assert project.delta("places").protocol().min_reader_version == 1


def test_an_input_without_rows_gives_empty_answers(project):
    path = project.write("a.csv", "id,lat,lon,name\n")
    configure(project, "a.csv")
    assert "Run `sketchlake places`" in project("nearby", "--stop", "1,2", "--limit", 1, status=2).err
    project("places")
    assert project("nearby", "--stop", "1,2", "--limit", 1, "--json").rows == []
    assert project("nearby-join", "--stops", path, "--radius", 5, "--json").rows[0]["pairs"] == 0
