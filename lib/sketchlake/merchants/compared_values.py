"""Interprets the values of a `compare` field, so that two spellings of one value do not count as a difference."""

import re
import unicodedata
from decimal import Decimal

_AMOUNT = re.compile(r"[^\d折满减赠周-]{0,12}(-?\d+(?:\.\d+)?)([千万亿]|[kw](?![a-z]))?(\+)?[^\d折+]{0,8}(\+)?")
_MULTIPLES = {None: 1, "k": 1000, "千": 1000, "w": 10_000, "万": 10_000, "亿": 100_000_000}


def _plain(value: str) -> str:
    return re.sub(r"\s+|(?<=\d),(?=\d{3}(?![\d:]))", "", unicodedata.normalize("NFKC", value).casefold())


def meaning(value: str) -> str:
    """A standard form of the value. `09:00~21:00; wifi` equals `wifi,9:00-21:00`, and 20 equals 20.0."""
    text = re.sub(r"(?<![\d.:])0+(?=\d)|\.0+(?!\d)", "", re.sub(r"[~至到\u2013\u2014]", "-", _plain(value)))
    return ";".join(sorted(set(filter(None, re.split(r"[;,、|。]", text)))))


def amount(value: str) -> tuple[float, float]:
    """The lowest and the highest amount that a value can mean. For example, `700+` means 700 to 799.

    Both are NaN unless the value has exactly one number.
    """
    found = _AMOUNT.fullmatch(_plain(value))
    if not found:
        return float("nan"), float("nan")
    number = Decimal(found[1]) * _MULTIPLES[found[2]]
    step = Decimal(10) ** int(number.normalize().as_tuple().exponent) if found[3] or found[4] else 0
    return float(number), float(number + step * Decimal("0.999999"))
