"""Serves the page's JavaScript libraries. They come from Python packages, so the page needs no internet access."""

from importlib.metadata import distribution

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter()

# For each file, its Python package and its folder in that package.
_FILES = {
    "vue.global.js": ("trame-client", "trame_client/module/vue3-www"),
    "leaflet.js": ("xstatic-leaflet", "xstatic/pkg/leaflet/data"),
    "leaflet.css": ("xstatic-leaflet", "xstatic/pkg/leaflet/data"),
    "leaflet.markercluster.js": ("xstatic-leaflet-markercluster", "xstatic/pkg/leaflet_markercluster/data"),
    "MarkerCluster.css": ("xstatic-leaflet-markercluster", "xstatic/pkg/leaflet_markercluster/data"),
}


@router.get("/libraries/{name}")
def library(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    package, folder = _FILES[name]
    return FileResponse(str(distribution(package).locate_file(f"{folder}/{name}")))
