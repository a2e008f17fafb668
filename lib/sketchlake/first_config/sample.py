"""The first rows of an input, with simple statistics of each column."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.config import SourceConfig
from sketchlake.errors import UserError
from sketchlake.sources.columns import column_names, find_column, fold, is_list
from sketchlake.sources.ids import as_text, is_list_of_values, is_single_value, plain
from sketchlake.sources.opening import open_source, schemas_of
from sketchlake.sources.source import Batch, Request
from sketchlake.sources.times import AMBIGUOUS, MISSING, to_days

_ROWS = 50_000
_MOST_COLUMNS = 300


@dataclass(frozen=True)
class Sampled:
    name: str
    values: pa.Array  # in their stored type; the items of arrays are flattened
    is_array: bool

    @property
    def texts(self) -> pa.Array:
        """The values that are not empty, as text."""
        texts = as_text(self.values).drop_null()
        return texts.filter(pc.not_equal(texts, ""))

    @property
    def distinct(self) -> int:
        return len(self.texts.unique())

    @property
    def length(self) -> float:
        return pc.mean(pc.utf8_length(self.texts)).as_py() or 0

    @property
    def is_unique(self) -> bool:
        return not self.is_array and self.distinct == len(self.texts) >= 0.95 * len(self.values) > 0

    def share(self, pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(self.texts, pattern).cast(pa.int8())).as_py() or 0

    def time_share(self, date_order: str | None = None) -> float:
        """Return the share of the values that are times. A date that only needs a `date_order` counts as a time."""
        days = to_days(self.values, "UTC", date_order)
        days = days[days != MISSING]
        return float(np.mean((days > 0) | (days == AMBIGUOUS))) if len(days) and not self.is_array else 0

    @property
    def needs_date_order(self) -> bool:
        return bool((to_days(self.values, "UTC") == AMBIGUOUS).any())


@dataclass(frozen=True)
class Sample:
    all_names: list[str]
    columns: list[Sampled]  # only columns of single values, or of arrays of single values
    rows: int

    @classmethod
    def of(cls, config: SourceConfig, usual_names: list[str]) -> "Sample":
        """`usual_names` are common column names. They help to find the header if there is a title above it."""
        schemas = list(schemas_of(config, usual_names))
        names = list(dict.fromkeys(name for schema in schemas for name in column_names(schema)))

        def is_readable(name: str) -> bool:
            kinds = [column.value_type for schema in schemas if (column := find_column(schema, name))]
            is_once = all(schema.names.count(name) <= 1 for schema in schemas)
            return bool(name and kinds and is_once) and all(
                is_single_value(kind) or is_list_of_values(kind) for kind in kinds
            )

        wanted = list(filter(is_readable, names))[:_MOST_COLUMNS]
        source = open_source("--from", config, Request([], wanted, has_prose=True, allows_label_lists=True))
        batches = (batch for batch in source.local_batches() if isinstance(batch, Batch) and batch.rows)
        first = next(batches, None) if wanted else None
        if first is None:
            raise UserError(f"{config.origin} has no rows to guess from. Check its format and its encoding.")
        return cls(names, [_sampled(name, first.columns[name][:_ROWS]) for name in wanted], min(first.rows, _ROWS))

    def named(self, names: Iterable[str], test: Callable[[Sampled], object] = lambda column: True) -> Sampled | None:
        """Return the column with the first of these names that passes the test.

        Letter case, underscores and hyphens in the names are ignored.
        """
        filled = [column for column in reversed(self.columns) if not column.is_array and len(column.texts)]
        by_name = {_name_key(column.name.rpartition(".")[2]): column for column in filled}
        by_name |= {_name_key(column.name): column for column in filled}
        return next((column for name in names if (column := by_name.get(_name_key(name))) and test(column)), None)


def _sampled(name: str, column: pa.Array) -> Sampled:
    return Sampled(name, plain(column.flatten() if is_list(column.type) else column), is_list(column.type))


def _name_key(name: str) -> str:
    return fold(name).replace("_", "").replace("-", "")
