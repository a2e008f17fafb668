"""Makes the rows of the tables that users read, after the records have been grouped into merchants."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, numbers, scramble
from sketchlake.engine.channels import Channel, Outbox, columns_of, count, taken
from sketchlake.geo import geohash
from sketchlake.merchants import chains
from sketchlake.merchants.batches import changed
from sketchlake.merchants.compared_values import amount, meaning
from sketchlake.merchants.jobs.master import MasterRecords, field_sources, lists_of, supplier_columns
from sketchlake.merchants.matching import identity
from sketchlake.merchants.matching.blocks import codes_of
from sketchlake.merchants.matching.identity import id_texts
from sketchlake.merchants.matching.resolving import Resolved
from sketchlake.merchants.matching.rules import FIELD_SCORES, reason_lists
from sketchlake.merchants.settings import Settings
from sketchlake.merchants.tables import MERCHANT_COMPARISON, MERCHANTS
from sketchlake.warehouse.contract import INSTANT

# The number of merchants in an area that exactly these sources list. The area -1 is for those without coordinates.
AREAS = Channel("areas", area=pa.int64(), listed_by=pa.int64(), merchants=pa.int64())
_AREA_LENGTH = 5
_AREA_SHIFT = 5 * (geohash.LENGTH - _AREA_LENGTH)


def _bits(masks: Array, width: int) -> Array:
    return masks[:, None] >> np.arange(width) & 1 > 0


def sent_merchants(kept: pa.Schema) -> Channel:
    """A merchant on its way to the part that finds the chains of its brand. Long columns are made only after that.

    `_listed_by` has a bit for each source that lists it, and `_may_be_on` a bit for each source that may list it.
    """
    made_later = ("merchant_id", "sources", "chain_id", "field_sources")
    columns = {field.name: field.type for field in MERCHANTS.with_kept(kept).schema if field.name not in made_later}
    columns |= dict.fromkeys(("_id", "_listed_by", "_may_be_on"), pa.int64())
    return Channel("merchants", **columns, **chains.COLUMNS, **supplier_columns(kept))


def completed(settings: Settings, kept: pa.Schema, merchants: pa.RecordBatch) -> pa.RecordBatch:
    """Adds the other columns of `merchants` to `sent_merchants`, after their chains have been found."""
    merchant, source = np.nonzero(_bits(numbers(merchants["_listed_by"]), len(settings.sources)))
    return changed(
        merchants,
        merchant_id=id_texts(numbers(merchants["_id"])),
        sources=lists_of(merchant, len(merchants), pa.array(settings.sources).take(source)),
        field_sources=field_sources(merchants, kept),
    )


@dataclass
class Results:
    settings: Settings
    kept: pa.Schema
    records: pa.RecordBatch
    sources: Array
    resolved: Resolved
    ids: Array  # the merchant id of each group

    def __post_init__(self) -> None:
        groups = self.resolved.groups
        self._names = pa.array(self.settings.sources)
        self._ids = id_texts(self.ids)
        self._master = MasterRecords(self.settings, self.kept, self.records, self.sources, groups, len(self.ids))
        self._order = self._master.order()
        self._listed_by = np.zeros(len(self.ids), np.int64)
        np.bitwise_or.at(self._listed_by, groups, 1 << self.sources)
        self.merchants = self._merchants()

    def _merchants(self) -> pa.RecordBatch:
        """The merchants in the form in which they are sent to their brand. See `sent_merchants`."""
        columns = {"_id": self.ids, "_listed_by": self._listed_by, "_may_be_on": self._may_be_on()}
        columns["records"] = np.bincount(self.resolved.groups, minlength=len(self.ids)).astype(np.int32)
        return pa.record_batch(columns | self._master.columns())

    def _may_be_on(self) -> Array:
        pairs = self.resolved.pairs.filter(pc.invert(self.resolved.pairs["is_match"]))
        a, b = (self.resolved.groups[numbers(pairs[name])] for name in ("row_a", "row_b"))
        may_be_on = np.zeros(len(self.ids), np.int64)
        np.bitwise_or.at(may_be_on, np.append(a, b), self._listed_by[np.append(b, a)])
        return may_be_on

    def relations(self) -> pa.RecordBatch:
        parts, hosts, scores = self.resolved.parts
        columns = {"merchant_id": self._ids.take(parts), "related_id": self._ids.take(hosts)}
        return pa.record_batch(columns | {"relation": pa.repeat("part_of", len(parts)), "score": scores})

    def links(self) -> pa.RecordBatch:
        return self.records.select(["source", "id"]).append_column("merchant_id", self._ids.take(self.resolved.groups))

    def pairs(self) -> pa.RecordBatch:
        pairs = self.resolved.pairs
        a, b = numbers(pairs["row_a"]), numbers(pairs["row_b"])
        source_ranks = numbers(pc.rank(self._names))[self.sources]
        is_in_order = source_ranks[a] < source_ranks[b]
        is_one_source = source_ranks[a] == source_ranks[b]
        is_in_order[is_one_source] = as_mask(
            pc.less(*(self.records["id"].take(rows[is_one_source]) for rows in (a, b)))
        )
        columns = {"score": pairs["score"], "decision": pc.if_else(pairs["is_match"], "match", "review")}
        columns["is_doubtful"] = pairs["is_doubtful"]
        for side, rows in (("a", np.where(is_in_order, a, b)), ("b", np.where(is_in_order, b, a))):
            columns |= {f"{name}_{side}": self.records[name].take(rows) for name in ("source", "id")}
        for name in (*(f"{field}_score" for field in FIELD_SCORES), "distance_m"):
            columns[name] = pa.array(pairs[name].to_numpy(), from_pandas=True)
        return pa.record_batch(columns | {"reasons": reason_lists(numbers(pairs["reason_bits"]))})

    def comparison(self) -> pa.RecordBatch:
        fields = dict.fromkeys(name for source in self.settings.section.sources.values() for name in source.compare)
        is_shared = (self._listed_by & self._listed_by - 1 > 0)[self.resolved.groups[self._order]]
        made = [self._compare(field, self._order[is_shared]) for field in fields]
        return pa.concat_batches(made) if made else pa.RecordBatch.from_pylist([], MERCHANT_COMPARISON.schema)

    def _compare(self, field: str, rows: Array) -> pa.RecordBatch:
        values = pc.map_lookup(self.records["compare"], field, "first")
        rows = rows[as_mask(values.is_valid())[rows]]
        rows = rows[np.diff(self.resolved.groups[rows] * np.int64(64) + self.sources[rows], prepend=-1) != 0]
        values = values.take(rows)
        groups = self.resolved.groups[rows]
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        offsets = np.append(starts, len(rows)).astype(np.int32)
        differs, is_amount, amounts = _compared(values, offsets)
        sources = self._names.take(self.sources[rows])
        columns = {"merchant_id": self._ids.take(groups[starts]), "name": self.merchants["name"].take(groups[starts])}
        columns["by_source"] = pa.MapArray.from_arrays(offsets, sources, values)
        by_number = pa.MapArray.from_arrays(offsets, sources, pa.array(amounts))
        columns["numbers"] = by_number.take(pa.array(np.arange(len(starts)), mask=~is_amount))
        columns |= {"field": pa.repeat(field, len(starts)), "differs": pa.array(differs, mask=np.diff(offsets) < 2)}
        return pa.record_batch(columns)


def listed_by(settings: Settings, sources: pa.Array) -> Array:
    """The column `_listed_by`, from the column `sources` of `merchants`."""
    offsets = numbers(sources.offsets)
    return np.bitwise_or.reduceat(1 << settings.source_numbers(sources.flatten()), offsets[:-1] - offsets[0])


def send_areas(merchants: pa.RecordBatch, listed_by: Array) -> Outbox:
    area = codes_of(merchants) >> _AREA_SHIFT
    kinds, firsts = dense_ids(scramble(area) + listed_by)
    return AREAS.to(0, {"area": area[firsts], "listed_by": listed_by[firsts], "merchants": np.bincount(kinds)})


def count_pairs(pairs: pa.RecordBatch) -> Outbox:
    matches = pc.equal(pairs["decision"], "match").true_count
    return count(matches=matches, review=len(pairs) - matches)


def _compared(values: pa.Array, offsets: Array) -> tuple[Array, Array, Array]:
    """Whether the values of each merchant differ, whether all of them are amounts, and each value as an amount."""
    distinct = values.dictionary_encode()
    starts = offsets[:-1]
    texts = distinct.dictionary.to_pylist()
    places = numbers(distinct.indices)
    meanings = numbers(pa.array(map(meaning, texts), pa.string()).dictionary_encode().indices)[places]
    least, most = np.array(list(map(amount, texts)), float).reshape(-1, 2)[places].T
    gaps = np.maximum.reduceat(least, starts) - np.minimum.reduceat(most, starts)
    differs = np.maximum.reduceat(meanings, starts) != np.minimum.reduceat(meanings, starts)
    return np.where(np.isnan(gaps), differs, gaps > 0), ~np.isnan(gaps), least


def leads(settings: Settings, merchants: pa.RecordBatch) -> pa.RecordBatch:
    merchant, lacking = np.nonzero(~_bits(numbers(merchants["_listed_by"]), len(settings.sources)))
    columns = columns_of(taken(merchants.drop_columns(["field_sources", "_record_names", "_suppliers"]), merchant))
    columns |= {
        "missing_from": pa.array(settings.sources).take(lacking),
        "source": pc.list_element(columns["sources"], 0),
    }
    return pa.record_batch(columns | {"under_review": numbers(columns["_may_be_on"]) >> lacking & 1 > 0})


def history(events: pa.RecordBatch, generation: int, at: datetime) -> pa.RecordBatch:
    kinds = numbers(events["event"])
    others = numbers(events["other"])
    columns = {"merchant_id": id_texts(numbers(events["merchant"])), "event": pa.array(identity.EVENTS).take(kinds)}
    columns |= {
        "successor_id": id_texts(others * (kinds == identity.MERGED)),
        "split_from": id_texts(others * (kinds == identity.SPLIT)),
    }
    return pa.record_batch(
        columns | {"at": pa.repeat(pa.scalar(at, INSTANT), len(kinds)), "generation": np.full(len(kinds), generation)}
    )


def coverage(settings: Settings, counted: pa.RecordBatch) -> pa.RecordBatch:
    codes, area = np.unique(numbers(counted["area"]), return_inverse=True)
    listed_by = numbers(counted["listed_by"])
    merchants = numbers(counted["merchants"])
    sources = len(settings.sources)

    def by_area_and_source(counts_for: Array) -> Array:
        sums = np.zeros((len(codes), sources), np.int64)
        np.add.at(sums, area, counts_for * merchants[:, None])
        return sums.ravel()

    everyone = by_area_and_source(np.ones((1, sources), bool))
    listed = by_area_and_source(_bits(listed_by, sources))
    areas = pc.if_else(codes >= 0, geohash.texts(codes << _AREA_SHIFT, _AREA_LENGTH), None)
    columns = {
        "area": areas.take(np.repeat(np.arange(len(codes)), sources)),
        "source": np.tile(settings.sources, len(codes)),
    }
    columns |= {"merchants": everyone, "listed": listed, "coverage": listed / everyone}
    return pa.record_batch(columns | {"exclusive": by_area_and_source(listed_by[:, None] == 1 << np.arange(sources))})
