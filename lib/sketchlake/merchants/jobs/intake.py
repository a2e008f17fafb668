"""The first stages of the job, which turn the rows of the sources into the records of `merchant_records`.

Each part holds one range of keys. It compares today's rows with its stored records, and marks the records that are new,
changed or removed as `fresh`. A closed record stays in the table, so that a later run can tell whether a record that
comes back under the same id is the same shop.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.keys import find, hash_texts, numbers, positions, scramble, unlist
from sketchlake.engine.channels import Channel, Inbox, Message, Outbox, columns_of, count, taken
from sketchlake.engine.messages import Messages
from sketchlake.merchants.batches import changed
from sketchlake.merchants.jobs.touched import send_touched
from sketchlake.merchants.matching import blocks, statistics
from sketchlake.merchants.matching.block_pairs import block_hashes
from sketchlake.merchants.parsing.frequencies import frequencies
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.parsing.phones import parse_phones
from sketchlake.merchants.reading import READ, RecordReader
from sketchlake.merchants.record_files import RecordFiles
from sketchlake.merchants.records import PARSED_FROM, RECORDS, UNDESCRIBED, described, edits, new_records
from sketchlake.merchants.settings import Settings
from sketchlake.similarity.bloom_filter import FILTER_KEYS
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.source import Batch
from sketchlake.warehouse.writer import TableWriter

_SAMPLE = Channel("sample", **{name: RECORDS.columns[name] for name in PARSED_FROM})
_UNMATCHED = Channel("unmatched", **{name: RECORDS.columns[name] for name in ("compare", "kept")})
_PHONES = Channel("phones", key=pa.int64())
FREQUENCIES = Channel("frequencies", key=pa.int64(), frequency=pa.float32())


def send_rows(reader: RecordReader, parts: int, batches: Iterator[Batch], account: RowAccount) -> Outbox:
    for batch in batches:
        rows = reader.read(batch, account)
        yield from READ.by("key", parts, rows)


class Scope(Enum):
    """How much of the last run's work a run repeats."""

    CHANGES = "It scores only the fresh records, with the last frequencies."
    RESCORE = "It scores all records, with the last frequencies."
    FULL = "It learns new frequencies, and scores all records."


@dataclass(frozen=True)
class Intake:
    settings: Settings
    readers: dict[str, RecordReader]
    parts: int
    rows: int  # in all the sources
    stored: RecordFiles
    writer: TableWriter

    def survey(self, inbox: Inbox) -> Outbox:
        """Sends what `learn` needs: a sample of the records, and the phones and websites of all."""
        read = inbox[READ]
        rows, accounts = self._one_row_for_each_key(read)
        yield from accounts
        counted = read if len(rows) == len(read) else taken(read, rows)
        lines = parse_phones(counted["phone"], self.settings.section.country, with_texts=False)["lines"]
        counted = changed(counted, lines=lines, is_gone=False)
        yield from _PHONES.by("key", self.parts, {"key": blocks.contact_keys(counted)})
        sampled = np.flatnonzero(statistics.is_sampled(numbers(counted["key"]), self.rows))
        yield from _SAMPLE.to(0, taken(_SAMPLE.batch(counted), sampled))

    def store(self, parser: Parser, scope: Scope, inbox: Inbox) -> Outbox:
        """Writes the records of a part in key order."""
        read = inbox[READ]
        rows, accounts = self._one_row_for_each_key(read)
        yield from accounts
        stored = self.stored.part(
            inbox.part, self.parts, list((UNDESCRIBED if scope is Scope.FULL else RECORDS).columns)
        )
        places = find(stored["key"], numbers(read["key"])[rows])
        was_gone = as_mask(stored["is_gone"])
        was_open = np.append(~was_gone, False)[places]
        is_edited = (places >= 0) & (np.append(numbers(stored["digest"]), 0)[places] != numbers(read["digest"])[rows])
        is_absent = np.bincount(places[places >= 0], minlength=len(stored)) == 0
        is_removed = is_absent & ~was_gone
        yield from count(new=(~was_open).sum(), changed=(was_open & is_edited).sum(), removed=is_removed.sum())

        is_unchanged = was_open & ~is_edited & (scope is Scope.CHANGES)
        fresh = new_records(taken(read, rows[~is_unchanged]), self.settings.section.country)
        fresh = self._with_edits(fresh, stored, places[~is_unchanged], is_edited[~is_unchanged])
        stored = changed(
            stored, fresh=is_removed, is_gone=is_absent, is_replaced=as_mask(stored["is_replaced"]) & is_absent
        )
        stored, updated = _with_unmatched_fields(stored, places[is_unchanged], read, rows[is_unchanged])
        staying = np.append(places[is_unchanged], np.flatnonzero(is_absent))
        if scope is Scope.FULL:
            records = described(_merged(UNDESCRIBED.batch(fresh), UNDESCRIBED.batch(stored), staying), parser)
        else:
            fresh = described(fresh, parser)
            fresh_blocks = pa.concat_arrays([fresh["blocks"], stored["blocks"].filter(is_removed)])
            yield from FILTER_KEYS.to(0, {"key": block_hashes(unlist(fresh_blocks)[1])})
            records = _merged(fresh, RECORDS.batch(stored), staying)
            # The group of a moved record depends on its group in the last run, so it can change again a day later.
            is_touched = as_mask(records["fresh"]) | as_mask(records["has_moved"]) & ~as_mask(records["is_gone"])
            yield from send_touched(np.append(numbers(records["key"])[is_touched], updated), self.parts)
        yield from self.writer.write([records])

    def _one_row_for_each_key(self, read: pa.RecordBatch) -> tuple[Array, list[Message]]:
        """Chooses one row for each key. Returns their numbers in key order, and messages that count the other rows."""
        keys = numbers(read["key"])
        order = np.argsort(keys)
        is_repeat = np.diff(keys[order]) == 0
        if not is_repeat.any():
            return order, []
        repeated = np.sort(order[np.append(is_repeat, False) | np.append(False, is_repeat)])
        counts = np.ones(len(read), bool)
        counts[repeated] = False
        accounts: list[Message] = []
        for name, reader in self.readers.items():
            own = repeated[as_mask(pc.equal(read["source"].take(repeated), name))]
            winners, account = reader.deduplicate(read.take(own))
            counts[own[winners]] = True
            accounts += account
        return order[counts[order]], accounts

    def _with_edits(
        self, fresh: pa.RecordBatch, stored: pa.RecordBatch, places: Array, is_edited: Array
    ) -> pa.RecordBatch:
        """Sets `is_replaced` and `has_moved`. `places` has the row of each record among the stored ones, or -1."""
        is_replaced = np.zeros(len(fresh), bool)
        has_moved = np.append(as_mask(stored["has_moved"]), False)[places]
        if is_edited.any():
            # Without frequencies, the answer is the same in a daily run and in a full run.
            parser = Parser(self.settings.words)
            versions = stored.take(places[is_edited]), fresh.filter(is_edited)
            found = edits(*(described(each, parser) for each in versions))
            is_replaced[is_edited] = found.is_another_shop
            has_moved[is_edited] = has_moved[is_edited] & ~found.is_another_shop | found.has_moved
        return changed(fresh, is_replaced=is_replaced, has_moved=has_moved)

    def learn(self, surveyed: Messages) -> Parser:
        """Returns a parser with new frequencies. The sample's size and `MOST_COMMON_PHONES` limit their number."""
        phones = surveyed[_PHONES].gather(self.parts, functools.partial(_common_phones, self.parts))
        learn = functools.partial(_learn, self.settings, self.rows)
        return parser_of(self.settings, (surveyed[_SAMPLE] + phones).gather(1, learn).collect(FREQUENCIES))


def _with_unmatched_fields(
    stored: pa.RecordBatch, places: Array, read: pa.RecordBatch, rows: Array
) -> tuple[pa.RecordBatch, Array]:
    """`compare` and `kept` do not affect matching, so a record that counts as unchanged may have new values in them.

    Returns the stored records with today's values, and the keys of those whose values are new.
    """
    differs = np.zeros(len(places), bool)
    for name in _UNMATCHED.columns:
        differs |= _map_hashes(stored[name])[places] != _map_hashes(read[name])[rows]
    if differs.any():
        order = np.arange(len(stored))
        order[places] = len(stored) + rows
        both = pa.concat_batches([_UNMATCHED.batch(stored), _UNMATCHED.batch(read)])
        stored = changed(stored, **columns_of(taken(both, order)))
    return stored, numbers(stored["key"])[places[differs]]


def _map_hashes(maps: pa.Array) -> Array:
    """A hash of each map of texts, which also tells a null from an empty text or map, and depends on the order."""
    offsets = numbers(maps.offsets)
    entries = hash_texts(maps.items, hash_texts(maps.keys, as_mask(maps.items.is_null())))[offsets[0] : offsets[-1]]
    sums = offsets_of(scramble(entries + positions(np.diff(offsets))))
    return np.diff(sums[offsets - offsets[0]]) + as_mask(maps.is_null())


def _merged(fresh: pa.RecordBatch, stored: pa.RecordBatch, staying: Array) -> pa.RecordBatch:
    """The fresh records and these rows of the stored ones, in key order."""
    if not len(staying):
        return fresh
    both = pa.concat_batches([stored, fresh])
    rows = np.append(staying, len(stored) + np.arange(len(fresh)))
    return taken(both, rows[np.argsort(numbers(both["key"])[rows], kind="stable")])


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
