"""The stages that group the records into merchants, give them ids, and write most tables.

All that can affect a merchant must meet in one task. That is a connected component of a graph whose edges are the
plausible pairs, the decisions of people, and the records that have had the same merchant id.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, Mask, as_mask
from sketchlake.arrays.keys import find, numbers, part_of, scramble
from sketchlake.engine.channels import Channel, Inbox, Message, Outbox, count
from sketchlake.merchant_fields import MERGED
from sketchlake.merchants import chains, tables
from sketchlake.merchants.jobs import results
from sketchlake.merchants.jobs.copying import send_stale
from sketchlake.merchants.jobs.master import ranks
from sketchlake.merchants.jobs.pairing import PAIRS
from sketchlake.merchants.matching.identity import Heirs, Registry, one_to_one
from sketchlake.merchants.matching.model import PLAUSIBLE
from sketchlake.merchants.matching.moves import Moves
from sketchlake.merchants.matching.resolving import Decided, Resolved
from sketchlake.merchants.record_files import RecordFiles
from sketchlake.merchants.records import RECORDS
from sketchlake.merchants.settings import Settings
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.similarity.components import LABELS, labels_of, send_edges
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.writer import TableWriter

_NEEDED = (
    "key source id lat lon compare kept digest phones lines fields fresh is_replaced is_gone has_moved district_key"
)
_MEMBERS = Channel("members", **{name: RECORDS.columns[name] for name in (*_NEEDED.split(), *MERGED, *chains.COLUMNS)})
KNOWN = Channel.of("known", tables.MERCHANT_REGISTRY.schema)


def send_known(parts: int, rows: pa.RecordBatch) -> Outbox:
    """Sends rows of the registry, with edges to the other records of their merchant."""
    yield from KNOWN.by("key", parts, rows)
    keys = np.tile(numbers(rows["key"]), 2)
    others = np.append(numbers(rows["anchor"]), numbers(rows["lineage"]))
    yield from send_edges(keys[keys != others], others[keys != others], parts)


def send_decided(parts: int, decided: Decided) -> Outbox:
    return send_edges(np.append(decided.lineages, decided.apart[0]), np.append(decided.teams, decided.apart[1]), parts)


@dataclass(frozen=True)
class Finishing:
    settings: Settings
    kept: pa.Schema
    files: RecordFiles
    decided: Decided
    writers: Mapping[str, TableWriter]
    generation: int
    started_at: datetime
    record_parts: int
    parts: int  # of the components. There are fewer if only the touched components are grouped.
    touched: BloomFilter | None  # the labels of the components to group, or None for all

    def send_to_components(self, inbox: Inbox) -> Outbox:
        """Sends the rows of the touched components. The other scores and registry rows are written unchanged."""
        labels = inbox[LABELS]
        records = self.files.part(inbox.part, self.record_parts, list(_MEMBERS.columns))
        pairs = inbox[PAIRS]
        known = inbox[KNOWN]
        yield from self._send(_MEMBERS, records, labels_of(records["key"], labels))
        is_pair_sent = yield from self._send(PAIRS, pairs, labels_of(pairs["a"], labels))
        is_known_sent = yield from self._send(KNOWN, known, labels_of(known["key"], labels))
        if self.touched:
            yield from self._write(tables.MERCHANT_SCORES, pairs.filter(~is_pair_sent))
            yield from self._write(tables.MERCHANT_REGISTRY, known.filter(~is_known_sent))
            yield from send_stale(known.filter(is_known_sent), self.parts)

    def _send(self, channel: Channel, rows: pa.RecordBatch, labels: Array) -> Generator[Message, None, Mask]:
        """Returns which rows it has sent."""
        is_sent = self.touched.passes(labels) if self.touched else np.ones(len(rows), bool)
        destinations = part_of(scramble(labels[is_sent]), self.parts)
        yield from channel.split_picked(destinations, self.parts, rows, np.flatnonzero(is_sent))
        return is_sent

    def finish(self, inbox: Inbox) -> Outbox:
        everyone = inbox[_MEMBERS]  # This includes the closed records.
        pairs = inbox[PAIRS]
        is_gone, is_fresh = (np.append(as_mask(everyone[name]), True) for name in ("is_gone", "fresh"))
        a, b = find(everyone["key"], np.append(numbers(pairs["a"]), numbers(pairs["b"]))).reshape(2, -1)
        is_stale = as_mask(pairs["is_stored"]) & (is_fresh[a] | is_fresh[b])
        records = everyone.filter(~is_gone[:-1]) if is_gone[:-1].any() else everyone
        registry = Registry(inbox[KNOWN], records)
        sources = self.settings.source_numbers(records["source"])
        is_handover = ~is_stale & (is_gone[a] != is_gone[b])
        is_handover &= numbers(pairs["logit"], np.float32) > PLAUSIBLE
        heirs = self._heirs(everyone, records, registry, pairs.filter(is_handover), is_gone[a][is_handover])
        pairs = pairs.filter(~is_stale & ~is_gone[a] & ~is_gone[b])
        moves = Moves(records, registry.former_merchants)
        lineages = registry.lineages(heirs)
        resolved = self.settings.resolver.resolve(records, sources, lineages, pairs, self.decided, moves)
        standing = self._standing(records, sources, resolved)
        identified = registry.identify(resolved.groups, heirs, self.generation, standing)
        made = results.Results(self.settings, self.kept, records, sources, resolved, identified.merchants)
        shown_pairs = made.pairs()
        for contract, rows in (
            (tables.MERCHANT_SCORES, pairs),
            (tables.MERCHANT_REGISTRY, identified.registry),
            (tables.MERCHANT_HISTORY, results.history(identified.events, self.generation, self.started_at)),
            (tables.MERCHANT_LINKS, made.links()),
            (tables.MERCHANT_PAIRS, shown_pairs),
            (tables.MERCHANT_RELATIONS, made.relations()),
            (tables.MERCHANT_COMPARISON, made.comparison()),
        ):
            yield from self._write(contract, rows)
        yield from results.send_areas(made.merchants, numbers(made.merchants["_listed_by"]))
        brands = numbers(made.merchants["brand_key"])
        yield from results.sent_merchants(self.kept).by(
            np.where(brands, brands, identified.merchants), self.parts, made.merchants
        )
        yield from results.count_pairs(shown_pairs)
        yield from count(heirs=len(heirs.rows), grouped=len(records))
        yield from inbox.pass_on()

    def write_coverage(self, inbox: Inbox) -> Outbox:
        yield from self._write(tables.MERCHANT_COVERAGE, results.coverage(self.settings, inbox[results.AREAS]))
        yield from inbox.pass_on()

    def _standing(self, records: pa.RecordBatch, sources: Array, resolved: Resolved) -> Array:
        """Decides which records keep the id when a merchant splits evenly.

        A place that has parts ranks first. Next is the record that supplies the name.
        """
        parts = np.bincount(resolved.parts.hosts, minlength=len(records))[resolved.groups]
        return (parts << 32) - ranks(self.settings, "name", sources, numbers(records["key"]))

    def _write(self, contract: Contract, rows: pa.RecordBatch) -> Outbox:
        return self.writers[contract.name].write([rows])

    def _heirs(
        self,
        everyone: pa.RecordBatch,
        records: pa.RecordBatch,
        registry: Registry,
        pairs: pa.RecordBatch,
        is_a_gone: Array,
    ) -> Heirs:
        """The new records that match a closed record. Each of the pairs has exactly one closed record."""
        a = numbers(pairs["a"])
        b = numbers(pairs["b"])
        logits = numbers(pairs["logit"], np.float32)
        gone = np.where(is_a_gone, a, b)
        rows = find(records["key"], np.where(is_a_gone, b, a))
        source = self.settings.source_numbers(records["source"].take(rows))
        former = self.settings.source_numbers(everyone["source"].take(find(everyone["key"], gone)))
        scores = self.settings.resolver.scores(
            pairs, np.where(is_a_gone, former, source), np.where(is_a_gone, source, former)
        )
        has_no_ids = np.array([each.id is None for each in self.settings.section.sources.values()])
        is_edit = (source == former) & has_no_ids[source]
        found = np.flatnonzero(registry.is_new[rows] & (scores >= self.settings.section.match_threshold))
        found = found[
            one_to_one(rows[found], gone[found], logits[found] + 100 * is_edit[found], numbers(records["key"]))
        ]
        return Heirs(rows[found], gone[found], is_edit[found])
