"""What each table of articles holds."""

import pyarrow as pa

from sketchlake.warehouse.contract import Contract

ARTICLE_PAIRS = Contract(
    "article_pairs",
    grain="One row for each pair of near-duplicates.",
    columns=[
        ("id_a", pa.string(), "The id of one article: the id that sorts first as text"),
        ("id_b", pa.string(), "The id of the other article"),
        ("jaccard", pa.float64(), "The exact Jaccard similarity of their shingle sets"),
        ("set_1", pa.int64(), "For the next run: the hash of one shingle set. Each pair of sets has it on one row"),
        ("set_2", pa.int64(), "The hash of the other shingle set"),
    ],
    key=("id_a", "id_b"),
)

ARTICLE_GROUPS = Contract(
    "article_groups",
    grain="One row for each article that has a near-duplicate.",
    columns=[
        ("id", pa.string(), "The article's id"),
        ("group_id", pa.string(), "The smallest id in the article's group"),
        ("is_kept", pa.bool_(), "Whether `dedupe` keeps the article. Null in rows that format 1 wrote"),
        ("kept_id", pa.string(), "The kept article that replaces this one, or its own id. Null if `is_kept` is null"),
    ],
    key=("id",),
    added_in_format={2: ("is_kept", "kept_id")},
)

ARTICLE_EXCERPTS = Contract(
    "article_excerpts",
    grain="One row for each excerpt and each longer article that contains it. The two are in different groups.",
    columns=[
        ("id", pa.string(), "The id of the excerpt"),
        ("within_id", pa.string(), "The id of the longer article"),
        ("containment", pa.float64(), "The exact share of the excerpt's shingles that the longer article has too"),
    ],
    key=("id", "within_id"),
)

RELATED_ARTICLES = Contract(
    "related_articles",
    grain="One row for each article.",
    columns=[
        ("id", pa.string(), "The article's id"),
        (
            "related",
            pa.list_(pa.string()),
            "The ids of related articles, best first: at most one from each other group",
        ),
        ("scores", pa.list_(pa.float64()), "The similarity of each related article, from 0 to 1"),
    ],
    key=("id",),
)

ARTICLE_SIGNATURES = Contract(
    "article_signatures",
    grain="One row for each article, with what the next run needs to know about it.",
    columns=[
        ("id", pa.string(), "The article's id"),
        ("digest", pa.int64(), "A hash of its id and content"),
        ("key", pa.int64(), "A hash of its shingle set"),
        ("size", pa.int32(), "The number of its distinct shingles"),
        ("audit", pa.int64(), "A hash that decides whether the article is in the sample of the recall audit"),
        ("bands", pa.binary(), "A 32-bit key for each band of its MinHash signature"),
        ("whole_key", pa.int64(), "A hash of its shingle set before the furniture is removed"),
        ("anchors", pa.binary(), "The 64-bit hashes of its anchors, in the order of its text"),
        ("text_bytes", pa.int32(), "The length of its text in bytes, without markup"),
        ("preference", pa.string(), "Its value of the `prefer` column, as text"),
    ],
    key=("id",),
    distinct=("id", "digest", "key", "audit", "bands", "whole_key", "anchors"),
    added_in_format={2: ("whole_key", "anchors", "text_bytes", "preference")},
    is_compressed=False,  # hashes do not compress
)

ARTICLE_TEXTS = Contract(
    "article_texts",
    grain="One row for each input row that has an id. To find an article's current text, join on `digest`.",
    columns=[
        ("id", pa.string(), "The article's id"),
        ("digest", pa.int64(), "A hash of the id and the content, as in `article_signatures`"),
        ("text", pa.string(), "The `text` columns without markup, joined by line breaks, or else the `tokens`"),
        ("embedding", pa.binary(), "The embedding as 32-bit floats, scaled to length 1. Empty if there is none"),
    ],
    row_group_bytes=1 << 20,
    file_bytes=128 << 20,
    distinct=("id", "digest", "text", "embedding"),
    prose=("text",),
    is_compressed=False,  # a run reads it several times, and compressing would slow the job
)

ARTICLE_VECTORS = Contract(
    "article_vectors",
    grain="One row for each distinct text, with the vectors from which related articles are found.",
    columns=[
        ("id", pa.string(), "The id of the first article that has this text"),
        ("digest", pa.int64(), "A hash of the id and the content, as in `article_signatures`"),
        ("group", pa.int64(), "A hash of its `group_id`, or of its own id if it is in no group"),
        ("terms", pa.binary(), "The 64-bit hashes of its terms"),
        ("weights", pa.binary(), "The 16-bit weight of each term"),
        ("neighbours", pa.binary(), "Its own `group`, and then the `group` of each of its nearest articles"),
        ("neighbour_weights", pa.binary(), "The 16-bit weight of each neighbour"),
    ],
    key=("id",),
    distinct=("id", "digest", "group", "terms", "weights", "neighbours", "neighbour_weights"),
)

ARTICLE_TERMS = Contract(
    "article_terms",
    grain="One row for each term that two or more distinct texts have.",
    columns=[
        ("term", pa.int64(), "A hash of the term"),
        ("articles", pa.int64(), "How many texts have had the term since all related lists were last rebuilt"),
    ],
    key=("term",),
    distinct=("term",),
)

ARTICLE_FURNITURE = Contract(
    "article_furniture",
    grain="One row for each phrase or shingle that is left out when texts are compared.",
    columns=[
        ("kind", pa.string(), "`phrase` for 8 tokens of furniture, or `shingle` for a shingle above `max_share`"),
        ("hash", pa.int64(), "A hash of the phrase or the shingle"),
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
