"""The features that need a loop over the symbols of two records: those of names, addresses and phone numbers."""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import LANES, bits_between, inlined, kernel, prefetch
from sketchlake.merchants.matching.blocks import phone_key, site_key
from sketchlake.merchants.matching.tiling import (
    Span,
    Text,
    credit_initials,
    credit_typos,
    longest_common_subsequence,
    longest_common_substring,
    room_for_runs,
    tile,
)
from sketchlake.merchants.parsing.addresses import Addresses
from sketchlake.merchants.parsing.cleaning import LONGEST
from sketchlake.merchants.parsing.frequencies import Frequencies, frequency
from sketchlake.merchants.parsing.names import BRANCH, BRAND, DISH, NOISE, Names
from sketchlake.merchants.parsing.parser import Parsed
from sketchlake.merchants.parsing.phones import AREA_MASK, AREA_SHIFT, HOTLINE, KIND_SHIFT, LOCAL_MASK
from sketchlake.merchants.parsing.regions import level_of_conflict
from sketchlake.merchants.parsing.trades import FAMILY_BITS, HOLDS_OTHERS, SIZES
from sketchlake.merchants.parsing.websites import HOST_SHIFT
from sketchlake.text.symbols import IDEOGRAPH, LETTER, NUMBER, Texts, class_of

_FIRST_LETTER = 0x61
_FIRST_IDEOGRAPH = 0x2E80
_SCREENED_BRAND = 0.3
_SCREENED_NAME = 0.5
_DIRECTIONS = tuple(map(ord, "东南西北甲乙丙"))
_ORDINALS = tuple(map(ord, "中总分"))
# A phone number or a website counts fully if at most 3 records share it. From 12 records, it is ignored.
_OWN_CONTACT, _USELESS_CONTACT = 3, 12
_LEAST_LETTER, _LEAST_IDEOGRAPH = 0.15, 0.7  # the lowest weight of a symbol that only one name has
_PAIRS_AHEAD = 3
_MOST_DISHES = 4  # Only this many dishes of a name are compared.
_CONTAINED = 0.85  # A name is contained in a text if the text has this share of its weight.

# The sums that are computed for each record of a pair: weights of its name, and counts of symbols.
_WEIGHTS = "all covered left brand brand_covered brand_left dish_left branch branch_covered in_address"
_WEIGHTS += " head_left tail_left words_left trade_left inside_left facility_left first_credit last_credit"
_COUNTS = "marks_left numbers_left numbers_shared sibling letters town_left"
_SUMS = np.dtype([(name, np.float64) for name in (*_WEIGHTS.split(), *_COUNTS.split())])


class Room(NamedTuple):
    credits: Array
    in_address: Array
    runs: Array
    sums: Array  # one row for each record of the pair, and a row of zeros to reset them

    @classmethod
    def new(cls) -> "Room":
        credits = np.empty((2, 2, LONGEST), np.float32)
        return cls(credits[0], credits[1], room_for_runs(), np.zeros(3, _SUMS))


@inlined
def _span(offsets: Array, row: int, shift: int) -> Span:
    return shift + offsets[uint64(row)], shift + offsets[uint64(row + 1)]


@inlined
def _ahead(a: Array, b: Array, pair: int, steps: int) -> tuple[int, int]:
    """The index of a later pair. Records may be far apart in memory, so the kernels prefetch them."""
    later = uint64(min(pair + steps, len(a) - 1))
    return a[later], b[later]


@inlined
def _prefetch_texts(offsets: Array, symbols: Array, a: Array, b: Array, pair: int) -> None:
    for row in _ahead(a, b, pair, 2 * _PAIRS_AHEAD):
        prefetch(offsets, row)
    for row in _ahead(a, b, pair, _PAIRS_AHEAD):
        prefetch(symbols, offsets[uint64(row)])


@inlined
def _prefetch_names(parsed: Parsed, text: Text, a: Array, b: Array, pair: int) -> None:
    """Most names have the row of their record. For the others, a few of these loads are of no use."""
    names = parsed.names
    for name in _ahead(a, b, pair, 2 * _PAIRS_AHEAD):
        prefetch(names.offsets, name)
        prefetch(parsed.owners, name)
        prefetch(parsed.line_offsets, name)
        prefetch(parsed.addresses.offsets, name)
    for name in _ahead(a, b, pair, _PAIRS_AHEAD):
        row = parsed.owners[uint64(name)]
        prefetch(parsed.sizes, row)
        prefetch(parsed.sites, row)
        prefetch(parsed.lines, parsed.line_offsets[uint64(row)])
        for at in (names.offsets[uint64(name)], names.offsets[uint64(name + 1)] - 1):
            prefetch(text.symbols, at)
            prefetch(text.sounds, at)
            prefetch(names.weights, at)
            prefetch(names.roles, at)


@inlined
def _prefetch_details(parsed: Parsed, text: Text, a: Array, b: Array, pair: int) -> None:
    names = parsed.names
    addresses = parsed.addresses
    for name in _ahead(a, b, pair, _PAIRS_AHEAD):
        at = names.offsets[uint64(name)]
        prefetch(names.starts, at)
        prefetch(names.trades, at)
        prefetch(names.is_facility, at)
        prefetch(names.regions, name)
        row = parsed.owners[uint64(name)]
        prefetch(addresses.regions, row)
        prefetch(addresses.towns, row)
        prefetch(addresses.roads, row)
        prefetch(addresses.numbers, row)
        prefetch(addresses.road_spans, 2 * row)
        prefetch(addresses.is_vague, row)
        for at in (addresses.offsets[uint64(row)], addresses.offsets[uint64(row + 1)] - 1):
            prefetch(text.symbols, len(names.symbols) + at)
            prefetch(text.sounds, len(names.symbols) + at)
            prefetch(addresses.starts, at)


@inlined
def _edit_similarity(symbols: Array, a: Span, b: Span, room: Room) -> float:
    """1 minus the edit distance as a share of both lengths. A substitution costs two: a deletion and an insertion."""
    lengths = a[1] - a[0] + b[1] - b[0]
    return 1 - (lengths - 2 * longest_common_subsequence(symbols, a, b, room.runs)) / lengths


@kernel
def edit_similarities(texts: Texts, a: Array, b: Array, room: Room, out: Array) -> None:
    """For pairs of texts. It is NaN if one of them is empty."""
    for pair in range(len(a)):
        _prefetch_texts(texts.offsets, texts.symbols, a, b, pair)
        one = _span(texts.offsets, a[pair], 0)
        other = _span(texts.offsets, b[pair], 0)
        has_both = one[0] < one[1] and other[0] < other[1]
        out[pair] = _edit_similarity(texts.symbols, one, other, room) if has_both else np.nan


@kernel
def substring_similarities(texts: Texts, a: Array, b: Array, edit: Array, out: Array) -> None:
    """The longest common substring as a share of both lengths. The `edit` similarities settle most pairs."""
    for pair in range(len(a)):
        if 0 < edit[pair] < 1:
            one = _span(texts.offsets, a[pair], 0)
            other = _span(texts.offsets, b[pair], 0)
            lengths = one[1] - one[0] + other[1] - other[0]
            out[pair] = 2 * longest_common_substring(texts.symbols, one, other) / lengths
        else:
            out[pair] = edit[pair]


@kernel
def dish_similarities(firsts: Array, dishes: Texts, a: Array, b: Array, room: Room, out: Array) -> None:
    """The edit similarity of the best pair of dishes. `firsts` tells where the dishes of each name begin."""
    for pair in range(len(a)):
        _prefetch_texts(firsts, dishes.offsets, a, b, pair)
        best = -1.0
        for i in range(firsts[a[pair]], min(firsts[a[pair] + 1], firsts[a[pair]] + _MOST_DISHES)):
            for j in range(firsts[b[pair]], min(firsts[b[pair] + 1], firsts[b[pair]] + _MOST_DISHES)):
                one = _span(dishes.offsets, i, 0)
                other = _span(dishes.offsets, j, 0)
                best = max(best, _edit_similarity(dishes.symbols, one, other, room))
        out[pair] = best if best >= 0 else np.nan


@kernel
def screen(parsed: Parsed, text: Text, common: Frequencies, a: Array, b: Array, room: Room, passes: Array) -> None:
    """Sets which pairs of names are worth scoring.

    A pair passes if one record may be a part of the other, if the names have enough in common, or if the records share
    a phone number or a website.
    """
    for pair in range(len(a)):
        _prefetch_names(parsed, text, a, b, pair)
        rows = (parsed.owners[a[pair]], parsed.owners[b[pair]])
        passes[pair] = (
            max(parsed.sizes[rows[0]], parsed.sizes[rows[1]]) >= HOLDS_OTHERS
            or _have_enough_in_common(parsed.names, text, a[pair], b[pair], room)
            or _phones(parsed.line_offsets, parsed.lines, rows, common) > 0
            or _websites(parsed.sites, rows, common) > 0
        )


@inlined
def _have_enough_in_common(names: Names, text: Text, a: int, b: int, room: Room) -> bool:
    spans = _span(names.offsets, a, 0), _span(names.offsets, b, 0)
    _tile_names(text, spans, room.credits, room.runs)
    for side in range(2):
        first, end = spans[side]
        brand = name = 0.0  # the weight that is covered, minus the share that is required
        for at in range(first, end):
            role = names.roles[uint64(at)]
            weight = names.weights[uint64(at)]
            credit = room.credits[side, uint64(at - first)]
            brand += weight * (credit - _SCREENED_BRAND) * (role == BRAND)
            name += weight * (credit - _SCREENED_NAME) * ((role == BRAND) | (role == DISH))
        if brand >= 0 or name >= 0:
            return True
    return False


@inlined
def _tile_names(text: Text, spans: tuple[Span, Span], credits: Array, runs: Array) -> int:
    longest = tile(text, spans[0], spans[1], credits, runs)
    if _has_letters(text, spans[0]) and _has_letters(text, spans[1]):
        credit_typos(text, spans[0], spans[1], credits, runs)
        for side in range(2):
            credit_initials(text, spans[side], spans[1 - side], credits, side)
    return longest


@inlined
def _has_letters(text: Text, span: Span) -> bool:
    bits = 0
    for first in range(span[0], span[1], LANES):
        bits |= bits_between(text.symbols, first, span[1], _FIRST_LETTER, _FIRST_IDEOGRAPH - 1)
    return bits != 0


@kernel
def compare(
    parsed: Parsed, text: Text, common: Frequencies, families: Array, a: Array, b: Array, room: Room, out: Array
) -> None:
    """Computes the features of pairs of names. `families` has the trades of each name and of its record's category.

    It sets `host_has_lesser_key` as if the record of `a` had the smaller key. The caller corrects this.
    """
    shift = len(parsed.names.symbols)
    address_offsets = parsed.addresses.offsets
    offsets = parsed.names.offsets
    for place in range(len(a)):
        _prefetch_names(parsed, text, a, b, place)
        _prefetch_details(parsed, text, a, b, place)
        pair = out[place]
        names = (a[place], b[place])
        rows = (parsed.owners[names[0]], parsed.owners[names[1]])
        spans = _span(offsets, names[0], 0), _span(offsets, names[1], 0)
        longest = _tile_names(text, spans, room.credits, room.runs)
        for side in range(2):
            address = _span(address_offsets, rows[1 - side], shift)
            tile(text, spans[side], address, room.in_address, room.runs)
            room.sums[side] = room.sums[2]
            credits = room.credits[side]
            _sum_name(
                parsed.names, spans[side], credits, room.in_address[0], families[names[1 - side]], room.sums[side]
            )
        _of_names(room.sums[0], room.sums[1], longest, spans[0][1] - spans[0][0] + spans[1][1] - spans[1][0], pair)
        _of_host(room.sums[0], room.sums[1], parsed.sizes[rows[0]], parsed.sizes[rows[1]], pair)
        pair.name_region_conflict = (
            level_of_conflict(parsed.names.regions[a[place]], parsed.names.regions[b[place]]) > 0
        )
        _of_addresses(parsed.addresses, text, shift, rows, room, pair)
        pair.phone = _phones(parsed.line_offsets, parsed.lines, rows, common)
        pair.website = _websites(parsed.sites, rows, common)


@inlined
def _sum_name(names: Names, span: Span, credits: Array, in_address: Array, families: int, own: Any) -> None:
    """Fills `own` with the sums of one name.

    Text that is in the other record's address, such as the name of a mall, does not count as left over.
    """
    first, end = span
    # whether a shared symbol has occurred, and whether a shared word for a place with parts has occurred
    has_begun = is_inside = False
    word_left = 0.0
    for at in range(first, end):
        place = uint64(at)
        role = names.roles[place]
        weight = names.weights[place]
        symbol = names.symbols[place]
        trade = names.trades[place]
        credit = credits[uint64(at - first)]
        is_in_address = in_address[uint64(at - first)] > 0.5
        is_letter = class_of(symbol) == LETTER
        own.letters += is_letter
        if role in (BRAND, DISH):
            own.first_credit = own.first_credit if own.all else credit
            own.last_credit = credit
            own.all += weight
            own.covered += weight * credit
            own.in_address += weight if is_in_address else 0
            own.brand += weight if role == BRAND else 0
            own.brand_covered += weight * credit if role == BRAND else 0
        elif role == BRANCH:
            own.branch += weight
            own.branch_covered += weight - (0.0 if is_in_address else weight * (1 - credit))
        if credit == 1 and role not in (BRAND, DISH):
            continue

        ends_word = at + 1 == end or names.starts[uint64(at + 1)]
        # Common words get a minimum weight here. Departments are common words in a list of hospitals, but they still
        # show that two records differ.
        full_weight = max(weight, _LEAST_LETTER if is_letter else _LEAST_IDEOGRAPH)
        unshared = full_weight * (1 - credit)
        is_mark = credit < 0.6 and (_is_mark(symbol) or (is_letter and names.starts[place] and ends_word))
        own.facility_left += unshared if names.is_facility[place] else 0
        if role == NOISE:
            own.marks_left += is_mark and is_letter and at == end - 1 and not credit  # as in "Block A"
        elif role == BRANCH and not credit:
            own.sibling += 1 if is_mark or symbol in _ORDINALS else 10
        elif role in (BRAND, DISH):
            if credit < 1:
                left = 0.0 if is_in_address else weight * (1 - credit)
                own.left += left
                own.brand_left += left if role == BRAND else 0
                own.dish_left += left if role == DISH else 0
                own.marks_left += is_mark
                own.trade_left += (credit < 0.6) & (FAMILY_BITS[np.uint8(trade)] & ~families != 0)
                own.inside_left += full_weight if is_inside else 0
            word_left = (0.0 if names.starts[place] else word_left) + (unshared if has_begun & (credit < 0.6) else 0)
            own.words_left += word_left if ends_word & (trade == 0) else 0
            has_begun |= credit > 0.6
            is_inside |= (credit > 0.6) & (SIZES[np.uint8(trade)] > 0)
            own.head_left += 0 if has_begun else unshared
            own.tail_left = 0 if credit > 0.6 else own.tail_left + unshared


@inlined
def _is_mark(symbol: int) -> bool:
    """Whether it is a number or a direction. Such a symbol tells two places with the same name apart."""
    found = class_of(symbol) == NUMBER
    for direction in _DIRECTIONS:
        found |= symbol == direction
    return found


@inlined
def _of_names(one: Any, other: Any, longest: int, length: int, pair: Any) -> None:
    pair.name_shared = min(one.covered, other.covered)
    pair.name_covered_less, pair.name_covered_more = _in_order(one.covered / one.all, other.covered / other.all)
    pair.name_left_less, pair.name_left_more = _in_order(one.left, other.left)
    pair.brand_covered_less, pair.brand_covered_more = _in_order(
        one.brand_covered / one.brand, other.brand_covered / other.brand
    )
    pair.brand_left_less, pair.brand_left_more = _in_order(one.brand_left, other.brand_left)
    pair.dish_left_less, pair.dish_left_more = _in_order(one.dish_left, other.dish_left)
    pair.head_left_less, pair.head_left_more = _in_order(one.head_left, other.head_left)
    pair.tail_left_less, pair.tail_left_more = _in_order(one.tail_left, other.tail_left)
    pair.marks_left_less, pair.marks_left_more = _in_order(one.marks_left, other.marks_left)
    pair.trade_left_less, pair.trade_left_more = _in_order(one.trade_left, other.trade_left)
    pair.branch_covered_less, pair.branch_covered_more = _in_order(
        one.branch_covered / one.branch, other.branch_covered / other.branch
    )
    pair.inside_left_less, pair.inside_left_more = _in_order(one.inside_left, other.inside_left)
    pair.words_left = one.words_left + other.words_left
    pair.facility_left_less, pair.facility_left_more = _in_order(one.facility_left, other.facility_left)
    pair.same_start = one.first_credit + other.first_credit
    pair.same_end = one.last_credit + other.last_credit
    pair.name_substring = 2 * longest / length
    pair.name_in_address = max(one.in_address / one.all, other.in_address / other.all)
    pair.letters = one.letters + other.letters > 0.9 * length
    pair.sibling_branches = one.sibling == other.sibling == 1  # 东方1店 and 东方2店


@inlined
def _of_host(one: Any, other: Any, size: int, other_size: int, pair: Any) -> None:
    """Decides which record is the host, and sets the features that depend on this.

    The host is the record whose name the other record contains. Otherwise it is the larger place, or the shorter name.
    """
    is_named = max(one.covered, one.in_address) >= _CONTAINED * one.all
    is_other_named = max(other.covered, other.in_address) >= _CONTAINED * other.all
    lead = 4 * (is_named - is_other_named) + size - other_size
    is_first = lead > 0 or (lead == 0 and one.all + one.branch <= other.all + other.branch)
    host, part = (one, other) if is_first else (other, one)
    pair.host_has_lesser_key = is_first
    pair.host_size, pair.part_size = (size, other_size) if is_first else (other_size, size)
    pair.host_in_name = host.covered / host.all
    pair.host_in_address = host.in_address / host.all
    pair.part_in_name = part.covered / part.all


@inlined
def _in_order(one: float, other: float) -> tuple[float, float]:
    """The lesser value and the greater value. NaN counts as the greater."""
    return (other, one) if np.isnan(one) or other < one else (one, other)


@inlined
def _of_addresses(addresses: Addresses, text: Text, shift: int, rows: tuple[int, int], room: Room, pair: Any) -> None:
    a, b = rows
    offsets = addresses.offsets
    towns = addresses.towns
    pair.address_region_conflict = level_of_conflict(addresses.regions[a], addresses.regions[b])
    pair.towns_differ = towns[a] != 0 and towns[b] != 0 and towns[a] != towns[b]
    spans = _span(offsets, a, shift), _span(offsets, b, shift)
    if spans[0][0] == spans[0][1] or spans[1][0] == spans[1][1]:
        return
    longest = tile(text, spans[0], spans[1], room.credits, room.runs)
    for side in range(2):
        room.sums[side] = room.sums[2]
        _sum_address(addresses, rows[side], room.credits[side], room.sums[side])
    one = room.sums[0]
    other = room.sums[1]
    pair.address_covered_less, pair.address_covered_more = _in_order(one.covered / one.all, other.covered / other.all)
    pair.address_substring = 2 * longest / (one.all + other.all)
    if addresses.roads[a] and addresses.roads[b]:
        pair.same_road = addresses.roads[a] == addresses.roads[b]
    if addresses.numbers[a] >= 0 and addresses.numbers[b] >= 0:
        pair.house_number_gap = abs(addresses.numbers[a] - addresses.numbers[b])
    pair.other_numbers_shared = min(one.numbers_shared, other.numbers_shared)
    pair.other_numbers_left = min(one.numbers_left, other.numbers_left)
    pair.vague_addresses = addresses.is_vague[a] + addresses.is_vague[b]
    pair.towns_differ = pair.towns_differ or min(one.town_left, other.town_left) >= 2


@inlined
def _sum_address(addresses: Addresses, row: int, credits: Array, own: Any) -> None:
    """Fills `own` with the sums of one address.

    A town can be any word of letters outside the road, or the ideographs that come before the first number.
    """
    first = addresses.offsets[row]
    end = addresses.offsets[row + 1]
    road_start, road_end = first + addresses.road_spans[row, 0], first + addresses.road_spans[row, 1]
    is_past_house_number = addresses.numbers[row] < 0
    is_past_a_number = False
    unshared_letters = 0
    own.all = end - first
    for at in range(first, end):
        symbol = addresses.symbols[uint64(at)]
        credit = credits[uint64(at - first)]
        own.covered += credit
        unshared_letters = (0 if addresses.starts[uint64(at)] else unshared_letters) + (not credit)
        if class_of(symbol) == NUMBER:
            own.numbers_shared += is_past_house_number & (credit > 0)
            own.numbers_left += is_past_house_number & (credit == 0)
            is_past_house_number |= symbol & 0xFFFF == addresses.numbers[row] & 0xFFFF
            is_past_a_number = True
        elif class_of(symbol) == IDEOGRAPH:
            own.town_left += (credit < 0.6) & (at < road_end) & (not is_past_a_number)
        elif not road_start <= at < road_end:
            own.town_left += 2 * (unshared_letters == 4)


@inlined
def _websites(sites: Array, rows: tuple[int, int], common: Frequencies) -> float:
    """On the same scale as `_phones`. Two different pages of one host give NaN."""
    one = sites[rows[0]]
    other = sites[rows[1]]
    if not (one and other):
        return np.nan
    if one >> HOST_SHIFT != other >> HOST_SHIFT:
        return -1.0
    sharers = frequency(common, site_key(one))
    return _OWN_CONTACT / max(sharers, _OWN_CONTACT) if one == other and sharers < _USELESS_CONTACT else np.nan


@inlined
def _phones(offsets: Array, lines: Array, rows: tuple[int, int], common: Frequencies) -> float:
    """The score of the best pair of phone numbers.

    An equal number scores 1, or less if more records share it. A difference in one digit scores -0.5, and any other
    number scores -1. A hotline, or a number that very many records share, is ignored.
    """
    best = -np.inf
    for i in range(offsets[rows[0]], offsets[rows[0] + 1]):
        for j in range(offsets[rows[1]], offsets[rows[1] + 1]):
            sharers = max(frequency(common, phone_key(lines[i])), frequency(common, phone_key(lines[j])))
            if lines[i] >> KIND_SHIFT == HOTLINE or lines[j] >> KIND_SHIFT == HOTLINE or sharers >= _USELESS_CONTACT:
                continue
            area = lines[i] >> AREA_SHIFT & AREA_MASK
            other_area = lines[j] >> AREA_SHIFT & AREA_MASK
            one = lines[i] & LOCAL_MASK
            other = lines[j] & LOCAL_MASK
            differences = 0
            while one != other and differences < 2:
                one, other, differences = one // 10, other // 10, differences + (one % 10 != other % 10)
            differences += area and other_area and area != other_area
            best = max(
                best, _OWN_CONTACT / max(sharers, _OWN_CONTACT) if not differences else -0.5 * min(differences, 2)
            )
    return best if best > -np.inf else np.nan
