"""The `export` job: an audience's ids, as one CSV or Parquet file or as a Delta table."""

import logging
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from sketchlake import storage
from sketchlake.audiences.jobs.exact import membership
from sketchlake.audiences.jobs.export_target import EXPORT, FILE_SUFFIXES, check_target
from sketchlake.audiences.jobs.flags import MEMBERS
from sketchlake.days import DayRange
from sketchlake.engine.channels import Channel, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.sources.files import InputFile
from sketchlake.warehouse.commits import commit
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.writer import FILES, TableWriter

log = logging.getLogger(__name__)

_SCHEMA = MEMBERS.schema
_SAMPLE = Channel.of("sample", _SCHEMA)
_PART_USERS, _SAMPLED = 5_000_000, 500
# Not phone numbers, negative numbers or base64, which programs need as they are and which can run nothing.
_FORMULA = r"^[=@\t\r]|^[+-].*[^\w.:+/=-]"


def export(run: Run, expression: str, out: str, days: DayRange) -> dict[str, int]:
    target = InputFile(storage.absolute(out, Path.cwd()), 0)
    check_target(run.config, target)
    run.will_write()
    found = membership(run, [expression], days, listed=True)
    with run.step("write", f"Writing {out}"):
        members = found.messages.keep()
        counts = found.tally.counts() | {"users": members.totals()["0"]}
        if target.suffix in FILE_SUFFIXES:
            _write_file(members, counts["users"], target)
        else:
            _write_table(members, TableWriter(target.location, EXPORT), run.id)
    run.finish(counts, days)
    return counts


def _write_table(members: Messages, writer: TableWriter, run_id: str) -> None:
    try:
        table = DeltaTable.create(writer.location, EXPORT.schema, mode="ignore")
    except (DeltaError, OSError) as error:
        raise UserError(f"Cannot write {writer.location}: {error}. Choose another --out.") from None
    files = members.stream(MEMBERS).map(writer.write).collect(FILES)[0].to_pylist()
    commit(Snapshot(writer.location, table, EXPORT), EXPORT, files, run_id, replaced=None)


def _write_in_order(members: Messages, users: int, writer: TableWriter) -> list[str]:
    """The files, in the order of their ids. A sample shows where to cut that order into equal parts."""
    parts = parts_for(users, _PART_USERS, members.engine.cores)
    step = users // (_SAMPLED * parts) + 1
    sample = members.map(MEMBERS, lambda rows: _SAMPLE.to(0, rows[::step])).collect(_SAMPLE)[0]["user"].sort()
    cuts = sample.take(np.arange(1, parts) * len(sample) // parts)

    def send(rows: pa.RecordBatch) -> Outbox:
        return MEMBERS.split(pc.search_sorted(cuts, rows["user"]).to_numpy(), parts, rows)

    written = members.map(MEMBERS, send).gather(parts, lambda inbox: writer.write([inbox[MEMBERS].sort_by("user")]))
    return written.collect(FILES)[0]["path"].to_pylist()


def _write_file(members: Messages, users: int, target: InputFile) -> None:
    """Tasks write sorted parts beside the target, and they are streamed into the one file that was asked for."""
    staging = f"{target.location.rpartition('/')[0]}/sketchlake-export-{uuid.uuid4().hex}"
    system, folder = storage.filesystem(staging)
    try:
        system.create_dir(folder)
    except OSError as error:
        raise UserError(f"Cannot write {target.location}: {error}. Choose another --out.") from None
    try:
        names = _write_in_order(members, users, TableWriter(staging, EXPORT))
        parts = (pq.ParquetFile(f"{folder}/{name}", filesystem=system) for name in names)
        batches = (batch.cast(_SCHEMA) for part in parts for batch in part.iter_batches(1 << 20))
        with system.open_output_stream(f"{folder}/whole", compression=target.codec) as stream:
            is_csv = target.suffix == ".csv"
            with (arrow_csv.CSVWriter if is_csv else pq.ParquetWriter)(stream, _SCHEMA) as writer:
                for batch in _without_formulas(batches) if is_csv else batches:
                    writer.write_batch(batch)
        system.move(f"{folder}/whole", storage.filesystem(target.location)[1])
    finally:
        system.delete_dir(folder)


def _without_formulas(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    changed = 0
    for batch in batches:
        is_formula = pc.match_substring_regex(batch["user"], _FORMULA)
        changed += is_formula.true_count
        quoted = pc.binary_join_element_wise("'", batch["user"], "")
        yield pa.record_batch([pc.if_else(is_formula, quoted, batch["user"])], schema=_SCHEMA)
    if changed:
        log.warning(
            "%d id(s) would be formulas in a spreadsheet, and have an apostrophe in front. "
            "Export to Parquet for them unchanged.",
            changed,
        )
