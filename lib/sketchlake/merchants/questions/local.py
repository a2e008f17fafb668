"""Matching in one process, with the job's own functions: for training, and for the questions about a few records."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import find
from sketchlake.merchants.matching import recall, statistics
from sketchlake.merchants.matching.comparing import Comparer
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.reading import GIVEN, READ, RecordReader
from sketchlake.merchants.records import PARSED_FROM, described, new_records
from sketchlake.merchants.settings import Settings
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.deduplication import Marker
from sketchlake.sources.source import Batch


class Compared(NamedTuple):
    pairs: recall.Candidates
    features: Array
    sources: tuple[Array, Array]


def read_sources(settings: Settings) -> pa.RecordBatch:
    """The rows that the job would accept."""
    from sketchlake.merchants.opening import open_merchants  # slow to import, and `lookup` does not need it

    rows = []
    for name, config in settings.section.sources.items():
        source, point = open_merchants(name, config)
        reader = RecordReader(name, config, point, source.untyped, Marker(source.origins()))
        read = [reader.read(batch, RowAccount()) for batch in source.local_batches() if isinstance(batch, Batch)]
        own = READ.whole(read)
        rows.append(own.select(GIVEN).take(reader.deduplicate(own)[0]))
    return pa.concat_batches(rows)


def learn_and_describe(settings: Settings, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, Parser]:
    records = new_records(rows, settings.section.country)
    parser = statistics.learn_all(settings.words, records)
    return described(records, parser), parser


def compare(
    settings: Settings, parser: Parser, records: pa.RecordBatch, pairs: recall.Candidates, screens: bool = True
) -> Compared:
    """Computes the features of the pairs. With `screens`, pairs that are clearly different are dropped first."""
    needed, rows = np.unique(find(records["key"], np.append(pairs.a, pairs.b)), return_inverse=True)
    records = records.select(PARSED_FROM).take(needed)
    a, b = rows.reshape(2, -1)
    sources = settings.source_numbers(records["source"])
    comparer = Comparer(parser, records, sources, a, b)
    kept = np.flatnonzero(comparer.screen()) if screens else np.arange(len(a))
    features = np.concatenate([run for _, run in comparer.runs(kept)])
    return Compared(pairs.where(kept), features, (sources[a[kept]], sources[b[kept]]))
