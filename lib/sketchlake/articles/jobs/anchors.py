"""The anchors that several texts share. Furniture and excerpts are both found from these, and most texts have none."""

import functools

import numpy as np
import pyarrow as pa

from sketchlake.arrays.keys import dense_ids, distinct_rows, numbers, owners
from sketchlake.articles.comparison import Comparison, anchors_of
from sketchlake.articles.jobs.signing import CURRENT
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages

SHARED = Channel("shared anchors", key=pa.int64(), anchor=pa.int64(), holders=pa.int32())  # by key
_ENTRIES = Channel("anchors", anchor=pa.int64(), key=pa.int64())

LEAST_STORIES = 5  # that have a passage, for it to be furniture
_BATCH_TEXTS = 1 << 14


def distinct_texts(signatures: pa.RecordBatch, key: str) -> pa.RecordBatch:
    """The row with the least digest for each value of the key, so that the order of the rows does not matter."""
    ids, firsts = dense_ids(signatures[key])
    if len(firsts) == len(signatures):
        return signatures
    digests = numbers(signatures["digest"])
    least = digests[firsts]
    np.minimum.at(least, ids, digests)
    return signatures.filter(digests == least[ids])


def shared_anchors(current: Messages, key: str, comparison: Comparison, parts: int) -> Messages:
    """SHARED, kept, without the furniture. CURRENT must have been sent by the key."""

    def send(inbox: Inbox) -> Outbox:
        texts = distinct_texts(inbox[CURRENT].select([key, "digest", "anchors"]), key)
        for start in range(0, len(texts), _BATCH_TEXTS):
            batch = texts[start : start + _BATCH_TEXTS]
            offsets, anchors = anchors_of(batch)
            entries = _ENTRIES.batch({"anchor": anchors, "key": numbers(batch[key])[owners(offsets)]})
            if len(comparison.furniture):
                entries = entries.filter(~comparison.is_furniture(anchors))
            yield from _ENTRIES.by("anchor", parts, entries)

    return current[CURRENT].gather(parts, send).gather(parts, functools.partial(_count_holders, parts)).keep()


def _count_holders(parts: int, inbox: Inbox) -> Outbox:
    entries = inbox[_ENTRIES]
    ids, firsts = dense_ids(entries["anchor"])
    is_repeated = np.zeros(len(firsts), bool)
    is_later = np.ones(len(ids), bool)
    is_later[firsts] = False
    is_repeated[ids[is_later]] = True
    entries = distinct_rows(entries.filter(is_repeated[ids]), "anchor", "key")
    ids = dense_ids(entries["anchor"])[0]
    holders = np.bincount(ids).astype(np.int32)[ids]
    yield from count(frequent=(holders >= LEAST_STORIES).sum())
    yield from SHARED.by("key", parts, SHARED.batch(columns_of(entries) | {"holders": holders}).filter(holders > 1))
