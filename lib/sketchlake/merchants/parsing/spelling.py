"""Names in Chinese characters, kana and Hangul as they are spelt in Latin letters, and letters that sound alike."""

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

# Each letter's stand-in, among those that systems of transliteration choose differently.
LIKE_LETTERS = np.arange(128, dtype=np.uint8)
LIKE_LETTERS[list(b"cgqybdwr")] = list(b"kkkiptvl")


@cached_on_disk
def latin_letters() -> Array:
    """A row for each symbol up to the last of Hangul, filled up with zeros. The row after it is empty."""
    spellings = np.zeros(_HANGUL.stop + 1, f"S{_LONGEST_SYLLABLE}")
    for script in (range(ord("a"), ord("z") + 1), _KANA, _HAN, _HANGUL):
        spellings[script] = anyascii("\n".join(map(chr, script))).lower().split("\n")
    letters = spellings.view(np.uint8).reshape(-1, _LONGEST_SYLLABLE)
    return np.where(letters >= ord("a"), letters, 0).astype(np.uint8)


def sounds(symbols: Array) -> Array:
    """For each Han character a number that its homophones share, and for any other symbol itself."""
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
