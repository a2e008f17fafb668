"""Makes the records of `merchant_records` from the rows of the sources, and tells how a record has been edited."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import is_among, numbers, owners, unlist
from sketchlake.engine.channels import Channel, columns_of
from sketchlake.geo import sphere
from sketchlake.merchant_fields import MATCHED
from sketchlake.merchants import chains
from sketchlake.merchants.matching import blocks
from sketchlake.merchants.parsing.parser import Parser, degrees
from sketchlake.merchants.parsing.phones import parse_phones
from sketchlake.merchants.tables import MERCHANT_RECORDS

RECORDS = Channel.of("records", MERCHANT_RECORDS.schema)
PARSED_FROM = ["key", "source", *(name for name in MATCHED if name != "phone"), "lines", "is_gone"]
_DESCRIBED = blocks.COLUMNS | chains.COLUMNS | {"district_key": pa.int64()}
UNDESCRIBED = Channel("undescribed", **{name: kind for name, kind in RECORDS.columns.items() if name not in _DESCRIBED})
_ROWS_AT_ONCE = 1 << 14
_NEXT_DOOR, _ELSEWHERE = 100, 500  # metres


def new_records(rows: pa.RecordBatch, country: str) -> pa.RecordBatch:
    """Makes records with the columns of UNDESCRIBED. All of them are marked as fresh."""
    columns = columns_of(rows)
    flags = {"fresh": True, "is_replaced": False, "is_gone": False, "has_moved": False}
    columns |= {name: np.full(len(rows), value) for name, value in flags.items()}
    return UNDESCRIBED.batch(columns | parse_phones(rows["phone"], country))


def described(records: pa.RecordBatch, parser: Parser) -> pa.RecordBatch:
    """The records with the columns that are made from their parsed texts."""
    starts = range(0, len(records) or 1, _ROWS_AT_ONCE)
    runs = [_description(records[start : start + _ROWS_AT_ONCE], parser) for start in starts]
    return RECORDS.batch(columns_of(records) | columns_of(pa.concat_batches(runs)))


def _description(records: pa.RecordBatch, parser: Parser) -> pa.RecordBatch:
    parsed = parser.parse(records)
    columns = blocks.describe(records, parsed, parser.common) | chains.describe(records, parsed, parser)
    return pa.record_batch(columns | {"district_key": parsed.addresses.districts})


class Edits(NamedTuple):
    is_another_shop: Array  # name, place and phone have all changed at once
    has_moved: Array  # The location has changed, and the name has not.


def edits(before: pa.RecordBatch, now: pa.RecordBatch) -> Edits:
    """Compares two versions of each record. It is the same shop if its location, name or phone is unchanged."""

    def overlap(*names: str) -> Array:
        words = [numbers(rows[name]) for name in names for rows in (before, now)]
        zeros = numbers(np.zeros(len(now)))
        return blocks.overlaps(*[*words, zeros, zeros][:4])

    def lines(rows: pa.RecordBatch) -> tuple[Array, Array]:
        offsets, lines = unlist(rows["lines"])
        return owners(offsets), blocks.phone_keys(lines) + owners(offsets)

    metres = sphere.distance(*degrees(before), *degrees(now))
    both = numbers(before["fields"]) & numbers(now["fields"])
    has_address, (rows, keys) = both & blocks.HAS_ADDRESS > 0, lines(now)
    is_same_address = has_address & (overlap("address_1") > 0.7)
    is_elsewhere = np.where(np.isnan(metres), has_address | (both & blocks.HAS_PHONE > 0), metres > _ELSEWHERE)
    is_renamed = overlap("brand_1", "brand_2") < 0.5
    is_another_shop = is_elsewhere & ~is_same_address & is_renamed
    is_another_shop[rows[is_among(lines(before)[1], keys)]] = False
    has_moved = (metres > _NEXT_DOOR) | (has_address & ~is_same_address & np.isnan(metres))
    return Edits(is_another_shop, has_moved & (overlap("name_1", "name_2") >= 0.7) & ~is_renamed)
