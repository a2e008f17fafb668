"""Reads which of a panel's users are in each segment, on any of some days."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.audiences.questions.segment_rows import SegmentRows
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import Sample
from sketchlake.sketches.hash_index import HashIndex

_HELD_MEMBERSHIPS = 32_000_000


class Memberships(NamedTuple):
    """Segment `segments[i]` has the users `users[offsets[i] : offsets[i + 1]]`, as places among the panel's users."""

    segments: Array
    offsets: Array
    users: Array


def read_few(rows: SegmentRows, numbers: Array, panel: HashIndex, theta: int) -> Memberships:
    """The result has one list for each of the segments with these numbers. It does not load Numba."""

    def read(places: Array, sketches: pa.RecordBatch) -> Array:
        """Each number has a segment's place in its high 32 bits, and a user's place in its low 32 bits."""
        samples = [Sample.read(stored).under(theta) for stored in sketches["theta"].to_pylist()]
        users, is_found = panel.match_unsorted(np.concatenate(samples))
        return np.repeat(places.astype(np.int64) << 32, list(map(len, samples)))[is_found] | users

    pairs = estimate.unite(list(rows.read(numbers, ["theta"], read)))
    offsets = pairs.searchsorted(np.arange(len(numbers) + 1) << 32)
    return Memberships(np.arange(len(numbers)), offsets, pairs.astype(np.int32))


def read_many(rows: SegmentRows, numbers: Array, panel: HashIndex, theta: int) -> Memberships:
    """The same as `read_few`, with compiled code and in bounded memory."""
    from sketchlake.arrays.keys import KeyNumbers, group
    from sketchlake.arrays.unions import unite_lists
    from sketchlake.sketches.formats import read_samples

    places_of_users = KeyNumbers(panel.hashes, lookups=2 * len(panel))

    def read(places: Array, sketches: pa.RecordBatch) -> Memberships:
        offsets, hashes, _ = read_samples(sketches["theta"], theta)
        return Memberships(places, offsets, places_of_users.find(hashes))

    def united(batches: list[Memberships]) -> Memberships:
        lists, bounds = group(np.concatenate([batch.segments for batch in batches]), len(numbers))
        offsets = offsets_of(np.concatenate([np.diff(batch.offsets) for batch in batches]))
        users = np.concatenate([batch.users for batch in batches])
        offsets, users, _ = unite_lists(offsets, users, lists, bounds, len(panel))
        return Memberships(np.arange(len(numbers)), offsets, users)

    held = []
    room = _HELD_MEMBERSHIPS
    for batch in rows.read(numbers, ["theta"], read):
        held.append(batch)
        room -= len(batch.users)
        if room < 0:
            held = [united(held)]
            room = max(_HELD_MEMBERSHIPS, len(held[0].users))
    return united(held)
