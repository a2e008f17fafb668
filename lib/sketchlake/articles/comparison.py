"""Turns texts into what is compared: tokens, shingle sets, signatures and terms.

The job and the questions both use this module, so that they find the same pairs.
"""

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

TOKEN_SEPARATOR = "\x1f"  # If the input has tokens and no text, they are stored with this between them.
_LEAST_OWN_TOKENS = 10  # A text with fewer tokens outside its furniture has no story of its own.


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
        """With the common shingles and the furniture that `article_furniture` holds."""
        rows = table.read().sort_by("hash")
        common, furniture = (rows["hash"].filter(pc.equal(rows["kind"], kind)) for kind in ("shingle", "phrase"))
        return cls(settings, numbers(common), numbers(furniture))

    def rows(self) -> dict[str, Any]:
        """The columns of `article_furniture`."""
        kinds = pa.concat_arrays([pa.repeat("shingle", len(self.common)), pa.repeat("phrase", len(self.furniture))])
        return {"kind": kinds, "hash": np.concatenate([self.common, self.furniture])}

    @cached_property
    def banding(self) -> Banding:
        return Banding.for_threshold(self.settings.threshold)

    def whole_tokens(self, texts: pa.Array) -> Tokens:
        """All the tokens, including those of furniture."""
        return given_tokens(pc.split_pattern(texts, TOKEN_SEPARATOR)) if self.settings.tokens else tokenize(texts)

    def anchors(self, tokens: Tokens) -> tuple[Array, Array]:
        """With shingles of one token, the order of the words does not count. So the texts have no anchors."""
        return passages.anchors(tokens) if self.settings.shingle > 1 else (np.zeros_like(tokens.offsets), _no_hashes())

    def is_furniture(self, phrases: Array) -> Array:
        return contains([self.furniture], phrases)

    def in_furniture(self, tokens: Tokens) -> Array:
        """Which tokens lie in a passage of 31 tokens or more that consists of the furniture's phrases."""
        ends = passages.in_runs(self.is_furniture(passages.phrases(tokens)), tokens.offsets, passages.WINDOW)
        return passages.covered(np.flatnonzero(ends) - (passages.PHRASE - 1), passages.PHRASE, len(ends))

    def tokens(self, texts: pa.Array) -> Tokens:
        """The tokens that are compared, which are those outside the furniture."""
        whole = self.whole_tokens(texts)
        if not len(self.furniture):
            return whole
        is_removed = self.in_furniture(whole)
        own = whole.where(~is_removed)
        sizes = np.diff(own.offsets)
        is_too_short = (sizes < _LEAST_OWN_TOKENS) & (sizes < np.diff(whole.offsets))
        return _tied_to_furniture(whole, is_removed, is_too_short) if is_too_short.any() else own

    def sets(self, tokens: Tokens) -> Sets:
        offsets, hashes, _ = shingles(tokens, self.settings.shingle)
        if len(self.common):
            offsets, hashes = Tokens(offsets, hashes).where(~contains([self.common], hashes))
        return Sets(offsets, hashes, _sums(offsets, hashes))

    def signature(self, sets: Sets) -> dict[str, Any]:
        bands, audit = minhash.sign(sets.offsets, sets.hashes, self.banding)
        return {"key": sets.keys, "size": np.diff(sets.offsets).astype(np.int32), "audit": audit, "bands": bands}

    def terms(self, texts: pa.Array) -> Iterator[tuple[Array, Counted]]:
        """Yields row numbers, and the terms on which the related articles of those rows are matched.

        A little furniture helps, because it shows an article's section. It is left out if it is over a third of a text.
        """
        tokens = self.whole_tokens(texts)
        if len(self.furniture):
            is_furniture = self.in_furniture(tokens)
            sizes = np.diff(tokens.offsets)
            has_too_much = 3 * np.diff(offsets_of(is_furniture)[tokens.offsets]) > sizes
            tokens = tokens.where(~(is_furniture & np.repeat(has_too_much, sizes)))
        for rows, words in [(np.arange(len(texts)), tokens)] if self.settings.tokens else terms(texts, tokens):
            yield rows, shingles(words, 1)


def _sums(offsets: Array, hashes: Array) -> Array:
    sums = np.zeros(len(offsets) - 1, np.int64)
    is_filled = np.diff(offsets) > 0
    sums[is_filled] = np.add.reduceat(hashes, offsets[:-1][is_filled])
    return sums


def _tied_to_furniture(whole: Tokens, is_removed: Array, is_too_short: Array) -> Tokens:
    """The tokens outside the furniture. Those of a very short text are mixed with a hash of its furniture.

    A few words, such as the author's name, are no story. So such a text must match only texts with the same furniture.
    """
    texts = owners(whole.offsets)
    marks = np.zeros(len(is_too_short), np.int64)
    is_marking = is_removed & is_too_short[texts]
    np.minimum.at(marks, texts[is_marking], passages.phrases(whole)[is_marking])
    hashes = whole.hashes ^ marks[texts]
    is_kept = ~is_removed
    is_empty = is_too_short & (np.diff(offsets_of(is_kept)[whole.offsets]) == 0)
    is_kept[whole.offsets[:-1][is_empty]] = True
    return Tokens(whole.offsets, hashes).where(is_kept)


def anchors_of(signatures: pa.RecordBatch) -> tuple[Array, Array]:
    """The `anchors` column, as offsets from zero and hashes."""
    return items_of(signatures["anchors"], np.int64)
