"""LIBSVM files, read as the columns `line`, `label` and `features`. The features are the non-zero indices."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import as_mask
from sketchlake.sources.columns import find_column
from sketchlake.sources.files import base_folder
from sketchlake.sources.source import Batch, DirectReader, DirectSource, Malformed, Piece, pick_columns, reading

_SCHEMA = pa.schema({"line": pa.string(), "label": pa.string(), "features": pa.list_(pa.string())})
_LINE = r"^(?P<label>[^\s:]+)(?:\s+qid:\d+)?(?P<features>(?:\s+\d+:[-+.\deE]+)*)$"
_VALUES = r"\d+:[-+]?[0.]+(?:[eE]\S+)?\s|:\S+"  # removes features that are zero, and the values of all others
_BATCH_CHARACTERS = 8 << 20


@dataclass
class LibsvmSource(DirectSource):
    def schemas(self) -> dict[pa.Schema, str]:
        return {_SCHEMA: self.config.path}

    def pieces(self) -> list[Piece]:
        """Lines are named by their number. If the source is a folder, the name is `file:number`."""
        start = len(base_folder(self.config.path)) + 1
        return [
            Piece(file, file.size, "" if file.location == self.config.path else f"{file.location[start:]}:")
            for file in self.files
        ]

    def reader(self) -> DirectReader:
        return _Reader(self.config.encoding, self.request.stored_columns)


def _words(texts: pa.Array) -> pa.Array:
    trimmed = pc.ascii_trim_whitespace(texts)
    return pc.if_else(pc.equal(trimmed, ""), pa.scalar([], pa.list_(pa.string())), pc.ascii_split_whitespace(trimmed))


@dataclass
class _Reader(DirectReader):
    encoding: str
    columns: list[str]

    def read(self, piece: Piece) -> Iterator[Batch | Malformed]:
        file = piece.file
        before = 0
        found = {name: find_column(_SCHEMA, name) for name in self.columns}
        with reading(file.location), io.TextIOWrapper(file.open(), self.encoding) as text:
            while read := text.readlines(_BATCH_CHARACTERS):
                lines = pa.array([line.partition("#")[0].strip().lstrip("\ufeff") for line in read])
                parts = pc.extract_regex(lines, _LINE)
                is_valid = as_mask(parts.is_valid())
                if bad := [line for line in lines.filter(~is_valid).to_pylist() if line]:
                    yield Malformed(bad, file.location, "line is not a label followed by index:value pairs")
                label, features = parts.filter(is_valid).flatten()
                features = pc.replace_substring_regex(pc.binary_join_element_wise(features, "", " "), _VALUES, "")
                names = [f"{piece.parts}{number}" for number in before + 1 + np.flatnonzero(is_valid)]
                batch = pa.record_batch([names, label, _words(features)], schema=_SCHEMA)
                yield Batch(pick_columns(batch, file, found), file.location)
                before += len(read)
