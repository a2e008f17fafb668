"""Limits a question to an area, which is a geohash of any length."""

import re

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.errors import UserError
from sketchlake.geo import geohash


def check_area(area: str) -> str:
    """Returns the geohash in lower case."""
    text = area.strip().lower()
    if not re.fullmatch(r"[0-9b-hjkmnp-z]{1,12}", text):
        raise UserError(f"{area!r} is not a geohash, such as wx4g0. `sketchlake coverage --areas` lists the areas.")
    return text


def is_in_area(rows: pa.Table | pa.RecordBatch, area: str) -> Array:
    """For rows with `lat` and `lon`. A row without coordinates is in no area."""
    text = check_area(area)
    lat, lon = (np.asarray(rows[name].to_numpy(zero_copy_only=False), float) for name in ("lat", "lon"))
    shift = 5 * (geohash.LENGTH - len(text))
    codes = geohash.encode(np.nan_to_num(lat), np.nan_to_num(lon))
    return (codes >> shift == geohash.code_of(text) >> shift) & ~np.isnan(lat)


def in_area(rows: pa.Table, area: str | None) -> pa.Table:
    return rows if area is None else rows.filter(is_in_area(rows, area))
