"""Users' histories, and what they say about which items go together."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import dense_ids, group, numbers, owners, scramble
from sketchlake.arrays.processor import compiled

# Weights are integers, so that no sum depends on the order of its terms, and so on the partitioning.
_EVENT_UNIT = 1 << 20
_STEP_UNIT = 1 << 10
HOUR = 3_600_000  # times are in milliseconds


class Reach(NamedTuple):
    """Which two events of a user count as a pair, and how much."""

    steps: int  # the most that they may be apart; 0 for any two of the user's items, in any order
    falloff: float  # a pair weighs 1 / (its steps, or else the user's items) to this power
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
        """The events from that time on after which the same user goes to another item."""
        users = owners(self.offsets)
        is_step = (users[1:] == users[:-1]) & (self.items[1:] != self.items[:-1])
        return np.flatnonzero(is_step & (self.times[:-1] >= cut))


class Evidence(NamedTuple):
    """A row for each item that was asked about. Its first columns are the fillers, and then come its best others."""

    others: Array  # -1 for none
    weights: Array  # of their pairs with the item, in events
    users: Array  # who have both, if they were counted
    totals: Array  # the weight of all the item's pairs


def recency(times: Array, now: int, half_life: float) -> Array:
    """Each event's weight. The half-life is in hours."""
    return np.rint(_EVENT_UNIT * np.exp2(np.minimum(times - now, 0) / (half_life * HOUR))).astype(np.int32)


def popularity(histories: Histories, weights: Array, items: int) -> Array:
    """For each item, the weights of its users' last events with it."""
    return np.bincount(histories.items, weights * histories.is_latest, items).astype(np.int64)


class PairCounter:
    def __init__(self, histories: Histories, items: int) -> None:
        self._histories = histories
        self._users = owners(histories.offsets)
        self._events, self._starts = group(histories.items, items)
        self._set_offsets = offsets_of(histories.is_latest)[histories.offsets]
        self._set_items = histories.items[histories.is_latest]

    def count(
        self, asked: Array, fillers: Array, best: int, reach: Reach, weights: Array, least_users: int
    ) -> Evidence:
        """`weights` are the events'. Users are counted unless `least_users` is 0, which is quicker."""
        histories = self._histories
        if reach.steps:
            forwards = _STEP_UNIT / np.arange(1, reach.steps + 1) ** reach.falloff
            steps = np.concatenate([reach.backwards * forwards[::-1], [0], forwards])
            user_weights = np.zeros(len(self._set_offsets) - 1)
        else:
            steps = np.zeros(1)
            user_weights = _STEP_UNIT / np.maximum(np.diff(self._set_offsets) - 1, 1) ** reach.falloff
        shape = len(asked), len(fillers) + best
        found = Evidence(np.full(shape, -1, np.int32), np.zeros(shape), np.zeros(shape, np.int32), np.zeros(len(asked)))
        found.others[:, : len(fillers)] = fillers
        items = len(self._starts) - 1
        _count(
            numbers(asked),
            (self._starts, self._events, self._users),
            (numbers(histories.offsets), numbers(histories.items, np.int32), numbers(weights, np.int32)),
            (
                numbers(self._set_offsets),
                numbers(self._set_items, np.int32),
                numbers(weights[histories.is_latest], np.int32),
            ),
            numbers(histories.is_latest, np.bool_),
            (numbers(np.rint(steps)), numbers(np.ceil(user_weights))),
            (np.zeros(items, np.int64), np.zeros(items, np.int32), np.empty(items + 1, np.int32)),
            len(fillers),
            least_users,
            found,
        )
        return found


@compiled(_nrt=False)
def _count(
    asked: Array,
    by_item: tuple[Array, Array, Array],
    histories: tuple[Array, Array, Array],
    sets: tuple[Array, Array, Array],
    is_latest: Array,
    reach: tuple[Array, Array],
    room: tuple[Array, Array, Array],
    fillers: int,
    least_users: int,
    found: Evidence,
) -> None:
    """A pair is as old as the older of its events."""
    starts, events, users = by_item
    offsets, items, weights = histories
    set_offsets, set_items, set_weights = sets
    step_weights, user_weights = reach
    sums, shared, touched = room
    steps = len(step_weights) // 2
    for row in range(len(asked)):
        item = asked[row]
        met = 0
        for place in range(starts[item], starts[item + 1]):
            event = events[place]
            user = users[event]
            weight = np.int64(weights[event])
            if is_latest[event] and (least_users or (weight and not steps)):
                for at in range(uint64(set_offsets[user]), uint64(set_offsets[user + 1])):
                    other = uint64(set_items[at])
                    touched[met] = other
                    met += (shared[other] | sums[other]) == 0
                    shared[other] += 1
                    sums[other] += min(weight, set_weights[at]) * user_weights[user]
            if steps and weight:
                for near in range(max(offsets[user], event - steps), min(offsets[user + 1], event + steps + 1)):
                    other = uint64(items[uint64(near)])
                    added = min(weight, weights[uint64(near)]) * step_weights[uint64(near - event + steps)]
                    touched[met] = other
                    met += ((shared[other] | sums[other]) == 0) & (added > 0)
                    sums[other] += added
        sums[item] = 0
        total = 0
        for place in range(met):
            sums[touched[place]] *= shared[touched[place]] >= least_users
            total += sums[touched[place]]
        found.totals[row] = total / (_EVENT_UNIT * _STEP_UNIT)
        _take_best(found, row, fillers, sums, shared, touched[:met])


@compiled(_nrt=False)
def _take_best(found: Evidence, row: int, fillers: int, sums: Array, shared: Array, touched: Array) -> None:
    """It leaves `sums` and `shared` clear. The lower number wins a tie."""
    others = found.others[row]
    weights = found.weights[row]
    last = len(others) - 1
    for column in range(fillers):
        weights[column] = sums[others[column]] / (_EVENT_UNIT * _STEP_UNIT)
        sums[others[column]] = 0
    end = fillers
    for other in touched:
        weight = sums[other] / (_EVENT_UNIT * _STEP_UNIT)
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
