"""`text_order`, against Python's sort."""

import numpy as np
import pyarrow as pa
import pytest

from sketchlake.arrays.text_order import text_order


@pytest.mark.parametrize("count", [0, 1, 5000])
@pytest.mark.parametrize("prefix", ["", "user-account-é"])
def test_it_sorts_by_bytes(count, prefix):
    rng = np.random.default_rng(0)
    letters = ["a", "aaaa", "b", "\0", "é", "è", "東"]
    texts = [prefix + "".join(letters[n] for n in rng.integers(7, size=rng.integers(9))) for _ in range(count)]
    column = pa.array(["skipped", *texts])[1:]
    assert column.take(text_order(column)).to_pylist() == sorted(texts, key=str.encode)
