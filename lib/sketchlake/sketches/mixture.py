"""Clusters sets of items with a mixture of multinomials. An item that is equally common everywhere has no influence.

The fit starts with too many clusters, from k-means on the main components of the TF-IDF matrix. It then merges two
clusters at a time, with a step of expectation-maximisation (EM) after each merge. The result is the smallest model that
predicts held-out sets about as well as the best model.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax, xlogy

from sketchlake.arrays.buffers import Array

_SMOOTHING = 20  # Each cluster gets this many extra visits, distributed like the visits of all sets.
_ENOUGH_GAIN = 0.985
_HELD_OUT = 5
_SEEDED_SETS = 20_000


@dataclass(frozen=True)
class Mixture:
    log_shares: Array  # One row for each item, and one column for each cluster.
    log_sizes: Array

    @classmethod
    def of(cls, counts: Array, sizes: Array) -> "Mixture":
        smoothed = counts + _SMOOTHING * (counts.sum(1, keepdims=True) + 1) / (counts.sum() + len(counts))
        return cls(
            np.log(smoothed / smoothed.sum(0)).astype(np.float32),
            np.log((sizes + 1e-3) / sizes.sum()).astype(np.float32),
        )

    def scores(self, sets: sparse.csr_array) -> Array:
        return sets @ self.log_shares + self.log_sizes


def _initial_clusters(sets: sparse.csr_array, count: int) -> Array:
    from sklearn.cluster import KMeans  # Imported here, because tasks that only assign users do not need it.
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # With several threads, the order of additions and the result would vary.
        weighted = TfidfTransformer().fit_transform(sets)
        directions = randomized_svd(weighted[:_SEEDED_SETS], min(count, *sets.shape), n_iter=4, random_state=1)[2]
        points = normalize(weighted @ directions.T)
        count = min(count, len(np.unique(points[:_SEEDED_SETS].round(4), axis=0)))
        return KMeans(count, n_init=1, max_iter=30, random_state=1).fit(points[:_SEEDED_SETS]).predict(points)


def _em_steps(sets: sparse.csr_array, counts: Array, sizes: Array, steps: int) -> tuple[Array, Array]:
    for _ in range(steps):
        weights = softmax(Mixture.of(counts, sizes).scores(sets), axis=1)
        counts = sets.T @ weights
        sizes = weights.sum(0)
    return counts, sizes


def _merged(counts: Array, sizes: Array) -> tuple[Array, Array]:
    """Merge the two clusters whose merge reduces the likelihood least."""

    def likelihood(counts: Array, sizes: Array) -> Array:
        return xlogy(counts, counts).sum(0) - xlogy(counts.sum(0), counts.sum(0)) + xlogy(sizes, sizes)

    common = counts[np.argsort(-counts.sum(1))[:2000]].astype(np.float64)
    own = likelihood(common, sizes)
    a, b = np.triu_indices(len(sizes), 1)
    shares = np.sqrt(common / np.maximum(common.sum(0), 1e-9))
    # A cheap distance selects 30 pairs, and the likelihood is computed only for those.
    distances = (1 - (shares.T @ shares)[a, b]) * sizes[a] * sizes[b] / np.maximum(sizes[a] + sizes[b], 1e-9)
    a, b = (each[np.argsort(distances)[:30]] for each in (a, b))
    best = np.argmin(own[a] + own[b] - likelihood(common[:, a] + common[:, b], sizes[a] + sizes[b]))
    counts = counts.copy()
    sizes = sizes.copy()
    counts[:, a[best]] += counts[:, b[best]]
    sizes[a[best]] += sizes[b[best]]
    return np.delete(counts, b[best], 1), np.delete(sizes, b[best])


def fit(sets: sparse.csr_array, clusters: int | None, most: int) -> Mixture:
    """Fit `clusters` clusters or, if that is None, choose a number up to `most`. The sets must be in random order."""
    if clusters is None and sets.nnz <= sets.shape[0]:  # Each set has one item, so each item is a cluster.
        clusters = min(sets.shape[1], most)
    held_out = sets[: sets.shape[0] // _HELD_OUT if clusters is None else 0]
    known = sets[held_out.shape[0] :]
    seeds = _initial_clusters(known, int(1.3 * (clusters or most)) + 4)
    weights = np.eye(seeds.max() + 1, dtype=np.float32)[seeds]
    levels = {weights.shape[1]: (found := _em_steps(known, known.T @ weights, weights.sum(0), 8))}
    while len(found[1]) > (clusters or 1):
        found = _em_steps(known, *_merged(*found), 1)
        levels[len(found[1])] = found
    if clusters is None:
        allowed = sorted(level for level in levels if level <= most)
        each = np.array([logsumexp(Mixture.of(*levels[level]).scores(held_out), axis=1) for level in allowed])
        gains = (each - each[0]).sum(1, dtype=np.float64)
        noise = np.sqrt(((each - each[gains.argmax()]) ** 2).sum(1, dtype=np.float64))
        found = levels[allowed[np.argmax(gains >= _ENOUGH_GAIN * gains.max() - noise)]]
    return Mixture.of(*_em_steps(sets, *found, 15))
