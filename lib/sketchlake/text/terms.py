"""What a text is about: its words. Chinese is cut into jieba's, and other unspaced scripts give pairs of characters."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.disk_cache import cached_on_disk
from sketchlake.arrays.keys import is_among, scramble
from sketchlake.arrays.processor import compiled
from sketchlake.text.symbols import Texts, hash_of
from sketchlake.text.tokens import Tokens, tokenize
from sketchlake.text.words import Words, cut, jieba_words, room_for_words, word_table

_KANA = "".join(map(chr, [*range(0x3041, 0x3097), *range(0x30A1, 0x30FB)]))


def terms(texts: pa.Array, tokens: Tokens) -> list[tuple[Array, Tokens]]:
    """Rows, with their terms, for each way of cutting that the texts need. The tokens are of these texts."""
    is_chinese = as_mask(pc.match_substring_regex(texts, r"\p{Han}"))
    if is_chinese.any():  # Han with next to no kana
        kana = np.diff(offsets_of(is_among(tokenize(pa.array([_KANA])).hashes, tokens.hashes))[tokens.offsets])
        is_chinese &= 20 * kana <= np.diff(tokens.offsets)
    ways = ((~is_chinese, _words_and_pairs), (is_chinese, _chinese_words))
    return [(np.flatnonzero(rows), way(_where(tokens, rows))) for rows, way in ways if rows.any()]


def _where(tokens: Tokens, rows: Array) -> Tokens:
    sizes = np.diff(tokens.offsets)
    return tokens if rows.all() else Tokens(offsets_of(sizes[rows]), tokens.hashes[np.repeat(rows, sizes)])


def _as_symbols(tokens: Tokens) -> Texts:
    """Each token is one, of a class that has no rule of its own."""
    return Texts(tokens.offsets, (tokens.hashes >> 34 & (1 << 30) - 1 | 1 << 30).astype(np.int32))


@cached_on_disk
def _dictionary() -> Array:
    words = jieba_words()
    spelt = _as_symbols(tokenize(words["word"].combine_chunks()))
    return word_table(spelt, words["frequency"].to_numpy(), np.zeros(len(words), np.int64))


def _chinese_words(tokens: Tokens) -> Tokens:
    """Blind to punctuation, and without jieba's guesses at unknown words (HMM). Neither changed the lists' quality."""
    room = room_for_words(np.diff(tokens.offsets).max())
    return Tokens(*_cut_each(_dictionary(), _as_symbols(tokens), tokens.hashes, room))


@compiled
def _cut_each(table: Array, texts: Texts, tokens: Array, room: Words) -> tuple[Array, Array]:
    offsets, hashes, count = np.zeros(len(texts.offsets), np.int64), np.empty(len(tokens), np.int64), 0
    for row in range(len(offsets) - 1):
        text, start = texts.symbols[texts.offsets[row] : texts.offsets[row + 1]], 0
        cut(table, text, room)
        while start < len(text):
            end = room.ends[start]
            hashes[count] = tokens[texts.offsets[row] + start] if end == start + 1 else hash_of(text, start, end)
            start, count = end, count + 1
        offsets[row + 1] = count
    return offsets, hashes[:count]


def _words_and_pairs(tokens: Tokens) -> Tokens:
    offsets, hashes = tokens
    is_single = (hashes & 1).astype(bool)
    if not is_single.any():
        return tokens
    is_pair = is_single | np.roll(is_single, -1)
    is_pair[offsets[1:] - 1] = False
    both = np.stack([hashes, scramble(hashes) + np.roll(hashes, -1)], axis=1)
    is_kept = np.stack([~is_single, is_pair], axis=1).ravel()
    return Tokens(offsets_of(is_kept)[2 * offsets], both.ravel()[is_kept])
