"""Reads the data files of a Delta table as Parquet, and drops the rows that deletion vectors mark as deleted."""

import base64
import string
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sketchlake import storage
from sketchlake.arrays.buffers import Array, Mask, offsets_of
from sketchlake.errors import UserError
from sketchlake.formats.parquet import ParquetReader, open_parquet, time_statistics
from sketchlake.sources.columns import Column, find_column
from sketchlake.sources.source import Batch, DirectReader, Piece, Request, reading

# Z85 is the same as Python's base 85, but with a different alphabet.
_Z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
_BASE_85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
_UUID_DIGITS = 20
_PORTABLE_BITMAP = (1681511377).to_bytes(4, "little")


class AddedFile(NamedTuple):
    """A data file, as the Delta log describes it."""

    path: str
    size: int
    rows: int | None
    vector: dict[str, Any] | None
    partition: dict[str, pa.Array]  # one value each; arrays can hold dates that Python cannot


class Share(NamedTuple):
    """The part `number` of a file whose row groups are split into `of` parts."""

    added: AddedFile
    number: int
    of: int


@dataclass
class DeltaReader(DirectReader):
    table: str
    schema: pa.Schema
    request: Request
    field_names: frozenset[str] | None

    def read(self, piece: Piece) -> Iterator[Batch]:
        share = piece.parts
        with reading(piece.file.location), open_parquet(piece.file) as footer:
            if not (groups := self._wanted_groups(footer, share)):
                return
            is_live = self._live_rows(footer, groups, share.added)
            declared = {name: find_column(self.schema, name) for name in self.request.stored_columns}
            # The zone of a time comes from the Delta log, so a file's statistics do not tell its day.
            reader = ParquetReader(replace(self.request, day_of=None), self.field_names)
            for stored in reader.read_groups(piece.file, footer, groups):
                columns = {name: _as_declared(own, declared[name], share.added) for name, own in stored.columns.items()}
                wanted, is_live = np.split(is_live, [len(next(iter(columns.values())))])
                batch = Batch(columns, self.table)
                yield batch if wanted.all() else batch.where(pa.array(wanted))

    def _wanted_groups(self, footer: pq.ParquetFile, share: Share) -> list[int]:
        count = footer.num_row_groups
        window = self.request.window
        groups = [group for group in range(count) if group * share.of // count == share.number]
        if window and (time := find_column(self.schema, window.column)):
            unwanted = window.unwanted(time.value_type)
            known = time_statistics(footer, window)
            return [group for group in groups if known[group].must_be_searched(unwanted)]
        return groups

    def _live_rows(self, footer: pq.ParquetFile, groups: list[int], added: AddedFile) -> Mask:
        """For each row of these groups, whether it is still in the table."""
        sizes = [footer.metadata.row_group(group).num_rows for group in range(footer.num_row_groups)]
        starts = offsets_of(np.array(sizes))
        is_live = np.ones(sum(sizes), bool)
        if added.vector:
            is_live[_deleted_rows(self.table, added.vector)] = False
        return np.concatenate([is_live[starts[group] : starts[group + 1]] for group in groups])


def _as_declared(values: pa.Array, column: Column | None, added: AddedFile) -> pa.Array:
    """Make a column agree with the Delta log.

    The log has the partition values, the columns that were added after the file, and the time zone of timestamps.
    """
    if column is None:
        return values
    if column.path[0] in added.partition:
        return pa.repeat(added.partition[column.path[0]][0], len(values))
    if values.null_count == len(values):
        return pa.nulls(len(values), column.value_type)
    return values.cast(column.value_type, safe=False) if pa.types.is_timestamp(column.value_type) else values


def _deleted_rows(table: str, vector: dict[str, Any]) -> Array:
    """Read one deletion vector. delta-rs can only load the vectors of the whole table, and only on the driver."""
    folder = vector["pathOrInlineDv"][:-_UUID_DIGITS]
    digits = vector["pathOrInlineDv"][-_UUID_DIGITS:]
    name = uuid.UUID(bytes=base64.b85decode(digits.translate(str.maketrans(_Z85, _BASE_85))))
    location = "/".join(filter(None, [table, folder, f"deletion_vector_{name}.bin"]))
    system, path = storage.filesystem(location)
    with reading(location), system.open_input_file(path) as file:
        # The bitmap is after its length, and is followed by its checksum.
        stored = file.read_at(vector["sizeInBytes"] + 4, vector["offset"] + 4)
    bitmap = stored[:-4]
    checksum = int.from_bytes(stored[-4:], "big")
    if zlib.crc32(bitmap) != checksum or not bitmap.startswith(_PORTABLE_BITMAP):
        raise UserError(f"Cannot read the deletion vector {location}: it is damaged. Restore it from a backup.")
    return np.array(BitMap64.deserialize(bitmap.removeprefix(_PORTABLE_BITMAP)).to_array(), np.int64)
