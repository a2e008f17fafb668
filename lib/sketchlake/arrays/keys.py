"""Grouping and joining on 64-bit hashes. Sorting, or Arrow's hash tables, take several times as long."""

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from sketchlake.arrays.buffers import Array, offsets_of, unpack
from sketchlake.arrays.murmur import SEED, avalanche, murmur
from sketchlake.arrays.processor import compiled, inlined, kernel, prefetch

_AHEAD = 16  # how many items ahead memory is prefetched
_SPARE_SLOTS = 8  # at most, for each key of a hash table


def numbers(values: pa.Array | Array, dtype: type[np.generic] = np.int64) -> Array:
    """A contiguous, read-only NumPy array. Its Numba type is always the same, so that a kernel compiles once."""
    array = np.ascontiguousarray(values, dtype).view()
    array.flags.writeable = False
    return array


def hash_texts(texts: pa.Array, seeds: Array | None = None) -> Array:
    """A key for each text. Null gets the key of the empty text."""
    seeds = np.full(len(texts), SEED) if seeds is None else seeds
    return _hash_texts(*unpack(texts.fill_null("") if texts.null_count else texts), numbers(seeds))


@compiled
def _hash_texts(offsets: Array, data: Array, seeds: Array) -> Array:
    keys = np.empty(len(seeds), np.int64)
    for row in range(len(seeds)):
        keys[row] = murmur(data, offsets[row], offsets[row + 1], seeds[row])[0]
    return keys


def scramble(keys: Array, salt: int = 0) -> Array:
    """Maps keys to keys that look random. Different keys stay different."""
    return _scramble(numbers(keys), salt)


@compiled
def _scramble(keys: Array, salt: int) -> Array:
    scrambled = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        scrambled[i] = avalanche(uint64(keys[i] + salt))
    return scrambled


def part_of(keys: Array, parts: int) -> Array:
    """The part that each key belongs to. Its high bits decide."""
    homes = np.empty(len(keys), np.int32)
    _choose_parts(numbers(keys), parts, homes)
    return homes


@compiled
def _choose_parts(keys: Array, parts: int, homes: Array) -> None:
    for i in range(len(keys)):
        homes[i] = (keys[i] >> 32 & 0x7FFFFFFF) * parts >> 31


class KeyNumbers:
    """Numbers the distinct keys in order of appearance, in a hash table."""

    def __init__(self, keys: pa.Array | Array, lookups: int = 0) -> None:
        """A search is quicker in an emptier table, so the table is larger if many `lookups` are expected."""
        keys = numbers(keys)
        least_slots = len(keys) * 3 // 2 + min(lookups, _SPARE_SLOTS * len(keys)) + 1
        # NumPy allocates, because it asks the system for huge pages and Numba does not.
        self._slots = np.zeros(1 << least_slots.bit_length(), np.int32)
        self._shift = 64 - (len(self._slots) - 1).bit_length()
        self._distinct = np.empty_like(keys)
        self.ids = np.empty(len(keys), np.int32)  # each key's number
        firsts = np.empty(len(keys), np.int32)
        count = _number(keys, self._slots, self._shift, self.ids, firsts, self._distinct)
        self.firsts = firsts[:count]  # each number's first place

    def find(self, sought: pa.Array | Array) -> Array:
        """Each sought key's number, or -1 if it has none."""
        ids = np.empty(len(sought), np.int32)
        _look_up(numbers(sought), self._slots, self._shift, self._distinct, ids)
        return ids


def dense_ids(keys: pa.Array | Array) -> tuple[Array, Array]:
    """Numbers the distinct keys in order of appearance. Returns each key's number, and each number's first place."""
    numbered = KeyNumbers(keys)
    return numbered.ids, numbered.firsts


@compiled
def _first_slot(key: int, shift: int) -> int:
    return uint64(key) * uint64(0x9E3779B97F4A7C15) >> uint64(shift)


@inlined
def _slot_of(keys: Array, i: int, slots: Array, shift: int, distinct: Array) -> int:
    """The slot that holds keys[i], or the empty one in which it belongs.

    `slots` is a hash table with linear probing. A slot holds a key's number plus 1, or 0 if it is empty.
    """
    if i + 2 * _AHEAD < len(keys):
        prefetch(slots, _first_slot(keys[i + 2 * _AHEAD], shift))
        prefetch(distinct, slots[_first_slot(keys[i + _AHEAD], shift)] - 1)
    slot = _first_slot(keys[i], shift)
    while slots[slot] and distinct[uint64(slots[slot] - 1)] != keys[i]:
        slot = (slot + uint64(1)) & uint64(len(slots) - 1)
    return slot


@kernel
def _number(keys: Array, slots: Array, shift: int, ids: Array, firsts: Array, distinct: Array) -> int:
    count = 0
    for i in range(len(keys)):
        slot = _slot_of(keys, i, slots, shift, distinct)
        if not slots[slot]:
            distinct[count] = keys[i]
            firsts[count] = i
            count += 1
            slots[slot] = count
        ids[i] = slots[slot] - 1
    return count


@kernel
def _look_up(keys: Array, slots: Array, shift: int, distinct: Array, ids: Array) -> None:
    for i in range(len(keys)):
        ids[i] = slots[_slot_of(keys, i, slots, shift, distinct)] - 1


def find(distinct: pa.Array | Array, sought: pa.Array | Array) -> Array:
    """Each sought key's place among the distinct keys, or -1 if it is not there."""
    return KeyNumbers(distinct, lookups=len(sought)).find(sought)


def is_among(keys: pa.Array | Array, sought: pa.Array | Array) -> Array:
    return find(keys, sought) >= 0


class KeySet:
    """Some keys, to be found among very many. A table of their bits rules out nearly all the others quickly.

    Keys must be hashes. They are compared without `ignored_bits`, which must be among the lowest 8.
    """

    def __init__(self, keys: Array, ignored_bits: int = 0) -> None:
        self._compared_bits = ~ignored_bits
        self._keys = np.sort(numbers(keys) & self._compared_bits)
        self._may_be_sought = np.zeros(1 << min(256 * len(keys), 1 << 22).bit_length(), bool)
        self._may_be_sought[self._keys >> 8 & len(self._may_be_sought) - 1] = True

    def places_in(self, keys: pa.Array | Array) -> Array:
        """The places of the given keys that are in the set."""
        keys = numbers(keys)
        places = np.empty(len(keys), np.int64)
        places = places[: _passing(keys, self._may_be_sought, places)]
        found = keys[places] & self._compared_bits
        return places[self._keys.take(self._keys.searchsorted(found), mode="clip") == found]


@compiled
def _passing(keys: Array, may_be_sought: Array, places: Array) -> int:
    count = 0
    for place in range(len(keys)):
        if may_be_sought[uint64(keys[place] >> 8 & len(may_be_sought) - 1)]:
            places[count] = place
            count += 1
    return count


def unique(keys: pa.Array | Array) -> Array:
    return numbers(keys)[dense_ids(keys)[1]]


def distinct_rows(batch: pa.RecordBatch, *key_columns: str) -> pa.RecordBatch:
    """The first row of each key, or of each combination of keys."""
    keys = numbers(batch[key_columns[0]])
    for name in key_columns[1:]:
        keys = scramble(keys) + numbers(batch[name])
    firsts = dense_ids(keys)[1]
    return batch if len(firsts) == len(batch) else batch.take(firsts)


def group(ids: Array, count: int) -> tuple[Array, Array]:
    """A stable sort by id. Returns the sorted places, and where the places of each id start."""
    order = np.empty(len(ids), np.int32)
    return order, _group(numbers(ids, np.int32), count, order)


@compiled
def _group(ids: Array, count: int, order: Array) -> Array:
    offsets = np.zeros(count + 2, np.int64)
    for number in ids:
        offsets[uint64(number + 2)] += 1
    offsets = np.cumsum(offsets)
    for place in range(len(ids)):
        if place + 2 * _AHEAD < len(ids):
            prefetch(offsets, ids[place + 2 * _AHEAD] + 1)
            prefetch(order, offsets[uint64(ids[place + _AHEAD] + 1)])
        cursor = uint64(ids[place] + 1)
        order[uint64(offsets[cursor])] = place
        offsets[cursor] += int64(1)
    return offsets[:-1]


def owners(offsets: Array) -> Array:
    """For each item of consecutive lists, its list's number."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def positions(sizes: Array) -> Array:
    """For each item of consecutive lists of these sizes, its place in its list."""
    return np.arange(sizes.sum()) - np.repeat(offsets_of(sizes)[:-1], sizes)


def spans(offsets: Array, chosen: Array) -> tuple[Array, Array]:
    """Takes some of consecutive lists. Returns their sizes, and the places that their items had."""
    sizes = offsets[chosen + 1] - offsets[chosen]
    taken = offsets_of(sizes)
    return sizes, np.arange(taken[-1]) + np.repeat(offsets[chosen] - taken[:-1], sizes)


def lists(offsets: Array, items: pa.Array | Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets, items)


def unlist(column: pa.Array, dtype: type[np.generic] = np.int64) -> tuple[Array, Array]:
    """The offsets, which start at zero, and the items of a list array that has no nulls."""
    offsets = numbers(column.offsets)
    return numbers(offsets - offsets[0]), numbers(column.flatten(), dtype)
