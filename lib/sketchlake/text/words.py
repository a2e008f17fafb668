"""Cuts text into words, by jieba's method and on its dictionary.

The method finds the most probable sequence of dictionary words. It is compiled here, because jieba's own loop takes
over a microsecond for each character, which is longer than the rest of a job. A test checks that both agree.
"""

from importlib import metadata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled, inlined, kernel, prefetch
from sketchlake.text.symbols import LETTER, MARK, SPACE, Texts, class_of, extend

TOTAL_FREQUENCY = 60e6  # of jieba's dictionary
_ENTRY = np.dtype([("key", "i8"), ("log_frequency", "f4"), ("meaning", "i4")])
_ONLY_A_START = -1e9  # the log frequency of an entry that is the start of a word, but no word itself


class Words(NamedTuple):
    """Working memory for one text. For the word that starts at each symbol: its end, and its slot in the table."""

    ends: Array
    slots: Array
    scores: Array


def jieba_words() -> pa.Table:
    path = metadata.distribution("jieba").locate_file("jieba/dict.txt")
    columns = arrow_csv.ReadOptions(column_names=["word", "frequency", "tag"])
    return arrow_csv.read_csv(str(path), columns, arrow_csv.ParseOptions(delimiter=" ", quote_char=False))


def word_table(words: Texts, frequencies: Array, meanings: Array) -> Array:
    """A hash table of the words, and of every start of one."""
    table = np.zeros(1 << (4 * len(meanings)).bit_length(), _ENTRY)
    _fill(table, words, np.log(frequencies), meanings)
    return table


@compiled
def _fill(table: Array, words: Texts, log_frequencies: Array, meanings: Array) -> None:
    offsets, symbols = words
    for word in range(len(meanings)):
        key = slot = 0
        for symbol in symbols[offsets[word] : offsets[word + 1]]:
            if class_of(symbol) != MARK:
                key = extend(key, symbol)
                slot = slot_of(table, key)
                if not table[slot].key:
                    table[slot].key = key
                    table[slot].log_frequency = _ONLY_A_START
        if key:
            table[slot].log_frequency = max(table[slot].log_frequency, log_frequencies[word])
            table[slot].meaning = meanings[word] or table[slot].meaning


@kernel
def slot_of(table: Array, key: int) -> int:
    """The slot that has the key, or else an empty slot."""
    slot = key >> 8 & len(table) - 1
    while table[slot].key and table[slot].key != key:
        slot = slot + 1 & len(table) - 1
    return slot


@inlined
def prefetch_words(table: Array, symbols: Array, start: int, stop: int) -> None:
    """Starts to load the slots of each symbol and each pair of symbols, which `cut` would otherwise wait for."""
    before = 0
    for place in range(start, stop):
        single = extend(0, symbols[place])
        prefetch(table, single >> 8 & len(table) - 1)
        prefetch(table, extend(before, symbols[place]) >> 8 & len(table) - 1)
        before = single


def room_for_words(length: int) -> Words:
    return Words(np.empty(length + 1, np.int64), np.empty(length + 1, np.int64), np.empty(length + 1))


@inlined
def cut(table: Array, text: Array, words: Words) -> None:
    """A run of letters is never cut, and a listed phrase may span the spaces between such runs."""
    ends, slots, scores = words
    size = len(text)
    log_total = np.log(TOTAL_FREQUENCY)
    scores[size] = 0
    for start in range(size - 1, -1, -1):
        is_letter = class_of(text[start]) == LETTER
        end = ends[start + 1] if is_letter and start + 1 < size and class_of(text[start + 1]) == LETTER else start + 1
        ends[start] = end
        slots[start] = -1
        scores[start] = scores[end] - log_total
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
            slot = slot_of(table, key)
            if not table[slot].key:
                break
            is_inside = place + 1 < size and class_of(text[place]) == class_of(text[place + 1]) == LETTER
            score = table[slot].log_frequency - log_total + scores[place + 1]
            if not is_inside and score >= scores[start]:
                ends[start] = place + 1
                slots[start] = slot
                scores[start] = score
