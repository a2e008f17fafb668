"""What each table of the `merchants` job holds."""

import pyarrow as pa

from sketchlake.merchant_fields import ADDED, FIELDS
from sketchlake.warehouse.contract import INSTANT, Contract

_TEXTS = pa.list_(pa.string())
_MERCHANT_ID = ("merchant_id", pa.string(), "The merchant's lasting id")
_RECORDS = [
    ("source_a", pa.string(), "The source of the record that sorts first by source and id"),
    ("id_a", pa.string(), "Its id"),
    ("source_b", pa.string(), "The other's source"),
    ("id_b", pa.string(), "Its id"),
]
_FIELD_SCORES = [
    (
        "name_score",
        "Brand, dishes and branch together. Each field's score is from 0 to 1, or null if a record lacks it",
    ),
    ("brand_score", "Of the brands"),
    ("dish_score", "Of the best pair of dishes"),
    ("branch_score", "Of the branches"),
    ("address_score", "Of the addresses without their regions"),
    ("phone_score", "Of the best pair of numbers, less if many records share it"),
    ("distance_score", "1 within 40 m, and 0 from 1 km"),
    ("distance_m", "Metres between them"),
]
_MERGED = [
    ("name", pa.string(), "From the first source of the config that lists the merchant"),
    ("address", pa.string(), "From the first that has one"),
    ("phones", _TEXTS, "Every number once: as E.164, or as its digits if it lacks an area code"),
    ("lat", pa.float64(), "From the first that has coordinates, in WGS84"),
    ("lon", pa.float64(), "Its longitude"),
    ("sources", _TEXTS, "The sources that list it, in the config's order"),
]
_DETAILS = [
    ("category", pa.string(), "From the first source that has one, as the next three are"),
    ("website", pa.string(), "As given"),
    ("postcode", pa.string(), "As given"),
    ("district", pa.string(), "The one that a Chinese address names, or the kept column of this name"),
    ("brand", pa.string(), "Its chain's name, or else a source's `brand`"),
    ("chain_id", pa.string(), "Shared by a chain's branches; null if it is in no chain"),
]
_DETAIL_NAMES = tuple(name for name, _, _ in _DETAILS)

MERCHANT_PAIRS = Contract(
    "merchant_pairs",
    grain="One row for each pair of records that match or need review.",
    columns=[
        *_RECORDS,
        ("score", pa.float64(), "From 0 to 1"),
        ("decision", pa.string(), "`match` if they are one merchant, and else `review`"),
        *((name, pa.float32(), text) for name, text in _FIELD_SCORES),
        ("reasons", _TEXTS, "What speaks for and against, such as `same phone`"),
        (
            "is_doubtful",
            pa.bool_(),
            "Whether `review` lists it: every `review` pair, and one of each doubtful merchant",
        ),
    ],
    added_in_format={2: ("is_doubtful",)},
    key=("source_a", "id_a", "source_b", "id_b"),
    distinct=("id_a", "id_b", "score", "distance_m", "distance_score"),
)

MERCHANT_LINKS = Contract(
    "merchant_links",
    grain="One row for each accepted, current record.",
    columns=[("source", pa.string(), "The record's source"), ("id", pa.string(), "Its id there"), _MERCHANT_ID],
    key=("source", "id"),
    distinct=("id", "merchant_id"),
)

MERCHANTS = Contract(
    "merchants",
    grain="One row for each open merchant.",
    columns=[
        _MERCHANT_ID,
        *_MERGED,
        ("records", pa.int32(), "How many records it has"),
        *_DETAILS,
        ("field_sources", pa.map_(pa.string(), pa.string()), "For each field with a value, its record as `source:id`"),
    ],
    added_in_format={2: (*_DETAIL_NAMES, "field_sources")},
    key=("merchant_id",),
    distinct=("merchant_id", "name", "address", "phones", "lat", "lon"),
)

MERCHANT_RELATIONS = Contract(
    "merchant_relations",
    grain="One row for each merchant that is a part of another, such as a hospital's ward or a mall's shop.",
    columns=[
        ("merchant_id", pa.string(), "The part"),
        ("related_id", pa.string(), "The place that it most likely belongs to"),
        ("relation", pa.string(), "`part_of`"),
        ("score", pa.float64(), "From 0.5 to 1"),
    ],
    key=("merchant_id", "relation"),
    distinct=("merchant_id", "score"),
)

MERCHANT_HISTORY = Contract(
    "merchant_history",
    grain="One row for each event in a merchant's life. An id's latest row tells what has become of it.",
    columns=[
        _MERCHANT_ID,
        ("event", pa.string(), "`created`, `split`, `merged`, `closed` or `reopened`"),
        ("successor_id", pa.string(), "For `merged`: the id that stands for it. It is merged anew if that one is"),
        ("split_from", pa.string(), "For `split`: the merchant that its records have left"),
        ("at", INSTANT, "When the run began"),
        ("generation", pa.int32(), "The run's number, which grows"),
    ],
    partition_by=["generation"],
    distinct=("merchant_id",),
)

MERCHANT_DECISIONS = Contract(
    "merchant_decisions",
    grain="One row for each decision by a person. The latest on a pair is in force, unless it is an `undo`.",
    columns=[
        *_RECORDS,
        ("action", pa.string(), "`bind`, `unbind` or `undo`"),
        ("who", pa.string(), "From `--who`, or else the login name"),
        ("at", INSTANT, "When"),
        ("note", pa.string(), "From `--note`"),
        ("sequence", pa.int64(), "The order of the decisions"),
        ("lineage_a", pa.int64(), "As in `merchant_registry`"),
        ("lineage_b", pa.int64(), "Of the other record"),
    ],
    key=("sequence",),
    is_append_only=True,
)

MERCHANT_COMPARISON = Contract(
    "merchant_comparison",
    grain="One row for each merchant on two platforms or more, and each `compare` field that any of them fills.",
    columns=[
        _MERCHANT_ID,
        ("name", pa.string(), "As in `merchants`"),
        ("field", pa.string(), "The name in `compare`"),
        ("by_source", pa.map_(pa.string(), pa.string()), "Its value in each source that has one"),
        ("differs", pa.bool_(), "Whether they differ in more than spelling and order; null if there is only one"),
        (
            "numbers",
            pa.map_(pa.string(), pa.float64()),
            "If every value is an amount, such as 月售700+: each as a number",
        ),
    ],
    added_in_format={2: ("numbers",)},
    key=("merchant_id", "field"),
    distinct=("merchant_id", "name"),
)

MERCHANT_EXCLUSIVE = Contract(
    "merchant_exclusive",
    grain="One row for each merchant and each platform that lacks it.",
    columns=[
        _MERCHANT_ID,
        ("source", pa.string(), "The first source that lists it"),
        ("missing_from", pa.string(), "A source that does not"),
        ("under_review", pa.bool_(), "Whether it may be there after all, by a pair that needs review"),
        *_MERGED,
        *_DETAILS,
    ],
    added_in_format={2: _DETAIL_NAMES},
    key=("merchant_id", "missing_from"),
    distinct=MERCHANTS.distinct,
)

MERCHANT_COVERAGE = Contract(
    "merchant_coverage",
    grain="One row for each area and platform.",
    columns=[
        ("area", pa.string(), "A geohash of 5 characters, about 5 km across; null for merchants without coordinates"),
        ("source", pa.string(), "The platform"),
        ("merchants", pa.int64(), "The area's merchants on any platform"),
        ("listed", pa.int64(), "Those on this one"),
        ("exclusive", pa.int64(), "Those on this one alone"),
        ("coverage", pa.float64(), "`listed` as a share of `merchants`"),
    ],
    key=("area", "source"),
)

MERCHANT_RECORDS = Contract(
    "merchant_records",
    grain="One row for each record, closed ones too, in the order of `key`: what the next run and look-ups need.",
    columns=[
        ("key", pa.int64(), "A hash of source and id"),
        ("source", pa.string(), "Its source"),
        ("id", pa.string(), "Its id there"),
        *((field.name, pa.string(), field.comment) for field in FIELDS),
        ("lat", pa.float64(), "In WGS84"),
        ("lon", pa.float64(), "Its longitude"),
        ("compare", pa.map_(pa.string(), pa.string()), "Its `compare` fields"),
        ("digest", pa.int64(), "A hash of the fields that are matched"),
        ("phones", _TEXTS, "Its numbers, as in `merchants`"),
        ("lines", pa.list_(pa.int64()), "The same with their kinds and area codes"),
        ("blocks", pa.list_(pa.int64()), "Its blocks, with their routes in the low 5 bits"),
        (
            "fields",
            pa.int8(),
            "1 for coordinates, plus 2 for an address, plus 4 for a phone or website, plus 8 for a host",
        ),
        ("reach", pa.int16(), "Metres within which it is compared with its neighbours"),
        *(
            (name, pa.int64(), "Bits of a signature")
            for name in ("brand_1", "brand_2", "name_1", "name_2", "address_1")
        ),
        ("fresh", pa.bool_(), "Whether the run scored it"),
        ("is_replaced", pa.bool_(), "Whether the run found another shop under its id"),
        ("is_gone", pa.bool_(), "Whether it has left its source"),
        ("has_moved", pa.bool_(), "Whether it has ever changed its place and kept its name"),
        ("kept", pa.map_(pa.string(), pa.string()), "Its `keep` columns"),
        ("sound", pa.int32(), "A hash of its name's first letters in Latin spelling"),
        ("district_key", pa.int64(), "A hash of its district's name"),
        ("brand_key", pa.int64(), "A hash of its brand, or 0 if it can be in no chain"),
        ("line_key", pa.int64(), "A hash of its first dish or trade"),
        ("branch_sign", pa.int8(), "How plainly its name says that it is a branch, from 0 to 2"),
    ],
    added_in_format={2: (*ADDED, "has_moved", "kept", "sound", "district_key", "brand_key", "line_key", "branch_sign")},
    key=("key",),
    row_group_bytes=1 << 20,
    distinct=(
        *("key", "id", "name", "address", "phone", "lat", "lon", "digest"),
        *("brand_1", "brand_2", "name_1", "name_2", "address_1"),
    ),
)

MERCHANT_SCORES = Contract(
    "merchant_scores",
    grain="One row for each plausible pair or part, before its rivals are weighed. The next run builds on them.",
    columns=[
        ("a", pa.int64(), "The lesser key"),
        ("b", pa.int64(), "The greater"),
        ("logit", pa.float32(), "Of the scorer's first step"),
        *((name, pa.float32(), "As in `merchant_pairs`, with NaN for null") for name, _ in _FIELD_SCORES),
        ("letters", pa.bool_(), "Whether the names are in letters"),
        ("reason_bits", pa.int32(), "Its reasons"),
        ("part_score", pa.float32(), "That `a` is a part of `b` or, if it is negative, that `b` is a part of `a`"),
    ],
    added_in_format={2: ("part_score",)},
    key=("a", "b"),
    distinct=("a", "b", "logit", "distance_m", "distance_score"),
)

MERCHANT_REGISTRY = Contract(
    "merchant_registry",
    grain="One row for each record ever seen and each retired id. Lasting ids rest on it: never delete it.",
    columns=[
        ("key", pa.int64(), "The record's key, or the retired id"),
        ("state", pa.int8(), "0 current, 1 closed, 2 a retired id"),
        ("merchant", pa.int64(), "The number that `merchant_id` writes in hexadecimal"),
        ("born", pa.int32(), "That merchant's first generation"),
        ("anchor", pa.int64(), "A key that all of its rows share"),
        ("lineage", pa.int64(), "What decisions know the record by, which an edited record inherits"),
        ("digest", pa.int64(), "As in `merchant_records`"),
    ],
    distinct=("key", "merchant", "anchor", "lineage", "digest"),
)

MERCHANT_STATISTICS = Contract(
    "merchant_statistics",
    grain="One row for each common word, phone, cell and block, as of the last full run.",
    columns=[
        ("key", pa.int64(), "Its hash"),
        ("frequency", pa.float32(), "For a word its share of the names, and else a number of records"),
    ],
    key=("key",),
    distinct=("key",),
)

MERCHANT_CONTRACTS = [
    MERCHANTS,
    MERCHANT_LINKS,
    MERCHANT_PAIRS,
    MERCHANT_RELATIONS,
    MERCHANT_HISTORY,
    MERCHANT_DECISIONS,
    MERCHANT_COMPARISON,
    MERCHANT_EXCLUSIVE,
    MERCHANT_COVERAGE,
    MERCHANT_RECORDS,
    MERCHANT_SCORES,
    MERCHANT_REGISTRY,
    MERCHANT_STATISTICS,
]
