"""One run of a job: it takes the warehouse's lock, replaces rows in tables, and ends with its row in `runs`."""

import functools
import operator
import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake import storage
from sketchlake.days import ALL_DAYS, DayRange
from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages, Stream
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import Engine, EngineRequest, Workload
from sketchlake.engine.session import open_engine
from sketchlake.warehouse.appending import append, table_of
from sketchlake.warehouse.commits import commit
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.locks import locked
from sketchlake.warehouse.reader import DataFile, Snapshot
from sketchlake.warehouse.rejects import REJECTED
from sketchlake.warehouse.runs import latest_runs
from sketchlake.warehouse.tables import REJECTS, RUNS
from sketchlake.warehouse.task_reading import read_files
from sketchlake.warehouse.writer import FILES, TableWriter


class Write(NamedTuple):
    """One commit. The rows replace all the table's, or those of some partitions, unless they are appended."""

    contract: Contract
    rows: Stream | None = None  # none if tasks have written them already
    partitions: Sequence[object] | None = None
    appends: bool = False


class Run:
    def __init__(self, warehouse: str, job: str) -> None:
        self.warehouse, self.job = warehouse, job
        self.step = Steps()
        self.id = os.environ.get("SKETCHLAKE_RUN_ID") or uuid.uuid4().hex
        self.started_at = datetime.now(UTC)
        self._tables: dict[str, Contract] = {}

    def engine(self, zone: str, *workloads: Workload) -> AbstractContextManager[Engine]:
        return open_engine(EngineRequest(), zone, self.step, Workload.merged(workloads), self.warehouse)

    def lock(self) -> AbstractContextManager[None]:
        """Runs take turns to commit, so that the tables that one writes agree."""
        return locked(self.warehouse)

    def table(self, contract: Contract, properties: Mapping[str, str] = {}) -> Snapshot:
        """The table as it stands, created with these properties if it is new. The run's row will name its version."""
        self._tables[contract.name] = contract
        return table_of(self.warehouse, contract, properties)

    def writer(self, contract: Contract) -> TableWriter:
        return TableWriter(f"{self.warehouse}/{contract.name}", contract)

    def write(self, *writes: Write, written: Messages | None = None) -> None:
        """One Spark job writes every file, so the commits follow each other within milliseconds."""
        sent = [written] if written else []
        for write in writes:
            self.table(write.contract)
            sent += [write.rows.map(self.writer(write.contract).write)] if write.rows else []
        files = functools.reduce(operator.add, sent).collect(FILES)[0].to_pylist() if sent else []
        for write in writes:
            self._commit(write, [file for file in files if file["table"] == write.contract.name])

    def _commit(self, write: Write, files: list[dict[str, Any]]) -> None:
        commit(self.writer(write.contract), files, self.id, write.partitions, write.appends)

    def discard(self, files: pa.RecordBatch) -> None:
        """Delete FILES that will not be committed."""
        for file in files.to_pylist():
            system, path = storage.filesystem(f"{self.warehouse}/{file['table']}/{file['path']}")
            system.delete_file(path)

    def rejects(self) -> list[DataFile]:
        """The job's own, as they stand."""
        return sorted(part for part in self.table(REJECTS).files if part.partition["job"] == self.job)

    def replace_rejects(self, rejects: Messages, keeps: Callable[[str], bool] = lambda file: False) -> None:
        """Replace the job's rejects with REJECTED, except those of the files that it `keeps`."""
        stored = self.rejects()
        origins: set[str] = set()
        for part in stored:
            for batch in part.open().iter_batches(columns=["file"]):
                origins.update(batch["file"].unique().to_pylist())
        rejects, kept = rejects[REJECTED], set(filter(keeps, origins))
        if rejects.is_empty and kept == origins:
            return
        if kept:
            send = functools.partial(_send_rejects_of, list(kept))
            rejects += read_files(rejects.engine, stored, list(REJECTED.columns), send)
        write = functools.partial(_write_rejects, self.writer(REJECTS), self.job)
        with self.step("rejects", "Writing rejects"):
            self.write(Write(REJECTS, partitions=[self.job]), written=rejects.stream(REJECTED).map(write))

    def previous(self) -> dict[str, Any] | None:
        """The job's last finished run."""
        return next((row for row in latest_runs(self.warehouse) if row["job"] == self.job), None)

    def finish(self, counts: Mapping[str, int], days: DayRange = ALL_DAYS, **more: object) -> None:
        row = more | {
            "run_id": self.id,
            "job": self.job,
            "from_day": days.first,
            "to_day": days.last,
            "started_at": self.started_at,
            "finished_at": datetime.now(UTC),
            "counts": list(counts.items()),
            "timings": list(self.step.seconds.items()),
            "versions": [(name, self.table(contract).version) for name, contract in self._tables.items()],
        }
        append(self.warehouse, RUNS, pa.Table.from_pylist([row], RUNS.schema))


def _send_rejects_of(files: list[str], rows: pa.RecordBatch) -> Outbox:
    return REJECTED.to(0, rows.filter(pc.is_in(rows["file"], pa.array(files, pa.string()))))


def _write_rejects(writer: TableWriter, job: str, batches: Iterable[pa.RecordBatch]) -> Outbox:
    return writer.write(rows.append_column("job", pa.repeat(job, len(rows))) for rows in batches)
