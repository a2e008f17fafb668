"""Ranks related articles by the cosine of the user's own embeddings. Each article is compared with every group."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, items_of
from sketchlake.arrays.keys import distinct_rows, find, hash_texts, numbers, positions
from sketchlake.articles.jobs.by_words import ARTICLES
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages, Shared
from sketchlake.errors import UserError
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter

_READ = Channel("embeddings", digest=pa.int64(), embedding=pa.binary())
_ASKERS = Channel("askers", key=pa.int64(), name=pa.string(), group=pa.int64(), embedding=pa.binary())
_GROUPS = Channel("embeddings of groups", **_ASKERS.columns)  # one article of each group; every task reads them all

_BLOCK_ASKERS = 512
_BLOCK_GROUPS = 8192


def best(texts: StoredTexts, articles: Messages, length: int, finish: Callable[[pa.RecordBatch], Outbox]) -> Messages:
    parts = texts.parts

    def send(rows: pa.RecordBatch) -> Outbox:
        return _READ.by(hash_texts(rows["id"]), parts, rows)

    digests = articles.map(ARTICLES, lambda rows: FILTER_KEYS.to(0, {"key": rows["digest"]}))
    read = texts.read(send, BloomFilter.of(digests), ["id", "embedding"])
    dealt = (read + articles[ARTICLES]).gather(parts, _deal).keep()
    return dealt[_ASKERS].gather(parts, functools.partial(_rank, length, finish), Shared(dealt[_GROUPS], _GROUPS))


def _deal(inbox: Inbox) -> Outbox:
    articles = inbox[ARTICLES]
    read = distinct_rows(inbox[_READ], "digest")
    articles = articles.append_column("embedding", read["embedding"].take(find(read["digest"], articles["digest"])))
    articles = articles.filter(np.diff(items_of(articles["embedding"], np.float32)[0]) > 0)
    yield from _ASKERS.to(inbox.part, articles.filter(articles["asks"]))
    groups = articles.filter(numbers(articles["key"]) == numbers(articles["group"]))
    yield from _GROUPS.to(0, groups)


def _matrix(rows: pa.RecordBatch, width: int | None = None) -> Array:
    offsets, values = items_of(rows["embedding"], np.float32)
    sizes = np.diff(offsets)
    width = width or int(sizes[0])
    if len(odd := np.flatnonzero(sizes != width)):
        raise UserError(
            f"articles.embedding: the article {rows['name'][odd[0]].as_py()!r} has {sizes[odd[0]]} numbers, and "
            f"another has {width}. Make all the embeddings with one model."
        )
    return values.reshape(-1, width)


def _rank(length: int, finish: Callable[[pa.RecordBatch], Outbox], inbox: Inbox) -> Outbox:
    askers = inbox[_ASKERS]
    if not len(askers):
        return
    vectors = _matrix(askers)
    own_groups = numbers(askers["group"])
    scores = np.zeros((len(askers), length), np.float32)
    others = np.zeros((len(askers), length), np.int64)
    names = [pa.array([], pa.string())]
    for groups in inbox.stream(_GROUPS, _BLOCK_GROUPS):
        matrix = _matrix(groups, vectors.shape[1]).T
        own_columns = find(groups["group"], own_groups)
        seen = sum(map(len, names))
        for start in range(0, len(askers), _BLOCK_ASKERS):
            block = slice(start, start + _BLOCK_ASKERS)
            cosines = vectors[block] @ matrix
            rows = np.flatnonzero(own_columns[block] >= 0)
            cosines[rows, own_columns[block][rows]] = 0
            _merge(scores[block], others[block], cosines, seen)
        names.append(groups["name"])
    is_filled = scores > 0
    lengths = is_filled.sum(axis=1)
    found = {"other": pa.concat_arrays(names).take(others[is_filled]), "rank": positions(lengths) + 1}
    found["score"] = np.minimum(1, scores[is_filled].astype(np.float64).round(6))
    own = askers.drop_columns("embedding").take(np.repeat(np.arange(len(askers)), lengths))
    yield from finish(pa.record_batch(columns_of(own) | found))


def _merge(scores: Array, others: Array, cosines: Array, first_number: int) -> None:
    """Adds to each sorted list the cosines that are above its last entry. Few are, after the first block."""
    askers, length = scores.shape
    least = scores[:, -1]
    if not first_number and cosines.shape[1] > length:
        least = np.maximum(least, np.partition(cosines, -length, axis=1)[:, -length])
    rows, columns = np.nonzero(cosines >= np.maximum(least, np.finfo(np.float32).tiny)[:, None])
    owners = np.concatenate([np.repeat(np.arange(askers), length), rows])
    merged = np.concatenate([scores.ravel(), cosines[rows, columns]])
    order = np.lexsort((-merged, owners))
    order = order[positions(np.bincount(owners)) < length]
    others[:] = np.concatenate([others.ravel(), first_number + columns])[order].reshape(askers, length)
    scores[:] = merged[order].reshape(askers, length)
