"""The Runs view."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter

from sketchlake.lake import Lake
from sketchlake.warehouse.reader import open_table
from sketchlake.warehouse.runs import failed_runs, finished_runs
from sketchlake.warehouse.tables import FAILED_RUNS, REJECTS, RUNS
from sketchlake.web.page.facets import Picks, facets, picked
from sketchlake.web.page.paging import Paging, Row
from sketchlake.web.page.state import PageState, State, version_of
from sketchlake.web.routes.parameters import Opened

router = APIRouter()


def _described(run: Row) -> Row:
    return {
        "job": run["job"],
        "state": "failed" if "failed_at" in run else "finished",
        "ended_at": run.get("failed_at") or run["finished_at"],
        **{name: run.get(name) for name in ("seconds", "message", "from_day", "to_day", "engine", "run_id")},
        **{name: run.get(name, {}) for name in ("counts", "timings")},
    }


def _all_runs(lake: Lake, state: PageState) -> list[Row]:
    """Return the finished and the failed runs together, newest first."""
    warehouse = lake.config.warehouse

    def read() -> list[Row]:
        found = map(_described, [*finished_runs(warehouse), *failed_runs(warehouse)])
        return sorted(found, key=lambda run: run["ended_at"], reverse=True)

    return state.index("runs", version_of(open_table(warehouse, RUNS), open_table(warehouse, FAILED_RUNS)), read)


@router.get("/jobs")
def jobs(lake: Opened, state: State, paging: Paging) -> Any:
    """Each job's latest run, with the failures first."""
    oldest_first = _all_runs(lake, state)[::-1]
    successes = {run["job"]: run["ended_at"] for run in oldest_first if run["state"] == "finished"}
    latest = {run["job"]: run | {"last_success": successes.get(run["job"])} for run in oldest_first}
    return paging.answer("jobs", sorted(latest.values(), key=lambda run: (run["state"] != "failed", run["job"])))


@router.get("/runs")
def runs(lake: Opened, state: State, paging: Paging, job: str = "", run_id: str = "", failed: bool = False) -> Any:
    wanted = {"job": job, "run_id": run_id, "state": "failed" if failed else ""}
    found = [run for run in _all_runs(lake, state) if all(value in ("", run[name]) for name, value in wanted.items())]
    return paging.answer("runs", found)


@router.get("/rejects")
def rejects(lake: Opened, state: State, paging: Paging, picks: Picks, job: str, run_id: str, failed: bool) -> Any:
    """The rejects of one run. `failed` is needed because a failed attempt can have the same id as a finished one."""
    if (table := open_table(lake.config.warehouse, REJECTS)) is None:
        return paging.answer("rejects", [])
    columns = ["source", "reason", "file", "row"]
    is_own = (pc.field("run_id") == run_id) & (pc.field("run_failed") == failed)
    finished = (run for run in _all_runs(lake, state) if run["job"] == job and run["state"] == "finished")
    if not failed and next((run["run_id"] for run in finished), None) == run_id:
        is_own |= pc.field("run_id").is_null()  # Rows from format 1 have no run id.

    def read() -> pa.Table:
        found = table.read(None, [("job", "=", job)]).filter(is_own).select(columns)
        return found.sort_by([(name, "ascending") for name in columns])

    rows = state.rows("rejects", (version_of(table), job, str(is_own)), read)
    return paging.answer("rejects", picked(rows, picks), facets=facets(rows, ["reason", "source"]))


@router.get("/tables")
def tables(lake: Opened, paging: Paging) -> Any:
    return paging.answer("tables", lake.tables())
