"""Boosted trees as plain data, and their evaluation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import uint64

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.processor import compiled

DEPTH = 4
_SPLITS = 2**DEPTH - 1
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Trees:
    """Complete binary trees. Each row is one tree, with its nodes in level order.

    A value above the node's threshold goes right. `columns` has twice the feature's index, plus 1 if a missing value
    goes right.
    """

    columns: Array
    thresholds: Array
    leaves: Array

    @classmethod
    def of(cls, rows: list[list[list[float]]]) -> "Trees":
        def stacked(place: int, kind: Any, width: int) -> Array:
            return np.array([row[place] for row in rows], kind).reshape(len(rows), width)

        return cls(stacked(0, np.uint8, _SPLITS), stacked(1, np.float32, _SPLITS), stacked(2, np.float32, _SPLITS + 1))

    def rows(self) -> list[list[list[float]]]:
        numbers = ([[float(str(value)) for value in row] for row in each] for each in (self.thresholds, self.leaves))
        return list(map(list, zip(self.columns.tolist(), *numbers, strict=True)))

    def __add__(self, other: "Trees") -> "Trees":
        return Trees.of(self.rows() + other.rows())

    def logits(self, features: Array) -> Array:
        used = np.flatnonzero(np.bincount(self.columns.ravel() // 2))
        features = np.ascontiguousarray(features, np.float32)
        return _sum_of_leaves(features, self.columns, self.thresholds, self.leaves, used)


def fit_trees(
    features: Array, labels: Array, weights: Array, ways: list[int], base: Array, rounds: int, **options: Any
) -> Trees:
    """Trains trees that add to the logits in `base`. `ways` has LightGBM's monotone constraint for each feature."""
    import lightgbm

    settings = {
        "objective": "binary",
        "max_depth": DEPTH,
        "num_leaves": 2**DEPTH,
        "learning_rate": 0.1,
        "feature_fraction": 0.5,
        "lambda_l2": 5,
        "min_data_in_leaf": 10,
        "monotone_constraints": ways,
        "deterministic": True,
        "force_row_wise": True,
        "num_threads": 1,
        "seed": 1,
        "verbose": -1,
    }
    booster = lightgbm.train(
        settings | options, lightgbm.Dataset(features, labels, weight=weights, init_score=base), rounds
    )
    return Trees.of([_completed(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]])


def _completed(root: dict[str, Any]) -> list[list[float]]:
    columns = []
    thresholds = []
    level = [root]
    for _ in range(DEPTH):
        for node in level:
            threshold = float(np.clip(node.get("threshold", 0), -1e30, 1e30))
            # If a feature had no missing value in training, LightGBM treats a missing value as 0.
            goes_left = node["default_left"] if node.get("missing_type") == "NaN" else threshold >= 0
            columns.append(2 * node.get("split_feature", 0) + (not goes_left))
            thresholds.append(float(f"{threshold:.6g}"))
        level = [node.get(child, node) for node in level for child in ("left_child", "right_child")]
    return [columns, thresholds, [round(node["leaf_value"], 4) for node in level]]


@compiled
def _sum_of_leaves(features: Array, columns: Array, thresholds: Array, leaves: Array, used: Array) -> Array:
    """Every node is tested for a run of rows. The processor does that for many rows at once, without a branch."""
    out = np.zeros(len(features) + _ROWS_AT_ONCE, np.float32)
    values = np.zeros((2 * features.shape[1], _ROWS_AT_ONCE), np.float32)
    results = np.empty((2 * _SPLITS + 1, _ROWS_AT_ONCE), np.float32)
    sums = np.empty(_ROWS_AT_ONCE, np.float32)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        run = features[start : start + _ROWS_AT_ONCE]
        for feature in used:
            low, high = uint64(2 * feature), uint64(2 * feature + 1)
            for row in range(len(run)):
                values[low, row] = run[row, uint64(feature)]
            for row in range(_ROWS_AT_ONCE):
                value = values[low, row]
                values[low, row] = -np.inf if np.isnan(value) else value
                values[high, row] = np.inf if np.isnan(value) else value
        sums[:] = 0
        for tree in range(len(columns)):
            for node in range(_SPLITS - 1, -1, -1):
                column = columns[tree, node]
                threshold = thresholds[tree, node]
                left = 2 * node + 1
                if left >= _SPLITS:
                    if_low, if_high = leaves[tree, left - _SPLITS], leaves[tree, left + 1 - _SPLITS]
                    for row in range(_ROWS_AT_ONCE):
                        results[node, row] = if_high if values[column, row] > threshold else if_low
                else:
                    for row in range(_ROWS_AT_ONCE):
                        if_low, if_high = results[left, row], results[left + 1, row]
                        results[node, row] = if_high if values[column, row] > threshold else if_low
            for row in range(_ROWS_AT_ONCE):
                sums[row] += results[0, row]
        out[start : start + _ROWS_AT_ONCE] = sums
    return out[: len(features)]
