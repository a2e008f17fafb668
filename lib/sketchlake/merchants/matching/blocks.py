"""Describes a record for the search for candidates: its blocks, its reach, and the signatures of its texts.

A *block* is a group of records with one brand, token, address or phone. The *reach* is the distance within which a
record is compared with its neighbours. A *signature* is a few words of bits, and similar texts set similar bits.
All three depend only on the record and on the frequencies. So whether two records are compared does not depend on how
the input is split into parts.
"""

import numpy as np
import pyarrow as pa
from numba import uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, group, numbers, owners, scramble, unlist
from sketchlake.arrays.processor import compiled, inlined, kernel, ones
from sketchlake.geo import geohash
from sketchlake.merchants.parsing.cleaning import LONGEST
from sketchlake.merchants.parsing.frequencies import Frequencies, frequency
from sketchlake.merchants.parsing.names import BRANCH, BRAND, DISH, Names
from sketchlake.merchants.parsing.parser import Parsed, degrees
from sketchlake.merchants.parsing.phones import LOCAL_MASK
from sketchlake.merchants.parsing.spelling import LIKE_LETTERS, latin_letters
from sketchlake.merchants.parsing.trades import HOLDS_OTHERS
from sketchlake.merchants.parsing.websites import site_keys
from sketchlake.text.symbols import IDEOGRAPH, LETTER, class_of, extend, hash_of

ROUTES = ("geohash", "brand", "address", "phone", "tokens")
BY_GEOHASH, BY_BRAND, BY_ADDRESS, BY_PHONE, BY_TOKENS = (1 << place for place in range(len(ROUTES)))
HAS_POINT = 1
HAS_ADDRESS = 2
HAS_PHONE = 4
IS_HOST = 8

# Each entry is a reach in metres and a geohash level. A record gets the first reach whose cell is not crowded.
REACHES = ((300, 15), (150, 16), (75, 17), (37, 18), (18, 19))
CROWDED_CELL = 250
CROWDED_BLOCK = 60
CROWDED_PHONE = 10
SPLITS = 3  # the most times that a crowded block is split
SIGNATURES = ("brand_1", "brand_2", "name_1", "name_2", "address_1")  # 64 bits each

COLUMNS = {
    "blocks": pa.list_(pa.int64()),  # a block's key, with its routes in the low bits
    "fields": pa.int8(),
    "reach": pa.int16(),
    "sound": pa.int32(),
    **dict.fromkeys(SIGNATURES, pa.int64()),
}
ROUTE_MASK = (1 << len(ROUTES)) - 1

# The kind of a key is part of its hash, so that keys of different kinds never meet.
_TEXT, _ADDRESS, _PHONE, _CELL, _AREA, _ROAD, _BRANCH, _SHARD, _SITE = range(2, 11)
_AREA_LEVEL = 13
_MOST_TOKENS = 3
_MOST_PHONES = 4
_MOST_BLOCKS = 25
_SOUND_LETTERS = 6


@kernel
def _key(kind: int, value: int) -> int:
    return extend(extend(kind, value), kind) & ~ROUTE_MASK


@kernel
def phone_key(line: int) -> int:
    """A number has the same key with and without its area code."""
    return _key(_PHONE, line & LOCAL_MASK)


@compiled
def phone_keys(lines: Array) -> Array:
    return np.array([phone_key(line) for line in lines], np.int64)


@kernel
def site_key(site: int) -> int:
    return _key(_SITE, site)


@compiled
def _site_keys(sites: Array) -> Array:
    return np.array([site_key(site) for site in sites], np.int64)


def contact_keys(records: pa.RecordBatch) -> Array:
    """The keys of all phones and websites of the records."""
    sites = site_keys(records["website"])
    keys = phone_keys(unlist(records["lines"])[1])
    return np.append(keys, _site_keys(sites[sites != 0])) if sites.any() else keys


@kernel
def _cell_key(code: int, level: int) -> int:
    return _key(_CELL, code >> 2 * (geohash.LEVELS - level) << 6 | level)


@compiled
def cell_keys(codes: Array) -> Array:
    keys = np.empty((len(codes), len(REACHES)), np.int64)
    for row in range(len(codes)):
        for place, (_, level) in enumerate(REACHES):
            keys[row, place] = _cell_key(codes[row], level)
    return keys


def codes_of(records: pa.RecordBatch) -> Array:
    """The geohash code of each record, or -1 if it has no coordinates."""
    lat, lon = degrees(records)
    return np.where(np.isnan(lat), -1, geohash.encode(np.nan_to_num(lat), np.nan_to_num(lon)))


def fullest_cell(located: pa.RecordBatch) -> int:
    """The most records in one cell. Each record counts in the cell of the size that goes with its reach."""
    levels = np.zeros(REACHES[0][0] + 1, np.int64)
    for metres, level in REACHES:
        levels[metres] = level
    own_levels = levels[numbers(located["reach"])]
    cells = codes_of(located) >> 2 * (geohash.LEVELS - own_levels) << 6 | own_levels
    return int(np.bincount(dense_ids(cells)[0]).max(initial=0))


@inlined
def overlap(a: int, b: int, more_a: int, more_b: int) -> float:
    """The share of the bits of the smaller signature that the other one has too. Each signature is two integers."""
    fewer = min(ones(a) + ones(more_a), ones(b) + ones(more_b))
    return (ones(a & b) + ones(more_a & more_b)) / max(fewer, 1)


@compiled
def overlaps(a: Array, b: Array, more_a: Array, more_b: Array) -> Array:
    return np.array([overlap(a[row], b[row], more_a[row], more_b[row]) for row in range(len(a))], np.float64)


def describe(
    records: pa.RecordBatch, parsed: Parsed, common: Frequencies, even_alone: bool = False
) -> dict[str, pa.Array | Array]:
    """Computes COLUMNS. A record with only a name cannot match, so it gets no blocks unless `even_alone` is set."""
    codes = codes_of(records)
    fields = fields_of(codes, parsed)
    return {
        "blocks": block_lists(numbers(records["key"]), codes, (fields > 0) | even_alone, parsed, common),
        "fields": fields,
        "reach": _reaches(codes, common),
        "sound": _sounds(parsed.names, latin_letters(), len(records)),
        **dict(zip(SIGNATURES, _signatures(parsed), strict=True)),
    }


def fields_of(codes: Array, parsed: Parsed) -> Array:
    """The bits HAS_POINT, HAS_ADDRESS, HAS_PHONE and IS_HOST."""
    fields = HAS_POINT * (codes >= 0) | HAS_ADDRESS * (np.diff(parsed.addresses.offsets) > 0)
    fields |= HAS_PHONE * ((np.diff(parsed.line_offsets) > 0) | (parsed.sites != 0))
    fields |= IS_HOST * ((parsed.sizes >= HOLDS_OTHERS) & (fields > 0))
    return fields.astype(np.int8)


def block_lists(keys: Array, codes: Array, is_wanted: Array, parsed: Parsed, common: Frequencies) -> pa.Array:
    """The blocks of each wanted record, and an empty list for each other record."""
    names = len(parsed.owners)
    offsets = np.zeros(names + 1, np.int32)
    blocks = np.empty(_MOST_BLOCKS * names, np.int64)
    room = np.empty(3 + _MOST_TOKENS + _MOST_PHONES, np.int64), np.empty(LONGEST, np.int64), np.empty(LONGEST)
    _blocks(parsed, keys, codes, is_wanted, common, room, (offsets, blocks))
    blocks = blocks[: offsets[-1]]
    if names == len(keys):
        return pa.ListArray.from_arrays(offsets, blocks.copy())
    # A record with several names gets the blocks of all of them, each block once.
    rows = parsed.owners[owners(offsets)]
    once = dense_ids(scramble(rows) + blocks)[1]
    order, starts = group(rows[once], len(keys))
    return pa.ListArray.from_arrays(starts.astype(np.int32), blocks[once[order]])


@compiled
def _sounds(names: Names, spellings: Array, count: int) -> Array:
    """A hash of the first letters of each name in Latin spelling. Two swapped letters do not change it."""
    sounds = np.zeros(count, np.int32)
    for row in range(count):
        total = letters = 0
        for at in range(names.offsets[row], names.offsets[row + 1]):
            if names.roles[at] in (BRAND, DISH) and letters < _SOUND_LETTERS:
                for letter in spellings[min(names.symbols[at], len(spellings) - 1)]:
                    if letter and letters < _SOUND_LETTERS:
                        total = total + _key(_TEXT, np.int64(LIKE_LETTERS[letter]))
                        letters = letters + 1
        sounds[row] = total >> 32
    return sounds


@compiled
def _reaches(codes: Array, common: Frequencies) -> Array:
    reaches = np.zeros(len(codes), np.int16)
    for row in range(len(codes)):
        for metres, level in REACHES:
            if codes[row] >= 0 and frequency(common, _cell_key(codes[row], level)) <= CROWDED_CELL:
                reaches[row] = metres
                break
    return reaches


@compiled
def _signatures(parsed: Parsed) -> Array:
    """The SIGNATURES of each record.

    Each ideograph or number sets one bit. So does each pair of them, and each sequence of three letters.
    """
    names = parsed.names
    addresses = parsed.addresses
    bits = np.zeros((len(addresses.regions), len(SIGNATURES)), np.int64)
    for name, row in enumerate(parsed.owners):
        own = bits[row]
        end = names.offsets[name + 1]
        for at in range(names.offsets[name], end):
            role = names.roles[uint64(at)]
            symbol = names.symbols[uint64(at)]
            if class_of(symbol) != LETTER:
                is_wanted = (role == BRAND) | (role == DISH)
                after = uint64(min(at + 1, end - 1))
                has_pair = (at + 1 < end) & (names.roles[after] == role)
                single = extend(0, symbol)
                _set_bit(own, single, is_wanted, role == BRAND)
                _set_bit(own, extend(single, names.symbols[after]), is_wanted & has_pair, role == BRAND)
            elif role in (BRAND, DISH, BRANCH):
                last = at + 1
                while last < min(at + 3, end) and names.roles[last] == role:
                    last += 1
                is_short_word = names.starts[at] and (last == end or names.starts[last])
                _set_bit(own, hash_of(names.symbols, at, last), last == at + 3 or is_short_word, role == BRAND)
        address = 0
        for at in range(addresses.offsets[row], addresses.offsets[row + 1] - 1):
            pair = extend(extend(0, addresses.symbols[uint64(at)]), addresses.symbols[uint64(at + 1)])
            address |= 1 << (pair >> 8 & 63)
        own[4] = address
    return bits.T.copy()


@inlined
def _set_bit(signatures: Array, gram: int, is_in_name: bool, is_in_brand: bool) -> None:
    word = uint64(gram >> 20 & 1)
    signatures[word] |= np.int64(is_in_name & is_in_brand) << (gram >> 8 & 63)
    signatures[word + uint64(2)] |= np.int64(is_in_name) << (gram >> 8 & 63)


@kernel
def _blocks(
    parsed: Parsed,
    keys: Array,
    codes: Array,
    is_wanted: Array,
    common: Frequencies,
    room: tuple[Array, ...],
    lists: tuple[Array, Array],
) -> None:
    names = parsed.names
    addresses = parsed.addresses
    own, tokens, weights = room
    offsets, out = lists
    count = 0
    for name in range(len(parsed.owners)):
        row = parsed.owners[name]
        brand, branch, token_count = _name_keys(names, name, tokens, weights)
        size, rarest = _name_blocks(brand, tokens[:token_count], weights, own)
        road = addresses.roads[row]
        number = addresses.numbers[row]
        if road and number >= 0:
            address = extend(road, number)
        else:
            address = hash_of(addresses.symbols, addresses.offsets[row], addresses.offsets[row + 1])
        if address:
            own[size] = _key(_ADDRESS, address) | BY_ADDRESS
            size += 1
        for line in parsed.lines[parsed.line_offsets[row] : parsed.line_offsets[row + 1]][:_MOST_PHONES]:
            own[size] = phone_key(line) | BY_PHONE
            size += 1
        if parsed.sites[row]:
            own[size] = site_key(parsed.sites[row]) | BY_PHONE
            size += 1
        area = _key(_AREA, codes[row] >> 2 * (geohash.LEVELS - _AREA_LEVEL)) if codes[row] >= 0 else 0
        places = (area, _key(_ROAD, road or address) if address else 0, _key(_BRANCH, branch) if branch else 0)
        for block in own[: size if is_wanted[row] else 0]:
            if _crowding(block, common) <= 1:
                out[count] = block
                count += 1
                continue
            # A crowded name block is split by area, road and branch. Other blocks are split by the rarest token.
            is_by_name = block & (BY_BRAND | BY_TOKENS) != 0
            details = extend(brand, (branch or address) if is_by_name else address)
            for split in places if is_by_name else (rarest, 0, 0):
                if split:
                    out[count] = _uncrowded(_finer(block, split), details, keys[row], common)
                    count += 1
        offsets[name + 1] = count


@inlined
def _name_blocks(brand: int, tokens: Array, weights: Array, out: Array) -> tuple[int, int]:
    """Lists the blocks of the brand and of its rarest tokens. Returns their number, and the rarest token."""
    out[0] = _key(_TEXT, brand) | BY_BRAND
    size = 1
    rarest = brand
    for rank in range(min(len(tokens), _MOST_TOKENS)):
        best = 0
        for token in range(len(tokens)):
            best = token if weights[token] > weights[best] else best
        weights[best] = -1
        if rank == 0:
            rarest = tokens[best]
        if tokens[best] == brand:
            out[0] |= BY_TOKENS
        else:
            out[size] = _key(_TEXT, tokens[best]) | BY_TOKENS
            size += 1
    return size, rarest


@inlined
def _uncrowded(block: int, details: int, key: int, common: Frequencies) -> int:
    """Splits a block that is still crowded by `details`. If that is not enough, the block is split at random."""
    if _crowding(block, common) <= 1:
        return block
    block = _finer(block, details)
    crowding = _crowding(block, common)
    return block if crowding <= 1 else _finer(block, _key(_SHARD, key % int(1 + crowding)))


@inlined
def _crowding(block: int, common: Frequencies) -> float:
    """The size of the block divided by its limit. It is above 1 if the block has too many records."""
    records = frequency(common, block & ~ROUTE_MASK)
    return records / (CROWDED_PHONE if block & BY_PHONE else CROWDED_BLOCK) if records else 0.0


@kernel
def _finer(block: int, by: int) -> int:
    return _key(_TEXT, (block & ~ROUTE_MASK) + by) | block & ROUTE_MASK


@inlined
def _name_keys(names: Names, row: int, tokens: Array, weights: Array) -> tuple[int, int, int]:
    """The hashes of the brand and the branch, and the number of tokens. A token is a word, or a pair of ideographs."""
    brand = branch = count = 0
    end = names.offsets[row + 1]
    for at in range(names.offsets[row], end):
        symbol = names.symbols[at]
        stop = at + 1
        branch = extend(branch, symbol) if names.roles[at] == BRANCH else branch
        if names.roles[at] != BRAND:
            continue
        brand = extend(brand, symbol)
        if class_of(symbol) == LETTER:
            while stop < end and not names.starts[stop]:
                stop += 1
            stop = min(stop, at + 6) if names.starts[at] else at  # Most endings and typos come later.
        elif stop < end and names.roles[stop] == BRAND and class_of(names.symbols[stop]) >= IDEOGRAPH:
            stop += 1
        if stop - at >= 2:
            weight = (names.weights[at] + names.weights[stop - 1]) if class_of(symbol) >= IDEOGRAPH else 1.0
            tokens[count] = hash_of(names.symbols, at, stop)
            weights[count] = weight + (count == 0)
            count += 1
    return brand, branch, count
