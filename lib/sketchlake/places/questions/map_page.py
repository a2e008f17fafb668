"""The result of `nearby` as a web page with a map."""

import re
from pathlib import Path

import folium
import numpy as np

from sketchlake.errors import UserError
from sketchlake.places.questions.nearby import Nearby, Place

MOST_PLACES = 50_000
_STOP_COLOUR = "#c2410c"
_PLACE_COLOUR = "#1d4ed8"


def write_map(found: Nearby, path: Path) -> None:
    if len(found) > MOST_PLACES:
        raise UserError(f"A map takes {MOST_PLACES:,} places, and {len(found):,} were found. Add --limit.")

    def near_first_stop(lon: float) -> float:
        """Shifts a longitude by whole turns, so that a trip across the date line is drawn in one piece."""
        return lon - 360 * round((lon - found.stops[0, 1]) / 360)

    stops = [[lat, near_first_stop(lon)] for lat, lon in found.stops.tolist()]
    spots = [[place["lat"], near_first_stop(place["lon"])] for place in found]
    page = folium.Map(prefer_canvas=True, control_scale=True)
    for line in found.route.lines() if found.along else []:
        folium.PolyLine([stops[number] for number in line], color=_STOP_COLOUR, weight=2).add_to(page)
    for number, stop in enumerate(stops):
        folium.Circle(stop, found.radius, color=_STOP_COLOUR, weight=1, interactive=False).add_to(page)
        folium.CircleMarker(stop, 7, color=_STOP_COLOUR, fill=True, fill_opacity=1, tooltip=f"Stop {number}").add_to(
            page
        )
    features = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": spot[::-1]}, "properties": _label(place)}
        for spot, place in zip(spots, found, strict=True)
    ]
    if features:
        folium.GeoJson(
            {"type": "FeatureCollection", "features": features},
            marker=folium.CircleMarker(radius=4, color=_PLACE_COLOUR, weight=1, fill=True, fill_opacity=0.7),
            tooltip=folium.GeoJsonTooltip(["label"], labels=False),
        ).add_to(page)
    everything = np.array(stops + spots)
    page.fit_bounds([everything.min(0).tolist(), everything.max(0).tolist()], padding=(40, 40), max_zoom=17)
    try:
        page.save(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def _label(place: Place) -> dict[str, str]:
    shown = place | {"distance_m": round(place["distance_m"]), "lat": None, "lon": None}
    return {"label": "<br>".join(_escaped(f"{name}: {value}") for name, value in shown.items() if value is not None)}


def _escaped(text: str) -> str:
    """The text passes through Jinja, JavaScript and HTML. Each has its own special characters, so all are escaped."""
    return re.sub(r"[^\w .,:-]", lambda special: f"&#{ord(special.group())};", text)
