"""Cuts cleaned text into words, by jieba's method and on its dictionary, with the word lists added.

The most probable path through the dictionary is compiled here, since jieba's own loop takes 20 to 40 microseconds a
name: longer than all the rest of the job. A test holds the two to the same words.
"""

import functools
from dataclasses import dataclass
from importlib import metadata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
from numba import njit

from sketchlake.merchants.parsing.cleaning import LETTER, MARK, SPACE, Texts, class_of, clean, extend, word_list
from sketchlake.merchants.parsing.kernels import kernel
from sketchlake.merchants.parsing.regions import regions
from sketchlake.sketches.buffers import Array

OTHER, SHORT_REGION, FULL_REGION, DISH, NOISE, BRAND, FACILITY = range(7)  # a later list wins
TOTAL_FREQUENCY = 60e6  # of jieba's dictionary
_LEAST_FREQUENCY, _LISTED_FREQUENCY, _REGION_FREQUENCY = 5, 20_000, 300
_ENTRY = np.dtype([("key", "i8"), ("log_frequency", "f4"), ("kind_and_code", "i4")])
_ONLY_A_START = -1e9


@dataclass(frozen=True)
class OwnWords:
    brands: tuple[str, ...] = ()
    dishes: tuple[str, ...] = ()
    noise: tuple[str, ...] = ()


class Words(NamedTuple):
    """Room for one text's cut. For a word that starts at a symbol: where it ends, and its slot in the lexicon."""

    ends: Array
    slots: Array
    scores: Array


def dictionary(own: OwnWords) -> pa.Table:
    """Each word with its frequency, kind and region code."""
    path = metadata.distribution("jieba").locate_file("jieba/dict.txt")
    columns = arrow_csv.ReadOptions(column_names=["word", "frequency", "tag"])
    known = arrow_csv.read_csv(str(path), columns, arrow_csv.ParseOptions(delimiter=" ", quote_char=False))
    known = known.filter(pc.greater_equal(known["frequency"], _LEAST_FREQUENCY))
    full, short = regions()
    rows = [(name, _REGION_FREQUENCY, FULL_REGION, code) for name, code in full.items()]
    rows += [(name, _REGION_FREQUENCY, SHORT_REGION, code) for name, code in short.items()]
    kinds = {"dishes": DISH, "noise": NOISE, "brands": BRAND}
    listed = [(word, kind) for name, kind in ({"facilities": FACILITY} | kinds).items() for word in word_list(name)]
    listed += [(word, kind) for name, kind in kinds.items() for word in getattr(own, name)]
    rows += [(word, _LISTED_FREQUENCY if len(word) > 1 else 1, kind, 0) for word, kind in listed]
    plain = np.zeros(len(known), np.int64)
    names = ["word", "frequency", "kind", "code"]
    tables = [known["word"], known["frequency"], plain, plain], list(map(list, zip(*rows, strict=True)))
    return pa.concat_tables(pa.table(columns, names) for columns in tables)


@functools.cache
def lexicon(own: OwnWords) -> Array:
    """A hash table of the words, and of every start of one."""
    words = dictionary(own)
    table = np.zeros(1 << (4 * len(words)).bit_length(), _ENTRY)
    frequencies, kinds, codes = (words[name].to_numpy() for name in ("frequency", "kind", "code"))
    _fill(table, clean(words["word"].combine_chunks()), np.log(frequencies), kinds + 8 * codes)
    return table


@njit(cache=True)
def _fill(table: Array, words: Texts, log_frequencies: Array, meanings: Array) -> None:
    offsets, symbols = words
    for word in range(len(meanings)):
        key = slot = 0
        for symbol in symbols[offsets[word] : offsets[word + 1]]:
            if class_of(symbol) != MARK:
                key = extend(key, symbol)
                slot = _slot(table, key)
                if not table[slot].key:
                    table[slot].key, table[slot].log_frequency = key, _ONLY_A_START
        if key:
            table[slot].log_frequency = max(table[slot].log_frequency, log_frequencies[word])
            table[slot].kind_and_code = meanings[word] or table[slot].kind_and_code


@kernel
def _slot(table: Array, key: int) -> int:
    """The key's own, or else an empty one."""
    slot = key >> 8 & len(table) - 1
    while table[slot].key and table[slot].key != key:
        slot = slot + 1 & len(table) - 1
    return slot


@kernel
def kind_of(table: Array, slot: int) -> int:
    return table[slot].kind_and_code & 7 if slot >= 0 else OTHER


@kernel
def code_of(table: Array, slot: int) -> int:
    return table[slot].kind_and_code >> 3


@kernel
def region_at(table: Array, symbols: Array, start: int, stop: int) -> tuple[int, int]:
    """The end and the slot of the longest region's name that starts here, or the start and -1."""
    key, end, found = 0, start, -1
    for place in range(start, stop):
        key = extend(key, symbols[place])
        slot = _slot(table, key)
        if not table[slot].key:
            break
        if SHORT_REGION <= kind_of(table, slot) <= FULL_REGION:
            end, found = place + 1, slot
    return end, found


def room_for_words(length: int) -> Words:
    return Words(np.empty(length + 1, np.int64), np.empty(length + 1, np.int64), np.empty(length + 1))


@kernel
def cut(table: Array, text: Array, words: Words) -> None:
    """A run of letters is never cut, and a listed phrase may span the spaces between such runs."""
    ends, slots, scores = words
    size, log_total = len(text), np.log(TOTAL_FREQUENCY)
    scores[size] = 0
    for start in range(size - 1, -1, -1):
        is_letter = class_of(text[start]) == LETTER
        end = ends[start + 1] if is_letter and start + 1 < size and class_of(text[start + 1]) == LETTER else start + 1
        ends[start], slots[start], scores[start] = end, -1, scores[end] - log_total
        if class_of(text[start]) == MARK:
            scores[start] = scores[end]
            continue
        if is_letter and start and class_of(text[start - 1]) == LETTER:
            continue
        key = 0
        for place in range(start, size):
            if text[place] == SPACE and is_letter:
                continue
            key = extend(key, text[place])
            slot = _slot(table, key)
            if not table[slot].key:
                break
            is_inside = place + 1 < size and class_of(text[place]) == class_of(text[place + 1]) == LETTER
            score = table[slot].log_frequency - log_total + scores[place + 1]
            if not is_inside and score >= scores[start]:
                ends[start], slots[start], scores[start] = place + 1, slot, score
