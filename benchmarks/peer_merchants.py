"""Splink on DuckDB links two platforms: LEFT RIGHT OUT BLOCKS. It writes the pairs of a one-to-one assignment.

BLOCKS is `grids`: two shifted 400 m grids, a name prefix within 5 km, and the phone. `narrow` also asks the grids for
the name's first character, which is much quicker and loses some matches. `unlocated` is for records without
coordinates: prefixes of name and address, and the phone.
"""

import sys

import duckdb
import splink.comparison_library as cl
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

left, right, out, blocks = sys.argv[1:]
connection = duckdb.connect()
for table, path in (("a", left), ("b", right)):
    connection.execute(rf"""
        CREATE TABLE {table} AS
        SELECT id AS unique_id, lat, lon,
            regexp_replace(name, '[(\x{{ff08}}【].*', '') AS name,
            regexp_replace(address, '^(.{{2}}市)?(.{{2}}区)?', '') AS address,
            CASE WHEN phone NOT LIKE '400%' THEN right(split_part(phone, ';', 1), 8) END AS phone,
            floor(lat / 0.0036) * 1e6 + floor(lon / 0.0042) AS grid_1,
            floor(lat / 0.0036 + 0.5) * 1e6 + floor(lon / 0.0042 + 0.5) AS grid_2,
            floor(lat / 0.045) * 1e6 + floor(lon / 0.052) AS area
        FROM '{path}'
    """)
also = ["left(name, 1)"] if blocks == "narrow" else []
comparisons = [
    cl.JaroWinklerAtThresholds("name", [0.92, 0.85, 0.7]),
    cl.JaroWinklerAtThresholds("address", [0.92, 0.8]),
    cl.ExactMatch("phone"),
]
if blocks == "unlocated":
    rules, near = [block_on("left(name, 2)", "left(address, 2)")], "left(address, 2)"
else:
    comparisons.append(cl.DistanceInKMAtThresholds("lat", "lon", [0.05, 0.2, 1]))
    rules, near = [block_on("grid_1", *also), block_on("grid_2", *also), block_on("left(name, 3)", "area")], "grid_1"
settings = SettingsCreator(
    link_type="link_only",
    comparisons=comparisons,
    blocking_rules_to_generate_predictions=[*rules, block_on("phone")],
    retain_matching_columns=False,
)
database = DuckDBAPI(connection)
linker = Linker([database.register(name, dataset_display_name=name) for name in "ab"], settings)
linker.training.estimate_probability_two_random_records_match([block_on("phone")], recall=0.35)
linker.training.estimate_u_using_random_sampling(max_pairs=5e6, seed=1)
linker.training.estimate_parameters_using_expectation_maximisation(block_on("phone"))
linker.training.estimate_parameters_using_expectation_maximisation(block_on("name", near))
pairs = linker.inference.predict(threshold_match_probability=0.5).physical_name
connection.execute(f"""
    COPY (
        SELECT unique_id_l AS id_a, unique_id_r AS id_b FROM {pairs}
        QUALIFY row_number() OVER (PARTITION BY unique_id_l ORDER BY match_weight DESC) = 1
            AND row_number() OVER (PARTITION BY unique_id_r ORDER BY match_weight DESC) = 1
    ) TO '{out}'
""")
