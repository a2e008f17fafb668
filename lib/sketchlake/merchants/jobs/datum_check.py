"""Notices a source whose `datum` is wrong, by records that are surely one shop but stand a known shift apart."""

from collections import Counter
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
_SAME_SPOT, _FARTHEST_SHIFT, _ENOUGH = 120, 2500, 2000


def tally(
    settings: Settings, records: pa.RecordBatch, a: Array, b: Array, features: Array, so_far: Counter[str]
) -> Counter[str]:
    """For each source, other source and datum: the sure pairs that would meet if the first had that datum."""
    of = by_name(features)
    is_vouched_for = (of["phone"] == 1) | (of["address_covered_more"] >= 0.7)
    is_sure = np.where(is_vouched_for, of["brand_edit"] == 1, (of["name_edit"] >= 0.9) & np.isnan(of["address_edit"]))
    is_sure &= (of["distance"] < _FARTHEST_SHIFT) & ~(of["branch_edit"] < 0.5)
    sure = np.flatnonzero(is_sure)
    here, there = (
        records.select(["source", "lat", "lon"]).take(np.append(x[sure], y[sure])) for x, y in ((a, b), (b, a))
    )
    own, other, found = (
        settings.source_numbers(here["source"]),
        settings.source_numbers(there["source"]),
        Counter[str](),
    )
    sources = list(settings.section.sources.values())
    for first, second in sorted(set(zip(own.tolist(), other.tolist(), strict=True))):
        name = f"datum {first} {second}"
        if first == second or max(first, second) >= len(sources) or so_far[name] > _ENOUGH:
            continue
        rows = np.flatnonzero((own == first) & (other == second))
        given, found[name] = from_wgs84(*degrees(here.take(rows)), sources[first].datum), len(rows)
        for datum in get_args(Datum):
            metres = sphere.distance(*to_wgs84(*given, datum), *degrees(there.take(rows)))
            found[f"{name} {datum}"] = int((metres < _SAME_SPOT).sum())
    return found


def check(settings: Settings, totals: Counter[str]) -> None:
    names, sources, remedies = settings.sources, list(settings.section.sources.values()), []
    for key, pairs in totals.most_common():
        if key.startswith("datum ") and len(parts := key.split()) == 4:
            first, second, datum = int(parts[1]), int(parts[2]), parts[3]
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
