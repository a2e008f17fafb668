"""Finds the passages that texts share, by winnowing (Schleimer, Wilkerson and Aiken, 2003).

A phrase is a run of 8 tokens, and a window is a run of 24 phrases. Each phrase has a rank that looks random. In every
window, the phrase with the least rank is an anchor of the text.
So about one phrase in twelve is an anchor, and two texts that share a passage of 31 tokens always share an anchor.
"""

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import numbers, owners
from sketchlake.arrays.processor import kernel
from sketchlake.text.tokens import Tokens

PHRASE = 8
WINDOW = 24
_ANCHORS_A_TOKEN = 2 / (WINDOW + 1)

_BASE = np.uint64(0x9E3779B97F4A7C15)
_ORDER = 0x2545F4914F6CDD1D  # A phrase's rank is its hash times this number.
_UNORDER = np.uint64(pow(_ORDER, -1, 1 << 64))  # It turns a rank back into the hash.
_GROUP = 4  # The least rank of a window is found from those of its groups of so many phrases.


def phrases(tokens: Tokens) -> Array:
    """For each token, the hash of the phrase that it ends. It is 0 for a text's first tokens, which end none."""
    hashes = np.zeros(len(tokens.hashes), np.int64)
    _phrases(numbers(tokens.offsets), numbers(tokens.hashes), hashes)
    return hashes


@kernel
def _phrases(offsets: Array, tokens: Array, hashes: Array) -> None:
    for row in range(len(offsets) - 1):
        text = slice(offsets[row], offsets[row + 1])
        _hash_phrases(tokens[text], 1, hashes[text][PHRASE - 1 :])


@kernel
def _hash_phrases(text: Array, factor: int, hashes: Array) -> None:
    """No phrase depends on the one before, so the processor hashes several at once."""
    for start in range(len(text) - PHRASE + 1):
        phrase = uint64(0)
        for step in range(PHRASE):
            phrase = phrase * _BASE + uint64(text[uint64(start + step)])
        hashes[start] = (phrase ^ phrase >> uint64(32)) * uint64(factor)


def anchors(tokens: Tokens) -> tuple[Array, Array]:
    """Offsets, and each text's anchors in their order. A text under 31 tokens has none."""
    ends = np.zeros(len(tokens.offsets), np.int64)
    found = np.empty(len(tokens.hashes), np.int64)
    room = np.empty((2, np.diff(tokens.offsets).max(initial=0)), np.int64)
    _anchors(numbers(tokens.offsets), numbers(tokens.hashes), room, ends, found)
    return ends, found[: ends[-1]].copy()


@kernel
def _anchors(offsets: Array, tokens: Array, room: Array, ends: Array, found: Array) -> None:
    count = 0
    for row in range(len(offsets) - 1):
        text = tokens[offsets[row] : offsets[row + 1]]
        windows = len(text) - PHRASE - WINDOW + 2
        if windows > 0:
            _hash_phrases(text, _ORDER, room[0])
            _least_of_windows(room[0], room[1], windows)
            count += _list_changes(room[0][:windows], room[1], found[count:])
        ends[row + 1] = count


@kernel
def _least_of_windows(ranks: Array, of_groups: Array, windows: int) -> None:
    """Replaces each of the first ranks by the least rank of the window that starts there."""
    for start in range(windows + WINDOW - _GROUP):
        least = ranks[start]
        for step in range(1, _GROUP):
            least = min(least, ranks[uint64(start + step)])
        of_groups[start] = least
    for start in range(windows):
        least = of_groups[start]
        for step in range(1, WINDOW // _GROUP):
            least = min(least, of_groups[uint64(start + step * _GROUP)])
        ranks[start] = least


@kernel
def _list_changes(least: Array, starts: Array, found: Array) -> int:
    """Lists a phrase where it becomes the least. A phrase that repeats is listed again after every 24 windows."""
    starts[0] = 0
    changes = uint64(1)
    for window in range(uint64(1), uint64(len(least))):
        starts[changes] = window
        changes += uint64(least[window] != least[window - uint64(1)])
    starts[changes] = len(least)
    count = 0
    for change in range(changes):
        window = starts[change]
        while window < starts[change + uint64(1)]:
            found[count] = uint64(least[uint64(window)]) * _UNORDER
            count += 1
            window += WINDOW
    return count


def in_runs(flags: Array, offsets: Array, length: int) -> Array:
    """Which flags are in a run of at least `length` true flags. A run never continues into the next list."""
    before = offsets_of(flags)
    starts = np.flatnonzero(before[length:] - before[:-length] == length)
    lists = owners(offsets)
    return covered(starts[lists[starts] == lists[starts + length - 1]], length, len(flags))


def covered(starts: Array, length: int, total: int) -> Array:
    """Which of `total` places are in a range of this length that begins at one of the starts, which must differ."""
    steps = np.zeros(total + length, np.int8)
    steps[starts] = 1
    steps[starts + length] -= 1
    return np.cumsum(steps[:total], dtype=np.int8) > 0


def least_shared_anchors(shingles: Array, containment: float) -> Array:
    """The anchors that a candidate must share: about a third of the expected number, so that few are missed."""
    return np.maximum(1, np.floor(0.35 * containment**2 * _ANCHORS_A_TOKEN * (shingles - WINDOW)))
