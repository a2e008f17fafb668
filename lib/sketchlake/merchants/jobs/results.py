"""The rows of the tables that users read, from records whose merchants are known."""

import functools
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, numbers, owners, scramble, unlist
from sketchlake.engine.channels import Channel, columns_of
from sketchlake.geo import geohash
from sketchlake.merchants.fields import MERGED
from sketchlake.merchants.matching import identity
from sketchlake.merchants.matching.blocks import codes_of
from sketchlake.merchants.matching.identity import id_texts
from sketchlake.merchants.matching.resolving import Resolved
from sketchlake.merchants.matching.rules import FIELD_SCORES, reason_lists
from sketchlake.merchants.parsing.phones import AREA_MASK, AREA_SHIFT, LOCAL_MASK
from sketchlake.merchants.settings import Settings
from sketchlake.merchants.tables import MERCHANT_COMPARISON
from sketchlake.warehouse.contract import INSTANT

# How many merchants of an area, or of none (-1), are listed by just these sources.
AREAS = Channel("areas", area=pa.int64(), listed_by=pa.int64(), merchants=pa.int64())
_AREA_LENGTH = 5
_AREA_SHIFT = 5 * (geohash.LENGTH - _AREA_LENGTH)


def _lists(owner: Array, count: int, items: pa.Array) -> pa.Array:
    """The items must come in the order of their owners."""
    return pa.ListArray.from_arrays(offsets_of(np.bincount(owner, minlength=count)).astype(np.int32), items)


def _bits(masks: Array, width: int) -> Array:
    return masks[:, None] >> np.arange(width) & 1 > 0


@dataclass
class Results:
    settings: Settings
    records: pa.RecordBatch
    sources: Array
    resolved: Resolved
    ids: Array  # of each group

    def __post_init__(self) -> None:
        groups, self._names, self._ids = self.resolved.groups, pa.array(self.settings.sources), id_texts(self.ids)
        # By merchant, then the config's order of the sources, and then by key, which does not change.
        rank = (groups.astype(np.int64) << 6 | self.sources) << 26 | numbers(self.records["key"]) >> 37
        self._order = np.argsort(rank)
        self._listed_by = np.zeros(len(self.ids), np.int64)
        np.bitwise_or.at(self._listed_by, groups, 1 << self.sources)

    def _first_with(self, column: pa.Array) -> pa.Array:
        """For each merchant, the row of its first record with a value."""
        rows, found = self._order[as_mask(column.is_valid())[self._order]], np.full(len(self.ids), -1)
        groups = self.resolved.groups[rows]
        is_first = np.diff(groups, prepend=-1) != 0
        found[groups[is_first]] = rows[is_first]
        return pa.array(found, mask=found < 0)

    @functools.cached_property
    def merchants(self) -> pa.RecordBatch:
        records, count = self.records, len(self.ids)
        merged = {name: records[name].take(self._first_with(records[name])) for name in (*MERGED, "lat", "lon")}
        merchant, source = np.nonzero(_bits(self._listed_by, len(self._names)))
        merged |= {"phones": self._phones(), "sources": _lists(merchant, count, self._names.take(source))}
        return pa.record_batch(
            merged | {"merchant_id": self._ids, "records": np.bincount(self.resolved.groups, minlength=count)}
        )

    def _phones(self) -> pa.Array:
        """A number without its area code is left out beside the same one with it."""
        offsets, lines = unlist(self.records["lines"].take(self._order))
        merchant, texts = (
            self.resolved.groups[self._order][owners(offsets)],
            self.records["phones"].take(self._order).flatten(),
        )
        same_line, has_area = (
            dense_ids(scramble(merchant) + (lines & LOCAL_MASK))[0],
            lines >> AREA_SHIFT & AREA_MASK > 0,
        )
        is_kept = np.zeros(len(lines), bool)
        is_kept[dense_ids(scramble(merchant) + lines)[1]] = True
        is_kept &= has_area | (np.bincount(same_line, has_area)[same_line] == 0)
        return _lists(merchant[is_kept], len(self.ids), texts.filter(is_kept))

    def links(self) -> pa.RecordBatch:
        return self.records.select(["source", "id"]).append_column("merchant_id", self._ids.take(self.resolved.groups))

    def pairs(self) -> pa.RecordBatch:
        pairs, names = self.resolved.pairs, self.records.select(["source", "id"])
        a, b = (names.take(pairs[name]) for name in ("row_a", "row_b"))
        is_in_order = pc.if_else(
            pc.equal(a["source"], b["source"]), pc.less(a["id"], b["id"]), pc.less(a["source"], b["source"])
        )
        columns = {"score": pairs["score"], "decision": pc.if_else(pairs["is_match"], "match", "review")}
        for name in ("source", "id"):
            columns[f"{name}_a"], columns[f"{name}_b"] = (
                pc.if_else(is_in_order, x[name], y[name]) for x, y in ((a, b), (b, a))
            )
        for name in (*(f"{field}_score" for field in FIELD_SCORES), "distance_m"):
            columns[name] = pa.array(pairs[name].to_numpy(), from_pandas=True)
        return pa.record_batch(columns | {"reasons": reason_lists(numbers(pairs["reason_bits"]))})

    def exclusive(self) -> pa.RecordBatch:
        pairs, groups = self.resolved.pairs.filter(pc.invert(self.resolved.pairs["is_match"])), self.resolved.groups
        a, b, may_be_on = (
            groups[numbers(pairs["row_a"])],
            groups[numbers(pairs["row_b"])],
            np.zeros(len(self.ids), np.int64),
        )
        np.bitwise_or.at(may_be_on, np.append(a, b), self._listed_by[np.append(b, a)])
        merchant, lacking = np.nonzero(~_bits(self._listed_by, len(self._names)))
        columns = columns_of(self.merchants.take(merchant)) | {"missing_from": self._names.take(lacking)}
        columns["source"] = pc.list_element(columns["sources"], 0)
        return pa.record_batch(columns | {"under_review": may_be_on[merchant] >> lacking & 1 > 0})

    def comparison(self) -> pa.RecordBatch:
        fields = dict.fromkeys(name for source in self.settings.section.sources.values() for name in source.compare)
        is_shared = (self._listed_by & self._listed_by - 1 > 0)[self.resolved.groups[self._order]]
        made = [self._compare(field, self._order[is_shared]) for field in fields]
        return pa.concat_batches(made) if made else pa.RecordBatch.from_pylist([], MERCHANT_COMPARISON.schema)

    def _compare(self, field: str, rows: Array) -> pa.RecordBatch:
        values = pc.map_lookup(self.records["compare"], field, "first")
        rows = rows[as_mask(values.is_valid())[rows]]
        rows = rows[np.diff(self.resolved.groups[rows] * np.int64(64) + self.sources[rows], prepend=-1) != 0]
        values, groups = values.take(rows), self.resolved.groups[rows]
        distinct = values.dictionary_encode()
        meanings = pa.array(map(_meaning, distinct.dictionary.to_pylist()), pa.string()).dictionary_encode()
        meaning, starts = (
            numbers(meanings.indices.take(distinct.indices)),
            np.flatnonzero(np.diff(groups, prepend=-1)),
        )
        offsets = np.append(starts, len(rows)).astype(np.int32)
        differs = np.bincount(owners(offsets), meaning != np.repeat(meaning[starts], np.diff(offsets))) > 0
        columns = columns_of(self.merchants.select(["merchant_id", "name"]).take(groups[starts]))
        columns["by_source"] = pa.MapArray.from_arrays(offsets, self._names.take(self.sources[rows]), values)
        columns |= {"field": pa.repeat(field, len(starts)), "differs": pa.array(differs, mask=np.diff(offsets) < 2)}
        return pa.record_batch(columns)

    def areas(self) -> pa.RecordBatch:
        area = codes_of(self.merchants) >> _AREA_SHIFT
        kinds, firsts = dense_ids(scramble(area) + self._listed_by)
        return AREAS.batch(
            {"area": area[firsts], "listed_by": self._listed_by[firsts], "merchants": np.bincount(kinds)}
        )


def _meaning(value: str) -> str:
    """The same for `09:00~21:00; 满30减5` and `满30减5,9:00-21:00`, and for 20 and 20.0."""
    text = re.sub(r"\s+|(?<=\d),(?=\d{3}(?![\d:]))", "", unicodedata.normalize("NFKC", value).casefold())
    text = re.sub(r"(?<![\d.:])0+(?=\d)|\.0+(?!\d)", "", re.sub(r"[~至到\u2013\u2014]", "-", text))
    return ";".join(sorted(set(filter(None, re.split(r"[;,、|。]", text)))))


def history(events: pa.RecordBatch, generation: int, at: datetime) -> pa.RecordBatch:
    kinds, others = numbers(events["event"]), numbers(events["other"])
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
    listed_by, merchants, count = numbers(counted["listed_by"]), numbers(counted["merchants"]), len(settings.sources)

    def by_area_and_source(counts_for: Array) -> Array:
        sums = np.zeros((len(codes), count), np.int64)
        np.add.at(sums, area, counts_for * merchants[:, None])
        return sums.ravel()

    everyone, listed = by_area_and_source(np.ones((1, count), bool)), by_area_and_source(_bits(listed_by, count))
    areas = pc.if_else(codes >= 0, geohash.texts(codes << _AREA_SHIFT, _AREA_LENGTH), None)
    columns = {
        "area": areas.take(np.repeat(np.arange(len(codes)), count)),
        "source": np.tile(settings.sources, len(codes)),
    }
    columns |= {"merchants": everyone, "listed": listed, "coverage": listed / everyone}
    return pa.record_batch(columns | {"exclusive": by_area_and_source(listed_by[:, None] == 1 << np.arange(count))})
