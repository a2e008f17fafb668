"""From the rows read to one signature for each distinct shingle set. Stored signatures stand in for unchanged rows."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import (
    dense_ids,
    distinct_rows,
    find,
    group,
    hash_texts,
    is_among,
    lists,
    numbers,
    positions,
)
from sketchlake.articles.jobs.reading import ArticleParser, Articles, Corpus
from sketchlake.articles.tables import ARTICLE_SIGNATURES
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.survey import SIGNATURES
from sketchlake.sketches import minhash
from sketchlake.sketches.estimate import contains
from sketchlake.sketches.minhash import Banding
from sketchlake.sources.accounting import REPEATED_ID, RowAccount, batch_lines
from sketchlake.sources.deduplication import deduplicate
from sketchlake.sources.source import Batch
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.rejects import REJECTED

_COLUMNS = {name: kind for name, kind, _ in ARTICLE_SIGNATURES.columns}
STORED = Channel("stored", **_COLUMNS)  # by id, as the next two
READ = Channel("read", **_COLUMNS, length=pa.int64())
_RECOGNISED = Channel("recognised", id=pa.string(), digest=pa.int64(), length=pa.int64())
CURRENT = Channel("current", **_COLUMNS, unchanged=pa.bool_())  # by key, as the next
# `place` orders a set's articles by id. A set is fresh if the stored pairs do not cover it.
MEMBERS = Channel(
    "members",
    key=pa.int64(),
    id=pa.string(),
    digest=pa.int64(),
    place=pa.int32(),
    copies=pa.int32(),
    fresh=pa.bool_(),
    is_empty=pa.bool_(),
)
_LOSERS = Channel("losers", digest=pa.int64())
_SUSPECTS = Channel("suspects", digest=pa.int64(), **REJECTED.columns)
_SHINGLES = Channel("shingles", text=pa.int64(), hashes=pa.large_list(pa.int64()))
_FREQUENCIES = Channel("frequencies", shingle=pa.int64(), texts=pa.int64())

# Each task holds the stored digests, 8 bytes each. Past this many it signs every article, which costs less.
_MOST_RECOGNISED = 30_000_000


def sign_batches(
    parser: ArticleParser, stored: list[DataFile], parts: int, batches: Iterator[Batch], account: RowAccount
) -> Outbox:
    banding = Banding.for_threshold(parser.config.threshold)
    files = stored if sum(file.rows for file in stored) <= _MOST_RECOGNISED else []
    known = np.sort(np.concatenate([np.empty(0, np.int64), *(file.read(["digest"])[0] for file in files)]))
    for batch in batches:
        articles = parser.parse(batch, account)
        is_known = contains([known], articles.digests)
        described = pa.record_batch(_describe(articles)).filter(is_known)
        yield from _RECOGNISED.by(hash_texts(described["id"]), parts, described)
        signed = READ.whole([_sign(parser, banding, piece) for piece in articles.where(~is_known).pieces()])
        yield from READ.by(hash_texts(signed["id"]), parts, signed)


def _describe(articles: Articles) -> dict[str, Array]:
    return {"id": articles.ids, "digest": articles.digests, "length": numbers(pc.binary_length(articles.texts))}


def _sign(parser: ArticleParser, banding: Banding, articles: Articles) -> pa.RecordBatch:
    offsets, hashes, keys = parser.sets(articles)
    bands, audit = minhash.sign(offsets, hashes, banding)
    sizes = np.diff(offsets).astype(np.int32)
    return READ.batch(_describe(articles) | {"key": keys, "size": sizes, "audit": audit, "bands": bands})


def new_rows(batches: Iterator[pa.RecordBatch]) -> Outbox:
    for rows in batches:
        yield from STORED.to(0, rows.filter(~as_mask(rows["unchanged"])))


def deduplicate_ids(parts: int, only_additions: bool, inbox: Inbox) -> Outbox:
    """If only added files were read, every stored article stands, and one with a new row's id is a rival."""
    stored, recognised, read = inbox[STORED], inbox[_RECOGNISED], inbox[READ]
    if only_additions:
        recalled = stored.append_column("length", pa.array(np.zeros(len(stored), np.int64)))
        yield from count(rivals=is_among(hash_texts(stored["id"]), hash_texts(read["id"])).sum())
    else:
        recalled = stored.take(find(stored["digest"], recognised["digest"]))
        recalled = recalled.append_column("length", recognised["length"])
    rows, losing, repeats = deduplicate(pa.concat_batches([read, recalled]), "digest", "length")
    losers, id_keys = numbers(losing["digest"]), hash_texts(rows["id"])
    yield from _LOSERS.by("digest", parts, {"digest": losers})
    yield from FILTER_KEYS.to(0, {"key": hash_texts(losing["id"])})
    unchanged = find(stored["digest"], rows["digest"]) >= 0
    was_there = find(hash_texts(stored["id"]), id_keys) >= 0
    yield from CURRENT.by("key", parts, columns_of(rows) | {"unchanged": unchanged})
    yield from count(
        articles=len(rows),
        new=(~was_there).sum(),
        changed=(was_there & ~unchanged).sum(),
        removed=len(stored) - was_there.sum(),
        empty=(numbers(rows["size"]) == 0).sum(),
        repeats=repeats,
        losers=len(losers),
    )
    yield from inbox.pass_on()


def collapse_sets(inbox: Inbox) -> Outbox:
    """However many articles share a set, the join sees it once."""
    rows = inbox[CURRENT]
    sets = dense_ids(rows["key"])[0]
    has_copies = np.bincount(sets)[sets] > 1
    rows = pa.concat_batches([rows.filter(~has_copies), rows.filter(has_copies).sort_by("id")])
    sets, firsts = dense_ids(rows["key"])
    order, offsets = group(sets, len(firsts))
    copies, places = np.diff(offsets).astype(np.int32), np.empty(len(rows), np.int32)
    places[order] = positions(copies)
    fresh, is_empty = np.bincount(sets, as_mask(rows["unchanged"])) == 0, numbers(rows["size"]) == 0
    own = {"place": places, "copies": copies[sets], "fresh": fresh[sets], "is_empty": is_empty}
    columns = pa.record_batch(columns_of(rows) | own)
    yield from MEMBERS.to(inbox.part, columns)
    yield from SIGNATURES.to(inbox.part, SIGNATURES.batch(columns).filter((places == 0) & ~is_empty))


def losing_rows(corpus: Corpus, unread: frozenset[str], deduplicated: Messages) -> Messages:
    """REJECTED: the rows that lost their id to another, read again."""
    parts = corpus.parts

    def send(articles: Articles) -> Outbox:
        chosen = np.zeros(len(next(iter(articles.batch.columns.values()))), bool)
        chosen[articles.rows] = True
        lines, file = batch_lines(articles.batch, chosen)
        columns = {"source": ["articles"] * len(lines), "reason": [REPEATED_ID] * len(lines), "row": lines}
        return _SUSPECTS.by(
            "digest", parts, columns | {"file": pa.repeat(file, len(lines)), "digest": articles.digests}
        )

    def choose(inbox: Inbox) -> Outbox:
        rows = distinct_rows(inbox[_SUSPECTS].sort_by("file"), "digest")
        return REJECTED.to(0, rows.filter(is_among(inbox[_LOSERS]["digest"], rows["digest"])))

    return (corpus.read(send, BloomFilter.of(deduplicated), unread) + deduplicated[_LOSERS]).gather(parts, choose)


def common_shingles(corpus: Corpus, share: float) -> Array:
    """Those in over this share of the distinct sets, and in two or more. There are at most mean size / share."""
    parser, parts = corpus.parser, 8 * corpus.parts

    def send(articles: Articles) -> Outbox:
        offsets, hashes, keys = parser.sets(articles)
        sets = _SHINGLES.batch({"text": keys, "hashes": lists(offsets, hashes)}).filter(np.diff(offsets) > 0)
        return _SHINGLES.by("text", parts, distinct_rows(sets, "text"))

    def tally(inbox: Inbox) -> Outbox:
        sets = distinct_rows(inbox[_SHINGLES], "text")
        hashes = numbers(sets["hashes"].flatten())
        ids, firsts = dense_ids(hashes)
        yield from count(texts=len(sets))
        yield from _FREQUENCIES.by("shingle", parts, {"shingle": hashes[firsts], "texts": np.bincount(ids)})

    counted = corpus.read(send).gather(parts, tally).keep()
    choose = functools.partial(_frequent, max(1, share * counted.totals()["texts"]))
    return np.sort(counted[_FREQUENCIES].gather(parts, choose).collect(_FREQUENCIES)[0]["shingle"])


def _frequent(most: float, inbox: Inbox) -> Outbox:
    rows = inbox[_FREQUENCIES]
    ids, firsts = dense_ids(rows["shingle"])
    return _FREQUENCIES.to(0, rows.take(firsts[np.bincount(ids, numbers(rows["texts"])) > most]))
