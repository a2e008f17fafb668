"""A record's text fields, declared once. Reading, storing, shipping and the master record all follow this list.

To add one, give it a line here and a key in `MerchantSourceConfig`, and compare it in `matching/features.py`.
"""

from typing import NamedTuple


class Field(NamedTuple):
    name: str  # of the source's key, and of the column in `merchant_records`
    comment: str
    is_merged: bool = True  # whether `merchants` has a column of this name, with one record's value


FIELDS = (
    Field("name", "As given"),
    Field("address", "As given, or null for a placeholder"),
    Field("phone", "As given", is_merged=False),
)

TEXTS = [field.name for field in FIELDS]
MERGED = [field.name for field in FIELDS if field.is_merged]
MATCHED = [*TEXTS, "lat", "lon"]
