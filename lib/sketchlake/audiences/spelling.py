"""One spelling for each user's id and each dimension's value, so that the same rows count the same in every format.

Nearly every text is in that spelling already. A compiled pass over the bytes finds the few that may not be, and only
those take the slower way through Arrow's string functions.
"""

import functools
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import uint64

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.processor import compiled, kernel

# What CSV reads as an empty cell. Not NA, which is Namibia.
EMPTY_VALUES = frozenset({"NULL", "null", "\\N", "NaN", "nan"})
# What trackers and spreadsheets write where they have no user. The last is an advertising id that was withheld.
_PLACEHOLDERS = ("null", "nan", "none", "nil", "undefined", "n/a", "#n/a", "(null)", "<na>", "(not set)")
PLACEHOLDER_IDS = frozenset(
    {spelt for word in _PLACEHOLDERS for spelt in (word, word.upper(), word.title())}
    | {"[object Object]", "00000000-0000-0000-0000-000000000000", *EMPTY_VALUES}
)
_UUID_BYTES, _LONGEST_LISTED = 36, 63
_SPACE, _DASH, _FIRST_BEYOND_ASCII = ord(" "), ord("-"), 0x80
_ZERO, _NINE, _UPPER_A, _UPPER_F, _LOWER_A, _LOWER_F = b"09AFaf"
# ASCII, kana and the common Chinese characters are the same in every Unicode form.
_MAY_CHANGE_FORM = r"[^\x{00}-\x{7f}\x{3041}-\x{3096}\x{30a1}-\x{30fa}\x{4e00}-\x{9fff}]"


def normalised_ids(ids: pa.Array) -> pa.Array:
    """Without padding, with full-width digits and letters as plain ones, and with UUIDs in lower case."""
    return _with_lower_uuids(_normalised(ids, "NFKC", frozenset()))


def normalised_values(values: pa.Array, is_folded: bool) -> pa.Array:
    """Without padding, and in Unicode's composed form. An empty text stands for no value."""
    if pa.types.is_dictionary(values.type):
        return pa.DictionaryArray.from_arrays(
            values.indices, normalised_values(values.dictionary, is_folded), safe=False
        )
    values = _normalised(values, "NFKC" if is_folded else "NFC", EMPTY_VALUES)
    return pc.utf8_lower(values) if is_folded else values


def is_listed(texts: pa.Array, listed: frozenset[str]) -> Array:
    """Which texts are empty, or are one of a few."""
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
    mended = distinct.dictionary
    may_change = pc.match_substring_regex(mended, _MAY_CHANGE_FORM)
    mended = pc.replace_with_mask(mended, may_change, pc.utf8_normalize(mended.filter(may_change), form))
    mended = pc.utf8_trim_whitespace(mended)
    mended = pc.if_else(pc.is_in(mended, pa.array(list(emptied), texts.type)), pa.scalar("", texts.type), mended)
    if mended.equals(distinct.dictionary):
        return texts
    return pc.replace_with_mask(texts, pa.array(is_suspect), mended.take(distinct.indices))


@functools.lru_cache(16)
def _starts(listed: Collection[str]) -> Array:
    """By length and first byte, whether one of the listed texts has them."""
    starts = np.zeros((_LONGEST_LISTED + 1, 256), bool)
    for text in map(str.encode, filter(None, listed)):
        starts[min(len(text), _LONGEST_LISTED), text[0]] = True
    return starts


@kernel
def _mark_suspects(offsets: Array, data: Array, starts: Array, checks_spelling: bool, is_suspect: Array) -> None:
    """Those that begin as a listed text does. Also the padded ones and those beyond ASCII, or else the empty ones."""
    all_bits = np.uint8(0)
    for at in range(uint64(offsets[0]), uint64(offsets[-1] if checks_spelling else offsets[0])):
        all_bits |= data[at]
    for row in range(len(is_suspect)):
        start, end = uint64(offsets[row]), uint64(offsets[row + 1])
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
    """A copy of the bytes, or none if no UUID has a capital."""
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
                lowered[at] |= 0x20  # digits and dashes have this bit already
    return lowered
