"""The joins' parts, against brute force."""

import numpy as np
import pyarrow as pa
import pytest

from oracles import pairs_over, union_find
from sketchlake.arrays.keys import scramble, unlist
from sketchlake.engine.channels import Inbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import EngineRequest, Workload
from sketchlake.engine.session import open_engine
from sketchlake.similarity import components
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter, with_repeated_key
from sketchlake.similarity.buckets import prefix_entries
from sketchlake.similarity.compare import Criterion, all_pairs, as_tokens, brute_force, verify
from sketchlake.sketches import minhash
from sketchlake.sketches.estimate import FULL_THETA
from sketchlake.sketches.minhash import Banding


def random_sets(seed):
    """Families of alike sets, with boilerplate, sorted by size."""
    rng = np.random.default_rng(seed)
    boilerplate = np.arange(rng.choice([0, 10, 80]))
    parents = [rng.zipf(1.3, rng.integers(1, 60)) + 100 for _ in range(25)]
    sets = [
        np.concatenate([boilerplate, p[rng.random(len(p)) < 0.85], rng.integers(10**6, size=rng.integers(1, 4))])
        for p in parents * 8
    ]
    return sorted((set(scramble(members).tolist()) for members in sets), key=len)


def as_batch(sets, bounds=None):
    tokens = as_tokens(*unlist(pa.array(map(sorted, sets), pa.large_list(pa.int64()))))
    count = len(sets)
    return pa.record_batch(
        {"key": range(count), "tokens": tokens, "bound": bounds or [FULL_THETA] * count, "fresh": [True] * count}
    )


def as_pairs(found):
    rows = [row for matches in found for row in zip(*(column.tolist() for column in matches), strict=True)]
    assert len(set(rows)) == len(rows)
    return {(a, b): shared / (size_a + size_b - shared) for a, b, shared, size_a, size_b in rows}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8, 0.9, 1])
def test_the_exact_methods_equal_brute_force(seed, threshold, monkeypatch):
    monkeypatch.setattr("sketchlake.similarity.compare._BATCH_PAIRS", 500)
    sets = random_sets(seed)
    batch, criterion, expected = as_batch(sets), Criterion(threshold), pairs_over(dict(enumerate(sets)), threshold)
    assert as_pairs([brute_force(batch, criterion)]) == as_pairs(all_pairs(batch, None, criterion)) == expected
    assert as_pairs([verify(batch, *np.triu_indices(len(sets), 1), criterion)]) == expected
    sides = np.arange(len(sets)) % 3 == 0
    assert as_pairs(all_pairs(batch, sides, criterion)) == {
        (a, b): j for (a, b), j in expected.items() if sides[a] != sides[b]
    }
    entries = prefix_entries(batch, threshold, scramble(np.arange(40)))
    buckets = [set(entries["bucket"][entries["key"] == row]) for row in range(len(sets))]
    assert all(buckets[a] & buckets[b] for a, b in expected)


def test_samples_are_compared_under_their_lower_bound():
    batch = as_batch([{1, 3, 8, 20, 30}, {1, 2, 3, 4, 5, 6, 7, 9}], [FULL_THETA, 10])
    (matches,) = all_pairs(batch, None, Criterion(0.9, containment=0.6))
    assert [column.tolist() for column in matches] == [[0], [1], [2], [3], [8]]


@pytest.mark.parametrize("threshold", [0.05, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9])
@pytest.mark.parametrize("union", [20, 200])
def test_banding_finds_pairs_at_the_threshold(threshold, union):
    banding, pairs, shared = Banding.for_threshold(threshold), 8000, round(threshold * union)
    assert (1 - threshold**banding.rows) ** banding.bands <= 0.005
    tokens, split = scramble(np.arange(pairs * union), union).reshape(pairs, union), (union + shared) // 2
    a, b = (
        minhash.band_matrix(minhash.sign(np.arange(pairs + 1) * side.shape[1], side.ravel(), banding)[0])
        for side in (tokens[:, :split], tokens[:, split - shared :])
    )
    assert (a == b).mean() == pytest.approx(threshold**banding.rows, rel=0.03)
    assert (a == b).any(axis=1).mean() > 0.995 - 3 * (0.005 / pairs) ** 0.5


@pytest.mark.parametrize(("bits", "most_others"), [(64, 2 / 10_000), (16, 1.2 / 200)])
def test_a_bloom_filter_passes_all_its_keys_and_few_others(bits, most_others):
    keys, others = np.split(scramble(np.arange(10**6)), [2**16 - 1])  # so many keys that the filter is full
    with open_engine(EngineRequest("embedded"), "UTC", Steps(), Workload(0)) as engine:
        bloom_filter = BloomFilter.of(Messages.of_driver(engine, FILTER_KEYS.to(0, {"key": keys})), bits)
    assert bloom_filter.passes(keys).all()
    assert bloom_filter.passes(others).mean() < most_others


def test_no_row_with_a_repeated_key_is_dropped():
    keys = scramble(np.random.default_rng(0).integers(2 * 10**6, size=200_000))
    kept = with_repeated_key(Inbox(0, FILTER_KEYS.to(0, {"key": keys})), FILTER_KEYS, "key")["key"].to_numpy()
    distinct, counts = np.unique(keys, return_counts=True)
    repeated = distinct[counts > 1]
    assert kept[np.isin(kept, repeated)].tolist() == keys[np.isin(keys, repeated)].tolist()
    assert len(kept) < 0.15 * len(keys)


@pytest.mark.parametrize("one_task_edges", [10**6, 300])
def test_components_equal_a_plain_union_find(monkeypatch, one_task_edges):
    monkeypatch.setattr(components, "ONE_TASK_EDGES", one_task_edges)
    rng = np.random.default_rng(0)
    path, star = np.arange(10_000, 10_400), np.arange(20_000, 20_300)
    a = scramble(np.concatenate([rng.integers(1500, size=700), path[1:], star[1:]]))
    b = scramble(np.concatenate([rng.integers(1500, size=700), path[:-1], star[:1].repeat(299)]))
    messages = [
        message
        for rows in np.array_split(rng.permutation(len(a)), 9)
        for message in components.send_edges(a[rows], b[rows], 2)
    ]
    with open_engine(EngineRequest(), "UTC", Steps(), Workload(0)) as session:
        edges = Messages.of_driver(session, iter(messages)).keep()
        (labels,) = components.components(edges, 2).collect(components.LABELS)
    assert len(set(labels["key"].to_pylist())) == len(labels)
    ours = list(zip(*labels.to_pydict().values(), strict=True))
    assert union_find(ours) == union_find((x, y) for x, y in zip(a.tolist(), b.tolist(), strict=True) if x != y)
