"""Where `dedupe` writes: one file, or a Delta table. It replaces nothing but what an earlier `dedupe` wrote."""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyarrow import fs

from sketchlake import storage
from sketchlake.config import Config
from sketchlake.contracts import CONTRACTS
from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages
from sketchlake.errors import UserError
from sketchlake.formats.json_reader import WHOLE_RECORD
from sketchlake.sources.columns import is_list
from sketchlake.sources.files import InputFile, is_delta_table
from sketchlake.sources.output_paths import check_apart
from sketchlake.warehouse.commits import commit
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.runs import finished_runs
from sketchlake.warehouse.writer import FILES, TableWriter

# A function that runs the tasks that hold the rows, in the order of the rows. Its argument writes a task's batches.
Rows = Callable[[Callable[[Iterable[pa.RecordBatch]], Outbox]], Messages]

_SUFFIXES = (".parquet", ".csv", ".jsonl")


class CleanedCorpus:
    def __init__(self, config: Config, out: str) -> None:
        """Refuses a path that must not be written, before any work."""
        self.location = storage.absolute(out, Path.cwd())
        self._target = InputFile(self.location, 0)
        self.suffix = self._target.suffix
        self._is_file = self.suffix in _SUFFIXES and not (self._target.codec and self.suffix == ".parquet")
        if not self._is_file and re.search(r"\.(?!delta$)[a-z]\w{1,7}$", self.location.lower()):
            raise UserError(
                f"A corpus cannot be written as {self.location}. End --out in .parquet, .csv or .jsonl, or leave the "
                "ending off for a Delta table."
            )
        tables = [f"{config.warehouse}/{contract.name}" for contract in CONTRACTS]
        check_apart(self.location, self._is_file, [*config.input_paths(), *tables])
        marks = {run["settings"] for run in finished_runs(config.warehouse) if run["job"] == "dedupe"}
        if self._mark() not in {None, *marks}:
            raise UserError(
                f"{self.location} exists and is not as `dedupe` left it. Choose another --out, or delete it."
            )

    def _mark(self) -> str | None:
        """A hash that changes with every write to the location. None if the location holds nothing."""
        system, path = storage.filesystem(self.location)
        info = system.get_file_info(path)
        if info.type == fs.FileType.NotFound:
            return None
        state: tuple[object, ...] = info.size, info.mtime_ns
        if not (info.is_file or self._is_file):
            if not system.get_file_info(fs.FileSelector(path)):
                return None
            if is_delta_table(self.location):
                table = DeltaTable(self.location)
                state = table.metadata().id, table.version()
        return hashlib.sha256(repr((self.location, state)).encode()).hexdigest()[:32]

    def check_columns(self, schema: pa.Schema) -> None:
        nested = [field.name for field in schema if pa.types.is_nested(field.type)]
        if nested and self.suffix == ".csv":
            raise UserError(f"CSV cannot hold the column {nested[0]!r}. End --out in .parquet or .jsonl.")

    def write(self, run: Run, schema: pa.Schema, rows: Rows) -> str | None:
        """Returns the mark by which the next run recognises this output."""
        try:
            if self._is_file:
                self._write_file(schema, rows)
            else:
                self._write_table(schema, rows, run.id)
        except (DeltaError, OSError, pa.ArrowInvalid) as error:
            raise UserError(f"Cannot write {self.location}: {error}. Choose another --out.") from None
        return self._mark()

    def _write_table(self, schema: pa.Schema, rows: Rows, run_id: str) -> None:
        contract = _contract([field.with_type(_delta_type(field.type)) for field in schema])
        files = rows(TableWriter(self.location, contract).write).collect(FILES)[0].to_pylist()
        table = DeltaTable.create(self.location, contract.schema, mode="ignore")
        commit(Snapshot(self.location, table, contract), contract, files, run_id, replaced=None)

    def _write_file(self, schema: pa.Schema, rows: Rows) -> None:
        """Tasks write parts beside the target, and they are streamed into the one file that was asked for."""
        staging = f"{self.location.rpartition('/')[0]}/sketchlake-dedupe-{uuid.uuid4().hex}"
        system, folder = storage.filesystem(staging)
        system.create_dir(folder)
        try:
            names = rows(TableWriter(staging, _contract(schema)).write).collect(FILES)[0]["path"].to_pylist()
            parts = (pq.ParquetFile(f"{folder}/{name}", filesystem=system) for name in names)
            groups = (part.read_row_group(group) for part in parts for group in range(part.num_row_groups))
            with system.open_output_stream(f"{folder}/whole", compression=self._target.codec) as stream:
                _write_rows(stream, self.suffix, schema, (group.cast(schema) for group in groups))
            system.move(f"{folder}/whole", storage.filesystem(self.location)[1])
        finally:
            system.delete_dir(folder)


def _contract(fields: Iterable[pa.Field]) -> Contract:
    grain = "One row for each article that `dedupe` has kept."
    return Contract("corpus", grain, [], row_group_bytes=32 << 20).with_kept(fields)


def _delta_type(kind: pa.DataType) -> pa.DataType:
    """The most similar type that a Delta table can store."""
    if is_list(kind):
        return pa.list_(_delta_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_delta_type(field.type)) for field in kind])
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_unsigned_integer(kind):
        return pa.decimal128(20) if kind == pa.uint64() else pa.int64()
    if pa.types.is_time(kind) or pa.types.is_null(kind):
        return pa.string()
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary(), pa.float16(): pa.float32()}.get(kind, kind)


def _write_rows(stream: pa.NativeFile, suffix: str, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    if suffix == ".jsonl":
        for table in tables:
            stream.write("".join(f"{line}\n" for line in _json_lines(table)).encode())
        return
    with (arrow_csv.CSVWriter if suffix == ".csv" else pq.ParquetWriter)(stream, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _json_lines(table: pa.Table) -> Iterable[str]:
    if WHOLE_RECORD in table.column_names:  # a line break in JSON is never within a string
        return pc.replace_substring_regex(table[WHOLE_RECORD], r"\s*[\r\n]\s*", "").to_pylist()
    return (json.dumps(row, ensure_ascii=False, default=str) for row in table.to_pylist())
