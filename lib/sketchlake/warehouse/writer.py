"""Writes the Parquet files of a table inside tasks. Readers do not see the files until a run commits them.

We do not use Spark's Delta writer. It takes seconds to plan a commit, and it cannot control where a row group ends.
"""

import itertools
import json
import math
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sketchlake import storage
from sketchlake.engine.channels import Channel, Outbox
from sketchlake.errors import UserError
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.files import DataFile

FILES = Channel("files", table=pa.string(), path=pa.string(), size=pa.int64(), stats=pa.string())
_LONGEST_BOUND = 64  # A longer minimum or maximum text is left out of the Delta log.


@dataclass(frozen=True)
class TableWriter:
    location: str
    contract: Contract

    def write(self, batches: Iterable[pa.RecordBatch]) -> Outbox:
        for file in self.files(batches):
            yield from FILES.to(0, pa.RecordBatch.from_pylist([file], FILES.schema))

    def files(self, batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
        """Write the batches in order, and yield a row of FILES for each file.

        The rows of one partition should be next to each other, because each change of partition starts a new file.
        """
        for folder, run in itertools.groupby(self._by_partition(batches), key=lambda item: item[0]):
            groups = _row_groups((batch for _, batch in run), self.contract.row_group_bytes)
            for first in groups:
                yield self._write_file(f"{folder}part-{uuid.uuid4().hex}.parquet", first, groups)

    def _by_partition(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, pa.RecordBatch]]:
        schema = self.contract.schema
        for batch in filter(len, batches):
            rows = batch.select(schema.names).cast(schema)
            if not self.contract.partition_by:
                yield "", rows
            for key in self.contract.partition_by:
                values = rows[key].unique()
                for value in values:
                    own = rows if len(values) == 1 else rows.filter(pc.equal(rows[key], value))
                    yield f"{key}={value}/", own.drop_columns(key)

    def _write_file(self, name: str, first: pa.Table, more: Iterator[pa.Table]) -> dict[str, Any]:
        system, path = storage.filesystem(f"{self.location}/{name}")
        footers: list[pq.FileMetaData] = []
        names = first.schema.names
        contract = self.contract
        try:
            system.create_dir(path.rpartition("/")[0])
            with pq.ParquetWriter(
                path,
                first.schema,
                system,
                use_dictionary=[name for name in names if name not in (*contract.distinct, *contract.hashes)]
                + [f"{name}.list.element" for name in contract.label_lists],
                write_statistics=_with_statistics(contract, first.schema),
                compression=_compression(contract, first.schema),
                store_schema=False,
                metadata_collector=footers,
            ) as file:
                size = 0
                for group in itertools.chain([first], more):
                    file.write_table(group, len(group))
                    if (size := size + group.nbytes) >= contract.file_bytes:
                        break
        except OSError as error:
            raise UserError(f"Cannot write to {self.location}: {error}. Check its free space and rights.") from None
        stats = json.dumps(_statistics(footers[0], names))
        return {"table": contract.name, "path": name, "size": system.get_file_info(path).size, "stats": stats}

    def data_file(self, file: dict[str, Any]) -> DataFile:
        """Return a row of FILES as a DataFile, so that the file can be read before it is committed."""
        schema = pa.schema([column.remove_metadata() for column in self.contract.schema])
        folders = re.findall("(.+)=(.+)/", file["path"])
        partition = {key: pa.scalar(value).cast(schema.field(key).type).as_py() for key, value in folders}
        rows = json.loads(file["stats"])["numRecords"]
        return DataFile(f"{self.location}/{file['path']}", partition, rows, file["size"], schema)


def _with_statistics(contract: Contract, schema: pa.Schema) -> list[str]:
    if contract.with_statistics is not None:
        return list(contract.with_statistics)
    return [field.name for field in schema if field.type != pa.binary() and field.name not in contract.prose]


def _compression(contract: Contract, schema: pa.Schema) -> str | dict[str, str]:
    exempt = (*contract.hashes, *contract.uncompressed)
    if not (contract.is_compressed and exempt):
        return "snappy" if contract.is_compressed else "none"
    paths = (path for field in schema if field.name not in exempt for path in _paths(field.name, field.type))
    return dict.fromkeys(paths, "snappy")


def _paths(name: str, kind: pa.DataType) -> list[str]:
    """The names by which Parquet knows the values of a column."""
    if pa.types.is_map(kind):
        return [f"{name}.key_value.key", f"{name}.key_value.value"]
    return [f"{name}.list.element" if pa.types.is_list(kind) else name]


def _row_groups(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    room = size  # the byte of the current batch at which the row group is full
    for batch in batches:
        ends = np.cumsum(_row_bytes(batch))
        start = 0
        while (stop := int(ends.searchsorted(room)) + 1) <= len(batch):
            yield pa.Table.from_batches([*waiting, batch[start:stop]])
            waiting = []
            start = stop
            room = ends[stop - 1] + size
        if start < len(batch):
            waiting.append(batch[start:])
        room -= ends[-1]
    if waiting:
        yield pa.Table.from_batches(waiting)


def _row_bytes(batch: pa.RecordBatch) -> Any:
    """Estimate the bytes of each row.

    Text and binary values are measured one by one, because their sizes vary widely. Other columns use their average
    size.
    """
    sizes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        if column.type in (pa.binary(), pa.string()):
            sizes += pc.binary_length(column).fill_null(0).to_numpy()
        else:
            sizes += 1 + column.nbytes // len(batch)
    return sizes


def _statistics(footer: pq.FileMetaData, names: list[str]) -> dict[str, Any]:
    """Return the file's statistics in the form of the Delta log.

    Readers never skip a file by a column that is left out.
    """
    least = {}
    most = {}
    nulls = {}
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    for place in range(footer.num_columns):
        name = footer.schema.column(place).path
        known = [group.column(place).statistics for group in groups]
        if name not in names or any(each is None for each in known):  # nested, or bytes
            continue
        nulls[name] = sum(each.null_count for each in known)
        filled = [each for each in known if each.num_values]
        if filled and all(each.has_min_max for each in filled):
            low, high = min(each.min for each in filled), max(each.max for each in filled)
            if _is_plain(low) and _is_plain(high):
                least[name], most[name] = low, high
    return {"numRecords": footer.num_rows, "minValues": least, "maxValues": most, "nullCount": nulls}


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_BOUND
    return type(value) is int or (type(value) is float and math.isfinite(value))
