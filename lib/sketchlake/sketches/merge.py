"""Merges the partial sketches of many tasks into the final sketches that are stored."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, offsets_of, unpack
from sketchlake.sketches import estimate, formats
from sketchlake.sketches.samples import PARTIAL_SCHEMA, Samples, Sizes

_KEY = ["day", "dimension", "value"]
_HELD_BYTES = 256 << 20
_RUN_BYTES = 4 << 20


def merge_partials(
    batches: Iterable[pa.RecordBatch], cutoffs: Mapping[int, int], sizes: Sizes, budget: int = _HELD_BYTES
) -> Iterator[pa.RecordBatch]:
    """Yield the final rows, sorted by segment.

    Whenever the partials in memory exceed `budget` bytes, they are merged. So any number of partials fits in memory.
    """
    held = list[pa.RecordBatch]()
    size = 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + batch.nbytes) > budget:
            held = [
                pa.record_batch([*keys.columns, *samples.partial_columns(0, len(keys))], schema=PARTIAL_SCHEMA)
                for keys, samples in (_merge(run, cutoffs, sizes) for run in _in_order(held))
            ]
            size = sum(each.nbytes for each in held)
            budget = max(budget, 3 * size // 2)
    for run in _in_order(held):
        yield _stored(*_merge(run, cutoffs, sizes))


def _in_order(held: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the rows sorted, in batches that never split a segment. This empties `held`, to free its memory."""
    if not held:
        return
    rows = pa.concat_batches(held)
    held.clear()
    order = pc.sort_indices(rows, [(name, "ascending") for name in _KEY]).to_numpy()
    firsts = np.flatnonzero(_is_first(rows.select(_KEY).take(order)))
    before = offsets_of(np.diff(unpack(rows["hashes"])[0])[order] + 100)[firsts]
    for run in np.split(order, firsts[np.unique(before // _RUN_BYTES, return_index=True)[1][1:]]):
        yield rows.take(run)


def _is_first(rows: pa.RecordBatch) -> Array:
    differs = [pc.not_equal(rows[name][1:], rows[name][:-1]).to_numpy(zero_copy_only=False) for name in _KEY]
    return np.append(True, np.logical_or.reduce(differs))


def _merge(batch: pa.RecordBatch, cutoffs: Mapping[int, int], sizes: Sizes) -> tuple[pa.RecordBatch, Samples]:
    is_first = _is_first(batch)
    firsts = np.flatnonzero(is_first)
    segment_of_row = np.cumsum(is_first) - 1
    row_offsets, ranks = _items(batch["ranks"], np.uint8)
    register_offsets, registers = _items(batch["registers"], np.uint8)
    row_has_registers = np.diff(register_offsets) > 0
    has_registers = np.logical_or.reduceat(row_has_registers, firsts)
    samples = Samples(
        offsets=row_offsets[[*firsts, -1]],
        hashes=_items(batch["hashes"], np.uint64)[1],
        ranks=ranks,
        bounds=np.minimum.reduceat(batch["bound"].to_numpy(), firsts).astype(np.uint64),
        register_rows=np.cumsum(has_registers) * has_registers,
        registers=np.zeros((has_registers.sum() + 1, 1 << sizes.hll_lg_k), np.uint8),
    )
    for row in np.flatnonzero(has_registers[segment_of_row]):
        segment = segment_of_row[row]
        if row_has_registers[row]:
            merged = samples.registers[samples.register_rows[segment]]
            np.maximum(merged, registers[register_offsets[row] : register_offsets[row + 1]], out=merged)
        else:
            samples.fill_registers(segment, slice(row_offsets[row], row_offsets[row + 1]))
    keys = batch.select(_KEY).take(firsts)
    days, day_of_segment = np.unique(keys["day"].view(pa.int32()), return_inverse=True)
    samples.compact(np.array([cutoffs[day] for day in days], np.uint64)[day_of_segment], sizes.segment_sample)
    return keys.append_column("events", pa.array(np.add.reduceat(batch["events"].to_numpy(), firsts))), samples


def _items(column: pa.Array, dtype: type[np.generic]) -> tuple[Array, Array]:
    offsets, data = unpack(column)
    items = data[offsets[0] : offsets[-1]].copy().view(dtype)
    return (offsets - offsets[0]) // items.itemsize, items


def _stored(keys: pa.RecordBatch, samples: Samples) -> pa.RecordBatch:
    hll, theta, minhash = formats.serialize(samples)
    columns = {"users": _users(samples.offsets, samples.bounds, hll), "hll": hll, "theta": theta, "minhash": minhash}
    return pa.record_batch(dict(zip(keys.schema.names, keys.columns, strict=True)) | columns)


def stored_columns(offsets: Array, theta_hashes: Array, bounds: Array, hll: pa.Array) -> dict[str, pa.Array]:
    """Compute the sketch columns of `segment_sketches` again, after the samples have changed."""
    theta, minhash = formats.serialize_samples(offsets, theta_hashes, bounds)
    return {"users": _users(offsets, bounds, hll), "hll": hll, "theta": theta, "minhash": minhash}


def _users(offsets: Array, bounds: Array, hll: pa.Array) -> pa.Array:
    users = np.diff(offsets)
    for segment in np.flatnonzero(bounds < estimate.FULL_THETA):
        sampled = estimate.from_sample(int(users[segment]), int(bounds[segment]))
        users[segment] = estimate.sharpen(sampled, [hll[segment].as_py()]).rounded().users
    return pa.array(users)
