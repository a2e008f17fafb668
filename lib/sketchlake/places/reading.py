"""Reads the `[places]` source. Each row becomes an id, a point and the kept columns."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Mask
from sketchlake.config import Config, required
from sketchlake.errors import UserError
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.columns import find_column
from sketchlake.sources.ids import as_text, plain
from sketchlake.sources.opening import open_located
from sketchlake.sources.points import PointColumns
from sketchlake.sources.source import Batch, Request, Source


@dataclass(frozen=True)
class PlaceParser:
    id: str
    point: PointColumns
    keep: dict[str, str]
    kept: pa.Schema
    untyped: bool
    zone: str

    def parse(self, batch: Batch, account: RowAccount) -> tuple[dict[str, pa.Array], Mask]:
        """The columns of all rows, and a mask of the rows that can be used."""
        ids, usable = account.usable_ids(batch, self.id, self.untyped)
        points = self.point.read(batch)
        usable = account.reject_each(batch, usable, points.faults.items())
        kept = {field.name: self._stored(batch.columns[self.keep[field.name]], field.type) for field in self.kept}
        return {"id": ids, "lat": pa.array(points.lat), "lon": pa.array(points.lon), **kept}, usable

    def _stored(self, column: pa.Array, kind: pa.DataType) -> pa.Array:
        column = plain(column)
        if kind == pa.string():
            column = as_text(column)
        elif pa.types.is_floating(column.type):  # Results are printed as JSON, which has no NaN and no infinity.
            column = pc.if_else(np.isfinite(column.to_numpy(zero_copy_only=False)), column, None)
        elif pa.types.is_timestamp(column.type) and not column.type.tz:
            column = pc.assume_timezone(column, self.zone, ambiguous="earliest", nonexistent="latest")
        return column.cast(kind, safe=False)


def open_places(config: Config) -> tuple[Source, PlaceParser]:
    settings = required(config.places, "places")
    source, point = open_located("places", settings, Request([settings.id], [*settings.keep.values()]), guesses=True)
    if point is None:
        raise UserError("places: the input has no geometry, and no columns `lat` and `lon`. Name them with those keys.")
    kept = pa.schema({name: stored_type(source, column) for name, column in settings.keep.items()})
    return source, PlaceParser(settings.id, point, settings.keep, kept, source.untyped, config.timezone)


def stored_type(source: Source, name: str) -> pa.DataType:
    """The type to store a column in. It fits the column in every file, and Delta reader version 1 supports it."""
    found = filter(None, (find_column(schema, name) for schema in source.schemas()))
    kinds = {_delta_type(column.value_type) for column in found if column.value_type != pa.null()}
    if kinds == {pa.int64(), pa.float64()}:
        return pa.float64()
    return kinds.pop() if len(kinds) == 1 else pa.string()


def _delta_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC")
    if pa.types.is_date(kind):
        return pa.date32()
    return kind if kind == pa.bool_() or pa.types.is_decimal128(kind) else pa.string()
