"""Arrow's variable-length arrays as the (offsets, bytes) pairs that compiled kernels take."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]


def as_mask(flags: pa.Array) -> Mask:
    """Null counts as false."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def whole(table: pa.Table) -> pa.RecordBatch:
    """The table as one batch. A column that is already in one piece is not copied."""
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def filtered(rows: pa.RecordBatch, is_wanted: pa.Array) -> pa.RecordBatch:
    """Like `rows.filter`, but it copies nothing if the wanted rows follow one another."""
    places = pc.indices_nonzero(is_wanted)
    if len(places) and places[-1].as_py() - places[0].as_py() + 1 == len(places):
        return rows.slice(places[0].as_py(), len(places))
    return rows.filter(is_wanted)


def unpack(values: pa.Array) -> tuple[Array, Array]:
    """The offsets and bytes of a string or binary array. Their types are fixed, so that a kernel compiles once."""
    large = pa.types.is_large_string(values.type) or pa.types.is_large_binary(values.type)
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64 if large else np.int32)
    content = np.frombuffer(data or b"", np.uint8)
    content.flags.writeable = False
    return bounds[values.offset : values.offset + len(values) + 1].astype(np.int64), content


def pack(offsets: Array, items: Array) -> pa.Array:
    """A binary array whose row i is the memory of items[offsets[i]:offsets[i + 1]]."""
    byte_offsets = ((offsets - offsets[0]) * items.itemsize).astype(np.int32)
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(items[offsets[0] : offsets[-1]])]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def offsets_of(sizes: Array) -> Array:
    """Where each of some consecutive lists starts, and then where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def items_of(values: pa.Array, dtype: type[np.generic]) -> tuple[Array, Array]:
    """The reverse of `pack`. It returns the offsets, which start at zero, and the items."""
    offsets, data = unpack(values)
    return (offsets - offsets[0]) // np.dtype(dtype).itemsize, data[offsets[0] : offsets[-1]].view(dtype)
