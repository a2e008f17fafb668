"""One run of a job, from the first check of its tables to its row in `runs` or `failed_runs`.

A run remembers each table as it first saw it. This is the table's "base". The run commits only if nobody else has
changed the table's rows since then.
"""

import functools
import logging
import operator
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa

from sketchlake import storage
from sketchlake.config import Config
from sketchlake.days import ALL_DAYS, DayRange
from sketchlake.engine.messages import Messages, Stream
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import Engine, EngineRequest, Workload
from sketchlake.engine.session import open_engine
from sketchlake.errors import UserError
from sketchlake.warehouse.appending import append
from sketchlake.warehouse.commits import OvertakenError, check_unchanged, commit
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.features import check_writable
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.locks import locked
from sketchlake.warehouse.migrations import migrated_table
from sketchlake.warehouse.reader import Snapshot, open_table
from sketchlake.warehouse.rejects import REJECTED, Redactor, Rejects
from sketchlake.warehouse.runs import latest_runs
from sketchlake.warehouse.tables import FAILED_RUNS, REJECTS, RUNS
from sketchlake.warehouse.writer import FILES, TableWriter

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 2000
REDACTED_MESSAGE = "The message is not kept, because it named an erased user."


@dataclass(frozen=True)
class RunOptions:
    """The options that every job has."""

    engine: EngineRequest = field(default_factory=EngineRequest)
    run_id: str | None = None
    allow_shrink: bool = False
    arguments: Sequence[object] = ()  # the command line that repeats the run, for use in messages


class Write(NamedTuple):
    """One commit to one table.

    If `partitions` is None, the rows replace the whole table. If it lists partitions, the rows replace those
    partitions. If it is empty, the rows are appended.
    """

    contract: Contract
    rows: Stream | None = None  # None if tasks have already written the files
    partitions: Sequence[object] | None = None
    removed: Sequence[DataFile] = ()  # files that the appended rows replace


class Run:
    def __init__(self, config: Config, job: str, options: RunOptions) -> None:
        self.config = config
        self.warehouse = config.warehouse
        self.job = job
        self.options = options
        self.id = options.run_id or os.environ.get("SKETCHLAKE_RUN_ID") or uuid.uuid4().hex
        self.started_at = datetime.now(UTC)
        self.step = Steps()
        self.held = ExitStack()  # holds the engine and the locks until the run ends
        self.redactor: Redactor | None = None
        self.is_recorded = True
        self._engine: Engine | None = None
        self._is_locked = False
        self._outputs: dict[str, Contract] = {}
        self._bases: dict[str, tuple[Contract, Snapshot | None]] = {}
        self._rejects: Rejects | None = None

    def will_write(self, *contracts: Contract, removes_rows: bool | None = None) -> None:
        """Declare the job's tables before any work, so that a table that cannot be written is refused immediately."""
        self._outputs |= {contract.name: contract for contract in contracts}
        for contract in (*contracts, RUNS):
            if table := open_table(self.warehouse, contract):
                removes = not contract.is_append_only or bool(removes_rows and contract is not RUNS)
                check_writable(table.location, table.delta, removes)

    def engine(self, *workloads: Workload, zone: str | None = None) -> Engine:
        """Return the run's engine. The first call chooses and starts it."""
        if self._engine is None:
            workload = Workload.merged(workloads)
            opening = open_engine(
                self.options.engine, zone or self.config.timezone, self.step, workload, self.warehouse
            )
            self._engine = self.held.enter_context(opening)
        return self._engine

    def lock(self) -> None:
        """Take the lock for commits, and hold it until the run ends.

        So no other run commits between two commits of this run. This method also stops the run if someone has changed
        one of its base tables.
        """
        if not self._is_locked:
            self.held.enter_context(locked(self.warehouse))
            self._is_locked = True
            for contract in self._outputs.values():
                self.base(contract)
        for name in self._bases:  # Check now, so that we do not write files that we cannot commit.
            self._check_base(name)

    def build_on(self, *contracts: Contract) -> None:
        """For a job that builds on its previous run. Wait until that run has ended, and then read these base tables."""
        self.held.enter_context(locked(self.warehouse, self.job))
        for contract in contracts:
            self.base(contract)

    def base(self, contract: Contract) -> Snapshot | None:
        """Return the table as this run first saw it, or as this run's last commit left it."""
        if contract.name not in self._bases:
            self._bases[contract.name] = contract, open_table(self.warehouse, contract)
        return self._bases[contract.name][1]

    def table(self, contract: Contract, properties: Mapping[str, str] = {}) -> Snapshot:
        """Return the base table, ready for writing and with these properties. Create or migrate it if necessary."""
        self._outputs.setdefault(contract.name, contract)
        self.base(contract)
        table = migrated_table(self.warehouse, contract, properties)
        self._check_base(contract.name)
        self._bases[contract.name] = contract, table
        return table

    def _check_base(self, name: str) -> None:
        contract, base = self._bases[name]
        if base:
            check_unchanged(base)
        elif (created := open_table(self.warehouse, contract)) and created.files:
            raise OvertakenError(f"Another run has written {created.location} since this one began. Run it again.")

    def writer(self, contract: Contract) -> TableWriter:
        return TableWriter(f"{self.warehouse}/{contract.name}", contract)

    def write(self, *writes: Write, written: Messages | None = None) -> None:
        """Write all files first and then commit them, so that the commits are only milliseconds apart."""
        self.lock()
        sent = [written] if written else []
        sent += [write.rows.map(self.writer(write.contract).write) for write in writes if write.rows]
        self.commit(writes, functools.reduce(operator.add, sent).collect(FILES)[0].to_pylist() if sent else [])

    def commit(self, writes: Sequence[Write], files: Sequence[dict[str, Any]]) -> None:
        """Commit FILES that were written under the lock."""
        self.lock()
        for write in writes:
            self._commit(write, [file for file in files if file["table"] == write.contract.name])

    def _commit(self, write: Write, files: list[dict[str, Any]]) -> None:
        contract = write.contract
        table = commit(self.table(contract), contract, files, self.id, write.partitions, write.removed)
        self._bases[contract.name] = contract, table

    def discard(self, files: Sequence[dict[str, Any]]) -> None:
        """Delete FILES that will not be committed."""
        for file in files:
            system, path = storage.filesystem(f"{self.warehouse}/{file['table']}/{file['path']}")
            system.delete_file(path)

    def reject(self, rows: Messages, is_unread: Callable[[str], bool] = lambda file: False) -> None:
        """Store the REJECTED messages when the run ends. Stored rejects of the files that were not read are kept."""
        self._rejects = Rejects(self.job, self.id, rows[REJECTED], is_unread, self.redactor)

    def _store_rejects(self, run_failed: bool) -> None:
        rejects = self._rejects
        self._rejects = None
        if rejects is None or (run_failed and rejects.rows.is_empty and not self.base(REJECTS)):
            return
        self.lock()
        if written := rejects.write(self.table(REJECTS), run_failed):
            with self.step("rejects", "Writing rejects"):
                self._commit(Write(REJECTS, partitions=[self.job]), written.collect(FILES)[0].to_pylist())

    def previous(self) -> dict[str, Any] | None:
        """The job's last finished run."""
        return latest_runs(self.warehouse).get(self.job)

    def refuse_collapse(self, what: str, now: int, before: float, unit: str) -> None:
        """Stop if the input has shrunk to half or less. Such an input is usually a broken export."""
        if 2 * now <= before > 0 and not self.options.allow_shrink:
            command = self.config.command(*(self.options.arguments or [self.job]), "--allow-shrink")
            raise UserError(
                f"{what} has {now:,} {unit}, and had {before:,.0f}, so no result was replaced. Fix the input. If it "
                f"has really shrunk so much, run again with --allow-shrink ({command})."
            )

    def finish(self, counts: Mapping[str, int], days: DayRange = ALL_DAYS, **more: object) -> None:
        self.lock()
        self._store_rejects(run_failed=False)
        row = self._description() | more
        row |= {
            "from_day": days.first,
            "to_day": days.last,
            "finished_at": datetime.now(UTC),
            "counts": list(counts.items()),
            "timings": list(self.step.seconds.items()),
            "versions": [(name, base.version) for name in self._outputs if (base := self._bases[name][1])],
        }
        append(self.warehouse, RUNS, [row], self.id)

    def _description(self) -> dict[str, object]:
        engine = self._engine.name if self._engine else None
        return {"run_id": self.id, "job": self.job, "started_at": self.started_at, "engine": engine}

    def _record_failure(self, error: BaseException) -> None:
        message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}".removesuffix(": ")
        if self.redactor and self.redactor(pa.array([message]))[0]:
            message = REDACTED_MESSAGE
        row = self._description() | {"failed_at": datetime.now(UTC), "message": message[:_LONGEST_MESSAGE]}
        # `maintain` waits for this lock, so it cannot delete our new file.
        with locked(self.warehouse, "people", quietly=True):
            append(self.warehouse, FAILED_RUNS, [row], self.id)


@contextmanager
def running(config: Config, job: str, options: RunOptions) -> Iterator[Run]:
    """If the block raises, the run is recorded as failed, with its rejects."""
    run = Run(config, job, options)
    try:
        with run.held:
            try:
                yield run
            except Exception:
                # The engine must still be open, because it holds the rejected rows.
                _attempt("rejects", lambda: run._store_rejects(run_failed=True))
                raise
    except (Exception, KeyboardInterrupt) as error:
        if run.is_recorded:
            _attempt("failure", functools.partial(run._record_failure, error))
        raise


def _attempt(what: str, record: Callable[[], None]) -> None:
    """Record a failure, and ignore errors. Its cause, such as a full disk, may stop this too and must not be hidden."""
    try:
        record()
    except Exception as error:
        log.debug("Cannot record the run's %s: %s", what, error)
