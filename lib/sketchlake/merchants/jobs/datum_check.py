"""Notices a source whose `datum` is wrong.

Its records are then shifted by a known distance from the records of the same shops in other sources.
"""

from collections import Counter
from itertools import combinations
from typing import get_args

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.errors import UserError
from sketchlake.geo import sphere
from sketchlake.geo.datums import Datum, from_wgs84, to_wgs84
from sketchlake.merchants.matching.features import by_name
from sketchlake.merchants.parsing.parser import degrees
from sketchlake.merchants.settings import Settings

LEAST_PAIRS = 50
_ENOUGH_PAIRS = 2000  # Each task checks at most this many pairs of two sources.
_SAME_SPOT, _FARTHEST_SHIFT = 120, 2500  # metres


def tally(
    settings: Settings,
    records: pa.RecordBatch,
    record_sources: Array,
    pairs: tuple[Array, Array],
    features: Array,
    so_far: Counter[str],
) -> Counter[str]:
    """Counts the certain matches between each two sources.

    For each datum, it also counts how many of these matches would be at one spot if the first source had that datum.
    """
    sources = list(settings.section.sources.values())
    if all(
        so_far[f"datum {first} {second}"] >= _ENOUGH_PAIRS for first, second in combinations(range(len(sources)), 2)
    ):
        return Counter()
    sure = np.flatnonzero(_is_surely_one_shop(features))
    here = np.append(pairs[0][sure], pairs[1][sure])
    there = np.append(pairs[1][sure], pairs[0][sure])
    source_pairs = record_sources[here] * (len(sources) + 1) + record_sources[there]
    found = Counter[str]()
    for source_pair in np.flatnonzero(np.bincount(source_pairs)).tolist():
        first, second = divmod(source_pair, len(sources) + 1)
        name = f"datum {first} {second}"
        if first == second or max(first, second) >= len(sources) or so_far[name] >= _ENOUGH_PAIRS:
            continue
        chosen = np.flatnonzero(source_pairs == source_pair)[:_ENOUGH_PAIRS]
        own, other = (records.select(["lat", "lon"]).take(rows[chosen]) for rows in (here, there))
        found[name] = len(own)
        given = from_wgs84(*degrees(own), sources[first].datum)
        for datum in get_args(Datum):
            metres = sphere.distance(*to_wgs84(*given, datum), *degrees(other))
            found[f"{name} {datum}"] = int((metres < _SAME_SPOT).sum())
    return found


def _is_surely_one_shop(features: Array) -> Array:
    of = by_name(features)
    has_same_place = (of["phone"] == 1) | (of["address_covered_more"] >= 0.7)
    is_sure = np.where(has_same_place, of["brand_edit"] == 1, (of["name_edit"] >= 0.9) & np.isnan(of["address_edit"]))
    return is_sure & (of["distance"] < _FARTHEST_SHIFT) & ~(of["branch_edit"] < 0.5)


def check(settings: Settings, totals: Counter[str]) -> None:
    names = settings.sources
    sources = list(settings.section.sources.values())
    remedies = []
    for key, pairs in totals.most_common():
        if key.startswith("datum ") and len(parts := key.split()) == 4:
            first = int(parts[1])
            second = int(parts[2])
            datum = parts[3]
            if pairs >= LEAST_PAIRS and pairs > 2 * totals[f"datum {first} {second} {sources[first].datum}"]:
                remedies.append((pairs, first, second, datum))
    if remedies:
        pairs, *suspects, _ = remedies[0]
        ways = [
            f'{names[first]} datum = "{datum}"'
            for _, first, second, datum in remedies
            if {first, second} == set(suspects)
        ]
        raise UserError(
            f"{pairs:,} pairs from {' and '.join(names[each] for each in suspects)} are surely one shop, but "
            f"stand apart by the shift between two datums, so no merchant was changed. Give {', or else '.join(ways)}. "
            "Amap, Tencent, Meituan and Dianping use gcj02, Baidu uses bd09, and GPS wgs84."
        )
