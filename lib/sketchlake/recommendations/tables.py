"""What each table of recommendations holds."""

import pyarrow as pa

from sketchlake.warehouse.contract import RANGE_COLUMNS, Contract

RECOMMENDATIONS = Contract(
    "recommendations",
    grain="One row for each item and rank.",
    columns=[
        ("item", pa.string(), "The item"),
        ("rank", pa.int32(), "From 1, by Jaccard and then by the text of `recommended`"),
        ("recommended", pa.string(), "Another item"),
        ("jaccard", pa.float64(), "Users of both, as a share of users of either; exact"),
        ("users_both", pa.int64(), "Users of both"),
        *RANGE_COLUMNS,
    ],
    key=("item", "rank"),
)

RECOMMENDATION_CONTRACTS = [RECOMMENDATIONS]
