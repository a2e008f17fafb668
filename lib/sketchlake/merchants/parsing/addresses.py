"""An address as region, road, number and landmark."""

from typing import NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import kernel
from sketchlake.merchants.parsing.cleaning import place_of
from sketchlake.merchants.parsing.lexicon import FULL_REGION, code_of, kind_of, region_at
from sketchlake.merchants.parsing.names import is_road_name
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
    hash_of,
)

_ROAD_ENDS, _DIRECTIONS = tuple(map(ord, "路街道巷")), tuple(map(ord, "东南西北中段"))
_STREET, _WAY, _TOWN, _DISTRICT, _NUMBER_SIGN, _GREAT = map(ord, "街道镇区号大")
_DEVELOPMENT = ord("发")
_LONGEST_TOWN = 6
ROAD_WORDS = "rd st ave blvd dr ln pl sq ter cres hwy pkwy way walk close row quay link"


class Addresses(NamedTuple):
    """The symbols of addresses after their regions, without marks. What is not road or number is landmark."""

    offsets: Array
    symbols: Array
    starts: Array  # whether a word starts at the symbol
    regions: Array  # a code for each address, or 0
    road_spans: Array  # a start and an end, counted within the address
    roads: Array  # a hash of the road's own name, which is the same with any town before it, or 0
    numbers: Array  # the house number, or -1


def parse_addresses(texts: Texts, lexicon: Array, road_words: Array) -> Addresses:
    size, count = len(texts.symbols) + 1, len(texts.offsets) - 1
    text = np.zeros(count + 1, np.int64), np.empty(size, np.int32), np.empty(size, np.bool_)
    parts = (
        np.zeros(count, np.int32),
        np.zeros((count, 2), np.int32),
        np.zeros(count, np.int64),
        np.zeros(count, np.int32),
    )
    _parse(texts, lexicon, road_words, out := Addresses(*text, *parts))
    return out._replace(symbols=out.symbols[: out.offsets[-1]], starts=out.starts[: out.offsets[-1]])


@kernel
def _parse(texts: Texts, lexicon: Array, road_words: Array, out: Addresses) -> None:
    (offsets, symbols, starts, regions, spans, roads, numbers), at = out, 0
    for row in range(len(regions)):
        text = texts.symbols[texts.offsets[row] : texts.offsets[row + 1]]
        regions[row], first = _regions(text, lexicon)
        text = text[first:]
        start, end, roads[row], number = _chinese_road(text)
        if not roads[row]:
            start, end, roads[row], number = _latin_road(text, road_words, number)
        numbers[row] = text[number] - FIRST_NUMBER if number >= 0 else -1
        for place in range(len(text)):
            symbols[at] = text[place]
            starts[at] = not (place and class_of(text[place]) == class_of(text[place - 1]) == LETTER)
            if class_of(text[place]) != MARK:
                at += 1
                spans[row, 0] += place < start
                spans[row, 1] += place < end
        offsets[row + 1] = at


@kernel
def _regions(text: Array, lexicon: Array) -> tuple[int, int]:
    """Only from the front, so that no road is taken for a province. Returns the code, and where the rest starts."""
    code = at = 0
    while at < len(text) and class_of(text[at]) != LETTER:
        end, slot = region_at(lexicon, text, at, len(text))
        # A short name may be a road's or a landmark's, as in 上海大厦, unless another region follows it.
        is_sure = kind_of(lexicon, slot) == FULL_REGION or region_at(lexicon, text, end, len(text))[1] >= 0
        if class_of(text[at]) == MARK and text[at] != UNIT:
            end = at + 1
        elif slot >= 0 and is_sure:
            inner = code_of(lexicon, slot)
            code = inner if inner and (not code or inner // 10_000 == code // 10_000) else code
        else:
            end = _town_end(text, at)
        if end == at:
            break
        at = end
    return code, at


@kernel
def _town_end(text: Array, start: int) -> int:
    """Past a name that ends in 街道, 镇 or 开发区, which no package lists."""
    for at in range(start + 1, min(start + _LONGEST_TOWN + 1, len(text))):
        symbol, before = text[at], text[at - 1]
        if (symbol == _WAY and before == _STREET) or (symbol == _DISTRICT and before == _DEVELOPMENT):
            return at + 1
        if symbol == _TOWN and at > start + 1 and not is_road_name(text, at + 1):
            return at + 1
        if before in _ROAD_ENDS or class_of(symbol) < IDEOGRAPH:
            break
    return start


@kernel
def _chinese_road(text: Array) -> tuple[int, int, int, int]:
    """The first road that has a number, or else the first: its start, end and hash, and the number's place."""
    start = end = road = 0
    for at in range(1, len(text)):
        after = at + 1
        if text[at] not in _ROAD_ENDS or (after < len(text) and text[after] in _ROAD_ENDS):
            continue
        while after < len(text) and (text[after] in _DIRECTIONS or class_of(text[after]) == MARK):
            after += 1
        has_number = after < len(text) and class_of(text[after]) == NUMBER
        has_number &= not (after + 1 < len(text) and text[after + 1] in _ROAD_ENDS)  # 南二街 is a road too
        if has_number or not road:
            own = at - (text[at - 1] == _GREAT)
            own -= own > 2 and text[own - 1] in _DIRECTIONS  # people often leave out the 西 of 胜太西路
            start, end, road = own - 2 if own > 4 else 0, at + 1, hash_of(text, max(own - 2, 0), own)
        if has_number:
            return start, end, road, after
    for at in range(1, len(text)):
        if text[at] == _NUMBER_SIGN and class_of(text[at - 1]) == NUMBER:
            return start, end, road, at - 1
    return start, end, road, -1


@kernel
def _latin_road(text: Array, road_words: Array, number: int) -> tuple[int, int, int, int]:
    """The word before "rd" and the like, or else the longest word. The number is the first that is no unit's."""
    start = end = road_end = at = last_start = last_end = 0
    first_number, is_unit, is_found = -1, False, False
    while at < len(text):
        stop = at + 1
        if class_of(text[at]) == IDEOGRAPH:
            return 0, 0, 0, number
        if class_of(text[at]) == LETTER:
            while stop < len(text) and class_of(text[stop]) == LETTER:
                stop += 1
            if not is_found and last_end and _is_among(road_words, hash_of(text, at, stop)):
                start, end, is_found, road_end = last_start, last_end, True, stop
            elif not is_found and stop - at > end - start:
                start, end = at, stop
            is_ordinal = at > 0 and class_of(text[at - 1]) == NUMBER and stop - at == 2
            last_start, last_end = at - is_ordinal, stop
        elif class_of(text[at]) == NUMBER and not is_unit and first_number < 0:
            is_ordinal = stop + 1 < len(text) and class_of(text[stop]) == class_of(text[stop + 1]) == LETTER
            if is_found and at == road_end + 1 and text[road_end] == SPACE:  # as in Tampines Ave 8, if no other comes
                number = at
            elif not is_ordinal:
                first_number = at
        is_unit = text[at] == UNIT or (is_unit and text[at] != BREAK and class_of(text[at]) != LETTER)
        at = stop
    return start, max(end, road_end), hash_of(text, start, end), first_number if first_number >= 0 else number


@kernel
def _is_among(ordered: Array, key: int) -> bool:
    return ordered[place_of(ordered, key)] == key
