"""The job's middle stages: recall on light rows, and then scoring where the pair's records have been sent.

A pair is scored at the home of one of its records, which is an area. So a record travels about once, and no pair
travels with its text.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, numbers, part_of, scramble, unlist
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.geo import cover, geohash
from sketchlake.merchants.jobs import datum_check
from sketchlake.merchants.jobs.intake import filter_keys
from sketchlake.merchants.matching import blocks, recall
from sketchlake.merchants.matching.comparing import Comparer
from sketchlake.merchants.matching.model import SCORED
from sketchlake.merchants.matching.recall import Candidates
from sketchlake.merchants.parsing.parser import Parser, degrees
from sketchlake.merchants.record_files import RecordFiles
from sketchlake.merchants.records import PARSED_FROM, RECORDS, changed, described
from sketchlake.merchants.settings import Settings
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.similarity.components import send_edges
from sketchlake.warehouse.writer import TableWriter

MEMBERS, NEIGHBOURS = (
    Channel("members", **recall.MEMBERS),
    Channel("neighbours", **recall.NEIGHBOURS, is_own=pa.bool_()),
)
CANDIDATES = Channel("candidates", a=pa.int64(), b=pa.int64(), routes=pa.int8())
WANTED = Channel("wanted", key=pa.int64(), host=pa.int32())
LARGEST = Channel("largest", records=pa.int64(), routes=pa.int8(), example=pa.int64())
PAIRS = Channel("pairs", **SCORED, is_stored=pa.bool_())
_GUESTS = Channel("guests", **{name: RECORDS.columns[name] for name in PARSED_FROM})

BLOCKS_SHOWN = 5
_AREA_LEVEL = 13  # about 2 by 4 km


@dataclass(frozen=True)
class Pairing:
    settings: Settings
    parser: Parser
    parts: int
    touched: BloomFilter | None = None  # the blocks of the fresh records, unless all are fresh
    most_crowding: float = 0  # past this, a block or a cell has outgrown the last full run's frequencies

    def store_and_send(self, writer: TableWriter, batches: Iterable[pa.RecordBatch]) -> Outbox:
        """Describes and writes RECORDS, and sends them to their blocks and their neighbourhoods."""
        waiting: list[pa.RecordBatch] = []

        def records() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                batch = described(batch, self.parser)
                waiting.extend(self._send(batch))
                yield batch

        yield from writer.write(records())
        yield from waiting

    def send_stored(self, files: RecordFiles, inbox: Inbox) -> Outbox:
        return self._send(
            files.part(inbox.part, self.parts, ["key", "source", "lat", "lon", *blocks.COLUMNS, "fresh", "is_gone"])
        )

    def _part_of_area(self, codes: Array) -> Array:
        return part_of(scramble(codes >> 2 * (geohash.LEVELS - _AREA_LEVEL)), self.parts)

    def _send(self, records: pa.RecordBatch) -> Outbox:
        is_long_gone = as_mask(records["is_gone"]) & ~as_mask(records["fresh"])
        records = records.filter(~is_long_gone) if is_long_gone.any() else records
        codes, (offsets, block_keys) = blocks.codes_of(records), unlist(records["blocks"])
        by_brand = part_of(filter_keys(np.append(block_keys, 0)[offsets[:-1]]), self.parts)
        homes = np.where(codes >= 0, self._part_of_area(codes), ~by_brand).astype(np.int32)
        records = changed(records, side=self.settings.sides(records), home=homes)
        members = recall.members(records, self.touched.passes(filter_keys(block_keys)) if self.touched else None)
        yield from MEMBERS.by(filter_keys(numbers(members["block"])), self.parts, members)
        located = records.select(list(recall.NEIGHBOURS)).filter(numbers(records["reach"]) > 0)
        cells = cover.box_cells(*degrees(located), numbers(located["reach"]))
        # Near a pole a cell is wider than an area, so all parts are asked.
        wide = np.repeat(cells.owner[cells.level < _AREA_LEVEL], self.parts)
        rows = np.append(cells.owner, wide)
        parts = np.append(self._part_of_area(cells.ranges().low), np.arange(len(wide)) % self.parts)
        once = dense_ids(rows * self.parts + parts)[1]
        visitors = located.take(rows[once])
        yield from NEIGHBOURS.split(
            parts[once], self.parts, changed(visitors, is_own=numbers(visitors["home"]) == parts[once])
        )

    def recall(self, inbox: Inbox) -> Outbox:
        members, neighbours = inbox[MEMBERS], inbox[NEIGHBOURS]
        yield from inbox.pass_on()
        sizes, firsts = recall.block_sizes(members)
        if self.touched and blocks.crowding(sizes, neighbours) > self.most_crowding:
            yield from count(outgrown=1)
            return
        largest = np.argsort(-sizes, kind="stable")[:BLOCKS_SHOWN]
        routes = (numbers(members["block"])[firsts[largest]] & blocks.ROUTE_MASK).astype(np.int8)
        yield from LARGEST.to(
            0, {"records": sizes[largest], "routes": routes, "example": members["key"].take(firsts[largest])}
        )
        for found in (*recall.in_blocks(members), *recall.in_reach(neighbours, as_mask(neighbours["is_own"]))):
            yield from CANDIDATES.split(found.hosts, self.parts, found._asdict())
            wanted = pa.record_batch({"key": np.append(found.a, found.b), "host": np.tile(found.hosts, 2)})
            yield from WANTED.by("key", self.parts, distinct_rows(wanted, "key", "host"))

    def ship(self, files: RecordFiles, inbox: Inbox) -> Outbox:
        wanted, records = distinct_rows(inbox[WANTED], "key", "host"), files.part(inbox.part, self.parts, PARSED_FROM)
        return _GUESTS.split(numbers(wanted["host"]), self.parts, records.take(find(records["key"], wanted["key"])))

    def score(self, inbox: Inbox) -> Outbox:
        found, records = _candidates(inbox), inbox[_GUESTS]
        yield from _count_routes(found)
        records = records.take(np.argsort(blocks.codes_of(records)))  # so that a pair's records are close in memory
        keys = numbers(records["key"])
        a, b = find(keys, np.append(found.a, found.b)).reshape(2, -1)
        order = np.argsort(a)
        a, b = a[order], b[order]
        comparer = Comparer(self.parser, records, self.settings.source_numbers(records["source"]), a, b)
        screened = np.flatnonzero(comparer.screen())
        yield from count(scored=len(screened))
        tally = Counter[str]()
        scored = []
        for run, features in comparer.runs(screened):
            tally += datum_check.tally(self.settings, records, a[run], b[run], features, tally)
            scored.append(self.settings.model.scored(features, keys[a[run]], keys[b[run]]))
        yield from count(**tally)
        yield from _send_pairs(self.parts, changed(pa.concat_batches(scored), is_stored=False))


def _send_pairs(parts: int, pairs: pa.RecordBatch) -> Outbox:
    yield from PAIRS.by("a", parts, pairs)
    yield from send_edges(numbers(pairs["a"]), numbers(pairs["b"]), parts)


def send_stored_pairs(parts: int, pairs: pa.RecordBatch) -> Outbox:
    return _send_pairs(parts, changed(pairs, is_stored=True))


def _candidates(inbox: Inbox) -> Candidates:
    a, b, routes = map(np.asarray, inbox[CANDIDATES].columns)
    return Candidates.united([Candidates(a, b, routes, np.zeros(len(a), np.int32))])


def _count_routes(found: Candidates) -> Outbox:
    routes = {f"by_{name}": np.count_nonzero(found.routes >> place & 1) for place, name in enumerate(blocks.ROUTES)}
    return count(compared=len(found.a), **routes)


def count_candidates(inbox: Inbox) -> Outbox:
    return _count_routes(_candidates(inbox))
