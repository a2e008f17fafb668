"""Ranks related articles by two top-k joins: neighbours by their words, and then articles that share neighbours.

The second puts more articles of one subject in a list than TF-IDF cosine alone does. See docs/guides/articles.md.
"""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import filtered, items_of, offsets_of, pack
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, hash_texts, is_among, lists, numbers, unlist
from sketchlake.articles.comparison import Comparison
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.articles.tables import ARTICLE_TERMS, ARTICLE_VECTORS
from sketchlake.articles.vectors import NEIGHBOURS, OWN_WEIGHT, UNIT, WORK_PER_ARTICLE, neighbour_weights, term_weights
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.similarity.top_k import ROWS, JoinSize, TopK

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
_NEIGHBOURS = Channel("neighbours", key=pa.int64(), neighbours=pa.binary(), neighbour_weights=pa.binary())

_LONGEST_LIST = 20_000  # A term proposes only so many articles, which keeps the time linear.


def send_vectors(part: int, vectors: pa.RecordBatch) -> Outbox:
    """VECTORS, with the counts that the size of each join follows from."""
    yield from VECTORS.to(part, vectors)
    yield from count(**{name: len(items_of(vectors[name], np.int64)[1]) for name in ("terms", "neighbours")})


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
    top = TopK(max(length, NEIGHBOURS), UNIT, _LONGEST_LIST)
    rows, size = _join_input(articles, vectors, parts, asks="is_due", features="terms", weights="weights")
    found = top.run(rows, size, functools.partial(_send_neighbours, parts))
    return (found + vectors[VECTORS]).gather(parts, _add_neighbours).keep()


def best(
    articles: Messages, vectors: Messages, length: int, parts: int, finish: Callable[[pa.RecordBatch], Outbox]
) -> Messages:
    """`finish` gets the BEST of the articles that ask."""
    top = TopK(length, UNIT, WORK_PER_ARTICLE // NEIGHBOURS)
    rows, size = _join_input(articles, vectors, parts, asks="asks", features="neighbours", weights="neighbour_weights")
    return top.run(rows, size, finish)


def _join_input(
    articles: Messages, vectors: Messages, parts: int, asks: str, features: str, weights: str
) -> tuple[Messages, JoinSize]:
    """The ROWS of a join, and their size. The last three arguments name the columns that they are made from."""

    def send(inbox: Inbox) -> Outbox:
        own = inbox[ARTICLES]
        askers = own["key"].filter(own[asks])
        for batch in inbox.stream(VECTORS):
            keys = hash_texts(batch["id"])
            named = {"key": keys, "name": batch["id"], "group": batch["group"], "asks": is_among(askers, keys)}
            yield from ROWS.to(inbox.part, named | {"features": batch[features], "weights": batch[weights]})

    totals = articles.totals()
    size = JoinSize(totals["texts"], vectors.totals()[features], totals["lists_made"])
    return articles[ARTICLES].gather(parts, send, vectors.stream(VECTORS)), size


def _send_terms(comparison: Comparison, parts: int, articles: pa.RecordBatch) -> Outbox:
    keys = hash_texts(articles["id"])
    for rows, (offsets, hashes, counts) in comparison.terms(articles["text"]):
        columns = {"terms": lists(offsets, hashes), "counts": lists(offsets, np.minimum(counts, 255).astype(np.uint8))}
        yield from _COUNTED.by(keys[rows], parts, columns | {"digest": articles["digest"].take(rows)})


def _count_terms(parts: int, inbox: Inbox) -> Outbox:
    articles = inbox[ARTICLES]
    counted = distinct_rows(inbox[_COUNTED], "digest")
    is_due = is_among(articles["digest"].filter(articles["is_due"]), counted["digest"])
    counted = filtered(counted, pa.array(is_due))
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
    return send_vectors(inbox.part, VECTORS.batch(columns_of(articles) | vectors | no_neighbours))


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
        yield from send_vectors(inbox.part, VECTORS.batch(columns_of(vectors) | added))
