"""The top-k join against a dense product of matrices."""

import numpy as np
import pytest

from sketchlake.arrays.buffers import offsets_of, pack
from sketchlake.engine.messages import Messages
from sketchlake.engine.progress import Steps
from sketchlake.engine.seam import EngineRequest, Workload
from sketchlake.engine.session import open_engine
from sketchlake.similarity.top_k import BEST, ROWS, JoinSize, TopK


def joined(top, matrix, keys, groups, asks):
    rows, columns = np.nonzero(matrix)
    offsets = offsets_of(np.count_nonzero(matrix, axis=1))
    features = np.random.default_rng(0).integers(-(2**63), 2**63, matrix.shape[1])
    vectors = {"features": pack(offsets, features[columns]), "weights": pack(offsets, matrix[rows, columns])}
    named = {"key": keys, "name": [str(row) for row in range(len(keys))], "group": groups, "asks": asks}
    with open_engine(EngineRequest("embedded"), "UTC", Steps(), Workload(0)) as engine:
        sent = Messages.of_driver(engine, ROWS.to(0, named | vectors))
        (best,) = top.run(sent, JoinSize(len(keys), len(rows), asks.sum()), lambda rows: BEST.to(0, rows)).collect(BEST)
    found = {}
    for row in best.to_pylist():
        own = found.setdefault(int(row["name"]), [])
        own.append((int(row["other"]), row["score"]))
        assert (row["rank"], row["other_group"]) == (len(own), groups[int(row["other"])])
    return found


@pytest.mark.parametrize("share_filled", [0.003, 0.2])  # Sums are found from the postings, or by a scan of them all.
@pytest.mark.parametrize(("block_rows", "most_block_rows", "askers"), [(1000, 1000, 600), (90, 80, 600), (40, 80, 3)])
def test_each_list_has_the_best_row_of_the_best_groups(monkeypatch, share_filled, block_rows, most_block_rows, askers):
    monkeypatch.setattr("sketchlake.similarity.top_k._BLOCK_ROWS", block_rows)
    monkeypatch.setattr("sketchlake.similarity.top_k.MOST_BLOCK_ROWS", most_block_rows)
    monkeypatch.setattr("sketchlake.similarity.top_k._PART_MATCHES", 1000)
    rng = np.random.default_rng(1)
    matrix = (rng.choice([1, 2, 2**12], (700, 400)) * (rng.random((700, 400)) < share_filled)).astype(np.int16)
    keys = rng.integers(-(2**63), 2**63, 700)
    groups = rng.integers(300, size=700)
    asks = np.arange(700) < askers
    expected = {}
    for row, dots in enumerate(matrix[asks].astype(float) @ matrix.T):
        by_group = {}
        for other in np.lexsort((keys, -dots)):
            if dots[other] and groups[other] != groups[row]:
                by_group.setdefault(groups[other], (other, dots[other] / 100))
        if by_group:
            expected[row] = list(by_group.values())[:4]
    assert expected
    assert joined(TopK(4, unit=10, longest_list=10**6), matrix, keys, groups, asks) == expected


def test_a_long_list_proposes_only_the_rows_in_which_its_feature_weighs_most():
    matrix = np.arange(1, 101, dtype=np.int16)[:, None]
    found = joined(TopK(50, unit=1, longest_list=20), matrix, np.arange(100), np.arange(100), np.arange(100) == 0)
    assert found == {0: [(row, row + 1) for row in range(99, 79, -1)]}
