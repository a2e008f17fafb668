"""What each table of places holds."""

import pyarrow as pa

from sketchlake.warehouse.contract import Contract

PLACES = Contract(
    "places",
    grain="One row for each place, sorted by geohash. The columns of `keep` come after the columns below.",
    columns=[
        ("id", pa.string(), "The place's id"),
        ("lat", pa.float64(), "The latitude, in WGS84"),
        ("lon", pa.float64(), "The longitude, in WGS84"),
        ("geohash", pa.string(), "The geohash of the place, with 12 characters"),
    ],
    key=("id",),
    row_group_bytes=192 << 10,
    file_bytes=16 << 20,
    distinct=("id", "lat", "lon", "geohash"),
)

NEARBY_PLACES = Contract(
    "nearby_places",
    grain="One row for each trip and each place near it. The kept columns of `places` come after the columns below.",
    columns=[
        ("trip", pa.string(), "The trip. Null if the input has no trips: each stop is then its own trip"),
        ("stop", pa.string(), "The trip's stop that is nearest to the place: its id, or else its row number from 0"),
        ("stop_lat", pa.float64(), "The stop's latitude, in WGS84"),
        ("stop_lon", pa.float64(), "The stop's longitude, in WGS84"),
        ("id", pa.string(), "The place's id"),
        ("distance_m", pa.float64(), "The distance in metres from the stop or, with `--along`, from the nearest leg"),
    ],
    distinct=("id", "distance_m"),
)

LEG = ("leg", pa.string(), "With `--along`, the stop at which the nearest leg starts")

PLACE_CONTRACTS = [PLACES, NEARBY_PLACES]
