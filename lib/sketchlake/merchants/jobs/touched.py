"""Finds the components that a daily run must group again. See `finishing` for components.

The rows of a component depend only on its records, its pairs, its decisions and its rows in the registry. If none of
those has changed, grouping it again would give the same rows, so `copying` takes them from the last run.
"""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.components import LABELS, labels_of

TOUCHED = Channel("touched", key=pa.int64())  # a record or a lineage whose component must be grouped again

# Above this share of the records, it is quicker to group all records than to copy the others.
_MOST_SHARE = 0.15
_FEW = 1000
_MOST = 4_000_000  # Each task that copies rows holds the keys of all touched components.


def send_touched(keys: Array, parts: int) -> Outbox:
    yield from count(touched=len(keys))
    yield from TOUCHED.by("key", parts, {"key": keys})


def is_worth_copying(touched: int, records: int) -> bool:
    return touched <= np.clip(_MOST_SHARE * records, _FEW, _MOST)


def touched_labels(labelled: Messages, parts: int) -> BloomFilter:
    """The labels of the TOUCHED keys. A label that passes by chance only causes one more component to be grouped."""
    return BloomFilter.of(labelled[LABELS, TOUCHED].gather(parts, _send_labels))


def _send_labels(inbox: Inbox) -> Outbox:
    return FILTER_KEYS.to(0, {"key": labels_of(inbox[TOUCHED]["key"], inbox[LABELS])})
