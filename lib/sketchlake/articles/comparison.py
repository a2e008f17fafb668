"""What is compared of a text. The job and the questions share it, so that they find the same pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, items_of, offsets_of
from sketchlake.arrays.keys import numbers, owners
from sketchlake.config import ArticlesConfig
from sketchlake.sketches import minhash
from sketchlake.sketches.estimate import contains
from sketchlake.sketches.minhash import Banding
from sketchlake.text import passages
from sketchlake.text.shingles import Counted, shingles
from sketchlake.text.terms import terms
from sketchlake.text.tokens import Tokens, given_tokens, tokenize
from sketchlake.warehouse.reader import Snapshot

TOKEN_SEPARATOR = "\x1f"  # in the text of an article that came as tokens
_LEAST_OWN_TOKENS = 10


def _no_hashes() -> Array:
    return np.empty(0, np.int64)


class Sets(NamedTuple):
    """Each text's distinct shingles, and a key that equal sets share."""

    offsets: Array
    hashes: Array
    keys: Array


@dataclass(frozen=True)
class Comparison:
    settings: ArticlesConfig
    common: Array = field(default_factory=_no_hashes)  # shingles to leave out, sorted
    furniture: Array = field(default_factory=_no_hashes)  # phrases, sorted

    @classmethod
    def stored(cls, settings: ArticlesConfig, table: Snapshot) -> "Comparison":
        """From `article_furniture`."""
        rows = table.read().sort_by("hash")
        common, furniture = (rows["hash"].filter(pc.equal(rows["kind"], kind)) for kind in ("shingle", "phrase"))
        return cls(settings, numbers(common), numbers(furniture))

    def rows(self) -> dict[str, Any]:
        """For `article_furniture`."""
        kinds = pa.concat_arrays([pa.repeat("shingle", len(self.common)), pa.repeat("phrase", len(self.furniture))])
        return {"kind": kinds, "hash": np.concatenate([self.common, self.furniture])}

    @cached_property
    def banding(self) -> Banding:
        return Banding.for_threshold(self.settings.threshold)

    def whole_tokens(self, texts: pa.Array) -> Tokens:
        return given_tokens(pc.split_pattern(texts, TOKEN_SEPARATOR)) if self.settings.tokens else tokenize(texts)

    def anchors(self, tokens: Tokens) -> tuple[Array, Array]:
        """A set of single words has no order, and so no passages."""
        return passages.anchors(tokens) if self.settings.shingle > 1 else (np.zeros_like(tokens.offsets), _no_hashes())

    def is_furniture(self, phrases: Array) -> Array:
        return contains([self.furniture], phrases)

    def in_furniture(self, tokens: Tokens) -> Array:
        """Which tokens lie in a passage of 31 tokens or more that consists of the furniture's phrases."""
        ends = passages.in_runs(self.is_furniture(passages.phrases(tokens)), tokens.offsets, passages.WINDOW)
        return passages.covered(np.flatnonzero(ends) - (passages.PHRASE - 1), passages.PHRASE, len(ends))

    def tokens(self, texts: pa.Array) -> Tokens:
        """Those that are compared."""
        whole = self.whole_tokens(texts)
        if not len(self.furniture):
            return whole
        is_removed = self.in_furniture(whole)
        own = whole.where(~is_removed)
        sizes = np.diff(own.offsets)
        is_remnant = (sizes < _LEAST_OWN_TOKENS) & (sizes < np.diff(whole.offsets))
        return _tied_to_furniture(whole, is_removed, is_remnant) if is_remnant.any() else own

    def sets(self, tokens: Tokens) -> Sets:
        offsets, hashes, _ = shingles(tokens, self.settings.shingle)
        if len(self.common):
            offsets, hashes = Tokens(offsets, hashes).where(~contains([self.common], hashes))
        return Sets(offsets, hashes, _sums(offsets, hashes))

    def signature(self, sets: Sets) -> dict[str, Any]:
        bands, audit = minhash.sign(sets.offsets, sets.hashes, self.banding)
        return {"key": sets.keys, "size": np.diff(sets.offsets).astype(np.int32), "audit": audit, "bands": bands}

    def terms(self, texts: pa.Array) -> Iterator[tuple[Array, Counted]]:
        """Rows, with the terms that related articles are matched on.

        A little furniture tells an article's section. It is left out only where it would drown the story.
        """
        tokens = self.whole_tokens(texts)
        if len(self.furniture):
            is_furniture = self.in_furniture(tokens)
            sizes = np.diff(tokens.offsets)
            drowns = 3 * np.diff(offsets_of(is_furniture)[tokens.offsets]) > sizes
            tokens = tokens.where(~(is_furniture & np.repeat(drowns, sizes)))
        for rows, words in [(np.arange(len(texts)), tokens)] if self.settings.tokens else terms(texts, tokens):
            yield rows, shingles(words, 1)


def _sums(offsets: Array, hashes: Array) -> Array:
    sums = np.zeros(len(offsets) - 1, np.int64)
    is_filled = np.diff(offsets) > 0
    sums[is_filled] = np.add.reduceat(hashes, offsets[:-1][is_filled])
    return sums


def _tied_to_furniture(whole: Tokens, is_removed: Array, is_remnant: Array) -> Tokens:
    """A few words, such as a byline, tell no story. So their hashes take in one of their furniture's."""
    texts = owners(whole.offsets)
    marks = np.zeros(len(is_remnant), np.int64)
    is_marking = is_removed & is_remnant[texts]
    np.minimum.at(marks, texts[is_marking], passages.phrases(whole)[is_marking])
    hashes = whole.hashes ^ marks[texts]
    is_kept = ~is_removed
    is_empty = is_remnant & (np.diff(offsets_of(is_kept)[whole.offsets]) == 0)
    is_kept[whole.offsets[:-1][is_empty]] = True
    return Tokens(whole.offsets, hashes).where(is_kept)


def anchors_of(signatures: pa.RecordBatch) -> tuple[Array, Array]:
    """The offsets, from zero, and the hashes in their `anchors` column."""
    return items_of(signatures["anchors"], np.int64)
