"""Turns pairs of shingle sets into pairs of articles.

The join sees each distinct set once, under its key. Here each key is replaced by the ids of the articles that have the
set: first on one side of the pair, and then on the other.
"""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, find, is_among, numbers, positions
from sketchlake.articles.jobs.signing import MEMBERS
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.articles.tables import ARTICLE_PAIRS
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.buckets import WANTED
from sketchlake.similarity.compare import as_tokens
from sketchlake.similarity.components import send_edges
from sketchlake.similarity.threshold import Layout
from sketchlake.sketches.estimate import FULL_THETA

# If more articles than this are identical, only the first of them is paired with other articles.
MOST_COPIES_PAIRED = 100
_BATCH_PAIRS = 1 << 20

LAYOUT = Layout.carrying(("jaccard", "is_known"))
PAIRS = Channel.of("article pairs", ARTICLE_PAIRS.schema)
LINKS = Channel("links", a=pa.int64(), b=pa.int64())  # the pairs of sets, by `b`
_HALF_NAMED = Channel("half named", **LAYOUT.pairs.columns, id=pa.string(), is_first=pa.bool_())


def fetch_sets(texts: StoredTexts, members: Messages, wanted: Messages) -> Messages:
    """Makes the sets of the WANTED keys again from their stored texts, and sends them by key."""
    comparison = texts.comparison
    parts = texts.parts

    def choose(inbox: Inbox) -> Outbox:
        rows = inbox[MEMBERS]
        is_wanted = (numbers(rows["place"]) == 0) & is_among(inbox[WANTED]["key"], rows["key"])
        return FILTER_KEYS.to(0, {"key": numbers(rows["digest"])[is_wanted]})

    def send(articles: pa.RecordBatch) -> Outbox:
        sets = comparison.sets(comparison.tokens(articles["text"]))
        columns = {"tokens": as_tokens(sets.offsets, sets.hashes), "bound": np.full(len(articles), FULL_THETA)}
        return LAYOUT.sets.by("key", parts, columns | comparison.signature(sets))

    return texts.read(send, BloomFilter.of((members[MEMBERS] + wanted).gather(parts, choose)))


def send_stored_pairs(parts: int, rows: pa.RecordBatch) -> Outbox:
    rows = rows.drop_null().rename_columns({"set_1": "key_a", "set_2": "key_b"})
    return LAYOUT.pairs.by("key_a", parts, columns_of(rows) | {"is_known": np.ones(len(rows), bool)})


class Members:
    """A part's articles, by set."""

    def __init__(self, inbox: Inbox) -> None:
        rows = inbox[MEMBERS]
        rows = rows.filter(~as_mask(rows["is_empty"]))
        sets, firsts = dense_ids(rows["key"])
        self.keys = numbers(rows["key"])[firsts]
        self.copies = numbers(rows["copies"])[firsts]
        self.fresh = as_mask(rows["fresh"])[firsts]
        self.starts = offsets_of(self.copies)[:-1]
        order = np.empty(len(rows), np.int64)
        order[self.starts[sets] + numbers(rows["place"])] = np.arange(len(rows))
        self.ids = rows["id"].take(order)

    def name(self, pairs: pa.RecordBatch, key: str) -> Iterator[tuple[pa.RecordBatch, pa.Array, Array]]:
        """Repeats each pair for every article that has the set in the column `key`.

        It yields the pairs, the ids of the articles, and whether each article is the first of its set. It drops a
        stored pair if the set no longer exists, or if this run has joined the set again.
        """
        sets = find(self.keys, pairs[key])
        is_stale = sets < 0
        is_stale[~is_stale] = as_mask(pairs["is_known"])[~is_stale] & self.fresh[sets[~is_stale]]
        rows = np.flatnonzero(~is_stale)
        sets = sets[~is_stale]
        for chosen, places in repeated(np.where(self.copies[sets] > MOST_COPIES_PAIRED, 1, self.copies[sets])):
            yield pairs.take(rows[chosen]), self.ids.take(self.starts[sets[chosen]] + places), places == 0

    def identical_pairs(self) -> Iterator[pa.RecordBatch]:
        places = positions(self.copies)
        partners = np.where(np.repeat(self.copies > MOST_COPIES_PAIRED, self.copies), places > 0, places)
        for later, earlier in repeated(partners):
            ids = {"id_a": self.ids.take(later - places[later] + earlier), "id_b": self.ids.take(later)}
            no_sets = dict.fromkeys(("set_1", "set_2"), pa.nulls(len(later), pa.int64()))
            yield PAIRS.batch(ids | no_sets | {"jaccard": np.ones(len(later))})


def repeated(times: Array) -> Iterator[tuple[Array, Array]]:
    """Repeats each index i `times[i]` times, and numbers the repeats from zero. The batches have a bounded size."""
    starts = np.unique(np.cumsum(times) // _BATCH_PAIRS, return_index=True)[1]
    for indices in np.split(np.arange(len(times)), starts[1:]):
        yield np.repeat(indices, times[indices]), positions(times[indices])


def article_pairs(members: Messages, set_pairs: Messages, parts: int) -> Messages:
    """Returns PAIRS, kept, with the LINKS and the graph's edges between their sets."""
    half = members[MEMBERS].gather(parts, functools.partial(_name_first, parts), set_pairs.stream(LAYOUT.pairs))
    return members[MEMBERS].gather(parts, functools.partial(_name_second, parts), half.stream(_HALF_NAMED)).keep()


def _name_first(parts: int, inbox: Inbox) -> Outbox:
    members = Members(inbox)
    for batch in inbox.stream(LAYOUT.pairs):
        for pairs, ids, is_first in members.name(batch, "key_a"):
            yield from _HALF_NAMED.by("key_b", parts, columns_of(pairs) | {"id": ids, "is_first": is_first})


def _name_second(parts: int, inbox: Inbox) -> Outbox:
    members = Members(inbox)
    for pairs in members.identical_pairs():
        yield from PAIRS.to(inbox.part, pairs)
    for batch in inbox.stream(_HALF_NAMED):
        for pairs, ids, is_first in members.name(batch, "key_b"):
            stands_for_sets = is_first & as_mask(pairs["is_first"])
            a = numbers(pairs["key_a"])
            b = numbers(pairs["key_b"])
            is_swapped = pc.greater(pairs["id"], ids)
            columns = {
                "id_a": pc.if_else(is_swapped, ids, pairs["id"]),
                "id_b": pc.if_else(is_swapped, pairs["id"], ids),
                "jaccard": pairs["jaccard"],
                "set_1": pa.array(np.minimum(a, b), mask=~stands_for_sets),
                "set_2": pa.array(np.maximum(a, b), mask=~stands_for_sets),
            }
            yield from PAIRS.to(inbox.part, columns)
            yield from LINKS.to(inbox.part, {"a": a[stands_for_sets], "b": b[stands_for_sets]})
            yield from send_edges(a[stands_for_sets], b[stands_for_sets], parts)
