"""A search by unsorted columns gives the rows that a filter of the whole table gives."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sketchlake.arrays.keys import KeySet
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.row_groups import find_rows


@pytest.mark.parametrize("sought_count", [0, 1, 40, 30_000])
def test_found_rows_equal_filtered_ones(tmp_path, sought_count):
    rng = np.random.default_rng(sought_count)
    keys = rng.integers(-(2**63), 2**63, 200_000)
    table = pa.table({"key": keys, "number": np.arange(len(keys))})
    files = []
    for start, end, group_rows in ((0, 150_001, 3001), (150_001, 150_001, 1), (150_001, 200_000, 10**6)):
        path = tmp_path / f"{len(files)}.parquet"
        pq.write_table(table[start:end], path, row_group_size=group_rows)
        files.append(DataFile(str(path), {}, end - start, path.stat().st_size, table.schema))
    sought = np.append(rng.choice(keys, sought_count), rng.integers(0, 2**63, sought_count)) ^ 21
    wanted = KeySet(sought, ignored_bits=31)
    found = find_rows(files, ["key"], lambda rows: wanted.places_in(rows["key"]), ["number"])
    expected = np.flatnonzero(np.isin(keys & ~31, sought & ~31))
    assert [number for rows in found for number in rows["number"].to_pylist()] == expected.tolist()
