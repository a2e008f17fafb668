"""Finds chains. A chain is a set of merchants with one brand and one line of business, at several places."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, hash_texts, numbers, scramble
from sketchlake.arrays.processor import compiled
from sketchlake.geo import geohash
from sketchlake.merchants.matching.blocks import codes_of
from sketchlake.merchants.matching.identity import KEY_BITS, best_of_each
from sketchlake.merchants.parsing import trades
from sketchlake.merchants.parsing.names import BRANCH, BRAND, DISH, GENERIC, LISTED, Names, part, words_of
from sketchlake.merchants.parsing.parser import Parsed, Parser
from sketchlake.text.symbols import Texts, hash_of, hashes

COLUMNS = {"brand_key": pa.int64(), "line_key": pa.int64(), "branch_sign": pa.int8()}

# How clearly a name shows that the shop is a branch. Names in Latin letters rarely include a branch name, so such a
# shop may be a branch even without one.
_NO_SIGN, _IN_LETTERS, _NAMES_A_BRANCH = range(3)
_FIRST_IDEOGRAPH = 0x2E80
_PLACE_LEVEL = 16  # cells of about 300 by 600 m
# A map lists each gate of a large site as a place, such as 青禾花园(西北2门). The brackets look like a branch name.
# `is_facility` cannot replace this pattern. It misses numbered gates, and marks branches such as (国贸A座).
_GATE = r"[(（][东西南北正后侧大]{1,2}[0-9]*号?门[)）]$"
_AFTER_BRAND = r"^\s*[【\[][^】\]]*[】\]]\s*|\s*(?:[(（【\[@|]|\s-\s).*$"


def describe(records: pa.RecordBatch, parsed: Parsed, parser: Parser) -> dict[str, Array]:
    """Computes COLUMNS for each record.

    A record whose `brand_key` is 0 is in no chain. A record whose `line_key` is 0 joins the most common line of
    business of its brand.
    """
    names = parsed.names
    count = len(records)
    brand, line = (keys[:count] for keys in _keys(names))
    has_branch, has_facility, has_ideographs = _contents(names)[:, :count]
    is_listed = names.brand_kinds[:count] == LISTED
    is_given = as_mask(records["brand"].is_valid())
    may_be_branch = trades.HAS_CHAINS[trades.summary(names.offsets, names.trades).last[:count]] | is_listed
    may_be_branch &= (names.brand_kinds[:count] != GENERIC) & ~has_facility
    may_be_branch &= parsed.category_families & trades.AMENITIES == 0
    may_be_branch &= is_listed | ~as_mask(pc.match_substring_regex(records["name"], _GATE))
    sign = np.where(has_ideographs, _NO_SIGN, _IN_LETTERS)
    sign[has_branch | is_listed | is_given] = _NAMES_A_BRANCH
    brand *= may_be_branch
    if is_given.any():
        brand[is_given], line[is_given] = _keys(parser.names(records["brand"].drop_null()))
    return {"brand_key": brand, "line_key": line, "branch_sign": sign.astype(np.int8)}


@compiled
def _contents(names: Names) -> Array:
    """Three rows of flags: whether a name has a branch, a facility outside its branch, and an ideograph or number."""
    found = np.zeros((3, len(names.regions)), np.bool_)
    for row in range(len(names.regions)):
        has_branch = has_facility = has_ideographs = False
        for at in range(uint64(names.offsets[row]), uint64(names.offsets[row + 1])):
            has_branch |= names.roles[at] == BRANCH
            has_facility |= names.is_facility[at] & (names.roles[at] != BRANCH)
            has_ideographs |= names.symbols[at] > _FIRST_IDEOGRAPH
        found[0, row] = has_branch
        found[1, row] = has_facility
        found[2, row] = has_ideographs
    return found


def _keys(names: Names) -> tuple[Array, Array]:
    """The hashes of the brand and of the first dish of each name.

    The dish separates 老王面馆 (noodles) from 老王烧烤 (barbecue). It is ignored for a brand from the word list.
    """
    return hashes(part(names, 1 << BRAND)), _first_dishes(*words_of(names, DISH)) * (names.brand_kinds != LISTED)


@compiled
def _first_dishes(firsts: Array, dishes: Texts) -> Array:
    keys = np.zeros(len(firsts) - 1, np.int64)
    for row in range(len(keys)):
        for word in range(firsts[row], firsts[row + 1]):
            start, end = dishes.offsets[word], dishes.offsets[word + 1]
            if end - start > 1:  # A single character, such as 店 or 馆, names no line of business.
                keys[row] = hash_of(dishes.symbols, start, end)
                break
    return keys


def places_of(merchants: pa.RecordBatch) -> Array:
    """A key for each merchant's place, which is its cell, or else its address."""
    codes = codes_of(merchants)
    places = codes >> 2 * (geohash.LEVELS - _PLACE_LEVEL)
    places[codes < 0] = hash_texts(merchants["address"].filter(codes < 0))
    return places


def find_chains(merchants: pa.RecordBatch) -> dict[str, pa.Array | Array]:
    """Computes `chain` and `chain_name` for the rows of `merchant_brands` of some whole brands."""
    brand, line, sign = (numbers(merchants[name]) for name in COLUMNS)
    brands = dense_ids(brand)[0]
    lines, firsts = dense_ids(scramble(brand) + line)
    main_lines = np.zeros(len(brand), np.int64)
    main = firsts[best_of_each(brands[firsts], line[firsts] == 0, -np.bincount(lines), line[firsts])]
    main_lines[brands[main]] = line[main]
    keys = scramble(scramble(brand) + np.where(line, line, main_lines[brands]))
    chains = dense_ids(keys)[0]
    rows = np.flatnonzero((np.bincount(chains)[chains] > 1) & (brand != 0))
    rows = rows[_is_chain(dense_ids(chains[rows])[0], sign[rows], numbers(merchants["place"])[rows])]
    ids = np.zeros(len(brand), np.int64)
    ids[rows] = keys[rows] & KEY_BITS
    places = np.full(len(brand), -1)
    places[rows] = np.arange(len(rows))
    names = _brand_names(dense_ids(chains[rows])[0], merchants.select(["name", "brand"]).take(rows))
    return {"chain": ids, "chain_name": names.take(pa.array(places, mask=places < 0))}


def _is_chain(chains: Array, sign: Array, places: Array) -> Array:
    """Whether each merchant is in a chain. A shared name is not enough, because unrelated shops can have one name.

    A chain needs two locations, and a third of its merchants must have a branch name. If the names are in Latin
    letters, three locations are enough without any branch name.
    """
    spread = np.bincount(chains[dense_ids(scramble(chains) + places)[1]])
    named, in_letters = (np.bincount(chains, sign >= least) for least in (_NAMES_A_BRANCH, _IN_LETTERS))
    return (((spread >= 2) & (3 * named >= np.bincount(chains))) | ((spread >= 3) & (in_letters >= 3)))[chains]


def _brand_names(chains: Array, merchants: pa.RecordBatch) -> pa.Array:
    """The name of each merchant's chain: the most common `brand` field, or else the most common name without branch."""
    texts = pc.coalesce(merchants["brand"], pc.replace_substring_regex(merchants["name"], _AFTER_BRAND, ""))
    keys = hash_texts(texts)
    lengths = numbers(pc.utf8_length(texts))
    spellings = dense_ids(scramble(chains) + keys)[0]
    is_guessed = as_mask(merchants["brand"].is_null())
    best = best_of_each(chains, is_guessed, lengths == 0, -np.bincount(spellings)[spellings], lengths, keys)
    return texts.take(best[np.argsort(chains[best])][chains])
