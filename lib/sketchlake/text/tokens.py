"""Splits text into hashed tokens: words, or single characters in scripts written without spaces.

Case, width, Unicode form, punctuation, and traditional or simplified Chinese characters make no difference.
"""

import functools
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit, uint64

from sketchlake.arrays.buffers import Array, offsets_of, unpack
from sketchlake.arrays.keys import hash_texts, numbers, scramble
from sketchlake.arrays.murmur import avalanche
from sketchlake.arrays.processor import compiled, kernel
from sketchlake.text.ascii_words import BASE, letter_table, read_words

VERSION = f"3, Unicode {unicodedata.unidata_version}"  # stored signatures are redone when this changes

_SEPARATOR, _LETTER, _CHARACTER, _MARK = range(4)
_IDEOGRAPHS = [(0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF)]
_UNSPACED = [
    (0x0E00, 0x0FFF),  # Thai, Lao, Tibetan
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x3007),
    (0x3040, 0x312F),  # kana, bopomofo
    (0x31F0, 0x31FF),
    *_IDEOGRAPHS,
]
# OpenCC converts these characters only inside certain words. It gets single characters here, so it would keep them.
_VARIANTS = str.maketrans("幺瞭藉像覆揹链", "么了借象复背炼")
_UNSPACED_CLASS = "".join(f"{chr(low)}-{chr(high)}" for low, high in _UNSPACED)
PIECE = rf"[{_UNSPACED_CLASS}]|[^\s{_UNSPACED_CLASS}]+"  # no token starts in one piece of a text and ends in another
_BLOCK = 256  # code points are looked up in unicodedata a block at a time, when first met


class Tokens(NamedTuple):
    """Text i has hashes[offsets[i]:offsets[i + 1]], in order. The lowest bit marks a single character."""

    offsets: Array
    hashes: Array

    def where(self, is_kept: Array) -> "Tokens":
        """The same texts, with only these of their tokens."""
        return Tokens(offsets_of(is_kept)[self.offsets], self.hashes[is_kept])


def _kind(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "M":
        return _MARK
    if category[0] not in "LN" and not (category == "Cn" and ord(character) >= 0x20000):
        return _SEPARATOR
    is_digit = category == "Nd"
    return _CHARACTER if not is_digit and any(low <= ord(character) <= high for low, high in _UNSPACED) else _LETTER


def _folded(code: int) -> list[int]:
    """The code points that replace this one, each as `code << 2 | kind`. All Unicode forms give the same ones."""
    character = chr(code)
    category = unicodedata.category(character)
    is_selector = 0xFE00 <= code <= 0xFE0F or 0xE0100 <= code <= 0xE01EF
    if is_selector or (category == "Cf" and code != 0x200B):  # a soft hyphen or a joiner does not end a word
        return []
    if category[0] == "P" or category == "Sk":
        return [_SEPARATOR]
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    if code > 0x2E00 and any(low <= ord(folded[0]) <= high for low, high in _IDEOGRAPHS):  # such as a radical
        folded = "".join(_simplified(folded))
    return [ord(part) << 2 | _kind(part) for part in folded]


@functools.cache
def _simplifiers() -> list[Callable[[str], str]]:
    import opencc

    return [opencc.OpenCC(name).convert for name in ("tw2s", "hk2s", "t2s")]


def _simplified(ideographs: str) -> list[str]:
    """Converts each character alone, so that the words around a character never change its token."""
    lines = "\n".join(ideographs)
    for simplify in _simplifiers():
        lines = simplify(lines)
    return lines.translate(_VARIANTS).split("\n")


@functools.lru_cache(maxsize=4096)
def _block(number: int) -> tuple[Array, Array]:
    codes = range(number * _BLOCK, (number + 1) * _BLOCK)
    if any(low <= codes[0] and codes[-1] <= high for low, high in _IDEOGRAPHS):
        simplified = _simplified(unicodedata.normalize("NFKD", "".join(map(chr, codes))))
        return np.ones(_BLOCK, np.int64), np.array(list(map(ord, simplified)), np.int32) << 2 | _CHARACTER
    folded = list(map(_folded, codes))
    return np.array(list(map(len, folded))), np.array([part for parts in folded for part in parts], np.int32)


class _Alphabet(NamedTuple):
    """What `_folded` gives for each code point of some blocks, as arrays that a kernel can search."""

    block_starts: Array  # for each block, the place of its first code point in `part_starts`
    part_starts: Array  # for each code point, the place of its first part in `parts`
    parts: Array
    ascii_letters: Array  # the table that `read_words` takes


@functools.lru_cache(maxsize=16)
def _alphabet(blocks: tuple[int, ...]) -> _Alphabet:
    """The first block must be block 0, which has ASCII."""
    starts = np.zeros(0x200000 // _BLOCK, np.int64)
    starts[list(blocks)] = np.arange(len(blocks)) * _BLOCK
    lengths, parts = zip(*(_block(min(number, 0x10FF)) for number in blocks), strict=True)
    ascii_parts = parts[0][:128]
    letters = np.where(ascii_parts & 3 == _LETTER, scramble(ascii_parts) & ~1, 0).view(np.uint64)
    return _Alphabet(starts, offsets_of(np.concatenate(lengths)), np.concatenate(parts), letter_table(letters))


@njit(inline="always")
def _decode(data: Array, at: int, end: int) -> tuple[int, int]:
    """The code point at a byte that is not ASCII, and the place after it. Bytes that are not UTF-8 are a space."""
    lead = data[at]
    length = 4 if lead >= 0xF0 else 3 if lead >= 0xE0 else 2
    if lead < 0xC0 or at + length > end:
        return 32, at + 1
    code = lead & (0x7F >> length)
    for following in range(at + 1, at + length):
        code = code << 6 | data[following] & 0x3F
    return code, at + length


def _blocks_used(data: Array) -> tuple[int, ...]:
    """The first two bytes of a character tell its block or, if it has four bytes, a run of 16 blocks."""
    if data.max(initial=0) < 0x80:
        return (0,)
    is_seen = np.zeros(1 << 16, bool)
    _mark_byte_pairs(data, is_seen)
    leads, seconds = np.nonzero(is_seen.reshape(256, 256)[0xC0:])
    leads += 0xC0
    top_bits = (leads & 0xF) << 6 | seconds & 0x3F
    of_four = (top_bits[leads >= 0xF0] & 0x1FF)[:, None] * 16 + np.arange(16)
    of_fewer = np.where(leads < 0xE0, (leads & 0x1F) >> 2, top_bits >> 2)[leads < 0xF0]
    return tuple(np.unique(np.concatenate([[0], of_fewer, of_four.ravel()])).tolist())


@compiled(_nrt=False)
def _mark_byte_pairs(data: Array, is_seen: Array) -> None:
    for start in range(0, len(data), 64):
        highest = 0
        for byte in data[start : start + 64]:
            highest |= byte
        if highest >= 0x80:
            for at in range(uint64(start), uint64(min(start + 64, len(data) - 1))):
                is_seen[uint64(data[at]) << uint64(8) | uint64(data[at + uint64(1)])] = True


def tokenize(texts: pa.Array) -> Tokens:
    offsets, data = unpack(texts)
    data = data[offsets[0] : offsets[-1]]
    blocks = _blocks_used(data)
    # No code point gives more tokens than twice its bytes. Memory that is never written costs nothing.
    most_tokens = (len(data) if blocks == (0,) else 5 * len(data) // 2) + 2
    hashes = np.empty(most_tokens, np.uint64)
    ends = np.zeros(len(offsets), np.int64)
    _tokenize(offsets - offsets[0], data, _alphabet(blocks), hashes, ends)
    return Tokens(ends, hashes[: ends[-1]].view(np.int64))


@kernel
def _tokenize(offsets: Array, data: Array, alphabet: _Alphabet, hashes: Array, ends: Array) -> None:
    """`word` is the hash of the token being read, or 0. Its lowest bit says that it is a single character."""
    count = uint64(0)
    one = uint64(1)
    for row in range(len(offsets) - 1):
        at = offsets[row]
        end = offsets[row + 1]
        word = uint64(0)
        first = count
        while at < end:
            if not word and data[uint64(at)] < 0x80:
                at, count = read_words(data, at, end, alphabet.ascii_letters, hashes, count)
                if at == end:
                    break
            code, at = (np.int64(data[at]), at + 1) if data[at] < 0x80 else _decode(data, at, end)
            place = alphabet.block_starts[code // _BLOCK] + code % _BLOCK
            for index in range(alphabet.part_starts[place], alphabet.part_starts[place + 1]):
                part = alphabet.parts[index]
                kind = part & 3
                is_single = kind == _CHARACTER
                if word and kind != _MARK and (kind == _SEPARATOR or is_single or word & one):
                    hashes[count] = word
                    count += one
                    word = uint64(0)
                if kind != _SEPARATOR and (word or kind != _MARK):
                    extended = (word & ~one) * uint64(BASE) + (avalanche(uint64(part)) & ~one)
                    word = extended | uint64(is_single) | word & one
        hashes[count] = word
        count += uint64(word != 0)
        for i in range(first, count):
            hashes[i] = avalanche(hashes[i]) & ~one | hashes[i] & one
        ends[row + 1] = count


def given_tokens(token_lists: pa.Array) -> Tokens:
    """Lists of strings, taken as they are. Empty strings are dropped."""
    items = token_lists.flatten()
    is_filled = np.diff(unpack(items)[0]) > 0
    offsets = offsets_of(numbers(token_lists.value_lengths()))
    return Tokens(offsets_of(is_filled)[offsets], hash_texts(items)[is_filled] & ~1)
