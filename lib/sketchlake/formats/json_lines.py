"""JSON files. Their schema is inferred from their first records."""

from __future__ import annotations

import functools
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sketchlake.errors import UserError, near_spellings
from sketchlake.formats.json_reader import JsonReader
from sketchlake.formats.json_records import LAYOUT_BYTES, has_one_a_line, records
from sketchlake.formats.text_blocks import blocks, cut
from sketchlake.sources.columns import column_names, find_column, pruned
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import DirectReader, DirectSource, Piece, reading, with_partitions

log = logging.getLogger(__name__)

# The schema is inferred from the start of a few files. Reading all of them would double the work.
_SAMPLED_FILES = 16
_SAMPLED_RECORDS = 1000
_SEARCHED_BYTES = 16 << 20
_SAMPLE_BLOCK_BYTES = 1 << 20
_PIECE_BYTES = 16 << 20


@dataclass
class JsonSource(DirectSource):
    untyped = True

    def __post_init__(self) -> None:
        self._wanted = self.request.stored_columns
        self._shape: dict[str, Any] = {}
        self._by_folders = {tuple(file.partitions): file for file in self.files}
        self._has_read_all = len(self.files) <= _SAMPLED_FILES
        step = -(-len(self.files) // _SAMPLED_FILES) or 1
        for file in self.files[::-step]:
            with reading(file.location):
                self._infer_from(file)

    def _infer_from(self, file: InputFile) -> None:
        objects = number = 0
        unseen: list[str] = []
        for number, line in enumerate(self._records(file), 1):
            if number <= _SAMPLED_RECORDS or any(key in line for key in unseen):
                with suppress(ValueError, RecursionError):
                    if isinstance(value := json.loads(line), dict):
                        self._shape = _widen(self._shape, value)
                        objects += 1
            if number % _SAMPLED_RECORDS == 0:  # From now on, parse only records that contain a missing key.
                schema = self._schema()
                unseen = [f'"{name.split(".")[-1]}"' for name in self._wanted if not find_column(schema, name)]
                if not unseen:
                    break
        if number and not objects and not self._shape:
            raise UserError(
                f"{file.location} has no JSON objects in {self.config.encoding}. Set `format` or `encoding`."
            )

    def _records(self, file: InputFile) -> Iterator[str]:
        left = _SEARCHED_BYTES
        for block in records(Piece(file, file.size), self.config.encoding, _SAMPLE_BLOCK_BYTES):
            if left <= 0:
                self._has_read_all = False
                return
            left -= block.written.nbytes
            yield from (text.decode(errors="replace") for text in block.written.to_pylist())

    def _schema(self) -> pa.Schema:
        """Return the inferred schema, with the partition columns of all files."""
        schema = pa.schema(list(_arrow_type(self._shape)) if self._shape else [])
        return functools.reduce(with_partitions, self._by_folders.values(), schema)

    def schemas(self) -> dict[pa.Schema, str]:
        own = pa.schema(list(_arrow_type(self._shape)) if self._shape else [])
        return {with_partitions(own, file): file.location for file in self._by_folders.values()} if self._shape else {}

    def may_have(self, column: str) -> bool:
        if self._has_read_all or near_spellings(column, set(column_names(self._schema())) - set(self._wanted)):
            return False
        log.warning("The field %r is not in the first records of the input. It is null where absent.", column)
        return True

    def pieces(self) -> list[Piece]:
        """A large file is split among tasks only if it has one object per line."""
        pieces = []
        for file in self.files:
            whole = Piece(file, file.size)
            parts = cut(file, self.config.encoding, _PIECE_BYTES)
            with reading(file.location):
                is_shared = len(parts) > 1 and has_one_a_line(next(blocks(whole, self.config.encoding, LAYOUT_BYTES)))
            pieces += parts if is_shared else [whole]
        return pieces

    def reader(self) -> DirectReader:
        columns = self._wanted
        for name in columns if self.files else []:
            if not find_column(self._schema(), name):
                self._shape = _widen(self._shape, _nested(name.split(".")))
        found = [column.path for name in columns if self.files and (column := find_column(self._schema(), name))]
        shape = _pruned(self._shape, [path for path in found if path[0] in self._shape])
        kind = _arrow_type(shape or {"none": ""})
        if self.field_names is not None:
            kind = pruned(kind, self.field_names)
        return JsonReader(pa.schema(list(kind)), columns, self.config.encoding)


def _nested(path: list[str]) -> Any:
    return {path[0]: _nested(path[1:])} if path else ""


def _widen(shape: Any, value: Any) -> Any:
    """Add a value to a shape.

    A shape is an example value that has every field seen so far. If a field is sometimes an object and sometimes a
    plain value, the shape has the object.
    """
    if isinstance(value, dict) and value:
        shape = shape if isinstance(shape, dict) else {}
        for key, item in value.items():
            shape[key] = _widen(shape.get(key), item)
        return shape
    if isinstance(shape, dict) or value is None or value == {}:
        return shape
    if isinstance(value, list):
        shape = shape if isinstance(shape, list) else [None]
        for item in value:
            shape[0] = _widen(shape[0], item)
        return shape
    if isinstance(shape, list):
        return shape
    return True if isinstance(value, bool) and shape != "" else ""


def _pruned(shape: Any, paths: list[tuple[str, ...]]) -> Any:
    if () in paths:
        return shape
    heads = dict.fromkeys(path[0] for path in paths)
    return {head: _pruned(shape[head], [path[1:] for path in paths if path[0] == head]) for head in heads}


def _arrow_type(shape: Any) -> pa.DataType:
    if isinstance(shape, dict):
        return pa.struct({key: _arrow_type(item) for key, item in shape.items()})
    if isinstance(shape, list):
        return pa.list_(_arrow_type(shape[0]))
    return pa.bool_() if shape is True else pa.string()
