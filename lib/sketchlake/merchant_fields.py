"""The text fields of a merchant record. The code that reads, stores and merges records follows this one list.

To add a field, add a line here and a key to `MerchantSourceConfig`. Then compare it in
`merchants/matching/features.py`.
"""

from typing import NamedTuple


class Field(NamedTuple):
    name: str  # the key in a source's config, and the column in `merchant_records`
    comment: str
    is_merged: bool = True  # whether `merchants` has a column of this name, with one record's value
    format: int = 1  # the table format that added the field


FIELDS = (
    Field("name", "The name, as the source gives it"),
    Field("address", "The address, as the source gives it. Null for a placeholder such as `[]`"),
    Field("phone", "The phone field, as the source gives it", is_merged=False),
    Field("other_names", "The other columns of `name`, one on each line", is_merged=False, format=2),
    Field("category", "The kind of place, as the source gives it", format=2),
    Field("website", "The website, as the source gives it", format=2),
    Field("brand", "The brand, as the source gives it", format=2),
    Field("postcode", "The postcode, as the source gives it", format=2),
)

TEXTS = [field.name for field in FIELDS]
MERGED = [field.name for field in FIELDS if field.is_merged]
ADDED = [field.name for field in FIELDS if field.format > 1]
CONFIGURED = [name for name in TEXTS if name not in ("name", "other_names")]  # each has a config key for one column
MATCHED = [*TEXTS, "lat", "lon"]

# The master record's fields, each of which may have its own order of sources. `location` is `lat` and `lon`.
MASTER_FIELDS = [*MERGED, "district", "phones", "location"]
# A kept column with one of these names fills that field.
FILLED_BY_KEEP = [*(name for name in MERGED if name in ADDED), "district"]
_OTHER_COLUMNS = "merchant_id lat lon sources records chain_id field_sources source missing_from under_review"


def check_kept_names(names: list[str]) -> None:
    taken = [*MASTER_FIELDS, *_OTHER_COLUMNS.split(), "brand_key", "line_key", "branch_sign"]
    for name in names:
        if name not in FILLED_BY_KEEP and (name.lower() in taken or name.startswith(("_", "."))):
            raise ValueError(f'the name {name!r} in `keep` is taken. Rename it: keep = [{{ other_name = "{name}" }}]')
        taken.append(name.lower())
