"""The `places` job: stores one row for each id, sorted by geohash across all files.

The rows are shuffled twice: by id to remove repeated ids, and then by geohash range to sort them.
"""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import hash_texts, numbers
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.tasks import parts_for
from sketchlake.geo import geohash
from sketchlake.places.reading import PlaceParser, open_places
from sketchlake.places.tables import PLACES
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.deduplication import MARKS, Marker, deduplicate, deduplication_tally
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Batch
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.writer import TableWriter

_PART_BYTES = 128 << 20
_SAMPLE = Channel("sample", code=pa.int64())
_SAMPLED = 500  # Each part sends so many geohash codes. They show where to cut the order into equal ranges.


def places(run: Run) -> dict[str, int]:
    source, parser = open_places(run.config)
    contract = PLACES.with_kept(parser.kept)
    run.will_write(contract, REJECTS)
    marker = Marker(source.origins(), "places")
    kept = dict(zip(parser.kept.names, parser.kept.types, strict=True))
    rows = Channel("places", id=pa.string(), lat=pa.float64(), lon=pa.float64(), **kept, **MARKS)
    engine = run.engine(source.workload)
    parts = parts_for(source.size, _PART_BYTES, engine.cores)
    send = functools.partial(_send_by_id, parser, marker, rows, parts)
    scanned = scan(engine, "places", source, send, run.step)
    with run.step("deduplicate", "Deduplicating the ids"):
        deduplicated = scanned.messages.gather(parts, functools.partial(_deduplicate, marker, rows)).keep()
        tally = scanned.tally + deduplication_tally(deduplicated.totals(), "places")
    run.reject(scanned.rejects + deduplicated)
    tally.report(source)
    run.lock()
    stored = run.base(contract)
    run.refuse_collapse("The input", tally.accepted, stored.rows if stored else 0, "places")
    with run.step("write", "Sorting and writing places"):
        sample = np.sort(deduplicated.collect(_SAMPLE)[0]["code"]) if parts > 1 else np.empty(0, np.int64)
        cuts = sample[np.arange(1, parts) * len(sample) // parts] if len(sample) else sample
        ordered = deduplicated.map(rows, functools.partial(_send_by_code, rows, cuts))
        write = functools.partial(_write, rows, run.writer(contract))
        run.write(Write(contract), written=ordered.gather(parts, write))
    counts = {"places": tally.accepted}
    run.finish(tally.counts() | counts)
    return counts


def _codes(rows: pa.RecordBatch) -> Array:
    return geohash.encode(numbers(rows["lat"], np.float64), numbers(rows["lon"], np.float64))


def _send_by_id(
    parser: PlaceParser, marker: Marker, channel: Channel, parts: int, batches: Iterator[Batch], account: RowAccount
) -> Outbox:
    for batch in batches:
        columns, usable = parser.parse(batch, account)
        rows = channel.batch(columns | marker.marks(batch, columns.values())).filter(usable)
        yield from channel.by(hash_texts(rows["id"]), parts, rows)


def _deduplicate(marker: Marker, channel: Channel, inbox: Inbox) -> Outbox:
    deduplicated = deduplicate(inbox[channel], "_digest", "_length")
    rows = deduplicated.winners
    yield from marker.account(deduplicated)
    yield from channel.to(inbox.part, rows)
    yield from _SAMPLE.to(0, {"code": _codes(rows[:: len(rows) // _SAMPLED + 1])})


def _send_by_code(channel: Channel, cuts: Array, rows: pa.RecordBatch) -> Outbox:
    """If so many places have one code that several cuts fall on it, they are spread over all those parts."""
    codes = _codes(rows)
    first = cuts.searchsorted(codes)
    last = cuts.searchsorted(codes, "right")
    return channel.split(first + numbers(rows["_digest"]) % (last - first + 1), len(cuts) + 1, rows)


def _write(channel: Channel, writer: TableWriter, inbox: Inbox) -> Outbox:
    rows = inbox[channel]
    codes = _codes(rows)
    order = np.argsort(codes)
    return writer.write([pa.record_batch(columns_of(rows.take(order)) | {"geohash": geohash.texts(codes[order])})])
