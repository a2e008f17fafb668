"""Keeps the records of a shop in one merchant after the shop has moved.

The platforms do not all update the location on the same day, so for some time the records are at two places.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import is_among, numbers
from sketchlake.merchants.parsing.phones import HOTLINE, KIND_SHIFT, LOCAL_MASK


@dataclass(frozen=True)
class Moves:
    records: pa.RecordBatch
    former_merchants: Array  # the merchant of each record in the last run, or 0

    def held(self, matched: Array) -> Array:
        """The pairs of rows to keep together. Each is a moved record and another record of its former merchant.

        The two must share a phone number. If one of them has no number, the pair is kept only if the moved record is
        not in `matched`. A match would mean that it belongs to a merchant at its new location.
        """
        has_moved = as_mask(self.records["has_moved"]) & (self.former_merchants != 0)
        if not has_moved.any():
            return np.empty((2, 0), np.int64)
        rows = np.flatnonzero(is_among(self.former_merchants[has_moved], self.former_merchants))
        rows = rows[np.argsort(numbers(self.records["key"])[rows])]
        is_matched = np.bincount(matched, minlength=len(has_moved)) > 0
        merchants: dict[int, dict[int, set[int]]] = {}
        for row, lines in zip(rows.tolist(), self.records["lines"].take(rows).to_pylist(), strict=True):
            own = {line & LOCAL_MASK for line in lines if line >> KIND_SHIFT != HOTLINE}
            merchants.setdefault(self.former_merchants[row], {})[row] = own
        pairs = [
            (moved, other)
            for phones in merchants.values()
            for moved in phones
            if has_moved[moved]
            for other in phones
            if other != moved
            and (phones[moved] & phones[other] or not ((phones[moved] and phones[other]) or is_matched[moved]))
        ]
        return np.array(pairs, np.int64).reshape(-1, 2).T
