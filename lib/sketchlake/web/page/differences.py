"""Marks where two texts differ."""

import re
import unicodedata

from rapidfuzz.distance import Indel

Marked = list[tuple[str, bool]]  # the runs of a text, and whether the other text lacks each

# Scripts that have no spaces are compared character by character, and all others word by word.
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff"
_TOKEN = re.compile(rf"\s*(?:\+?[^\W{_UNSPACED}]+|\S)")


def differences(one: str, other: str) -> tuple[Marked, Marked]:
    """Case, width and spacing are no difference."""
    tokens = [_TOKEN.findall(text) for text in (one, other)]
    folded = [[unicodedata.normalize("NFKC", token).strip().casefold() for token in own] for own in tokens]
    marked: tuple[Marked, Marked] = ([], [])
    for step in Indel.opcodes(*folded):
        spans = [slice(step.src_start, step.src_end), slice(step.dest_start, step.dest_end)]
        for own, runs, span in zip(tokens, marked, spans, strict=True):
            if text := "".join(own[span]):
                runs.append((text, step.tag != "equal"))
    return marked
