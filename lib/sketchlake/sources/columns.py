"""Finds a configured column in a schema, and reads it in Arrow or in Spark SQL. The column may be nested."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


@functools.lru_cache(maxsize=1024)  # the search for a header compares each cell with many names
def fold(name: str) -> str:
    """Normalise a name, so that letter case is ignored and a space equals an underscore."""
    return re.sub(r"[\s_]+", "_", name.strip()).casefold()


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    names = list(names)
    if wanted in names:
        return wanted
    matches = [name for name in names if fold(name) == fold(wanted)]
    return matches[0] if len(matches) == 1 else None


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]  # the column's name, followed by the names of any struct fields
    type: pa.DataType  # the type at the end of the path
    # If that type is a map, a key. If it is a list of structs, the path of a field in each struct.
    key: str | None = None

    @property
    def value_type(self) -> pa.DataType:
        kind = self.type
        if self.key:
            kind = kind.item_type if pa.types.is_map(kind) else pa.list_(self._item_field.value_type)
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    @property
    def _item_field(self) -> "Column":
        found = find_column(self.type.value_type, self.key or "")
        assert found is not None
        return found

    def read(self, batch: pa.RecordBatch) -> pa.Array:
        values = batch.column(self.path[0])
        if self.path[1:]:
            values = pc.struct_field(values, list(self.path[1:]))
        if not self.key:
            return values
        if pa.types.is_map(self.type):
            return pc.map_lookup(values, self.key, "first")
        items = self._item_field.read(pa.RecordBatch.from_struct_array(values.flatten()))
        offsets = np.append(0, np.cumsum(values.value_lengths().fill_null(0))).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, items, mask=values.is_null())

    def sql(self) -> str:
        inner = self._item_field.path if self.key and is_list(self.type) else filter(None, [self.key])
        return ".".join(map(quote_name, [*self.path, *inner]))


def quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def find_column(fields: Iterable[pa.Field], name: str) -> Column | None:
    """A name with dots is first tried as the name of a column, and then as a path to a nested field."""
    types = {field.name: field.type for field in fields}
    if whole := match_name(name, types):
        return Column((whole,), types[whole])
    head, _, rest = name.partition(".")
    parent = match_name(head, types)
    if not (rest and parent):
        return None
    if pa.types.is_struct(types[parent]):
        child = find_column(types[parent], rest)
        return child and Column((parent, *child.path), child.type, child.key)
    kind = types[parent]
    is_in_items = is_list(kind) and pa.types.is_struct(kind.value_type) and find_column(kind.value_type, rest)
    return Column((parent,), kind, rest) if is_in_items or pa.types.is_map(kind) else None


def pruned(kind: pa.DataType, names: Collection[str]) -> pa.DataType:
    """Remove the struct fields whose folded names are not in `names`. Each struct keeps at least one field."""
    if is_list(kind):
        return pa.list_(pruned(kind.value_type, names))
    if not pa.types.is_struct(kind):
        return kind
    kept = [field for field in kind if fold(field.name) in names] or list(kind)[:1]
    return pa.struct([field.with_type(pruned(field.type, names)) for field in kept])


def leaf_paths(kind: pa.DataType) -> list[tuple[str, ...]]:
    """Return the path of field names to each leaf value, in the order in which Parquet stores the leaves."""
    if pa.types.is_map(kind):
        return [*leaf_paths(kind.key_type), *leaf_paths(kind.item_type)]
    if is_list(kind):
        return leaf_paths(kind.value_type)
    if pa.types.is_struct(kind):
        return [(field.name, *path) for field in kind for path in leaf_paths(field.type)]
    return [()]


def column_names(fields: Iterable[pa.Field]) -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from (f"{field.name}.{name}" for name in column_names(field.type))
        else:
            yield field.name
