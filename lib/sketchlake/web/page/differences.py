"""Marks where two texts differ."""

import re
import unicodedata

from rapidfuzz.distance import Indel

Marked = list[tuple[str, bool]]  # the pieces of a text, each with whether it is missing from the other text

# Scripts that have no spaces are compared character by character, and all others word by word.
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff"
_TOKEN = re.compile(rf"\s*(?:\+?[^\W{_UNSPACED}]+|\S)")


def differences(one: str, other: str) -> tuple[Marked, Marked]:
    """Differences in letter case, character width and spacing are ignored."""
    tokens = [_TOKEN.findall(text) for text in (one, other)]
    folded = [[unicodedata.normalize("NFKC", token).strip().casefold() for token in own] for own in tokens]
    marked: tuple[Marked, Marked] = ([], [])
    for step in Indel.opcodes(*folded):
        spans = [slice(step.src_start, step.src_end), slice(step.dest_start, step.dest_end)]
        for own, pieces, span in zip(tokens, marked, spans, strict=True):
            if text := "".join(own[span]):
                pieces.append((text, step.tag != "equal"))
    return marked
