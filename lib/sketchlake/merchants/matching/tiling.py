"""What two texts have in common.

Greedy string tiling finds the runs of symbols that both texts have, in any order, and takes the longest runs first.
Each symbol gets a credit from 0, if the other text lacks it, to 1, if the other text has it too.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import LANES, bits_between, inlined, kernel, ones, trailing_zeros
from sketchlake.merchants.parsing.spelling import LIKE_LETTERS
from sketchlake.text.symbols import IDEOGRAPH, LETTER, class_of

Span = tuple[int, int]  # where a text starts among the symbols, and where it ends

_MOST_RUNS = 256
_PLACE_BITS = 10
_PLACE_MASK = (1 << _PLACE_BITS) - 1
_ALL_LANES = (1 << LANES) - 1
_TELLING_LETTERS = 4  # a shorter run of letters counts only at the start of a word in both texts
_LONE_IDEOGRAPH = 0.5  # the credit for an ideograph that matches while its neighbours do not
_HOMOPHONE = 0.9  # the credit for an ideograph that matches only in sound
_TYPO = 0.9  # the credit for a word that differs only by a typo or by its spelling
_LONGEST_WORD = 64
_A, _E, _H, _I, _O, _U = map(ord, "aehiou")


class Text(NamedTuple):
    """The symbols of many texts, one text after another."""

    symbols: Array
    sounds: Array
    starts: Array  # whether a word starts at the symbol


def room_for_runs() -> Array:
    return np.empty(_MOST_RUNS, np.int64)


@inlined
def tile(text: Text, a: Span, b: Span, credits: Array, runs: Array) -> int:
    """Sets the credit, up to 1, of each symbol of the spans `a` and `b`. Returns the longest common run's length.

    `credits` has a row for each span, counted from the span's start.
    """
    _clear(credits, 0, a[1] - a[0])
    _clear(credits, 1, b[1] - b[0])
    symbols = text.symbols
    count, longest = _find_runs(text, a, b, runs)
    for number in range(count):
        run = runs[number]
        length = -(run >> 2 * _PLACE_BITS)
        first_i = run >> _PLACE_BITS & _PLACE_MASK
        first_j = run & _PLACE_MASK
        credit = _LONE_IDEOGRAPH if length == 1 and class_of(symbols[a[0] + first_i]) == IDEOGRAPH else 1.0
        for step in range(length):
            i = first_i + step
            j = first_j + step
            if not (credits[0, uint64(i)] or credits[1, uint64(j)]):
                is_same = symbols[uint64(a[0] + i)] == symbols[uint64(b[0] + j)]
                credits[0, uint64(i)] = credits[1, uint64(j)] = credit if is_same else _HOMOPHONE
    return longest


@inlined
def _clear(credits: Array, side: int, length: int) -> None:
    """Most texts are short, and a fixed number of zeros is written without a loop."""
    for place in range(2 * LANES):
        credits[side, place] = 0
    for place in range(2 * LANES, length):
        credits[side, place] = 0


@inlined
def _find_runs(text: Text, a: Span, b: Span, runs: Array) -> tuple[int, int]:
    """Lists the runs that deserve credit, longest first. Returns their number, and the length of the longest run.

    A run is one integer: its negated length, and then its places in `a` and in `b`.
    """
    symbols, sounds, starts = text
    count = longest = 0
    for i in range(a[0], a[1]):
        sound = sounds[uint64(i)]
        before = sounds[uint64(i - 1)] if i > a[0] else -1
        for first in range(b[0], b[1], LANES):
            found = _run_starts(sounds, first, b, sound, before)
            while found:
                j = first + trailing_zeros(found)
                found &= found - 1
                length = _run_length(sounds, i, j, min(a[1] - i, b[1] - j))
                if length == 1 and symbols[uint64(i)] != symbols[uint64(j)]:
                    continue
                longest = max(longest, length)
                if class_of(sound) == LETTER and length < _TELLING_LETTERS:
                    word_ends = (i + length == a[1] or starts[i + length]) + (j + length == b[1] or starts[j + length])
                    if not (starts[i] and starts[j] and length + word_ends >= 3):
                        continue
                if count < _MOST_RUNS:
                    _insert(runs, count, -length << 2 * _PLACE_BITS | i - a[0] << _PLACE_BITS | j - b[0])
                    count += 1
    return count, longest


@inlined
def _equal_bits(items: Array, start: int, stop: int, value: int) -> int:
    return bits_between(items, start, stop, value, value)


@inlined
def _run_starts(items: Array, first: int, span: Span, item: int, before: int) -> int:
    """Bits for the places from `first` on that hold the item, and that do not follow the item `before`."""
    follows = _equal_bits(items, first, span[1], before) << 1
    if first > span[0]:
        follows |= items[first - 1] == before
    return _equal_bits(items, first, span[1], item) & ~follows


@inlined
def _run_length(items: Array, i: int, j: int, most: int) -> int:
    length = 1
    while length < most and items[uint64(i + length)] == items[uint64(j + length)]:
        length += 1
    return length


@inlined
def _insert(ordered: Array, count: int, value: int) -> None:
    place = count
    while place and ordered[uint64(place - 1)] > value:
        ordered[uint64(place)] = ordered[uint64(place - 1)]
        place -= 1
    ordered[uint64(place)] = value


@inlined
def longest_common_substring(symbols: Array, a: Span, b: Span) -> int:
    longest = 0
    for i in range(a[0], a[1]):
        before = symbols[uint64(i - 1)] if i > a[0] else -1
        for first in range(b[0], b[1], LANES):
            found = _run_starts(symbols, first, b, symbols[uint64(i)], before)
            while found:
                j = first + trailing_zeros(found)
                found &= found - 1
                longest = max(longest, _run_length(symbols, i, j, min(a[1] - i, b[1] - j)))
    return longest


@inlined
def longest_common_subsequence(symbols: Array, a: Span, b: Span, carries: Array) -> int:
    """By the bit-parallel method of Hyyrö (2004). `carries` needs room for each symbol of `a`."""
    length = 0
    for first in range(b[0], b[1], LANES):
        unmatched = _ALL_LANES
        for i in range(a[0], a[1]):
            matches = unmatched & _equal_bits(symbols, first, b[1], symbols[uint64(i)])
            total = unmatched + matches + (carries[uint64(i - a[0])] if first > b[0] else 0)
            carries[uint64(i - a[0])] = total >> LANES
            unmatched = (total | unmatched - matches) & _ALL_LANES
        length += LANES - ones(unmatched)
    return length


@kernel
def credit_initials(text: Text, a: Span, b: Span, credits: Array, side: int) -> None:
    """Credits a word of `a` that abbreviates words of `b`, such as CC for Community Club. `side` is the row of `a`."""
    symbols, _, starts = text
    for i in range(a[0], a[1] - 1):
        if not starts[i] or starts[i + 1] or credits[side, i - a[0]]:
            continue
        for j in range(b[0], b[1]):
            at = i
            to = j
            while (
                at < a[1]
                and to < b[1]
                and starts[to]
                and symbols[at] == symbols[to]
                and not credits[1 - side, to - b[0]]
            ):
                at = at + 1
                to = to + 1
                while to < b[1] and not starts[to]:
                    to += 1
                if at - i >= 2 and (at == a[1] or starts[at]) and to - j >= 3 * (at - i):
                    for place in range(i, at):
                        credits[side, place - a[0]] = 1
                    for place in range(j, to):
                        credits[1 - side, place - b[0]] = 1
                    return


@kernel
def credit_typos(text: Text, a: Span, b: Span, credits: Array, room: Array) -> None:
    """Credits words of letters that are nearly the same, such as Llyods and Lloyds, or Mueller and Müller."""
    i = a[0]
    while i < a[1]:
        i_end, lacks_credit = _uncredited_word(text, i, a, credits[0])
        j = b[0] if lacks_credit else b[1]
        while j < b[1]:
            j_end, other_lacks_credit = _uncredited_word(text, j, b, credits[1])
            if other_lacks_credit and _are_alike(text.symbols[i:i_end], text.symbols[j:j_end], room):
                credits[0, i - a[0] : i_end - a[0]] = _TYPO
                credits[1, j - b[0] : j_end - b[0]] = _TYPO
                break
            j = j_end
        i = i_end


@kernel
def _uncredited_word(text: Text, start: int, span: Span, credits: Array) -> tuple[int, bool]:
    """Where the word ends, and whether it is a word of letters in which some letter has no credit."""
    end = start + 1
    lacks_credit = credits[start - span[0]] == 0
    while end < span[1] and not text.starts[end]:
        end, lacks_credit = end + 1, lacks_credit or credits[end - span[0]] == 0
    return end, lacks_credit and 4 <= end - start <= _LONGEST_WORD and class_of(text.symbols[start]) == LETTER


@kernel
def _are_alike(a: Array, b: Array, room: Array) -> bool:
    """Whether two words differ by at most a typo, either as they are written or as they sound."""
    for by_sound in range(2):
        other = room[_LONGEST_WORD:]
        if _differ_by_a_typo(room[: _letters(a, by_sound > 0, room)], other[: _letters(b, by_sound > 0, other)]):
            return True
    return False


@kernel
def _differ_by_a_typo(one: Array, other: Array) -> bool:
    """A typo is two swapped letters or, in a longer word, one wrong, missing or added letter."""
    shorter = min(len(one), len(other))
    head = 0
    tail = 0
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
    """Copies the word, and returns the length of the copy.

    A copy by sound leaves out doubled letters, `h` and the `e` of an umlaut, and has `e` for `yo`.
    """
    count = 0
    for symbol in word:
        letter = LIKE_LETTERS[symbol] if symbol < len(LIKE_LETTERS) else symbol
        last = out[count - 1] if count else 0
        if not by_sound:
            out[count] = symbol
            count = count + 1
        elif letter == _O and last == _I and count > 3:
            out[count - 1] = _E
        elif not (letter == last or (letter == _H and count) or (letter == _E and last in (_A, _O, _U))):
            out[count] = letter
            count = count + 1
    return count
