"""Candidate pairs: sets that share a key, which is a band of their signatures or one of their rarest tokens."""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, group, numbers, owners, positions, scramble, unique
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.similarity.bloom_filter import with_repeated_key
from sketchlake.similarity.compare import tokens_of
from sketchlake.sketches.minhash import band_matrix

# A bucket with more sets is called crowded. It has too many pairs to list, so its sets go to the exact method.
LARGEST_LISTED = 32

# A set is fresh if this run must join it. The pairs among the other sets are known from the last run.
ENTRIES = Channel("entries", bucket=pa.int64(), key=pa.int64(), fresh=pa.bool_())
CANDIDATES = Channel("candidates", a=pa.int64(), b=pa.int64())
PARTNERS = Channel("partners", **CANDIDATES.columns)  # the same, by their second set
CROWDED = Channel("crowded", key=pa.int64(), fresh=pa.bool_())
WANTED = Channel("wanted", key=pa.int64())  # the sets whose tokens are needed

_BATCH_ENTRIES = 1 << 17


def band_buckets(column: pa.Array) -> tuple[Array, Array]:
    """For each band that has a key: its row, and its bucket."""
    bands = band_matrix(column)
    rows = np.repeat(np.arange(len(bands), dtype=np.int32), bands.shape[1])
    buckets = scramble((np.arange(bands.shape[1]) << 32 | bands).ravel())
    return (rows, buckets) if bands.all() else (rows[bands.ravel() > 0], buckets[bands.ravel() > 0])


def band_entries(signatures: pa.RecordBatch) -> dict[str, Array]:
    return entries_of(signatures, *band_buckets(signatures["bands"]))


def prefix_entries(sets: pa.RecordBatch, jaccard: float, common: Array) -> dict[str, Array]:
    """The prefix filter: if all sets are sorted in the same way, two similar sets share one of their first tokens.

    Those tokens become the buckets. The `common` tokens are sorted last, so that boilerplate makes no bucket.
    """
    offsets, tokens = tokens_of(sets)
    rows = owners(offsets)
    sizes = np.diff(offsets)
    places = find(common, tokens).astype(np.int64)
    # The row is in the high bits, so one sort orders every set. Tokens of equal rank share a bucket, which is safe.
    ranks = np.where(places < 0, tokens & (1 << 42) - 1, 1 << 42 | places)
    ordered = np.sort(rows.astype(np.int64) << 43 | ranks)
    in_prefix = positions(sizes) <= (sizes - np.ceil(jaccard * sizes - 1e-6))[rows]
    return entries_of(sets, rows[in_prefix], scramble(ordered[in_prefix] & (1 << 43) - 1))


def entries_of(sets: pa.RecordBatch, rows: Array, buckets: Array) -> dict[str, Array]:
    return {"bucket": buckets, "key": numbers(sets["key"])[rows], "fresh": as_mask(sets["fresh"])[rows]}


def find_candidates(parts: int, inbox: Inbox) -> Outbox:
    """Sends the pairs of each small bucket and the sets of each crowded one, if the bucket has a fresh set."""
    entries = with_repeated_key(inbox, ENTRIES, "bucket")
    buckets, firsts = dense_ids(entries["bucket"])
    has_fresh = np.zeros(len(firsts), bool)
    has_fresh[buckets[as_mask(entries["fresh"])]] = True
    entries = entries.filter((has_fresh & (np.bincount(buckets) > 1))[buckets])
    yield from WANTED.by("key", parts, {"key": unique(entries["key"])})
    buckets, firsts = dense_ids(entries["bucket"])
    order, offsets = group(buckets, len(firsts))
    entries = entries.take(order)
    sizes = np.diff(offsets)
    is_crowded = np.repeat(sizes > LARGEST_LISTED, sizes)
    yield from CROWDED.by("key", parts, distinct_rows(entries.filter(is_crowded), "key"))
    keys = numbers(entries["key"])
    fresh = as_mask(entries["fresh"])
    earlier = np.where(is_crowded, 0, positions(sizes))  # members before each one in its bucket
    listed = 0
    for start in range(0, len(keys), _BATCH_ENTRIES):
        partners = earlier[start : start + _BATCH_ENTRIES]
        later = start + np.repeat(np.arange(len(partners)), partners)
        sooner = later - 1 - positions(partners)
        useful = (fresh[later] | fresh[sooner]) & (keys[later] != keys[sooner])
        ends = keys[later[useful]], keys[sooner[useful]]
        pairs = distinct_rows(CANDIDATES.batch({"a": np.minimum(*ends), "b": np.maximum(*ends)}), "a", "b")
        listed += len(pairs)
        yield from CANDIDATES.by("a", parts, pairs)
        yield from PARTNERS.by("b", parts, pairs)
    yield from count(candidates=listed)
