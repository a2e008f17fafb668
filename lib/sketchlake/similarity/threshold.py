"""The threshold join: the pairs of sets that reach a similarity. docs/methods/similarity.md has the method.

Sets that share a band are in a bucket. The pairs of a small bucket are compared one by one. The sets of the crowded
buckets are divided into blocks, and one task compares each pair of blocks, which is called a tile. The exact method
treats every set as crowded. Both ways compare the sets themselves, so no pair below the threshold is reported.
"""

import functools
import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, group, is_among, numbers, part_of, scramble
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.similarity import buckets, compare
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.buckets import CANDIDATES, CROWDED, ENTRIES, PARTNERS, WANTED
from sketchlake.similarity.compare import Criterion, Matches
from sketchlake.similarity.survey import SIGNATURES, Survey
from sketchlake.sketches.minhash import band_matrix

log = logging.getLogger(__name__)

BLOCK_TOKENS = 8_000_000  # a tile holds two blocks
_PART_ENTRIES = 8_000_000
_SAMPLED_SETS = 500
_SAMPLED_TOKENS = 500_000

_MEASURES = {"jaccard": pa.float64(), "is_known": pa.bool_()} | dict.fromkeys(Matches._fields[2:], pa.int32())
_COMMON = Channel("common", token=pa.int64())
_CROWDED_PARTNERS = Channel("crowded partners", key=pa.int64())  # the moved sets that are crowded
_AUDITED = Channel("audited", key_a=pa.int64(), key_b=pa.int64())


@dataclass(frozen=True)
class Layout:
    """The channels of one join. The `carried` columns of both sets are copied into each pair."""

    sets: Channel
    crowded: Channel
    second_block: Channel
    sample: Channel
    pairs: Channel
    carried: tuple[str, ...]

    @classmethod
    def carrying(cls, measures: tuple[str, ...], **own: pa.DataType) -> "Layout":
        carried = {"key": pa.int64(), **own}
        columns = carried | {"tokens": compare.TOKENS, "bound": pa.int64(), "bands": pa.binary()}
        sides = {f"{name}_{side}": kind for side in "ab" for name, kind in carried.items()}
        return cls(
            Channel("sets", **columns),
            Channel("crowded sets", **columns, fresh=pa.bool_()),
            Channel("second block", **columns, fresh=pa.bool_()),
            Channel("sample", **columns),
            Channel("pairs", **sides, **{name: _MEASURES[name] for name in measures}),
            tuple(carried),
        )


@dataclass(frozen=True)
class Joined:
    pairs: Messages  # of Layout.pairs, by key_a
    recall: float
    counts: dict[str, int]


@dataclass(frozen=True)
class ThresholdJoin:
    """The methods that take an inbox or a batch run in tasks, and the others run on the driver."""

    layout: Layout
    criterion: Criterion
    parts: int  # of every channel that goes by a set's key
    is_banded: bool
    is_sampled: bool = False  # whether some sets are samples, to which the prefix filter does not apply
    max_pairs: float = math.inf

    def run(
        self,
        signatures: Messages,
        survey: Survey,
        fetch: Callable[[Messages], Messages],
        known: Messages | None = None,
        verify: Callable[[Messages], Messages] | None = None,
    ) -> Joined:
        """The pairs that have a fresh set, added to the `known` pairs among the others.

        `fetch` turns WANTED keys into Layout.sets, by key. Most sets share no band with any other, and are never read.
        `verify` is for sets that are cheaper to compare where they are stored. It gets what `find_candidates` sends,
        and returns Layout.pairs. Only the crowded sets and the audit's sample are then fetched.
        """
        if self.is_banded:
            routed = self._find_candidates(self._band_entries(signatures, survey), survey.sets * survey.bands)
        else:
            routed = signatures.map(SIGNATURES, self._all_as_crowded).keep()
        wanted = survey.sample.map(WANTED, self._send_wanted)
        if verify:
            wanted = (wanted + routed.map(CROWDED, self._send_wanted)).keep()
            verified = self._verify(fetch(wanted), routed[CROWDED] + wanted, survey.sample_keys) + verify(routed)
        else:
            wanted = (wanted + routed[WANTED]).keep()
            verified = self._verify(fetch(wanted), routed.without(WANTED) + wanted, survey.sample_keys)
        counts = routed.totals() + verified.totals()
        sample = verified[self.layout.sample]
        self._check(counts)
        found = verified[self.layout.pairs] + (known or Messages(signatures.engine))
        if counts["crowded_tokens"] > 3 * BLOCK_TOKENS and not self.is_sampled:
            routed = self._prefix_candidates(verified, counts["crowded_tokens"])
            crowd = verified.map(self.layout.crowded, functools.partial(self.layout.sets.by, "key", self.parts), 4096)
            verified = self._verify(crowd, routed, survey.sample_keys[:0])
            counts = Counter(candidates=counts["candidates"]) + routed.totals() + verified.totals()
            found += verified[self.layout.pairs]
        pairs = found + self._tiles(verified, counts).keep() if counts["crowded_fresh_tokens"] else found
        audited = pairs.map(self.layout.pairs, functools.partial(_pairs_among, survey.sample_keys), 1 << 20)
        audit = (audited + sample).gather(1, self._audit).totals()
        recall = audit["audit_found"] / audit["audit_pairs"] if audit["audit_pairs"] else 1.0
        log.info(
            "Audit: found %d of the %d pairs that brute force finds in a sample.",
            audit["audit_found"],
            audit["audit_pairs"],
        )
        return Joined(pairs, recall, {**audit, **{name: counts[name] for name in ("candidates", "crowded_sets")}})

    def _send_wanted(self, sets: pa.RecordBatch) -> Outbox:
        return WANTED.by("key", self.parts, sets)

    def _all_as_crowded(self, signatures: pa.RecordBatch) -> Outbox:
        yield from WANTED.by("key", self.parts, signatures)
        yield from CROWDED.by("key", self.parts, signatures)

    def _band_entries(self, signatures: Messages, survey: Survey) -> Callable[[int], Messages]:
        """A set sends only the buckets that can give a pair: those with a second set, and with a fresh one."""

        def buckets_of(batch: pa.RecordBatch) -> Array:
            return buckets.band_buckets(batch["bands"])[1]

        def send_fresh(batch: pa.RecordBatch) -> Outbox:
            return FILTER_KEYS.to(0, {"key": buckets_of(batch.filter(batch["fresh"]))})

        if 4 * survey.fresh < survey.sets:
            bloom_filter: BloomFilter | None = BloomFilter.of(signatures.map(SIGNATURES, send_fresh))
        else:
            bloom_filter = BloomFilter.of_repeated(signatures, SIGNATURES, buckets_of, survey.sets * survey.bands)

        def send(parts: int, batch: pa.RecordBatch) -> Outbox:
            rows, hashes = buckets.band_buckets(batch["bands"])
            if bloom_filter:
                passing = np.flatnonzero(bloom_filter.passes(hashes))
                rows = rows[passing]
                hashes = hashes[passing]
            entries = buckets.entries_of(batch, rows, hashes)
            return ENTRIES.by("bucket", parts, entries)

        return lambda parts: signatures.map(SIGNATURES, functools.partial(send, parts), 1 << 14)

    def _find_candidates(self, entries: Callable[[int], Messages], size: int) -> Messages:
        parts = max(self.parts, -(-size // _PART_ENTRIES))
        return entries(parts).gather(parts, functools.partial(buckets.find_candidates, self.parts)).keep()

    def _verify(self, sets: Messages, routed: Messages, sample_keys: Array) -> Messages:
        """The candidates that meet the criterion, and the crowded sets, which are left to a later step.

        A candidate is compared in the part of its first set. So only the second sets move, and the first stay where
        they were kept. `routed` must be kept.
        """
        sets = sets[self.layout.sets].keep()
        if not routed[PARTNERS].is_empty:
            sets += (sets + routed[PARTNERS, CROWDED]).gather(self.parts, self._send_partners)
        compare_part = functools.partial(self._compare, sample_keys)
        return (sets + routed[WANTED, CANDIDATES, CROWDED]).gather(self.parts, compare_part).keep()

    def _send_partners(self, inbox: Inbox) -> Outbox:
        """A set goes to a part once, however many candidates need it there."""
        partners = inbox[PARTNERS]
        homes = part_of(numbers(partners["a"]), self.parts)
        moves = pa.record_batch({"key": partners["b"], "home": homes}).filter(homes != inbox.part)
        moves = distinct_rows(moves, "key", "home")
        sets = distinct_rows(inbox[self.layout.sets], "key")
        rows = find(sets["key"], moves["key"])
        is_crowded = is_among(inbox[CROWDED]["key"], moves["key"])
        order, offsets = group(numbers(moves["home"]), self.parts)
        for home in np.flatnonzero(np.diff(offsets)).tolist():
            own = order[offsets[home] : offsets[home + 1]]
            own = own[rows[own] >= 0]  # A missing set stops the run later.
            yield from self.layout.sets.to(home, sets.take(rows[own]))
            yield from _CROWDED_PARTNERS.to(home, moves.take(own[is_crowded[own]]))

    def _compare(self, sample_keys: Array, inbox: Inbox) -> Outbox:
        sets = distinct_rows(inbox[self.layout.sets], "key")
        keys = numbers(sets["key"])
        is_own = part_of(keys, self.parts) == inbox.part
        yield from count(missing=(find(keys, inbox[WANTED]["key"]) < 0).sum())
        yield from self.layout.sample.to(0, sets.filter(is_own & is_among(sample_keys, keys)))
        marks = inbox[CROWDED]
        is_crowded = is_among(marks["key"], keys)
        crowd = sets.filter(is_crowded)
        crowd = crowd.append_column("fresh", pa.array(is_among(marks.filter(marks["fresh"])["key"], crowd["key"])))
        yield from self.layout.crowded.to(inbox.part, crowd)
        yield from self._describe_crowd(crowd, inbox.part)
        is_crowded |= is_among(inbox[_CROWDED_PARTNERS]["key"], keys)
        pairs = distinct_rows(inbox[CANDIDATES], "a", "b")
        a = find(keys, pairs["a"])
        b = find(keys, pairs["b"])
        is_due = (a >= 0) & (b >= 0)
        is_due[is_due] = ~(is_crowded[a[is_due]] & is_crowded[b[is_due]])  # Two crowded sets are compared in a tile.
        yield from self._send(sets, compare.verify(sets, a[is_due], b[is_due], self.criterion))

    def _describe_crowd(self, sets: pa.RecordBatch, part: int) -> Outbox:
        sizes = compare.sizes_of(sets)
        fresh_tokens = sizes[as_mask(sets["fresh"])].sum()
        yield from count(crowded_sets=len(sets), crowded_tokens=sizes.sum(), crowded_fresh_tokens=fresh_tokens)
        if part == 0:  # a fair sample shows the crowd's boilerplate, and how many pairs it makes
            rows = np.argsort(scramble(numbers(sets["key"])))[:_SAMPLED_SETS]
            sample = sets.take(rows[np.cumsum(sizes[rows]) <= _SAMPLED_TOKENS])
            yield from count(sampled=len(sample), sampled_pairs=len(compare.brute_force(sample, self.criterion).a))
            tokens = compare.tokens_of(sample)[1]
            ids, firsts = dense_ids(tokens)
            frequencies = np.bincount(ids)
            order = np.argsort(frequencies, kind="stable")
            yield from _COMMON.to(0, {"token": tokens[firsts[order[frequencies[order] > 1]]]})

    def _check(self, counts: Counter[str]) -> None:
        if counts["missing"]:
            raise UserError("The input changed while the job was reading it. Nothing was replaced. Run it again.")
        expected = counts["sampled_pairs"] * (counts["crowded_sets"] / max(counts["sampled"], 1)) ** 2
        if counts["sampled_pairs"] >= 100 and expected > self.max_pairs:
            raise UserError(
                f"About {expected:,.0f} pairs reach the threshold, which is over the limit of {self.max_pairs:,}. "
                "Raise `threshold`, leave out boilerplate and common words with `max_share`, or raise `max_pairs`."
            )

    def _prefix_candidates(self, crowd: Messages, tokens: int) -> Messages:
        """The number of tiles grows with the square of the blocks. So a large crowd is first reduced by rare tokens."""
        common = numbers(crowd.collect(_COMMON)[0]["token"])
        jaccard = self.criterion.jaccard

        def send(parts: int, sets: pa.RecordBatch) -> Outbox:
            return ENTRIES.by("bucket", parts, buckets.prefix_entries(sets, jaccard, common))

        def entries(parts: int) -> Messages:
            return crowd.map(self.layout.crowded, functools.partial(send, parts), 4096)

        return self._find_candidates(entries, int(tokens * (1 - jaccard)))

    def _tiles(self, sets: Messages, counts: Counter[str]) -> Messages:
        """Divides the crowded sets into blocks, and compares each block of fresh sets with every block."""
        fresh_tokens = counts["crowded_fresh_tokens"]
        for_cores = math.isqrt(2 * parts_for(fresh_tokens, 16 * BLOCK_TOKENS, sets.engine.cores))
        fresh_blocks = max(-(-fresh_tokens // BLOCK_TOKENS), for_cores)
        old_blocks = -(-(counts["crowded_tokens"] - fresh_tokens) // BLOCK_TOKENS)
        blocks = range(fresh_blocks + old_blocks)
        tiles = [tile for tile in itertools.combinations_with_replacement(blocks, 2) if tile[0] < fresh_blocks]

        def deal(batch: pa.RecordBatch) -> Outbox:
            keys = scramble(numbers(batch["key"]))
            old = fresh_blocks + part_of(keys, old_blocks)
            block = np.where(as_mask(batch["fresh"]), part_of(keys, fresh_blocks), old)
            dealt = {number: batch.filter(block == number) for number in blocks}
            for number, (first, second) in enumerate(tiles):
                yield from self.layout.crowded.to(number, dealt[first])
                if second != first:
                    yield from self.layout.second_block.to(number, dealt[second])

        def compare_tile(inbox: Inbox) -> Outbox:
            first = inbox[self.layout.crowded]
            second = inbox[self.layout.second_block]
            both = pa.concat_batches([first, second])
            in_first = len(first)
            del first, second
            order = np.argsort(compare.sizes_of(both), kind="stable")
            both = both.take(order)
            sides = None if len(set(tiles[inbox.part])) == 1 else order < in_first
            for matches in compare.all_pairs(both, sides, self.criterion):
                yield from self._send(both, matches)

        return sets.map(self.layout.crowded, deal, 4096).gather(len(tiles), compare_tile)

    def _send(self, sets: pa.RecordBatch, matches: Matches) -> Outbox:
        if self.is_banded:
            # A tile also finds pairs that share no band, and which sets are in tiles depends on the rest of the input.
            # Without such pairs, the result depends on the two sets alone, so an update gives what a full run would.
            shares_band = np.zeros(len(matches.a), bool)
            for band in band_matrix(sets["bands"]).T:
                shares_band |= (band[matches.a] == band[matches.b]) & (band[matches.a] != 0)
            matches = Matches(*(column[shares_band] for column in matches))
        return self.send_pairs(sets, matches)

    def send_pairs(self, sets: pa.RecordBatch, matches: Matches) -> Outbox:
        jaccard = matches.shared / (matches.size_a + matches.size_b - matches.shared)
        columns = matches._asdict() | {"jaccard": jaccard, "is_known": np.zeros(len(jaccard), bool)}
        columns |= {f"{name}_{side}": sets[name].take(columns[side]) for side in "ab" for name in self.layout.carried}
        return self.layout.pairs.by("key_a", self.parts, columns)

    def _audit(self, inbox: Inbox) -> Outbox:
        sample = inbox[self.layout.sample]
        found = inbox[_AUDITED]
        truth = compare.brute_force(sample, self.criterion)
        keys = numbers(sample["key"])
        # The sum of two keys identifies a pair, whichever key comes first.
        is_found = is_among(numbers(found["key_a"]) + numbers(found["key_b"]), keys[truth.a] + keys[truth.b])
        return count(audit_pairs=len(is_found), audit_found=is_found.sum())


def _pairs_among(keys: Array, pairs: pa.RecordBatch) -> Outbox:
    pairs = pairs.filter(is_among(keys, pairs["key_a"]))
    return _AUDITED.to(0, pairs.filter(is_among(keys, pairs["key_b"])))
