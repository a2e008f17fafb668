"""Which symbols of two texts the other has too, in any order: their common runs, laid down longest first."""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import kernel
from sketchlake.text.symbols import IDEOGRAPH, LETTER, class_of

_MOST_RUNS = 256
_LONE_IDEOGRAPH, _HOMOPHONE = 0.5, 0.9  # the credit for one that matches without a neighbour, or only in sound


class Text(NamedTuple):
    """Many texts in a row."""

    symbols: Array
    sounds: Array
    starts: Array  # whether a word starts at the symbol


def room_for_runs() -> Array:
    return np.empty(_MOST_RUNS, np.int64)


@kernel
def tile(text: Text, a: tuple[int, int], b: tuple[int, int], credits: Array, runs: Array) -> int:
    """Sets the credit, up to 1, of each symbol of the spans `a` and `b`. Returns the longest common run's length.

    `credits` has a row for each, counted from the span's start.
    """
    symbols, sounds, starts = text
    for side, (first, end) in enumerate((a, b)):
        for place in range(end - first):
            credits[side, place] = 0
    count = longest = 0
    for i in range(a[0], a[1]):
        sound = sounds[np.uint64(i)]
        for j in range(b[0], b[1]):
            if sounds[np.uint64(j)] != sound or (i > a[0] and j > b[0] and sounds[i - 1] == sounds[j - 1]):
                continue
            length = 1
            while i + length < a[1] and j + length < b[1] and sounds[i + length] == sounds[j + length]:
                length += 1
            if length == 1 and symbols[i] != symbols[j]:
                continue
            longest = max(longest, length)
            whole_words = (i + length == a[1] or starts[i + length]) + (j + length == b[1] or starts[j + length])
            is_telling = length >= 4 or (starts[i] and starts[j] and length + whole_words >= 3)
            if (is_telling or class_of(sound) != LETTER) and count < _MOST_RUNS:
                run, place = -length << 20 | i - a[0] << 10 | j - b[0], count
                while place and runs[place - 1] > run:
                    runs[place], place = runs[place - 1], place - 1
                runs[place], count = run, count + 1
    for number in range(count):
        length, i, j = -(runs[number] >> 20), runs[number] >> 10 & 1023, runs[number] & 1023
        credit = _LONE_IDEOGRAPH if length == 1 and class_of(symbols[a[0] + i]) == IDEOGRAPH else 1.0
        for step in range(length):
            if not (credits[0, i + step] or credits[1, j + step]):
                is_same = symbols[a[0] + i + step] == symbols[b[0] + j + step]
                credits[0, i + step] = credits[1, j + step] = credit if is_same else _HOMOPHONE
    return longest


@kernel
def credit_initials(text: Text, a: tuple[int, int], b: tuple[int, int], credits: Array, side: int) -> None:
    """A word of `a` without credit that abbreviates such words of `b`, as CC does Community Club. `side` is a's row."""
    symbols, _, starts = text
    for i in range(a[0], a[1] - 1):
        if not starts[i] or starts[i + 1] or credits[side, i - a[0]]:
            continue
        for j in range(b[0], b[1]):
            at, to = i, j
            while (
                at < a[1]
                and to < b[1]
                and starts[to]
                and symbols[at] == symbols[to]
                and not credits[1 - side, to - b[0]]
            ):
                at, to = at + 1, to + 1
                while to < b[1] and not starts[to]:
                    to += 1
                if at - i >= 2 and (at == a[1] or starts[at]) and to - j >= 3 * (at - i):
                    for place in range(i, at):
                        credits[side, place - a[0]] = 1
                    for place in range(j, to):
                        credits[1 - side, place - b[0]] = 1
                    return
