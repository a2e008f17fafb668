"""Connected components, by randomised contraction (Bögeholz, Brand and Todor, 2020).

Each round merges every node into the first of its neighbours in a new random order, which removes a quarter of the
nodes or more. What is left at the end fits one task.
"""

import functools

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find, numbers, scramble
from sketchlake.arrays.processor import compiled
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages

EDGES = Channel("edges", a=pa.int64(), b=pa.int64())
LABELS = Channel("labels", key=pa.int64(), label=pa.int64())
_HALF_MERGED = Channel("half merged", a=pa.int64(), b=pa.int64())
_MERGES, _FOLLOWERS = (Channel(name, key=pa.int64(), into=pa.int64()) for name in ("merges", "followers"))

ONE_TASK_EDGES = 10_000_000


def send_edges(a: Array, b: Array, parts: int) -> Outbox:
    """Sends only a spanning forest of the edges, so a dense graph shrinks at once. Nodes must be hashes."""
    nodes, labels = _label(a, b)
    a = nodes[nodes != labels]
    b = labels[nodes != labels]
    yield from count(edges=2 * len(a))
    yield from EDGES.by("a", parts, {"a": np.concatenate([a, b]), "b": np.concatenate([b, a])})


def components(edges: Messages, parts: int, round_number: int = 1) -> Messages:
    """Returns LABELS by key. Each node with an edge is labelled with one node of its component. Keep `edges` first."""
    if edges.totals()["edges"] <= ONE_TASK_EDGES:
        return edges[EDGES].gather(1, functools.partial(_finish, parts))
    chosen = edges[EDGES].gather(parts, functools.partial(_choose, parts, round_number)).keep()
    merged = chosen[_HALF_MERGED, _MERGES].gather(parts, functools.partial(_merge, parts)).keep()
    inner = components(merged, parts, round_number + 1)
    return (inner + chosen[_FOLLOWERS]).gather(parts, functools.partial(_follow, parts))


def _label(a: Array, b: Array) -> tuple[Array, Array]:
    ends = np.concatenate([a, b])
    ids, firsts = dense_ids(ends)
    return ends[firsts], ends[firsts[_roots(ids[: len(a)], ids[len(a) :], len(firsts))]]


@compiled
def _roots(a: Array, b: Array, nodes: int) -> Array:
    parents = np.arange(nodes)
    for i in range(len(a)):
        left = a[i]
        right = b[i]
        while parents[left] != left:
            parents[left] = parents[parents[left]]
            left = parents[left]
        while parents[right] != right:
            parents[right] = parents[parents[right]]
            right = parents[right]
        parents[max(left, right)] = min(left, right)
    for node in range(nodes):  # a parent is never later than its child
        parents[node] = parents[parents[node]]
    return parents


def _finish(parts: int, inbox: Inbox) -> Outbox:
    edges = inbox[EDGES]
    a = numbers(edges["a"])
    b = numbers(edges["b"])
    is_forward = a < b  # Each edge was sent in both directions.
    nodes, labels = _label(a[is_forward], b[is_forward])
    return LABELS.by("key", parts, {"key": nodes, "label": labels})


def _choose(parts: int, round_number: int, inbox: Inbox) -> Outbox:
    edges = inbox[EDGES]
    a = numbers(edges["a"])
    b = numbers(edges["b"])
    ids, firsts = dense_ids(a)
    nodes = a[firsts]
    ranks = scramble(b, round_number)
    best = scramble(nodes, round_number)
    np.minimum.at(best, ids, ranks)
    into = nodes.copy()
    wins = ranks == best[ids]
    into[ids[wins]] = b[wins]
    yield from _MERGES.to(inbox.part, {"key": nodes, "into": into})
    yield from _FOLLOWERS.by("into", parts, {"key": nodes, "into": into})
    yield from _HALF_MERGED.by("b", parts, {"a": into[ids], "b": b})


def _merge(parts: int, inbox: Inbox) -> Outbox:
    edges = inbox[_HALF_MERGED]
    merges = inbox[_MERGES]
    return send_edges(numbers(edges["a"]), numbers(merges["into"])[find(merges["key"], edges["b"])], parts)


def _follow(parts: int, inbox: Inbox) -> Outbox:
    followers = inbox[_FOLLOWERS]
    return LABELS.by("key", parts, {"key": followers["key"], "label": labels_of(followers["into"], inbox[LABELS])})


def labels_of(nodes: pa.Array, labels: pa.RecordBatch) -> Array:
    """A node without a label is a component of its own."""
    found = numbers(nodes).copy()
    places = find(labels["key"], nodes)
    found[places >= 0] = numbers(labels["label"])[places[places >= 0]]
    return found
