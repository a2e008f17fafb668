"""Each merchant's master record: every field from the first record that has it, in that field's order of sources."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, numbers, owners, scramble, unlist
from sketchlake.merchant_fields import FILLED_BY_KEEP, MERGED
from sketchlake.merchants import chains
from sketchlake.merchants.parsing.phones import AREA_MASK, AREA_SHIFT, LOCAL_MASK
from sketchlake.merchants.parsing.regions import region_names
from sketchlake.merchants.settings import Settings


def lists_of(owner: Array, count: int, items: pa.Array) -> pa.Array:
    """The items must come in the order of their owners."""
    return pa.ListArray.from_arrays(offsets_of(np.bincount(owner, minlength=count)).astype(np.int32), items)


def ranks(settings: Settings, field: str, sources: Array, keys: Array) -> Array:
    """Of records for a field, least first: by source, and then by key, which does not change. They take 32 bits."""
    order = list(dict.fromkeys([*settings.section.priority.get(field, ()), *settings.sources]))
    return np.array([order.index(name) for name in settings.sources], np.int64)[sources] << 26 | keys >> 37


@dataclass
class MasterRecords:
    settings: Settings
    kept: pa.Schema
    records: pa.RecordBatch
    sources: Array
    groups: Array
    count: int

    def __post_init__(self) -> None:
        self._orders: dict[tuple[str, ...], Array] = {}

    def order(self, field: str = "") -> Array:
        """The records by merchant, and then as the field prefers them."""
        preferred = tuple(self.settings.section.priority.get(field, ()))
        if preferred not in self._orders:
            rank = ranks(self.settings, field, self.sources, numbers(self.records["key"]))
            self._orders[preferred] = np.argsort(self.groups.astype(np.int64) << 32 | rank)
        return self._orders[preferred]

    def columns(self) -> dict[str, pa.Array]:
        records = self.records
        values = {name: records[name] for name in MERGED} | {"district": region_names(numbers(records["district_key"]))}
        for name in {name for source in self.settings.section.sources.values() for name in source.keep}:
            kept = pc.map_lookup(records["kept"], name, "first")
            kept = pc.if_else(pc.equal(kept, ""), None, kept)
            values[name] = pc.coalesce(kept, values[name]) if name in FILLED_BY_KEEP else kept
        givers = {name: self._first(name, as_mask(column.is_valid())) for name, column in values.items()}
        givers["location"] = self._first("location", as_mask(records["lat"].is_valid()))
        givers["phones"] = self._first("phones", np.diff(unlist(records["lines"])[0]) > 0)
        columns = {name: _take(column, givers[name]) for name, column in values.items()}
        columns |= {field.name: columns[field.name].cast(field.type) for field in self.kept}
        columns |= {name: _take(records[name], givers["location"]) for name in ("lat", "lon")}
        of_brand = np.where(givers["brand"] >= 0, givers["brand"], givers["name"])
        columns |= {name: records[name].take(of_brand) for name in chains.COLUMNS}
        return columns | {"phones": self._phones(), "field_sources": self._field_sources(givers)}

    def _first(self, field: str, has_value: Array) -> Array:
        """For each merchant, the row of its first record with a value, or -1."""
        found = np.full(self.count, -1)
        if has_value.any():
            rows = self.order(field)[has_value[self.order(field)]]
            is_first = np.diff(self.groups[rows], prepend=-1) != 0
            found[self.groups[rows[is_first]]] = rows[is_first]
        return found

    def _phones(self) -> pa.Array:
        """A number without its area code is left out beside the same one with it."""
        order = self.order("phones")
        offsets, lines = unlist(self.records["lines"].take(order))
        merchant = self.groups[order][owners(offsets)]
        same_line = dense_ids(scramble(merchant) + (lines & LOCAL_MASK))[0]
        has_area = lines >> AREA_SHIFT & AREA_MASK > 0
        is_kept = np.zeros(len(lines), bool)
        is_kept[dense_ids(scramble(merchant) + lines)[1]] = True
        is_kept &= has_area | (np.bincount(same_line, has_area)[same_line] == 0)
        return lists_of(merchant[is_kept], self.count, self.records["phones"].take(order).flatten().filter(is_kept))

    def _field_sources(self, givers: dict[str, Array]) -> pa.Array:
        fields = sorted(name for name, rows in givers.items() if name == "name" or (rows >= 0).any())
        rows = np.stack([givers[name] for name in fields], axis=1)
        names = pc.binary_join_element_wise(self.records["source"], self.records["id"], ":")
        offsets = offsets_of((rows >= 0).sum(1)).astype(np.int32)
        keys = pa.array(fields).take(np.nonzero(rows >= 0)[1])
        return pa.MapArray.from_arrays(offsets, keys, names.take(rows[rows >= 0]))


def _take(column: pa.Array, rows: Array) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(len(rows), column.type)
    return column.take(pa.array(rows, mask=rows < 0))
