"""What a run of `articles` depends on beside the articles. It stands in the `settings` column of `runs`."""

import hashlib
from typing import Any, NamedTuple

from sketchlake.articles.comparison import Comparison
from sketchlake.config import ArticlesConfig
from sketchlake.text import tokens


class Identity(NamedTuple):
    pairs: str  # of all that signatures and pairs depend on
    outputs: str  # of the other keys that decide the results
    files: str  # of the input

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
