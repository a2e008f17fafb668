"""Users' histories, and what they say about which items go together."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array, Mask, offsets_of
from sketchlake.arrays.keys import dense_ids, group, numbers, owners, scramble
from sketchlake.arrays.processor import compiled, prefetch

# Weights are integers, so that no sum depends on the order of its terms, and so on the partitioning.
_EVENT_UNIT = 1 << 20
_STEP_UNIT = 1 << 10
PAIR_UNIT = _EVENT_UNIT * _STEP_UNIT  # the weight of two new events that follow each other
HOUR = 3_600_000  # times are in milliseconds
_JACCARD_UNIT = 2.0**62  # In this unit, different similarities are different integers.
_AHEAD = 8  # how many events ahead memory is prefetched


class Reach(NamedTuple):
    """Which two events of a user count as a pair, and how much."""

    steps: int  # the greatest distance between them in the history; 0 pairs all of a user's items, in any order
    falloff: float  # A pair weighs 1 / n ** falloff. n is its distance or, with 0 steps, the user's other items.
    backwards: float = 1  # the weight of an item that came earlier


class Histories(NamedTuple):
    """User u has the events offsets[u]:offsets[u + 1], oldest first."""

    offsets: Array
    items: Array  # hashes, or numbers from 0 where items are counted
    times: Array
    is_latest: Array  # whether it is the user's last event with its item

    @classmethod
    def of(cls, offsets: Array, items: Array, times: Array) -> "Histories":
        keys = scramble(owners(offsets)) + items
        is_latest = np.zeros(len(items), bool)
        is_latest[len(items) - 1 - dense_ids(keys[::-1])[1]] = True
        return cls(offsets, items, times, is_latest)

    def before(self, cut: int) -> "Histories":
        is_past = self.times < cut
        return Histories.of(offsets_of(is_past)[self.offsets], self.items[is_past], self.times[is_past])

    def steps_from(self, cut: int) -> Array:
        """The events at or after the cut whose user has a next event, with another item."""
        users = owners(self.offsets)
        is_step = (users[1:] == users[:-1]) & (self.items[1:] != self.items[:-1])
        return np.flatnonzero(is_step & (self.times[:-1] >= cut))


class Evidence(NamedTuple):
    """A row for each item that was asked about, and a column for each item that its list may name.

    The first columns are the fillers: the most popular items, which fill a list that has too few pairs. The columns
    after them are the item's heaviest other pairs.
    """

    others: Array  # -1 for none
    weights: Array  # of their pairs with the item, in events
    users: Array  # who have both, if they were counted
    totals: Array  # the weight of all the item's pairs

    @classmethod
    def empty(cls, rows: int, fillers: Array, best: int) -> "Evidence":
        shape = rows, len(fillers) + best
        others = np.full(shape, -1, np.int32)
        others[:, : len(fillers)] = fillers
        return cls(others, np.zeros(shape), np.zeros(shape, np.int32), np.zeros(rows))


def recency(times: Array, now: int, half_life: float) -> Array:
    """Each event's weight. The half-life is in hours."""
    if math.isinf(half_life):
        return np.full(len(times), _EVENT_UNIT, np.int32)
    return np.rint(_EVENT_UNIT * np.exp2(np.minimum(times - now, 0) / (half_life * HOUR))).astype(np.int32)


def popularity(histories: Histories, weights: Array, items: int) -> Array:
    """For each item, the weights of its users' last events with it."""
    return np.bincount(histories.items, weights * histories.is_latest, items).astype(np.int64)


class _Index(NamedTuple):
    """The histories by item and by user, with the weights that a pair is made from."""

    item_offsets: Array
    events: Array  # those of the items that may be asked about, sorted by item
    users: Array  # of these events
    items: Array  # of every event, as the next two
    weights: Array
    is_latest: Array
    user_offsets: Array
    set_offsets: Array  # A user's set has the user's last event with each item.
    set_items: Array
    set_weights: Array
    step_weights: Array  # from the most steps backwards to the most steps forwards
    user_weights: Array


class _Sums(NamedTuple):
    """The pairs of one item, by the other item. They are all zero again before the next item is counted."""

    weights: Array
    users: Array
    touched: Array  # the other items that have been met

    @classmethod
    def of(cls, items: int) -> "_Sums":
        return cls(np.zeros(items, np.int64), np.zeros(items, np.int32), np.empty(items + 1, np.int32))


class PairCounter:
    """Counts the pairs of the items for which `is_asked` is true. Its methods take the events' `weights`.

    The other arguments are those of `Histories`, in which the items must be numbers from 0.
    """

    def __init__(self, offsets: Array, items: Array, is_latest: Mask, is_asked: Mask) -> None:
        self._offsets = offsets
        self._items = items
        self._is_latest = is_latest
        self._size = len(is_asked)
        events = np.flatnonzero(is_asked[items])
        order, self._item_offsets = group(items[events], len(is_asked))
        self._users = (offsets.searchsorted(events, "right") - 1).astype(np.int32)[order]
        self._events = events[order]
        self._set_offsets = offsets - np.flatnonzero(~is_latest).searchsorted(offsets)
        self._set_items = items[is_latest]

    def count(
        self, asked: Array, fillers: Array, best: int, reach: Reach, weights: Array, least_users: int
    ) -> Evidence:
        """Users are counted unless `least_users` is 0, which is quicker."""
        found = Evidence.empty(len(asked), fillers, best)
        _count(numbers(asked), self._index(reach, weights), _Sums.of(self._size), len(fillers), least_users, found)
        return found

    def most_similar(self, asked: Array, item_users: Array, best: int, least_users: int) -> Evidence:
        """The items with the highest Jaccard similarity. Only `others` and `users` of the evidence have a meaning."""
        found = Evidence.empty(len(asked), np.empty(0, np.int32), best)
        index = self._index(Reach(0, 0), np.zeros(len(self._items), np.int32))
        _count_similar(numbers(asked), index, _Sums.of(self._size), numbers(item_users), max(least_users, 1), found)
        return found

    def all_pairs(self, asked: Array, reach: Reach, weights: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each item: all the items that it meets, the pairs' weights in PAIR_UNIT, and the users who have both."""
        index = self._index(reach, weights)
        sums = _Sums.of(self._size)
        for item in asked.tolist():
            others = sums.touched[: _sum_pairs(item, index, sums, 1)].copy()
            yield others, sums.weights[others], sums.users[others]
            sums.weights[others] = 0
            sums.users[others] = 0

    def _index(self, reach: Reach, weights: Array) -> _Index:
        if reach.steps:
            forwards = _STEP_UNIT / np.arange(1, reach.steps + 1) ** reach.falloff
            step_weights = np.concatenate([reach.backwards * forwards[::-1], [0], forwards])
            user_weights = np.zeros(len(self._set_offsets) - 1)
        else:
            step_weights = np.zeros(1)
            user_weights = _STEP_UNIT / np.maximum(np.diff(self._set_offsets) - 1, 1) ** reach.falloff
        return _Index(
            item_offsets=self._item_offsets,
            events=self._events,
            users=self._users,
            items=numbers(self._items, np.int32),
            weights=numbers(weights, np.int32),
            is_latest=numbers(self._is_latest, np.bool_),
            user_offsets=numbers(self._offsets),
            set_offsets=numbers(self._set_offsets),
            set_items=numbers(self._set_items, np.int32),
            set_weights=numbers(weights[self._is_latest], np.int32),
            step_weights=numbers(np.rint(step_weights)),
            user_weights=numbers(np.ceil(user_weights)),
        )


@compiled(_nrt=False)
def _count(asked: Array, index: _Index, sums: _Sums, fillers: int, least_users: int, found: Evidence) -> None:
    for row in range(len(asked)):
        touched = sums.touched[: _sum_pairs(asked[row], index, sums, least_users)]
        sums.weights[asked[row]] = 0
        total = 0
        for other in touched:
            sums.weights[other] *= sums.users[other] >= least_users
            total += sums.weights[other]
        found.totals[row] = total / PAIR_UNIT
        _take_best(found, row, fillers, sums.weights, sums.users, touched)


@compiled(_nrt=False)
def _count_similar(
    asked: Array, index: _Index, sums: _Sums, item_users: Array, least_users: int, found: Evidence
) -> None:
    for row, item in enumerate(asked):
        touched = sums.touched[: _sum_pairs(item, index, sums, least_users)]
        for other in touched:
            both = sums.users[other]
            if both >= least_users and other != item:
                sums.weights[other] = int(both / (item_users[item] + item_users[other] - both) * _JACCARD_UNIT)
        _take_best(found, row, 0, sums.weights, sums.users, touched)


@compiled(_nrt=False, forceinline=True)
def _prefetch_histories(index: _Index, place: int) -> None:
    """An item's events are scattered over the histories, so each would wait for memory several times."""
    if place + 2 * _AHEAD < len(index.events):
        event = index.events[place + 2 * _AHEAD]
        user = index.users[place + 2 * _AHEAD]
        prefetch(index.items, event)
        prefetch(index.weights, event)
        prefetch(index.is_latest, event)
        prefetch(index.user_offsets, user)
        prefetch(index.user_weights, user)
        prefetch(index.set_offsets, user)
        user = index.users[place + _AHEAD]
        for at in (index.set_offsets[user], index.set_offsets[user + 1] - 1):
            prefetch(index.set_items, at)
            prefetch(index.set_weights, at)


@compiled(_nrt=False)
def _sum_pairs(item: int, index: _Index, sums: _Sums, least_users: int) -> int:
    """Returns the number of items that it has met. A pair is as old as the older of its two events."""
    steps = len(index.step_weights) // 2
    met = 0
    for place in range(index.item_offsets[item], index.item_offsets[item + 1]):
        _prefetch_histories(index, place)
        event = index.events[place]
        user = index.users[place]
        weight = np.int64(index.weights[event])
        if index.is_latest[event] and (least_users or (weight and not steps)):
            user_weight = index.user_weights[user]
            for at in range(uint64(index.set_offsets[user]), uint64(index.set_offsets[user + 1])):
                other = uint64(index.set_items[at])
                sums.touched[met] = other
                met += (sums.users[other] | sums.weights[other]) == 0
                sums.users[other] += 1
                sums.weights[other] += min(weight, index.set_weights[at]) * user_weight
        if steps and weight:
            first = max(index.user_offsets[user], event - steps)
            for near in range(first, min(index.user_offsets[user + 1], event + steps + 1)):
                other = uint64(index.items[uint64(near)])
                added = min(weight, index.weights[uint64(near)]) * index.step_weights[uint64(near - event + steps)]
                sums.touched[met] = other
                met += ((sums.users[other] | sums.weights[other]) == 0) & (added > 0)
                sums.weights[other] += added
    return met


@compiled(_nrt=False)
def _take_best(found: Evidence, row: int, fillers: int, sums: Array, shared: Array, touched: Array) -> None:
    """Fills a row of the evidence, and sets `sums` and `shared` back to zero. The lower item number wins a tie."""
    others = found.others[row]
    weights = found.weights[row]
    last = len(others) - 1
    for column in range(fillers):
        weights[column] = sums[others[column]] / PAIR_UNIT
        sums[others[column]] = 0
    end = fillers
    for other in touched:
        weight = sums[other] / PAIR_UNIT
        sums[other] = 0
        column = end
        while weight and column > fillers and (weight, -other) > (weights[column - 1], -others[column - 1]):
            if column <= last:
                others[column] = others[column - 1]
                weights[column] = weights[column - 1]
            column -= 1
        if weight and column <= last:
            others[column] = other
            weights[column] = weight
            end = min(end + 1, last + 1)
    for column in range(end):
        found.users[row, column] = shared[others[column]]
    for other in touched:
        shared[other] = 0
