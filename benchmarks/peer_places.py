"""GeoPandas on the same questions: nearby PLACES RADIUS LAT,LON..., or join PLACES RADIUS STOPS OUT."""

import sys

import geopandas
import numpy as np
import pandas as pd
import shapely

METRIC = 25833  # UTM zone 33, which Norway uses


def read(path):
    rows = pd.read_parquet(path)
    return geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(rows.lon, rows.lat), crs=4326)


def nearby(places, radius, *stops):
    """The index is asked in degrees, so that only the candidates are projected."""
    frame, radius = read(places), float(radius)
    lat, lon = np.array([stop.split(",") for stop in stops], float).T
    rise = radius / 111_000
    run = rise / np.cos(np.radians(lat))
    near = frame.iloc[np.unique(frame.sindex.query(shapely.box(lon - run, lat - rise, lon + run, lat + rise))[1])]
    at = geopandas.GeoDataFrame(geometry=geopandas.points_from_xy(lon, lat), crs=4326).to_crs(METRIC)
    found = geopandas.sjoin_nearest(near.to_crs(METRIC), at, max_distance=radius, distance_col="distance_m")
    print(found.sort_values("distance_m").drop(columns="geometry").to_json(orient="records", lines=True))


def join(places, radius, stops, out):
    from pyproj import Transformer

    def projected(path):
        """Projecting the numbers is much quicker than `to_crs`."""
        rows = pd.read_parquet(path)
        x, y = Transformer.from_crs(4326, METRIC, always_xy=True).transform(rows.lon.to_numpy(), rows.lat.to_numpy())
        return geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(x, y), crs=METRIC)

    right = projected(places).drop(columns=["lat", "lon"])
    pairs = geopandas.sjoin(projected(stops), right, predicate="dwithin", distance=float(radius))
    pd.DataFrame(pairs.drop(columns=["geometry", "index_right"])).to_parquet(out, index=False)


if __name__ == "__main__":
    {"nearby": nearby, "join": join}[sys.argv[1]](*sys.argv[2:])
