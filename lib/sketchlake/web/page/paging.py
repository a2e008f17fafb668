"""The common response for all lists: one page of rows with the total count, or all rows as a download."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import Depends, Query

from sketchlake.web.page.downloads import download

Row = dict[str, Any]

_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Rows:
    """A list whose rows are built only when they are needed."""

    total: int
    between: Callable[[int, int], list[Row]]

    @classmethod
    def of(cls, rows: "Rows | pa.Table | Sequence[Any]") -> "Rows":
        """The items of a sequence must be dicts or dataclasses."""
        if isinstance(rows, Rows):
            return rows
        if isinstance(rows, pa.Table):
            return cls(len(rows), lambda start, end: rows[start:end].to_pylist(maps_as_pydicts="strict"))
        return cls(
            len(rows), lambda start, end: [row if isinstance(row, dict) else vars(row) for row in rows[start:end]]
        )

    def batches(self) -> Iterator[list[Row]]:
        for start, end in itertools.pairwise([*range(0, self.total, _ROWS_AT_ONCE), self.total]):
            yield self.between(start, end)


@dataclass
class _Paging:
    page: Annotated[int, Query(ge=1)] = 1
    size: Annotated[int, Query(ge=1, le=5000)] = 20
    format: Literal["csv", "xlsx"] | None = None

    def answer(self, name: str, listed: Rows | pa.Table | Sequence[Any], **more: object) -> Any:
        """A page number past the end gives the last page, because a list can shrink while a user looks at it."""
        rows = Rows.of(listed)
        if self.format:
            return download(name, self.format, rows.total, rows.batches())
        start = min(self.page - 1, max(rows.total - 1, 0) // self.size) * self.size
        shown = rows.between(start, min(start + self.size, rows.total)) if rows.total else []
        return {"total": rows.total, "start": start, "rows": shown, **more}


Paging = Annotated[_Paging, Depends()]
