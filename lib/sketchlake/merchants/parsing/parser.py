"""A batch of records, parsed."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import numbers, unlist
from sketchlake.geo import sphere
from sketchlake.merchants.parsing.addresses import ROAD_WORDS, Addresses, parse_addresses
from sketchlake.merchants.parsing.cleaning import clean
from sketchlake.merchants.parsing.frequencies import Frequencies, frequencies
from sketchlake.merchants.parsing.lexicon import OwnWords, lexicon
from sketchlake.merchants.parsing.names import Names, parse_names
from sketchlake.text.symbols import hashes


class Parsed(NamedTuple):
    names: Names
    addresses: Addresses
    line_offsets: Array
    lines: Array
    points: Array  # unit vectors, or NaN


def degrees(records: pa.RecordBatch) -> tuple[Array, Array]:
    """NaN where they are missing."""
    lat, lon = (numbers(records[name].to_numpy(zero_copy_only=False), np.float64) for name in ("lat", "lon"))
    return lat, lon


@functools.cache
def _road_words() -> Array:
    return np.sort(hashes(clean(pa.array(ROAD_WORDS.split()))))


@dataclass(frozen=True)
class Parser:
    words: OwnWords = field(default_factory=OwnWords)
    common: Frequencies = field(default_factory=lambda: frequencies(np.empty(0, np.int64), np.empty(0, np.float32)))

    def names(self, texts: pa.Array) -> Names:
        return parse_names(clean(texts), lexicon(self.words), self.common)

    def parse(self, records: pa.RecordBatch) -> Parsed:
        addresses = parse_addresses(clean(records["address"]), lexicon(self.words), _road_words())
        return Parsed(
            self.names(records["name"]), addresses, *unlist(records["lines"]), sphere.vectors(*degrees(records))
        )
