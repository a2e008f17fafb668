"""Shows which passages of a text another article has too, in the text's own spelling."""

import re

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import find, owners
from sketchlake.articles.comparison import TOKEN_SEPARATOR, Comparison
from sketchlake.text.passages import covered
from sketchlake.text.shingles import shingles
from sketchlake.text.tokens import PIECE, Tokens


class Quoter:
    def __init__(self, comparison: Comparison, text: str) -> None:
        self._text = text.replace(TOKEN_SEPARATOR, " ")
        pieces = list(re.finditer(r"\S+" if comparison.settings.tokens else PIECE, self._text))
        tokens = comparison.whole_tokens(pa.array([piece[0] for piece in pieces], pa.string()))
        is_own = ~comparison.in_furniture(Tokens(tokens.offsets[[0, -1]], tokens.hashes))
        self._places = np.flatnonzero(is_own)
        self._spans = np.array([piece.span() for piece in pieces])[owners(tokens.offsets)]
        self._length = min(comparison.settings.shingle, len(self._places))
        # Each run of tokens is made a text of its own, which is then one shingle.
        runs = sliding_window_view(tokens.hashes[is_own], self._length).ravel()
        offsets = np.arange(0, len(runs) + 1, max(self._length, 1))
        self._shingles = shingles(Tokens(offsets, runs), self._length).hashes

    def found_in(self, other: Array) -> list[str]:
        """The passages of the text whose shingles are in `other`, which is the shingle set of an article."""
        starts = np.flatnonzero(find(other, self._shingles) >= 0)
        places = self._places[covered(starts, self._length, len(self._places))]
        runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
        return [self._text[self._spans[run[0], 0] : self._spans[run[-1], 1]] for run in runs if len(run)]
