"""The two sparse vectors of an article: one of its terms, and one of its nearest neighbours.

The job and the questions both use this module, so that they give the same related lists.
"""

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled

UNIT = 1 << 14  # the length of a vector, whose weights are integers
OWN_WEIGHT = int(UNIT / np.sqrt(2))  # In a vector of neighbours, the article's own group weighs as much as the others.
NEIGHBOURS = 20
# An article is matched only on its rarest terms, which keeps the time linear. Terms are added until they occur in
# WORK_PER_ARTICLE articles in total. In a small corpus, each article gets its share of _WORK_IN_ALL, which is more.
WORK_PER_ARTICLE = 50_000
_WORK_IN_ALL = 10**10


def term_weights(offsets: Array, places: Array, counts: Array, frequencies: Array, texts: int) -> Array:
    """`places` has each term's position in `frequencies`, or -1 for a term that no other article has."""
    frequencies = np.append(frequencies, 0)
    rarities = np.where(frequencies > 0, 1 + np.log((texts + 1) / (frequencies + 1)), 0)
    budget = max(WORK_PER_ARTICLE, _WORK_IN_ALL // max(texts, 1))
    return _term_weights(offsets, places, counts, frequencies, rarities, budget)


def neighbour_weights(articles: Array, scores: Array) -> Array:
    """`scores` has each neighbour's cosine, and `articles` the number of the article whose neighbour it is."""
    shares = scores / np.sqrt(np.bincount(articles, scores**2))[articles]
    return np.maximum(1, shares * UNIT / np.sqrt(2)).astype(np.int16)


@compiled
def _term_weights(offsets: Array, ids: Array, counts: Array, frequencies: Array, rarities: Array, budget: int) -> Array:
    """TF-IDF weights of unit length, in which a repeated term adds little. A term that is not used gets zero."""
    weights = np.zeros(len(ids), np.int16)
    for row in range(len(offsets) - 1):
        own = slice(offsets[row], offsets[row + 1])
        exact = rarities[ids[own]] * counts[own] / (counts[own] + 0.5)
        spread = frequencies[ids[own]]
        length = np.sqrt((exact**2).sum())
        commonest = _commonest_used(spread, budget)
        for i in range(len(exact)):
            if 0 < spread[i] <= commonest:
                weights[offsets[row] + i] = max(1, int(exact[i] / length * UNIT))
    return weights


@compiled
def _commonest_used(frequencies: Array, budget: int) -> int:
    """The highest frequency that still fits the budget after all rarer terms. The rarest term is always used."""
    if frequencies.sum() <= budget:
        return budget
    fitting = frequencies[frequencies > 0].min()
    too_common = budget
    while fitting + 1 < too_common:  # A bisection takes a fraction of the time that sorting does.
        tried = (fitting + too_common) // 2
        work = tried
        for i in range(len(frequencies)):
            work += frequencies[i] * (frequencies[i] < tried)
        if work < budget:
            fitting = tried
        else:
            too_common = tried
    return fitting
