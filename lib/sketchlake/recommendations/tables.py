"""What each table of recommendations holds."""

import pyarrow as pa

from sketchlake.warehouse.contract import RANGE_COLUMNS, Contract

_SCORE = "score", pa.float64(), "About the chance that `recommended` comes next, or else `jaccard`; null in format 1"
_PAIR_COLUMNS = [
    ("item", pa.string(), "The item"),
    ("rank", pa.int32(), "From 1, by `score`"),
    ("recommended", pa.string(), "Another item"),
    ("jaccard", pa.float64(), "Users of both, as a share of users of either; exact"),
    ("users_both", pa.int64(), "Users of both; it can be 0 where popularity has filled the place"),
]
LIST_COLUMNS = [*_PAIR_COLUMNS, _SCORE]

RECOMMENDATIONS = Contract(
    "recommendations",
    grain="One row for each item and rank.",
    columns=[*_PAIR_COLUMNS, *RANGE_COLUMNS, _SCORE],
    key=("item", "rank"),
    added_in_format={2: ("score",)},
)

RECOMMENDATION_RESERVES = Contract(
    "recommendation_reserves",
    grain="One row for each item and each rank after those in `recommendations`, up to 50.",
    columns=[
        ("item", pa.string(), "The item"),
        ("rank", pa.int32(), "From `top` + 1"),
        ("recommended", pa.string(), "Another item"),
        ("score", pa.float64(), "As in `recommendations`"),
    ],
    key=("item", "rank"),
)

POPULAR_ITEMS = Contract(
    "popular_items",
    grain="One row for each of the 1,001 items that were most popular lately.",
    columns=[
        ("rank", pa.int32(), "From 1, by `score`"),
        ("item", pa.string(), "The item"),
        ("score", pa.float64(), "Its share of all items' users, where recent users count for more"),
        *RANGE_COLUMNS,
    ],
    key=("rank",),
)

RECOMMENDATION_CONTRACTS = [RECOMMENDATIONS, RECOMMENDATION_RESERVES, POPULAR_ITEMS]
