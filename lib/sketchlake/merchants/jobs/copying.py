"""Copies the rows of untouched merchants from the last run's tables. See `touched`.

A row is *stale* if this run has grouped its component again. Stale rows are found by their values, so the files may
hold the rows in any order.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask
from sketchlake.arrays.keys import KeySet, find, hash_texts, numbers, unique
from sketchlake.engine.channels import Channel, Inbox, Message, Outbox
from sketchlake.merchants import tables
from sketchlake.merchants.batches import changed
from sketchlake.merchants.jobs import results
from sketchlake.merchants.matching.identity import id_texts
from sketchlake.merchants.settings import Settings, record_keys
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.row_groups import read_share
from sketchlake.warehouse.writer import TableWriter

# Every task that copies gets all rows of these channels.
STALE_RECORDS = Channel("stale records", key=pa.int64())
STALE_MERCHANTS = Channel("stale merchants", merchant=pa.int64())
# An untouched merchant whose chain has changed because of other merchants.
RECHAINED = Channel("rechained", merchant_id=pa.string(), chain_id=pa.string(), brand=pa.string())

_OF_MERCHANTS = [tables.MERCHANT_LINKS, tables.MERCHANT_RELATIONS, tables.MERCHANT_COMPARISON]
COPIED = [*_OF_MERCHANTS, tables.MERCHANT_PAIRS, tables.MERCHANTS, tables.MERCHANT_EXCLUSIVE]


def send_stale(known: pa.RecordBatch, tasks: int) -> Outbox:
    """`known` has the last run's rows of the registry for the components that are grouped again."""
    yield from STALE_RECORDS.to_all(tasks, known)
    yield from STALE_MERCHANTS.to_all(tasks, {"merchant": unique(known["merchant"])})


def is_outside(stale: KeySet, keys: pa.Array | Array) -> Mask:
    found = np.ones(len(keys), bool)
    found[stale.places_in(keys)] = False
    return found


@dataclass(frozen=True)
class Copying:
    settings: Settings
    files: Mapping[str, list[DataFile]]  # of each COPIED table, as the last run left it
    writers: Mapping[str, TableWriter]
    tasks: int

    def copy(self, inbox: Inbox) -> Outbox:
        """Copies the task's share of each table. It also counts the pairs, and the merchants of each area."""
        stale = _Stale(inbox)
        counts: list[Message] = []

        def pairs(rows: pa.RecordBatch) -> pa.RecordBatch:
            rows = stale.without_its_pairs(rows)
            counts.extend(results.count_pairs(rows))
            return rows

        def merchants(rows: pa.RecordBatch) -> pa.RecordBatch:
            rows = stale.with_todays_chains(rows)
            counts.extend(results.send_areas(rows, results.listed_by(self.settings, rows["sources"])))
            return rows

        updates = {each.name: stale.without_its_merchants for each in _OF_MERCHANTS}
        updates[tables.MERCHANT_PAIRS.name] = pairs
        updates[tables.MERCHANTS.name] = merchants
        updates[tables.MERCHANT_EXCLUSIVE.name] = stale.with_todays_chains
        for name, update in updates.items():
            yield from self.writers[name].write(map(update, read_share(self.files[name], inbox.part, self.tasks)))
        yield from counts
        yield from inbox.pass_on()


class _Stale:
    """What this run has made out of date in the last run's tables."""

    def __init__(self, inbox: Inbox) -> None:
        self._records = KeySet(numbers(inbox[STALE_RECORDS]["key"]))
        self._merchants = KeySet(hash_texts(id_texts(numbers(inbox[STALE_MERCHANTS]["merchant"]))))
        self._chains = inbox[RECHAINED]
        self._chain_keys = hash_texts(self._chains["merchant_id"])
        self._rechained = KeySet(self._chain_keys)

    def without_its_pairs(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows.filter(is_outside(self._records, record_keys(rows["source_a"], rows["id_a"])))

    def without_its_merchants(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows.filter(is_outside(self._merchants, hash_texts(rows["merchant_id"])))

    def with_todays_chains(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The rows of the untouched merchants, with `chain_id` and `brand` up to date."""
        rows = self.without_its_merchants(rows)
        keys = hash_texts(rows["merchant_id"])
        is_rechained = ~is_outside(self._rechained, keys)
        if not is_rechained.any():
            return rows
        chains = self._chains.take(find(self._chain_keys, keys[is_rechained]))
        columns = {name: pc.replace_with_mask(rows[name], is_rechained, chains[name]) for name in ("chain_id", "brand")}
        return changed(rows, **columns)
