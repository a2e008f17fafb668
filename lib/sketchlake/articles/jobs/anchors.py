"""Finds the anchors that several texts share. The searches for furniture and for excerpts both start from them."""

import functools

import numpy as np
import pyarrow as pa

from sketchlake.arrays.keys import dense_ids, distinct_rows, numbers
from sketchlake.articles.comparison import Comparison, anchors_of
from sketchlake.articles.jobs.signing import CURRENT
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import BloomFilter, with_repeated_key

SHARED = Channel("shared anchors", key=pa.int64(), anchor=pa.int64(), holders=pa.int32())  # `holders` counts texts
_ENTRIES = Channel("anchors", anchor=pa.int64(), key=pa.int64())

LEAST_STORIES = 5  # A passage can be furniture only if so many stories have it.
_BATCH_TEXTS = 1 << 14


def shared_anchors(current: Messages, total: int, key: str, comparison: Comparison, parts: int) -> Messages:
    """Returns SHARED, kept, without the furniture. Articles with the same value in the column `key` count once.

    `total` is the number of anchors in all the articles.
    """
    repeated = BloomFilter.of_repeated(current, CURRENT, lambda articles: anchors_of(articles)[1], total)

    def send(articles: pa.RecordBatch) -> Outbox:
        offsets, anchors = anchors_of(articles)
        entries = _ENTRIES.batch({"anchor": anchors, "key": np.repeat(numbers(articles[key]), np.diff(offsets))})
        if repeated:
            entries = entries.take(np.flatnonzero(repeated.passes(anchors)))
        if len(comparison.furniture):
            entries = entries.filter(~comparison.is_furniture(numbers(entries["anchor"])))
        return _ENTRIES.by("anchor", parts, entries)

    return current.map(CURRENT, send, _BATCH_TEXTS).gather(parts, functools.partial(_count_holders, parts)).keep()


def _count_holders(parts: int, inbox: Inbox) -> Outbox:
    entries = distinct_rows(with_repeated_key(inbox, _ENTRIES, "anchor"), "anchor", "key")
    ids = dense_ids(entries["anchor"])[0]
    holders = np.bincount(ids).astype(np.int32)[ids]
    yield from count(frequent=(holders >= LEAST_STORIES).sum())
    yield from SHARED.by("key", parts, SHARED.batch(columns_of(entries) | {"holders": holders}).filter(holders > 1))
