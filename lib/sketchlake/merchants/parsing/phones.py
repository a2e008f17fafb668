"""The numbers in a phone field. `phonenumbers` is asked once for each kind, as a call takes 30 microseconds."""

import functools
import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import phonenumbers
import pyarrow as pa
import pyarrow.compute as pc
from phonenumbers import PhoneNumberType

from sketchlake.arrays.buffers import Array, as_mask, offsets_of

LANDLINE, MOBILE, HOTLINE = range(3)
KIND_NAMES = ("landline", "mobile", "hotline")
# A line is one integer: its kind, its area code (0 if unknown) and the number within that area.
AREA_SHIFT, KIND_SHIFT = 44, 60
LOCAL_MASK, AREA_MASK = (1 << AREA_SHIFT) - 1, (1 << KIND_SHIFT - AREA_SHIFT) - 1

_MOST_NUMBERS, _LEAST_DIGITS, _MOST_DIGITS, _LONGEST_EXTENSION = 8, 5, 17, 6
_GROUPS = re.compile(r"([^\d+]*)(\+?)[ (]*(\d+)", re.ASCII)
_JOINS, _EXTENDS = re.compile(r"[-\s().\u2010-\u2015]*"), re.compile(r"\W*(-|转|轉|分机|#|x|ext\.?)\W*", re.IGNORECASE)
_DUMMY = re.compile(r"^(\d{0,3}(0{7,}|1{7,})|0?12345678?9?0?|\d{3}12345678|0+)$")
_HOTLINES = (PhoneNumberType.TOLL_FREE, PhoneNumberType.SHARED_COST, PhoneNumberType.UAN, PhoneNumberType.PREMIUM_RATE)


class _Shape(NamedTuple):
    country: int
    length: int  # of the national number
    area_length: int
    kind: int


@functools.lru_cache(1 << 17)
def _shape(head: str, length: int, country: str) -> _Shape | None:
    """Of the valid numbers that begin so. Their last seven digits decide nothing."""
    try:
        number = phonenumbers.parse((head + "2345678")[:length], country)
    except phonenumbers.NumberParseException:
        return None
    kind = phonenumbers.number_type(number)
    if kind == PhoneNumberType.UNKNOWN:
        return None
    is_mobile, national = kind == PhoneNumberType.MOBILE, phonenumbers.national_significant_number(number)
    area_length = 0 if is_mobile else phonenumbers.length_of_geographical_area_code(number)
    kind = MOBILE if is_mobile else HOTLINE if kind in _HOTLINES else LANDLINE
    return _Shape(number.country_code or 0, len(national), area_length, kind)


def _shape_of(digits: str, country: str) -> _Shape | None:
    length = len(digits)
    return _shape(digits[: max(3, length - 7)], length, country) if 7 <= length <= _MOST_DIGITS else None


def _split(field: str, country: str) -> Iterator[tuple[str, _Shape | None, str]]:
    """Each number's digits, shape and extension. Groups of digits join until they make a valid number."""
    digits, shape, extension = "", None, ""
    for gap, plus, group in _GROUPS.findall(field):
        is_whole, is_joined = bool(shape) or len(digits) >= 7, bool(_JOINS.fullmatch(gap))
        # Some countries' numbers have many lengths, so a valid one may yet go on.
        goes_on = is_joined and not (plus or extension) and len(digits) < 9 and _shape_of(digits + group, country)
        may_extend = is_whole and not (goes_on or extension) and len(group) <= _LONGEST_EXTENSION
        if may_extend and _EXTENDS.fullmatch(gap) and (shape or not _shape_of(digits + group, country)):
            extension = group
            continue
        is_next = shape or plus or extension or (is_whole and len(group) >= 7)
        if digits and not goes_on and (is_next or (len(digits) >= _LEAST_DIGITS and not is_joined)):
            yield digits, shape, extension
            digits = extension = ""
        digits += plus + group
        shape = _shape_of(digits, country)
    yield digits, shape, extension


def phone_numbers(field: str, country: str) -> dict[int, str]:
    """Each line, with its text: as E.164 if the number is whole, and else as its digits."""
    found = list(_split(unicodedata.normalize("NFKC", field[:200]), country))
    lines: dict[int, str] = {}
    for digits, shape, extension in found[:_MOST_NUMBERS]:
        if not _LEAST_DIGITS <= len(digits) <= _MOST_DIGITS or _DUMMY.fullmatch(digits):
            continue
        area, kind, local, text = 0, HOTLINE if len(digits) == _LEAST_DIGITS else LANDLINE, int(digits), digits
        if shape:
            national, kind = digits[-shape.length :], shape.kind
            area, local = int(national[: shape.area_length] or 0), int(national[shape.area_length :])
            text = f"+{shape.country}{national}"
        if extension and kind == HOTLINE:  # a platform gives each shop its own extension
            kind, local = LANDLINE, local + (zlib.crc32(extension.encode()) << 12)
        line = kind << KIND_SHIFT | (area & AREA_MASK) << AREA_SHIFT | local & LOCAL_MASK
        lines.setdefault(line, f"{text} x{extension}" if extension else text)
    return lines


def _single_numbers(fields: pa.Array, country: str) -> tuple[Array, Array, pa.Array]:
    """Most fields are one number in digits, which needs no loop over them: their places, lines and texts."""
    digits = pc.replace_substring(fields, "-", "", max_replacements=1)
    is_plain = as_mask(pc.match_substring_regex(digits, rf"^[0-9]{{7,{_MOST_DIGITS}}}$"))
    places = np.flatnonzero(is_plain & ~as_mask(pc.match_substring_regex(digits, _DUMMY.pattern)))
    digits = digits.take(places)
    values, lengths = digits.cast(pa.int64()).to_numpy(), pc.utf8_length(digits).to_numpy().astype(np.int64)
    heads = values // 10 ** np.minimum(7, lengths - 3) * 32 + lengths
    _, firsts, kinds = np.unique(heads, return_index=True, return_inverse=True)
    unknown = _Shape(0, 0, 0, LANDLINE)
    shapes = [_shape_of(text, country) or unknown for text in digits.take(firsts).to_pylist()]
    codes, length, area_length, kind = np.array(shapes, np.int64).reshape(-1, 4)[kinds].T
    # Digits round a dash that make no valid number may be a number and its extension.
    is_single = (codes > 0) | as_mask(pc.equal(digits, fields.take(places)))
    length = np.where(codes > 0, length, lengths)
    area, local = np.divmod(values % 10**length, 10 ** (length - area_length))
    texts = digits
    for code, size in set(zip(codes[firsts].tolist(), length[firsts].tolist(), strict=True)):
        if code:
            whole = pc.utf8_replace_slice(pc.utf8_slice_codeunits(digits, -size), 0, 0, f"+{code}")
            texts = pc.if_else((codes == code) & (length == size), whole, texts)
    lines = kind << KIND_SHIFT | (area & AREA_MASK) << AREA_SHIFT | local & LOCAL_MASK
    return places[is_single], lines[is_single], texts.filter(is_single)


def parse_phones(fields: pa.Array, country: str) -> dict[str, pa.Array]:
    """The columns `lines` and `phones`."""
    distinct = fields.fill_null("").dictionary_encode()
    singles, single_lines, single_texts = _single_numbers(distinct.dictionary, country)
    others = np.delete(np.arange(len(distinct.dictionary)), singles)
    found = [phone_numbers(field, country) for field in distinct.dictionary.take(others).to_pylist()]
    sizes = np.append(np.ones(len(singles), np.int64), np.fromiter(map(len, found), np.int64, len(found)))
    items = {
        "lines": pa.array(np.append(single_lines, np.array([line for each in found for line in each], np.int64))),
        "phones": pa.concat_arrays(
            [single_texts, pa.array([text for each in found for text in each.values()], pa.string())]
        ),
    }
    offsets, rows = (
        offsets_of(sizes).astype(np.int32),
        np.argsort(np.append(singles, others))[distinct.indices.to_numpy()],
    )
    return {name: pa.ListArray.from_arrays(offsets, values).take(rows) for name, values in items.items()}
