"""Writes a table's Parquet files inside Spark tasks. No reader sees them until a run commits them.

Spark's own Delta writer takes seconds to plan a commit, and cannot say where a row group ends.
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
_LONGEST_BOUND = 64  # characters of a least or greatest value that are worth a place in the log


@dataclass(frozen=True)
class TableWriter:
    location: str
    contract: Contract

    def write(self, batches: Iterable[pa.RecordBatch]) -> Outbox:
        for file in self.files(batches):
            yield from FILES.to(0, pa.RecordBatch.from_pylist([file], FILES.schema))

    def files(self, batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
        """Rows of FILES. They keep the order of the rows, and those of one partition should come together."""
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
        names, contract = first.schema.names, self.contract
        try:
            system.create_dir(path.rpartition("/")[0])
            with pq.ParquetWriter(
                path,
                first.schema,
                system,
                use_dictionary=[name for name in names if name not in contract.distinct],
                write_statistics=[
                    field.name
                    for field in first.schema
                    if field.type != pa.binary() and field.name not in contract.prose
                ],
                compression="snappy" if contract.is_compressed else "none",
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
        """A row of FILES, to be read before it is committed."""
        schema = pa.schema([column.remove_metadata() for column in self.contract.schema])
        folders = re.findall("(.+)=(.+)/", file["path"])
        partition = {key: pa.scalar(value).cast(schema.field(key).type).as_py() for key, value in folders}
        rows = json.loads(file["stats"])["numRecords"]
        return DataFile(f"{self.location}/{file['path']}", partition, rows, file["size"], schema)


def _row_groups(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    room = size
    for batch in batches:
        ends, start = np.cumsum(_row_bytes(batch)), 0
        while (stop := int(ends.searchsorted(room)) + 1) <= len(batch):
            yield pa.Table.from_batches([*waiting, batch[start:stop]])
            waiting, start, room = [], stop, ends[stop - 1] + size
        if start < len(batch):
            waiting.append(batch[start:])
        room -= ends[-1]
    if waiting:
        yield pa.Table.from_batches(waiting)


def _row_bytes(batch: pa.RecordBatch) -> Any:
    """Bytes are counted row by row, as sketches and texts differ a thousandfold. Other columns go by their mean."""
    sizes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        if column.type in (pa.binary(), pa.string()):
            sizes += pc.binary_length(column).fill_null(0).to_numpy()
        else:
            sizes += 1 + column.nbytes // len(batch)
    return sizes


def _statistics(footer: pq.FileMetaData, names: list[str]) -> dict[str, Any]:
    """As Delta's log has them. A column that is left out is never used to skip the file."""
    least, most, nulls = {}, {}, {}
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
