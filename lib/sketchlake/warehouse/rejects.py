"""Writes the rows that a job could not use to the table `rejects`."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Mask, as_mask
from sketchlake.engine.channels import Channel, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.task_reading import read_files
from sketchlake.warehouse.writer import TableWriter

REJECTED = Channel("rejected", source=pa.string(), file=pa.string(), reason=pa.string(), row=pa.string())
_STORED = Channel.of("stored rejects", REJECTS.schema)

Redactor = Callable[[pa.Array], Mask]  # marks the texts that must not be stored


@dataclass(frozen=True)
class Rejects:
    """The rejects of one run. They are written when the run ends, so that each row can say whether the run failed.

    A finished run replaces the stored rejects of the files that it read. A failed run keeps them, because they still
    explain the current results. Both kinds of run delete the rejects of earlier failed runs.
    """

    job: str
    run_id: str
    rows: Messages  # on the channel REJECTED
    is_unread: Callable[[str], bool]  # whether the run did not read this file
    redactor: Redactor | None

    def write(self, table: Snapshot, run_failed: bool) -> Messages | None:
        """Write the job's partition, and return its FILES. Return None if the partition does not change."""
        stored = [file for file in table.files if file.partition["job"] == self.job]
        origins, has_failed_rows = _origins(stored)
        kept = origins if run_failed else set(filter(self.is_unread, origins))
        if self.rows.is_empty and kept == origins and not has_failed_rows:
            return None
        writer = TableWriter(table.location, REJECTS)
        own = functools.partial(_write_own, writer, self.job, self.run_id, run_failed, self.redactor)
        written = self.rows.stream(REJECTED).map(own)
        if kept:
            carried = read_files(self.rows.engine, stored, REJECTS.schema.names, functools.partial(_carry, list(kept)))
            written += carried.stream(_STORED).map(writer.write)
        return written


def _origins(stored: list[DataFile]) -> tuple[set[str], bool]:
    """Return the input files that have rejects from finished runs, and whether there are rejects of a failed run."""
    origins: set[str] = set()
    has_failed_rows = False
    for batch in (batch for file in stored for batch in file.batches(["file", "run_failed"])):
        is_failed = as_mask(batch["run_failed"])
        origins.update(batch["file"].filter(~is_failed).unique().to_pylist())
        has_failed_rows |= bool(is_failed.any())
    return origins, has_failed_rows


def _carry(files: list[str], rows: pa.RecordBatch) -> Outbox:
    is_kept = as_mask(pc.is_in(rows["file"], pa.array(files, pa.string()))) & ~as_mask(rows["run_failed"])
    return _STORED.to(0, rows.filter(is_kept))


def _write_own(
    writer: TableWriter,
    job: str,
    run_id: str,
    run_failed: bool,
    redactor: Redactor | None,
    batches: Iterable[pa.RecordBatch],
) -> Outbox:
    def labelled(rows: pa.RecordBatch) -> pa.RecordBatch:
        rows = rows.filter(~redactor(rows["row"])) if redactor else rows
        labels: dict[str, Any] = {"job": job, "run_id": run_id, "run_failed": run_failed}
        for name, value in labels.items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        return rows

    return writer.write(map(labelled, batches))
