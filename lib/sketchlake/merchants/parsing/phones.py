"""Finds the numbers in a phone field.

A call to the library `phonenumbers` takes 30 microseconds. So the library is called only once for all numbers that have
the same length and the same first digits.
"""

import functools
import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import phonenumbers
import pyarrow as pa
from phonenumbers import PhoneNumberType

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, group
from sketchlake.merchants.parsing import plain_phones
from sketchlake.merchants.parsing.plain_phones import MOST_DIGITS, MOST_NUMBERS

LANDLINE, MOBILE, HOTLINE = range(3)
KIND_NAMES = ("landline", "mobile", "hotline")
# A *line* is a phone number packed into one integer: its kind, its area code (0 if unknown) and its local number.
AREA_SHIFT = 44
KIND_SHIFT = 60
LOCAL_MASK = (1 << AREA_SHIFT) - 1
AREA_MASK = (1 << KIND_SHIFT - AREA_SHIFT) - 1

_LEAST_DIGITS = 5
_LONGEST_EXTENSION = 6
_POWERS = 10 ** np.arange(MOST_DIGITS + 1)
_GROUPS = re.compile(r"([^\d+]*)(\+?)[ (]*(\d+)", re.ASCII)
_JOINS, _EXTENDS = re.compile(r"[-\s().\u2010-\u2015]*"), re.compile(r"\W*(-|转|轉|分机|#|x|ext\.?)\W*", re.IGNORECASE)
_DUMMY = re.compile(r"^(\d{0,3}(0{7,}|1{7,})|0?12345678?9?0?|\d{3}12345678|0+)$")
_HOTLINES = (PhoneNumberType.TOLL_FREE, PhoneNumberType.SHARED_COST, PhoneNumberType.UAN, PhoneNumberType.PREMIUM_RATE)


class _Shape(NamedTuple):
    country: int
    length: int  # the number of digits without the country code
    area_length: int
    kind: int


@functools.lru_cache(1 << 17)
def _shape(head: str, length: int, country: str) -> _Shape | None:
    """The shape of the numbers with these first digits and this length, or None if they are invalid.

    The last 7 digits of a number do not affect its shape.
    """
    try:
        number = phonenumbers.parse((head + "2345678")[:length], country)
    except phonenumbers.NumberParseException:
        return None
    kind = phonenumbers.number_type(number)
    if kind == PhoneNumberType.UNKNOWN:
        return None
    is_mobile = kind == PhoneNumberType.MOBILE
    national = phonenumbers.national_significant_number(number)
    area_length = 0 if is_mobile else phonenumbers.length_of_geographical_area_code(number)
    kind = MOBILE if is_mobile else HOTLINE if kind in _HOTLINES else LANDLINE
    return _Shape(number.country_code or 0, len(national), area_length, kind)


def _shape_of(digits: str, country: str) -> _Shape | None:
    length = len(digits)
    return _shape(digits[: max(3, length - 7)], length, country) if 7 <= length <= MOST_DIGITS else None


def _split(field: str, country: str) -> Iterator[tuple[str, _Shape | None, str]]:
    """Yields the digits, shape and extension of each number. Groups of digits are joined until they are valid."""
    digits = ""
    shape = None
    extension = ""
    for gap, plus, run in _GROUPS.findall(field):
        is_whole = bool(shape) or len(digits) >= 7
        is_joined = bool(_JOINS.fullmatch(gap))
        # In some countries numbers have different lengths, so more digits can follow a number that is already valid.
        goes_on = is_joined and not (plus or extension) and len(digits) < 9 and _shape_of(digits + run, country)
        may_extend = is_whole and not (goes_on or extension) and len(run) <= _LONGEST_EXTENSION
        if may_extend and _EXTENDS.fullmatch(gap) and (shape or not _shape_of(digits + run, country)):
            extension = run
            continue
        is_next = shape or plus or extension or (is_whole and len(run) >= 7)
        if digits and not goes_on and (is_next or (len(digits) >= _LEAST_DIGITS and not is_joined)):
            yield digits, shape, extension
            digits = extension = ""
        digits += plus + run
        shape = _shape_of(digits, country)
    yield digits, shape, extension


def _line(kind: Any, area: Any, local: Any) -> Any:
    return kind << KIND_SHIFT | (area & AREA_MASK) << AREA_SHIFT | local & LOCAL_MASK


def phone_numbers(field: str, country: str) -> dict[int, str]:
    """Maps each line of the field to its text. The text is in E.164 form, or only the digits of a partial number."""
    found = list(_split(unicodedata.normalize("NFKC", field[:200]), country))
    lines: dict[int, str] = {}
    for digits, shape, extension in found[:MOST_NUMBERS]:
        if not _LEAST_DIGITS <= len(digits) <= MOST_DIGITS or _DUMMY.fullmatch(digits):
            continue
        area = 0
        kind = HOTLINE if len(digits) == _LEAST_DIGITS else LANDLINE
        local = int(digits)
        text = digits
        if shape:
            national = digits[-shape.length :]
            kind = shape.kind
            area = int(national[: shape.area_length] or 0)
            local = int(national[shape.area_length :])
            text = f"+{shape.country}{national}"
        # A platform's hotline has an extension for each shop, so such a number identifies the shop.
        if extension and kind == HOTLINE:
            kind = LANDLINE
            local = local + (zlib.crc32(extension.encode()) << 12)
        lines.setdefault(_line(kind, area, local), f"{text} x{extension}" if extension else text)
    return lines


def parse_phones(fields: pa.Array, country: str, with_texts: bool = True) -> dict[str, pa.Array]:
    """The columns `lines` and `phones`: what `phone_numbers` gives for each field.

    Most fields hold only digits, with at most one dash in each number. Compiled code parses those fields.
    """
    plain = plain_phones.find_numbers(fields)
    kinds, firsts = dense_ids(plain.values // _POWERS[np.minimum(7, plain.lengths - 3)] * 32 + plain.lengths)
    examples = zip(plain.values[firsts].tolist(), plain.lengths[firsts].tolist(), strict=True)
    shapes = [
        _shape_of(str(value).zfill(length), country) or _Shape(0, length, 0, LANDLINE) for value, length in examples
    ]
    codes, lengths, area_lengths, line_kinds = np.array(shapes, np.int64).reshape(-1, 4).T.take(kinds, axis=1)
    areas, local_numbers = np.divmod(plain.values % _POWERS[lengths], _POWERS[lengths - area_lengths])
    lines = _line(line_kinds, areas, local_numbers)

    is_other = plain.is_other_field
    is_other[plain.rows[plain.has_dash & (codes == 0)]] = True  # It may be a number and its extension.
    is_other[plain_phones.rows_with_repeats(plain.rows, lines)] = True
    is_plain = ~is_other[plain.rows]
    other_rows, other_lines, other_texts = _parse_each(fields, np.flatnonzero(is_other), country)
    order, offsets = group(np.append(plain.rows[is_plain], other_rows), len(fields))
    items = {"lines": pa.array(np.append(lines[is_plain], other_lines))}
    if with_texts:
        texts = plain_phones.texts(codes[is_plain], plain.values[is_plain], lengths[is_plain])
        items["phones"] = pa.concat_arrays([texts, other_texts])
    offsets = offsets.astype(np.int32)
    return {name: pa.ListArray.from_arrays(offsets, values.take(order)) for name, values in items.items()}


def _parse_each(fields: pa.Array, rows: Array, country: str) -> tuple[Array, Array, pa.Array]:
    """Parses these rows in Python. Returns the row, the line and the text of each number."""
    given = fields.take(rows).to_pylist()
    parsed = {field: phone_numbers(field, country) for field in set(given)}
    found = [parsed[field] for field in given]
    lines = np.array([line for each in found for line in each], np.int64)
    texts = pa.array([text for each in found for text in each.values()], pa.string())
    return np.repeat(rows, np.fromiter(map(len, found), np.int64, len(found))), lines, texts
