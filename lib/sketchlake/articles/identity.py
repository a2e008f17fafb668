"""Hashes of the settings and the files of a run. They tell the next run which stored results it can use.

They are stored in the `settings` column of `runs`.
"""

import hashlib
from typing import Any, NamedTuple

from sketchlake.articles.comparison import Comparison
from sketchlake.config import ArticlesConfig
from sketchlake.text import tokens


class Identity(NamedTuple):
    pairs: str  # a hash of the settings that the signatures and the pairs depend on
    outputs: str  # a hash of the other settings that change the results
    files: str  # a hash of the input files

    @classmethod
    def of(cls, settings: ArticlesConfig, comparison: Comparison, files: str = "") -> "Identity":
        pairs = tokens.VERSION, settings.shingle, settings.threshold, settings.tokens is None
        outputs = settings.related, settings.embedding, settings.excerpts, settings.min_containment, settings.furniture
        return cls(_hash(pairs, comparison.common.tobytes()), _hash(outputs), files)

    @classmethod
    def of_run(cls, run: dict[str, Any] | None) -> "Identity | None":
        """None for a run that wrote format 1."""
        fields = run["settings"].split(":") if run else []
        return cls(*fields) if len(fields) == len(cls._fields) else None

    def __str__(self) -> str:
        return ":".join(self)


def _hash(values: tuple[object, ...], more: bytes = b"") -> str:
    return hashlib.sha256(repr(values).encode() + more).hexdigest()[:32]
