"""Ranks related articles by two top-k joins: neighbours by their words, and then articles that share neighbours.

The second puts more articles of one subject in a list than TF-IDF cosine alone does. See docs/guides/articles.md.
"""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import items_of, offsets_of, pack
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, hash_texts, lists, numbers, unlist
from sketchlake.articles.comparison import Comparison
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.articles.tables import ARTICLE_TERMS, ARTICLE_VECTORS
from sketchlake.articles.vectors import NEIGHBOURS, OWN_WEIGHT, UNIT, WORK_PER_ARTICLE, neighbour_weights, term_weights
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.top_k import ROWS, TopK

# The first article of each shingle set, by the hash of its id.
# `is_due` means that it needs a new vector, and `asks` that it needs a new related list.
ARTICLES = Channel(
    "articles",
    key=pa.int64(),
    name=pa.string(),
    digest=pa.int64(),
    group=pa.int64(),
    is_due=pa.bool_(),
    asks=pa.bool_(),
)
VECTORS = Channel.of("vectors", ARTICLE_VECTORS.schema)
TERMS = Channel.of("terms", ARTICLE_TERMS.schema)
_COUNTED = Channel("counted", digest=pa.int64(), terms=pa.large_list(pa.int64()), counts=pa.large_list(pa.uint8()))
_FREQUENCIES = Channel("frequencies", term=pa.int64(), articles=pa.int64(), part=pa.int32())
_ENTRIES = Channel("weighted", feature=pa.int64(), row=pa.int64(), weight=pa.int16(), asks=pa.bool_())
_NEIGHBOURS = Channel("neighbours", key=pa.int64(), neighbours=pa.binary(), neighbour_weights=pa.binary())

_LONGEST_LIST = 20_000  # A term proposes only so many articles, which keeps the time linear.


def send_rows(articles: pa.RecordBatch, part: int) -> Outbox:
    """From a part's ARTICLES: the rows of the top-k joins, and the digests of the texts that must be read."""
    yield from ROWS.to(part, columns_of(articles) | {"size": np.full(len(articles), UNIT**2)})
    yield from FILTER_KEYS.to(0, {"key": articles["digest"].filter(articles["is_due"])})
    yield from count(texts=len(articles))


def describe(texts: StoredTexts, articles: Messages, stored_vectors: Messages, stored_terms: Messages) -> Messages:
    """TERMS, and VECTORS, in which the articles that are due have no neighbours yet."""
    parts = texts.parts
    send = functools.partial(_send_terms, texts.comparison, parts)
    read = texts.read(send, BloomFilter.of(articles), ["id", "text"])
    counted = (read + articles[ARTICLES]).gather(parts, functools.partial(_count_terms, parts)).keep()
    totalled = (counted[_FREQUENCIES] + stored_terms).gather(parts, functools.partial(_total_frequencies, parts)).keep()
    weigh = functools.partial(_weigh_terms, articles.totals()["texts"])
    vectors = (counted[_COUNTED] + totalled[_FREQUENCIES] + articles[ARTICLES]).gather(parts, weigh).keep()
    return vectors + stored_vectors + totalled[TERMS]


def with_neighbours(articles: Messages, vectors: Messages, length: int, parts: int) -> Messages:
    """VECTORS, kept. `length` is that of a related list."""
    top = TopK(max(length, NEIGHBOURS), parts, is_jaccard=False, longest_list=_LONGEST_LIST)
    entries = (articles[ARTICLES] + vectors[VECTORS]).gather(parts, functools.partial(_send_term_entries, parts))
    found = top.run(_lists_of(top, entries), articles, functools.partial(_send_neighbours, parts))
    return (found + vectors[VECTORS]).gather(parts, _add_neighbours).keep()


def best(
    articles: Messages, vectors: Messages, length: int, parts: int, finish: Callable[[pa.RecordBatch], Outbox]
) -> Messages:
    """`finish` gets the BEST of the articles that ask."""
    top = TopK(length, parts, is_jaccard=False, longest_list=WORK_PER_ARTICLE // NEIGHBOURS)
    entries = (articles[ARTICLES] + vectors[VECTORS]).gather(parts, functools.partial(_send_group_entries, parts))
    return top.run(_lists_of(top, entries), articles, finish)


def _lists_of(top: TopK, entries: Messages) -> Messages:
    def send(inbox: Inbox) -> Outbox:
        return top.send_lists(*(column.to_numpy(zero_copy_only=False) for column in inbox[_ENTRIES].columns))

    return entries.gather(top.parts, send).keep()


def _send_terms(comparison: Comparison, parts: int, articles: pa.RecordBatch) -> Outbox:
    keys = hash_texts(articles["id"])
    for rows, (offsets, hashes, counts) in comparison.terms(articles["text"]):
        columns = {"terms": lists(offsets, hashes), "counts": lists(offsets, np.minimum(counts, 255).astype(np.uint8))}
        yield from _COUNTED.by(keys[rows], parts, columns | {"digest": articles["digest"].take(rows)})


def _count_terms(parts: int, inbox: Inbox) -> Outbox:
    articles = inbox[ARTICLES]
    counted = distinct_rows(inbox[_COUNTED], "digest")
    counted = counted.filter(find(articles["digest"].filter(articles["is_due"]), counted["digest"]) >= 0)
    yield from _COUNTED.to(inbox.part, counted)
    hashes = numbers(counted["terms"].flatten())
    ids, firsts = dense_ids(hashes)
    own = {"term": hashes[firsts], "articles": np.bincount(ids), "part": np.full(len(firsts), inbox.part, np.int32)}
    yield from _FREQUENCIES.by("term", parts, own)


def _total_frequencies(parts: int, inbox: Inbox) -> Outbox:
    """Sends each term's total back to the parts that have the term, unless only one article has it."""
    rows = inbox[_FREQUENCIES]
    terms = pa.concat_batches([TERMS.batch(rows), inbox[TERMS]])
    ids, firsts = dense_ids(terms["term"])
    totals = np.bincount(ids, numbers(terms["articles"])).astype(np.int64)
    yield from TERMS.to(
        inbox.part, TERMS.batch({"term": terms["term"].take(firsts), "articles": totals}).filter(totals > 1)
    )
    totals = totals[ids[: len(rows)]]
    rows = rows.set_column(1, "articles", pa.array(totals)).filter(totals > 1)
    yield from _FREQUENCIES.split(numbers(rows["part"]), parts, rows)


def _weigh_terms(texts: int, inbox: Inbox) -> Outbox:
    known = inbox[_FREQUENCIES]
    counted = inbox[_COUNTED]
    articles = inbox[ARTICLES]
    articles = articles.take(find(articles["digest"], counted["digest"]))
    offsets, hashes = unlist(counted["terms"])
    counts = unlist(counted["counts"], np.uint8)[1]
    weights = term_weights(offsets, find(known["term"], hashes), counts, numbers(known["articles"]), texts)
    is_used = weights > 0
    offsets = offsets_of(is_used)[offsets]
    vectors = {
        "id": articles["name"],
        "terms": pack(offsets, hashes[is_used]),
        "weights": pack(offsets, weights[is_used]),
    }
    no_neighbours = dict.fromkeys(("neighbours", "neighbour_weights"), pa.repeat(b"", len(articles)))
    return VECTORS.to(inbox.part, columns_of(articles) | vectors | no_neighbours)


def _send_entries(parts: int, inbox: Inbox, asking: str, features: str, weights: str) -> Outbox:
    articles = inbox[ARTICLES]
    askers = articles["key"].filter(articles[asking])
    for vectors in inbox.stream(VECTORS, 1 << 15):
        keys = hash_texts(vectors["id"])
        offsets, hashes = items_of(vectors[features], np.int64)
        sizes = np.diff(offsets)
        entries = {"row": np.repeat(keys, sizes), "asks": np.repeat(find(askers, keys) >= 0, sizes)}
        entries |= {"feature": hashes, "weight": items_of(vectors[weights], np.int16)[1]}
        yield from _ENTRIES.by("feature", parts, entries)


def _send_term_entries(parts: int, inbox: Inbox) -> Outbox:
    return _send_entries(parts, inbox, "is_due", "terms", "weights")


def _send_group_entries(parts: int, inbox: Inbox) -> Outbox:
    return _send_entries(parts, inbox, "asks", "neighbours", "neighbour_weights")


def _send_neighbours(parts: int, best: pa.RecordBatch) -> Outbox:
    """Makes each article's second vector. Its features are groups: the article's own, and those of its neighbours."""
    ids, firsts = dense_ids(best["key"])
    offsets = offsets_of(np.bincount(ids) + 1)
    groups = np.insert(numbers(best["other_group"]), firsts, numbers(best["group"])[firsts])
    weights = np.insert(neighbour_weights(ids, best["score"].to_numpy()), firsts, OWN_WEIGHT)
    columns = {"neighbours": pack(offsets, groups), "neighbour_weights": pack(offsets, weights)}
    return _NEIGHBOURS.by("key", parts, columns | {"key": best["key"].take(firsts)})


def _add_neighbours(inbox: Inbox) -> Outbox:
    found = inbox[_NEIGHBOURS]
    for vectors in inbox.stream(VECTORS):
        places = find(found["key"], hash_texts(vectors["id"]))
        rows = pa.array(places, mask=places < 0)
        added = {
            name: pc.coalesce(found[name].take(rows), vectors[name]) for name in ("neighbours", "neighbour_weights")
        }
        yield from VECTORS.to(inbox.part, columns_of(vectors) | added)
