"""Translates Spark's text functions to DuckDB's SQL."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from sketchlake.sql import patterns
from sketchlake.sql.types import BOOLEAN, INTEGER, TEXT
from sketchlake.sql.values import NeedsSpark, Value, expect, quoted, refusal

_TEXTS = pa.list_(TEXT)
# Spark uses Unicode's full case mapping, and DuckDB maps one letter to one letter. They differ for these letters.
_LOWER = "CASE WHEN regexp_matches({0}, '[İΣ]') THEN full_lower({0}) ELSE lower({0}) END"
_UPPER_EXCEPTIONS = r"[ßŉǰΐΰև\x{{1E96}}-\x{{1E9A}}\x{{1F50}}-\x{{1FFC}}\x{{FB00}}-\x{{FB17}}]"
_UPPER = f"CASE WHEN regexp_matches({{0}}, '{_UPPER_EXCEPTIONS}') THEN full_upper({{0}}) ELSE upper({{0}}) END"
_START = "CASE WHEN {1} = 0 THEN 1 ELSE {1} END"


class Signature(NamedTuple):
    names: str
    arguments: tuple[pa.DataType, ...]
    result: pa.DataType
    template: str


_SIGNATURES = [
    Signature("lower lcase", (TEXT,), TEXT, _LOWER),
    Signature("upper ucase", (TEXT,), TEXT, _UPPER),
    Signature("length char_length len", (TEXT,), INTEGER, "length({0})"),
    Signature("trim", (TEXT,), TEXT, "trim({0}, ' ')"),
    Signature("ltrim", (TEXT,), TEXT, "ltrim({0}, ' ')"),
    Signature("rtrim", (TEXT,), TEXT, "rtrim({0}, ' ')"),
    Signature("substring substr", (TEXT, INTEGER), TEXT, f"substring({{0}}, {_START}, 2147483647)"),
    Signature(
        "substring substr",
        (TEXT, INTEGER, INTEGER),
        TEXT,
        f"substring({{0}}, {_START}, CASE WHEN {{2}} < 0 THEN 0 ELSE {{2}} END)",
    ),
    Signature("left", (TEXT, INTEGER), TEXT, "left({0}, CASE WHEN {1} < 0 THEN 0 ELSE {1} END)"),
    Signature("right", (TEXT, INTEGER), TEXT, "right({0}, CASE WHEN {1} < 0 THEN 0 ELSE {1} END)"),
    Signature("replace", (TEXT, TEXT), TEXT, "replace({0}, {1}, '')"),
    Signature("replace", (TEXT, TEXT, TEXT), TEXT, "replace({0}, {1}, {2})"),
    Signature("instr", (TEXT, TEXT), INTEGER, "instr({0}, {1})"),
    Signature("contains", (TEXT, TEXT), BOOLEAN, "contains({0}, {1})"),
    Signature("startswith", (TEXT, TEXT), BOOLEAN, "starts_with({0}, {1})"),
    Signature("endswith", (TEXT, TEXT), BOOLEAN, "suffix({0}, {1})"),
    Signature("md5", (TEXT,), TEXT, "md5({0})"),
    Signature("sha1 sha", (TEXT,), TEXT, "sha1({0})"),
    Signature("array_join", (_TEXTS, TEXT), TEXT, "coalesce(array_to_string({0}, {1}), left({1}, 0 * len({0})))"),
]
_BY_NAME = {(name, len(each.arguments)): each for each in _SIGNATURES for name in each.names.split()}


def text_function(name: str, arguments: list[Value]) -> Value:
    if signature := _BY_NAME.get((name, len(arguments))):
        if name in ("md5", "sha1", "sha") and arguments[0].type != TEXT:
            raise NeedsSpark
        return Value(signature.template.format(*map(expect, arguments, signature.arguments)), signature.result)
    function, counts = _WITH_CODE.get(name, (None, ()))
    if function is None or len(arguments) not in counts:
        raise NeedsSpark
    return function(expect(arguments[0], TEXT), *arguments[1:])


def _text_of(literal: Value) -> str:
    if literal.type != TEXT or not isinstance(literal.constant, str):
        raise NeedsSpark
    return literal.constant


def whole_number_of(literal: Value) -> int:
    if not isinstance(literal.constant, int):
        raise NeedsSpark
    return literal.constant


def _concat(*parts: Value) -> Value:
    return Value(f"({' || '.join(expect(part, TEXT).sql for part in parts)})", TEXT)


def _concat_ws(separator: Value, *parts: Value) -> Value:
    return Value(f"concat_ws({separator}, {', '.join(expect(part, TEXT).sql for part in parts)})", TEXT)


def _like(text: Value, pattern: Value) -> Value:
    written = _text_of(pattern)
    if not re.fullmatch(r"([^\\]|\\[%_\\])*", written):
        raise NeedsSpark
    escape = " ESCAPE '\\'" if "\\" in written else ""
    return Value(f"({text} LIKE {quoted(written)}{escape})", BOOLEAN)


def _ilike(text: Value, pattern: Value) -> Value:
    return _like(text_function("lower", [text]), Value("", TEXT, _text_of(pattern).lower()))


def _rlike(text: Value, pattern: Value) -> Value:
    found = patterns.java_pattern(_text_of(pattern), gives_text=False)
    return Value(f"regexp_matches({text}, {quoted(found.whole)})", BOOLEAN)


def _regexp_extract(text: Value, pattern: Value, group: Value | None = None) -> Value:
    found = patterns.java_pattern(_text_of(pattern), gives_text=True)
    number = whole_number_of(group) if group else 1
    if not 0 <= number <= min(found.groups, 8):
        raise NeedsSpark
    # The extra group keeps a final line break, which `$` also matches, out of the result.
    enclosed = found._replace(text=f"({found.text})").whole
    return Value(f"regexp_extract({text}, {quoted(enclosed)}, {number + 1})", TEXT)


def _regexp_replace(text: Value, pattern: Value, replacement: Value) -> Value:
    found = patterns.java_pattern(_text_of(pattern), gives_text=True)
    written = _text_of(replacement)
    is_plain = re.fullmatch(rf"([^\\$]|\$[0-{min(found.groups, 8)}](?!\d))*", written)
    if found.can_be_empty or found.groups > 8 or not is_plain or (found.has_end and "$0" in written):
        raise NeedsSpark
    sought = found.text
    written = written.replace("$", "\\")
    if found.has_end:  # `$` also consumes a final line break, so put it back.
        sought += rf"({patterns.LAST_LINE_BREAK})\z"
        written += f"\\{found.groups + 1}"
    return Value(f"regexp_replace({text}, {quoted(sought)}, {quoted(written)}, 'g')", TEXT)


def _split(text: Value, pattern: Value) -> Value:
    found = patterns.java_pattern(_text_of(pattern), gives_text=True)
    if found.can_be_empty or found.has_end or re.search(r"(?<![\[\\])\^", found.text):
        raise NeedsSpark
    return Value(f"string_split_regex({text}, {quoted(found.text)})", _TEXTS)


def _split_part(text: Value, separator: Value, number: Value) -> Value:
    if not (_text_of(separator) and whole_number_of(number)):
        raise NeedsSpark
    return Value(f"CASE WHEN {text} IS NOT NULL THEN split_part({text}, {separator}, {number}) END", TEXT)


def _substring_index(text: Value, separator: Value, count: Value) -> Value:
    number = whole_number_of(count)
    if len(_text_of(separator)) != 1 or not number:
        raise NeedsSpark
    parts = f"string_split({text}, {separator})"
    kept = f"{parts}[:{number}]" if number > 0 else f"{parts}[-least({-number}, len({parts})):]"
    return Value(f"array_to_string({kept}, {separator})", TEXT)


def _try_parse_url(url: Value, part: Value, key: Value | None = None) -> Value:
    """One pattern validates the whole URL. A second, much shorter pattern then extracts the part."""
    query = f"CASE WHEN regexp_matches({url}, '^[^#]*[?]') THEN regexp_extract({url}, '[?]([^#]*)', 1) END"
    parts = {
        "HOST": (patterns.URL_WITH_HOST, rf"regexp_extract({url}, '^[^/]*//(?:[^/?#@]*@)?(\[[^\]]*\]|[^/?#:]*)', 1)"),
        "PATH": (patterns.URL_WITH_PATH, f"regexp_extract({url}, '^(?:[^:/?#]*:)?(?://[^/?#]*)?([^?#]*)', 1)"),
        "QUERY": (patterns.URL_WITH_PATH, query),
        "REF": (patterns.URL, f"CASE WHEN contains({url}, '#') THEN split_part({url}, '#', 2) END"),
        "PROTOCOL": (patterns.URL, f"nullif(regexp_extract({url}, '^([^:/?#]*):', 1), '')"),
    }
    if _text_of(part) not in parts:
        raise NeedsSpark
    valid, taken = parts[_text_of(part)]
    if key:
        if _text_of(part) != "QUERY" or not re.fullmatch(r"[\w-]+", _text_of(key), re.ASCII):
            raise NeedsSpark
        pair = f"'(?:&|^){_text_of(key)}=([^&]*)'"
        taken = f"CASE WHEN regexp_matches({query}, {pair}) THEN regexp_extract({query}, {pair}, 1) END"
    return Value(f"CASE WHEN regexp_full_match({url}, {quoted(valid)}) THEN {taken} END", TEXT)


def _parse_url(url: Value, *arguments: Value) -> Value:
    is_bad = f"NOT regexp_full_match({url}, {quoted(patterns.URL)})"
    stop = refusal(url, "is not a valid URL. Use try_parse_url, which gives null for it.")
    return Value(f"CASE WHEN {is_bad} THEN {stop} ELSE {_try_parse_url(url, *arguments)} END", TEXT)


_WITH_CODE: dict[str, tuple[Callable[..., Value], range | tuple[int, ...]]] = {
    "concat": (_concat, range(1, 1000)),
    "dpipe": (_concat, (2,)),
    "concat_ws": (_concat_ws, range(2, 1000)),
    "like": (_like, (2,)),
    "ilike": (_ilike, (2,)),
    "regexp_like": (_rlike, (2,)),
    "regexp_extract": (_regexp_extract, (2, 3)),
    "regexp_replace": (_regexp_replace, (3,)),
    "split": (_split, (2,)),
    "split_part": (_split_part, (3,)),
    "substring_index": (_substring_index, (3,)),
    "try_parse_url": (_try_parse_url, (2, 3)),
    "parse_url": (_parse_url, (2, 3)),
}
