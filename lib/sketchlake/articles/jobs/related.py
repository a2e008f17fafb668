"""Makes the related lists of the articles that are due, and adds new articles to the stored lists where they fit.

An article is due if it is new, has changed, or has moved to another group. A stored list is made again if it names an
article that is due or gone. Everything here goes by the hash of an article's id.
"""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, find, group, hash_texts, is_among, numbers, owners, positions, unique
from sketchlake.articles.jobs import by_embedding, by_words
from sketchlake.articles.jobs.by_words import ARTICLES, TERMS, VECTORS
from sketchlake.articles.jobs.groups import PLACED
from sketchlake.articles.jobs.previous_run import PreviousRun
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.articles.tables import ARTICLE_TERMS, ARTICLE_VECTORS, RELATED_ARTICLES
from sketchlake.engine.channels import COUNTS, Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.task_reading import read_files

LISTS = Channel.of("lists of articles", RELATED_ARTICLES.schema)
_STORED_LISTS = Channel(
    "stored lists", key=pa.int64(), related=LISTS.columns["related"], scores=LISTS.columns["scores"]
)
_MATCHES = Channel("matches", key=pa.int64(), other=pa.string(), score=pa.float64())
_OFFERS = Channel("offers", **_MATCHES.columns)
_OLD_GROUPS = Channel("old groups", key=pa.int64())
_FIRSTS = Channel("first articles", **ARTICLES.columns)

_OFFERS_A_PLACE = 5  # A new article is offered to the lists of so many articles for each place in its own list.


def related_lists(texts: StoredTexts, placed: Messages, previous: PreviousRun | None) -> Messages:
    """LISTS, one for each article, with the VECTORS and TERMS that the next run needs. Copies share one list."""
    engine = texts.engine
    parts = texts.parts
    settings = texts.comparison.settings

    def stored(contract: Contract, send: Callable[[pa.RecordBatch], Outbox]) -> Messages:
        return read_files(engine, previous[contract].files if previous else [], contract.schema.names, send)

    vectors = stored(ARTICLE_VECTORS, lambda rows: VECTORS.by(hash_texts(rows["id"]), parts, rows))
    compared = (placed[PLACED] + vectors).gather(parts, _compare_with_stored).keep()
    send_lists = functools.partial(_send_valid_lists, BloomFilter.of(compared), parts)
    articles = (compared[_FIRSTS] + stored(RELATED_ARTICLES, send_lists)).gather(parts, _choose_askers).keep()
    terms = stored(ARTICLE_TERMS, lambda rows: TERMS.by("term", parts, rows))
    described = by_words.describe(texts, articles, compared[VECTORS, COUNTS], terms)
    length = settings.related * (_OFFERS_A_PLACE if previous else 1)
    old_groups = BloomFilter.of(compared.map(_OLD_GROUPS, lambda rows: FILTER_KEYS.to(0, rows))) if previous else None
    send = functools.partial(_send_matches, settings.related, parts, old_groups)
    if settings.embedding:
        vectors = described
        matches = by_embedding.best(texts, articles, length, send)
    else:
        vectors = by_words.with_neighbours(articles, described, settings.related, parts)
        matches = by_words.best(articles, vectors, length, parts, send)
    merge = functools.partial(_for_every_article, settings.related)
    lists = (matches + placed[PLACED] + articles[_STORED_LISTS]).gather(parts, merge).keep()
    return lists + vectors[VECTORS] + described[TERMS] + articles[COUNTS]


def _compare_with_stored(inbox: Inbox) -> Outbox:
    """Sends the first article of each set, the stored vectors that are still valid, and the keys of the other ones."""
    firsts = inbox[PLACED]
    firsts = firsts.filter(firsts["is_first"])
    stored = inbox[VECTORS]
    stored_keys = hash_texts(stored["id"])
    places = find(firsts["first"], stored_keys)
    is_valid = places >= 0
    for name in ("digest", "group"):
        is_valid[is_valid] = numbers(firsts[name])[places[is_valid]] == numbers(stored[name])[is_valid]
    yield from by_words.send_vectors(inbox.part, stored.filter(is_valid))
    yield from FILTER_KEYS.to(0, {"key": stored_keys[~is_valid]})
    yield from _OLD_GROUPS.to(inbox.part, {"key": unique(numbers(stored["group"])[is_valid])})
    is_due = find(stored_keys[is_valid], firsts["first"]) < 0
    own = {"key": firsts["first"], "name": firsts["id"], "is_due": is_due, "asks": is_due}
    yield from _FIRSTS.to(inbox.part, columns_of(firsts) | own)


def _send_valid_lists(outdated: BloomFilter, parts: int, lists: pa.RecordBatch) -> Outbox:
    is_valid = np.ones(len(lists), bool)
    rows = owners(offsets_of(numbers(lists["related"].value_lengths())))
    is_valid[rows[outdated.passes(hash_texts(lists["related"].flatten()))]] = False
    lists = lists.filter(is_valid)
    return _STORED_LISTS.by("key", parts, columns_of(lists) | {"key": hash_texts(lists["id"])})


def _choose_askers(inbox: Inbox) -> Outbox:
    articles = inbox[_FIRSTS]
    lists = inbox[_STORED_LISTS]
    asks = as_mask(articles["is_due"]) | (find(lists["key"], articles["key"]) < 0)
    yield from ARTICLES.to(inbox.part, columns_of(articles) | {"asks": asks})
    yield from _STORED_LISTS.to(inbox.part, lists.filter(is_among(numbers(articles["key"])[~asks], lists["key"])))
    # The filter lets `describe` read only the texts that need a vector.
    yield from FILTER_KEYS.to(0, {"key": articles["digest"].filter(articles["is_due"])})
    yield from count(texts=len(articles), lists_made=asks.sum())


def _send_matches(length: int, parts: int, old_groups: BloomFilter | None, best: pa.RecordBatch) -> Outbox:
    yield from _MATCHES.by("key", parts, best.filter(numbers(best["rank"]) <= length))
    if old_groups:  # A score is symmetric, and no stored list has a new group yet. So a new group can be offered.
        is_offered = (numbers(best["key"]) == numbers(best["group"])) & ~old_groups.passes(best["group"])
        best = best.filter(is_offered)
        offers = {"key": hash_texts(best["other"]), "other": best["name"], "score": best["score"]}
        yield from _OFFERS.by("key", parts, offers)


def _for_every_article(length: int, inbox: Inbox) -> Outbox:
    stored = inbox[_STORED_LISTS]
    keys = np.repeat(numbers(stored["key"]), numbers(stored["related"].value_lengths()))
    kept = _MATCHES.batch({"key": keys, "other": stored["related"].flatten(), "score": stored["scores"].flatten()})
    offers = inbox[_OFFERS]
    offers = offers.filter(is_among(stored["key"], offers["key"]))
    matches = inbox[_MATCHES]
    if len(stored):
        updated = _in_order(pa.concat_batches([kept, offers]), is_among(offers["key"], keys), length)
        matches = pa.concat_batches([matches, updated])
    placed = inbox[PLACED].sort_by("id")
    ids, firsts = dense_ids(matches["key"])
    order, offsets = group(ids, len(firsts))
    offsets = np.append(0, offsets).astype(np.int32)  # the first list is empty
    places = find(numbers(matches["key"])[firsts], placed["first"]) + 1
    related, scores = (pa.ListArray.from_arrays(offsets, matches[name].take(order)) for name in ("other", "score"))
    return LISTS.to(inbox.part, {"id": placed["id"], "related": related.take(places), "scores": scores.take(places)})


def _in_order(matches: pa.RecordBatch, has_offer: Array, length: int) -> pa.RecordBatch:
    """The stored matches come first, and `has_offer` tells which of them are in a list that may change."""
    is_changing = np.append(has_offer, np.ones(len(matches) - len(has_offer), bool))
    changing = matches.filter(is_changing)
    ties = hash_texts(changing["other"])  # As in the top-k join, the lower hash wins.
    changing = changing.take(np.lexsort((ties, -numbers(changing["score"], np.float64), numbers(changing["key"]))))
    is_listed = positions(np.bincount(dense_ids(changing["key"])[0])) < length
    return pa.concat_batches([matches.filter(~is_changing), changing.filter(is_listed)])
