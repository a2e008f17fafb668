"""Opens a file or a table of stops, finds its columns, and reads its rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydantic

from sketchlake import storage
from sketchlake.arrays.buffers import Array
from sketchlake.config import GivenFrame, StopsConfig
from sketchlake.errors import UserError
from sketchlake.formats.geometries import VERTEX
from sketchlake.places.stops import Route
from sketchlake.sources.accounting import RowAccount, is_blank
from sketchlake.sources.opening import open_located, present_columns
from sketchlake.sources.points import PointColumns
from sketchlake.sources.source import Batch, Malformed, Request, Source

_TRIP_NAMES = ["trip", "trip_id"]
_ID_NAMES = ["stop", "stop_id", "id", "point_id"]


@dataclass(frozen=True)
class StopColumns:
    point: PointColumns
    trip: str | None
    id: str | None
    untyped: bool
    vertex: str | None  # the column that numbers the vertices of each line

    def vertices(self, batch: Batch) -> Array:
        """Each row's number in its line, or -1 for a single point."""
        if not self.vertex:
            return np.full(batch.rows, -1, np.int32)
        return batch.columns[self.vertex].fill_null(-1).to_numpy().astype(np.int32)


def open_stops(
    path: object, trip: str | None = None, stop_id: str | None = None, **keys: str | None
) -> tuple[Source, StopColumns]:
    """`path` can also be a data frame. `keys` are the config keys of a source.

    A column that the caller does not name is found by its usual names.
    """
    try:
        given = {key: value for key, value in keys.items() if value}
        located = {"path": storage.absolute(path, Path.cwd())} if isinstance(path, str) else {}
        config = StopsConfig.model_validate(located | given)
    except pydantic.ValidationError as invalid:
        raise UserError(f"stops: {invalid.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    if not located:
        config._given = GivenFrame("stops", path)
    present = present_columns(config, [*_TRIP_NAMES, *_ID_NAMES, VERTEX])
    if config.format == "kml" or config.path.lower().endswith(".kml"):
        present.discard("id")  # Every placemark has this field, but it is usually empty.
    vertex = VERTEX if VERTEX in present else None
    trip = trip or next((name for name in _TRIP_NAMES if name in present), None)
    stop_id = stop_id or next((name for name in _ID_NAMES if name in present), None)
    source, point = open_located(
        "stops", config, Request([name for name in (trip, stop_id, vertex) if name]), guesses=True
    )
    if point is None:
        raise UserError(
            f"{config.origin} has no geometry, and no columns `lat` and `lon`. Give it a header with those."
        )
    return source, StopColumns(point, trip, stop_id, source.untyped, vertex)


def read_stops(path: str, most: int, datum: str) -> Route:
    """Reads a file as one trip, and stops reading when it has more than `most` stops.

    A bad row is an error, because leaving it out would change the numbers of the later stops.
    """
    source, columns = open_stops(path, datum=datum)
    account = RowAccount()
    positions = [np.empty((0, 2))]
    vertices = [np.empty(0, np.int32)]
    count = 0
    for batch in source.local_batches():
        if isinstance(batch, Malformed):
            account.reject_lines(batch)
        else:
            points = columns.point.read(batch)
            is_filled = ~is_blank(batch)
            account.reject_each(batch, is_filled, points.faults.items())
            positions.append(np.stack([points.lat, points.lon], axis=1)[is_filled])
            vertices.append(columns.vertices(batch)[is_filled])
            count += int(is_filled.sum())
        for reason, example in account.tally.examples.items():
            raise UserError(f"A stop cannot be used: {reason}. Correct or remove {example}.")
        if count > most:
            break
    return Route.of_trips(np.concatenate(positions), np.concatenate(vertices), np.array([0, count]))
