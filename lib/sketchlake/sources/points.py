"""A source's coordinates: which columns hold them, and their values in WGS84."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask, as_mask
from sketchlake.config import LocatedConfig
from sketchlake.errors import UserError
from sketchlake.formats import geometries
from sketchlake.geo.datums import Datum, to_wgs84
from sketchlake.sources.columns import fold
from sketchlake.sources.ids import as_text, plain
from sketchlake.sources.source import Batch

LAT_NAMES = ["lat", "latitude", "stop_lat", "纬度", "緯度", "breddegrad", "y"]
LON_NAMES = ["lon", "lng", "long", "longitude", "stop_lon", "经度", "経度", "lengdegrad", "x"]
NAMES = [geometries.LAT, *LAT_NAMES, *LON_NAMES]

NOTHING = r"^(-*|#?n/?a|nan|null|none)$"
MISSING = "coordinates are missing"
AT_ZERO = "coordinates are (0, 0), a placeholder"
SWAPPED = "latitude is past 90, so latitude and longitude seem to be swapped"


class Points(NamedTuple):
    lat: Array  # NaN where there is a fault
    lon: Array
    faults: dict[str, Mask]  # each row has at most one fault


@dataclass(frozen=True)
class PointColumns:
    lat: str
    lon: str
    datum: Datum

    @classmethod
    def choose(cls, section: str, config: LocatedConfig, present: set[str], guesses: bool) -> "PointColumns | None":
        """Choose the columns that the config names. Otherwise use the geometry, or else columns with common names."""
        if geometries.LAT in present and not {config.lat, config.lon} <= present:
            return cls(geometries.LAT, geometries.LON, config.datum)
        if config.lat and config.lon:
            if fold(config.lat.split(".")[-1]) in LON_NAMES and fold(config.lon.split(".")[-1]) in LAT_NAMES:
                raise UserError(
                    f"{section}: latitude and longitude are swapped: `lat` names the column {config.lat!r}, and "
                    f"`lon` names {config.lon!r}. Swap them or, if the input's own names are wrong, rename those."
                )
            return cls(config.lat, config.lon, config.datum)
        lat, lon = (next((name for name in names if name in present), None) for names in (LAT_NAMES, LON_NAMES))
        return cls(lat, lon, config.datum) if guesses and lat and lon else None

    @property
    def names(self) -> list[str]:
        return [self.lat, self.lon]

    def read(self, batch: Batch) -> Points:
        (lat, has_lat), (lon, has_lon) = (_degrees(plain(batch.columns[name])) for name in self.names)
        tests = {
            MISSING: ~(has_lat & has_lon),
            "coordinates are not numbers: give decimal degrees, such as 59.9139": np.isnan(lat) | np.isnan(lon),
            SWAPPED: (np.abs(lat) > 90) & (np.abs(lat) <= 180) & (np.abs(lon) <= 90),
            "coordinates are out of range: give degrees, not metres": (np.abs(lat) > 90) | (np.abs(lon) > 180),
            AT_ZERO: (lat == 0) & (lon == 0),
        }
        faults = {}
        is_faulty = np.zeros(len(lat), bool)
        for reason, rows in tests.items():
            faults[reason] = rows & ~is_faulty
            is_faulty = is_faulty | rows
        lat, lon = to_wgs84(np.where(is_faulty, np.nan, lat), np.where(is_faulty, np.nan, lon), self.datum)
        return Points(lat, lon, faults)


def _degrees(column: pa.Array) -> tuple[Array, Mask]:
    """Return the numbers, and the rows that are not empty.

    A comma is always a decimal comma. It cannot separate thousands, because no coordinate reaches 1,000.
    """
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return numbers, ~np.isnan(numbers)
    text = pc.utf8_trim(pc.utf8_normalize(as_text(column), "NFKC"), " \t°")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\N{MINUS SIGN}", "-")
    is_number = pc.match_substring_regex(text, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    numbers = pc.if_else(is_number, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers, as_mask(pc.invert(pc.match_substring_regex(text, NOTHING, ignore_case=True)))
