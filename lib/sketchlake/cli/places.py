"""The commands about places."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sketchlake.cli.options import DEFAULT_CONFIG, ConfigFile, Json
from sketchlake.cli.output import as_json_text, show
from sketchlake.config_file import load_config
from sketchlake.errors import UserError

if TYPE_CHECKING:
    from sketchlake.places.questions.nearby import Nearby
    from sketchlake.places.store import PlaceStore

log = logging.getLogger(__name__)

_RANGES_SHOWN = 20


def nearby(
    stop: Annotated[list[str] | None, typer.Option(metavar="LAT,LON", help="A stop. Repeat it for more stops.")] = None,
    radius: Annotated[
        float | None,
        typer.Option(metavar="METRES", help="The largest distance. It is required unless you give --limit."),
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    stops: Annotated[Path | None, typer.Option(metavar="FILE", help="A file of stops, or a route.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Show only the nearest N places.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A condition on the columns in `keep`.")] = None,
    along: Annotated[bool, typer.Option("--along", help="Measure from the lines between the stops.")] = False,
    datum: Annotated[str | None, typer.Option(help="The datum of the stops: wgs84 (default), gcj02 or bd09.")] = None,
    as_json: Json = False,
    geojson: Annotated[bool, typer.Option("--geojson", help="Print a GeoJSON feature collection.")] = False,
    map_file: Annotated[Path | None, typer.Option("--map", metavar="FILE", help="Write a map, as HTML.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show how much of the table was read.")] = False,
) -> None:
    """Show the places near any of the stops, nearest first."""
    from sketchlake.places.questions import nearby as search
    from sketchlake.places.stops import route_of
    from sketchlake.places.store import PlaceStore
    from sketchlake.places.tables import PLACES
    from sketchlake.warehouse.reader import result_table

    if stop and stops:
        raise UserError("Give either --stop or --stops, so that the order of the stops is clear.")
    route = route_of(stops or stop or [], datum or "wgs84")
    settings = load_config(config)
    store = PlaceStore(result_table(settings.warehouse, PLACES, "places"))
    found = search.nearby(store, route, radius, limit, where, along, settings.timezone)
    if datum is None and settings.places and (own := settings.places.datum) != "wgs84":
        log.info(
            "The stops are taken as WGS84, and the places came as %s. For stops of their map, add --datum %s.", own, own
        )
    if map_file:
        from sketchlake.places.questions.map_page import write_map

        write_map(found, map_file)
        log.info("Wrote %s.", map_file)
    if geojson:
        print(as_json_text(found.__geo_interface__))
    else:
        show(found, as_json, [name for name in found.table.column_names if name not in ("lat", "lon")])
    if explain:
        _explain(found, store)
    if not found:
        log.info("No place is near.%s", _SWAPPED if search.seems_swapped(store, route.points) else "")


_SWAPPED = " Latitude and longitude seem to be swapped, in the stops or in `places`. Swapping them finds places."


def _explain(found: "Nearby", store: "PlaceStore") -> None:
    ranges = found.ranges
    effort = found.effort
    table = store.snapshot
    lines = [f"{len(ranges):,} geohash ranges cover {found.radius:,g} m around {len(found.stops):,} stop(s):"]
    lines += [f"  >= {low or '0':12}  < {high}" for low, high in ranges[:_RANGES_SHOWN]]
    lines += [f"  and {len(ranges) - _RANGES_SHOWN:,} more"] * (len(ranges) > _RANGES_SHOWN)
    lines += [
        f"files read:        {effort.files:,} of {len(table.files):,}",
        f"row groups read:   {effort.row_groups:,}",
        f"rows read:         {effort.rows:,} of {table.rows:,}",
        f"rows in the cover: {effort.rows_in_cover:,}",
        f"rows returned:     {len(found):,}",
    ]
    log.info("%s", "\n".join(lines))
