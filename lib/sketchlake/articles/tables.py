"""What each table of articles holds."""

import pyarrow as pa

from sketchlake.warehouse.contract import Contract

ARTICLE_PAIRS = Contract(
    "article_pairs",
    grain="One row for each pair of near-duplicates.",
    columns=[
        ("id_a", pa.string(), "The smaller id, as text"),
        ("id_b", pa.string(), "The larger id"),
        ("jaccard", pa.float64(), "Of their shingle sets; exact"),
        ("set_1", pa.int64(), "For the next run: the key of one shingle set, on one row for each pair of sets"),
        ("set_2", pa.int64(), "The key of the other"),
    ],
    key=("id_a", "id_b"),
)

ARTICLE_GROUPS = Contract(
    "article_groups",
    grain="One row for each article that has a near-duplicate.",
    columns=[
        ("id", pa.string(), "The article"),
        ("group_id", pa.string(), "The smallest id among the articles that pairs connect it to, and itself"),
    ],
    key=("id",),
)

RELATED_ARTICLES = Contract(
    "related_articles",
    grain="One row for each article.",
    columns=[
        ("id", pa.string(), "The article"),
        ("related", pa.list_(pa.string()), "Articles outside its group, best first, and one from any other group"),
        ("scores", pa.list_(pa.float64()), "Their similarities, from 0 to 1"),
    ],
    key=("id",),
)

ARTICLE_SIGNATURES = Contract(
    "article_signatures",
    grain="One row for each article: what the next run needs of it.",
    columns=[
        ("id", pa.string(), "The article"),
        ("digest", pa.int64(), "A hash of its id and content"),
        ("key", pa.int64(), "A hash of its shingle set"),
        ("size", pa.int32(), "Its distinct shingles"),
        ("audit", pa.int64(), "Its place in the order that the audit samples in"),
        ("bands", pa.binary(), "A 32-bit key for each band of its MinHash signature"),
    ],
    key=("id",),
    distinct=("id", "digest", "key", "audit", "bands"),
)

ARTICLE_CONTRACTS = [ARTICLE_PAIRS, ARTICLE_GROUPS, RELATED_ARTICLES, ARTICLE_SIGNATURES]
