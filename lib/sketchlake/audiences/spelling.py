"""Normalises user ids and dimension values, so that the same rows give the same counts in every file format.

Nearly all texts are already normalised. A compiled loop over the bytes marks the few that may need a change, called
suspects. Only the suspects go through Arrow's slower string functions.
"""

import functools
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.processor import compiled, kernel

# The CSV reader treats these texts as empty cells. NA is not among them, because it is the country code of Namibia.
EMPTY_VALUES = frozenset({"NULL", "null", "\\N", "NaN", "nan"})
# Trackers and spreadsheets write these texts when they have no user. A phone sends the zero UUID to refuse tracking.
_PLACEHOLDERS = ("null", "nan", "none", "nil", "undefined", "n/a", "#n/a", "(null)", "<na>", "(not set)")
PLACEHOLDER_IDS = frozenset(
    {spelt for word in _PLACEHOLDERS for spelt in (word, word.upper(), word.title())}
    | {"[object Object]", "00000000-0000-0000-0000-000000000000", *EMPTY_VALUES}
)
_UUID_BYTES = 36
_LONGEST_LISTED = 63
_SPACE = ord(" ")
_DASH = ord("-")
_FIRST_BEYOND_ASCII = 0x80
_ZERO, _NINE, _UPPER_A, _UPPER_F, _LOWER_A, _LOWER_F = b"09AFaf"
# ASCII, kana and the common Chinese characters are the same in every Unicode form.
_MAY_CHANGE_FORM = r"[^\x{00}-\x{7f}\x{3041}-\x{3096}\x{30a1}-\x{30fa}\x{4e00}-\x{9fff}]"


def normalised_ids(ids: pa.Array) -> pa.Array:
    """Trim spaces, replace full-width digits and letters with ASCII ones, and change UUIDs to lower case."""
    return _with_lower_uuids(_normalised(ids, "NFKC", frozenset()))


def normalised_values(values: pa.Array, is_folded: bool) -> pa.Array:
    """Trim spaces, and apply Unicode normalisation. In the result, an empty text means that there is no value."""
    if pa.types.is_dictionary(values.type):
        return pa.DictionaryArray.from_arrays(
            values.indices, normalised_values(values.dictionary, is_folded), safe=False
        )
    values = _normalised(values, "NFKC" if is_folded else "NFC", EMPTY_VALUES)
    return pc.utf8_lower(values) if is_folded else values


def is_listed(texts: pa.Array, listed: frozenset[str]) -> Array:
    """Mark the texts that are empty or are in `listed`."""
    is_suspect = np.empty(len(texts), bool)
    _mark_suspects(*unpack(texts), _starts(listed), False, is_suspect)
    if is_suspect.any():
        suspects = texts.filter(is_suspect).fill_null("")
        is_suspect[is_suspect] = pc.is_in(suspects, pa.array([*listed, ""], texts.type)).to_numpy(zero_copy_only=False)
    return is_suspect


def _normalised(texts: pa.Array, form: str, emptied: frozenset[str]) -> pa.Array:
    is_suspect = np.empty(len(texts), bool)
    _mark_suspects(*unpack(texts), _starts(emptied), True, is_suspect)
    if texts.null_count:
        is_suspect &= texts.is_valid().to_numpy(zero_copy_only=False)
    if not is_suspect.any():
        return texts
    distinct = texts.filter(is_suspect).dictionary_encode()
    cleaned = distinct.dictionary
    may_change = pc.match_substring_regex(cleaned, _MAY_CHANGE_FORM)
    cleaned = pc.replace_with_mask(cleaned, may_change, pc.utf8_normalize(cleaned.filter(may_change), form))
    cleaned = pc.utf8_trim_whitespace(cleaned)
    cleaned = pc.if_else(pc.is_in(cleaned, pa.array(list(emptied), texts.type)), pa.scalar("", texts.type), cleaned)
    if cleaned.equals(distinct.dictionary):
        return texts
    return pc.replace_with_mask(texts, pa.array(is_suspect), cleaned.take(distinct.indices))


@functools.lru_cache(16)
def _starts(listed: Collection[str]) -> Array:
    """Return a table whose cell [length, first byte] is true if a listed text has that length and first byte."""
    starts = np.zeros((_LONGEST_LISTED + 1, 256), bool)
    for text in map(str.encode, filter(None, listed)):
        starts[min(len(text), _LONGEST_LISTED), text[0]] = True
    return starts


@kernel
def _mark_suspects(offsets: Array, data: Array, starts: Array, checks_spelling: bool, is_suspect: Array) -> None:
    """Mark the texts that have the length and first byte of a listed text.

    With `checks_spelling`, also mark texts with outer spaces or non-ASCII bytes. Without it, also mark empty texts.
    """
    all_bits = np.uint8(0)
    for at in range(uint64(offsets[0]), uint64(offsets[-1] if checks_spelling else offsets[0])):
        all_bits |= data[at]
    for row in range(len(is_suspect)):
        start = uint64(offsets[row])
        end = uint64(offsets[row + 1])
        if start == end:
            is_suspect[row] = not checks_spelling
            continue
        found = starts[min(end - start, uint64(_LONGEST_LISTED)), data[start]]
        if checks_spelling:
            found |= min(data[start], data[end - uint64(1)]) <= _SPACE
        if all_bits >= _FIRST_BEYOND_ASCII:
            for at in range(start, end):
                found |= data[at] >= _FIRST_BEYOND_ASCII
        is_suspect[row] = found


def _with_lower_uuids(ids: pa.Array) -> pa.Array:
    lowered = _lower_uuids(*unpack(ids))
    if not len(lowered):
        return ids
    validity, offsets, _ = ids.buffers()
    return pa.Array.from_buffers(ids.type, len(ids), [validity, offsets, pa.py_buffer(lowered)], offset=ids.offset)


@compiled
def _lower_uuids(offsets: Array, data: Array) -> Array:
    """Return a copy of the bytes with the UUIDs in lower case, or an empty array if nothing needs to change."""
    lowered = np.empty(0, np.uint8)
    for row in range(len(offsets) - 1):
        start = uint64(offsets[row])
        if offsets[row + 1] - offsets[row] != _UUID_BYTES or data[start + uint64(8)] != _DASH:
            continue
        capitals = digits = 0
        for at in range(start, start + uint64(_UUID_BYTES)):
            capitals += (data[at] >= _UPPER_A) & (data[at] <= _UPPER_F)
            digits += (data[at] >= _ZERO) & (data[at] <= _NINE) | (data[at] >= _LOWER_A) & (data[at] <= _LOWER_F)
        has_dashes = data[start + uint64(13)] == data[start + uint64(18)] == data[start + uint64(23)] == _DASH
        if capitals and capitals + digits == 32 and has_dashes:
            if not len(lowered):
                lowered = data[: offsets[-1]].copy()
            for at in range(start, start + uint64(_UUID_BYTES)):
                lowered[at] |= 0x20  # Digits and dashes already have this bit, so they do not change.
    return lowered
