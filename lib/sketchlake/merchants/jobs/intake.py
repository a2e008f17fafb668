"""The job's first stages: from the sources' rows to `merchant_records`, knowing which records are fresh."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import find, numbers, scramble, unlist
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.merchants.matching import blocks, statistics
from sketchlake.merchants.parsing.frequencies import frequencies
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.reading import GIVEN, READ, RecordReader
from sketchlake.merchants.record_files import RecordFiles
from sketchlake.merchants.records import PARSED_FROM, RECORDS, changed, described, edits, new_records
from sketchlake.merchants.settings import Settings
from sketchlake.similarity.bloom_filter import FILTER_KEYS
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.deduplication import Marker, deduplicate
from sketchlake.sources.source import Batch
from sketchlake.warehouse.writer import TableWriter

_SAMPLE = Channel("sample", **{name: RECORDS.columns[name] for name in PARSED_FROM})
_PHONES = Channel("phones", key=pa.int64())
FREQUENCIES = Channel("frequencies", key=pa.int64(), frequency=pa.float32())


def send_rows(reader: RecordReader, parts: int, batches: Iterator[Batch], account: RowAccount) -> Outbox:
    for batch in batches:
        yield from READ.by("key", parts, reader.read(batch, account))


def filter_keys(block_keys: Array) -> Array:
    return scramble(block_keys & ~blocks.ROUTE_MASK)


@dataclass(frozen=True)
class Intake:
    settings: Settings
    markers: dict[str, Marker]
    parts: int
    rows: int  # in all the sources
    stored: RecordFiles
    parser: Parser | None  # the last run's, if this one builds on it
    rescores: bool
    writer: TableWriter

    def deduplicate(self, inbox: Inbox) -> Outbox:
        """The records in key order, with the closed ones: as FILES, or in a full run as RECORDS to describe."""
        read, winners = inbox[READ], []
        for name, marker in self.markers.items():
            deduplicated = deduplicate(read.filter(pc.equal(read["source"], name)), "_digest", "_length")
            if self.settings.section.sources[name].id is None:  # rows of one name, place and phone are one record
                losers = deduplicated.losers
                deduplicated = deduplicated._replace(losers=losers[:0], repeats=deduplicated.repeats + len(losers))
            winners.append(deduplicated.winners.select(GIVEN))
            yield from marker.account(deduplicated)
        rows = pa.concat_batches(winners)
        rows = rows.take(np.argsort(numbers(rows["key"])))  # as the stored ones, so that they are read in order
        stored = self.stored.part(inbox.part, self.parts, list(RECORDS.columns))
        places, was_gone = find(stored["key"], rows["key"]), as_mask(stored["is_gone"])
        was_open = np.append(~was_gone, False)[places]
        is_absent = np.bincount(places[places >= 0], minlength=len(stored)) == 0
        is_edited = (places >= 0) & (np.append(numbers(stored["digest"]), 0)[places] != numbers(rows["digest"]))
        is_same, removed = was_open & ~is_edited, (is_absent & ~was_gone).sum()
        yield from count(new=(~was_open).sum(), changed=(was_open & is_edited).sum(), removed=removed)

        is_kept = is_same & (self.parser is not None and not self.rescores)
        carried = {name: rows[name].filter(is_kept) for name in ("compare", "kept")}
        kept = changed(stored.take(places[is_kept]), **carried, fresh=False, is_replaced=False)
        fresh = new_records(rows.filter(~is_kept), self.settings.section.country)
        edited = np.flatnonzero(is_edited[~is_kept])
        is_replaced, plain = np.zeros(len(fresh), bool), Parser(self.settings.words)
        versions = stored.take(places[~is_kept][edited]), fresh.take(edited)
        is_replaced[edited], is_move = edits(*(described(each, plain) for each in versions))
        has_moved = np.append(as_mask(stored["has_moved"]), False)[places[~is_kept]] & ~is_replaced
        has_moved[edited] |= is_move
        fresh = changed(fresh, is_replaced=is_replaced, has_moved=has_moved)
        if self.parser:
            fresh = described(fresh, self.parser)
        # A closed record stays, to tell whether one that comes back under its id is the same shop.
        gone = changed(stored.filter(is_absent), fresh=~was_gone[is_absent], is_gone=True)
        if self.parser:
            yield from FILTER_KEYS.to(
                0, {"key": filter_keys(unlist(RECORDS.whole([fresh, gone.filter(gone["fresh"])])["blocks"])[1])}
            )
        else:
            yield from _PHONES.by("key", self.parts, {"key": blocks.contact_keys(fresh)})
            yield from _SAMPLE.to(0, fresh.filter(statistics.is_sampled(numbers(fresh["key"]), self.rows)))
        records = RECORDS.whole([kept, fresh, gone])
        records = records.take(np.argsort(numbers(records["key"]), kind="stable"))
        yield from self.writer.write([records]) if self.parser else RECORDS.to(inbox.part, records)

    def learn(self, deduplicated: Messages) -> Parser:
        """The frequencies are bounded by the sample's size and by `MOST_COMMON_PHONES`."""
        phones = deduplicated[_PHONES].gather(self.parts, functools.partial(_common_phones, self.parts))
        learn = functools.partial(_learn, self.settings, self.rows)
        return parser_of(self.settings, (deduplicated[_SAMPLE] + phones).gather(1, learn).collect(FREQUENCIES))


def parser_of(settings: Settings, parts: Iterable[pa.RecordBatch]) -> Parser:
    rows = FREQUENCIES.whole([FREQUENCIES.batch(part) for part in parts])
    return Parser(settings.words, frequencies(numbers(rows["key"]), numbers(rows["frequency"], np.float32)))


def frequency_rows(parser: Parser) -> pa.RecordBatch:
    return pa.record_batch(list(parser.common.entries()), schema=FREQUENCIES.schema)


def _common_phones(parts: int, inbox: Inbox) -> Outbox:
    keys, counts = statistics.common_phones(numbers(inbox[_PHONES]["key"]))
    most = np.lexsort((keys, -counts))[: statistics.MOST_COMMON_PHONES // parts]
    return FREQUENCIES.to(0, {"key": keys[most], "frequency": counts[most].astype(np.float32)})


def _learn(settings: Settings, total: int, inbox: Inbox) -> Outbox:
    phones = inbox[FREQUENCIES]
    counted = numbers(phones["key"]), numbers(phones["frequency"], np.float32)
    return FREQUENCIES.to(0, frequency_rows(statistics.learn(settings.words, inbox[_SAMPLE], total, counted)))
