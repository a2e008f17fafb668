"""Splits a name into region, brand, dishes and branch. Each symbol gets a weight, which is higher in a rarer word."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import positions, spans
from sketchlake.arrays.processor import compiled, inlined, kernel
from sketchlake.merchants.parsing import lexicon as kinds
from sketchlake.merchants.parsing.cleaning import DASH, LONGEST
from sketchlake.merchants.parsing.frequencies import Frequencies, frequency
from sketchlake.merchants.parsing.lexicon import code_of, kind_of
from sketchlake.merchants.parsing.spelling import latin_letters
from sketchlake.merchants.parsing.trades import TRADE_NUMBERS
from sketchlake.text.symbols import BREAK, CLOSE, IDEOGRAPH, LETTER, MARK, OPEN, Texts, class_of, extend, hash_of
from sketchlake.text.words import TOTAL_FREQUENCY, Words, cut, prefetch_words, room_for_words

REGION, BRAND, DISH, NOISE, BRANCH, DROPPED = range(6)
# Added to a word's hash, it gives the key that counts the word only after the first word of a name. Brands are rare in
# that position.
LATER = 1

GENERIC, OWN, LISTED = range(3)  # a name has no brand (such as a car park), a brand, or a brand from the word list

SYMBOL_BITS = 21

_SHOP = ord("店")
_COMPANY_END = tuple(map(ord, "公司"))
_FOOD = TRADE_NUMBERS["food"]
_COMPANY = TRADE_NUMBERS["company"]
_ROAD_ENDS = tuple(map(ord, "路街道巷"))
_DIRECTIONS = tuple(map(ord, "东南西北中"))
_RAREST = 3e-4  # All rarer words get the same weight, so that weights mean the same in small and large inputs.
# For each kind of word: it counts as being in at least this share of the names.
_PRIORS = (0.0, 0.01, 0.01, 0.02, 0.2, 0.0, 0.02)
_DISH_SHARE = 0.003


class Names(NamedTuple):
    """Parsed names. Their symbols leave out all marks."""

    offsets: Array
    symbols: Array
    starts: Array  # whether a word starts at the symbol
    roles: Array
    is_facility: Array  # whether the symbol belongs to a facility, such as a car park, a gate or a ward
    trades: Array  # the trade's number at the last symbol of each word for a trade, except in the branch
    weights: Array  # A rare ideograph weighs 1. The letters of a rare word weigh 2 together.
    regions: Array  # the region code of each name
    brand_kinds: Array  # GENERIC, OWN or LISTED for each name


_OF_SYMBOLS = ("symbols", "starts", "roles", "is_facility", "trades", "weights")


def parse_names(texts: Texts, lexicon: Array, common: Frequencies) -> Names:
    size = len(texts.symbols)
    count = len(texts.offsets) - 1
    each = (np.zeros(size, kind) for kind in (np.int32, np.bool_, np.int8, np.bool_, np.int8, np.float32))
    names = Names._make([np.zeros(count + 1, np.int64), *each, np.zeros(count, np.int32), np.zeros(count, np.int8)])
    _parse(texts, lexicon, common, room_for_words(LONGEST), np.empty(LONGEST + 1, np.int8), names)
    return names._replace(**{field: getattr(names, field)[: names.offsets[-1]] for field in _OF_SYMBOLS})


def mark_own_regions(names: Names, region_starts: Array) -> None:
    """Marks the start of a name as a region if the record's own address is in that region.

    In 建水红运酒店, 建水 is a region if the address is in 建水县. The name alone cannot decide this,
    because some brands, such as 永和, are also names of regions.
    """
    firsts = names.offsets[: len(region_starts)]
    rows = np.flatnonzero((np.diff(names.offsets)[: len(firsts)] > 4) & (region_starts[:, 0] != 0))
    starts = names.symbols[firsts[rows]].astype(np.int64) << SYMBOL_BITS | names.symbols[firsts[rows] + 1]
    firsts = firsts[rows[(region_starts[rows] == starts[:, None]).any(1)]]
    firsts = firsts[(names.roles[firsts[:, None] + np.arange(4)] == BRAND).all(1) & names.starts[firsts + 2]]
    names.roles[np.append(firsts, firsts + 1)] = REGION


def with_latin_spellings(names: Names, rows: Array) -> Names:
    """Appends the Latin spelling of each of these names. Each word keeps its role and its weight."""
    if not len(rows):
        return names
    lengths, places = spans(names.offsets, rows)
    letters = latin_letters().take(names.symbols[places], axis=0, mode="clip").astype(np.int32)
    letters[:, 0] = np.where(letters[:, 0], letters[:, 0], names.symbols[places])  # A number is not changed.
    sizes = np.count_nonzero(letters, axis=1)
    more = {field: np.repeat(getattr(names, field)[places], sizes) for field in _OF_SYMBOLS}
    more["symbols"] = letters[letters > 0]
    more["starts"] &= positions(sizes) == 0
    more["weights"] /= np.repeat(sizes, sizes)
    ends = offsets_of(sizes)[offsets_of(lengths)[1:]]
    starts = np.append(0, ends[:-1])
    # In Latin letters, people write a brand as one word, even if the dictionary splits it.
    more["starts"][1:] &= (more["roles"][1:] != BRAND) | (more["roles"][:-1] != BRAND)
    more["starts"][starts[starts < ends]] = True
    is_kept = positions(ends - starts) < LONGEST
    more = {field: values[is_kept] for field, values in more.items()}
    more["offsets"] = names.offsets[-1] + np.cumsum(np.minimum(ends - starts, LONGEST))
    more |= {"regions": names.regions[rows], "brand_kinds": names.brand_kinds[rows]}
    return Names(**{field: np.append(getattr(names, field), values) for field, values in more.items()})


@kernel
def _parse(texts: Texts, lexicon: Array, common: Frequencies, words: Words, roles: Array, out: Names) -> None:
    at = 0
    for row in range(len(out.regions)):
        text = texts.symbols[texts.offsets[row] : texts.offsets[row + 1]]
        prefetch_words(lexicon, texts.symbols, texts.offsets[row + 1], texts.offsets[min(row + 2, len(out.regions))])
        cut(lexicon, text, words)
        # Brackets at the start hold a slogan if the rest of the name has a brand. Otherwise they hold the brand.
        slogan_end = _bracket_end(text, np.int64(0)) if len(text) and text[0] == OPEN else 0
        for attempt in range(1 + (slogan_end > 0)):
            found = _assign_roles(text, slogan_end * (1 - attempt), words, lexicon, common, roles)
            out.regions[row], out.brand_kinds[row] = found
            if found[1] != GENERIC or (
                _has_promotion(np.int64(0), slogan_end, words, lexicon) and slogan_end < len(text)
            ):
                break
        start = 0
        is_past_place = has_trade = False
        while start < len(text):
            end = words.ends[start]
            slot = words.slots[start]
            is_past_place |= text[start] == DASH
            if roles[start] != DROPPED:
                kind = kind_of(lexicon, slot)
                ends_bracket = end < len(text) and text[end] == CLOSE
                is_word = end - start > 1 or roles[start] == DISH or ends_bracket
                is_trade = is_word and kind in (kinds.OTHER, kinds.DISH, kinds.FACILITY)
                trade = code_of(lexicon, slot) if is_trade and roles[start] != BRANCH else 0
                # (东门) means the east gate, which is a facility. But (东门店) means the East Gate branch.
                is_facility = is_trade and kind == kinds.FACILITY
                is_facility &= roles[start] != BRANCH or ends_bracket or class_of(text[start]) == LETTER
                is_set_off = is_past_place and roles[start] < NOISE and trade != _FOOD
                weight = _weight(text, start, end, slot, lexicon, common)
                out.starts[at] = True
                for place in range(start, end):
                    out.symbols[at] = text[place]
                    out.roles[at] = roles[start]
                    out.weights[at] = weight
                    out.is_facility[at] = is_set_off or is_facility
                    at += class_of(text[place]) != MARK
                is_company = end > 3 and roles[start] != BRANCH and (text[end - 2], text[end - 1]) == _COMPANY_END
                out.trades[at - 1] = _COMPANY if is_company and not has_trade else trade
                has_trade |= trade > 0
                is_past_place |= is_company
            start = end
        out.offsets[row + 1] = at


@inlined
def _bracket_end(text: Array, start: int) -> int:
    """The position after the next closing bracket, or `start` if there is none."""
    for place in range(start, len(text)):
        if text[place] == CLOSE:
            return place + 1
    return start


@inlined
def _has_promotion(start: int, stop: int, words: Words, lexicon: Array) -> bool:
    while start < stop:
        slot = words.slots[start]
        if kind_of(lexicon, slot) == kinds.NOISE and code_of(lexicon, slot) == kinds.PROMOTION:
            return True
        start = words.ends[start]
    return False


@inlined
def _weight(text: Array, start: int, end: int, slot: int, lexicon: Array, common: Frequencies) -> float:
    share = max(frequency(common, hash_of(text, start, end)), _PRIORS[kind_of(lexicon, slot)], _RAREST)
    if slot >= 0 and kind_of(lexicon, slot) == kinds.OTHER:  # The factor is 4 because a name has about four words.
        share = max(share, min(4 * np.exp(lexicon[slot].log_frequency) / TOTAL_FREQUENCY, 0.005))
    rarity = np.log(min(share, 0.5)) / np.log(_RAREST) if share > _RAREST else 1.0
    length = end - start
    return rarity * min(2, 0.6 * length) / length if class_of(text[start]) == LETTER else rarity


@inlined
def _assign_roles(
    text: Array, slogan_end: int, words: Words, lexicon: Array, common: Frequencies, roles: Array
) -> tuple[int, int]:
    """Writes the role of each word into `roles`. Returns the region code and the kind of brand."""
    has_ideographs = False
    for symbol in text:
        has_ideographs |= class_of(symbol) == IDEOGRAPH
    region = brand = main = depth = start = tail = 0
    has_dish = is_past_break = is_listed = False
    while start < len(text):
        end = words.ends[start]
        slot = words.slots[start]
        symbol = text[start]
        kind = kind_of(lexicon, slot)
        if kind == kinds.NOISE and code_of(lexicon, slot) and not (brand and end - start > 1):
            kind = kinds.OTHER  # A word counts as a legal form or an offer only after the brand.
        if symbol == OPEN and (main or slogan_end) and _has_promotion(start, _bracket_end(text, start), words, lexicon):
            role = DROPPED
            end = _bracket_end(text, start)
        elif start < slogan_end:
            role = DROPPED if class_of(symbol) == MARK else NOISE
        elif class_of(symbol) == MARK:
            role = DROPPED
            depth = depth + 1 if symbol == OPEN and main else max(depth - (symbol == CLOSE), 0)
            is_past_break |= symbol == BREAK and main > 0 and not has_ideographs
            tail = end if brand >= 2 and not depth and end < len(text) and symbol != CLOSE else tail
        elif depth or is_past_break:
            is_city = kinds.SHORT_REGION <= kind <= kinds.FULL_REGION and code_of(lexicon, slot) % 100 == 0
            is_ignored = kind == kinds.NOISE or (is_city and not is_road_name(text, end)) or (symbol == _SHOP)
            role = DROPPED if is_ignored else BRANCH
        else:
            role = _role_in_main(text, start, end, kind, brand, has_dish, common)
            region = code_of(lexicon, slot) if role == REGION else region
            has_dish |= role == DISH and brand >= 2
            is_known_end = kind == kinds.BRAND or (kind == kinds.DISH and brand >= 2 and end < len(text) - 1)
            tail = end if is_known_end else tail
            brand += (end - start) * (role == BRAND)
            main += role != NOISE
            is_listed |= kind == kinds.BRAND
        roles[start:end] = role
        start = end
    _find_bare_branch(text, tail, words, lexicon, roles)
    if not brand:  # The brand is never empty, so the other words take its role.
        for place in range(len(text)):
            is_rest = roles[place] in (REGION, DISH) or (roles[place] == NOISE and not main)
            roles[place] = BRAND if is_rest else roles[place]
    return region, LISTED if is_listed else OWN if brand else GENERIC


@inlined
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


@inlined
def _find_bare_branch(text: Array, tail: int, words: Words, lexicon: Array, roles: Array) -> None:
    """Finds a branch that has no brackets. It follows the last known word, and ends in 店 ("shop").

    In 海底捞火锅西二旗店, the branch is 西二旗.
    """
    last = len(text) - 1
    if tail and last - tail >= 2 and text[last] == _SHOP and roles[last] != DROPPED:
        start = tail
        while words.ends[start] <= last:
            start = words.ends[start]
        if start == last or kind_of(lexicon, words.slots[start]) != kinds.DISH:
            for place in range(tail, last + 1):
                is_ignored = roles[place] == DROPPED or roles[place] == NOISE or (place == start == last)
                roles[place] = DROPPED if is_ignored else BRANCH


@inlined
def is_road_name(text: Array, end: int) -> bool:
    """Whether the region name that ends at `end` is only the start of a road's name, as in 陕西南路."""
    end += end < len(text) and text[end] in _DIRECTIONS
    end += end < len(text) and (class_of(text[end]) > IDEOGRAPH or text[end] == ord("大"))
    return end < len(text) and text[end] in _ROAD_ENDS


@compiled
def part(names: Names, roles: int) -> Texts:
    """The symbols of each name that have one of these roles. `roles` has a bit for each role."""
    offsets = np.zeros(len(names.offsets), np.int64)
    symbols = np.empty(len(names.symbols) + 1, np.int32)
    at = 0
    for row in range(len(offsets) - 1):
        for place in range(uint64(names.offsets[row]), uint64(names.offsets[row + 1])):
            symbols[uint64(at)] = names.symbols[place]
            at += roles >> names.roles[place] & 1
        offsets[row + 1] = at
    return Texts(offsets, symbols[:at])


@compiled
def words_of(names: Names, role: int) -> tuple[Array, Texts]:
    """Returns the index of each name's first word, and the words themselves. Only words with this role count."""
    firsts = np.zeros(len(names.offsets), np.int64)
    offsets = np.empty(len(names.symbols) + 1, np.int64)
    symbols = np.empty(len(names.symbols) + 1, np.int32)
    words = at = 0
    for row in range(len(firsts) - 1):
        for place in range(uint64(names.offsets[row]), uint64(names.offsets[row + 1])):
            is_wanted = names.roles[place] == role
            offsets[uint64(words)] = at
            symbols[uint64(at)] = names.symbols[place]
            words += is_wanted & names.starts[place]
            at += is_wanted
        firsts[row + 1] = words
    offsets[words] = at
    return firsts, Texts(offsets[: words + 1], symbols[:at])
