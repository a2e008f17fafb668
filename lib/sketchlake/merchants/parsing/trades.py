"""The trade of a record, which is its kind of business. It comes from the words of the name and the category."""

from typing import NamedTuple

import numpy as np
from numba import uint8, uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled


class Trade(NamedTuple):
    family: str  # Sources may list one place under different trades of one family.
    size: int = 0  # 1 if such a place has parts that are named after it, and 2 or more if it contains other businesses
    has_chains: bool = True


TRADES = {
    "any": Trade(""),
    "food": Trade("food"),
    "grocery": Trade("shop"),
    "shop": Trade("shop"),
    "pharmacy": Trade("pharmacy"),
    "clinic": Trade("health"),
    "hospital": Trade("health", 3, has_chains=False),
    "beauty": Trade("beauty"),
    "bank": Trade("bank"),
    "atm": Trade("atm", has_chains=False),
    "post": Trade("post"),
    "fuel": Trade("fuel"),
    "car": Trade("car"),
    "service": Trade("service"),
    "company": Trade("company"),  # for a company whose name has no other trade
    "government": Trade("government", 1, has_chains=False),
    "worship": Trade("worship", 1, has_chains=False),
    "sport": Trade("leisure"),
    "venue": Trade("leisure", 1),
    "park": Trade("leisure", 1, has_chains=False),
    "school": Trade("education", 1, has_chains=False),
    "campus": Trade("education", 3, has_chains=False),
    "inn": Trade("lodging", 1),
    "hotel": Trade("lodging", 2),
    "housing": Trade("building", 2, has_chains=False),
    "building": Trade("building", 3, has_chains=False),
    "mall": Trade("building", 3, has_chains=False),
    "station": Trade("transport", 1, has_chains=False),
    "stop": Trade("stop", has_chains=False),
    "parking": Trade("parking", has_chains=False),
    "toilet": Trade("toilet", has_chains=False),
}
TRADE_NUMBERS = {name: number for number, name in enumerate(TRADES)}
HOLDS_OTHERS = 2  # the smallest size of a place that contains other businesses

_FAMILIES = list(dict.fromkeys(trade.family for trade in TRADES.values()))
# These arrays are indexed by the trade's number. The first trade has no family bit.
FAMILY_BITS = np.array([1 << _FAMILIES.index(trade.family) >> 1 for trade in TRADES.values()], np.int32)
SIZES = np.array([trade.size for trade in TRADES.values()], np.int8)
HAS_CHAINS = np.array([trade.has_chains for trade in TRADES.values()])
# Amenities belong to another place, and often have exactly the same name as that place.
AMENITIES = int(sum(FAMILY_BITS[TRADE_NUMBERS[name]] for name in ("stop", "parking", "toilet")))


class Summary(NamedTuple):
    """The trades of each text."""

    last: Array  # the number of the last trade; in a name, this trade says what the place is
    families: Array
    size: Array  # the size of the largest trade


@compiled
def summary(offsets: Array, trades: Array) -> Summary:
    """`trades` has a trade's number, or 0, for each symbol of the texts."""
    count = len(offsets) - 1
    found = Summary(np.zeros(count, np.int8), np.zeros(count, np.int32), np.zeros(count, np.int8))
    for row in range(count):
        last = families = size = 0
        for place in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            trade = uint8(trades[place])
            last = trade if trade else last
            families |= FAMILY_BITS[trade]
            size = max(size, SIZES[trade])
        found.last[row] = last
        found.families[row] = families
        found.size[row] = size
    return found
