"""Finds the passages that texts share, by winnowing (Schleimer, Wilkerson and Aiken, 2003).

A phrase is a run of 8 tokens. Among every 24 phrases in a row, the least under a fixed order is an anchor of the text.
So about one phrase in twelve is an anchor, and two texts that share a passage of 31 tokens always share an anchor.
"""

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import numbers, owners
from sketchlake.arrays.processor import compiled
from sketchlake.text.tokens import Tokens

PHRASE = 8
WINDOW = 24
_ANCHORS_A_TOKEN = 2 / (WINDOW + 1)

_BASE = 0x9E3779B97F4A7C15
_FIRST_PLACE = pow(_BASE, PHRASE, 1 << 64)  # the weight of a token that has just left the phrase
_ORDER = 0x2545F4914F6CDD1D


def phrases(tokens: Tokens) -> Array:
    """For each token, the hash of the phrase that it ends. It is 0 for a text's first tokens, which end none."""
    hashes = np.empty(len(tokens.hashes), np.int64)
    _phrases(numbers(tokens.offsets), numbers(tokens.hashes), hashes)
    return hashes


@compiled(_nrt=False)
def _phrases(offsets: Array, tokens: Array, hashes: Array) -> None:
    for row in range(len(offsets) - 1):
        phrase = uint64(0)
        first_end = min(offsets[row] + PHRASE - 1, offsets[row + 1])
        for at in range(uint64(offsets[row]), uint64(first_end)):
            phrase = phrase * uint64(_BASE) + uint64(tokens[at])
            hashes[at] = 0
        leaving = uint64(0)
        for at in range(uint64(first_end), uint64(offsets[row + 1])):
            phrase = phrase * uint64(_BASE) + (uint64(tokens[at]) - leaving)
            leaving = uint64(tokens[at - uint64(PHRASE - 1)]) * uint64(_FIRST_PLACE)
            hashes[at] = phrase ^ phrase >> uint64(32)


def anchor_places(offsets: Array, hashes: Array) -> tuple[Array, Array]:
    """Where each text's anchors start, and their places among the `phrases`. A text under 31 tokens has none."""
    ends = np.zeros(len(offsets), np.int64)
    places = np.empty(len(hashes), np.int64)
    _anchor_places(numbers(offsets), numbers(hashes), ends, places)
    return ends, places[: ends[-1]]


@compiled(_nrt=False)
def _anchor_places(offsets: Array, hashes: Array, ends: Array, places: Array) -> None:
    count = 0
    for row in range(len(offsets) - 1):
        chosen = -1
        least = 0
        for last in range(offsets[row] + PHRASE + WINDOW - 2, offsets[row + 1]):
            rank = hashes[uint64(last)] * _ORDER
            if chosen > last - WINDOW and rank >= least:
                continue
            has_left = chosen <= last - WINDOW
            chosen = last
            least = rank
            for place in range(last - 1, last - WINDOW if has_left else last - 1, -1):
                rank = hashes[uint64(place)] * _ORDER
                chosen = place if rank < least else chosen
                least = min(rank, least)
            places[count] = chosen
            count += 1
        ends[row + 1] = count


def anchors(tokens: Tokens) -> tuple[Array, Array]:
    """Offsets, and each text's anchors in their order."""
    hashes = phrases(tokens)
    offsets, places = anchor_places(tokens.offsets, hashes)
    return offsets, hashes[places]


def in_runs(flags: Array, offsets: Array, length: int) -> Array:
    """Which flags stand in a run of so many true ones, within their own list."""
    before = offsets_of(flags)
    starts = np.flatnonzero(before[length:] - before[:-length] == length)
    lists = owners(offsets)
    return covered(starts[lists[starts] == lists[starts + length - 1]], length, len(flags))


def covered(starts: Array, length: int, total: int) -> Array:
    """Which of `total` places lie in a stretch of this length from one of the distinct starts."""
    steps = np.zeros(total + length, np.int8)
    steps[starts] = 1
    steps[starts + length] -= 1
    return np.cumsum(steps[:total], dtype=np.int8) > 0


def least_shared_anchors(shingles: Array, containment: float) -> Array:
    """Well under what an excerpt of so many shingles is expected to share with its host, so that few are missed."""
    return np.maximum(1, np.floor(0.35 * containment**2 * _ANCHORS_A_TOKEN * (shingles - WINDOW)))
