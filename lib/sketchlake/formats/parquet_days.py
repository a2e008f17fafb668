"""Saves the decoding of a time column, when a job needs only the day and a row group's statistics tell it."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake.sources.columns import Column
from sketchlake.sources.ids import is_text
from sketchlake.sources.source import Request
from sketchlake.sources.times import to_days


class SkippableTime(NamedTuple):
    column: str
    type: pa.DataType
    zone: str

    def of_the_one_day(self, chunk: pq.ColumnChunkMetaData) -> pa.Scalar | None:
        """The first time of a row group, if every row has a time on the same day."""
        known = chunk.statistics
        if chunk.physical_type != "INT64" or not (known and known.has_min_max and known.null_count == 0):
            return None
        ends = pa.array([known.min_raw, known.max_raw], pa.int64()).view(self.type)
        first, last = to_days(ends, self.zone)
        return ends[0] if 0 < first == last else None


def skippable_time(request: Request, found: dict[str, Column | None]) -> SkippableTime | None:
    """The time column, if nothing but its day can reach a result.

    A rejected row is stored with its values. So every other required column must have a type that no job rejects.
    """
    if not request.day_of or not (time := found.get(request.day_of.column)):
        return None
    expressions = filter(None, [*request.computed.values(), *request.conditions.values(), request.where])
    ids = [name for name in request.required if name != request.day_of.column]
    others = [*ids, *request.labels, *request.carried, *(name for each in expressions for name in each.columns())]
    if not pa.types.is_timestamp(time.type) or len(time.path) > 1 or time in map(found.get, others):
        return None
    kinds = [column.type if (column := found.get(name)) else pa.null() for name in ids]
    if not all(is_text(kind) or pa.types.is_integer(kind) for kind in kinds):
        return None
    return SkippableTime(time.path[0], time.type, request.day_of.zone)
