"""JSON Lines: the fields that the files have, learnt from their first lines."""

from __future__ import annotations

import io
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sketchlake.errors import UserError, near_spellings
from sketchlake.formats.json_reader import JsonReader
from sketchlake.sources.columns import column_names, find_column
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import DirectReader, DirectSource, Piece, reading, with_partitions

log = logging.getLogger(__name__)

# The fields are learnt from the start of a few files. To read them all would double the work.
_SAMPLED_FILES, _SAMPLED_LINES, _SEARCHED_CHARACTERS = 16, 1000, 16 << 20
_PIECE_BYTES = 16 << 20


@dataclass
class JsonSource(DirectSource):
    untyped = True

    def __post_init__(self) -> None:
        self._wanted = self.request.stored_columns
        self._shape: dict[str, Any] = {}
        self._saw_all = len(self.files) <= _SAMPLED_FILES
        step = -(-len(self.files) // _SAMPLED_FILES) or 1
        for file in self.files[::-step]:
            with reading(file.location):
                self._learn(file)

    def _learn(self, file: InputFile) -> None:
        objects = 0
        unseen: list[str] = []
        for number, line in enumerate(self._lines(file), 1):
            if number <= _SAMPLED_LINES or any(key in line for key in unseen):
                with suppress(ValueError, RecursionError):
                    if isinstance(value := json.loads(line), dict):
                        self._shape = _widen(self._shape, value)
                        objects += 1
            if number % _SAMPLED_LINES == 0:  # from here on, only lines with a key that is still missing
                schema = self._schema()
                unseen = [f'"{name.split(".")[-1]}"' for name in self._wanted if not find_column(schema, name)]
                if not unseen:
                    break
        if not objects and not self._shape:
            raise UserError(
                f"{file.location} is not JSON Lines in {self.config.encoding}. Write one object a line, "
                "without an enclosing array, or set `format` (such as geojson) or `encoding`."
            )

    def _lines(self, file: InputFile) -> Iterator[str]:
        with io.TextIOWrapper(file.open(), self.config.encoding, "replace") as text:
            left = _SEARCHED_CHARACTERS
            while left > 0 and (line := text.readline(left)):
                left -= len(line)
                yield line.lstrip("\ufeff")
            self._saw_all &= left > 0

    def _schema(self) -> pa.Schema:
        schema = pa.schema(list(_arrow_type(self._shape)) if self._shape else [])
        return with_partitions(schema, self.files[0])

    def schemas(self) -> dict[pa.Schema, str]:
        return {self._schema(): self.config.path} if self.files else {}

    def may_have(self, column: str) -> bool:
        if self._saw_all or near_spellings(column, set(column_names(self._schema())) - set(self._wanted)):
            return False
        log.warning("The field %r is not in the first lines of the input. It is null where absent.", column)
        return True

    def pieces(self) -> list[Piece]:
        pieces = []
        for file in self.files:
            if file.codec or self.config.encoding != "utf-8":
                pieces.append(Piece(file, file.size))
            else:
                starts = range(0, file.size, _PIECE_BYTES)
                pieces += [Piece(file, min(_PIECE_BYTES, file.size - start), start) for start in starts]
        return pieces

    def reader(self) -> DirectReader:
        columns = self._wanted
        for name in columns if self.files else []:
            if not find_column(self._schema(), name):
                self._shape = _widen(self._shape, _nested(name.split(".")))
        found = [column.path for name in columns if self.files and (column := find_column(self._schema(), name))]
        shape = _pruned(self._shape, [path for path in found if path[0] in self._shape])
        return JsonReader(pa.schema(list(_arrow_type(shape))), columns, self.config.encoding)


def _nested(path: list[str]) -> Any:
    return {path[0]: _nested(path[1:])} if path else ""


def _widen(shape: Any, value: Any) -> Any:
    """A shape is an example value that has every field seen so far. Objects win over plain values."""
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
