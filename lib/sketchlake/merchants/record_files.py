"""Finds records by key in the files of `merchant_records`. Each task reads its own records, so none is shuffled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import numbers
from sketchlake.merchants.tables import MERCHANT_RECORDS
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.row_groups import Bounds, group_bounds, read_groups
from sketchlake.warehouse.writer import TableWriter

_KEYS = np.iinfo(np.int64)


@dataclass(frozen=True)
class RecordFiles:
    """The files of `merchant_records`.

    The job writes the records in key order, so that a search reads few row groups. Any other order is slower, but gives
    the same records.
    """

    files: list[DataFile]

    @classmethod
    def written(cls, writer: TableWriter, sent: pa.RecordBatch) -> "RecordFiles":
        """The files that these rows of FILES name. They need not be committed yet."""
        return cls(list(map(writer.data_file, sent.to_pylist())))

    def part(self, part: int, parts: int, columns: list[str]) -> pa.RecordBatch:
        """The records that `part_of` assigns to this part, in key order."""
        low, end = (-(-each * 2**31 // parts) << 32 for each in (part, part + 1))
        return self._within(np.array([low]), np.array([end - 1]), columns)

    def take(self, keys: Array, columns: list[str]) -> pa.RecordBatch:
        """The records that have these keys, in key order. An unknown key is ignored."""
        sought = np.unique(keys)
        return self._within(sought, sought, columns)

    def _within(self, lows: Array, highs: Array, columns: list[str]) -> pa.RecordBatch:
        """The records in these sorted ranges of keys, which include both ends."""
        found = [batch for file in self.files for batch in _batches_within(file, lows, highs, columns) if len(batch)]
        if not found:
            return pa.RecordBatch.from_pylist([], pa.schema(map(MERCHANT_RECORDS.schema.field, columns)))
        found.sort(key=lambda batch: batch["key"][0].as_py())
        rows = pa.concat_batches(found) if len(found) > 1 else found[0]
        keys = numbers(rows["key"])
        return rows if (keys[1:] > keys[:-1]).all() else rows.take(np.argsort(keys))


def _batches_within(file: DataFile, lows: Array, highs: Array, columns: list[str]) -> Iterator[pa.RecordBatch]:
    least, most = group_bounds(file, "key", _as_arrays)
    groups = np.flatnonzero(_overlaps(lows, highs, least, most)).tolist()
    for batch in (batch for table in read_groups(file, groups, columns, 64 << 20) for batch in table.to_batches()):
        keys = numbers(batch["key"])
        is_wanted = _overlaps(lows, highs, keys, keys)
        yield batch if is_wanted.all() else batch.filter(is_wanted)


def _overlaps(lows: Array, highs: Array, least: Array, most: Array) -> Array:
    return highs.searchsorted(least) < lows.searchsorted(most, "right")


def _as_arrays(bounds: Bounds) -> Array:
    known = [(_KEYS.min, _KEYS.max) if least is None else (least, most) for least, most in bounds]
    return np.array(known, np.int64).reshape(-1, 2).T
