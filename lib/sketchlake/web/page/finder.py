"""Finds rows by id, and reads only the row groups that contain them. Its index has an 8-byte hash for each row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import hash_texts
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.row_groups import count_rows, read_groups
from sketchlake.web.page.state import PageState, version_of


def _hashes(file: DataFile, column: str) -> Array:
    hashes = [hash_texts(batch[column].fill_null("")) for batch in file.batches([column])]
    return np.concatenate([np.empty(0, np.int64), *hashes])


def find_rows(
    state: PageState, table: Snapshot, column: str, values: Sequence[str], columns: list[str] | None = None
) -> pa.Table:
    """Return the rows that have one of the values in `column`, sorted by the table's key.

    `columns` must include that column and the key.
    """
    hashes = state.index(
        f"{table.contract.name}.{column}",
        version_of(table),
        lambda: {file: _hashes(file, column) for file in table.files},
    )
    names = columns or table.schema.names
    wanted = pa.array(values, pa.string())
    found = [table.schema.empty_table().select(names)]
    for file, own in hashes.items():
        if len(places := np.flatnonzero(np.isin(own, hash_texts(wanted)))):
            groups = np.unique(np.cumsum(count_rows(file)).searchsorted(places, "right")).tolist()
            found += [rows.filter(pc.field(column).isin(wanted)) for rows in read_groups(file, groups, names)]
    return pa.concat_tables(found).sort_by([(name, "ascending") for name in table.contract.key or [column]])
