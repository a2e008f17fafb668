"""Finds furniture: the passages that occur next to many different stories, such as a site's menus and its footer.

An agency's story that 5,000 newspapers print is as frequent as a footer, but it has almost no other text next to it.
So this module counts stories, and not articles. The story of an article is its rarest long passage. If n articles have
that passage, each of them counts as 1/n of a story.

1. An anchor is a suspect if the articles that have it count as 5 stories or more.
2. A suspect is furniture if most of those articles have a story of their own. That is a long passage that is at least
   5 stories rarer than the suspect.
3. Only one phrase in twelve is an anchor, so anchors do not show where a passage starts and ends. For each anchor of
   furniture, a few articles are read, which are called its witnesses. The phrases near the anchor that occur with
   three stories are the furniture.
"""

import functools

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, is_among, numbers, owners, scramble, unique, unlist
from sketchlake.articles.comparison import Comparison, anchors_of
from sketchlake.articles.jobs.anchors import LEAST_STORIES, SHARED
from sketchlake.articles.jobs.signing import CURRENT
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.sketches.estimate import contains
from sketchlake.text import passages

_LONG_PASSAGE = 4  # anchors in a row, which is about 40 tokens
_STORY = 1 << 24  # the weight of a whole story. Weights are integers, so that no sum depends on its order.
_STORIES_READ = 8  # for each anchor of furniture
_LEAST_STORIES_READ = 3
MOST_PHRASES = 4_000_000  # every task holds them, so past this many only the commonest are furniture

# A text's weight is that of one story, divided by the number of texts that have the same story.
# The carriers are the texts that have frequent anchors.
_CARRIERS = Channel("carriers", key=pa.int64(), digest=pa.int64(), anchors=pa.binary(), weight=pa.int64())
_WEIGHED = Channel("weighed", anchor=pa.int64(), key=pa.int64(), weight=pa.int64())
_SUSPECTS = Channel("suspects", anchor=pa.int64(), key=pa.int64(), stories=pa.int64())
_VOTES = Channel("votes", anchor=pa.int64(), digest=pa.int64(), weight=pa.int64(), has_story=pa.bool_())
_WITNESSES = Channel("witnesses", **_VOTES.columns)
_PHRASES_READ = Channel("phrases read", digest=pa.int64(), phrases=pa.large_list(pa.int64()))
_PHRASES = Channel("phrases", phrase=pa.int64(), weight=pa.int64())
_IN_PASSAGES = Channel("in passages", place=pa.int64())  # among the frequent phrases


def find_furniture(texts: StoredTexts, current: Messages, shared: Messages) -> Array:
    """Returns the phrases of the furniture, sorted. `shared` must be by `whole_key`."""
    parts = texts.parts
    if not shared.totals()["frequent"]:
        return np.empty(0, np.int64)
    weighed = (current[CURRENT] + shared[SHARED]).gather(parts, functools.partial(_weigh, parts)).keep()
    suspects = weighed[_WEIGHED].gather(parts, functools.partial(_find_suspects, parts))
    votes = (weighed[_CARRIERS] + suspects).gather(parts, functools.partial(_vote, parts))
    witnesses = votes.gather(parts, functools.partial(_choose_witnesses, parts)).keep()
    if not witnesses.totals()["witnesses"]:
        return np.empty(0, np.int64)
    read = texts.read(functools.partial(_send_phrases, texts.comparison, parts), BloomFilter.of(witnesses))
    nearby = (read + witnesses[_WITNESSES]).gather(parts, functools.partial(_send_nearby, parts)).keep()
    found = nearby[_PHRASES].gather(parts, _choose_phrases).stream(_PHRASES).gather(1, _commonest)
    frequent = np.sort(numbers(found.collect(_PHRASES)[0]["phrase"]))
    marked = nearby.map(_PHRASES_READ, functools.partial(_in_passages, frequent), 1 << 12)
    chosen = (
        marked.stream(_IN_PASSAGES).gather(1, functools.partial(_any_marked, len(frequent))).collect(_IN_PASSAGES)[0]
    )
    return frequent[numbers(chosen["place"])]


def _places(rows: pa.RecordBatch, owner: str, keys: Array, anchors: Array) -> Array:
    """For each anchor of a text, the row that has both, or -1."""
    return find(scramble(numbers(rows[owner])) + numbers(rows["anchor"]), scramble(keys) + anchors)


def _totals(keys: pa.Array, weights: Array) -> Array:
    """For each row, the sum over the rows with its key."""
    ids = dense_ids(keys)[0]
    return np.bincount(ids, weights)[ids]


def _distinct_texts(articles: pa.RecordBatch) -> pa.RecordBatch:
    """One article for each text. It is the one with the least digest, so that the order of rows does not matter."""
    return distinct_rows(articles.sort_by("digest"), "key")


def _weigh(parts: int, inbox: Inbox) -> Outbox:
    shared = inbox[SHARED]
    texts = inbox[CURRENT].select(["whole_key", "digest", "anchors"]).rename_columns({"whole_key": "key"})
    is_frequent = numbers(shared["holders"]) >= LEAST_STORIES
    texts = _distinct_texts(texts.filter(is_among(numbers(shared["key"])[is_frequent], texts["key"])))
    if not len(texts):
        return
    offsets, anchors = anchors_of(texts)
    rows = owners(offsets)
    keys = numbers(texts["key"])[rows]
    holders = np.append(numbers(shared["holders"]), 1)[_places(shared, "key", keys, anchors)]
    weights = -(-_STORY // _of_rarest_passage(offsets, holders))
    is_sent = passages.in_runs(holders >= LEAST_STORIES, offsets, 2)  # A single anchor is only a common phrase.
    weighed = _WEIGHED.batch({"anchor": anchors, "key": keys, "weight": weights[rows]}).filter(is_sent)
    yield from _WEIGHED.by("anchor", parts, distinct_rows(weighed, "key", "anchor"))
    carriers = _CARRIERS.batch(columns_of(texts) | {"weight": weights})
    yield from _CARRIERS.to(inbox.part, carriers.filter(np.diff(offsets_of(is_sent)[offsets]) > 0))


def _of_rarest_passage(offsets: Array, counts: Array) -> Array:
    """For each text, the count of its rarest long passage. A short text is one passage.

    The count of a passage is the highest count among its anchors.
    """
    rows = owners(offsets)
    windows = sliding_window_view(np.append(counts, np.zeros(_LONG_PASSAGE - 1, np.int64)), _LONG_PASSAGE).max(axis=1)
    is_whole = np.arange(len(counts)) + _LONG_PASSAGE <= offsets[1:][rows]
    most = np.maximum.reduceat(counts, offsets[:-1])
    return np.minimum.reduceat(np.where(is_whole, windows, most[rows]), offsets[:-1])


def _find_suspects(parts: int, inbox: Inbox) -> Outbox:
    rows = inbox[_WEIGHED]
    stories = _totals(rows["anchor"], numbers(rows["weight"])).astype(np.int64) // _STORY
    suspects = _SUSPECTS.batch(columns_of(rows) | {"stories": stories})
    return _SUSPECTS.by("key", parts, suspects.filter(stories >= LEAST_STORIES))


def _vote(parts: int, inbox: Inbox) -> Outbox:
    texts = inbox[_CARRIERS]
    suspects = inbox[_SUSPECTS]
    if not len(suspects):
        return
    offsets, anchors = anchors_of(texts)
    rows = owners(offsets)
    stories = np.append(numbers(suspects["stories"]), 0)[_places(suspects, "key", numbers(texts["key"])[rows], anchors)]
    # Edits make some copies of a story look like other stories, so its counts differ a little along the text.
    needed = _of_rarest_passage(offsets, stories) * 11 // 10 + LEAST_STORIES
    votes = {name: numbers(texts[name])[rows] for name in ("digest", "weight")}
    cast = _VOTES.batch(votes | {"anchor": anchors, "has_story": stories >= needed[rows]}).filter(stories > 0)
    yield from _VOTES.by("anchor", parts, distinct_rows(cast, "digest", "anchor"))


def _choose_witnesses(parts: int, inbox: Inbox) -> Outbox:
    """For each anchor of furniture, the texts with the rarest stories, until they make enough stories."""
    votes = inbox[_VOTES]
    is_furniture = _totals(votes["anchor"], 2 * numbers(votes["has_story"]) - 1) > 0
    votes = votes.filter(is_furniture)
    votes = votes.take(np.lexsort((numbers(votes["digest"]), -numbers(votes["weight"]), numbers(votes["anchor"]))))
    ids, firsts = dense_ids(votes["anchor"])
    before = offsets_of(numbers(votes["weight"]))[:-1]
    witnesses = votes.filter(before - before[firsts][ids] < _STORIES_READ * _STORY)
    yield from count(witnesses=len(witnesses))
    yield from FILTER_KEYS.to(0, {"key": witnesses["digest"].unique()})
    yield from _WITNESSES.by("digest", parts, witnesses)


def _send_phrases(comparison: Comparison, parts: int, articles: pa.RecordBatch) -> Outbox:
    tokens = comparison.whole_tokens(articles["text"])
    phrases = pa.LargeListArray.from_arrays(tokens.offsets, passages.phrases(tokens))
    return _PHRASES_READ.by("digest", parts, {"digest": articles["digest"], "phrases": phrases})


def _send_nearby(parts: int, inbox: Inbox) -> Outbox:
    """The phrases within a window of an anchor of furniture, each with the weight of its text."""
    witnesses = inbox[_WITNESSES]
    texts = distinct_rows(inbox[_PHRASES_READ], "digest")
    texts = texts.filter(is_among(witnesses["digest"], texts["digest"]))
    yield from _PHRASES_READ.to(inbox.part, texts)
    phrases = numbers(texts["phrases"].flatten())
    digests = np.repeat(numbers(texts["digest"]), numbers(texts["phrases"].value_lengths()))
    places = _places(witnesses, "digest", digests, phrases)
    anchors = np.flatnonzero(places >= 0)
    weights = np.zeros(len(phrases), np.int64)
    for step in range(-passages.WINDOW, passages.WINDOW + 1):
        near = np.clip(anchors + step, 0, len(phrases) - 1)
        is_same_text = digests[near] == digests[anchors]
        weights[near[is_same_text]] = numbers(witnesses["weight"])[places[anchors[is_same_text]]]
    rows = pa.record_batch({"digest": digests, "phrase": phrases, "weight": weights})
    rows = rows.filter((weights > 0) & (phrases != 0))
    yield from _PHRASES.by("phrase", parts, distinct_rows(rows, "digest", "phrase"))


def _choose_phrases(inbox: Inbox) -> Outbox:
    rows = inbox[_PHRASES]
    ids, firsts = dense_ids(rows["phrase"])
    weights = np.bincount(ids, numbers(rows["weight"])).astype(np.int64)
    summed = _PHRASES.batch({"phrase": rows["phrase"].take(firsts), "weight": weights})
    return _PHRASES.to(0, summed.filter(weights >= _LEAST_STORIES_READ * _STORY))


def _commonest(inbox: Inbox) -> Outbox:
    best = _PHRASES.whole([])
    for batch in inbox.stream(_PHRASES, MOST_PHRASES):
        best = pa.concat_batches([best, batch])
        if len(best) > MOST_PHRASES:
            best = best.sort_by([("weight", "descending"), ("phrase", "ascending")])[:MOST_PHRASES]
    return _PHRASES.to(0, best)


def _in_passages(frequent: Array, texts: pa.RecordBatch) -> Outbox:
    """Keeps the frequent phrases that are part of a whole passage. A common saying is frequent too, but short."""
    offsets, phrases = unlist(texts["phrases"])
    in_passage = passages.in_runs(contains([frequent], phrases), offsets, passages.WINDOW)
    return _IN_PASSAGES.to(0, {"place": frequent.searchsorted(unique(phrases[in_passage]))})


def _any_marked(phrases: int, inbox: Inbox) -> Outbox:
    is_marked = np.zeros(phrases, bool)
    for batch in inbox.stream(_IN_PASSAGES):
        is_marked[numbers(batch["place"])] = True
    return _IN_PASSAGES.to(0, {"place": np.flatnonzero(is_marked)})
