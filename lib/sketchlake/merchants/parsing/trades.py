"""What kind of place a record is, by the words of its name and of its category."""

from typing import NamedTuple

import numpy as np
from numba import uint8, uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled


class Trade(NamedTuple):
    family: str  # one place may be listed under any trade of its family
    size: int = 0  # 1 if it has parts named after it, and from 2 if other businesses stand in it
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
    "company": Trade("company"),  # of a name that gives no other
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
HOLDS_OTHERS = 2  # the least such size

_FAMILIES = list(dict.fromkeys(trade.family for trade in TRADES.values()))
# By a trade's number. The first trade is in no family.
FAMILY_BITS = np.array([1 << _FAMILIES.index(trade.family) >> 1 for trade in TRADES.values()], np.int32)
SIZES = np.array([trade.size for trade in TRADES.values()], np.int8)
HAS_CHAINS = np.array([trade.has_chains for trade in TRADES.values()])
# They serve a place, and often bear its very name.
AMENITIES = int(sum(FAMILY_BITS[TRADE_NUMBERS[name]] for name in ("stop", "parking", "toilet")))


class Summary(NamedTuple):
    """Of each text."""

    last: Array  # the number of its last trade, which in a name says what the place is
    families: Array
    size: Array  # of its largest trade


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
