"""What the scorers see of a pair. It is the same in either order, and NaN where a record lacks the field."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import positions
from sketchlake.arrays.processor import kernel
from sketchlake.geo import sphere
from sketchlake.merchants.matching.blocks import phone_key
from sketchlake.merchants.matching.tiling import Text, credit_initials, room_for_runs, tile
from sketchlake.merchants.parsing import names as roles
from sketchlake.merchants.parsing.addresses import Addresses
from sketchlake.merchants.parsing.cleaning import LONGEST, sounds
from sketchlake.merchants.parsing.frequencies import Frequencies, frequency
from sketchlake.merchants.parsing.names import Names, part, words_of
from sketchlake.merchants.parsing.parser import Parsed
from sketchlake.merchants.parsing.phones import AREA_MASK, AREA_SHIFT, HOTLINE, KIND_SHIFT, LOCAL_MASK
from sketchlake.merchants.parsing.regions import level_of_conflict
from sketchlake.text.symbols import LETTER, NUMBER, Texts, class_of, hashes

# Each with the way that it may move a score. "Left" is the weight of what the other record lacks; "less" and "more"
# are the lesser and the greater of the two records' values.
FEATURES = {
    "name_shared": 1,
    "name_covered_less": 1,
    "name_covered_more": 1,
    "name_left_less": -1,
    "name_left_more": -1,
    "brand_covered_less": 1,
    "brand_covered_more": 1,
    "brand_left_less": -1,
    "brand_left_more": -1,
    "dish_left_less": -1,
    "dish_left_more": -1,
    "branch_covered_less": 1,
    "branch_covered_more": 1,
    "name_numbers_left": -1,
    "same_start": 1,
    "same_end": 1,
    "name_substring": 1,
    "name_in_address": 0,
    "name_region_conflict": -1,
    "facility_left": -1,
    "letters": 0,
    "sibling_branches": -1,
    "address_covered_less": 1,
    "address_covered_more": 1,
    "address_substring": 1,
    "same_road": 1,
    "house_number_gap": -1,
    "other_numbers_shared": 1,
    "other_numbers_left": -1,
    "address_region_conflict": -1,
    "phone": 1,
    "distance": -1,
    "name_edit": 1,
    "brand_edit": 1,
    "brand_substring": 1,
    "branch_edit": 1,
    "branch_substring": 1,
    "dish_edit": 1,
    "address_edit": 1,
}
_PAIR = np.dtype([(name, np.float32) for name in FEATURES])
# What is added up over one record of a pair: weights of its name, and counts of symbols.
_SUMMED = "all covered left brand brand_covered brand_left dish_left branch branch_covered in_address facility_left"
_COUNTED = "numbers_left numbers_shared sibling letters"
_SUMS = np.dtype([(name, np.float64) for name in (*_SUMMED.split(), *_COUNTED.split())])
_SCREENED_BRAND, _SCREENED_NAME = 0.3, 0.5
_DIRECTIONS = tuple(map(ord, "东南西北中总分"))
_PAIRS_AT_ONCE = 1 << 13
_MOST_DISHES, _OWN_PHONE, _USELESS_PHONE = 4, 3, 12  # the last two count the records that share a number


def by_name(features: Array) -> Array:
    """A view of a matrix of features, in which a column is `view["distance"]` and a kernel's cell `pair.distance`."""
    return features.view(_PAIR)[:, 0]


class _Room(NamedTuple):
    credits: Array
    in_address: Array
    runs: Array
    sums: Array  # of each record, and then zeros to start from


class Comparer:
    """Compares any pairs among some parsed records."""

    def __init__(self, parsed: Parsed, common: Frequencies) -> None:
        names, addresses = parsed.names, parsed.addresses
        self._parsed, self._common = parsed, common
        credits = np.empty((2, 2, LONGEST), np.float32)
        self._room = _Room(credits[0], credits[1], room_for_runs(), np.zeros(3, _SUMS))
        self._texts = {
            "name": part(names, 1 << roles.BRAND | 1 << roles.DISH),
            "brand": part(names, 1 << roles.BRAND),
            "branch": part(names, 1 << roles.BRANCH),
            "address": Texts(addresses.offsets, addresses.symbols),
        }
        self._strings = {name: texts.strings() for name, texts in self._texts.items()}
        self._lengths = {name: np.diff(texts.offsets) for name, texts in self._texts.items()}
        self._dish_starts, dishes = words_of(names, names.roles == roles.DISH)
        self._dishes = dishes.strings()
        self._order = hashes(Texts(names.offsets, names.symbols)) + 3 * hashes(self._texts["address"])
        # One array for both, so that a name can be tiled with an address.
        symbols = np.append(names.symbols, addresses.symbols)
        self._text = Text(symbols, sounds(symbols), np.append(names.starts, addresses.starts))

    def screen(self, a: Array, b: Array) -> Array:
        """Whether the names have enough in common, or a phone is shared. Signatures let as many through by chance."""
        passes = np.empty(len(a), bool)
        _screen(self._parsed, self._text, self._common, *self._oriented(a, b), self._room, passes)
        return passes

    def _oriented(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Ties among common runs then fall the same way in either order."""
        is_swapped = self._order[a] > self._order[b]
        return np.where(is_swapped, b, a).astype(np.int64), np.where(is_swapped, a, b).astype(np.int64)

    def runs(self, a: Array, b: Array) -> Iterator[tuple[slice, Array]]:
        """The features in one run or more, each so short that it stays in the processor's cache."""
        for start in range(0, len(a) or 1, _PAIRS_AT_ONCE):
            run = slice(start, start + _PAIRS_AT_ONCE)
            yield run, self.features(a[run], b[run])

    def features(self, a: Array, b: Array) -> Array:
        """A row for each pair of these rows."""
        a, b = self._oriented(a, b)
        features = np.full((len(a), len(FEATURES)), np.nan, np.float32)
        out = by_name(features)
        points = self._parsed.points
        _compare(self._parsed, self._text, self._common, a, b, self._room, out)
        out["distance"] = sphere.between(points.take(a, 0), points.take(b, 0))
        for name, strings in self._strings.items():
            lengths = self._lengths[name]
            both = np.flatnonzero(np.minimum(lengths[a], lengths[b]))
            out[f"{name}_edit"][both] = _edit_similarity(strings[a[both]], strings[b[both]])
            if name in ("brand", "branch"):
                (offsets, symbols), found = self._texts[name], np.empty(len(both), np.float32)
                _substring_similarity(
                    offsets, Text(symbols, symbols, self._text.starts), a[both], b[both], self._room, found
                )
                out[f"{name}_substring"][both] = found
        self._best_dishes(a, b, out["dish_edit"])
        return features

    def _best_dishes(self, a: Array, b: Array, out: Array) -> None:
        starts = self._dish_starts
        count_a, count_b = (np.minimum(starts[rows + 1] - starts[rows], _MOST_DISHES) for rows in (a, b))
        sizes = count_a * count_b
        pairs, places = np.repeat(np.arange(len(a)), sizes), positions(sizes)
        first, second = np.divmod(places, count_b[pairs])
        each = _edit_similarity(self._dishes[starts[a[pairs]] + first], self._dishes[starts[b[pairs]] + second])
        out[sizes > 0] = np.maximum.reduceat(each, np.flatnonzero(places == 0))


def _edit_similarity(a: Array, b: Array) -> Array:
    """A substitution costs two: a deletion and an insertion."""
    return process.cpdist(a.tolist(), b.tolist(), scorer=Indel.normalized_similarity, dtype=np.float32)


@kernel
def _substring_similarity(offsets: Array, text: Text, a: Array, b: Array, room: _Room, out: Array) -> None:
    """The longest common substring's share of both lengths."""
    credits, _, runs, _ = room
    for pair in range(len(a)):
        one, other = (offsets[a[pair]], offsets[a[pair] + 1]), (offsets[b[pair]], offsets[b[pair] + 1])
        out[pair] = 2 * tile(text, one, other, credits, runs) / (one[1] - one[0] + other[1] - other[0])


@kernel
def _screen(parsed: Parsed, text: Text, common: Frequencies, a: Array, b: Array, room: _Room, passes: Array) -> None:
    names, offsets = parsed.names, parsed.names.offsets
    for pair in range(len(a)):
        spans = (offsets[a[pair]], offsets[a[pair] + 1]), (offsets[b[pair]], offsets[b[pair] + 1])
        _tile_names(text, spans, room.credits, room.runs)
        passes[pair] = _phones(parsed.line_offsets, parsed.lines, (a[pair], b[pair]), common) > 0
        for side in range(2):
            brand = name = 0.0  # what is covered, beyond the share that is asked
            for at in range(spans[side][0], spans[side][1]):
                role, credit = names.roles[at], room.credits[side, at - spans[side][0]]
                brand += names.weights[at] * (credit - _SCREENED_BRAND) * (role == roles.BRAND)
                name += names.weights[at] * (credit - _SCREENED_NAME) * (role in (roles.BRAND, roles.DISH))
            passes[pair] |= brand >= 0 or name >= 0


@kernel
def _tile_names(text: Text, spans: tuple[tuple[int, int], tuple[int, int]], credits: Array, runs: Array) -> int:
    longest = tile(text, spans[0], spans[1], credits, runs)
    for side in range(2):
        credit_initials(text, spans[side], spans[1 - side], credits, side)
    return longest


@kernel
def _compare(parsed: Parsed, text: Text, common: Frequencies, a: Array, b: Array, room: _Room, out: Array) -> None:
    for place in range(len(a)):
        rows = (a[place], b[place])
        _names(parsed.names, parsed.addresses.offsets, text, rows, room, out[place])
        _addresses(parsed.addresses, text, len(parsed.names.symbols), rows, room, out[place])
        out[place].phone = _phones(parsed.line_offsets, parsed.lines, rows, common)


@kernel
def _names(names: Names, address_offsets: Array, text: Text, rows: tuple[int, int], room: _Room, pair: Any) -> None:
    """A part of one name that stands in the other's address, such as a mall, is not held against the pair."""
    credits, in_address, runs, sums = room
    spans = (names.offsets[rows[0]], names.offsets[rows[0] + 1]), (names.offsets[rows[1]], names.offsets[rows[1] + 1])
    longest = _tile_names(text, spans, credits, runs)
    for side in range(2):
        first, other_row, shift = spans[side][0], rows[1 - side], len(names.symbols)
        address = (shift + address_offsets[other_row], shift + address_offsets[other_row + 1])
        tile(text, spans[side], address, in_address, runs)
        sums[side] = sums[2]
        own = sums[side]
        for at in range(first, spans[side][1]):
            role, weight, credit = names.roles[at], names.weights[at], credits[side, at - first]
            is_in_address = in_address[0, at - first] > 0.5
            left = 0.0 if is_in_address else weight * (1 - credit)
            own.facility_left += weight * (1 - credit) * names.is_facility[at]
            own.letters += class_of(text.symbols[at]) == LETTER
            if role == roles.BRANCH:
                is_ordinal = class_of(text.symbols[at]) == NUMBER or text.symbols[at] in _DIRECTIONS
                if not credit:
                    own.sibling += 1 if is_ordinal else 10
                own.branch += weight
                own.branch_covered += weight - left
            elif role == roles.BRAND or role == roles.DISH:
                own.all += weight
                own.covered += weight * credit
                own.left += left
                own.in_address += weight * is_in_address
                own.brand += weight * (role == roles.BRAND)
                own.brand_covered += weight * credit * (role == roles.BRAND)
                own.brand_left += left * (role == roles.BRAND)
                own.dish_left += left * (role == roles.DISH)
            if class_of(text.symbols[at]) == NUMBER and not credit and not is_in_address and role != roles.BRANCH:
                own.numbers_left = 1
    one, other = sums[0], sums[1]
    length = spans[0][1] - spans[0][0] + spans[1][1] - spans[1][0]
    pair.name_shared = min(one.covered, other.covered)
    pair.name_covered_less, pair.name_covered_more = _in_order(one.covered / one.all, other.covered / other.all)
    pair.name_left_less, pair.name_left_more = _in_order(one.left, other.left)
    pair.brand_covered_less, pair.brand_covered_more = _in_order(
        one.brand_covered / one.brand, other.brand_covered / other.brand
    )
    pair.brand_left_less, pair.brand_left_more = _in_order(one.brand_left, other.brand_left)
    pair.dish_left_less, pair.dish_left_more = _in_order(one.dish_left, other.dish_left)
    pair.branch_covered_less, pair.branch_covered_more = _in_order(
        one.branch_covered / one.branch, other.branch_covered / other.branch
    )
    pair.name_numbers_left = one.numbers_left + other.numbers_left
    pair.same_start = _edge_credit(names, spans, credits, 1)
    pair.same_end = _edge_credit(names, spans, credits, -1)
    pair.name_substring = 2 * longest / length
    pair.name_in_address = max(one.in_address / one.all, other.in_address / other.all)
    pair.name_region_conflict = level_of_conflict(names.regions[rows[0]], names.regions[rows[1]]) > 0
    pair.facility_left = one.facility_left + other.facility_left
    pair.letters = one.letters + other.letters > 0.9 * length
    pair.sibling_branches = one.sibling == other.sibling == 1  # 东方1店 and 东方2店


@kernel
def _in_order(one: float, other: float) -> tuple[float, float]:
    """The lesser and the greater. A share of nothing is NaN, and comes last."""
    return (other, one) if np.isnan(one) or other < one else (one, other)


@kernel
def _edge_credit(names: Names, spans: tuple[tuple[int, int], tuple[int, int]], credits: Array, step: int) -> float:
    """The credit of the names' first symbols, or of their last. A name that ends otherwise is often a part."""
    total = 0.0
    for side in range(2):
        first, end = spans[side]
        for at in range(first if step > 0 else end - 1, end if step > 0 else first - 1, step):
            if names.roles[at] == roles.BRAND or names.roles[at] == roles.DISH:
                total += credits[side, at - first]
                break
    return total


@kernel
def _addresses(addresses: Addresses, text: Text, shift: int, rows: tuple[int, int], room: _Room, pair: Any) -> None:
    credits, _, runs, sums = room
    a, b = rows
    offsets = addresses.offsets
    pair.address_region_conflict = level_of_conflict(addresses.regions[a], addresses.regions[b])
    spans = (shift + offsets[a], shift + offsets[a + 1]), (shift + offsets[b], shift + offsets[b + 1])
    if spans[0][0] == spans[0][1] or spans[1][0] == spans[1][1]:
        return
    longest = tile(text, spans[0], spans[1], credits, runs)
    for side in range(2):
        first, end = spans[side]
        sums[side] = sums[2]
        own = sums[side]
        own.all = end - first
        is_past_house_number = addresses.numbers[rows[side]] < 0
        for at in range(first, end):
            own.covered += credits[side, at - first]
            if class_of(text.symbols[at]) == NUMBER:
                own.numbers_shared += is_past_house_number and credits[side, at - first] > 0
                own.numbers_left += is_past_house_number and credits[side, at - first] == 0
                is_past_house_number |= text.symbols[at] & 0xFFFF == addresses.numbers[rows[side]] & 0xFFFF
    one, other = sums[0], sums[1]
    pair.address_covered_less, pair.address_covered_more = _in_order(one.covered / one.all, other.covered / other.all)
    pair.address_substring = 2 * longest / (one.all + other.all)
    if addresses.roads[a] and addresses.roads[b]:
        pair.same_road = addresses.roads[a] == addresses.roads[b]
    if addresses.numbers[a] >= 0 and addresses.numbers[b] >= 0:
        pair.house_number_gap = abs(addresses.numbers[a] - addresses.numbers[b])
    pair.other_numbers_shared = min(one.numbers_shared, other.numbers_shared)
    pair.other_numbers_left = min(one.numbers_left, other.numbers_left)


@kernel
def _phones(offsets: Array, lines: Array, rows: tuple[int, int], common: Frequencies) -> float:
    """The best pair: 1 for a number of their own, less as more records share it, -0.5 for one digit off, and else -1.

    A hotline, or a number that very many share, says nothing either way.
    """
    best = -np.inf
    for i in range(offsets[rows[0]], offsets[rows[0] + 1]):
        for j in range(offsets[rows[1]], offsets[rows[1] + 1]):
            sharers = max(frequency(common, phone_key(lines[i])), frequency(common, phone_key(lines[j])))
            if lines[i] >> KIND_SHIFT == HOTLINE or lines[j] >> KIND_SHIFT == HOTLINE or sharers >= _USELESS_PHONE:
                continue
            area, other_area = lines[i] >> AREA_SHIFT & AREA_MASK, lines[j] >> AREA_SHIFT & AREA_MASK
            one, other, differences = lines[i] & LOCAL_MASK, lines[j] & LOCAL_MASK, 0
            while one != other and differences < 2:
                one, other, differences = one // 10, other // 10, differences + (one % 10 != other % 10)
            differences += area and other_area and area != other_area
            best = max(best, _OWN_PHONE / max(sharers, _OWN_PHONE) if not differences else -0.5 * min(differences, 2))
    return best if best > -np.inf else np.nan
