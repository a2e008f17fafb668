"""What each table of audiences holds."""

import pyarrow as pa

from sketchlake.warehouse.contract import INSTANT, RANGE_COLUMNS, Contract

_CLUSTER = ("cluster", pa.int32(), "Its number, which stays with its audience from run to run")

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
            "On the `all` row: the definition of `all`, and of each dimension and rule that the day has",
        ),
        ("fingerprint", pa.string(), "On the `all` row: a checksum that lets a rerun leave an equal day alone"),
        (
            "uncovered",
            pa.map_(pa.string(), pa.int64()),
            "On the `all` row: each dimension or rule that was not in the config when events were added, with how many",
        ),
    ],
    key=("day", "dimension", "value"),
    partition_by=["day"],
    added_in_format={2: ("uncovered",)},
    row_group_bytes=256 << 10,
    distinct=("hll", "theta", "minhash"),
)

SAMPLED_EVENTS = Contract(
    "sampled_events",
    grain="One row for each day, sampled user and combination of segments in one event, and one head row for each day.",
    columns=[
        ("day", pa.date32(), "As in `segment_sketches`"),
        ("fingerprint", pa.string(), "The row holds only while the day has this one in `segment_sketches`"),
        ("hash", pa.int64(), "The user's hash, as in the theta sketches; -1 on the head row"),
        ("segments", pa.list_(pa.string()), "Each `dimension:value` and `segment:NAME` of the events, without quotes"),
        ("events", pa.int64(), "The user's events that day with just those segments, exact"),
        ("theta", pa.int64(), "On the head row: the day has every user whose hash is under this"),
        ("checksum", pa.int64(), "On the head row: a checksum that lets a rerun leave an equal day alone"),
        (
            "definitions",
            pa.map_(pa.string(), pa.string()),
            "On the head row: the definition of `all`, and of each dimension and rule that the rows have",
        ),
    ],
    partition_by=["day"],
    row_group_bytes=16 << 20,
    distinct=("hash",),
)

SKETCH_INPUTS = Contract(
    "sketch_inputs",
    grain="One row for each day and each file whose events the day's sketches have counted.",
    columns=[
        ("day", pa.date32(), "As in `segment_sketches`"),
        ("fingerprint", pa.string(), "The row holds only while the day has this one in `segment_sketches`"),
        ("file", pa.string(), "The file or the table, from the folder above the log"),
        ("events", pa.int64(), "Its events on that day"),
        ("checksum", pa.int64(), "The sum of those events' user hashes"),
        ("is_late", pa.bool_(), "Whether they were added after other events of the day had left the log"),
    ],
    partition_by=["day"],
)

ERASED_USERS = Contract(
    "erased_users",
    grain="One row for each erased user. The jobs keep these users out by it: never delete it.",
    columns=[("key", pa.int64(), "A hash of the id"), ("erased_at", INSTANT, "When")],
    key=("key",),
    is_append_only=True,
    distinct=("key",),
)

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
        *RANGE_COLUMNS,
    ],
    key=("dimension_a", "value_a", "dimension_b", "value_b"),
)

USER_CLUSTERS = Contract(
    "user_clusters",
    grain="One row for each user with a value in one of the `features`.",
    columns=[("user", pa.string(), "The user's id"), _CLUSTER, *RANGE_COLUMNS],
    key=("user",),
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
        *RANGE_COLUMNS,
    ],
    key=("cluster", "rank"),
)

CLUSTER_SKETCHES = Contract(
    "cluster_sketches",
    grain="One row for each cluster, with sketches that combine with those of `segment_sketches`.",
    columns=[_CLUSTER, ("users", pa.int64(), "Its users, exact"), *SEGMENT_SKETCHES.columns[5:8], *RANGE_COLUMNS],
    key=("cluster",),
    distinct=SEGMENT_SKETCHES.distinct,
)

SAVED_SEGMENTS = Contract(
    "saved_segments",
    grain="One row for each time that a segment was saved or forgotten. A name's latest row is in force.",
    columns=[
        ("name", pa.string(), "As in `segment:NAME`"),
        ("expression", pa.string(), "Null if it was forgotten, or is a list of users"),
        ("who", pa.string(), "From `--who`, or else the login name"),
        ("at", INSTANT, "When"),
        ("sequence", pa.int64(), "The order of the rows"),
        ("list", pa.string(), "For a list of users, its key in `saved_ids`"),
    ],
    key=("sequence",),
    is_append_only=True,
    added_in_format={2: ("list",)},
)

SAVED_IDS = Contract(
    "saved_ids",
    grain="One row for each id of each saved list of users.",
    columns=[
        ("list", pa.string(), "As in `saved_segments`"),
        ("user", pa.string(), "The id, as the list wrote it"),
        ("hash", pa.int64(), "Its hash in the theta sketches"),
        ("hash_as_written", pa.int64(), "Its hash in sketches that began in format 1, which do not normalise ids"),
    ],
    key=("list", "user"),
    partition_by=["list"],
    distinct=("user", "hash", "hash_as_written"),
)

AUDIENCE_CONTRACTS = [
    SEGMENT_SKETCHES,
    SAMPLED_EVENTS,
    SKETCH_INPUTS,
    AUDIENCE_OVERLAP,
    USER_CLUSTERS,
    CLUSTER_PROFILES,
    CLUSTER_SKETCHES,
    SAVED_SEGMENTS,
    SAVED_IDS,
    ERASED_USERS,
]
