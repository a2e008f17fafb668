"""The words that names and addresses are cut into: jieba's, the regions' and the word lists'."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import kernel
from sketchlake.merchants.parsing.cleaning import clean, word_list
from sketchlake.merchants.parsing.regions import regions
from sketchlake.text.symbols import extend
from sketchlake.text.words import jieba_words, slot_of, word_table

OTHER, SHORT_REGION, FULL_REGION, DISH, NOISE, BRAND, FACILITY = range(7)  # a later list wins
_LEAST_FREQUENCY, _LISTED_FREQUENCY, _REGION_FREQUENCY = 5, 20_000, 300


@dataclass(frozen=True)
class OwnWords:
    brands: tuple[str, ...] = ()
    dishes: tuple[str, ...] = ()
    noise: tuple[str, ...] = ()


def dictionary(own: OwnWords) -> pa.Table:
    """Each word with its frequency, kind and region code."""
    known = jieba_words()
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
    words = dictionary(own)
    frequencies, kinds, codes = (words[name].to_numpy() for name in ("frequency", "kind", "code"))
    return word_table(clean(words["word"].combine_chunks()), frequencies, kinds + 8 * codes)


@kernel
def kind_of(table: Array, slot: int) -> int:
    return table[slot].meaning & 7 if slot >= 0 else OTHER


@kernel
def code_of(table: Array, slot: int) -> int:
    return table[slot].meaning >> 3


@kernel
def region_at(table: Array, symbols: Array, start: int, stop: int) -> tuple[int, int]:
    """The end and the slot of the longest region's name that starts here, or the start and -1."""
    key, end, found = 0, start, -1
    for place in range(start, stop):
        key = extend(key, symbols[place])
        slot = slot_of(table, key)
        if not table[slot].key:
            break
        if SHORT_REGION <= kind_of(table, slot) <= FULL_REGION:
            end, found = place + 1, slot
    return end, found
