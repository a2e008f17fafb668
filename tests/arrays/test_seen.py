"""`SeenHashes`, against a Python set."""

import numpy as np
import pytest

from sketchlake.arrays import seen


@pytest.mark.parametrize(("most_buckets", "most_forgotten"), [(1 << 22, 0.1), (1 << 10, 1)])
def test_a_new_hash_is_never_taken_for_a_repeat(monkeypatch, most_buckets, most_forgotten):
    monkeypatch.setattr(seen, "_MOST_BUCKETS", most_buckets)
    rng = np.random.default_rng(0)
    words = rng.integers(-(2**63), 2**63, 200)  # Many hashes share their key or their check.
    checks = np.concatenate([words, rng.integers(-(2**63), 2**63, 30_000)])
    keys = rng.choice(words, len(checks))
    checks[-200:] = words
    drawn = rng.integers(len(keys), size=100_000)
    hashes = seen.SeenHashes()
    is_new = np.concatenate([hashes.add(keys[rows], checks[rows]) for rows in np.split(drawn, 20)])
    is_first = np.zeros(len(drawn), bool)
    is_first[np.unique(np.stack([keys, checks], axis=1)[drawn], axis=0, return_index=True)[1]] = True
    assert is_new[is_first].all()
    assert is_new[~is_first].mean() < most_forgotten
