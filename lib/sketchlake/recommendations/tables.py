"""What each table of recommendations holds."""

import pyarrow as pa

from sketchlake.warehouse.contract import RANGE_COLUMNS, Contract

_SCORE = (
    "score",
    pa.float64(),
    "The estimated chance that a user goes to `recommended` next. With the method `jaccard`, that similarity",
)
_PAIR_COLUMNS = [
    ("item", pa.string(), "The item that the list is for"),
    ("rank", pa.int32(), "The position in the list, from 1. The highest `score` comes first"),
    ("recommended", pa.string(), "The recommended item"),
    ("jaccard", pa.float64(), "The users of both items, divided by the users of either item. It is exact"),
    ("users_both", pa.int64(), "How many users have both items. It can be 0 if a popular item fills the list"),
]
LIST_COLUMNS = [*_PAIR_COLUMNS, _SCORE]

RECOMMENDATIONS = Contract(
    "recommendations",
    grain="One row for each item and each position in its list.",
    columns=[*_PAIR_COLUMNS, *RANGE_COLUMNS, _SCORE],
    key=("item", "rank"),
    added_in_format={2: ("score",)},
)

RECOMMENDATION_RESERVES = Contract(
    "recommendation_reserves",
    grain="One row for each item and each further position in its list, after `recommendations` and up to rank 50.",
    columns=[
        ("item", pa.string(), "The item that the list is for"),
        ("rank", pa.int32(), "The position in the list, from `top` + 1"),
        ("recommended", pa.string(), "The recommended item"),
        ("score", pa.float64(), "The score, as in `recommendations`"),
    ],
    key=("item", "rank"),
)

POPULAR_ITEMS = Contract(
    "popular_items",
    grain="One row for each of the 1,001 items that were most popular recently.",
    columns=[
        ("rank", pa.int32(), "The position, from 1. The highest `score` comes first"),
        ("item", pa.string(), "The item"),
        ("score", pa.float64(), "The item's share of the users of all items. Recent users count more"),
        *RANGE_COLUMNS,
    ],
    key=("rank",),
)

RECOMMENDATION_CONTRACTS = [RECOMMENDATIONS, RECOMMENDATION_RESERVES, POPULAR_ITEMS]
