"""A table's columns and layout. docs/tables.md is checked against each contract."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import pyarrow as pa

from sketchlake.days import DayRange

INSTANT = pa.timestamp("us", "UTC")
FORMAT_VERSION = 1
FORMAT_PROPERTY = "sketchlake.format"


@dataclass(frozen=True)
class Contract:
    name: str
    grain: str
    columns: list[tuple[str, pa.DataType, str]]  # name, type, comment
    partition_by: list[str] = field(default_factory=list)
    row_group_bytes: int = 8 << 20  # a look-up reads a whole row group
    file_bytes: int = 1 << 30
    distinct: tuple[str, ...] = ()  # columns that a dictionary would not shorten

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([pa.field(name, kind, metadata={"comment": text}) for name, kind, text in self.columns])

    def with_kept(self, fields: Iterable[pa.Field]) -> "Contract":
        return replace(
            self, columns=[*self.columns, *((each.name, each.type, "Kept from the input") for each in fields)]
        )


RANGE_COLUMNS = [
    ("from_day", pa.date32(), "The first day that the result covers"),
    ("to_day", pa.date32(), "The last day"),
]


def range_columns(days: DayRange, rows: int) -> dict[str, pa.Array]:
    return {"from_day": pa.repeat(days.first, rows), "to_day": pa.repeat(days.last, rows)}
