"""A contract declares the columns and the file layout of a table. Tests check each table's page against it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from sketchlake.days import DayRange

INSTANT = pa.timestamp("us", "UTC")
FORMAT_PROPERTY = "sketchlake.format"
_KEPT_COMMENT = "Kept from the input"
_KEPT_MARK = "sketchlake.kept"


@dataclass(frozen=True)
class Contract:
    name: str
    grain: str
    columns: list[tuple[str, pa.DataType, str]]  # name, type, comment
    key: tuple[str, ...] = ()  # the columns that identify a row, if any do
    partition_by: list[str] = field(default_factory=list)
    is_append_only: bool = False  # whether its jobs never remove a row
    # For each format after the first, the columns that it added. See `migrations`.
    added_in_format: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    row_group_bytes: int = 8 << 20  # a look-up reads a whole row group
    file_bytes: int = 1 << 30
    distinct: tuple[str, ...] = ()  # columns with mostly unique values, written without a dictionary
    hashes: tuple[str, ...] = ()  # columns of random values, written without a dictionary and without compression
    prose: tuple[str, ...] = ()  # columns of long texts, written without statistics
    uncompressed: tuple[str, ...] = ()  # columns that jobs read and write so often that compressing would slow them
    with_statistics: tuple[str, ...] | None = None  # If it is given, only these columns get statistics.
    label_lists: tuple[str, ...] = ()  # lists of texts that repeat often, which a dictionary shortens
    is_compressed: bool = True
    kept: tuple[pa.Field, ...] = ()  # columns copied from the input; they come after the other columns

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
        """Add a column that only some runs write. Like a kept column, it is dropped when a run does not write it."""
        column = pa.field(name, kind, metadata={"comment": comment, _KEPT_MARK: "true"})
        return replace(self, kept=(*self.kept, column))


def is_kept(column: pa.Field) -> bool:
    """Whether a job copied the column from its input. In tables of format 1, only the column's comment shows this."""
    marks = column.metadata or {}
    return _KEPT_MARK.encode() in marks or marks.get(b"comment") == _KEPT_COMMENT.encode()


RANGE_COLUMNS = [
    ("from_day", pa.date32(), "The first day that the result covers"),
    ("to_day", pa.date32(), "The last day"),
]


def range_columns(days: DayRange, rows: int) -> dict[str, pa.Array]:
    return {"from_day": pa.repeat(days.first, rows), "to_day": pa.repeat(days.last, rows)}
