"""Errors that the user can fix, and spelling suggestions for their messages."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """A mistake in config, input or expression. The message names the cause and the remedy."""

    @property
    def problems(self) -> list[str]:
        return [str(self)]


class Mistakes(UserError):
    """Several mistakes, reported together."""

    def __init__(self, problems: Sequence[str]) -> None:
        self._problems = list(dict.fromkeys(problems))
        listed = "".join(f"\n  - {problem}" for problem in self._problems)
        super().__init__(problems[0] if len(self._problems) == 1 else f"{len(self._problems)} mistakes:{listed}")

    @property
    def problems(self) -> list[str]:
        return self._problems


def near_spellings(word: str, known: Iterable[str], most: int = 1) -> list[str]:
    by_folded = {name.casefold(): name for name in known}
    return [by_folded[match] for match in difflib.get_close_matches(word.casefold(), by_folded, n=most)]


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the most similar known name. If none is similar, the sentence lists the names."""
    names = list(known)
    if near := near_spellings(word, names):
        return f"Did you mean {near[0]!r}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else '.'}"
