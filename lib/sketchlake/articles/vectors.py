"""An article as a sparse vector: first of its terms, and then of its neighbours. The job and questions share it."""

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled

UNIT = 1 << 14  # the length of a vector, whose weights are integers
OWN_WEIGHT = int(UNIT / np.sqrt(2))  # half of a vector of neighbours is the article's own group
NEIGHBOURS = 20
# An article is matched on its rarest terms, until they occur in so many articles together. That keeps the time linear,
# and a corpus that is small enough for the second figure in all is matched on every term.
WORK_PER_ARTICLE = 50_000
_WORK_IN_ALL = 10**10


def term_weights(offsets: Array, places: Array, counts: Array, frequencies: Array, texts: int) -> Array:
    """`places` are the terms' among the frequencies, or -1 for a term that no other article has."""
    frequencies = np.append(frequencies, 0)
    rarities = np.where(frequencies > 0, 1 + np.log((texts + 1) / (frequencies + 1)), 0)
    budget = max(WORK_PER_ARTICLE, _WORK_IN_ALL // max(texts, 1))
    return _term_weights(offsets, places, counts, frequencies, rarities, budget)


def neighbour_weights(articles: Array, scores: Array) -> Array:
    """From each neighbour's cosine, and the number of the article that it is a neighbour of."""
    shares = scores / np.sqrt(np.bincount(articles, scores**2))[articles]
    return np.maximum(1, shares * UNIT / np.sqrt(2)).astype(np.int16)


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
                weights[offsets[row] + i] = max(1, int(exact[i] / length * UNIT))
    return weights
