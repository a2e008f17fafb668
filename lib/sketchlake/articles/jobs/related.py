"""Related articles, by two top-k joins: neighbours by their words, and then articles that share neighbours.

The second puts more articles of one subject in a list than TF-IDF cosine alone does. See docs/articles.md.
"""

import functools

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, lists, numbers, owners, unlist
from sketchlake.arrays.processor import compiled
from sketchlake.articles.comparison import Comparison
from sketchlake.articles.jobs.groups import PLACED
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.articles.tables import RELATED_ARTICLES
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.top_k import ROWS, TopK

LISTS = Channel.of("lists of articles", RELATED_ARTICLES.schema)
_TERMS = Channel("terms", key=pa.int64(), terms=pa.large_list(pa.int64()), counts=pa.large_list(pa.uint8()))
_FREQUENCIES = Channel("frequencies", term=pa.int64(), articles=pa.int64(), part=pa.int32())
_ENTRIES = Channel("weighted", feature=pa.int64(), row=pa.int64(), weight=pa.int16())
_RANKED = Channel("ranked", key=pa.int64(), **{name: LISTS.columns[name] for name in ("related", "scores")})

_UNIT = 1 << 14  # the length of a vector, whose weights are integers
_NEIGHBOURS = 20
# An article is matched on its rarest terms, until they occur in so many articles together. That keeps the time linear,
# and a corpus that is small enough for the second figure in all is matched on every term.
_WORK_PER_ARTICLE, _WORK_IN_ALL = 50_000, 10**10
_LONGEST_LIST = 20_000


def related_lists(corpus: StoredTexts, placed: Messages, length: int) -> Messages:
    """LISTS, one for each article. Identical articles share the list of the first."""
    parts = corpus.parts
    firsts = placed.map(PLACED, lambda rows: FILTER_KEYS.to(0, {"key": rows["first"]}))
    read = corpus.read(functools.partial(_send_terms, corpus.comparison, parts), BloomFilter.of(firsts))
    described = (read + placed).gather(parts, functools.partial(_count_terms, parts)).keep()
    frequencies = described[_FREQUENCIES].gather(parts, functools.partial(_total_frequencies, parts))
    weigh = functools.partial(_weigh_terms, described.totals()["texts"], parts)
    entries = (described[_TERMS] + frequencies).gather(parts, weigh)
    by_words = TopK(max(length, _NEIGHBOURS), parts, is_jaccard=False, longest_list=_LONGEST_LIST)
    entries = by_words.run(_lists_of(by_words, entries), described, functools.partial(_weigh_neighbours, parts))
    by_neighbours = TopK(length, parts, is_jaccard=False, longest_list=_WORK_PER_ARTICLE // by_words.k)
    ranked = by_neighbours.run(_lists_of(by_neighbours, entries), described, functools.partial(_as_lists, parts))
    return (ranked + placed).gather(parts, _for_every_article).keep()


def _lists_of(top: TopK, entries: Messages) -> Messages:
    def send(inbox: Inbox) -> Outbox:
        return top.send_lists(*(column.to_numpy() for column in inbox[_ENTRIES].columns))

    return entries.gather(top.parts, send).keep()


def _send_terms(comparison: Comparison, parts: int, articles: pa.RecordBatch) -> Outbox:
    for rows, (offsets, hashes, counts) in comparison.terms(articles["text"]):
        columns = {"terms": lists(offsets, hashes), "counts": lists(offsets, np.minimum(counts, 255).astype(np.uint8))}
        yield from _TERMS.by("key", parts, columns | {"key": articles["digest"].take(rows)})


def _count_terms(parts: int, inbox: Inbox) -> Outbox:
    placed, described = inbox[PLACED], distinct_rows(inbox[_TERMS], "key")
    placed = placed.filter(placed["is_first"])
    described = described.filter(find(placed["first"], described["key"]) >= 0)
    rows = {"key": placed["first"], "name": placed["id"], "group": placed["group"]}
    yield from ROWS.to(inbox.part, rows | {"size": np.full(len(placed), _UNIT**2)})
    yield from _TERMS.to(inbox.part, described)
    yield from count(texts=len(described))
    hashes = numbers(described["terms"].flatten())
    ids, firsts = dense_ids(hashes)
    own = {"term": hashes[firsts], "articles": np.bincount(ids), "part": np.full(len(firsts), inbox.part, np.int32)}
    yield from _FREQUENCIES.by("term", parts, own)


def _total_frequencies(parts: int, inbox: Inbox) -> Outbox:
    """Back to the parts that have the term, unless only one article has it."""
    rows = inbox[_FREQUENCIES]
    ids = dense_ids(rows["term"])[0]
    totals = np.bincount(ids, numbers(rows["articles"])).astype(np.int64)[ids]
    rows = rows.set_column(1, "articles", pa.array(totals)).filter(totals > 1)
    return _FREQUENCIES.split(numbers(rows["part"]), parts, rows)


def _weigh_terms(texts: int, parts: int, inbox: Inbox) -> Outbox:
    known, described = inbox[_FREQUENCIES], inbox[_TERMS]
    frequencies = np.append(numbers(known["articles"]), 0)  # for the terms that are not found
    rarities = np.where(frequencies > 0, 1 + np.log((texts + 1) / (frequencies + 1)), 0)
    offsets, hashes = unlist(described["terms"])
    budget = max(_WORK_PER_ARTICLE, _WORK_IN_ALL // max(texts, 1))
    counts = unlist(described["counts"], np.uint8)[1]
    weights = _term_weights(offsets, find(known["term"], hashes), counts, frequencies, rarities, budget)
    used = np.flatnonzero(weights)
    rows = numbers(described["key"])[owners(offsets)[used]]
    return _ENTRIES.by("feature", parts, {"feature": hashes[used], "row": rows, "weight": weights[used]})


@compiled
def _term_weights(offsets: Array, ids: Array, counts: Array, frequencies: Array, rarities: Array, budget: int) -> Array:
    """TF-IDF of unit length, where a term's count saturates quickly. Zero for a term that is not matched on."""
    weights = np.zeros(len(ids), np.int16)
    for row in range(len(offsets) - 1):
        own = slice(offsets[row], offsets[row + 1])
        exact, spread = rarities[ids[own]] * counts[own] / (counts[own] + 0.5), frequencies[ids[own]]
        length, commonest = np.sqrt((exact**2).sum()), spread.max() if len(spread) else 0
        if spread.sum() > budget:
            ordered = np.sort(spread[spread > 0])
            commonest = ordered[max(0, int(np.searchsorted(np.cumsum(ordered), budget)) - 1)]
        for i in range(len(exact)):
            if 0 < spread[i] <= commonest:
                weights[offsets[row] + i] = max(1, int(exact[i] / length * _UNIT))
    return weights


def _weigh_neighbours(parts: int, best: pa.RecordBatch) -> Outbox:
    """An article's features are now groups: half of its vector is its own, and half its neighbours'."""
    ids, firsts = dense_ids(best["key"])
    scores = best["score"].to_numpy()
    weights = np.concatenate([np.ones(len(firsts)), scores / np.sqrt(np.bincount(ids, scores**2))[ids]])
    entries = {
        "feature": np.concatenate([numbers(best["group"])[firsts], numbers(best["other_group"])]),
        "row": np.concatenate([numbers(best["key"])[firsts], numbers(best["key"])]),
        "weight": np.maximum(1, weights * _UNIT / np.sqrt(2)).astype(np.int16),
    }
    return _ENTRIES.by("feature", parts, entries)


def _as_lists(parts: int, best: pa.RecordBatch) -> Outbox:
    ids, firsts = dense_ids(best["key"])
    offsets = offsets_of(np.bincount(ids)).astype(np.int32)
    related, scores = (pa.ListArray.from_arrays(offsets, best[name]) for name in ("other", "score"))
    return _RANKED.by("key", parts, {"key": best["key"].take(firsts), "related": related, "scores": scores})


def _for_every_article(inbox: Inbox) -> Outbox:
    placed, ranked = inbox[PLACED].sort_by("id"), inbox[_RANKED]
    places = find(ranked["key"], placed["first"]) + 1
    ranked = pa.concat_batches([_RANKED.batch({"key": [0], "related": [[]], "scores": [[]]}), ranked]).take(places)
    return LISTS.to(inbox.part, {"id": placed["id"], "related": ranked["related"], "scores": ranked["scores"]})
