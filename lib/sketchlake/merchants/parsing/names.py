"""A name as region, brand, dishes and branch, with a weight for each symbol by how rare its word is."""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled, kernel
from sketchlake.merchants.parsing import lexicon as kinds
from sketchlake.merchants.parsing.cleaning import LONGEST
from sketchlake.merchants.parsing.frequencies import Frequencies, frequency
from sketchlake.merchants.parsing.lexicon import code_of, kind_of
from sketchlake.text.symbols import BREAK, CLOSE, IDEOGRAPH, LETTER, MARK, OPEN, Texts, class_of, extend, hash_of
from sketchlake.text.words import TOTAL_FREQUENCY, Words, cut, room_for_words

REGION, BRAND, DISH, NOISE, BRANCH, DROPPED = range(6)
LATER = 1  # extends a word's key to that of its count after a name's first word, where brands are rare

_SHOP = ord("店")
_ROAD_ENDS = tuple(map(ord, "路街道巷"))
_DIRECTIONS = tuple(map(ord, "东南西北中"))
# What follows one of these in a name is an outlet within it.
_HOSTS = tuple(ord(first) << 16 | ord(second) for first, second in ("酒店", "宾馆", "大厦", "广场"))
_RAREST = 3e-4  # a word weighs no more for being rarer, so that weights mean the same in a small input and a large one
_PRIORS = (0.0, 0.01, 0.01, 0.02, 0.2, 0.0, 0.02)  # the least share of names with a word of each kind
_DISH_SHARE = 0.003


class Names(NamedTuple):
    """The symbols of names, without marks."""

    offsets: Array
    symbols: Array
    starts: Array  # whether a word starts at the symbol
    roles: Array
    is_facility: Array  # such as a car park, a gate, or a hotel's restaurant
    weights: Array  # a rare ideograph has 1, and a rare word of letters 2 in all
    regions: Array  # a code for each name


def parse_names(texts: Texts, lexicon: Array, common: Frequencies) -> Names:
    size, count = len(texts.symbols), len(texts.offsets) - 1
    each = (np.zeros(size, kind) for kind in (np.int32, np.bool_, np.int8, np.bool_, np.float32))
    names = Names._make([np.zeros(count + 1, np.int64), *each, np.zeros(count, np.int32)])
    _parse(texts, lexicon, common, room_for_words(LONGEST), np.empty(LONGEST + 1, np.int8), names)
    return Names._make([names.offsets, *(values[: names.offsets[-1]] for values in names[1:-1]), names.regions])


@kernel
def _parse(texts: Texts, lexicon: Array, common: Frequencies, words: Words, roles: Array, out: Names) -> None:
    (offsets, symbols, starts, all_roles, is_facility, weights, regions), at = out, 0
    for row in range(len(regions)):
        text = texts.symbols[texts.offsets[row] : texts.offsets[row + 1]]
        cut(lexicon, text, words)
        regions[row] = _assign_roles(text, words, lexicon, common, roles)
        start, is_inside = 0, False
        while start < len(text):
            end = words.ends[start]
            if roles[start] != DROPPED:
                weight, starts[at] = _weight(text, start, end, words.slots[start], lexicon, common), True
                for place in range(start, end):
                    symbols[at], all_roles[at], weights[at] = text[place], roles[start], weight
                    is_facility[at] = kind_of(lexicon, words.slots[start]) == kinds.FACILITY or (
                        is_inside and roles[start] < NOISE
                    )
                    at += class_of(text[place]) != MARK
            is_inside |= start >= 2 and end - start >= 2 and text[end - 2] << 16 | text[end - 1] in _HOSTS
            start = end
        offsets[row + 1] = at


@kernel
def _weight(text: Array, start: int, end: int, slot: int, lexicon: Array, common: Frequencies) -> float:
    share = max(frequency(common, hash_of(text, start, end)), _PRIORS[kind_of(lexicon, slot)], _RAREST)
    if slot >= 0 and kind_of(lexicon, slot) == kinds.OTHER:  # a name has about four words
        share = max(share, min(4 * np.exp(lexicon[slot].log_frequency) / TOTAL_FREQUENCY, 0.005))
    rarity, length = np.log(min(share, 0.5)) / np.log(_RAREST), end - start
    return rarity * min(2, 0.6 * length) / length if class_of(text[start]) == LETTER else rarity


@kernel
def _assign_roles(text: Array, words: Words, lexicon: Array, common: Frequencies, roles: Array) -> int:
    """A role at the start of each word. Returns the region's code."""
    has_ideographs = False
    for symbol in text:
        has_ideographs |= class_of(symbol) == IDEOGRAPH
    region = brand = main = depth = start = tail = 0
    has_dish = is_past_break = False
    while start < len(text):
        end, slot, symbol = words.ends[start], words.slots[start], text[start]
        kind = kind_of(lexicon, slot)
        if class_of(symbol) == MARK:
            role = DROPPED
            depth = depth + 1 if symbol == OPEN and main else max(depth - (symbol == CLOSE), 0)
            is_past_break |= symbol == BREAK and main > 0 and not has_ideographs
            tail = end if brand >= 2 and not depth and end < len(text) and symbol != CLOSE else tail
        elif depth or is_past_break:
            is_city = kinds.SHORT_REGION <= kind <= kinds.FULL_REGION and code_of(lexicon, slot) % 100 == 0
            is_idle = kind == kinds.NOISE or (is_city and not is_road_name(text, end)) or (symbol == _SHOP)
            role = DROPPED if is_idle else BRANCH
        else:
            role = _role_in_main(text, start, end, kind, brand, has_dish, common)
            region = code_of(lexicon, slot) if role == REGION else region
            has_dish |= role == DISH and brand >= 2
            is_known_end = kind == kinds.BRAND or (kind == kinds.DISH and brand >= 2 and end < len(text) - 1)
            tail = end if is_known_end else tail
            brand += (end - start) * (role == BRAND)
            main += role != NOISE
        roles[start:end] = role
        start = end
    _find_bare_branch(text, tail, words, lexicon, roles)
    if not brand:  # it is never empty: the rest stands in
        for place in range(len(text)):
            is_rest = roles[place] in (REGION, DISH) or (roles[place] == NOISE and not main)
            roles[place] = BRAND if is_rest else roles[place]
    return region


@kernel
def _role_in_main(text: Array, start: int, end: int, kind: int, brand: int, has_dish: bool, common: Frequencies) -> int:
    is_ideograph = class_of(text[start]) == IDEOGRAPH
    if kind == kinds.BRAND:
        return BRAND
    if kind == kinds.NOISE:
        return NOISE
    if kinds.SHORT_REGION <= kind <= kinds.FULL_REGION and not brand and not is_road_name(text, end):
        return REGION
    if end - start == 1 and brand < 2:
        return BRAND
    if kind in (kinds.DISH, kinds.FACILITY) or (is_ideograph and has_dish):
        return DISH
    is_common = end - start > 1 and frequency(common, extend(hash_of(text, start, end), LATER)) >= _DISH_SHARE
    return DISH if is_common and brand >= 2 else BRAND


@kernel
def _find_bare_branch(text: Array, tail: int, words: Words, lexicon: Array, roles: Array) -> None:
    """In 海底捞火锅西二旗店, what follows the last known word is a branch, since it ends in 店."""
    last = len(text) - 1
    if tail and last - tail >= 2 and text[last] == _SHOP and roles[last] != DROPPED:
        start = tail
        while words.ends[start] <= last:
            start = words.ends[start]
        if start == last or kind_of(lexicon, words.slots[start]) != kinds.DISH:
            for place in range(tail, last + 1):
                is_idle = roles[place] == DROPPED or roles[place] == NOISE or (place == start == last)
                roles[place] = DROPPED if is_idle else BRANCH


@kernel
def is_road_name(text: Array, end: int) -> bool:
    """Whether the region's name that ends here only names a road, as in 陕西南路."""
    end += end < len(text) and text[end] in _DIRECTIONS
    end += end < len(text) and (class_of(text[end]) > IDEOGRAPH or text[end] == ord("大"))
    return end < len(text) and text[end] in _ROAD_ENDS


@compiled
def part(names: Names, roles: int) -> Texts:
    """The symbols whose role's bit is set."""
    offsets, symbols, at = np.zeros(len(names.offsets), np.int64), np.empty(len(names.symbols) + 1, np.int32), 0
    for row in range(len(offsets) - 1):
        for place in range(names.offsets[row], names.offsets[row + 1]):
            symbols[at] = names.symbols[place]
            at += roles >> names.roles[place] & 1
        offsets[row + 1] = at
    return Texts(offsets, symbols[:at])


def words_of(names: Names, wanted: Array) -> tuple[Array, Texts]:
    """The words whose symbols are wanted, and where each name's begin among them."""
    symbols, starts = names.symbols[wanted], np.flatnonzero(names.starts[wanted])
    firsts = np.append(0, np.cumsum(names.starts & wanted))[names.offsets]
    return firsts, Texts(np.append(starts, len(symbols)), symbols)
