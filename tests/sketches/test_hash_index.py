import numpy as np
import pytest

from sketchlake.sketches.hash_index import HashIndex


@pytest.mark.parametrize("highest", [50_000, 2**63 - 1])
@pytest.mark.parametrize("held", [0, 1, 30, 5000])
def test_it_matches_what_numpy_does_at_any_sizes(highest, held):
    rng = np.random.default_rng(held)
    everyone = np.unique(rng.integers(highest, size=10_000))
    index = HashIndex(np.sort(rng.choice(everyone, held, replace=False)))
    for size in (0, 20, 8000, 20):
        sought = np.sort(rng.choice(everyone, size, replace=False))
        places, found = index.match(sought)
        assert index.hashes[places].tolist() == sought[found].tolist() == np.intersect1d(index.hashes, sought).tolist()
