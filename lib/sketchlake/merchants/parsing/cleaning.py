"""Converts text to the form in which it is compared.

That form has simplified Chinese, half-width characters, lower case and digits. It has no accents and no decorative
symbols. Greek and Cyrillic letters become Latin letters, and hiragana becomes katakana. A whole number is one symbol,
so 15 never matches a part of 150.
"""

import functools
import unicodedata
from importlib import resources

import numpy as np
import opencc
import pyarrow as pa
from anyascii import anyascii
from numba import int64, uint64

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.processor import compiled, inlined, kernel
from sketchlake.text.symbols import (
    BREAK,
    CLOSE,
    FIRST_NUMBER,
    IDEOGRAPH,
    LETTER,
    MARK,
    NUMBERS,
    OPEN,
    SPACE,
    Texts,
    class_of,
    hash_of,
    hashes,
)

LONGEST = 200  # Only this many symbols of a text are compared.

DASH = ord("-")  # It is kept between ideographs, because maps use it to separate a place from its part.
_ZERO = ord("0")
_NUMERAL = 1
_WIDEST = 4
_SHORT_RUN = 4
_HIRAGANA = range(0x3041, 0x3097)
_TO_KATAKANA = 0x60
_GREEK_AND_CYRILLIC = range(0x370, 0x530)
_NUMERALS = {
    numeral: value for row in ("〇一二三四五六七八九十", "零壹贰叁肆五六柒捌玖十") for value, numeral in enumerate(row)
}
_MARKS = dict.fromkeys(",@|", ",") | dict.fromkeys("'`\u2018\u2019", "") | {"#": "#", "&": " "}
_LAST_CHARACTER = 0x10FFFF
# A row for each character: 1 + the length of its cleaned form, and then that form. It is filled on first use.
_FORMS = np.zeros((_LAST_CHARACTER + 1, 1 + _WIDEST), np.int32)


def readable(symbols: Array, starts: Array | None = None, every_word: bool = False) -> str:
    """Turns symbols back into text.

    A space separates words of letters and numbers. With `every_word`, a space also separates words of ideographs.
    """
    text = ""
    last = IDEOGRAPH
    for place, symbol in enumerate(symbols.tolist()):
        is_spaced = every_word or IDEOGRAPH not in (last, class_of(symbol))
        text += " " * bool(place and is_spaced and starts is not None and starts[place])
        text = text + (str(symbol - FIRST_NUMBER) if symbol >= FIRST_NUMBER else chr(symbol))
        last = class_of(symbol)
    return text


def word_lines(name: str) -> list[list[str]]:
    lines = (resources.files(__package__) / "words" / f"{name}.txt").read_text("utf-8").splitlines()
    return [line.split() for line in lines if not line.startswith("#")]


def word_list(name: str) -> list[str]:
    return [word for line in word_lines(name) for word in line]


def clean(texts: pa.Array, abbreviates: bool = True) -> Texts:
    offsets, data = unpack(texts.cast(pa.string()).fill_null("") if texts.null_count else texts)
    raw = Texts(np.zeros(len(offsets), np.int64), np.empty(offsets[-1] - offsets[0], np.int32))
    has_new_characters = _decode(offsets, data, _FORMS, raw)
    characters = raw.symbols[: raw.offsets[-1]]
    for new in np.unique(characters[_FORMS[characters, 0] == 0]).tolist() if has_new_characters else ():
        form = _form(chr(new))[:_WIDEST]
        _FORMS[new, 1 : 1 + len(form)] = form
        _FORMS[new, 0] = 1 + len(form)
    long_forms = _abbreviations() if abbreviates else (np.zeros(1, np.int64), np.zeros((1, 8), np.int32))
    out = Texts(
        np.zeros(len(texts) + 1, np.int64),
        np.empty(min(_WIDEST * len(characters), LONGEST * len(texts)) + 8 * LONGEST, np.int32),
    )
    _clean(raw, _FORMS, *long_forms, np.zeros(_WIDEST * LONGEST + 1, np.int32), out)
    return Texts(out.offsets, out.symbols[: out.offsets[-1]])


@kernel
def _decode(offsets: Array, data: Array, forms: Array, out: Texts) -> bool:
    """Decodes the first LONGEST characters of each UTF-8 text. Returns whether any character has no form yet."""
    count = 0
    has_new = False
    for row in range(len(offsets) - 1):
        at = offsets[row]
        most = count + LONGEST
        while at < offsets[row + 1] and count < most:
            character, at = _character_at(data, at)
            has_new |= forms[uint64(character), 0] == 0
            out.symbols[uint64(count)] = character
            count += 1
        out.offsets[row + 1] = count
    return has_new


def first_characters(texts: pa.Array) -> Array:
    """The code of the first character of each text, or 0 for an empty text."""
    return _first_characters(*unpack(texts))


@compiled
def _first_characters(offsets: Array, data: Array) -> Array:
    characters = np.zeros(len(offsets) - 1, np.int32)
    for row in range(len(characters)):
        if offsets[row] < offsets[row + 1]:
            characters[row] = _character_at(data, offsets[row])[0]
    return characters


@inlined
def _character_at(data: Array, at: int) -> tuple[int, int]:
    """The character that starts here in valid UTF-8, and where the next one starts."""
    first = int64(data[uint64(at)])
    if first < 0x80:
        return first, at + 1
    second = int64(data[uint64(at + 1)] & 0x3F)
    if first < 0xE0:
        return (first & 0x1F) << 6 | second, at + 2
    third = int64(data[uint64(at + 2)] & 0x3F)
    if first < 0xF0:
        return (first & 0x0F) << 12 | second << 6 | third, at + 3
    return min((first & 0x07) << 18 | second << 12 | third << 6 | data[uint64(at + 3)] & 0x3F, _LAST_CHARACTER), at + 4


@functools.cache
def _simplifier() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")


def _form(character: str) -> list[int]:
    """The cleaned form of one character. It does not depend on the neighbours, so a word is always cleaned the same."""
    is_hangul = "\uac00" <= character <= "\ud7a3"
    if unicodedata.category(character) in ("So", "Sk") and not "\u3200" <= character <= "\u33ff":
        return [] if character in "`\u00b4" else [SPACE]  # ™ is decoration, not "tm"
    form = []
    for part in unicodedata.normalize("NFC" if is_hangul else "NFKD", character).casefold():
        category = unicodedata.category(part)
        part = _simplifier().convert(part) if category == "Lo" and part >= "\u2e80" else part
        if part in _NUMERALS:
            form.append(_NUMERAL + _NUMERALS[part])
        elif part in _MARKS:
            form += map(ord, _MARKS[part])
        elif category == "Nd":
            form.append(_ZERO + int(part))
        elif category in ("Ps", "Pe", "Pd") or part in "<>":
            form.append(DASH if category == "Pd" else OPEN if category == "Ps" or part == "<" else CLOSE)
        elif category[0] == "L" and (ord(part) in _GREEK_AND_CYRILLIC or "\u00df" < part < "\u0250"):
            form += [ord(letter) for letter in anyascii(part).lower() if letter.isalpha()]
        elif ord(part) in _HIRAGANA:
            form.append(ord(part) + _TO_KATAKANA)
        elif category[0] in "LM" and not ("\u0300" <= part <= "\u036f" or "\u3099" <= part <= "\u309a"):
            form.append(ord(part))
        elif category[0] != "M" and category != "Cf":
            form.append(SPACE)
    return form


@functools.cache
def _abbreviations() -> tuple[Array, Array]:
    """The sorted hashes of the long words, and the abbreviation of each word, padded with zeros."""
    long, short = (
        clean(pa.array(words), abbreviates=False)
        for words in zip(*(pair.split(":") for pair in word_list("abbreviations")), strict=True)
    )
    keys = hashes(long)
    forms = np.array(short.strings().tolist(), "U8").view(np.int32).reshape(-1, 8)
    return np.sort(keys), forms[np.argsort(keys)]


@inlined
def place_of(ordered: Array, key: int) -> int:
    """Binary search in a sorted array that is not empty. The caller must check that the key is at the result."""
    low, high = 0, len(ordered) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < key else (low, middle)
    return low


@kernel
def _clean(raw: Texts, forms: Array, long: Array, short: Array, plain: Array, cleaned: Texts) -> None:
    (offsets, characters), (starts, out), count = raw, cleaned, 0
    for row in range(len(offsets) - 1):
        length = 0
        for place in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            character = uint64(characters[place])
            for part in range(_WIDEST):  # The compiler unrolls a loop of fixed length.
                plain[uint64(length + part)] = forms[character, 1 + part]
            length += forms[character, 0] - 1
        plain[length] = 0
        count = min(_join(plain, length, long, short, out, count), starts[row] + LONGEST)
        starts[row + 1] = count


@inlined
def _join(plain: Array, length: int, long: Array, short: Array, out: Array, count: int) -> int:
    """Turns digits and Chinese numerals into numbers, abbreviates words, and removes repeated spaces."""
    first = count
    at = 0
    while at < length:
        symbol = plain[uint64(at)]
        end = at + 1
        if class_of(symbol) >= IDEOGRAPH:
            out[uint64(count)] = symbol
            count += 1
        elif _ZERO <= symbol <= _ZERO + 9 or symbol < SPACE:
            value, end = _number(plain, at)
            out[count] = FIRST_NUMBER + value % NUMBERS
            count += 1
        elif class_of(symbol) == LETTER:
            while class_of(plain[end]) == LETTER:
                end += 1
            key = hash_of(plain, at, end)
            found = place_of(long, key)
            is_known = long[found] == key
            for part in range(8 if is_known else end - at):
                out[count] = short[found, part] if is_known else plain[at + part]
                count += out[count] != 0
        else:
            is_after_name = at > 0 and (class_of(plain[at - 1]) == IDEOGRAPH or plain[at - 1] == CLOSE)
            if symbol == DASH and not (is_after_name and class_of(plain[end]) == IDEOGRAPH):
                symbol = BREAK if at and plain[at - 1] == SPACE and plain[end] == SPACE else SPACE
            if symbol != SPACE or (count > first and class_of(out[count - 1]) != MARK):
                out[count] = symbol
                count += 1
        at = end
    return count - (count > first and out[count - 1] == SPACE)


@inlined
def _number(plain: Array, start: int) -> tuple[int, int]:
    """Reads digits, or a few Chinese numerals such as 十八, 二十一 or 一〇一. Returns their value and their end."""
    value = 0
    at = start
    while _ZERO <= plain[at] <= _ZERO + 9:
        value = (10 * value + plain[at] - _ZERO) % 10**12
        at = at + 1
    while plain[start] < SPACE and 0 < plain[at] < SPACE and at < start + _SHORT_RUN:
        digit = plain[at] - _NUMERAL
        if digit == 10:
            value = 10 * max(value, 1)
        else:
            value = value + digit if at > start and plain[at - 1] == _NUMERAL + 10 else 10 * value + digit
        at += 1
    return value, at
