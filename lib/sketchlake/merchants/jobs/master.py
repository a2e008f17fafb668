"""Makes the master record of each merchant.

Each field comes from the first of the merchant's records that has a value. That record is the *supplier* of the field.
The records are ordered by source, and the config can give each field its own order of sources.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, numbers, positions, scramble, spans, unlist
from sketchlake.arrays.processor import compiled
from sketchlake.merchant_fields import FILLED_BY_KEEP, MASTER_FIELDS, MERGED
from sketchlake.merchants import chains
from sketchlake.merchants.parsing.phones import AREA_MASK, AREA_SHIFT, LOCAL_MASK
from sketchlake.merchants.parsing.regions import region_names
from sketchlake.merchants.settings import Settings


def lists_of(owner: Array, count: int, items: pa.Array) -> pa.Array:
    """A list of items for each owner. The items must come in the order of their owners."""
    return pa.ListArray.from_arrays(offsets_of(np.bincount(owner, minlength=count)).astype(np.int32), items)


def ranks(settings: Settings, field: str, sources: Array, keys: Array) -> Array:
    """A 32-bit rank for each record: by its source, and then by its key. The least rank supplies the field."""
    order = list(dict.fromkeys([*settings.section.priority.get(field, ()), *settings.sources]))
    return np.array([order.index(name) for name in settings.sources], np.int64)[sources] << 26 | keys >> 37


def _fields(kept: pa.Schema) -> list[str]:
    return sorted([*MASTER_FIELDS, *kept.names])


def supplier_columns(kept: pa.Schema) -> dict[str, pa.DataType]:
    """A short form of `field_sources`, which is quicker to send.

    A merchant has the names of its records, and for each field the place of the supplier among those names, or -1.
    """
    return {"_record_names": pa.list_(pa.string()), "_suppliers": pa.list_(pa.int32(), len(_fields(kept)))}


def field_sources(merchants: pa.RecordBatch, kept: pa.Schema) -> pa.Array:
    """The column `field_sources`, for merchants with the `supplier_columns`."""
    names = merchants["_record_names"]
    fields = _fields(kept)
    suppliers = numbers(merchants["_suppliers"].flatten(), np.int32).reshape(-1, len(fields))
    offsets, keys, rows = _entries(suppliers, numbers(names.offsets))
    return pa.MapArray.from_arrays(offsets, pa.array(fields).take(keys), names.values.take(rows))


@compiled
def _entries(suppliers: Array, first_names: Array) -> tuple[Array, Array, Array]:
    offsets = np.zeros(len(suppliers) + 1, np.int32)
    fields = np.empty(suppliers.size + 1, np.int32)
    names = np.empty(suppliers.size + 1, np.int32)
    count = 0
    for merchant in range(len(suppliers)):
        for field in range(suppliers.shape[1]):
            fields[count] = field
            names[count] = first_names[merchant] + suppliers[merchant, field]
            count += suppliers[merchant, field] >= 0
        offsets[merchant + 1] = count
    return offsets, fields[:count], names[:count]


@dataclass
class MasterRecords:
    settings: Settings
    kept: pa.Schema
    records: pa.RecordBatch
    sources: Array
    groups: Array  # the merchant of each record, counted from 0
    count: int

    def __post_init__(self) -> None:
        self._orders: dict[tuple[str, ...], Array] = {}

    def order(self, field: str = "") -> Array:
        """The rows of the records, sorted by merchant and then by their rank for the field."""
        preferred = tuple(self.settings.section.priority.get(field, ()))
        if preferred not in self._orders:
            rank = ranks(self.settings, field, self.sources, numbers(self.records["key"]))
            self._orders[preferred] = np.argsort(self.groups.astype(np.int64) << 32 | rank)
        return self._orders[preferred]

    def columns(self) -> dict[str, pa.Array]:
        """The master fields, the columns that chains need, and the `supplier_columns`."""
        records = self.records
        values = {name: records[name] for name in MERGED} | {"district": region_names(numbers(records["district_key"]))}
        for name in {name for source in self.settings.section.sources.values() for name in source.keep}:
            kept = pc.map_lookup(records["kept"], name, "first")
            kept = pc.if_else(pc.equal(kept, ""), None, kept)
            values[name] = pc.coalesce(kept, values[name]) if name in FILLED_BY_KEEP else kept
        suppliers = {name: self._suppliers(name, as_mask(column.is_valid())) for name, column in values.items()}
        suppliers["location"] = self._suppliers("location", as_mask(records["lat"].is_valid()))
        suppliers["phones"] = self._suppliers("phones", np.diff(unlist(records["lines"])[0]) > 0)
        columns = {name: _take(column, suppliers[name]) for name, column in values.items()}
        columns |= {field.name: columns[field.name].cast(field.type) for field in self.kept}
        columns |= {name: _take(records[name], suppliers["location"]) for name in ("lat", "lon")}
        of_brand = np.where(suppliers["brand"] >= 0, suppliers["brand"], suppliers["name"])
        columns |= {name: records[name].take(of_brand) for name in chains.COLUMNS}
        return columns | {"phones": self._phones()} | self._supplier_columns(suppliers)

    def _suppliers(self, field: str, has_value: Array) -> Array:
        """For each merchant, the row of its first record with a value, or -1."""
        found = np.full(self.count, -1, np.int32)
        if has_value.any():
            _find_firsts(self.order(field), numbers(self.groups), numbers(has_value, np.bool_), found)
        return found

    def _phones(self) -> pa.Array:
        """Each number once. A number without its area code is left out if another record has it with the code."""
        order = self.order("phones")
        offsets, lines = unlist(self.records["lines"])
        sizes, places = spans(offsets, order)
        lines = lines[places]
        merchant = np.repeat(self.groups[order], sizes)
        merchant_hashes = scramble(merchant)
        same_line = dense_ids(merchant_hashes + (lines & LOCAL_MASK))[0]
        has_area = lines >> AREA_SHIFT & AREA_MASK > 0
        is_kept = np.zeros(len(lines), bool)
        is_kept[dense_ids(merchant_hashes + lines)[1]] = True
        is_kept &= has_area | (np.bincount(same_line, has_area)[same_line] == 0)
        return lists_of(merchant[is_kept], self.count, self.records["phones"].flatten().take(places[is_kept]))

    def _supplier_columns(self, suppliers: dict[str, Array]) -> dict[str, pa.Array]:
        order = self.order()
        names = pc.binary_join_element_wise(self.records["source"], self.records["id"], ":")
        places = np.full(len(order) + 1, -1, np.int32)  # The last place is for the row -1.
        places[order] = positions(np.bincount(self.groups, minlength=self.count))
        by_field = np.stack([places[suppliers[name]] for name in _fields(self.kept)], axis=1)
        return {
            "_record_names": lists_of(self.groups, self.count, names.take(order)),
            "_suppliers": pa.FixedSizeListArray.from_arrays(by_field.ravel(), by_field.shape[1]),
        }


@compiled
def _find_firsts(order: Array, groups: Array, has_value: Array, found: Array) -> None:
    for row in order[::-1]:
        found[groups[row]] = row if has_value[row] else found[groups[row]]


def _take(column: pa.Array, rows: Array) -> pa.Array:
    """Like `take`, but the row -1 gives null."""
    if column.null_count == len(column):
        return pa.nulls(len(rows), column.type)
    return column.take(pa.array(rows, mask=rows < 0))
