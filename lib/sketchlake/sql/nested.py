"""Translates Spark's access to structs, maps and arrays to DuckDB's SQL."""

import pyarrow as pa

from sketchlake.sources.columns import is_list, match_name
from sketchlake.sql.text_functions import whole_number_of
from sketchlake.sql.types import BOOLEAN, TEXT
from sketchlake.sql.values import NULL, NeedsSpark, Value, expect, text_constant


def field(owner: Value, name: str) -> Value:
    """Get a field of a struct, the field of each struct in an array, or the value of a map's key."""
    if owner.type == NULL.type:
        return NULL
    if is_list(owner.type):
        each = field(Value("item", owner.type.value_type), name)
        return Value(f"list_transform({owner}, lambda item: {each})", pa.list_(each.type))
    if pa.types.is_map(owner.type) and owner.type.key_type == TEXT:
        return Value(f"({owner})[{text_constant(name)}]", owner.type.item_type)
    found = pa.types.is_struct(owner.type) and match_name(name, [field.name for field in owner.type])
    if not found:
        raise NeedsSpark
    return Value(f"struct_extract({owner}, {text_constant(found)})", owner.type.field(found).type)


def element(name: str, container: Value, index: Value) -> Value:
    """Translate `[]`, `get`, `element_at` or `try_element_at`."""
    if container.type == NULL.type:
        return NULL
    if pa.types.is_struct(container.type) and name == "[]" and isinstance(index.constant, str):
        return field(container, index.constant)
    if pa.types.is_map(container.type) and name != "get":
        return Value(f"({container})[{expect(index, container.type.key_type)}]", container.type.item_type)
    if not is_list(container.type):
        raise NeedsSpark
    number = whole_number_of(index)
    counts_from_one = name.endswith("element_at")
    if number == 0 if counts_from_one else number < 0:
        raise NeedsSpark
    place = number if counts_from_one else number + 1
    found = f"({container})[{place}]"
    if name in ("[]", "element_at"):
        stop = f"error('an array has no element {number}. Use get or try_element_at, which give null for it.')"
        found = f"CASE WHEN len({container}) < {abs(place)} THEN {stop} ELSE {found} END"
    return Value(found, container.type.value_type)


def any_item(array: Value, item: Value, test: Value, sought: Value | None = None) -> Value:
    """True if the test is true for any item. Otherwise null if the test is null for any item, and false if not."""
    ranks = f"list_transform({array}, lambda {item}: CASE {test} WHEN true THEN 2 WHEN false THEN 0 ELSE 1 END)"
    found = f"[false, NULL, true][list_max(list_append({ranks}, 0)) + 1]"
    is_known = f"{array} IS NOT NULL" + (f" AND {sought} IS NOT NULL" if sought else "")
    return Value(f"CASE WHEN {is_known} THEN {found} END", BOOLEAN)
