"""Filters a list by chosen values of its columns (facets), and by search words."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Query

from sketchlake.errors import UserError

Picks = Annotated[list[str], Query(alias="pick", default_factory=list)]  # each is COLUMN=VALUE

_MOST_VALUES = 300
_SAMPLE = 5000


def _is_pickable(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_boolean(kind) or pa.types.is_integer(kind)


def facets(rows: pa.Table, columns: Iterable[str]) -> dict[str, list[dict[str, Any]]]:
    """For each column whose values repeat, return its most common values with their row counts."""
    found = {}
    for name in columns:
        if not _is_pickable(rows[name].type):
            continue
        sample = rows[name][:_SAMPLE].drop_null()
        if pc.count_distinct(sample).as_py() > max(10, len(sample) // 2):
            continue
        counts = pc.value_counts(rows[name].drop_null())
        counted = pa.table({"value": counts.field("values").cast(pa.string()), "rows": counts.field("counts")})
        if len(counted):
            found[name] = counted.sort_by([("rows", "descending"), ("value", "ascending")])[:_MOST_VALUES].to_pylist()
    return found


def picked(rows: pa.Table, picks: list[str]) -> pa.Table:
    """Keep the rows that match the picks. A row needs one of the picked values in each picked column."""
    values = defaultdict(list)
    for pick in picks:
        name, _, value = pick.partition("=")
        values[name].append(value)
    for name, own in values.items():
        if name not in rows.column_names or not _is_pickable(rows[name].type):
            raise UserError(f"This list cannot be filtered by {name!r}. Remove that filter.")
        rows = rows.filter(pc.is_in(rows[name].cast(pa.string()), pa.array(own)))
    return rows


def containing(rows: pa.Table, words: str, columns: list[str]) -> pa.Table:
    """Keep the rows in which every word occurs in at least one of the columns."""
    for word in words.split():
        tests = (pc.match_substring(rows[name], word, ignore_case=True) for name in columns)
        rows = rows.filter(functools.reduce(pc.or_kleene, tests))
    return rows
