"""Splits an address into region, road, house number and landmark."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint8, uint64

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.processor import compiled, inlined, kernel
from sketchlake.merchants.parsing.cleaning import clean, place_of
from sketchlake.merchants.parsing.lexicon import FULL_REGION, code_of, kind_of, region_at
from sketchlake.merchants.parsing.names import SYMBOL_BITS, is_road_name
from sketchlake.text.symbols import (
    BREAK,
    FIRST_NUMBER,
    IDEOGRAPH,
    LETTER,
    MARK,
    NUMBER,
    SPACE,
    UNIT,
    Texts,
    class_of,
    extend,
    hash_of,
    hashes,
)

_ROAD_ENDS = tuple(map(ord, "路街道巷로길"))
_DIRECTIONS = tuple(map(ord, "东南西北中段"))
_STREET, _WAY, _TOWN, _DISTRICT, _NUMBER_SIGN, _GREAT = map(ord, "街道镇区号大")
_DEVELOPMENT, _TOWNSHIP, _METRES, _CHOME, _NEAR = map(ord, "发乡米丁近")
_BETWEEN_BLOCK_NUMBERS = tuple(map(ord, " 丁目番地ーノ"))
_NO_HOUSE = (*_ROAD_ENDS, _CHOME)  # A number before one of these is no house number. For example, 南二街 is a road.
_LONGEST_TOWN = 6
_MOST_REGIONS = 4
_ROAD_WORDS_AFTER = "rd st ave blvd dr ln pl sq ter cres hwy pkwy way walk close row quay link str weg allee gasse ch"
_ROAD_WORDS_BEFORE = "rue ave blvd pl quai chemin via viale corso pza calle paseo rua ul prosp per jln"
_JOINED_ROAD_WORDS = r"(?i)([a-zäöüß]{2})(straße|strasse|str|weg|platz|allee|gasse|chaussee)\b"
_NEAR_WORDS = "near opposite opp behind beside"


class Addresses(NamedTuple):
    """Parsed addresses. Their symbols leave out the regions and all marks.

    The landmark is the text that is neither the road nor the house number.
    """

    offsets: Array
    symbols: Array
    starts: Array  # whether a word starts at the symbol
    regions: Array  # the region code of each address, or 0
    road_spans: Array  # where the road starts and ends, counted within the address
    roads: Array  # a hash of the road's name without any town in front of it, or 0
    numbers: Array  # the house number, or -1
    districts: Array  # a hash of the last region's name, or 0
    towns: Array  # a hash of the name of the town that follows the regions, or 0
    region_starts: Array  # a row for each address: the first two symbols of each region, packed into one number
    is_vague: Array  # whether the address names only a road, or only something nearby


class _Vocabulary(NamedTuple):
    """Sorted hashes of the words that help to parse an address in Latin letters."""

    after: Array  # words that follow the name of a road, such as "rd"
    before: Array
    near: Array


@functools.cache
def _vocabulary() -> _Vocabulary:
    lists = (_ROAD_WORDS_AFTER, _ROAD_WORDS_BEFORE, _NEAR_WORDS)
    return _Vocabulary(*(np.sort(hashes(clean(pa.array(words.split())))) for words in lists))


def _with_separate_road_words(texts: pa.Array) -> pa.Array:
    """Lindenstraße becomes Linden straße. The pattern is slow, so it runs only on texts with two letters in a row."""
    has_letters = _has_two_letters(*unpack(texts))
    if not has_letters.any():
        return texts
    separated = pc.replace_substring_regex(texts.filter(has_letters), _JOINED_ROAD_WORDS, r"\1 \2")
    return pc.replace_with_mask(texts, has_letters, separated)


@compiled
def _has_two_letters(offsets: Array, data: Array) -> Array:
    found = np.zeros(len(offsets) - 1, np.bool_)
    row = 0
    for at in range(uint64(offsets[0] + 1), uint64(offsets[-1])):
        if _is_ascii_letter(data[at - uint64(1)]) & _is_ascii_letter(data[at]):
            while offsets[row + 1] <= at:
                row += 1
            found[row] = True
    return found


@inlined
def _is_ascii_letter(byte: int) -> bool:
    return uint8((byte | 0x20) - 0x61) < 26


def parse_addresses(given: pa.Array, lexicon: Array) -> Addresses:
    texts = clean(_with_separate_road_words(given))
    size = len(texts.symbols) + 1
    count = len(texts.offsets) - 1
    out = Addresses(
        offsets=np.zeros(count + 1, np.int64),
        symbols=np.empty(size, np.int32),
        starts=np.empty(size, np.bool_),
        regions=np.zeros(count, np.int32),
        road_spans=np.zeros((count, 2), np.int32),
        roads=np.zeros(count, np.int64),
        numbers=np.zeros(count, np.int32),
        districts=np.zeros(count, np.int64),
        towns=np.zeros(count, np.int64),
        region_starts=np.zeros((count, _MOST_REGIONS), np.int64),
        is_vague=np.zeros(count, np.bool_),
    )
    _parse(texts, lexicon, _vocabulary(), out)
    return out._replace(symbols=out.symbols[: out.offsets[-1]], starts=out.starts[: out.offsets[-1]])


@kernel
def _parse(texts: Texts, lexicon: Array, vocabulary: _Vocabulary, out: Addresses) -> None:
    at = 0
    for row in range(len(out.regions)):
        text = texts.symbols[texts.offsets[row] : texts.offsets[row + 1]]
        out.regions[row], out.districts[row], out.towns[row], first = _regions(text, lexicon, out.region_starts[row])
        text = text[first:]
        start, end, road, place = _chinese_road(text)
        if not road:
            start, end, road, place = _latin_road(text, vocabulary, place)
        number = text[place] - FIRST_NUMBER if place >= 0 else -1
        block = _block(text)
        if block[2] and (not road or place < 0):
            start, end, road, number = block
        out.roads[row] = road
        out.numbers[row] = number
        out.is_vague[row] = number < 0 and _is_vague(text, end if road else 0, vocabulary.near)
        for place in range(len(text)):
            out.symbols[at] = text[place]
            out.starts[at] = not (place and class_of(text[place]) == class_of(text[place - 1]) == LETTER)
            if class_of(text[place]) != MARK:
                at += 1
                out.road_spans[row, 0] += place < start
                out.road_spans[row, 1] += place < end
        out.offsets[row + 1] = at


@inlined
def _is_distance(text: Array, place: int) -> bool:
    return place + 1 < len(text) and text[place + 1] == _METRES


@inlined
def _is_vague(text: Array, road_end: int, near_words: Array) -> bool:
    """Whether an address without a house number ends with its road, says "near", or gives a distance."""
    word = 0
    for place in range(len(text)):
        is_letter = class_of(text[place]) == LETTER
        if text[place] == _NEAR or (class_of(text[place]) == NUMBER and _is_distance(text, place)):
            return True
        if word and not is_letter and _is_among(near_words, word):
            return True
        word = extend(word, text[place]) if is_letter else 0
    return len(text) - road_end <= 1


@inlined
def _block(text: Array) -> tuple[int, int, int, int]:
    """Reads a Japanese or Korean block address. Returns the road's start, end and hash, and the house number.

    In both 神南1丁目2番3号 and 神南1-2-3, the road is 神南1 and the number is 2003.
    """
    for first in range(2, len(text)):
        name_end = first - (text[first - 1] == SPACE)
        if class_of(text[first]) != NUMBER or name_end < 2 or class_of(text[name_end - 1]) != IDEOGRAPH:
            continue
        number = count = 0
        for place in range(first + 1, len(text)):
            if class_of(text[place]) == NUMBER and count < 2:
                number = 1000 * number + (text[place] - FIRST_NUMBER) % 1000
                count = count + 1
            elif text[place] not in _BETWEEN_BLOCK_NUMBERS:
                break
        if count:
            return name_end - 2, first + 1, hash_of(text, name_end - 2, first + 1), number
    return 0, 0, 0, -1


@inlined
def _regions(text: Array, lexicon: Array, starts: Array) -> tuple[int, int, int, int]:
    """Returns the region code, the hashes of the district and the town, and where the rest of the address starts.

    Only the start of the address is read, so that a road that is named after a region does not count as a region.
    """
    code = district = town = count = at = 0
    while at < len(text) and class_of(text[at]) != LETTER:
        end, slot = region_at(lexicon, text, at, len(text))
        # A short name counts only if another region follows it. Otherwise it may name a road or a building (上海大厦).
        is_sure = kind_of(lexicon, slot) == FULL_REGION or region_at(lexicon, text, end, len(text))[1] >= 0
        if class_of(text[at]) == MARK and text[at] != UNIT:
            end = at + 1
        elif slot >= 0 and is_sure:
            inner = code_of(lexicon, slot)
            code = inner if inner and (not code or inner // 10_000 == code // 10_000) else code
            district = hash_of(text, at, end)
            starts[min(count, _MOST_REGIONS - 1)] = text[at] << SYMBOL_BITS | text[at + 1]
            count = count + 1
        else:
            end = _town_end(text, at)
            town = hash_of(text, at, at + 2) if end > at else town
        if end == at:
            break
        at = end
    return code, district, town, at


@inlined
def _town_end(text: Array, start: int) -> int:
    """The end of a town's name, or `start` if there is none.

    No package lists the towns, so they are recognised by the endings 街道, 镇, 乡 and 开发区.
    """
    for at in range(start + 1, min(start + _LONGEST_TOWN + 1, len(text))):
        symbol = text[at]
        before = text[at - 1]
        if (symbol == _WAY and before == _STREET) or (symbol == _DISTRICT and before == _DEVELOPMENT):
            return at + 1
        if symbol in (_TOWN, _TOWNSHIP) and at > start + 1 and not is_road_name(text, at + 1):
            return at + 1
        if before in _ROAD_ENDS or class_of(symbol) < IDEOGRAPH:
            break
    return start


@inlined
def _chinese_road(text: Array) -> tuple[int, int, int, int]:
    """Returns the road's start, end and hash, and the position of the house number or -1.

    The road is the first one that has a house number. If none has a number, it is the first road.
    """
    start = end = road = 0
    for at in range(1, len(text)):
        after = at + 1
        if text[at] not in _ROAD_ENDS or (after < len(text) and text[after] in _ROAD_ENDS):
            continue
        while after < len(text) and (text[after] in _DIRECTIONS or class_of(text[after]) == MARK):
            after += 1
        has_number = after < len(text) and class_of(text[after]) == NUMBER
        has_number &= not _is_distance(text, after)
        has_number &= not (after + 1 < len(text) and text[after + 1] in _NO_HOUSE)
        if has_number or not road:
            own = at - (text[at - 1] == _GREAT)
            own -= own > 2 and text[own - 1] in _DIRECTIONS  # people often leave out the 西 of 胜太西路
            start = own - 2 if own > 4 else 0
            end = at + 1
            road = hash_of(text, max(own - 2, 0), own)
        if has_number:
            return start, end, road, after
    for at in range(1, len(text)):
        if text[at] == _NUMBER_SIGN and class_of(text[at - 1]) == NUMBER:
            return start, end, road, at - 1
    return start, end, road, -1


@kernel
def _latin_road(text: Array, vocabulary: _Vocabulary, number: int) -> tuple[int, int, int, int]:
    """Like `_chinese_road`, for an address in Latin letters.

    The road is the word before a word such as "rd", or after a word such as "rue". Otherwise it is the longest word. A
    unit number, such as #12, is not taken as the house number.
    """
    start = end = road_end = at = last_start = last_end = 0
    first_number = -1
    is_unit = is_found = is_announced = False
    while at < len(text):
        stop = at + 1
        if class_of(text[at]) == IDEOGRAPH:
            return 0, 0, 0, number
        if class_of(text[at]) == LETTER:
            while stop < len(text) and class_of(text[stop]) == LETTER:
                stop += 1
            word = hash_of(text, at, stop)
            if not is_found and last_end and _is_among(vocabulary.after, word):
                start = last_start
                end = last_end
                is_found = True
                road_end = stop
            elif _is_among(vocabulary.before, word):
                is_announced = True
            elif not is_found and is_announced and stop - at >= 4:
                start = at
                end = stop
                is_found = True
            elif not is_found and stop - at > end - start:
                start, end = at, stop
            is_ordinal = at > 0 and class_of(text[at - 1]) == NUMBER and stop - at == 2
            last_start, last_end = at - is_ordinal, stop
        elif class_of(text[at]) == NUMBER and not is_unit and first_number < 0:
            is_ordinal = stop + 1 < len(text) and class_of(text[stop]) == class_of(text[stop + 1]) == LETTER
            # The 8 of "Tampines Ave 8" is the house number only if the address has no other number.
            if is_found and at == road_end + 1 and text[road_end] == SPACE:
                number = at
            elif not is_ordinal:
                first_number = at
        is_unit = text[at] == UNIT or (is_unit and text[at] != BREAK and class_of(text[at]) != LETTER)
        at = stop
    return start, max(end, road_end), hash_of(text, start, end), first_number if first_number >= 0 else number


@inlined
def _is_among(ordered: Array, key: int) -> bool:
    return ordered[place_of(ordered, key)] == key
