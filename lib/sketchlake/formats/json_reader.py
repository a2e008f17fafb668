"""Parses JSON objects with DuckDB, one block at a time. Numbers are read as text, with or without quotes."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Mask, as_mask
from sketchlake.errors import UserError
from sketchlake.formats.json_records import Records, records
from sketchlake.sources.columns import find_column
from sketchlake.sources.source import Batch, DirectReader, Malformed, Piece, pick_columns, reading, with_partitions
from sketchlake.sql.evaluator import connection
from sketchlake.sql.values import quoted

BAD_RECORD = "record is not a JSON object of the usual shape, in the file's encoding"
WHOLE_RECORD = "_sketchlake_record"  # A job can request this column to get the original text of each object.
_BLOCK_BYTES = 8 << 20
_BATCH_ROWS = 1 << 16
_BATCH_BYTES = 8 << 20
_LONGEST_REJECT = 1 << 16
# The group matches a lone surrogate, which is half of a character.
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)


@dataclass
class JsonReader(DirectReader):
    schema: pa.Schema  # only the fields in use, so that a wrong type in another field does not reject the row
    columns: list[str]
    encoding: str

    def read(self, piece: Piece) -> Iterator[Batch | Malformed]:
        file = piece.file
        found = {name: find_column(with_partitions(self.schema, file), name) for name in self.columns}
        held: list[pa.RecordBatch] = []

        def batch() -> Batch:
            picked = pick_columns(pa.concat_batches(held), file, found)
            held.clear()
            return Batch({name: _without_nan(column) for name, column in picked.items()}, file.location)

        with reading(file.location):
            for block in records(piece, self.encoding, _BLOCK_BYTES):
                rows, is_bad = self._parse(block)
                if is_bad.any():
                    bad = block.written.filter(is_bad).to_pylist()
                    lines = [text[:_LONGEST_REJECT].decode(errors="replace").rstrip() for text in bad]
                    yield Malformed(lines, file.location, BAD_RECORD)
                parsed = pa.RecordBatch.from_struct_array(rows)
                if WHOLE_RECORD in self.columns:
                    whole = pa.array(map(_as_unicode, block.exact.to_pylist()), pa.string())
                    parsed = parsed.set_column(self.schema.get_field_index(WHOLE_RECORD), WHOLE_RECORD, whole)
                held.append(parsed.filter(~is_bad) if is_bad.any() else parsed)
                if sum(map(len, held)) >= _BATCH_ROWS or sum(each.nbytes for each in held) >= _BATCH_BYTES:
                    yield batch()
        if held:
            yield batch()

    def _parse(self, block: Records) -> tuple[pa.Array, Mask]:
        """Return the rows, and which of them are bad. Invalid Unicode rejects a row only if it is in a used field."""
        try:
            rows = self._transform(block.exact.cast(pa.string()))
            doubtful = np.flatnonzero(rows.is_null())
        except pa.ArrowInvalid:
            rows = pa.nulls(len(block.exact), pa.struct(self.schema))
            doubtful = np.arange(len(rows))
        is_bad = np.zeros(len(rows), bool)
        if len(doubtful):
            written = block.exact.take(doubtful).to_pylist()
            texts = [_as_unicode(text) for text in written]
            repaired = self._transform(pa.array(texts, pa.string()))
            is_bad[doubtful] = as_mask(repaired.is_null())
            for place, text in enumerate(texts):
                is_bad[doubtful[place]] |= text.encode() != written[place] and "\ufffd" in str(repaired[place].as_py())
            places = np.arange(len(rows))
            places[doubtful] = len(rows) + np.arange(len(doubtful))
            rows = pa.concat_arrays([rows, repaired]).take(places)
        return rows, is_bad

    def _transform(self, texts: pa.Array) -> pa.Array:
        """Parse the texts. The result is null for a non-object, or for a wrong type in an array or boolean field."""
        import duckdb

        kind = pa.struct(self.schema)
        parsed = f"try(json_transform(text, {quoted(json.dumps(_structure(kind)))}))"
        tests = " OR ".join(["NOT starts_with(text, '{')", *_wrong_type_tests(kind, ())])
        try:
            given = connection().from_arrow(pa.table({"text": texts}))
            rows = given.project(f"text, {parsed} AS row")
            values, wrong_types = rows.project(f"row, {tests}").to_arrow_table().columns
        except duckdb.BinderException as error:
            raise UserError(f"Cannot read these fields of the JSON together: {error}. Rename one.") from None
        values = values.combine_chunks().cast(kind)
        has_wrong_type = as_mask(wrong_types.combine_chunks())
        return values.take(pa.array(np.arange(len(values)), mask=has_wrong_type)) if has_wrong_type.any() else values


def _as_unicode(text: bytes) -> str:
    """Replace invalid bytes and lone surrogates. A lone surrogate remains when a title is cut inside an emoji."""
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text.decode(errors="replace"))


def _structure(kind: pa.DataType) -> Any:
    if pa.types.is_struct(kind):
        return {field.name: _structure(field.type) for field in kind}
    if pa.types.is_list(kind):
        return [_structure(kind.value_type)]
    return "BOOLEAN" if kind == pa.bool_() else "VARCHAR"


def _wrong_type_tests(kind: pa.DataType, path: tuple[str, ...]) -> Iterator[str]:
    """Yield SQL tests for values of a wrong type. DuckDB reads such a value as null, like a missing value."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _wrong_type_tests(field.type, (*path, field.name))
    elif kind != pa.string():
        value = "row" + "".join(f"[{quoted(name)}]" for name in path)
        pointer = "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in path)
        is_named = f"row IS NOT NULL AND {value} IS NULL AND contains(text, {quoted(path[-1])})"
        yield f"CASE WHEN {is_named} THEN json_extract_string(text, {quoted(pointer)}) NOT IN ('', '{{}}', 'NaN') END"


def _without_nan(column: pa.Array) -> pa.Array:
    """JSON from Python has NaN for a missing value."""
    is_nan = pc.equal(column, "NaN") if column.type == pa.string() else None
    return pc.if_else(is_nan, None, column) if is_nan is not None and is_nan.true_count else column
