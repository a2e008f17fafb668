"""Takes the HTML off a text, and leaves a plain text as it is.

A parser would also remove `<ann@example.org>` and `a<b and c>d`. So a text is parsed only if it has a real HTML tag.
"""

import html.entities
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, unpack
from sketchlake.arrays.processor import kernel

_BLOCKS = (
    "address|article|aside|blockquote|body|br|button|caption|center|dd|details|div|dl|dt|figcaption|figure|footer|form|"
    "h[1-6]|header|hr|html|img|label|li|main|nav|ol|option|p|pre|section|summary|table|td|th|title|tr|ul"
)
_INLINE = "a|abbr|b|big|cite|code|em|font|i|iframe|mark|ruby|s|script|small|span|strong|style|sub|sup|time|tt|u"
# An end tag, a tag that needs none, or a start tag with an attribute.
_TAG = rf"<(?i:/(?:{_BLOCKS}|{_INLINE})\s*>|(?:br|hr|p|li)\s*/?>|(?:{_BLOCKS}|{_INLINE})\s+[\w-]+=[^<>]*>)"
_BLOCK_TAG = rf"<(?i:/?(?:{_BLOCKS})[\s/>])"
_INVISIBLE = ["head", "script", "style", "noscript", "template", "iframe", "rt", "rp"]
# Without its semicolon, `&copy` may be part of a URL. Scrapers often leave a bare `&nbsp`.
_ENTITY = r"&(?:#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[a-zA-Z][a-zA-Z0-9]{1,31};|nbsp)"
_TAG_START, _ENTITY_START = b"<&"


def without_markup(texts: pa.Array) -> pa.Array:
    """The texts must have no nulls."""
    may_have_markup = np.zeros(len(texts), bool)
    _find_markup_signs(*unpack(texts), may_have_markup)
    if not may_have_markup.any():
        return texts
    if may_have_markup.mean() > 0.25:  # To copy so many texts would cost more than to search the others too.
        return _cleaned(texts)
    suspects = texts.filter(may_have_markup)
    cleaned = _cleaned(suspects)
    return texts if cleaned is suspects else pc.replace_with_mask(texts, may_have_markup, cleaned)


@kernel
def _find_markup_signs(offsets: Array, data: Array, has_sign: Array) -> None:
    """Most texts have no `<` and no `&`. This loop tells that several times as fast as a regular expression."""
    for row in range(len(has_sign)):
        found = False
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            found |= (data[at] == _TAG_START) | (data[at] == _ENTITY_START)
        has_sign[row] = found


def _cleaned(texts: pa.Array) -> pa.Array:
    has_tags = pc.match_substring_regex(texts, _TAG)
    has_entities = pc.and_not(pc.match_substring_regex(texts, _ENTITY), has_tags)
    if has_tags.true_count:
        # A block ends a word, and an inline tag such as <b> does not.
        pages = pc.replace_substring_regex(texts.filter(has_tags), _BLOCK_TAG, "\n\\0")
        texts = pc.replace_with_mask(texts, has_tags, pa.array(map(_visible_text, _strings(pages)), texts.type))
    if has_entities.true_count:
        decoded = (re.sub(_ENTITY, _character, text) for text in _strings(texts.filter(has_entities)))
        texts = pc.replace_with_mask(texts, has_entities, pa.array(decoded, texts.type))
    return texts


def _strings(texts: pa.Array) -> list[str]:
    """Parquet does not check that its strings are UTF-8."""
    return [text.decode(errors="replace") for text in texts.cast(pa.large_binary()).to_pylist()]


def _visible_text(page: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    tree = LexborHTMLParser(page)
    tree.strip_tags(_INVISIBLE)
    lines = (tree.body.text() if tree.body else "").splitlines()
    return "\n".join(filter(None, map(str.strip, lines)))


def _character(entity: re.Match[str]) -> str:
    is_known = entity[0][1] == "#" or entity[0][1:] in html.entities.html5
    return html.unescape(entity[0]) if is_known else entity[0]
