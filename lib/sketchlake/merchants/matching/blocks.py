"""What recall knows of a record: the blocks that it is in, how far it looks, and signatures of its text.

All of it follows from the record and the frequencies alone. So two records are compared, or not, whatever else is in
the input and however Spark has split it.
"""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, group, numbers, owners, scramble, unlist
from sketchlake.arrays.processor import compiled, kernel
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
HAS_POINT, HAS_ADDRESS, HAS_PHONE, IS_HOST = 1, 2, 4, 8

# A record looks so many metres round itself, unless the cell of this level holds too many records.
REACHES = ((300, 15), (150, 16), (75, 17), (37, 18), (18, 19))
CROWDED_CELL, CROWDED_BLOCK, CROWDED_PHONE = 250, 60, 10
SPLITS = 3  # how often a crowded block is split
SIGNATURES = ("brand_1", "brand_2", "name_1", "name_2", "address_1")  # 64 bits each

COLUMNS = {
    "blocks": pa.list_(pa.int64()),  # a block's key, with its routes in the low bits
    "fields": pa.int8(),
    "reach": pa.int16(),
    "sound": pa.int32(),
    **dict.fromkeys(SIGNATURES, pa.int64()),
}
ROUTE_MASK = (1 << len(ROUTES)) - 1

_TEXT, _ADDRESS, _PHONE, _CELL, _AREA, _ROAD, _BRANCH, _SHARD, _SITE = range(
    2, 11
)  # keep keys of different kinds apart
_AREA_LEVEL, _MOST_TOKENS, _MOST_PHONES, _MOST_BLOCKS = 13, 3, 4, 25
_SOUND_LETTERS = 6


@kernel
def _key(kind: int, value: int) -> int:
    return extend(extend(kind, value), kind) & ~ROUTE_MASK


@kernel
def phone_key(line: int) -> int:
    """The same with an area code as without."""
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
    """Of all their phones and websites."""
    sites = site_keys(records["website"])
    keys = phone_keys(unlist(records["lines"])[1])
    return np.append(keys, _site_keys(sites[sites != 0])) if sites.any() else keys


@compiled
def cell_keys(codes: Array) -> Array:
    keys = np.empty((len(codes), len(REACHES)), np.int64)
    for row in range(len(codes)):
        for place, (_, level) in enumerate(REACHES):
            keys[row, place] = _key(_CELL, codes[row] >> 2 * (geohash.LEVELS - level) << 6 | level)
    return keys


def codes_of(records: pa.RecordBatch) -> Array:
    """-1 for a record without coordinates."""
    lat, lon = degrees(records)
    return np.where(np.isnan(lat), -1, geohash.encode(np.nan_to_num(lat), np.nan_to_num(lon)))


def crowding(block_sizes: Array, located: pa.RecordBatch) -> float:
    """How many times too full the fullest block is, or the fullest cell that these records look round."""
    levels = np.argmax(numbers(located["reach"])[:, None] == [metres for metres, _ in REACHES], axis=1)
    cells = np.bincount(dense_ids(cell_keys(codes_of(located))[np.arange(len(located)), levels])[0])
    return max(block_sizes.max(initial=0) / CROWDED_BLOCK, cells.max(initial=0) / CROWDED_CELL)


def describe(
    records: pa.RecordBatch, parsed: Parsed, common: Frequencies, even_alone: bool = False
) -> dict[str, pa.Array | Array]:
    """COLUMNS. A name alone is not enough to match, so it is in no block unless it is asked `even_alone`."""
    codes = codes_of(records)
    fields = HAS_POINT * (codes >= 0) | HAS_ADDRESS * (np.diff(parsed.addresses.offsets) > 0)
    fields |= HAS_PHONE * ((np.diff(parsed.line_offsets) > 0) | (parsed.sites != 0))
    fields |= IS_HOST * ((parsed.sizes >= HOLDS_OTHERS) & (fields > 0))
    count, names = len(codes), len(parsed.owners)
    offsets, blocks = np.zeros(names + 1, np.int32), np.empty(_MOST_BLOCKS * names, np.int64)
    room = np.empty(3 + _MOST_TOKENS + _MOST_PHONES, np.int64), np.empty(LONGEST, np.int64), np.empty(LONGEST)
    _blocks(parsed, numbers(records["key"]), codes, fields | even_alone, common, room, (offsets, blocks))
    blocks = blocks[: offsets[-1]].copy()
    if names > count:  # each record gets the blocks of all its names, once
        rows = parsed.owners[owners(offsets)]
        once = dense_ids(scramble(rows) + blocks)[1]
        order, starts = group(rows[once], count)
        offsets, blocks = starts.astype(np.int32), blocks[once[order]]
    return {
        "blocks": pa.ListArray.from_arrays(offsets, blocks),
        "fields": fields.astype(np.int8),
        "reach": np.where(codes >= 0, _reaches(cell_keys(codes), common), 0).astype(np.int16),
        "sound": _sounds(parsed.names, latin_letters(), count),
        **dict(zip(SIGNATURES, _signatures(parsed), strict=True)),
    }


@compiled
def _sounds(names: Names, spellings: Array, count: int) -> Array:
    """A hash of a name's first letters as they are spelt in Latin, in any order, so that it survives a swap."""
    sounds = np.zeros(count, np.int32)
    for row in range(count):
        total = letters = 0
        for at in range(names.offsets[row], names.offsets[row + 1]):
            if names.roles[at] in (BRAND, DISH) and letters < _SOUND_LETTERS:
                for letter in spellings[min(names.symbols[at], len(spellings) - 1)]:
                    if letter and letters < _SOUND_LETTERS:
                        total, letters = total + _key(_TEXT, np.int64(LIKE_LETTERS[letter])), letters + 1
        sounds[row] = total >> 32
    return sounds


@compiled
def _reaches(cells: Array, common: Frequencies) -> Array:
    reaches = np.zeros(len(cells), np.int16)
    for row in range(len(cells)):
        for place, (metres, _) in enumerate(REACHES):
            if frequency(common, cells[row, place]) <= CROWDED_CELL:
                reaches[row] = metres
                break
    return reaches


@compiled
def _signatures(parsed: Parsed) -> Array:
    """A bit for each ideograph, number, pair of those, and three letters in a row."""
    names, addresses = parsed.names, parsed.addresses
    bits = np.zeros((len(SIGNATURES), len(addresses.regions)), np.int64)
    for name, row in enumerate(parsed.owners):
        first, end = names.offsets[name], names.offsets[name + 1]
        for at in range(first, end):
            role, symbol = names.roles[at], names.symbols[at]
            if role != BRAND and role != DISH and not (role == BRANCH and class_of(symbol) == LETTER):
                continue
            length = 3 if class_of(symbol) == LETTER else 2
            last = at + 1
            while last < min(at + length, end) and names.roles[last] == role:
                last += 1
            is_whole, is_alone = last == at + length, names.starts[at] and (last == end or names.starts[last])
            single = hash_of(names.symbols, at, at + 1) if length == 2 else 0
            for gram in (single, hash_of(names.symbols, at, last) if is_whole or (is_alone and length == 3) else 0):
                if gram:
                    bits[2 + (gram >> 20 & 1), row] |= 1 << (gram >> 8 & 63)
                    bits[gram >> 20 & 1, row] |= (role == BRAND) << (gram >> 8 & 63)
        for at in range(addresses.offsets[row], addresses.offsets[row + 1] - 1):
            bits[4, row] |= 1 << (hash_of(addresses.symbols, at, at + 2) >> 8 & 63)
    return bits


@kernel
def _blocks(
    parsed: Parsed,
    keys: Array,
    codes: Array,
    fields: Array,
    common: Frequencies,
    room: tuple[Array, ...],
    lists: tuple[Array, Array],
) -> None:
    names, addresses, (own, tokens, weights), (offsets, out), count = parsed.names, parsed.addresses, room, lists, 0
    for name in range(len(parsed.owners)):
        row = parsed.owners[name]
        brand, branch, token_count = _name_keys(names, name, tokens, weights)
        own[0], size, rarest = _key(_TEXT, brand) | BY_BRAND, 1, brand
        for rank in range(min(token_count, _MOST_TOKENS)):
            best = 0
            for token in range(token_count):
                best = token if weights[token] > weights[best] else best
            weights[best], rarest = -1, rarest if rank else tokens[best]
            if tokens[best] == brand:
                own[0] |= BY_TOKENS
            else:
                own[size], size = _key(_TEXT, tokens[best]) | BY_TOKENS, size + 1
        road, number = addresses.roads[row], addresses.numbers[row]
        whole = hash_of(addresses.symbols, addresses.offsets[row], addresses.offsets[row + 1])
        address = extend(road, number) if road and number >= 0 else whole
        if address:
            own[size], size = _key(_ADDRESS, address) | BY_ADDRESS, size + 1
        for line in parsed.lines[parsed.line_offsets[row] : parsed.line_offsets[row + 1]][:_MOST_PHONES]:
            own[size], size = phone_key(line) | BY_PHONE, size + 1
        if parsed.sites[row]:
            own[size], size = site_key(parsed.sites[row]) | BY_PHONE, size + 1
        area = _key(_AREA, codes[row] >> 2 * (geohash.LEVELS - _AREA_LEVEL)) if codes[row] >= 0 else 0
        places = (area, _key(_ROAD, road or whole) if address else 0, _key(_BRANCH, branch) if branch else 0)
        for block in own[: size if fields[row] else 0]:
            is_by_name = block & (BY_BRAND | BY_TOKENS) != 0
            is_crowded = _crowding(block, common) > 1
            for split in (places if is_by_name else (rarest, 0, 0)) if is_crowded else (1, 0, 0):
                if split:
                    finer = _finer(block, split) if is_crowded else block
                    if _crowding(finer, common) > 1:
                        finer = _finer(finer, extend(brand, (branch or address) if is_by_name else address))
                    if _crowding(finer, common) > 1:  # nothing tells them apart
                        finer = _finer(finer, _key(_SHARD, keys[row] % int(1 + _crowding(finer, common))))
                    out[count], count = finer, count + 1
        offsets[name + 1] = count


@kernel
def _crowding(block: int, common: Frequencies) -> float:
    return frequency(common, block & ~ROUTE_MASK) / (CROWDED_PHONE if block & BY_PHONE else CROWDED_BLOCK)


@kernel
def _finer(block: int, by: int) -> int:
    return _key(_TEXT, (block & ~ROUTE_MASK) + by) | block & ROUTE_MASK


@kernel
def _name_keys(names: Names, row: int, tokens: Array, weights: Array) -> tuple[int, int, int]:
    """Hashes of the brand and the branch, and how many tokens the brand has: words of letters, or pairs of symbols."""
    brand = branch = count = 0
    end = names.offsets[row + 1]
    for at in range(names.offsets[row], end):
        symbol, stop = names.symbols[at], at + 1
        branch = extend(branch, symbol) if names.roles[at] == BRANCH else branch
        if names.roles[at] != BRAND:
            continue
        brand = extend(brand, symbol)
        if class_of(symbol) == LETTER:
            while stop < end and not names.starts[stop]:
                stop += 1
            stop = min(stop, at + 6) if names.starts[at] else at  # so that most endings and slips do no harm
        elif stop < end and names.roles[stop] == BRAND and class_of(names.symbols[stop]) >= IDEOGRAPH:
            stop += 1
        if stop - at >= 2:
            weight = (names.weights[at] + names.weights[stop - 1]) if class_of(symbol) >= IDEOGRAPH else 1.0
            tokens[count], weights[count] = hash_of(names.symbols, at, stop), weight + (count == 0)
            count += 1
    return brand, branch, count
