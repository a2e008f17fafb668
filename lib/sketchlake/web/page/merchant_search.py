"""Searches all records of all merchants. Names and addresses are cleaned in the same way as for matching."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, numbers
from sketchlake.merchants.parsing.cleaning import clean
from sketchlake.merchants.questions.catalog import Catalog
from sketchlake.text.symbols import Texts

_FIRST_LETTER = ord("a")  # All smaller symbols are spaces and punctuation.
_BY_ID, _BY_NAME, _BY_OTHER_FIELDS = range(3)
_SHORTEST_PHONE = 5
_MOST_WORDS = 10


class Members:
    """The current records, and the merchant of each."""

    def __init__(self, catalog: Catalog) -> None:
        keys = np.sort(numbers(catalog.records.read(["key"])["key"]))
        merchants = catalog.registered(keys, "merchant")
        self.keys = keys[merchants != 0]
        self.merchants = merchants[merchants != 0]

    def of(self, merchant_id: str) -> Array:
        """Return the keys of a merchant's records. The result is empty unless the id is that of a current merchant."""
        if not re.fullmatch("m[0-9a-f]{16}", merchant_id):
            return self.keys[:0]
        return self.keys[self.merchants == int.from_bytes(bytes.fromhex(merchant_id[1:]), signed=True)]


def _without_punctuation(texts: pa.Array) -> Texts:
    offsets, symbols = clean(texts)
    kept = np.flatnonzero(symbols >= _FIRST_LETTER)
    return Texts(kept.searchsorted(offsets).astype(np.int32), symbols[kept])


class _Column:
    """A column of cleaned texts. To halve the memory, each symbol is stored as its index among the symbols in use."""

    def __init__(self, texts: pa.Array) -> None:
        self._offsets, symbols = _without_punctuation(texts)
        occurs = np.bincount(symbols, minlength=1) > 0
        self._alphabet = np.flatnonzero(occurs)
        self._codes = (np.cumsum(occurs) - 1).astype(np.min_scalar_type(len(self._alphabet)))[symbols]

    def contains(self, word: Array) -> Array:
        """Return for each text whether it contains the word."""
        found = np.zeros(len(self._offsets) - 1, bool)
        if not np.isin(word, self._alphabet).all():
            return found
        codes = self._alphabet.searchsorted(word).tolist()
        starts = np.flatnonzero(self._codes[: max(len(self._codes) - len(codes) + 1, 0)] == codes[0])
        for place in range(1, len(codes)):
            starts = starts[self._codes[starts + place] == codes[place]]
        rows = self._offsets.searchsorted(starts.astype(np.int32), "right") - 1
        found[rows[starts + len(codes) <= self._offsets[rows + 1]]] = True
        return found


class _Block(NamedTuple):
    keys: Array
    names: _Column
    addresses: _Column
    phones: pa.Array

    @classmethod
    def of(cls, records: pa.RecordBatch) -> "_Block":
        names = pc.binary_join_element_wise(records["name"], records["other_names"].fill_null(""), " ")
        phones = pc.binary_join(records["phones"], " ").fill_null("")
        return cls(numbers(records["key"]).copy(), _Column(names), _Column(records["address"]), phones)

    def matches(self, words: list[Array], phone: str) -> Iterator[tuple[int, Array]]:
        """Yield each kind of match, with the keys of the records that match in that way."""
        if words:
            in_name = [self.names.contains(word) for word in words]
            in_either = [own | self.addresses.contains(word) for own, word in zip(in_name, words, strict=True)]
            yield _BY_NAME, self.keys[np.all(in_name, axis=0)]
            yield _BY_OTHER_FIELDS, self.keys[np.all(in_either, axis=0)]
        if phone:
            yield _BY_OTHER_FIELDS, self.keys[as_mask(pc.match_substring(self.phones, phone))]


def _phone_digits(text: str) -> str:
    """Return the digits to search for, without leading zeros. Stored numbers have a country code there instead."""
    digits = re.sub(r"\D", "", text).lstrip("0")
    return digits if re.fullmatch(r"[\d\s()+.-]+", text) and len(digits) >= _SHORTEST_PHONE else ""


class MerchantSearch:
    def __init__(self, catalog: Catalog, members: Members) -> None:
        self._catalog = catalog
        self._members = members
        columns = ["key", "name", "other_names", "address", "phones"]
        self._blocks = [_Block.of(batch) for file in catalog.records.files for batch in file.batches(columns)]

    def find(self, text: str) -> Array:
        """Return the key of each merchant's best matching record.

        Matches by id come first, then matches by name, and then matches by other fields.
        """
        typed = unicodedata.normalize("NFKC", text).strip()
        cleaned = _without_punctuation(pa.array(re.split(r"[\s()]+", typed)[:_MOST_WORDS]))
        words = [word for word in np.split(cleaned.symbols, cleaned.offsets[1:-1]) if len(word)]
        found = [(_BY_ID, self._by_id(text.strip()))]
        found += [match for block in self._blocks for match in block.matches(words, _phone_digits(typed))]
        keys = np.concatenate(
            [
                np.sort(np.concatenate([np.empty(0, np.int64), *(own for rank, own in found if rank == wanted)]))
                for wanted in (_BY_ID, _BY_NAME, _BY_OTHER_FIELDS)
            ]
        )
        merchants = self._catalog.registered(keys, "merchant")
        firsts = np.sort(dense_ids(merchants)[1])
        return keys[firsts[merchants[firsts] != 0]]

    def _by_id(self, text: str) -> Array:
        """Find records by a merchant id, or by a record id with or without its source."""
        sources = self._catalog.settings.sources
        names = [(source, own) for source in sources for own in {text, text.removeprefix(f"{source}:")}]
        return np.append(self._members.of(text), self._catalog.keys_of(names))
