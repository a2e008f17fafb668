"""Clusters sets as a mixture of multinomials, which gives visits that everyone makes no say.

k-means on the TF-IDF's main directions makes too many clusters. They are merged pair by pair, with steps of EM between,
and the fewest that predict held-out sets about as well as the best are kept.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax, xlogy

from sketchlake.arrays.buffers import Array

_SMOOTHING = 20  # so many visits are added to each cluster, spread as everyone's are
_ENOUGH_GAIN, _HELD_OUT, _SEEDED_SETS = 0.985, 5, 20_000


@dataclass(frozen=True)
class Mixture:
    log_shares: Array  # an item a row, a cluster a column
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


def _seeds(sets: sparse.csr_array, count: int) -> Array:
    from sklearn.cluster import KMeans  # tasks that only assign do not need these
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # threads add up in any order, and the result would differ from run to run
        weighted = TfidfTransformer().fit_transform(sets)
        directions = randomized_svd(weighted[:_SEEDED_SETS], min(count, *sets.shape), n_iter=4, random_state=1)[2]
        points = normalize(weighted @ directions.T)
        count = min(count, len(np.unique(points[:_SEEDED_SETS].round(4), axis=0)))
        return KMeans(count, n_init=1, max_iter=30, random_state=1).fit(points[:_SEEDED_SETS]).predict(points)


def _improved(sets: sparse.csr_array, counts: Array, sizes: Array, steps: int) -> tuple[Array, Array]:
    for _ in range(steps):
        weights = softmax(Mixture.of(counts, sizes).scores(sets), axis=1)
        counts, sizes = sets.T @ weights, weights.sum(0)
    return counts, sizes


def _merged(counts: Array, sizes: Array) -> tuple[Array, Array]:
    """With the two clusters as one whose merge loses the least likelihood."""

    def likelihood(counts: Array, sizes: Array) -> Array:
        return xlogy(counts, counts).sum(0) - xlogy(counts.sum(0), counts.sum(0)) + xlogy(sizes, sizes)

    telling = counts[np.argsort(-counts.sum(1))[:2000]].astype(np.float64)
    own, (a, b) = likelihood(telling, sizes), np.triu_indices(len(sizes), 1)
    shares = np.sqrt(telling / np.maximum(telling.sum(0), 1e-9))
    rough = (1 - (shares.T @ shares)[a, b]) * sizes[a] * sizes[b] / np.maximum(sizes[a] + sizes[b], 1e-9)
    a, b = (each[np.argsort(rough)[:30]] for each in (a, b))
    best = np.argmin(own[a] + own[b] - likelihood(telling[:, a] + telling[:, b], sizes[a] + sizes[b]))
    counts, sizes = counts.copy(), sizes.copy()
    counts[:, a[best]] += counts[:, b[best]]
    sizes[a[best]] += sizes[b[best]]
    return np.delete(counts, b[best], 1), np.delete(sizes, b[best])


def fit(sets: sparse.csr_array, clusters: int | None, most: int) -> Mixture:
    """Of so many clusters, or of as many as the sets show, up to the most. The sets must be in a random order."""
    if clusters is None and sets.nnz <= sets.shape[0]:  # no two items ever meet, so each is a cluster
        clusters = min(sets.shape[1], most)
    held_out = sets[: sets.shape[0] // _HELD_OUT if clusters is None else 0]
    known = sets[held_out.shape[0] :]
    seeds = _seeds(known, int(1.3 * (clusters or most)) + 4)
    weights = np.eye(seeds.max() + 1, dtype=np.float32)[seeds]
    levels = {weights.shape[1]: (found := _improved(known, known.T @ weights, weights.sum(0), 8))}
    while len(found[1]) > (clusters or 1):
        found = _improved(known, *_merged(*found), 1)
        levels[len(found[1])] = found
    if clusters is None:
        allowed = sorted(level for level in levels if level <= most)
        each = np.array([logsumexp(Mixture.of(*levels[level]).scores(held_out), axis=1) for level in allowed])
        gains = (each - each[0]).sum(1, dtype=np.float64)
        noise = np.sqrt(((each - each[gains.argmax()]) ** 2).sum(1, dtype=np.float64))
        found = levels[allowed[np.argmax(gains >= _ENOUGH_GAIN * gains.max() - noise)]]
    return Mixture.of(*_improved(sets, *found, 15))
