"""Finds excerpts: articles whose text is inside a longer article, which is called the host.

Two texts that share enough anchors are a candidate. Their shingle sets are then compared exactly.
"""

import functools
import math

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find, numbers, scramble, unique
from sketchlake.articles.jobs.anchors import SHARED
from sketchlake.articles.jobs.duplicates import Members, repeated
from sketchlake.articles.jobs.signing import MEMBERS
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.articles.jobs.verifying import verify_candidates
from sketchlake.articles.tables import ARTICLE_EXCERPTS
from sketchlake.config import ArticlesConfig
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.buckets import CANDIDATES, PARTNERS, WANTED
from sketchlake.similarity.compare import Criterion
from sketchlake.similarity.components import LABELS, labels_of
from sketchlake.similarity.threshold import Layout, ThresholdJoin
from sketchlake.text.passages import least_shared_anchors

EXCERPTS = Channel.of("excerpts", ARTICLE_EXCERPTS.schema)
_LAYOUT = Layout.carrying(("is_known", "shared", "size_a"))
_HOLDERS = Channel("holders", anchor=pa.int64(), key=pa.int64(), size=pa.int32(), group=pa.int64())
_PROPOSED = Channel("proposed", **CANDIDATES.columns, size=pa.int32(), anchors=pa.int32())
_HALF_NAMED = Channel("half named excerpts", **_LAYOUT.pairs.columns, id=pa.string())

_MOST_HOSTS = 64  # Only so many of the longest texts with an anchor can be hosts, which keeps the time linear.


def article_excerpts(texts: StoredTexts, members: Messages, shared: Messages, labels: Messages) -> Messages:
    parts = texts.parts
    settings = texts.comparison.settings
    holders = (members[MEMBERS] + shared[SHARED] + labels).gather(parts, functools.partial(_describe, parts))
    proposed = holders.gather(parts, functools.partial(_propose, _least_ratio(settings), parts))
    candidates = proposed.gather(parts, functools.partial(_choose, settings.min_containment, parts)).keep()
    if not candidates.totals()["candidates"]:
        return Messages(texts.engine)
    join = ThresholdJoin(_LAYOUT, Criterion(math.inf, settings.min_containment), parts, is_banded=False)
    verified = verify_candidates(texts, members, join, candidates)
    half = members[MEMBERS].gather(parts, functools.partial(_name_excerpts, parts), verified.stream(_LAYOUT.pairs))
    return members[MEMBERS].gather(parts, _name_hosts, half.stream(_HALF_NAMED)).keep()


def _least_ratio(settings: ArticlesConfig) -> float:
    """The least ratio of a host's size to its excerpt's. Below it, the two are near-duplicates and in one group."""
    share = settings.min_containment
    return max(1, share / settings.threshold + share - 1)


def _describe(parts: int, inbox: Inbox) -> Outbox:
    members = inbox[MEMBERS]
    members = members.filter(numbers(members["place"]) == 0)
    shared = inbox[SHARED]
    sizes = members["size"].take(find(members["key"], shared["key"]))
    own = {"size": sizes, "group": labels_of(shared["key"], inbox[LABELS])}
    return _HOLDERS.by("anchor", parts, columns_of(shared) | own)


def _propose(least_ratio: float, parts: int, inbox: Inbox) -> Outbox:
    holders = inbox[_HOLDERS]
    ids, firsts = dense_ids(holders["anchor"])
    longest = np.zeros(len(firsts), np.int64)
    np.maximum.at(longest, ids, numbers(holders["size"]))
    has_excerpt = np.zeros(len(firsts), bool)
    has_excerpt[ids[numbers(holders["size"]) * least_ratio < longest[ids]]] = True
    holders = holders.filter(has_excerpt[ids])
    holders = holders.take(np.lexsort((numbers(holders["key"]), -numbers(holders["size"]), ids[has_excerpt[ids]])))
    keys, sizes, groups = (numbers(holders[name]) for name in ("key", "size", "group"))
    ids, firsts = dense_ids(holders["anchor"])
    for rows, steps in repeated(np.minimum(np.arange(len(ids)) - firsts[ids], _MOST_HOSTS)):
        hosts = firsts[ids[rows]] + steps
        is_useful = (sizes[rows] * least_ratio < sizes[hosts]) & (groups[rows] != groups[hosts])
        rows = rows[is_useful]
        hosts = hosts[is_useful]
        proposed = {"a": keys[rows], "b": keys[hosts], "size": sizes[rows], "anchors": np.ones(len(rows), np.int32)}
        yield from _PROPOSED.by("a", parts, _summed(_PROPOSED.batch(proposed)))


def _summed(proposed: pa.RecordBatch) -> pa.RecordBatch:
    ids, firsts = dense_ids(scramble(numbers(proposed["a"])) + numbers(proposed["b"]))
    anchors: Array = np.bincount(ids, numbers(proposed["anchors"])).astype(np.int32)
    return _PROPOSED.batch(columns_of(proposed.take(firsts)) | {"anchors": anchors})


def _choose(share: float, parts: int, inbox: Inbox) -> Outbox:
    pairs = _summed(inbox[_PROPOSED])
    pairs = pairs.filter(numbers(pairs["anchors"]) >= least_shared_anchors(numbers(pairs["size"]), share))
    yield from count(candidates=len(pairs))
    yield from PARTNERS.by("b", parts, pairs)
    yield from WANTED.by("key", parts, {"key": unique(np.concatenate([numbers(pairs["a"]), numbers(pairs["b"])]))})


def _name_excerpts(parts: int, inbox: Inbox) -> Outbox:
    members = Members(inbox)
    for batch in inbox.stream(_LAYOUT.pairs):
        for pairs, ids, _ in members.name(batch, "key_a"):
            yield from _HALF_NAMED.by("key_b", parts, columns_of(pairs) | {"id": ids})


def _name_hosts(inbox: Inbox) -> Outbox:
    members = Members(inbox)
    for batch in inbox.stream(_HALF_NAMED):
        for pairs, ids, _ in members.name(batch, "key_b"):
            containment = numbers(pairs["shared"]) / numbers(pairs["size_a"])
            yield from EXCERPTS.to(inbox.part, {"id": pairs["id"], "within_id": ids, "containment": containment})
