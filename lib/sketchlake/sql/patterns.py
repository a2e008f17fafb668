"""Regular expressions and the grammar of URLs. Spark follows Java, and this rewrites them for DuckDB's RE2."""

import re
import warnings
from typing import NamedTuple

from sketchlake.sql.values import NeedsSpark

_LINE_ENDS = r"\n\r\x{85}\x{2028}\x{2029}"
# Java's `$` also matches before a line break that ends the text.
LAST_LINE_BREAK = rf"(?:\r\n|[{_LINE_ENDS}])?"
_SPACES = r" \t\n\x0B\f\r"
_ESCAPE = r"\\[dDwWsStnr]|\\[!-/:-@\[-`{-~ ]"
_TOKEN = re.compile(
    rf"(?P<set>\[\^?(?:{_ESCAPE}|[^\\\[\]])+\])|{_ESCAPE}|\(\?:|\((?!\?)"
    r"|(?:[*+?]|\{\d\d?(?:,\d?\d?)?\})\??(?![*+?{])|[^\\\[({*+?]"
)


class Pattern(NamedTuple):
    text: str  # without the `$` at its end
    has_end: bool
    groups: int
    can_be_empty: bool

    @property
    def whole(self) -> str:
        return self.text + (rf"{LAST_LINE_BREAK}\z" if self.has_end else "")


def java_pattern(written: str, gives_text: bool) -> Pattern:
    """Translate a Java regular expression to RE2.

    It raises NeedsSpark for features that RE2 lacks or treats differently, such as look-arounds and back-references.
    `gives_text` means that the matched text is used, and not only tested. In that case, `$` is allowed only at the very
    end.
    """
    ignores_case = written.startswith("(?i)")
    written = written.removeprefix("(?i)")
    tokens = [match[0] for match in _TOKEN.finditer(written)]
    if "".join(tokens) != written or "&&" in written:
        raise NeedsSpark
    try:
        with warnings.catch_warnings(action="error"):
            groups = re.compile(written).groups
    except (re.error, FutureWarning):
        raise NeedsSpark from None
    has_end = gives_text and tokens[-1:] == ["$"] and not _has_top_level_alternation(tokens)
    tokens = tokens[:-1] if has_end else tokens
    for token, following in zip(tokens, [*tokens[1:], "|"], strict=False):
        if token == "$" and (gives_text or following not in ")|"):
            raise NeedsSpark
    text = "".join(_in_re2(token, ignores_case) for token in tokens)
    return Pattern(text, has_end, groups, re.search(written, "") is not None)


def _has_top_level_alternation(tokens: list[str]) -> bool:
    depth = 0
    for token in tokens:
        depth += token.startswith("(") - (token == ")")
        if token == "|" and not depth:
            return True
    return False


def _in_re2(token: str, ignores_case: bool) -> str:
    if token.startswith("["):
        return _set_in_re2(token, ignores_case)
    if ignores_case and token.isascii() and token.isalpha():  # Java ignores the case of ASCII letters only
        return f"[{token}{token.swapcase()}]"
    special = {".": f"[^{_LINE_ENDS}]", "$": rf"{LAST_LINE_BREAK}\z", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}
    return special.get(token, token)


def _set_in_re2(token: str, ignores_case: bool) -> str:
    opening = "[^" if token.startswith("[^") else "["
    members = re.findall(r"\\?.", token[len(opening) : -1], re.DOTALL)
    if r"\S" in members or not members:
        raise NeedsSpark
    text = "".join(_SPACES if member == r"\s" else member for member in members)
    if ignores_case:
        as_written = re.compile("[" + "".join(members) + "]", re.ASCII)
        letters = [letter for letter in map(chr, range(128)) if letter.isalpha() and as_written.match(letter)]
        text = text.removesuffix("-") + r"\-" if members[-1] == "-" else text
        text += "".join(letters).swapcase()
    return f"{opening}{text}]"


# The rest is RFC 2396, as java.net.URI implements it. Java also allows non-ASCII characters, except spaces and control
# characters.
def _characters(signs: str) -> str:
    return rf"(?:[\w\-!.~'()*{signs}]|%[0-9A-Fa-f]{{2}}|[^\x00-\x9f\p{{Z}}])"


_SCHEME = r"[A-Za-z][A-Za-z0-9+.\-]*"
_ANY = _characters(r";/?:@&=+$,\[\]")
_PATH = _characters(";/:@&=+$,")
_LABEL_END = r"(?:[A-Za-z0-9\-]*[A-Za-z0-9])?"
_BYTE = r"0*(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_HEX = r"[0-9A-Fa-f]{1,4}"
_IPV6 = rf"\[(?:(?:{_HEX}:){{7}}{_HEX}|(?:{_HEX}(?::{_HEX}){{0,6}})?::(?:(?:{_HEX}:){{0,6}}(?:{_HEX}|{_IPV4}))?)\]"
_HOST = rf"(?:(?:[A-Za-z0-9]{_LABEL_END}\.)+[A-Za-z]{_LABEL_END}\.?|[A-Za-z0-9]{_LABEL_END}\.?|{_IPV4}|{_IPV6})"
_SERVER = rf"(?:{_characters(';:&=+$,')}*@)?{_HOST}(?::0*\d{{0,9}})?"
_TAIL = rf"(?:\?{_ANY}*)?(?:#{_ANY}*)?"
_AUTHORITY = rf"(?:{_SERVER}|{_characters('$,;:@&=+')}+)"
_ROOTED = rf"(?://{_AUTHORITY}(?:/{_PATH}*)?|///{_PATH}*|/(?:{_characters(';:@&=+$,')}{_PATH}*)?)"

URL_WITH_HOST = rf"(?:{_SCHEME}:)?//{_SERVER}(?:/{_PATH}*)?{_TAIL}"
URL_WITH_PATH = (
    rf"(?:(?:{_SCHEME}:)?{_ROOTED}|{_characters(';@&=+$,')}+(?:/{_PATH}*)?|){_TAIL}"
    rf"|(?:{_SCHEME}:)?//(?:\?{_ANY}*(?:#{_ANY}*)?|#{_ANY}*)"
)
_OPAQUE_START = _characters(r";?:@&=+$,\[\]")
URL = rf"{URL_WITH_PATH}|{_SCHEME}:{_OPAQUE_START}{_ANY}*(?:#{_ANY}*)?"
