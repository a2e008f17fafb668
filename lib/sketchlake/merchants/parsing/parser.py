"""Parses all text fields of a batch of records."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import numbers, unlist
from sketchlake.merchants.parsing import trades
from sketchlake.merchants.parsing.addresses import Addresses, parse_addresses
from sketchlake.merchants.parsing.cleaning import clean
from sketchlake.merchants.parsing.frequencies import Frequencies, frequencies
from sketchlake.merchants.parsing.lexicon import OwnWords, lexicon
from sketchlake.merchants.parsing.names import Names, mark_own_regions, parse_names
from sketchlake.merchants.parsing.websites import site_keys

_MANY_TEXTS = 10_000


class Parsed(NamedTuple):
    names: Names  # the main name of each record, followed by all other names
    owners: Array  # the record of each name
    addresses: Addresses
    line_offsets: Array
    lines: Array
    sites: Array
    category_families: Array
    # the `Trade.size` of each record: from its category if that names a trade, and otherwise from its name
    sizes: Array


def degrees(records: pa.RecordBatch) -> tuple[Array, Array]:
    """The latitudes and the longitudes, with NaN where they are missing."""
    lat, lon = (numbers(records[name].to_numpy(zero_copy_only=False), np.float64) for name in ("lat", "lon"))
    return lat, lon


@functools.cache
def _lexicon_in_memory(words: OwnWords) -> Array:
    """The lexicon is mapped from a file, in small pages. A copy gets huge pages, which makes random reads quicker."""
    return lexicon(words).copy()


@dataclass(frozen=True)
class Parser:
    words: OwnWords = field(default_factory=OwnWords)
    common: Frequencies = field(default_factory=lambda: frequencies(np.empty(0, np.int64), np.empty(0, np.float32)))

    def _lexicon(self, texts: int) -> Array:
        return _lexicon_in_memory(self.words) if texts >= _MANY_TEXTS else lexicon(self.words)

    def names(self, texts: pa.Array) -> Names:
        return parse_names(clean(texts), self._lexicon(len(texts)), self.common)

    def parse(self, records: pa.RecordBatch) -> Parsed:
        others = pc.split_pattern(records["other_names"], "\n")
        names = self.names(pa.concat_arrays([records["name"], others.flatten()]))
        owners = np.append(np.arange(len(records)), numbers(pc.list_parent_indices(others)))
        addresses = parse_addresses(records["address"], self._lexicon(len(records)))
        mark_own_regions(names, addresses.region_starts)
        category = self.categories(records["category"])
        named = trades.summary(names.offsets, names.trades).last[: len(records)]
        sizes = np.where(category.families, category.size, trades.SIZES[named])
        lines = unlist(records["lines"])
        return Parsed(names, owners, addresses, *lines, site_keys(records["website"]), category.families, sizes)

    def categories(self, texts: pa.Array) -> trades.Summary:
        if texts.null_count == len(texts):
            return trades.summary(np.zeros(len(texts) + 1, np.int64), np.empty(0, np.int8))
        distinct = texts.fill_null("").dictionary_encode()
        # Punctuation is removed, because the parser of names reads words after a comma or in brackets as a branch.
        words = self.names(pc.replace_substring_regex(distinct.dictionary, r"[^\pL\pN]+", " "))
        rows = numbers(distinct.indices)
        return trades.Summary(*(values[rows] for values in trades.summary(words.offsets, words.trades)))
