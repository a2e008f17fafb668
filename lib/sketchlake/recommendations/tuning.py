"""Chooses the settings of a ranking. It learns from the start of the log, and tests each setting on the end.

No one setting serves both a news site, whose articles last hours, and a shop, whose goods last years.
"""

import math
from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.recommendations.histories import HOUR, Histories, PairCounter, Reach, popularity, recency
from sketchlake.recommendations.ranking import Ranking

_ORDERED = [Reach(5, 1.5, 0.3), Reach(20, 1.5, 0.6), Reach(0, 0.5)]
_UNORDERED = [Reach(0, 0.5), Reach(0, 0), Reach(0, 1)]
_HALF_LIVES = [2 * 3.0**power for power in range(7, -1, -1)]  # in hours, from half a year to two hours
# If popularity changes within days, a heavy prior is good on one day and bad on the next. So it is not tried then.
_PRIOR = 3
_HEAVY_PRIOR = 50
_LASTING_HOURS = 7 * 24
_DAMPINGS = (0, 0.3)
_AS_GOOD = 0.995  # A result that reaches this share of the best one counts as equal to it.
_LEAST_QUESTIONS = 100
_MOST_QUESTIONS = 20_000
_MOST_ITEMS_ASKED = 5000
_LONGEST_LIST = 50


class Tuned(NamedTuple):
    ranking: Ranking
    now: int  # the end of the log
    popular_half_life: float  # the half-life with which popularity alone predicts best


def _shuffled(count: int) -> Array:
    return np.random.default_rng(0).permutation(count)


def tune(histories: Histories, items: int, top: int, has_times: bool, only_popularity: bool) -> Tuned:
    """The first setting of each kind wins a tie. It is also used if the log is too small for a test."""
    reaches = _ORDERED if has_times else _UNORDERED
    if not len(histories.times):
        return Tuned(Ranking(reaches[0]), 0, math.inf)
    # Quantiles, because a device with a wrong clock must not make every other event old.
    start, middle, late, now = np.quantile(histories.times, [0.001, 0.7, 0.9, 0.999], method="higher").tolist()
    cut = max(middle, min(late, now - 24 * HOUR)) if has_times else late
    trial = _Trial(histories, items, cut, top)
    if len(trial.answers) < _LEAST_QUESTIONS:
        return Tuned(Ranking(reaches[0]), now, math.inf)
    half_lives = [math.inf, *(hours for hours in _HALF_LIVES if has_times and 2 * hours * HOUR < now - start)]
    popular_half_life = max(half_lives, key=trial.popular_hits)
    if only_popularity:
        return Tuned(Ranking(reaches[0]), now, popular_half_life)
    tried = [trial.best(reaches[0], hours) for hours in half_lives]
    # A longer half-life has more evidence for the rarer items, so it wins where the difference may be chance.
    best = next(found for found in tried if found[0] >= _AS_GOOD * max(gain for gain, _ in tried))
    best = max([best, *(trial.best(reach, best[1].half_life) for reach in reaches[1:])], key=lambda found: found[0])
    return Tuned(best[1], now, popular_half_life)


class _Trial:
    """The events before a cut, and a sample of the steps from one item to the next after it."""

    def __init__(self, histories: Histories, items: int, cut: int, top: int) -> None:
        self._past = histories.before(cut)
        self._items = items
        self._cut = cut
        self._top = min(top, _LONGEST_LIST)
        steps = histories.steps_from(cut)
        steps = steps[_shuffled(len(steps))[:_MOST_QUESTIONS]]
        firsts = np.sort(np.unique(histories.items[steps], return_index=True)[1])
        steps = steps[: firsts[_MOST_ITEMS_ASKED]] if len(firsts) > _MOST_ITEMS_ASKED else steps
        self._asked, self._rows = np.unique(histories.items[steps], return_inverse=True)
        self.answers = histories.items[steps + 1]
        past = self._past
        self._counter = PairCounter(past.offsets, past.items, past.is_latest, np.isin(np.arange(items), self._asked))

    def _weigh(self, half_life: float) -> tuple[Array, Array]:
        """The events' weights, and the items' shares."""
        weights = recency(self._past.times, self._cut, half_life)
        totals = popularity(self._past, weights, self._items)
        return weights, totals / max(totals.sum(), 1)

    def popular_hits(self, half_life: float) -> int:
        shares = self._weigh(half_life)[1]
        return int(np.isin(self.answers, np.argsort(-shares, kind="stable")[: self._top]).sum())

    def best(self, reach: Reach, half_life: float) -> tuple[float, Ranking]:
        """The best ranking with this reach and half-life, and its discounted cumulative gain.

        The pairs are counted once, because the prior and the damping do not change them.
        """
        weights, shares = self._weigh(half_life)
        fillers = np.argsort(-shares, kind="stable")[: self._top + 1]
        evidence = self._counter.count(self._asked, fillers, 2 * self._top, reach, weights, least_users=0)
        questions, columns = np.nonzero(evidence.others[self._rows] == self.answers[:, None])
        rows = self._rows[questions]

        def gain(ranking: Ranking) -> float:
            scores = ranking.scores(self._asked, evidence, shares)
            own = scores[rows, columns]
            ranks = (scores[rows] >= own[:, None]).sum(axis=1)
            return float((1 / np.log2(1 + ranks[(ranks <= self._top) & (own > 0)])).sum())

        priors = [_PRIOR, _HEAVY_PRIOR] if half_life > _LASTING_HOURS else [_PRIOR]
        rankings = [Ranking(reach, half_life, prior, damping) for prior in priors for damping in _DAMPINGS]
        return max(((gain(ranking), ranking) for ranking in rankings), key=lambda found: found[0])
