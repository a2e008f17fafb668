"""The dictionary for splitting names and addresses into words.

It combines the words of the library jieba, the names of regions, and the word lists.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cleanco.termdata import terms_by_country

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.disk_cache import cached_on_disk
from sketchlake.arrays.processor import inlined
from sketchlake.merchants.parsing.cleaning import clean, word_lines, word_list
from sketchlake.merchants.parsing.regions import regions
from sketchlake.merchants.parsing.trades import SIZES, TRADE_NUMBERS
from sketchlake.text.symbols import extend
from sketchlake.text.words import jieba_words, slot_of, word_table

# If a word is in several lists, the last list decides its kind.
OTHER, SHORT_REGION, FULL_REGION, DISH, NOISE, BRAND, FACILITY = range(7)
PROMOTION, LEGAL_FORM = 1, 2  # the codes of two special kinds of NOISE
_LEAST_FREQUENCY = 5
_LISTED_FREQUENCY = 20_000
_REGION_FREQUENCY = 300


@dataclass(frozen=True)
class OwnWords:
    brands: tuple[str, ...] = ()
    dishes: tuple[str, ...] = ()
    noise: tuple[str, ...] = ()


def dictionary(own: OwnWords) -> pa.Table:
    """Each word with its frequency, kind and code. The code names a region, a trade or a special kind of noise."""
    known = jieba_words()
    known = known.filter(pc.greater_equal(known["frequency"], _LEAST_FREQUENCY))
    full, short = regions()
    rows = [(name, _REGION_FREQUENCY, FULL_REGION, code) for name, code in full.items()]
    rows += [(name, _REGION_FREQUENCY, SHORT_REGION, code) for name, code in short.items()]
    listed = _listed(own)
    rows += [(word, _LISTED_FREQUENCY if len(word) > 1 else 1, kind, code) for word, kind, code in listed]
    plain = np.zeros(len(known), np.int64)
    names = ["word", "frequency", "kind", "code"]
    tables = (
        [known["word"], known["frequency"], plain, _trades_by_ending(known["word"], listed)],
        list(map(list, zip(*rows, strict=True))),
    )
    return pa.concat_tables(pa.table(columns, names) for columns in tables)


def _trades_by_ending(words: pa.ChunkedArray, listed: list[tuple[str, int, int]]) -> Array:
    """The trade that the ending of each word names, or 0.

    jieba has 人民医院 ("People's Hospital") as one word. Without this step, the trade 医院 would not be found in it.
    """
    trades = {word: code for word, kind, code in listed if kind in (DISH, FACILITY) and SIZES[code]}
    found = np.zeros(len(words), np.int64)
    is_long = pc.greater(pc.utf8_length(words), 2).to_numpy()
    for length in (1, 2):
        places = pc.index_in(pc.utf8_slice_codeunits(words, -length), pa.array(list(trades))).fill_null(-1).to_numpy()
        found = np.where(is_long & (places >= 0), np.array(list(trades.values()))[places], found)
    return found


def _listed(own: OwnWords) -> list[tuple[str, int, int]]:
    trades = dict.fromkeys(word_list("dishes"), TRADE_NUMBERS["food"])
    trades |= {word: TRADE_NUMBERS[trade.removesuffix(":")] for trade, *words in word_lines("trades") for word in words}
    plurals = {re.sub(r"(?<=[^aeiou])y$", "ie", word) + "s": trade for word, trade in trades.items() if word.isascii()}
    trades = plurals | trades
    legal_forms = sorted({term for terms in terms_by_country.values() for term in terms if len(term.strip(".")) > 1})
    return [
        *((term, NOISE, LEGAL_FORM) for term in legal_forms),
        *((word, NOISE, PROMOTION) for word in word_list("promotions")),
        *((word, DISH, trade) for word, trade in trades.items()),
        *((word, FACILITY, trades.get(word, 0)) for word in word_list("facilities")),
        *((word, NOISE, 0) for word in word_list("noise")),
        *((word, BRAND, 0) for word in (*word_list("brands"), *own.brands)),
        *((word, DISH, trades.get(word, 0)) for word in own.dishes),
        *((word, NOISE, 0) for word in own.noise),
    ]


@cached_on_disk
def lexicon(own: OwnWords) -> Array:
    words = dictionary(own)
    frequencies, kinds, codes = (words[name].to_numpy() for name in ("frequency", "kind", "code"))
    return word_table(clean(words["word"].combine_chunks()), frequencies, kinds + 8 * codes)


@inlined
def kind_of(table: Array, slot: int) -> int:
    return table[slot].meaning & 7 if slot >= 0 else OTHER


@inlined
def code_of(table: Array, slot: int) -> int:
    return table[slot].meaning >> 3 if slot >= 0 else 0


@inlined
def region_at(table: Array, symbols: Array, start: int, stop: int) -> tuple[int, int]:
    """Finds the longest name of a region at `start`. Returns its end and its slot, or `start` and -1."""
    key = 0
    end = start
    found = -1
    for place in range(start, stop):
        key = extend(key, symbols[place])
        slot = slot_of(table, key)
        if not table[slot].key:
            break
        if SHORT_REGION <= kind_of(table, slot) <= FULL_REGION:
            end = place + 1
            found = slot
    return end, found
