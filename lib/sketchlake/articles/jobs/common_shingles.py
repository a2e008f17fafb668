"""Finds the shingles that `max_share` leaves out, because too many articles have them."""

import functools

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, distinct_rows, lists, numbers
from sketchlake.articles.comparison import Comparison
from sketchlake.articles.jobs.reading import Corpus
from sketchlake.articles.jobs.texts import in_pieces
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.sources.source import Batch

_SHINGLES = Channel("shingles", text=pa.int64(), hashes=pa.large_list(pa.int64()))
_FREQUENCIES = Channel("frequencies", shingle=pa.int64(), texts=pa.int64())


def common_shingles(corpus: Corpus, comparison: Comparison, share: float) -> Array:
    """The shingles that are in more than this share of the distinct sets, and in at least two sets.

    The driver can hold them, because there are at most as many as the mean size of a set divided by the share.
    """
    parts = 8 * corpus.parts

    def send(_: Batch, articles: pa.RecordBatch) -> Outbox:
        for texts in in_pieces(articles["text"]):
            offsets, hashes, keys = comparison.sets(comparison.whole_tokens(texts))
            sets = _SHINGLES.batch({"text": keys, "hashes": lists(offsets, hashes)}).filter(np.diff(offsets) > 0)
            yield from _SHINGLES.by("text", parts, distinct_rows(sets, "text"))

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
