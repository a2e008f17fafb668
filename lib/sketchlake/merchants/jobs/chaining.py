"""The stage that finds the chains, and writes `merchants`. All merchants of a brand have been sent to one part.

A changed merchant can make, end or rename a chain of untouched merchants. So `merchant_brands` keeps all that the
chains depend on, and a daily run finds the chains of the changed brands again from that table.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import as_mask
from sketchlake.arrays.keys import KeySet, numbers
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.merchants import chains
from sketchlake.merchants.batches import changed
from sketchlake.merchants.jobs import results
from sketchlake.merchants.jobs.copying import RECHAINED, STALE_MERCHANTS, is_outside
from sketchlake.merchants.matching.identity import id_texts
from sketchlake.merchants.settings import Settings
from sketchlake.merchants.tables import MERCHANT_BRANDS, MERCHANT_EXCLUSIVE, MERCHANTS
from sketchlake.warehouse.writer import TableWriter

_BRANDED = Channel.of("branded", MERCHANT_BRANDS.schema)


def send_stored_brands(parts: int, rows: pa.RecordBatch) -> Outbox:
    return _BRANDED.by("brand_key", parts, rows)


@dataclass(frozen=True)
class Chaining:
    settings: Settings
    kept: pa.Schema
    writers: Mapping[str, TableWriter]
    parts: int

    def write_merchants(self, inbox: Inbox) -> Outbox:
        merchants = inbox[results.sent_merchants(self.kept)]
        stale = inbox[STALE_MERCHANTS]
        own = _branded(merchants)
        rivals, unaffected = _of_changed_brands(inbox[_BRANDED], stale, own)
        found = _BRANDED.whole([own, rivals])
        found = _BRANDED.batch(columns_of(found) | chains.find_chains(found))
        with_brand = found.filter(numbers(found["brand_key"]) != 0)
        yield from self.writers[MERCHANT_BRANDS.name].write([with_brand, unaffected])

        merchants = results.completed(self.settings, self.kept, changed(merchants, **_shown(found[: len(own)])))
        yield from self.writers[MERCHANTS.name].write([merchants])
        yield from self.writers[MERCHANT_EXCLUSIVE.name].write([results.leads(self.settings, merchants)])

        rechained = _in_other_chains(found[len(own) :], rivals)
        ids = id_texts(numbers(rechained["merchant"]))
        yield from RECHAINED.to_all(self.parts, {"merchant_id": ids} | _shown(rechained))
        yield from STALE_MERCHANTS.to(inbox.part, stale)
        yield from inbox.pass_on()


def _branded(merchants: pa.RecordBatch) -> pa.RecordBatch:
    """Rows of `merchant_brands` that are in no chain yet."""
    columns = {"merchant": merchants["_id"], "place": chains.places_of(merchants)}
    columns |= {"chain": np.zeros(len(merchants), np.int64), "chain_name": pa.nulls(len(merchants), pa.string())}
    return _BRANDED.batch(columns_of(merchants) | columns)


def _of_changed_brands(
    stored: pa.RecordBatch, stale: pa.RecordBatch, own: pa.RecordBatch
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Splits the untouched merchants into those whose brand has a touched merchant, and the others."""
    if not len(stored):
        return stored, stored
    brands = numbers(stored["brand_key"])
    is_untouched = is_outside(KeySet(numbers(stale["merchant"])), stored["merchant"])
    is_unaffected = is_outside(KeySet(np.append(brands[~is_untouched], numbers(own["brand_key"]))), brands)
    return stored.filter(is_untouched & ~is_unaffected), stored.filter(is_unaffected)


def _in_other_chains(now: pa.RecordBatch, before: pa.RecordBatch) -> pa.RecordBatch:
    is_renamed = as_mask(pc.not_equal(now["chain_name"], before["chain_name"]))
    return now.filter(is_renamed | (numbers(now["chain"]) != numbers(before["chain"])))


def _shown(branded: pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns `chain_id` and `brand` of `merchants`."""
    return {
        "chain_id": id_texts(numbers(branded["chain"]), "c"),
        "brand": pc.coalesce(branded["chain_name"], branded["brand"]),
    }
