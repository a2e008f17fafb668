"""A table's columns and layout. Each table's page in the docs is checked against its contract."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from sketchlake.days import DayRange

INSTANT = pa.timestamp("us", "UTC")
FORMAT_PROPERTY = "sketchlake.format"
_KEPT_COMMENT, _KEPT_MARK = "Kept from the input", "sketchlake.kept"


@dataclass(frozen=True)
class Contract:
    name: str
    grain: str
    columns: list[tuple[str, pa.DataType, str]]  # name, type, comment
    key: tuple[str, ...] = ()  # the columns that identify a row, if any do
    partition_by: list[str] = field(default_factory=list)
    is_append_only: bool = False  # whether its jobs never remove a row
    # The columns that each format after the first has added. See `migrations`.
    added_in_format: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    row_group_bytes: int = 8 << 20  # a look-up reads a whole row group
    file_bytes: int = 1 << 30
    distinct: tuple[str, ...] = ()  # columns that a dictionary would not shorten
    prose: tuple[str, ...] = ()  # long texts, whose least and greatest values would serve no reader
    is_compressed: bool = True
    kept: tuple[pa.Field, ...] = ()  # the input's own columns, which follow the others

    @property
    def format(self) -> int:
        return max(self.added_in_format, default=1)

    @property
    def schema(self) -> pa.Schema:
        own = [pa.field(name, kind, metadata={"comment": text}) for name, kind, text in self.columns]
        return pa.schema([*own, *self.kept])

    def with_kept(self, fields: Iterable[pa.Field]) -> "Contract":
        marks = {"comment": _KEPT_COMMENT, _KEPT_MARK: "true"}
        return replace(self, kept=tuple(pa.field(each.name, each.type, metadata=marks) for each in fields))

    def with_optional(self, name: str, kind: pa.DataType, comment: str) -> "Contract":
        """Like a kept column, it leaves the table when a run does not write it."""
        column = pa.field(name, kind, metadata={"comment": comment, _KEPT_MARK: "true"})
        return replace(self, kept=(*self.kept, column))


def is_kept(column: pa.Field) -> bool:
    """Whether a job kept it from its input. Format 1 tells that by the comment alone."""
    marks = column.metadata or {}
    return _KEPT_MARK.encode() in marks or marks.get(b"comment") == _KEPT_COMMENT.encode()


RANGE_COLUMNS = [
    ("from_day", pa.date32(), "The first day that the result covers"),
    ("to_day", pa.date32(), "The last day"),
]


def range_columns(days: DayRange, rows: int) -> dict[str, pa.Array]:
    return {"from_day": pa.repeat(days.first, rows), "to_day": pa.repeat(days.last, rows)}
