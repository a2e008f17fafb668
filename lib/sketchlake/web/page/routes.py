"""Collects the page's private routes. They are left out of the OpenAPI description."""

from typing import Any

from fastapi import APIRouter

from sketchlake.web.page import articles, audiences, items, merchants, nearby, review, runs, segments
from sketchlake.web.routes.parameters import Opened

router = APIRouter(prefix="/page", include_in_schema=False)


@router.get("/settings")
async def settings(lake: Opened) -> dict[str, Any]:
    config = lake.config
    return config.web.model_dump() | {"sources": list(config.merchants.sources) if config.merchants else []}


for view in (audiences, segments, articles, items, merchants, review, nearby, runs):
    router.include_router(view.router)
