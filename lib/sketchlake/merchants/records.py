"""Records as `merchant_records` has them: made from rows that were read, and found again by key."""

from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import is_among, numbers, owners, unlist
from sketchlake.engine.channels import Channel, columns_of
from sketchlake.geo import sphere
from sketchlake.merchants.fields import MATCHED
from sketchlake.merchants.matching import blocks
from sketchlake.merchants.matching.recall import overlaps
from sketchlake.merchants.parsing.parser import Parser, degrees
from sketchlake.merchants.parsing.phones import parse_phones
from sketchlake.merchants.tables import MERCHANT_RECORDS

RECORDS = Channel.of("records", MERCHANT_RECORDS.schema)
PARSED_FROM = ["key", "source", *(name for name in MATCHED if name != "phone"), "lines"]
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
