"""Counts what is common among the records: words, cells and blocks from a sample, and phones from all."""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, is_among, numbers, unlist
from sketchlake.arrays.processor import compiled
from sketchlake.merchants.matching import blocks
from sketchlake.merchants.parsing.frequencies import frequencies
from sketchlake.merchants.parsing.lexicon import OwnWords
from sketchlake.merchants.parsing.names import BRANCH, LATER, Names
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.text.symbols import extend, hash_of

SAMPLED = 200_000  # records
MOST_COMMON_PHONES = 1_000_000
LEAST_COMMON_PHONE = 4  # records

# This many names are added to the denominator of a word's share, so that no word is common in a tiny input.
_PRIOR_NAMES = 1000
_OWN_RECORDS = 3  # One shop can have this many records, so they are not counted for its words.
_LEAST_SAMPLED = 4  # members that a block needs in the sample to count as common


def counted(keys: Array) -> tuple[Array, Array]:
    ids, firsts = dense_ids(keys)
    return keys[firsts], np.bincount(ids)


def common_phones(keys: Array) -> tuple[Array, Array]:
    """The common keys among these `blocks.contact_keys`, and the count of each."""
    keys, counts = counted(keys)
    return keys[counts >= LEAST_COMMON_PHONE], counts[counts >= LEAST_COMMON_PHONE]


def learn(words: OwnWords, sample: pa.RecordBatch, total: int, phones: tuple[Array, Array]) -> Parser:
    """Returns a parser with frequencies. A word's frequency is its share of the names. Other keys count records."""
    keys, counts = counted(_word_keys(Parser(words).names(sample["name"])))
    shares = (counts - _OWN_RECORDS) / (len(sample) + _PRIOR_NAMES)
    known = [(keys[shares > 1e-4], shares[shares > 1e-4]), phones]

    def parser() -> Parser:
        keys, values = map(np.concatenate, zip(*known, strict=True))
        return Parser(words, frequencies(keys.astype(np.int64), values.astype(np.float32)))

    def count_up(found: Array, least: int) -> None:
        keys, counts = counted(found)
        estimates = counts * (total / max(len(sample), 1))
        is_common = (estimates > least) & (counts >= _LEAST_SAMPLED)
        is_common[is_common] = ~is_among(parser().common.entries()[0], keys[is_common])
        known.append((keys[is_common], estimates[is_common]))

    codes = blocks.codes_of(sample)
    parsed = parser().parse(sample)
    count_up(blocks.cell_keys(codes[codes >= 0]).ravel(), blocks.CROWDED_CELL)
    has_fields = blocks.fields_of(codes, parsed) > 0
    for _ in range(blocks.SPLITS):  # Each round splits the blocks that the previous round found crowded.
        found = unlist(blocks.block_lists(numbers(sample["key"]), codes, has_fields, parsed, parser().common))[1]
        is_by_phone = found & blocks.BY_PHONE > 0
        count_up(found[is_by_phone] & ~blocks.ROUTE_MASK, blocks.CROWDED_PHONE)
        count_up(found[~is_by_phone] & ~blocks.ROUTE_MASK, blocks.CROWDED_BLOCK)
    return parser()


def learn_all(words: OwnWords, records: pa.RecordBatch) -> Parser:
    """Like `learn`, when one process holds all the records."""
    sample = records.filter(is_sampled(numbers(records["key"]), len(records)))
    return learn(words, sample, len(records), common_phones(blocks.contact_keys(records)))


def is_sampled(keys: Array, total: int) -> Array:
    return (keys & 0xFFFFFF) * total < SAMPLED << 24


@compiled
def _word_keys(names: Names) -> Array:
    keys = np.empty(2 * len(names.symbols), np.int64)
    count = 0
    for row in range(len(names.regions)):
        first = names.offsets[row]
        end = names.offsets[row + 1]
        for start in range(first, end):
            if names.starts[start]:
                stop = start + 1
                while stop < end and not names.starts[stop]:
                    stop += 1
                keys[count] = hash_of(names.symbols, start, stop)
                keys[count + 1] = extend(keys[count], LATER)
                count += 1 + (start > first and names.roles[start] != BRANCH)
    return keys[:count]
