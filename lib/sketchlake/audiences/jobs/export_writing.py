"""Writes a list of users to --out: as one CSV or Parquet file, or as a Delta table."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from sketchlake import storage
from sketchlake.audiences.jobs.export_target import FILE_SUFFIXES
from sketchlake.engine.messages import Messages
from sketchlake.engine.scratch import scratch_folder
from sketchlake.errors import UserError
from sketchlake.sources.files import InputFile
from sketchlake.warehouse.commits import commit
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.writer import FILES, TableWriter

log = logging.getLogger(__name__)

Writing = Callable[[TableWriter], Messages]  # Starts tasks that write the rows, and returns their FILES in order.

# Phone numbers, negative numbers and base64 do not match. They cannot run anything, and programs need them unchanged.
_FORMULA = r"^[=@\t\r]|^[+-].*[^\w.:+/=-]"


def write_users(target: InputFile, contract: Contract, write: Writing, run_id: str) -> None:
    if target.suffix in FILE_SUFFIXES:
        _write_file(target, contract, write)
        return
    try:
        table = DeltaTable.create(target.location, contract.schema, mode="ignore")
    except (DeltaError, OSError) as error:
        raise UserError(f"Cannot write {target.location}: {error}. Choose another --out.") from None
    files = write(TableWriter(target.location, contract)).collect(FILES)[0].to_pylist()
    commit(Snapshot(target.location, table, contract), contract, files, run_id, replaced=None)


def _write_file(target: InputFile, contract: Contract, write: Writing) -> None:
    """Tasks write sorted parts beside the target, and they are streamed into the one file that was asked for."""
    with scratch_folder(target.location.rpartition("/")[0], "Choose another --out.") as staging:
        system, folder = storage.filesystem(staging)
        names = (
            write(TableWriter(staging, replace(contract, is_compressed=False))).collect(FILES)[0]["path"].to_pylist()
        )
        schema = pa.schema([column.remove_metadata() for column in contract.schema])
        parts = (pq.ParquetFile(f"{folder}/{name}", filesystem=system) for name in names)
        batches = (batch.cast(schema) for part in parts for batch in part.iter_batches(1 << 20))
        with system.open_output_stream(f"{folder}/whole", compression=target.codec) as stream:
            is_csv = target.suffix == ".csv"
            with (arrow_csv.CSVWriter if is_csv else pq.ParquetWriter)(stream, schema) as writer:
                for batch in _without_formulas(batches) if is_csv else batches:
                    writer.write_batch(batch)
        system.move(f"{folder}/whole", storage.filesystem(target.location)[1])


def _without_formulas(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    changed = 0
    for batch in batches:
        is_formula = pc.match_substring_regex(batch["user"], _FORMULA)
        changed += is_formula.true_count
        quoted = pc.binary_join_element_wise("'", batch["user"], "")
        yield batch.set_column(0, "user", pc.if_else(is_formula, quoted, batch["user"]))
    if changed:
        log.warning(
            "%d id(s) would be formulas in a spreadsheet, and have an apostrophe in front. "
            "Export to Parquet for them unchanged.",
            changed,
        )
