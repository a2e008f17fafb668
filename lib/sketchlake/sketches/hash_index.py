"""Looks up many hashes in a sorted array. This module must not import Numba, so that questions start quickly.

Hashes are evenly distributed, so the high bits of a hash give its approximate position in the array. A look-up that
starts there is several times as fast as a binary search.
"""

import functools

import numpy as np

from sketchlake.arrays.buffers import Mask, offsets_of
from sketchlake.sketches.estimate import FULL_THETA, Hashes

_SEARCH_COST = 8  # One binary search costs as much as this many look-ups by the high bits.
_MOST_INDEXED = 4_000_000  # The buckets need up to 32 bytes for each hash.


class HashIndex:
    def __init__(self, hashes: Hashes) -> None:
        self.hashes = hashes
        self._searched = 0

    def __len__(self) -> int:
        return len(self.hashes)

    @functools.cached_property
    def _buckets(self) -> tuple[int, Hashes, Hashes]:
        """Return the shift that gives a hash's bucket, the start of each bucket, and the hashes plus a sentinel."""
        shift = max(0, int(self.hashes[-1]).bit_length() - len(self).bit_length() - 1)
        return shift, offsets_of(np.bincount(self.hashes >> shift)), np.append(self.hashes, FULL_THETA)

    def match(self, sought: Hashes) -> tuple[Hashes, Hashes]:
        """Find the hashes that are both in the index and in `sought`, which must be sorted.

        Return their positions in the index, and an array (positions or a mask) that selects them from `sought`.
        """
        if not (len(self) and len(sought)):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        if _SEARCH_COST * len(self) < len(sought):
            theirs = sought.searchsorted(self.hashes)
            places = np.flatnonzero(sought.take(theirs, mode="clip") == self.hashes)
            return places, theirs[places]
        # Building the buckets saves time only after enough searches, so count the searches of all calls.
        self._searched += len(sought)
        if len(self) < min(_SEARCH_COST * self._searched, _MOST_INDEXED):
            return self.match_unsorted(sought)
        places = self.hashes.searchsorted(sought)
        is_found = self.hashes.take(places, mode="clip") == sought
        return places[is_found], is_found

    def match_unsorted(self, sought: Hashes) -> tuple[Hashes, Mask]:
        """Like `match`, for hashes in any order."""
        if not len(self):
            return np.empty(0, np.int64), np.zeros(len(sought), bool)
        shift, starts, hashes = self._buckets
        places = starts.take(sought >> shift, mode="clip")
        found = hashes.take(places)
        behind = np.flatnonzero(found < sought)
        while len(behind):
            places[behind] = moved = places.take(behind) + 1
            found[behind] = there = hashes.take(moved)
            behind = behind.compress(there < sought.take(behind))
        is_found = found == sought
        return places.compress(is_found), is_found

    def places(self, sought: Hashes) -> Hashes:
        return self.match(sought)[0]
