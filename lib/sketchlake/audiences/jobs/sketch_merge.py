"""The second half of `sketch`: each segment's partial sketches meet in one task, which merges and writes them."""

import functools
from collections.abc import Mapping
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import find, hash_texts, numbers
from sketchlake.audiences.expression import ALL
from sketchlake.audiences.jobs.sketch_task import PARTIALS, DaySummary
from sketchlake.audiences.store import StoredDay
from sketchlake.audiences.tables import SEGMENT_SKETCHES
from sketchlake.days import day_number
from sketchlake.engine.channels import Inbox, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.sketches.merge import merge_partials
from sketchlake.sketches.samples import Sizes, day_cutoff
from sketchlake.warehouse.writer import TableWriter

_FILE_BYTES = 192 << 20  # About so many bytes of partial sketches are merged into one file.
_LEAST_TASK_BYTES = 8 << 20


def write_days(
    partials: Messages,
    days: Mapping[date, StoredDay],
    found: Mapping[date, DaySummary],
    sizes: Sizes,
    writer: TableWriter,
) -> Messages:
    """Merge and write the days, and return their FILES. A large day gets several files. Tasks get equal shares."""
    if not days:
        return Messages(partials.engine)
    stored = {day_number(day): description for day, description in days.items()}
    cutoffs = {day_number(day): day_cutoff(found[day].gauge, sizes.day_sample) for day in days}
    weights = np.array([found[day].partial_bytes for day in days])
    task_bytes = min(max(weights.sum() / partials.engine.cores, _LEAST_TASK_BYTES), _FILE_BYTES)
    first_tasks = (offsets_of(weights)[:-1] // task_bytes).astype(int)
    files = np.ceil(weights / task_bytes).astype(int)
    tasks = int((first_tasks + files).max())

    def merge(inbox: Inbox) -> Outbox:
        merged = merge_partials(inbox.stream(PARTIALS, rows=1), cutoffs, sizes)
        return writer.write(with_descriptions(batch, stored) for batch in merged)

    send = functools.partial(_send, np.array(list(stored)), first_tasks, files, tasks)
    return partials.map(PARTIALS, send, 1).stream(PARTIALS).gather(tasks, merge)


def _send(days: Array, first_tasks: Array, files: Array, tasks: int, rows: pa.RecordBatch) -> Outbox:
    places = find(days, numbers(rows["day"].view(pa.int32())))
    rows, places = (rows, places) if (places >= 0).all() else (rows.filter(places >= 0), places[places >= 0])
    segments = hash_texts(rows["value"], hash_texts(rows["dimension"]))
    return PARTIALS.split(first_tasks[places] + segments % files[places], tasks, rows)


def with_descriptions(batch: pa.RecordBatch, stored: dict[int, StoredDay]) -> pa.RecordBatch:
    """Add the columns that only a day's `all` row fills."""
    is_all = pc.equal(batch["dimension"], ALL.dimension).to_numpy(zero_copy_only=False)
    days = [stored[day] for day in batch["day"].view(pa.int32()).to_numpy()[is_all]]
    places = pa.array(np.cumsum(is_all) - 1, mask=~is_all)
    for name in ("definitions", "fingerprint", "uncovered"):
        values = pa.array([getattr(day, name) or None for day in days], SEGMENT_SKETCHES.schema.field(name).type)
        batch = batch.append_column(name, values.take(places))
    return batch
