"""What each table of the `merchants` job holds.

Every run rewrites these tables, so their files are quick to write and to read. The longest texts are not compressed.
Few columns have statistics, because the rows are in the order of a hash, and no reader could skip any by the others.
"""

import pyarrow as pa

from sketchlake.merchant_fields import ADDED, FIELDS
from sketchlake.warehouse.contract import INSTANT, Contract

_TEXTS = pa.list_(pa.string())
_MERCHANT_ID = ("merchant_id", pa.string(), "The merchant's lasting id")
_RECORDS = [
    ("source_a", pa.string(), "The source of the first record, in the order of source and id"),
    ("id_a", pa.string(), "The id of the first record"),
    ("source_b", pa.string(), "The source of the second record"),
    ("id_b", pa.string(), "The id of the second record"),
]
_FIELD_SCORES = [
    ("name_score", "How similar the names are. Each such score is from 0 to 1, or null if a record lacks the field"),
    ("brand_score", "How similar the brands in the names are"),
    ("dish_score", "How similar the two closest dishes or trades in the names are"),
    ("branch_score", "How similar the branch names are"),
    ("address_score", "How similar the addresses are, without their regions"),
    ("phone_score", "How similar the two closest phone numbers are. A number that many records share scores less"),
    ("distance_score", "1 at a distance of up to 40 m, and 0 at 1 km or more"),
    ("distance_m", "The distance between the two records, in metres"),
]
_MERGED = [
    ("name", pa.string(), "The name, from the source with the highest priority"),
    ("address", pa.string(), "The address, from the first source that has one"),
    ("phones", _TEXTS, "Every phone number once, in E.164 form. A number without an area code is only its digits"),
    ("lat", pa.float64(), "The latitude in WGS84, from the first source that has coordinates"),
    ("lon", pa.float64(), "The longitude, from the same source"),
    ("sources", _TEXTS, "The sources that list the merchant, in the order of the config"),
]
_DETAILS = [
    ("category", pa.string(), "The category, from the first source that has one"),
    ("website", pa.string(), "The website, from the first source that has one"),
    ("postcode", pa.string(), "The postcode, from the first source that has one"),
    ("district", pa.string(), "The district in a Chinese address, or the kept column named `district`"),
    ("brand", pa.string(), "The name of the merchant's chain, or else the `brand` field of a source"),
    ("chain_id", pa.string(), "The id that all branches of a chain share. Null if the merchant is in no chain"),
]
_DETAIL_NAMES = tuple(name for name, _, _ in _DETAILS)

MERCHANT_PAIRS = Contract(
    "merchant_pairs",
    grain="One row for each pair of records that match or need review.",
    columns=[
        *_RECORDS,
        ("score", pa.float64(), "How likely the two records are one merchant, from 0 to 1"),
        ("decision", pa.string(), "`match` if the records are in one merchant, and otherwise `review`"),
        *((name, pa.float32(), text) for name, text in _FIELD_SCORES),
        ("reasons", _TEXTS, "The evidence for and against a match, such as `same phone`"),
        ("is_doubtful", pa.bool_(), "True for every `review` pair, and for the weakest pair of each doubtful merchant"),
    ],
    added_in_format={2: ("is_doubtful",)},
    key=("source_a", "id_a", "source_b", "id_b"),
    distinct=("id_a", "id_b", "score", "distance_m", "distance_score"),
    uncompressed=("id_a", "id_b"),
    with_statistics=("id_a", "id_b"),
)

MERCHANT_LINKS = Contract(
    "merchant_links",
    grain="One row for each record that is in a source now and was not rejected.",
    columns=[
        ("source", pa.string(), "The record's source"),
        ("id", pa.string(), "The record's id in that source"),
        _MERCHANT_ID,
    ],
    key=("source", "id"),
    distinct=("id",),
    hashes=("merchant_id",),
    uncompressed=("id",),
    with_statistics=("merchant_id",),
)

MERCHANTS = Contract(
    "merchants",
    grain="One row for each merchant that at least one source lists now.",
    columns=[
        _MERCHANT_ID,
        *_MERGED,
        ("records", pa.int32(), "How many records the merchant has"),
        *_DETAILS,
        (
            "field_sources",
            pa.map_(pa.string(), pa.string()),
            "For each field, the record that gave its value, as `source:id`",
        ),
    ],
    added_in_format={2: (*_DETAIL_NAMES, "field_sources")},
    key=("merchant_id",),
    distinct=("name", "address", "phones", "lat", "lon"),
    hashes=("merchant_id",),
    uncompressed=("name", "address", "phones"),
    with_statistics=("merchant_id",),
)

MERCHANT_RELATIONS = Contract(
    "merchant_relations",
    grain="One row for each merchant that is a part of another, such as a hospital's ward or a mall's shop.",
    columns=[
        ("merchant_id", pa.string(), "The id of the merchant that is the part"),
        ("related_id", pa.string(), "The id of the merchant that the part most likely belongs to"),
        ("relation", pa.string(), "Always `part_of`"),
        ("score", pa.float64(), "How likely the relation is, from 0.5 to 1"),
    ],
    key=("merchant_id", "relation"),
    distinct=("merchant_id", "score"),
)

MERCHANT_HISTORY = Contract(
    "merchant_history",
    grain="One row for each event that changed a merchant's id. The latest row of an id gives its state today.",
    columns=[
        _MERCHANT_ID,
        ("event", pa.string(), "`created`, `split`, `merged`, `closed` or `reopened`"),
        (
            "successor_id",
            pa.string(),
            "For `merged`: the id to use instead. If that id is merged later, a new row follows",
        ),
        ("split_from", pa.string(), "For `split`: the merchant that the records belonged to before"),
        ("at", INSTANT, "When the run began"),
        ("generation", pa.int32(), "The run's number. A later run has a higher number"),
    ],
    partition_by=["generation"],
    hashes=("merchant_id",),
)

MERCHANT_DECISIONS = Contract(
    "merchant_decisions",
    grain="One row for each decision by a person. The latest decision on a pair applies, unless it is an `undo`.",
    columns=[
        *_RECORDS,
        ("action", pa.string(), "`bind`, `unbind` or `undo`"),
        ("who", pa.string(), "The person who decided: the value of `--who`, or else the login name"),
        ("at", INSTANT, "When the decision was recorded"),
        ("note", pa.string(), "The value of `--note`"),
        ("sequence", pa.int64(), "A number that gives the order of the decisions"),
        ("lineage_a", pa.int64(), "The `lineage` of the first record in `merchant_registry`"),
        ("lineage_b", pa.int64(), "The `lineage` of the second record"),
    ],
    key=("sequence",),
    is_append_only=True,
)

MERCHANT_COMPARISON = Contract(
    "merchant_comparison",
    grain="One row for each merchant that two or more sources list, and each `compare` field that has a value.",
    columns=[
        _MERCHANT_ID,
        ("name", pa.string(), "The merchant's name, as in `merchants`"),
        ("field", pa.string(), "The field's name in `compare`"),
        ("by_source", pa.map_(pa.string(), pa.string()), "The field's value in each source that has one"),
        ("differs", pa.bool_(), "Whether the values differ in more than spelling and order. Null for one value"),
        (
            "numbers",
            pa.map_(pa.string(), pa.float64()),
            "Each value as a number, if all values are amounts such as `700+`",
        ),
    ],
    added_in_format={2: ("numbers",)},
    key=("merchant_id", "field"),
    distinct=("merchant_id", "name"),
)

MERCHANT_EXCLUSIVE = Contract(
    "merchant_exclusive",
    grain="One row for each merchant and each source that does not list it.",
    columns=[
        _MERCHANT_ID,
        ("source", pa.string(), "The first source that lists the merchant"),
        ("missing_from", pa.string(), "A source that does not list the merchant"),
        ("under_review", pa.bool_(), "Whether a pair that needs review links the merchant to a record of that source"),
        *_MERGED,
        *_DETAILS,
    ],
    added_in_format={2: _DETAIL_NAMES},
    key=("merchant_id", "missing_from"),
    distinct=MERCHANTS.distinct,
    hashes=MERCHANTS.hashes,
    uncompressed=MERCHANTS.uncompressed,
    with_statistics=MERCHANTS.with_statistics,
)

MERCHANT_COVERAGE = Contract(
    "merchant_coverage",
    grain="One row for each area and each source.",
    columns=[
        ("area", pa.string(), "A geohash of 5 characters, about 5 km wide. Null for merchants without coordinates"),
        ("source", pa.string(), "The source"),
        ("merchants", pa.int64(), "How many merchants the area has, in all sources together"),
        ("listed", pa.int64(), "How many of them this source lists"),
        ("exclusive", pa.int64(), "How many of them only this source lists"),
        ("coverage", pa.float64(), "`listed` divided by `merchants`"),
    ],
    key=("area", "source"),
)

MERCHANT_RECORDS = Contract(
    "merchant_records",
    grain="One row for each record, also for closed records. The next run and `lookup` read this table.",
    columns=[
        ("key", pa.int64(), "A hash of the source and the id"),
        ("source", pa.string(), "The record's source"),
        ("id", pa.string(), "The record's id in that source"),
        *((field.name, pa.string(), field.comment) for field in FIELDS),
        ("lat", pa.float64(), "The latitude, in WGS84"),
        ("lon", pa.float64(), "The longitude, in WGS84"),
        ("compare", pa.map_(pa.string(), pa.string()), "The record's `compare` fields"),
        ("digest", pa.int64(), "A hash of the fields that are used for matching"),
        ("phones", _TEXTS, "The phone numbers, written as in `merchants`"),
        ("lines", pa.list_(pa.int64()), "The same phone numbers as integers, with their kinds and area codes"),
        ("blocks", pa.list_(pa.int64()), "The keys of the record's blocks. The lowest 5 bits name the routes"),
        (
            "fields",
            pa.int8(),
            "Bit flags: 1 coordinates, 2 an address, 4 a phone or website, 8 a place that contains others",
        ),
        ("reach", pa.int16(), "The distance in metres within which the record is compared with its neighbours"),
        *(
            (name, pa.int64(), "64 bits of a signature, which rules out pairs quickly")
            for name in ("brand_1", "brand_2", "name_1", "name_2", "address_1")
        ),
        ("fresh", pa.bool_(), "Whether the last run scored the record's pairs"),
        ("is_replaced", pa.bool_(), "Whether the last run found a different shop under this id"),
        ("is_gone", pa.bool_(), "Whether the record is no longer in its source"),
        ("has_moved", pa.bool_(), "Whether the record has ever changed its location and kept its name"),
        ("kept", pa.map_(pa.string(), pa.string()), "The record's `keep` columns"),
        ("sound", pa.int32(), "A hash of the first letters of the name, in Latin spelling"),
        ("district_key", pa.int64(), "A hash of the district's name"),
        ("brand_key", pa.int64(), "A hash of the brand, or 0 if the record cannot be in a chain"),
        ("line_key", pa.int64(), "A hash of the first dish or trade in the name"),
        ("branch_sign", pa.int8(), "How clearly the name shows that the shop is a branch, from 0 to 2"),
    ],
    added_in_format={2: (*ADDED, "has_moved", "kept", "sound", "district_key", "brand_key", "line_key", "branch_sign")},
    key=("key",),
    row_group_bytes=2 << 20,
    distinct=("id", "name", "address", "phone", "lat", "lon"),
    hashes=("key", "digest", "blocks", "brand_1", "brand_2", "name_1", "name_2", "address_1", "sound", "brand_key"),
    uncompressed=("id", "name", "address", "phone", "phones", "lines", "lat", "lon"),
    with_statistics=("key",),
)

MERCHANT_SCORES = Contract(
    "merchant_scores",
    grain="One row for each pair that may be a match, or a part and its place. The next run reuses these scores.",
    columns=[
        ("a", pa.int64(), "The smaller `key` of the two records"),
        ("b", pa.int64(), "The larger `key`"),
        ("logit", pa.float32(), "The pair's own score as log-odds, before it is compared with rival pairs"),
        *((name, pa.float32(), "As in `merchant_pairs`, but NaN instead of null") for name, _ in _FIELD_SCORES),
        ("letters", pa.bool_(), "Whether the names are written in letters, and not in Chinese characters"),
        ("reason_bits", pa.int32(), "The pair's reasons, as one bit for each"),
        (
            "part_score",
            pa.float32(),
            "How likely `a` is a part of `b`. If it is negative, how likely `b` is a part of `a`",
        ),
    ],
    added_in_format={2: ("part_score",)},
    key=("a", "b"),
    distinct=("a", "b", "logit", "distance_m", "distance_score"),
    with_statistics=("a", "b"),
)

MERCHANT_REGISTRY = Contract(
    "merchant_registry",
    grain="One row for each record ever seen and each retired id. Never delete it: the lasting ids depend on it.",
    columns=[
        ("key", pa.int64(), "The record's `key`, or the retired id"),
        ("state", pa.int8(), "0 for a current record, 1 for a closed record, 2 for a retired id"),
        ("merchant", pa.int64(), "The merchant's id as a number. `merchant_id` shows it in hexadecimal"),
        ("born", pa.int32(), "The `generation` of the run that created the merchant"),
        ("anchor", pa.int64(), "A key that all rows of the merchant share"),
        ("lineage", pa.int64(), "The key by which decisions name the record. An edited record keeps it"),
        ("digest", pa.int64(), "A hash of the record's fields, as in `merchant_records`"),
    ],
    hashes=("key", "merchant", "anchor", "lineage", "digest"),
    with_statistics=("key",),
)

MERCHANT_BRANDS = Contract(
    "merchant_brands",
    grain="One row for each merchant that could be in a chain. The next run uses it to update the chains.",
    columns=[
        ("merchant", pa.int64(), "The merchant's id as a number, as in `merchant_registry`"),
        ("brand_key", pa.int64(), "As in `merchant_records`, from the record that gives the brand or else the name"),
        ("line_key", pa.int64(), "As in `merchant_records`, from the same record"),
        ("branch_sign", pa.int8(), "As in `merchant_records`, from the same record"),
        ("place", pa.int64(), "The merchant's geohash cell, or a hash of its address if it has no coordinates"),
        ("name", pa.string(), "The merchant's name"),
        ("brand", pa.string(), "The `brand` field, from the first source that has one"),
        ("chain", pa.int64(), "The `chain_id` as a number, or 0 if the merchant is in no chain"),
        ("chain_name", pa.string(), "The name of the merchant's chain"),
    ],
    key=("merchant",),
    distinct=("name", "chain_name"),
    hashes=("merchant", "brand_key", "place", "chain"),
    with_statistics=("merchant",),
    is_compressed=False,
)

MERCHANT_STATISTICS = Contract(
    "merchant_statistics",
    grain="One row for each common word, phone number, geohash cell and block, as the last full run counted them.",
    columns=[
        ("key", pa.int64(), "A hash of the word, phone number, cell or block"),
        ("frequency", pa.float32(), "For a word, the share of the names that have it. Otherwise a number of records"),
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
    MERCHANT_BRANDS,
    MERCHANT_STATISTICS,
]
