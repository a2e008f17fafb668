"""Avro container files, read with fastavro. One task reads a whole file."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import cramjam
import fastavro
import pyarrow as pa

from sketchlake.errors import UserError
from sketchlake.sources.columns import find_column
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Batch, DirectReader, DirectSource, Piece, pick_columns, reading, with_partitions

_BATCH_ROWS = 1 << 13
_COMPRESSION = 3
_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_LOGICAL_TYPES = {
    "date": pa.date32(),
    "uuid": pa.string(),
    **dict.fromkeys(("time-millis", "time-micros"), pa.time64("us")),
    **dict.fromkeys(("timestamp-millis", "timestamp-micros"), pa.timestamp("us", "UTC")),
    **dict.fromkeys(("local-timestamp-millis", "local-timestamp-micros"), pa.timestamp("us")),
}


@contextmanager
def _records(file: InputFile) -> Iterator[tuple[pa.Schema, Iterator[Any]]]:
    with reading(file.location), io.BufferedReader(file.open()) as stream:
        try:
            records = fastavro.reader(stream)
            kind = _arrow_type(records.writer_schema, {})
            if not pa.types.is_struct(kind):
                raise UserError(f"{file.location} holds single values, not records with fields. Export it again.")
            yield pa.schema(list(kind)), records
        except (ValueError, EOFError, IndexError, zlib.error, cramjam.DecompressionError) as error:
            raise UserError(
                f"Cannot read {file.location} as Avro: {str(error).rstrip('.')}. Repair it, or check `format`."
            ) from None


def _arrow_type(schema: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    """A union of several types, and a record inside itself, are read as text."""
    if isinstance(schema, list):
        kinds = {_arrow_type(member, named) for member in schema} - {pa.null()}
        return kinds.pop() if len(kinds) == 1 else pa.string()
    if isinstance(schema, str):
        return _TYPES.get(schema) or named.get(schema) or pa.string()
    match schema:
        case {"logicalType": "decimal", "precision": digits}:
            kind = (pa.decimal128 if digits <= 38 else pa.decimal256)(min(digits, 76), schema.get("scale", 0))
        case {"logicalType": name} if name in _LOGICAL_TYPES:
            kind = _LOGICAL_TYPES[name]
        case {"type": "record", "fields": fields}:
            kind = pa.struct({field["name"]: _arrow_type(field["type"], named) for field in fields})
        case {"type": "array", "items": items}:
            kind = pa.list_(_arrow_type(items, named))
        case {"type": "map", "values": values}:
            kind = pa.map_(pa.string(), _arrow_type(values, named))
        case _:
            kind = _arrow_type(schema["type"], named)
    named[schema.get("name", "")] = kind
    return kind


@dataclass
class AvroSource(DirectSource):
    def __post_init__(self) -> None:
        schemas = self.of_each_file(_read_schema)
        self._schemas = {schema: file.location for schema, file in zip(schemas, self.files, strict=True)}

    @property
    def size(self) -> int:
        return _COMPRESSION * super().size

    def schemas(self) -> dict[pa.Schema, str]:
        return self._schemas

    def pieces(self) -> list[Piece]:
        return [Piece(file, file.size) for file in self.files]

    def reader(self) -> DirectReader:
        return _Reader(self.request.stored_columns)


def _read_schema(file: InputFile) -> pa.Schema:
    with _records(file) as (schema, _):
        return with_partitions(schema, file)


@dataclass
class _Reader(DirectReader):
    columns: list[str]

    def read(self, piece: Piece) -> Iterator[Batch]:
        file = piece.file
        with _records(file) as (schema, records):
            found = {name: find_column(with_partitions(schema, file), name) for name in self.columns}
            used = {column.path[0] for column in found.values() if column} & set(schema.names) or schema.names[:1]
            while run := list(islice(records, _BATCH_ROWS)):
                columns = {name: _array([row[name] for row in run], schema.field(name).type) for name in used}
                yield Batch(pick_columns(pa.record_batch(columns), file, found), file.location)


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowException):
        return pa.array(values, kind)
    return pa.array([_with_text(value, kind) for value in values], kind)


def _with_text(value: Any, kind: pa.DataType) -> Any:
    """Convert to text each value that is declared as text, such as a UUID or a number in a union."""
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {field.name: _with_text(value[field.name], field.type) for field in kind}
    if pa.types.is_map(kind):
        return {key: _with_text(item, kind.item_type) for key, item in value.items()}
    if pa.types.is_list(kind):
        return [_with_text(item, kind.value_type) for item in value]
    if kind == pa.string():
        return str(value).lower() if isinstance(value, bool) else str(value)
    return value
