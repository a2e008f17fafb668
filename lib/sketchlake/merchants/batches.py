"""Changes batches of records."""

from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.engine.channels import columns_of


def changed(records: pa.RecordBatch, **columns: Any) -> pa.RecordBatch:
    """The records with these columns added or replaced. A single value fills its whole column."""
    filled = {name: np.full(len(records), value) if np.isscalar(value) else value for name, value in columns.items()}
    return pa.record_batch(columns_of(records) | filled)
