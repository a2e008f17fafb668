"""The middle stages of the job, which find the candidates and score them.

Candidates are found on short rows without any text. Each pair is scored in the home part of one of its records, and a
home is chosen by area. So the text of a record is sent about once, however many pairs the record is in.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, find, numbers, part_of, scramble, unlist
from sketchlake.engine.channels import Channel, Inbox, Outbox, count, taken
from sketchlake.geo import cover, geohash, sphere
from sketchlake.merchants.batches import changed
from sketchlake.merchants.jobs import datum_check
from sketchlake.merchants.matching import block_pairs, blocks, near_pairs, recall
from sketchlake.merchants.matching.block_pairs import MEMBER
from sketchlake.merchants.matching.comparing import Comparer
from sketchlake.merchants.matching.model import SCORED
from sketchlake.merchants.matching.recall import Candidates
from sketchlake.merchants.parsing.parser import Parser, degrees
from sketchlake.merchants.record_files import RecordFiles
from sketchlake.merchants.records import PARSED_FROM, RECORDS
from sketchlake.merchants.settings import Settings
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.similarity.components import send_edges

_MEMBERS = Channel("block members", member=pa.binary(MEMBER.itemsize))
_NEIGHBOURS = Channel("neighbours", **near_pairs.NEIGHBOURS, is_own=pa.bool_())
_IN_BLOCKS = Channel("pairs in blocks", a=pa.int64(), b=pa.int64(), routes=pa.int8())
LARGEST = Channel("largest blocks", records=pa.int64(), routes=pa.int8(), example=pa.int64())
# A part numbers the records that its candidates need. It asks for each record, and gets it back with that number.
CANDIDATES = Channel("candidates", a=pa.int32(), b=pa.int32())
REQUESTS = Channel("requests", key=pa.int64(), part=pa.int32(), row=pa.int32())
_TEXTS = Channel("texts", **{name: RECORDS.columns[name] for name in PARSED_FROM}, row=pa.int32())
PAIRS = Channel("pairs", **SCORED, is_stored=pa.bool_())

BLOCKS_SHOWN = 5
_AREA_LEVEL = 13  # about 2 by 4 km


@dataclass(frozen=True)
class Pairing:
    settings: Settings
    parser: Parser
    parts: int
    fresh_blocks: BloomFilter | None = None  # the blocks of the fresh records, or None if all records are fresh
    # If a block or a cell is more crowded than this, the frequencies of the last full run are out of date.
    most_crowding: float = np.inf

    def _part_of_area(self, codes: Array) -> Array:
        return part_of(scramble(codes >> 2 * (geohash.LEVELS - _AREA_LEVEL)), self.parts)

    def send_records(self, files: RecordFiles, inbox: Inbox) -> Outbox:
        """Sends the stored records of a part to their blocks and their areas."""
        columns = ["key", "source", "lat", "lon", *blocks.COLUMNS, "fresh", "is_gone"]
        records = files.part(inbox.part, self.parts, columns)
        closed_earlier = as_mask(records["is_gone"]) & ~as_mask(records["fresh"])
        records = records.filter(~closed_earlier) if closed_earlier.any() else records
        codes = blocks.codes_of(records)
        offsets, block_keys = unlist(records["blocks"])
        by_brand = part_of(block_pairs.block_hashes(np.append(block_keys, 0)[offsets[:-1]]), self.parts)
        homes = np.where(codes >= 0, self._part_of_area(codes), by_brand)
        records = changed(records, side=self.settings.sides(records), home=homes)
        for part, members in enumerate(block_pairs.members(records, self.parts, self.fresh_blocks)):
            buffers = [None, pa.py_buffer(members.view(np.uint8))]
            column = pa.Array.from_buffers(_MEMBERS.columns["member"], len(members), buffers)
            yield from _MEMBERS.to(part, {"member": column})
        yield from self._send_to_areas(records, homes)

    def _send_to_areas(self, records: pa.RecordBatch, homes: Array) -> Outbox:
        """Sends each record once to every part that has an area within the record's reach."""
        reach = numbers(records["reach"])
        lat, lon = degrees(records)
        is_inside = _is_far_from_borders(lat, lon, reach)
        inside = np.flatnonzero((reach > 0) & is_inside)
        at_border = np.flatnonzero((reach > 0) & ~is_inside)
        cells = cover.box_cells(lat[at_border], lon[at_border], reach[at_border])
        # Near a pole a cell is wider than an area, so the record is sent to all parts.
        wide = np.repeat(cells.owner[cells.level < _AREA_LEVEL], self.parts)
        rows = at_border[np.append(cells.owner, wide)]
        parts = np.append(self._part_of_area(cells.ranges().low), np.arange(len(wide)) % self.parts)
        once = dense_ids(rows * self.parts + parts)[1]
        rows = np.append(inside, rows[once])
        parts = np.append(homes[inside], parts[once])
        return _NEIGHBOURS.split_picked(parts, self.parts, records, rows, is_own=homes[rows] == parts)

    def search_blocks(self, inbox: Inbox) -> Outbox:
        column = inbox[_MEMBERS]["member"]
        found = block_pairs.Blocks(np.frombuffer(column.buffers()[1] or b"", MEMBER, len(column)))
        yield from inbox.pass_on()
        if found.sizes.max(initial=0) > self.most_crowding * blocks.CROWDED_BLOCK:
            yield from count(outgrown=1)
            return
        shown = min(BLOCKS_SHOWN, len(found.sizes))
        largest = np.argpartition(-found.sizes, shown - 1)[:shown]
        examples = found.examples(largest)
        routes = (examples["block"] & blocks.ROUTE_MASK).astype(np.int8)
        yield from LARGEST.to(0, {"records": found.sizes[largest], "routes": routes, "example": examples["key"]})
        for a, b, routes, homes in found.pairs():
            yield from _IN_BLOCKS.split(homes, self.parts, {"a": a, "b": b, "routes": routes.astype(np.int8)})

    def search_areas(self, inbox: Inbox) -> Outbox:
        """Completes the CANDIDATES of a part, and sends REQUESTS for their records."""
        neighbours = inbox[_NEIGHBOURS]
        in_blocks = Candidates(*map(np.asarray, inbox[_IN_BLOCKS].columns))
        yield from inbox.pass_on()
        if self.fresh_blocks and blocks.fullest_cell(neighbours) > self.most_crowding * blocks.CROWDED_CELL:
            yield from count(outgrown=1)
            return
        keys, found = recall.with_near_pairs(in_blocks, neighbours)
        routes = {f"by_{name}": np.count_nonzero(found.routes >> place & 1) for place, name in enumerate(blocks.ROUTES)}
        yield from count(compared=len(found.a), **routes)
        yield from CANDIDATES.to(inbox.part, found._asdict())
        rows = np.arange(len(keys), dtype=np.int32)
        yield from REQUESTS.by("key", self.parts, {"key": keys, "part": np.full_like(rows, inbox.part), "row": rows})

    def send_texts(self, files: RecordFiles, inbox: Inbox) -> Outbox:
        requests = inbox[REQUESTS]
        records = files.part(inbox.part, self.parts, PARSED_FROM)
        places = find(records["key"], requests["key"])
        return _TEXTS.split_picked(
            numbers(requests["part"]), self.parts, records, places, row=numbers(requests["row"], np.int32)
        )

    def score(self, inbox: Inbox) -> Outbox:
        a, b = map(numbers, inbox[CANDIDATES].columns)
        records = inbox[_TEXTS]
        order = np.empty(len(records), np.int32)
        order[numbers(records["row"])] = np.arange(len(records))
        records = taken(records, order)
        keys = numbers(records["key"])
        sources = self.settings.source_numbers(records["source"])
        comparer = Comparer(self.parser, records, sources, a, b)
        screened = np.flatnonzero(comparer.screen())
        yield from count(scored=len(screened))
        tally = Counter[str]()
        scored = []
        for run, features in comparer.runs(screened):
            tally += datum_check.tally(self.settings, records, sources, (a[run], b[run]), features, tally)
            scored.append(self.settings.model.scored(features, keys[a[run]], keys[b[run]]))
        yield from count(**tally)
        yield from _send_pairs(self.parts, changed(pa.concat_batches(scored), is_stored=False))


def _is_far_from_borders(lat: Array, lon: Array, reach: Array) -> Array:
    """Whether each record's whole reach is certainly inside its own area. This is quicker than finding its cells."""
    height = 180 / 2**_AREA_LEVEL
    margin = np.degrees((reach + 1) / sphere.EARTH_RADIUS)
    is_inside = np.abs(lat - height * np.rint(lat / height)) > margin
    # A degree of longitude is shortest on the side of the pole.
    margin /= np.cos(np.radians(np.minimum(np.abs(lat) + margin, 90)))
    return is_inside & (np.abs(lon - 2 * height * np.rint(lon / (2 * height))) > margin)


def _send_pairs(parts: int, pairs: pa.RecordBatch) -> Outbox:
    yield from PAIRS.by("a", parts, pairs)
    yield from send_edges(numbers(pairs["a"]), numbers(pairs["b"]), parts)


def send_stored_pairs(parts: int, pairs: pa.RecordBatch) -> Outbox:
    return _send_pairs(parts, changed(pairs, is_stored=True))
