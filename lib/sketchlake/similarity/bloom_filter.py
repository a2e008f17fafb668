"""Bloom filters: sets of keys in bounded space, which also let a few other keys through.

All the bits of a key are in one 64-bit word, so a test reads memory once. The keys must be hashes.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numba import uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import numbers
from sketchlake.arrays.processor import kernel, prefetch
from sketchlake.engine.channels import Channel, Inbox, Outbox
from sketchlake.engine.messages import Messages

FILTER_KEYS = Channel("filter keys", key=pa.int64())  # sent to part 0
_WORDS = Channel("words", words=pa.binary())
_MOST_WORDS = 4 << 20  # Every task is sent the filter, so it has at most 32 MB.
_BITS_SET = 4  # by each key
_MOST_KEYS_PER_WORD = 16  # in the search for repeated keys, where one single key in six then passes
_AHEAD = 32  # keys between asking for memory and reading it
_BATCH_ROWS = 1 << 14  # A full message has more, and is then read without a copy.


@dataclass(frozen=True)
class BloomFilter:
    words: Array

    @classmethod
    def of(cls, messages: Messages, bits: int = 64) -> "BloomFilter":
        """Of the FILTER_KEYS, with at least so many bits for each key until it reaches its largest size.

        With 64 bits it lets about one other key in 10,000 through, and with 16 bits about one in 200.
        """
        return cls._collected(messages.stream(FILTER_KEYS).gather(1, functools.partial(_fill, bits)))

    @classmethod
    def of_repeated(
        cls, messages: Messages, channel: Channel, keys_of: Callable[[pa.RecordBatch], Array], keys: int
    ) -> "BloomFilter | None":
        """Of the keys that occur at least twice in a channel, which has about so many keys.

        With it, most keys are never shuffled. It is None if there are too many keys for the largest filter. So the
        one task that makes it has a bounded amount of work.
        """

        def fill(batches: Iterator[pa.RecordBatch]) -> Outbox:
            return _WORDS.to(0, {"words": [_repeated(map(keys_of, batches), keys).tobytes()]})

        if keys > _MOST_WORDS * _MOST_KEYS_PER_WORD:
            return None
        return cls._collected(messages[channel].keep().stream(channel, rows=1, most_tasks=1).map(fill))

    @classmethod
    def _collected(cls, messages: Messages) -> "BloomFilter":
        (collected,) = messages.collect(_WORDS)
        return cls(np.frombuffer(collected["words"][0].as_py() if len(collected) else bytes(8), np.int64))

    def passes(self, keys: Array) -> Array:
        passes = np.empty(len(keys), bool)
        _test(numbers(self.words), numbers(keys), passes)
        return passes


def with_repeated_key(inbox: Inbox, channel: Channel, key: str) -> pa.RecordBatch:
    """The channel's rows whose key occurs in another row too, and a few other rows.

    The two filters fit the processor's cache, so this is several times as fast as a hash table of all the keys.
    """
    batches = list(inbox.stream(channel, _BATCH_ROWS))
    repeated = BloomFilter(_repeated((batch[key] for batch in batches), sum(map(len, batches))))
    return channel.whole([batch.take(np.flatnonzero(repeated.passes(batch[key]))) for batch in batches])


def _repeated(batches: Iterable[Array], keys: int) -> Array:
    """The words of a filter of the keys that occur twice. It is made for about so many keys in all."""
    words = np.zeros((min(_MOST_WORDS, 1 << (2 * keys // _MOST_KEYS_PER_WORD).bit_length()), 2), np.int64)
    for batch in batches:
        _add_twice(words, numbers(batch))
    return words[:, 1].copy()


def _fill(bits: int, inbox: Inbox) -> Outbox:
    """The size depends on the number of keys. So they wait until all have come, or the filter has its largest size."""
    batches = (numbers(batch["key"]) for batch in inbox.stream(FILTER_KEYS))
    waiting = []
    needed_words = 0
    for keys in batches:
        waiting.append(keys)
        needed_words += len(keys) * bits // 64
        if 2 * needed_words >= _MOST_WORDS:
            break
    words = np.zeros(min(_MOST_WORDS, 1 << max(12, needed_words.bit_length())), np.int64)
    for keys in itertools.chain(waiting, batches):
        _add(words, keys)
    yield from _WORDS.to(0, {"words": [words.tobytes()]})


@kernel
def _word_of(words: Array, key: int) -> int:
    return uint64(key & len(words) - 1)


@kernel
def _bits_of(key: int) -> int:
    """The lowest bits of a key choose its word and the highest its part, so the bits between those are used here."""
    bits = 0
    for number in range(_BITS_SET):
        bits |= 1 << (key >> 26 + 6 * number & 63)
    return bits


@kernel
def _add(words: Array, keys: Array) -> None:
    for key in keys:
        words[_word_of(words, key)] |= _bits_of(key)


@kernel
def _add_twice(words: Array, keys: Array) -> None:
    """A row has a word of each filter: first of the keys that were seen, and then of those that were seen again."""
    for place in range(len(keys)):
        prefetch(words, 2 * _word_of(words, keys[uint64(min(place + _AHEAD, len(keys) - 1))]))
        row = _word_of(words, keys[place])
        bits = _bits_of(keys[place])
        words[row, 1] |= bits * (words[row, 0] & bits == bits)
        words[row, 0] |= bits


@kernel
def _test(words: Array, keys: Array, passes: Array) -> None:
    for place in range(len(keys)):
        prefetch(words, _word_of(words, keys[uint64(min(place + _AHEAD, len(keys) - 1))]))
        bits = _bits_of(keys[place])
        passes[place] = words[_word_of(words, keys[place])] & bits == bits
