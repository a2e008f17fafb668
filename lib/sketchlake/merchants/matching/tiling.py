"""Which symbols of two texts the other has too, in any order: their common runs, laid down longest first."""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import kernel
from sketchlake.merchants.parsing.spelling import LIKE_LETTERS
from sketchlake.text.symbols import IDEOGRAPH, LETTER, class_of

_MOST_RUNS = 256
_LONE_IDEOGRAPH, _HOMOPHONE = 0.5, 0.9  # the credit for one that matches without a neighbour, or only in sound
_SLIP = 0.9  # the credit for a word that is the other's but for a slip or a spelling
_LONGEST_WORD = 64
_A, _E, _H, _I, _O, _U = map(ord, "aehiou")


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


@kernel
def credit_slips(text: Text, a: tuple[int, int], b: tuple[int, int], credits: Array, room: Array) -> None:
    """Words of letters without full credit that are alike, as Llyods and Lloyds are, or Mueller and Müller."""
    i = a[0]
    while i < a[1]:
        i_end, is_open = _open_word(text, i, a, credits[0])
        j = b[0] if is_open else b[1]
        while j < b[1]:
            j_end, is_other_open = _open_word(text, j, b, credits[1])
            if is_other_open and _are_alike(text.symbols[i:i_end], text.symbols[j:j_end], room):
                credits[0, i - a[0] : i_end - a[0]] = _SLIP
                credits[1, j - b[0] : j_end - b[0]] = _SLIP
                break
            j = j_end
        i = i_end


@kernel
def _open_word(text: Text, start: int, span: tuple[int, int], credits: Array) -> tuple[int, bool]:
    """Where the word ends, and whether it is one of letters that lacks credit."""
    end, lacks_credit = start + 1, credits[start - span[0]] == 0
    while end < span[1] and not text.starts[end]:
        end, lacks_credit = end + 1, lacks_credit or credits[end - span[0]] == 0
    return end, lacks_credit and 4 <= end - start <= _LONGEST_WORD and class_of(text.symbols[start]) == LETTER


@kernel
def _are_alike(a: Array, b: Array, room: Array) -> bool:
    """As they are written, or by sound."""
    for by_sound in range(2):
        other = room[_LONGEST_WORD:]
        if _differ_by_a_slip(room[: _letters(a, by_sound > 0, room)], other[: _letters(b, by_sound > 0, other)]):
            return True
    return False


@kernel
def _differ_by_a_slip(one: Array, other: Array) -> bool:
    """At most by two letters swapped or, in a longer word, by one that is wrong, missing or added."""
    shorter, head, tail = min(len(one), len(other)), 0, 0
    while head < shorter and one[head] == other[head]:
        head += 1
    while head + tail < shorter and one[len(one) - 1 - tail] == other[len(other) - 1 - tail]:
        tail += 1
    differing = max(len(one), len(other)) - head - tail
    if differing == 2 and len(one) == len(other):
        return head > 0 and one[head] == other[head + 1] and one[head + 1] == other[head]
    return head > 0 and (differing == 0 or (differing == 1 and shorter >= 5 + (len(one) == len(other))))


@kernel
def _letters(word: Array, by_sound: bool, out: Array) -> int:
    """By sound: without doubled letters, `h`, and the `e` of an umlaut, and with `e` for `yo`. Returns the length."""
    count = 0
    for symbol in word:
        letter, last = LIKE_LETTERS[symbol] if symbol < len(LIKE_LETTERS) else symbol, out[count - 1] if count else 0
        if not by_sound:
            out[count], count = symbol, count + 1
        elif letter == _O and last == _I and count > 3:
            out[count - 1] = _E
        elif not (letter == last or (letter == _H and count) or (letter == _E and last in (_A, _O, _U))):
            out[count], count = letter, count + 1
    return count
