"""Computes the features of pairs of records."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import process
from rapidfuzz.distance import Prefix

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import group, hash_texts, numbers, owners, positions
from sketchlake.geo import sphere
from sketchlake.merchants.matching import text_features
from sketchlake.merchants.matching.features import FEATURES, by_name
from sketchlake.merchants.matching.tiling import Text
from sketchlake.merchants.parsing import trades
from sketchlake.merchants.parsing.cleaning import clean
from sketchlake.merchants.parsing.names import BRANCH, BRAND, DISH, GENERIC, Names, part, with_latin_spellings, words_of
from sketchlake.merchants.parsing.parser import Parser, degrees
from sketchlake.merchants.parsing.spelling import sounds
from sketchlake.text.symbols import FIRST_NUMBER, Texts, hashes

_PAIRS_AT_ONCE = 1 << 13
_FIRST_IDEOGRAPH = 0x2E80
_STOP, _OFFICES, _BUILDINGS = (
    trades.FAMILY_BITS[trades.TRADE_NUMBERS[name]] for name in ("stop", "government", "mall")
)


class Comparer:
    """Compares the rows `a` with the rows `b`. If records have several names, the two most similar names are used."""

    def __init__(self, parser: Parser, records: pa.RecordBatch, sources: Array, a: Array, b: Array) -> None:
        parsed = parser.parse(records)
        pairs, name_a, name_b = _pairs_of_names(parsed.owners, len(records), a, b)
        names, spelt, name_a, name_b = _in_one_script(parsed.names, name_a, name_b)
        self._parsed = parsed._replace(names=names, owners=np.append(parsed.owners, parsed.owners[spelt]))
        self._common = parser.common
        self._room = text_features.Room.new()
        self._keys = numbers(records["key"])
        # A closed record is compared with its successor as if they came from two sources, which is less strict.
        self._sources = np.where(as_mask(records["is_gone"]), -1, sources)
        self._prepare_texts()
        self._prepare_fields(records)
        if len(pairs) > len(a):
            alike = np.nan_to_num(self._edit_similarities(self._texts["name"], name_a, name_b))
            order = np.lexsort((self._order[name_a] + self._order[name_b], -alike, pairs))
            best = order[np.diff(pairs[order], prepend=-1) != 0]
            name_a, name_b = name_a[best], name_b[best]
        # A fixed order of the two names gives the same features for (a, b) and for (b, a).
        is_swapped = self._order[name_a] > self._order[name_b]
        self._a = np.where(is_swapped, name_b, name_a).astype(np.int64)
        self._b = np.where(is_swapped, name_a, name_b).astype(np.int64)

    def _prepare_texts(self) -> None:
        names = self._parsed.names
        addresses = self._parsed.addresses
        self._texts = {
            "name": part(names, 1 << BRAND | 1 << DISH),
            "brand": part(names, 1 << BRAND),
            "branch": part(names, 1 << BRANCH),
            "address": Texts(addresses.offsets, addresses.symbols),
        }
        self._dishes = words_of(names, DISH)
        self._order = hashes(Texts(names.offsets, names.symbols))
        self._order += 3 * hashes(self._texts["address"])[self._parsed.owners]
        # One array for both, so that a name can be tiled with an address.
        symbols = np.append(names.symbols, addresses.symbols)
        self._text = Text(symbols, sounds(symbols), np.append(names.starts, addresses.starts))
        # All kernels then read this copy of the symbols, so that only one copy has to be in the processor's cache.
        addresses = addresses._replace(symbols=symbols[len(names.symbols) :])
        names = names._replace(symbols=symbols[: len(names.symbols)])
        self._parsed = self._parsed._replace(names=names, addresses=addresses)
        self._texts["address"] = Texts(addresses.offsets, addresses.symbols)

    def _prepare_fields(self, records: pa.RecordBatch) -> None:
        self._points = sphere.vectors(*degrees(records))
        self._named = trades.summary(self._parsed.names.offsets, self._parsed.names.trades)
        self._families = self._named.families | self._parsed.category_families[self._parsed.owners]
        self._categories: Array | None = None
        if records["category"].null_count < len(records):
            self._categories = hash_texts(records["category"]) * as_mask(records["category"].is_valid())
        self._postcodes: Array | None = None
        self._brands: Texts | None = None
        if records["postcode"].null_count < len(records):
            plain = pc.replace_substring_regex(pc.utf8_lower(records["postcode"]), r"^0+|[^\pL\pN]", "")
            self._postcodes = plain.fill_null("").to_numpy(zero_copy_only=False)
        if records["brand"].null_count < len(records):
            self._brands = clean(records["brand"])

    def screen(self) -> Array:
        """Which pairs are worth scoring. About half of the candidates have similar signatures only by chance."""
        passes = np.empty(len(self._a), bool)
        text_features.screen(self._parsed, self._text, self._common, self._a, self._b, self._room, passes)
        return passes

    def runs(self, pairs: Array) -> Iterator[tuple[Array, Array]]:
        """Yields the pairs and their features in batches that fit in the processor's cache. There is at least one."""
        for start in range(0, len(pairs) or 1, _PAIRS_AT_ONCE):
            run = pairs[start : start + _PAIRS_AT_ONCE]
            yield run, self.features(run)

    def features(self, pairs: Array) -> Array:
        """A row of features for each of these pairs."""
        names = self._a[pairs], self._b[pairs]
        rows = self._parsed.owners[names[0]], self._parsed.owners[names[1]]
        features = np.full((len(pairs), len(FEATURES)), np.nan, np.float32)
        out = by_name(features)
        text_features.compare(self._parsed, self._text, self._common, self._families, *names, self._room, out)
        self._compare_texts(names, rows, out)
        self._compare_kinds(names, rows, out)
        self._compare_fields(*rows, out)
        return features

    def _compare_texts(self, names: tuple[Array, Array], rows: tuple[Array, Array], out: Array) -> None:
        for field, texts in self._texts.items():
            a, b = rows if field == "address" else names
            out[f"{field}_edit"] = edit = self._edit_similarities(texts, a, b)
            if field in ("brand", "branch"):
                text_features.substring_similarities(texts, a, b, edit, out[f"{field}_substring"])
        text_features.dish_similarities(*self._dishes, *names, self._room, out["dish_edit"])

    def _edit_similarities(self, texts: Texts, a: Array, b: Array) -> Array:
        found = np.empty(len(a), np.float32)
        text_features.edit_similarities(texts, numbers(a), numbers(b), self._room, found)
        return found

    def _compare_kinds(self, names: tuple[Array, Array], rows: tuple[Array, Array], out: Array) -> None:
        one, other = (trades.FAMILY_BITS[self._named.last[side]] for side in names)
        is_telling = (one > 0) & (other > 0) & (one & other & _OFFICES == 0)  # Two offices can be very different.
        out["same_trade"] = np.where(is_telling, one == other, np.nan)
        out["generic_names"] = sum(self._parsed.names.brand_kinds[side] == GENERIC for side in names)
        out["size_gap"] = np.abs(out["host_size"] - out["part_size"])
        is_first_host = out["host_has_lesser_key"] > 0
        out["part_is_stop"] = self._families[np.where(is_first_host, names[1], names[0])] & _STOP > 0
        out["host_has_trade"] = self._families[np.where(is_first_host, *names)] > 0
        listed_as = self._parsed.category_families[np.where(is_first_host, *rows)]
        # Chinese maps give each ward its hospital's category. So for Chinese names, only buildings and malls count.
        out["host_is_listed_as_one"] = np.where(out["letters"] > 0, listed_as, listed_as & _BUILDINGS) > 0
        out["host_has_lesser_key"] = is_first_host == (self._keys[rows[0]] < self._keys[rows[1]])
        if self._categories is not None:
            texts = self._categories[rows[0]], self._categories[rows[1]]
            has_both = (texts[0] != 0) & (texts[1] != 0)
            one, other = (self._parsed.category_families[side] for side in rows)
            by_trade = np.where((one > 0) & (other > 0), 0.5 * (one & other > 0), np.nan)
            out["same_category"] = np.where(has_both & (texts[0] == texts[1]), 1, by_trade)
            one, other = ((each > 0) & (each & ~trades.AMENITIES == 0) for each in (one, other))
            out["one_amenity"] = np.where(has_both, one != other, np.nan)

    def _compare_fields(self, a: Array, b: Array, out: Array) -> None:
        out["two_sources"] = self._sources[a] != self._sources[b]
        out["distance"] = sphere.between(self._points.take(a, 0), self._points.take(b, 0))
        out["contact"] = np.fmax(out["phone"], out["website"])
        if self._postcodes is not None:
            one = self._postcodes[a]
            other = self._postcodes[b]
            shorter = np.minimum(*(np.fromiter(map(len, each), np.int64, len(each)) for each in (one, other)))
            shared = process.cpdist(one.tolist(), other.tolist(), scorer=Prefix.similarity)
            out["same_postcode"] = np.where(shorter > 0, shared / np.maximum(shorter, 1), np.nan)
        if self._brands is not None:
            out["same_brand_field"] = self._edit_similarities(self._brands, a, b)


def _products(count_a: Array, count_b: Array) -> tuple[Array, Array, Array]:
    """Pairs each item of one list with each item of another, for many pairs of lists with these lengths.

    Returns, for each pair of items, the index of its pair of lists and the positions of the two items.
    """
    sizes = count_a * count_b
    pairs = np.repeat(np.arange(len(sizes)), sizes)
    return pairs, *np.divmod(positions(sizes), count_b[pairs])


def _pairs_of_names(name_owners: Array, records: int, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Pairs each name of one record with each name of the other. Returns the record pair and the two names' rows."""
    if len(name_owners) == records:
        return np.arange(len(a)), a, b
    order, offsets = group(name_owners, records)
    pairs, first, second = _products(np.diff(offsets)[a], np.diff(offsets)[b])
    return pairs, order[offsets[a[pairs]] + first], order[offsets[b[pairs]] + second]


def _in_one_script(names: Names, a: Array, b: Array) -> tuple[Names, Array, Array, Array]:
    """Spells a name in ideographs in Latin letters if it is paired with a name in letters.

    Returns all names with the new spellings at the end, the rows that were spelt, and the new pairs.
    """
    count = len(names.regions)
    is_letter = names.symbols < _FIRST_IDEOGRAPH
    if not is_letter.any():
        return names, np.empty(0, np.int64), a, b
    is_core = np.isin(names.roles, (BRAND, DISH))
    owner = owners(names.offsets)
    has_letters = np.bincount(owner[is_core & is_letter], minlength=count) > 0
    has_ideographs = np.bincount(owner[is_core & ~is_letter & (names.symbols < FIRST_NUMBER)], minlength=count) > 0
    script = has_ideographs.astype(np.int8) - has_letters
    is_mixed = script[a] * script[b] < 0
    spelt = np.unique(np.where(script[a] > 0, a, b)[is_mixed]).astype(np.int64)
    a, b = (np.where(is_mixed & (script[side] > 0), count + spelt.searchsorted(side), side) for side in (a, b))
    return with_latin_spellings(names, spelt), spelt, a, b
