"""The list of all file formats. Config validation, format detection and the choice of a reader all use it."""

from typing import Literal, NamedTuple

# The sources that may have a format. "located" means places, merchants and stops.
Scope = Literal["all", "articles", "located"]


class Format(NamedTuple):
    names: tuple[str, ...]  # the values of the key `format`; messages use the first
    suffixes: tuple[str, ...]
    reader: str  # a class in `sketchlake.formats`, which is imported when it is needed
    scope: Scope = "all"
    openings: tuple[bytes, ...] = ()  # the first bytes, for a file whose name does not show its format

    @property
    def name(self) -> str:
        return self.names[0]


PARQUET = Format(("parquet",), (".parquet", ".parq", ".pq", ".geoparquet"), "parquet.ParquetSource", "all", (b"PAR1",))
GEOPARQUET = Format(("geoparquet",), (), "geo_files.GeoParquetSource", "located")
DELTA = Format(("delta",), (), "delta.DeltaSource")
W3C = Format(("w3c",), (), "w3c.W3cSource", "all", (b"#Version:", b"#Software:", b"#Fields:"))

FORMATS = [
    PARQUET,
    DELTA,
    Format(("csv", "tsv"), (".csv", ".tsv", ".tab"), "delimited.DelimitedSource"),
    Format(("json", "jsonl"), (".json", ".jsonl", ".ndjson"), "json_lines.JsonSource", "all", (b"{", b"[{")),
    Format(("avro",), (".avro",), "avro.AvroSource", "all", (b"Obj\x01",)),
    Format(("orc",), (".orc",), "orc.OrcSource", "all", (b"ORC",)),
    W3C,
    Format(("xlsx",), (".xlsx", ".xlsm", ".xls", ".ods"), "workbooks.WorkbookSource"),
    Format(("libsvm",), (".libsvm", ".svm"), "libsvm.LibsvmSource", "articles"),
    Format(("geojson",), (".geojson", ".geojsonl"), "geo_files.FeatureSource", "located"),
    Format(("geopackage", "gpkg"), (".gpkg",), "geo_files.FeatureSource", "located"),
    Format(("shapefile",), (".shp",), "geo_files.FeatureSource", "located"),
    Format(("gpx",), (".gpx",), "geo_files.FeatureSource", "located"),
    Format(("kml",), (".kml",), "geo_files.FeatureSource", "located"),
    GEOPARQUET,
]
BY_NAME = {name: each for each in FORMATS for name in each.names}
BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes}


def format_names(scope: Scope) -> list[str]:
    return [name for name, each in BY_NAME.items() if each.scope in ("all", scope)]
