"""Records as `merchant_records` has them: made from rows that were read, and found again by key."""

import functools
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import find, is_among, numbers, owners, unlist
from sketchlake.engine.channels import Channel, columns_of
from sketchlake.geo import sphere
from sketchlake.merchants.matching import blocks
from sketchlake.merchants.matching.recall import overlaps
from sketchlake.merchants.parsing.parser import Parser, degrees
from sketchlake.merchants.parsing.phones import parse_phones
from sketchlake.merchants.tables import MERCHANT_RECORDS
from sketchlake.warehouse.reader import DataFile

RECORDS = Channel.of("records", MERCHANT_RECORDS.schema)
PARSED_FROM = ["key", "source", "name", "address", "lat", "lon", "lines"]
_ROWS_AT_ONCE, _ELSEWHERE = 1 << 15, 500


def new_records(rows: pa.RecordBatch, country: str) -> pa.RecordBatch:
    """RECORDS, fresh and not yet described."""
    columns = {name: pa.nulls(len(rows), kind) for name, kind in blocks.COLUMNS.items()} | columns_of(rows)
    flags = {"fresh": True, "is_replaced": False, "is_gone": False}
    columns |= {name: np.full(len(rows), value) for name, value in flags.items()}
    return RECORDS.batch(columns | parse_phones(rows["phone"], country))


def described(records: pa.RecordBatch, parser: Parser) -> pa.RecordBatch:
    runs = (records[start : start + _ROWS_AT_ONCE] for start in range(0, len(records), _ROWS_AT_ONCE))
    return RECORDS.whole([changed(run, **blocks.describe(run, parser.parse(run), parser.common)) for run in runs])


def changed(records: pa.RecordBatch, **columns: Any) -> pa.RecordBatch:
    """With these columns, or with one value throughout each."""
    filled = {name: np.full(len(records), value) if np.isscalar(value) else value for name, value in columns.items()}
    return pa.record_batch(columns_of(records) | filled)


def is_another_shop(before: pa.RecordBatch, now: pa.RecordBatch) -> Array:
    """Whether name, place and phone have all changed at once. A shop that is renamed, or moves, keeps one."""

    def overlap(*names: str) -> Array:
        return overlaps(*(np.stack([numbers(rows[name]) for name in names], axis=1) for rows in (before, now)))

    def lines(rows: pa.RecordBatch) -> tuple[Array, Array]:
        offsets, lines = unlist(rows["lines"])
        return owners(offsets), blocks.phone_keys(lines) + owners(offsets)

    metres, both = sphere.distance(*degrees(before), *degrees(now)), numbers(before["fields"]) & numbers(now["fields"])
    has_address, (rows, keys) = both & blocks.HAS_ADDRESS > 0, lines(now)
    has_moved = np.where(np.isnan(metres), has_address | (both & blocks.HAS_PHONE > 0), metres > _ELSEWHERE)
    has_moved &= ~(has_address & (overlap("address_1") > 0.7))
    has_moved[rows[is_among(lines(before)[1], keys)]] = False
    return has_moved & (overlap("brand_1", "brand_2") < 0.5)


@functools.lru_cache(256)
def _footer(file: DataFile) -> tuple[pq.FileMetaData, Array]:
    """With the least and the greatest key of each row group."""
    with file.open() as parquet:
        footer = parquet.metadata
    known = [footer.row_group(number).column(0).statistics for number in range(footer.num_row_groups)]
    return footer, np.array([(each.min, each.max) for each in known], np.int64).T


@dataclass(frozen=True)
class RecordFiles:
    """Files in the order of their keys, which a task reads for itself rather than have Spark move them."""

    files: list[DataFile]
    bounds: list[tuple[int, int]]

    @classmethod
    def written(cls, location: str, sent: pa.RecordBatch) -> "RecordFiles":
        """Of FILES that are not committed yet."""
        files = [DataFile(f"{location}/{file['path']}", {}, 0, file["size"]) for file in sent.to_pylist()]
        stats = map(json.loads, sent["stats"].to_pylist())
        return cls(files, [(each["minValues"]["key"], each["maxValues"]["key"]) for each in stats])

    def part(self, part: int, parts: int, columns: list[str]) -> pa.RecordBatch:
        """The records that `part_of` sends there."""
        low, end = (-(-each * 2**31 // parts) << 32 for each in (part, part + 1))
        rows = self._read(np.array([low]), np.array([end - 1]), columns)
        keys = numbers(rows["key"])
        return rows[keys.searchsorted(low) : keys.searchsorted(end - 1, "right")]

    def take(self, keys: Array, columns: list[str]) -> pa.RecordBatch:
        """Those that there are, in the order of their keys."""
        sought = np.unique(keys)
        rows = self._read(sought, sought, columns)
        return rows.filter(find(sought, rows["key"]) >= 0)

    def _read(self, lows: Array, highs: Array, columns: list[str]) -> pa.RecordBatch:
        schema, tables = pa.schema([RECORDS.schema.field(name) for name in columns]), []
        for (least, most), file in sorted(zip(self.bounds, self.files, strict=True), key=lambda each: each[0]):
            if highs.searchsorted(least) < lows.searchsorted(most, "right"):
                footer, (firsts, lasts) = _footer(file)
                groups = np.flatnonzero(highs.searchsorted(firsts) < lows.searchsorted(lasts, "right"))
                with file.open(metadata=footer) as parquet:
                    tables.append(parquet.read_row_groups(groups.tolist(), columns, use_threads=False).cast(schema))
        batches = [batch for table in tables for batch in table.to_batches()]
        return Channel("read", **dict(zip(columns, schema.types, strict=True))).whole(batches)
