"""The routes for tables, runs and rejects."""

from typing import Any

from fastapi import APIRouter

from sketchlake.operations.listing import TableInfo
from sketchlake.warehouse.runs import rejects_by_reason
from sketchlake.web.routes.parameters import Limit, Opened

router = APIRouter()


@router.get("/tables")
def tables(lake: Opened) -> list[TableInfo]:
    """The size and the age of each table."""
    return lake.tables()


@router.get("/runs")
def runs(lake: Opened, limit: Limit = 20) -> list[dict[str, Any]]:
    """The finished runs, newest first."""
    return lake.runs(limit=limit)


@router.get("/failed-runs")
def failures(lake: Opened, limit: Limit = 20) -> list[dict[str, Any]]:
    """The runs that stopped with an error, newest first."""
    return lake.runs(failed=True, limit=limit)


@router.get("/rejects")
def rejects(lake: Opened) -> list[dict[str, Any]]:
    """Rejected rows by job, source and reason, with an example of each."""
    return rejects_by_reason(lake.config.warehouse)
