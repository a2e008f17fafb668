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
        ("is_kept", pa.bool_(), "Whether it survives when duplicates are dropped; null in rows from format 1"),
        ("kept_id", pa.string(), "The kept article that it is a near-duplicate of, or itself; null in those too"),
    ],
    key=("id",),
    added_in_format={2: ("is_kept", "kept_id")},
)

ARTICLE_EXCERPTS = Contract(
    "article_excerpts",
    grain="One row for each article and each longer article, outside its group, that it stands within.",
    columns=[
        ("id", pa.string(), "The excerpt"),
        ("within_id", pa.string(), "The longer article"),
        ("containment", pa.float64(), "The share of the excerpt's shingles that the longer article has; exact"),
    ],
    key=("id", "within_id"),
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
        ("whole_key", pa.int64(), "What `key` would be if its furniture were not left out"),
        ("anchors", pa.binary(), "The 64-bit hashes of its anchors, in the order of its text"),
        ("text_bytes", pa.int32(), "The length of its text, without markup"),
        ("preference", pa.string(), "Its value of the `prefer` column, as text"),
    ],
    key=("id",),
    distinct=("id", "digest", "key", "audit", "bands", "whole_key", "anchors"),
    added_in_format={2: ("whole_key", "anchors", "text_bytes", "preference")},
    is_compressed=False,  # hashes do not compress
)

ARTICLE_TEXTS = Contract(
    "article_texts",
    grain="One row for each input row that has an id. An article's row is one with its `digest`.",
    columns=[
        ("id", pa.string(), "The article"),
        ("digest", pa.int64(), "As in `article_signatures`"),
        ("text", pa.string(), "Its columns without markup, with a line break between them; or its tokens"),
        ("embedding", pa.binary(), "Its embedding as 32-bit floats, of length 1; empty if it has none"),
    ],
    row_group_bytes=1 << 20,
    file_bytes=128 << 20,
    distinct=("id", "digest", "text", "embedding"),
    prose=("text",),
    is_compressed=False,  # a run reads it several times, and compressing would slow the job
)

ARTICLE_VECTORS = Contract(
    "article_vectors",
    grain="One row for each distinct text: what it is matched on for related lists.",
    columns=[
        ("id", pa.string(), "The first article with the text"),
        ("digest", pa.int64(), "As in `article_signatures`"),
        ("group", pa.int64(), "A hash of its `group_id`, or of its own id"),
        ("terms", pa.binary(), "The 64-bit hashes of its terms"),
        ("weights", pa.binary(), "Their 16-bit weights"),
        ("neighbours", pa.binary(), "Its `group`, and then those of its nearest articles"),
        ("neighbour_weights", pa.binary(), "Their 16-bit weights"),
    ],
    key=("id",),
    distinct=("id", "digest", "group", "terms", "weights", "neighbours", "neighbour_weights"),
)

ARTICLE_TERMS = Contract(
    "article_terms",
    grain="One row for each term that two or more distinct texts have.",
    columns=[
        ("term", pa.int64(), "Its hash"),
        ("articles", pa.int64(), "The texts that have had it since all the related lists were last made"),
    ],
    key=("term",),
    distinct=("term",),
)

ARTICLE_FURNITURE = Contract(
    "article_furniture",
    grain="One row for each hash that is left out when texts are compared.",
    columns=[
        ("kind", pa.string(), "`phrase` for eight tokens of furniture, or `shingle` for one that is over `max_share`"),
        ("hash", pa.int64(), "Of the phrase or the shingle"),
    ],
    key=("kind", "hash"),
    distinct=("hash",),
)

ARTICLE_CONTRACTS = [
    ARTICLE_PAIRS,
    ARTICLE_GROUPS,
    ARTICLE_EXCERPTS,
    RELATED_ARTICLES,
    ARTICLE_VECTORS,
    ARTICLE_TERMS,
    ARTICLE_TEXTS,
    ARTICLE_FURNITURE,
    ARTICLE_SIGNATURES,
]
