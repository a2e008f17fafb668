"""Other tools on the questions of `nearby` and `nearby-join`. Each imports only its own libraries.

    peer_places.py nearby duckdb|geopandas PLACES RADIUS LAT,LON...
    peer_places.py join scipy|sedonadb PLACES RADIUS STOPS OUT_FOLDER

A join writes the same facts as `nearby-join`: the stop with its coordinates, the place's id and name, and the distance.
"""

import math
import os
import sys

EARTH_RADIUS = 6_371_008.8
METRES_A_DEGREE = math.radians(EARTH_RADIUS)
METRIC = 25833  # UTM zone 33, which Norway uses


def boxes(stops, radius):
    """For each stop: its latitude and longitude, and half the height and half the width of its circle in degrees."""
    for stop in stops:
        lat, lon = map(float, stop.split(","))
        height = 1.001 * radius / METRES_A_DEGREE
        yield lat, lon, height, height / math.cos(math.radians(lat))


def nearby_duckdb(places, radius, *stops):
    """The boxes are tested in the scan, so that distances are computed only for the few rows inside them."""
    import duckdb

    tests = []
    distances = []
    for lat, lon, height, width in boxes(stops, radius):
        tests.append(f"(lat BETWEEN {lat - height} AND {lat + height} AND lon BETWEEN {lon - width} AND {lon + width})")
        across = f"cos(radians(lat)) * {math.cos(math.radians(lat))} * sin(radians(lon - {lon}) / 2) ** 2"
        distances.append(f"{2 * EARTH_RADIUS} * asin(sqrt(sin(radians(lat - {lat}) / 2) ** 2 + {across}))")
    query = f"""
        SELECT id, list_min(each) AS distance_m, list_position(each, distance_m) - 1 AS stop, lat, lon, name
        FROM (SELECT *, [{", ".join(distances)}] AS each FROM '{places}' WHERE {" OR ".join(tests)})
        WHERE distance_m <= {radius} ORDER BY distance_m
    """
    for (line,) in duckdb.execute(f"SELECT to_json(found) FROM ({query}) found").fetchall():
        print(line)


def nearby_geopandas(places, radius, *stops):
    """The index is asked in degrees, so that only the candidates are projected."""
    import geopandas
    import numpy as np
    import pandas as pd
    import shapely

    rows = pd.read_parquet(places)
    frame = geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(rows.lon, rows.lat), crs=4326)
    lat, lon, height, width = np.array(list(boxes(stops, radius))).T
    candidates = frame.sindex.query(shapely.box(lon - width, lat - height, lon + width, lat + height))[1]
    near = frame.iloc[np.unique(candidates)].to_crs(METRIC)
    at = geopandas.GeoDataFrame(geometry=geopandas.points_from_xy(lon, lat), crs=4326).to_crs(METRIC)
    found = geopandas.sjoin_nearest(near, at, max_distance=radius, distance_col="distance_m")
    print(found.sort_values("distance_m").drop(columns="geometry").to_json(orient="records", lines=True))


def join_scipy(places, radius, stops, out, strips=64, leaf_size=16):
    """Each thread takes strips of latitude, walks a k-d tree of the stops against one of the places, and writes a file.

    Small trees fit in the processor's cache, and are built on all cores. Unbalanced trees are the quickest to build.
    """
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from scipy.spatial import cKDTree

    def tree(rows):
        lat = np.radians(rows["lat"].to_numpy())
        lon = np.radians(rows["lon"].to_numpy())
        across = np.cos(lat)
        points = np.stack([across * np.cos(lon), across * np.sin(lon), np.sin(lat)], axis=1)
        return cKDTree(points, leaf_size, compact_nodes=False, balanced_tree=False)

    def join_strip(number):
        south, north = edges[number : number + 2]
        own = stops.take(np.flatnonzero((stop_lat >= south) & (stop_lat < north)))
        near = places.take(np.flatnonzero((place_lat >= south - margin) & (place_lat < north + margin)))
        chord = 2 * math.sin(radius / EARTH_RADIUS / 2)
        pairs = tree(own).sparse_distance_matrix(tree(near), chord, output_type="ndarray")
        own = own.rename_columns(["stop", "stop_lat", "stop_lon"]).take(np.ascontiguousarray(pairs["i"]))
        near = near.select(["id", "name"]).take(np.ascontiguousarray(pairs["j"]))
        metres = 2 * EARTH_RADIUS * np.arcsin(pairs["v"] / 2)
        table = pa.table([*own.columns, *near.columns, metres], [*own.column_names, *near.column_names, "distance_m"])
        pq.write_table(table, f"{out}/{number}.parquet", use_dictionary=False, write_statistics=False)

    places = pq.ParquetFile(places).read().combine_chunks()
    stops = pq.ParquetFile(stops).read().combine_chunks()
    place_lat = places["lat"].to_numpy()
    stop_lat = stops["lat"].to_numpy()
    margin = 1.001 * radius / METRES_A_DEGREE
    edges = [-90, *np.quantile(stop_lat[::100], np.arange(1, strips) / strips), 91]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(join_strip, range(strips)))


def join_sedonadb(places, radius, stops, out):
    """Its spatial join works in a plane, so both sides are projected first."""
    import sedonadb

    database = sedonadb.connect()
    database.read_parquet(places).to_view("places")
    database.read_parquet(stops).to_view("stops")
    point = f"ST_Transform(ST_Point(lon, lat), 'EPSG:4326', 'EPSG:{METRIC}') AS point"
    database.sql(f"""
        SELECT s.stop, s.lat AS stop_lat, s.lon AS stop_lon, p.id, p.name, ST_Distance(s.point, p.point) AS distance_m
        FROM (SELECT *, {point} FROM stops) s JOIN (SELECT id, name, {point} FROM places) p
        ON ST_DWithin(s.point, p.point, {radius})
    """).to_parquet(out, compression="snappy")


PEERS = {
    "nearby": {"duckdb": nearby_duckdb, "geopandas": nearby_geopandas},
    "join": {"scipy": join_scipy, "sedonadb": join_sedonadb},
}

if __name__ == "__main__":
    question, peer, path, metres, *others = sys.argv[1:]
    PEERS[question][peer](path, float(metres), *others)
