"""What each table holds, beside those of merchants."""

import pyarrow as pa

from sketchlake.days import DayRange
from sketchlake.tables.contract import INSTANT, Contract
from sketchlake.tables.merchant_contracts import MERCHANT_CONTRACTS

SEGMENT_SKETCHES = Contract(
    "segment_sketches",
    grain="One row for each day and segment.",
    columns=[
        ("day", pa.date32(), "The day in the config's time zone"),
        ("dimension", pa.string(), "A dimension's name, `segment` for a rule, or `all`"),
        ("value", pa.string(), "The dimension's value, the rule's name, or `all`"),
        ("events", pa.int64(), "Events, exact"),
        ("users", pa.int64(), "Distinct users, as `count` gives them for this day"),
        ("hll", pa.binary(), "Apache DataSketches HLL sketch of the ids' UTF-8 text"),
        ("theta", pa.binary(), "Apache DataSketches compact theta sketch of the same"),
        ("minhash", pa.binary(), "One-permutation MinHash signature"),
        (
            "definitions",
            pa.map_(pa.string(), pa.string()),
            "On the `all` row: each dimension and rule that the day has, with a hash of its definition",
        ),
        ("fingerprint", pa.string(), "On the `all` row: a checksum that lets a rerun leave an equal day alone"),
    ],
    partition_by=["day"],
    row_group_bytes=256 << 10,
    distinct=("hll", "theta", "minhash"),
)

_RANGE = [("from_day", pa.date32(), "The first day that the result covers"), ("to_day", pa.date32(), "The last day")]


def range_columns(days: DayRange, rows: int) -> dict[str, pa.Array]:
    return {"from_day": pa.repeat(days.first, rows), "to_day": pa.repeat(days.last, rows)}


AUDIENCE_OVERLAP = Contract(
    "audience_overlap",
    grain="One row for each pair of overlapping segments, with the smaller dimension and value on the `a` side.",
    columns=[
        *(
            (f"{key}_{side}", pa.string(), "As in `segment_sketches`")
            for side in "ab"
            for key in ("dimension", "value")
        ),
        *((f"users_{side}", pa.int64(), "The segment's users") for side in "ab"),
        ("users_both", pa.int64(), "Users in both"),
        ("jaccard", pa.float64(), "Users in both, as a share of users in either"),
        ("containment", pa.float64(), "Users in both, as a share of the smaller segment"),
        ("lift", pa.float64(), "Users in both, over what independent segments would share"),
        ("exact", pa.bool_(), "Whether the sketches held every user of both"),
        *(
            (f"{name}_{end}", kind, f"The {end} end of a 95% interval")
            for name, kind in (("users_both", pa.int64()), ("jaccard", pa.float64()), ("containment", pa.float64()))
            for end in ("low", "high")
        ),
        *_RANGE,
    ],
)

RECOMMENDATIONS = Contract(
    "recommendations",
    grain="One row for each item and rank.",
    columns=[
        ("item", pa.string(), "The item"),
        ("rank", pa.int32(), "From 1, by Jaccard and then by the text of `recommended`"),
        ("recommended", pa.string(), "Another item"),
        ("jaccard", pa.float64(), "Users of both, as a share of users of either; exact"),
        ("users_both", pa.int64(), "Users of both"),
        *_RANGE,
    ],
)

_CLUSTER = ("cluster", pa.int32(), "Its number, which stays with its audience from run to run")

USER_CLUSTERS = Contract(
    "user_clusters",
    grain="One row for each user with a value in one of the `features`.",
    columns=[("user", pa.string(), "The user's id"), _CLUSTER, *_RANGE],
    distinct=("user",),
)

CLUSTER_PROFILES = Contract(
    "cluster_profiles",
    grain="One row for each cluster and each of its 100 most typical segments.",
    columns=[
        _CLUSTER,
        ("name", pa.string(), "The values of its most typical segments"),
        ("users", pa.int64(), "The cluster's users"),
        ("rank", pa.int32(), "From 1, by how typical the segment is"),
        *((key, pa.string(), "As in `segment_sketches`") for key in ("dimension", "value")),
        ("share", pa.float64(), "Of the cluster's users, those in the segment; exact"),
        ("lift", pa.float64(), "That share over the one among all clustered users"),
        *_RANGE,
    ],
)

CLUSTER_SKETCHES = Contract(
    "cluster_sketches",
    grain="One row for each cluster, with sketches that combine with those of `segment_sketches`.",
    columns=[_CLUSTER, ("users", pa.int64(), "Its users, exact"), *SEGMENT_SKETCHES.columns[5:8], *_RANGE],
    distinct=SEGMENT_SKETCHES.distinct,
)

SAVED_SEGMENTS = Contract(
    "saved_segments",
    grain="One row for each time that a segment was saved or forgotten. A name's latest row is in force.",
    columns=[
        ("name", pa.string(), "As in `segment:NAME`"),
        ("expression", pa.string(), "Null if it was forgotten"),
        ("who", pa.string(), "From `--who`, or else the login name"),
        ("at", INSTANT, "When"),
        ("sequence", pa.int64(), "The order of the rows"),
    ],
)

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
)

ARTICLE_GROUPS = Contract(
    "article_groups",
    grain="One row for each article that has a near-duplicate.",
    columns=[
        ("id", pa.string(), "The article"),
        ("group_id", pa.string(), "The smallest id among the articles that pairs connect it to, and itself"),
    ],
)

RELATED_ARTICLES = Contract(
    "related_articles",
    grain="One row for each article.",
    columns=[
        ("id", pa.string(), "The article"),
        ("related", pa.list_(pa.string()), "Articles outside its group, best first, and one from any other group"),
        ("scores", pa.list_(pa.float64()), "Their similarities, from 0 to 1"),
    ],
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
    distinct=("id", "digest", "key", "audit", "bands"),
)

PLACES = Contract(
    "places",
    grain="One row for each place, in geohash order. The columns of `keep` follow these.",
    columns=[
        ("id", pa.string(), "The place"),
        ("lat", pa.float64(), "Degrees north, in WGS84"),
        ("lon", pa.float64(), "Degrees east"),
        ("geohash", pa.string(), "Of 12 characters"),
    ],
    row_group_bytes=192 << 10,
    file_bytes=16 << 20,
    distinct=("id", "lat", "lon", "geohash"),
)

NEARBY_PLACES = Contract(
    "nearby_places",
    grain="One row for each trip and each place near it. The kept columns of `places` follow these.",
    columns=[
        ("trip", pa.string(), "Null if the input has no trips, and then each stop is a trip of its own"),
        ("stop", pa.string(), "The trip's nearest stop: its id, or else its row in the input, from 0"),
        ("stop_lat", pa.float64(), "Its latitude, in WGS84"),
        ("stop_lon", pa.float64(), "Its longitude"),
        ("id", pa.string(), "The place"),
        ("distance_m", pa.float64(), "Metres from the stop"),
    ],
    distinct=("id", "distance_m"),
)

REJECTS = Contract(
    "rejects",
    grain="One row for each input row that could not be used.",
    columns=[
        ("job", pa.string(), "The job that read it"),
        ("source", pa.string(), "The config section that names the input"),
        ("file", pa.string(), "Its file, or its Delta table"),
        ("reason", pa.string(), "Why it was rejected"),
        ("row", pa.string(), "The columns that the job reads, as JSON, or the line if it did not parse"),
    ],
    partition_by=["job"],
)

RUNS = Contract(
    "runs",
    grain="One row for each finished run.",
    columns=[
        ("run_id", pa.string(), "From `SKETCHLAKE_RUN_ID` or else random, and the `userMetadata` of its commits"),
        ("job", pa.string(), "The job's name"),
        ("from_day", pa.date32(), "The first day asked for, or else found"),
        ("to_day", pa.date32(), "The last day asked for, or else found"),
        ("started_at", INSTANT, "When it began"),
        ("finished_at", INSTANT, "When it ended"),
        ("counts", pa.map_(pa.string(), pa.int64()), "Rows read, accepted, skipped and rejected, and the job's own"),
        ("timings", pa.map_(pa.string(), pa.float64()), "Seconds in each step"),
        ("method", pa.string(), "For a threshold join: `lsh` or `exact`"),
        ("recall", pa.float64(), "The share of a sample's pairs, found by brute force, that the join found too"),
        ("settings", pa.string(), "A hash of what must be equal for the next run to build on this one"),
        ("versions", pa.map_(pa.string(), pa.int64()), "The version at which it left each of its tables"),
    ],
)

CONTRACTS = [
    SEGMENT_SKETCHES,
    AUDIENCE_OVERLAP,
    RECOMMENDATIONS,
    USER_CLUSTERS,
    CLUSTER_PROFILES,
    CLUSTER_SKETCHES,
    SAVED_SEGMENTS,
    ARTICLE_PAIRS,
    ARTICLE_GROUPS,
    RELATED_ARTICLES,
    ARTICLE_SIGNATURES,
    PLACES,
    NEARBY_PLACES,
    *MERCHANT_CONTRACTS,
    REJECTS,
    RUNS,
]
