"""Changes and reorders batches of records.

Most sources fill only a few of the optional fields, and copying records is a large share of the job's work. So these
functions do not copy a column that is empty.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import group, part_of
from sketchlake.engine.channels import Channel, Outbox, columns_of


def changed(records: pa.RecordBatch, **columns: Any) -> pa.RecordBatch:
    """The records with these columns added or replaced. A single value fills its whole column."""
    filled = {name: np.full(len(records), value) if np.isscalar(value) else value for name, value in columns.items()}
    return pa.record_batch(columns_of(records) | filled)


def taken(records: pa.RecordBatch, rows: Array) -> pa.RecordBatch:
    """The same as `records.take(rows)`."""
    if len(rows) and not 0 <= rows.min() <= rows.max() < len(records):
        raise IndexError(f"Cannot take rows {rows.min()} to {rows.max()} of {len(records)}.")
    places = pa.array(rows)
    return pa.RecordBatch.from_arrays([_taken(column, places) for column in records.columns], schema=records.schema)


def _taken(column: pa.Array, places: pa.Array) -> pa.Array:
    if len(places) <= len(column) and _is_empty(column):
        return column[: len(places)]
    return pc.take(column, places, boundscheck=False)


def _is_empty(column: pa.Array) -> bool:
    """Whether all values of the column are null, or all are empty maps."""
    if isinstance(column, pa.MapArray) and not column.null_count:
        return not len(column.values)
    return column.null_count == len(column)


def split(
    channel: Channel, destinations: Array, parts: int, records: pa.RecordBatch, rows: Array | None = None, **more: Any
) -> Outbox:
    """Sends each record, or each of these rows, to its destination. `more` has further columns for the rows."""
    order, offsets = group(destinations, parts)
    own = records.select([name for name in channel.columns if name not in more])
    ordered = taken(own, order if rows is None else rows[order])
    ordered = changed(ordered, **{name: values.take(order) for name, values in more.items()})
    for part in np.flatnonzero(np.diff(offsets)).tolist():
        yield from channel.to(part, ordered[offsets[part] : offsets[part + 1]])


def split_by(channel: Channel, keys: pa.Array | Array, parts: int, records: pa.RecordBatch) -> Outbox:
    """Records with equal keys reach the same part. The keys must be hashes."""
    return split(channel, part_of(np.asarray(keys), parts), parts, records)
