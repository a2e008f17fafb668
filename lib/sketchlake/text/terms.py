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
    """Row numbers and their terms, for the Chinese texts and for the others. `tokens` must be those of the texts."""
    is_chinese = as_mask(pc.match_substring_regex(texts, r"\p{Han}"))
    if is_chinese.any():  # Japanese has Han characters too, but it has many kana.
        kana = np.diff(offsets_of(is_among(tokenize(pa.array([_KANA])).hashes, tokens.hashes))[tokens.offsets])
        is_chinese &= 20 * kana <= np.diff(tokens.offsets)
    ways = ((~is_chinese, _words_and_pairs), (is_chinese, _chinese_words))
    return [(np.flatnonzero(rows), way(_where(tokens, rows))) for rows, way in ways if rows.any()]


def _where(tokens: Tokens, rows: Array) -> Tokens:
    sizes = np.diff(tokens.offsets)
    return tokens if rows.all() else Tokens(offsets_of(sizes[rows]), tokens.hashes[np.repeat(rows, sizes)])


def _as_symbols(tokens: Tokens) -> Texts:
    """Turns each token into a symbol. All of them are in a class for which `cut` has no special rule."""
    return Texts(tokens.offsets, (tokens.hashes >> 34 & (1 << 30) - 1 | 1 << 30).astype(np.int32))


@cached_on_disk
def _dictionary() -> Array:
    words = jieba_words()
    spelt = _as_symbols(tokenize(words["word"].combine_chunks()))
    return word_table(spelt, words["frequency"].to_numpy(), np.zeros(len(words), np.int64))


def _chinese_words(tokens: Tokens) -> Tokens:
    """Unlike jieba, it ignores punctuation and does not guess unknown words. The related lists are just as good."""
    room = room_for_words(np.diff(tokens.offsets).max())
    return Tokens(*_cut_each(_dictionary(), _as_symbols(tokens), tokens.hashes, room))


@compiled
def _cut_each(table: Array, texts: Texts, tokens: Array, room: Words) -> tuple[Array, Array]:
    offsets = np.zeros(len(texts.offsets), np.int64)
    hashes = np.empty(len(tokens), np.int64)
    count = 0
    for row in range(len(offsets) - 1):
        text = texts.symbols[texts.offsets[row] : texts.offsets[row + 1]]
        start = 0
        cut(table, text, room)
        while start < len(text):
            end = room.ends[start]
            hashes[count] = tokens[texts.offsets[row] + start] if end == start + 1 else hash_of(text, start, end)
            start = end
            count = count + 1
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
