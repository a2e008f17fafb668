"""Converts ids and labels to text, so that 12346, 12346.0 and "12346" are the same id."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sketchlake.arrays.buffers import Mask, as_mask

_PART_SEPARATOR = ":"


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_single_value(kind: pa.DataType) -> bool:
    return kind == pa.uuid() or not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def is_list_of_values(kind: pa.DataType) -> bool:
    return (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and is_single_value(kind.value_type)


def plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def decode(column: pa.Array) -> tuple[pa.Array, Mask | None]:
    """Decode bytes as UTF-8. Return the text, and the invalid rows if there are any. Invalid bytes become escapes."""
    try:
        return column.cast(pa.string()), None
    except pa.ArrowInvalid:
        values = column.to_pylist()
        texts = [value and value.decode(errors="backslashreplace") for value in values]
        broken = [bool(text) and text.encode() != value for text, value in zip(texts, values, strict=True)]
        return pa.array([text or None for text in texts], pa.string()), np.array(broken)


def as_text(column: pa.Array) -> pa.Array:
    """A string array, dictionary-encoded if the column was. NaN is null."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(column.indices, as_text(column.dictionary), safe=False)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return column
    if kind == pa.uuid():
        return _uuid_text(column.storage)
    if pa.types.is_floating(kind):
        return _float_text(column)
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"^(0)E-\d+$|(\.\d*[1-9])0+$|\.0+$", r"\1\2")
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    return decode(column)[0]


def _uuid_text(column: pa.Array) -> pa.Array:
    raw = memoryview(column.buffers()[1])[16 * column.offset : 16 * (column.offset + len(column))]
    digits = np.frombuffer(raw.hex().encode(), np.uint8).reshape(-1, 32)
    texts = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)).view("S36").ravel()
    return pa.array(texts, pa.binary(), mask=as_mask(column.is_null())).cast(pa.string())


def _float_text(column: pa.Array) -> pa.Array:
    numbers: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64), mask=~is_whole).cast(pa.string())
    if (is_whole | np.isnan(numbers)).all():
        return whole
    return pc.coalesce(whole, pa.array(numbers, from_pandas=True).cast(pa.string()))


def has_lost_digits(column: pa.Array, untyped: bool) -> Mask:
    """Find the ids that were too long for the floating-point form they were saved in. They would merge users."""
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)
        return np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    if untyped and _has_a_point(column):  # a spreadsheet saves 1234567890123 as 1.23457E+12
        return as_mask(pc.match_substring_regex(column, r"^\d\.\d+[eE]\+\d+$"))
    return np.zeros(len(column), bool)


def _has_a_point(column: pa.Array) -> bool:
    """A fast check of the raw bytes, so that most batches do not need a regular expression."""
    return bool((np.frombuffer(column.buffers()[-1] or b"", np.uint8) == ord(".")).any())


def id_text(parts: list[pa.Array], untyped: bool) -> pa.Array:
    """Return the id that one or more columns make. It is null if any of the columns is empty.

    CSV and JSON cannot mark a column as a double. So in those formats, "12346.0" is read as 12346.
    """
    texts = [as_text(plain(part)) for part in parts]
    if untyped:
        texts = [
            pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1") if _has_a_point(text) else text for text in texts
        ]
    texts = [_null_if_empty(text) for text in texts]
    if len(texts) == 1:
        return texts[0]
    escaped = [pc.replace_substring_regex(text.cast(pa.string()), rf"[\\{_PART_SEPARATOR}]", r"\\\0") for text in texts]
    return pc.binary_join_element_wise(*escaped, _PART_SEPARATOR)


def _null_if_empty(text: pa.Array) -> pa.Array:
    lengths = pc.binary_length(text)
    return pc.if_else(pc.equal(lengths, 0), None, text) if pc.min(lengths).as_py() == 0 else text


def id_faults(parts: list[pa.Array], untyped: bool) -> Iterator[tuple[str, Mask]]:
    """Reasons to reject an id, each with its rows."""
    for part in parts:
        yield "id lost digits as a floating-point number: save ids as text", has_lost_digits(part, untyped)
        is_bytes = part.type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(part.type)
        if is_bytes and (is_broken := decode(part)[1]) is not None:
            yield "id is bytes that are not UTF-8 text: save ids as text, such as hex", is_broken
