"""What each table of places holds."""

import pyarrow as pa

from sketchlake.warehouse.contract import Contract

PLACES = Contract(
    "places",
    grain="One row for each place, in geohash order. The columns of `keep` follow these.",
    columns=[
        ("id", pa.string(), "The place"),
        ("lat", pa.float64(), "Degrees north, in WGS84"),
        ("lon", pa.float64(), "Degrees east"),
        ("geohash", pa.string(), "Of 12 characters"),
    ],
    key=("id",),
    row_group_bytes=192 << 10,
    file_bytes=16 << 20,
    distinct=("id", "lat", "lon", "geohash"),
)

NEARBY_PLACES = Contract(
    "nearby_places",
    grain="One row for each trip and each place near it. The kept columns of `places` follow these.",
    columns=[
        ("trip", pa.string(), "Null if the input has no trips, and then each stop is a trip of its own"),
        ("stop", pa.string(), "The trip's nearest stop: its id, or else its row in the input, from 0"),
        ("stop_lat", pa.float64(), "Its latitude, in WGS84"),
        ("stop_lon", pa.float64(), "Its longitude"),
        ("id", pa.string(), "The place"),
        ("distance_m", pa.float64(), "Metres from the stop"),
    ],
    distinct=("id", "distance_m"),
)

LEG = ("leg", pa.string(), "With --along, the stop at which the nearest leg starts")

PLACE_CONTRACTS = [PLACES, NEARBY_PLACES]
