"""The contracts of the audience tables: their columns, keys and layout."""

import pyarrow as pa

from sketchlake.warehouse.contract import INSTANT, RANGE_COLUMNS, Contract

_CLUSTER = ("cluster", pa.int32(), "The cluster's number. A similar cluster keeps the number in later runs.")
_DAY = ("day", pa.date32(), "The day of the events, in the config's time zone")
_DAY_FINGERPRINT = (
    "fingerprint",
    pa.string(),
    "The row is valid only if the day has the same `fingerprint` in `segment_sketches`",
)

SEGMENT_SKETCHES = Contract(
    "segment_sketches",
    grain="One row for each day and segment.",
    columns=[
        _DAY,
        ("dimension", pa.string(), "The dimension's name. It is `segment` for a rule, and `all` for all users."),
        ("value", pa.string(), "The dimension's value, the rule's name, or `all`"),
        ("events", pa.int64(), "The exact number of events"),
        ("users", pa.int64(), "The number of distinct users, as `count` gives it for this day"),
        ("hll", pa.binary(), "An Apache DataSketches HLL sketch of the user ids"),
        ("theta", pa.binary(), "An Apache DataSketches theta sketch of the user ids"),
        ("minhash", pa.binary(), "A MinHash signature of the user ids"),
        (
            "definitions",
            pa.map_(pa.string(), pa.string()),
            "Only on the `all` row: how the config defined `all`, each dimension and each rule for this day",
        ),
        (
            "fingerprint",
            pa.string(),
            "Only on the `all` row: a checksum of the day's events. `sketch` uses it to skip an unchanged day.",
        ),
        (
            "uncovered",
            pa.map_(pa.string(), pa.int64()),
            "Only on the `all` row: for each dimension or rule, the number of events that it has missed because it "
            "was not in the config when they were added",
        ),
    ],
    key=("day", "dimension", "value"),
    partition_by=["day"],
    added_in_format={2: ("uncovered",)},
    row_group_bytes=256 << 10,
    distinct=("hll", "theta", "minhash"),
    is_compressed=False,  # Snappy saves a tenth of the bytes, and makes a sketch five times as slow to read
)

SAMPLED_EVENTS = Contract(
    "sampled_events",
    grain=(
        "One row for each day, sampled user and combination of segments in one event. "
        "Each day also has one header row, whose `hash` is -1."
    ),
    columns=[
        _DAY,
        _DAY_FINGERPRINT,
        ("hash", pa.int64(), "The user's hash, as in the theta sketches"),
        (
            "segments",
            pa.list_(pa.string()),
            "The segments of the event, each as `dimension:value` or `segment:NAME`, without quotes",
        ),
        ("events", pa.int64(), "The number of the user's events on this day that have exactly these segments"),
        ("theta", pa.int64(), "Only on the header row: the cut-off. The day has every user whose hash is below it."),
        ("checksum", pa.int64(), "Only on the header row: a checksum that `sketch` uses to skip an unchanged day"),
        (
            "definitions",
            pa.map_(pa.string(), pa.string()),
            "Only on the header row: how the config defined `all`, each dimension and each rule for this day",
        ),
    ],
    partition_by=["day"],
    row_group_bytes=16 << 20,
    distinct=("hash",),
    label_lists=("segments",),
)

SKETCH_INPUTS = Contract(
    "sketch_inputs",
    grain="One row for each day and each input file that `sketch` has counted for that day.",
    columns=[
        _DAY,
        _DAY_FINGERPRINT,
        ("file", pa.string(), "The path of the file or table, relative to the folder that contains the log"),
        ("events", pa.int64(), "The number of the file's events on this day"),
        ("checksum", pa.int64(), "The sum of the user hashes of these events"),
        (
            "is_late",
            pa.bool_(),
            "True if these events were added after other events of the day were deleted from the log",
        ),
    ],
    partition_by=["day"],
)

ERASED_USERS = Contract(
    "erased_users",
    grain="One row for each erased user. Jobs use this table to skip their events, so never delete it.",
    columns=[("key", pa.int64(), "A hash of the user's id"), ("erased_at", INSTANT, "When the user was erased")],
    key=("key",),
    is_append_only=True,
    distinct=("key",),
)

AUDIENCE_OVERLAP = Contract(
    "audience_overlap",
    grain="One row for each pair of overlapping segments. Segment `a` is the one whose name sorts first.",
    columns=[
        *(
            (f"{key}_{side}", pa.string(), f"The {key} of segment `{side}`, as in `segment_sketches`")
            for side in "ab"
            for key in ("dimension", "value")
        ),
        *((f"users_{side}", pa.int64(), f"The number of users in segment `{side}`") for side in "ab"),
        ("users_both", pa.int64(), "The number of users in both segments"),
        ("jaccard", pa.float64(), "`users_both` divided by the users who are in either segment"),
        ("containment", pa.float64(), "`users_both` divided by the users of the smaller segment"),
        ("lift", pa.float64(), "`users_both` divided by the number that two unrelated segments would share"),
        ("exact", pa.bool_(), "True if the sketches held every user of both segments"),
        *(
            (f"{name}_{end}", kind, f"The {end} end of the 95% interval of `{name}`")
            for name, kind in (("users_both", pa.int64()), ("jaccard", pa.float64()), ("containment", pa.float64()))
            for end in ("low", "high")
        ),
        *RANGE_COLUMNS,
    ],
    key=("dimension_a", "value_a", "dimension_b", "value_b"),
)

USER_CLUSTERS = Contract(
    "user_clusters",
    grain="One row for each user who has a value in at least one of the `features`.",
    columns=[("user", pa.string(), "The user's id"), _CLUSTER, *RANGE_COLUMNS],
    key=("user",),
    distinct=("user",),
)

CLUSTER_PROFILES = Contract(
    "cluster_profiles",
    grain="One row for each cluster and each of its 100 most typical segments.",
    columns=[
        _CLUSTER,
        ("name", pa.string(), "The cluster's name, made from its most typical segments"),
        ("users", pa.int64(), "The number of users in the cluster"),
        ("rank", pa.int32(), "How typical the segment is for the cluster. 1 is the most typical."),
        *((key, pa.string(), f"The segment's {key}, as in `segment_sketches`") for key in ("dimension", "value")),
        ("share", pa.float64(), "The exact share of the cluster's users who are in the segment"),
        ("lift", pa.float64(), "`share` divided by the segment's share of all clustered users"),
        *RANGE_COLUMNS,
    ],
    key=("cluster", "rank"),
)

CLUSTER_SKETCHES = Contract(
    "cluster_sketches",
    grain="One row for each cluster. Its sketches can be combined with the sketches in `segment_sketches`.",
    columns=[
        _CLUSTER,
        ("users", pa.int64(), "The exact number of users in the cluster"),
        *SEGMENT_SKETCHES.columns[5:8],
        *RANGE_COLUMNS,
    ],
    key=("cluster",),
    distinct=SEGMENT_SKETCHES.distinct,
)

SAVED_SEGMENTS = Contract(
    "saved_segments",
    grain="One row for each time that a segment was saved or forgotten. The latest row of a name is the current one.",
    columns=[
        ("name", pa.string(), "The NAME in `segment:NAME`"),
        (
            "expression",
            pa.string(),
            "The saved expression. It is null for a list of users and for a forgotten segment.",
        ),
        ("who", pa.string(), "Who made the change: the value of `--who`, or else the login name"),
        ("at", INSTANT, "When the change was made"),
        ("sequence", pa.int64(), "The order of the changes. A later change has a higher number."),
        ("list", pa.string(), "Only for a list of users: its key in `saved_ids`"),
    ],
    key=("sequence",),
    is_append_only=True,
    added_in_format={2: ("list",)},
)

SAVED_IDS = Contract(
    "saved_ids",
    grain="One row for each id of each saved list of users.",
    columns=[
        ("list", pa.string(), "The key of the list, as in `saved_segments`"),
        ("user", pa.string(), "The user's id, as it was written in the list"),
        ("hash", pa.int64(), "The hash of the normalised id, as in the theta sketches"),
        ("hash_as_written", pa.int64(), "The hash of the original id, for sketch tables from release 0.1"),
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
