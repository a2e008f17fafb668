"""The job's two halves, run in this process."""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.murmur import hash_ids
from sketchlake.audiences.expression import Term
from sketchlake.audiences.store import Sketch
from sketchlake.sketches.collector import DayCollector, Labels
from sketchlake.sketches.estimate import Sample
from sketchlake.sketches.merge import merge_partials
from sketchlake.sketches.samples import Sizes, day_cutoff

DEFAULT_SIZES = Sizes(14, 2048, 400_000)


def sketch_day(ids, columns=None, sizes=DEFAULT_SIZES, tasks=None, merge_rows=10**6):
    """Rows of the table by term. `tasks` holds each task's rows."""
    ids = pa.array(ids).cast(pa.string())
    labels = [Labels.flagged("all", "all", np.ones(len(ids), bool))]
    labels += [Labels.of(name, pa.array(values).cast(pa.string())) for name, values in (columns or {}).items()]
    partials, gauges = [], []
    for rows in tasks or [np.arange(len(ids))]:
        collector = DayCollector(1, sizes)
        for batch in np.array_split(rows, len(rows) // 50_000 + 1):
            collector.add(batch, *hash_ids(ids, batch), labels)
        partials += collector.partials()
        gauges.append(collector.gauge)
    batches = pa.Table.from_batches(partials).to_batches(merge_rows)
    cutoffs = {1: day_cutoff(np.maximum.reduce(gauges), sizes.day_sample)}
    merged = pa.Table.from_batches(merge_partials(batches, cutoffs, sizes, budget=200 * merge_rows))
    return {Term(row["dimension"], row["value"]): row for row in merged.to_pylist()}


def as_sketch(row):
    return Sketch(row["hll"], Sample.read(row["theta"]))
