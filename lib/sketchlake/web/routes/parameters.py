"""The parameters that several routes take."""

from datetime import date
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import Field

from sketchlake.lake import Lake


async def _lake(request: Request) -> Lake:
    return request.app.state.lake


async def _days(first: Annotated[date | None, Query(alias="from")] = None, to: date | None = None) -> dict[str, Any]:
    return {"from_day": first, "to_day": to}


Opened = Annotated[Lake, Depends(_lake)]
Days = Annotated[dict[str, Any], Depends(_days)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Name = Annotated[str | None, Field(max_length=200)]
