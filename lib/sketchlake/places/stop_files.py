"""A file or table of stops: the columns that it has, and its rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydantic

from sketchlake import storage
from sketchlake.config import GivenFrame, StopsConfig
from sketchlake.errors import UserError
from sketchlake.formats.geometries import VERTEX
from sketchlake.places.stops import Route
from sketchlake.sources.accounting import RowAccount, is_blank
from sketchlake.sources.opening import open_located, present_columns
from sketchlake.sources.points import PointColumns
from sketchlake.sources.source import Malformed, Request, Source

_TRIP_NAMES, _ID_NAMES = ["trip", "trip_id"], ["stop", "stop_id", "id", "point_id"]


@dataclass(frozen=True)
class StopColumns:
    point: PointColumns
    trip: str | None
    id: str | None
    untyped: bool
    vertex: str | None  # the column that numbers the vertices of each line


def open_stops(
    path: object, trip: str | None = None, stop_id: str | None = None, **keys: str | None
) -> tuple[Source, StopColumns]:
    """Columns that are not named are looked for by their usual names. `keys` are those of a source.

    The path may be a frame.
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
        present.discard("id")  # every placemark has this field, and few fill it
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
    """A bad row stops it, since a stop that is left out would renumber the rest. It gives up past the most."""
    source, columns = open_stops(path, datum=datum)
    account = RowAccount()
    found = [np.empty((0, 2))]
    vertices = [np.empty(0)]
    for batch in source.local_batches():
        if isinstance(batch, Malformed):
            account.reject_lines(batch)
        else:
            points, is_filled = columns.point.read(batch), ~is_blank(batch)
            account.reject_each(batch, is_filled, points.faults.items())
            found.append(np.stack([points.lat, points.lon], axis=1)[is_filled])
            if columns.vertex:
                vertices.append(batch.columns[columns.vertex].fill_null(-1).to_numpy()[is_filled])
        for reason, example in account.tally.examples.items():
            raise UserError(f"A stop cannot be used: {reason}. Mend or remove {example}.")
        if sum(map(len, found)) > most:
            break
    numbers = np.concatenate(vertices)
    # Points are joined in their order. Among lines, only the vertices of each one are.
    return Route(np.concatenate(found), numbers[1:] <= 0 if (numbers >= 0).any() else None)
