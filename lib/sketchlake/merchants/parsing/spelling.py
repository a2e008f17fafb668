"""Spells Chinese characters, kana and Hangul in Latin letters, and finds symbols that have the same sound."""

import numpy as np
from anyascii import anyascii

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.disk_cache import cached_on_disk
from sketchlake.arrays.processor import compiled

_HAN = range(0x4E00, 0xA000)
_KANA = range(0x3041, 0x30FB)
_HANGUL = range(0xAC00, 0xD7A4)
_LONGEST_SYLLABLE = 8
_SYMBOLS = 0x110000

# Systems of transliteration use different letters for one sound, such as c, g and k. This table merges them.
LIKE_LETTERS = np.arange(128, dtype=np.uint8)
LIKE_LETTERS[list(b"cgqybdwr")] = list(b"kkkiptvl")


@cached_on_disk
def latin_letters() -> Array:
    """The Latin spelling of each symbol up to the end of Hangul, as a row padded with zeros.

    One more row follows, which is empty. It is used for all higher symbols.
    """
    spellings = np.zeros(_HANGUL.stop + 1, f"S{_LONGEST_SYLLABLE}")
    for script in (range(ord("a"), ord("z") + 1), _KANA, _HAN, _HANGUL):
        spellings[script] = anyascii("\n".join(map(chr, script))).lower().split("\n")
    letters = spellings.view(np.uint8).reshape(-1, _LONGEST_SYLLABLE)
    return np.where(letters >= ord("a"), letters, 0).astype(np.uint8)


def sounds(symbols: Array) -> Array:
    """Replaces each Chinese character with a number for its sound. Other symbols stay unchanged."""
    return _looked_up(_sounds(), symbols)


@compiled
def _looked_up(table: Array, symbols: Array) -> Array:
    found = np.empty(len(symbols), np.int32)
    for place, symbol in enumerate(symbols):
        found[place] = table[np.uint32(symbol)]
    return found


@cached_on_disk
def _sounds() -> Array:
    table = np.arange(_SYMBOLS, dtype=np.int32)
    syllables = latin_letters()[_HAN].view(np.int64)[:, 0]
    table[_HAN] = _HAN.start + np.unique(np.where(syllables, syllables, _HAN), return_inverse=True)[1]
    return table
