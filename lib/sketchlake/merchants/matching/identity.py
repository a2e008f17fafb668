"""Gives lasting ids to merchants: the groups of this run take the ids that their records had before.

Each id goes to the group with most of its records, and a group that wins several keeps the oldest. The registry
remembers closed records, so that they can come back, and retired ids, so that their successors stay up to date.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, find, is_among, numbers, scramble
from sketchlake.arrays.processor import compiled
from sketchlake.merchants.tables import MERCHANT_REGISTRY

CURRENT, CLOSED, RETIRED = range(3)
EVENTS = ("created", "split", "merged", "closed", "reopened")
CREATED, SPLIT, MERGED, CLOSING, REOPENED = range(len(EVENTS))
KEY_BITS = (1 << 63) - 1
_ID_LENGTH = 17
_HEXADECIMAL = np.frombuffer(b"0123456789abcdef", np.uint8)

# Each record votes for its former id. One record that stays counts more than any number of records that come back.
# An unchanged record breaks a tie.
_STAYS = 1 << 40
_IS_UNCHANGED = 1 << 20
_RETURNS = 1


class Heirs(NamedTuple):
    """New records that match a closed record, and inherit its id. `of` has the keys of the closed records."""

    rows: Array
    of: Array
    is_edit: Array  # whether it is an edited record of a source without ids; it then inherits the decisions too


class Identified(NamedTuple):
    merchants: Array  # each group's id
    registry: pa.RecordBatch
    events: pa.RecordBatch  # merchant, event, and the other merchant that it concerns or 0


def best_of_each(groups: Array, *ranks: Array) -> Array:
    """The position of the item with the lowest rank in each group. Later `ranks` only break ties."""
    is_alone = np.bincount(groups)[groups] == 1
    rivals = np.flatnonzero(~is_alone)
    rivals = rivals[np.lexsort([each[rivals] for each in (*ranks[::-1], groups)])]
    return np.concatenate([np.flatnonzero(is_alone), rivals[np.diff(groups[rivals], prepend=-1) != 0]])


def one_to_one(rows: Array, vanished: Array, logits: Array, keys: Array) -> Array:
    """The positions of the pairs that are the best pair of both their records."""
    ranks = -logits, keys[rows], vanished
    return np.intersect1d(best_of_each(dense_ids(rows)[0], *ranks), best_of_each(dense_ids(vanished)[0], *ranks))


class Registry:
    """The rows of `merchant_registry` for some records. Each column ends with a 0, which is the value of the row -1."""

    def __init__(self, rows: pa.RecordBatch, records: pa.RecordBatch) -> None:
        self._rows = rows
        self._records = records
        self._columns = {name: np.append(numbers(rows[name]), 0) for name in rows.schema.names}
        self._own = find(rows["key"], records["key"])
        self._is_unchanged = (self._own >= 0) & (self._columns["digest"][self._own] == numbers(records["digest"]))
        self._own[as_mask(records["is_replaced"]) & ~self._is_unchanged] = -1  # The id now belongs to another shop.
        self.is_new = (self._own < 0) | (self._columns["state"][self._own] != CURRENT)

    @property
    def former_merchants(self) -> Array:
        """The merchant of each record in the last run, or 0."""
        return self._columns["merchant"][self._own] * ~self.is_new

    def lineages(self, heirs: Heirs) -> Array:
        """The lineage of each record, which is the key by which decisions refer to it."""
        keys = numbers(self._records["key"])
        known = self._columns["lineage"]
        is_replaced = (self._own < 0) & is_among(self._rows["key"], keys)
        first = np.where(is_replaced, scramble(keys + numbers(self._records["digest"])) & KEY_BITS, keys)
        lineages = np.where(self._own >= 0, known[self._own], first)
        ancestors = find(self._rows["key"], heirs.of)
        inherits = heirs.is_edit & (ancestors >= 0) & (self._own[heirs.rows] < 0)
        lineages[heirs.rows[inherits]] = known[ancestors[inherits]]
        return lineages

    def identify(self, groups: Array, heirs: Heirs, generation: int, standing: Array) -> Identified:
        """Of two groups with equal claims to an id, the one whose best record has the greater `standing` wins."""
        count = groups.max(initial=-1) + 1
        keys = numbers(self._records["key"])
        anchors = np.full(count, KEY_BITS)
        np.minimum.at(anchors, groups, keys)
        highest = np.full(count, standing.min(initial=0))
        np.maximum.at(highest, groups, standing)
        group, merchant, born, votes = self._claims(groups, heirs)
        won = best_of_each(dense_ids(merchant)[0], -votes, -highest[group], anchors[group])
        kept = won[best_of_each(group[won], born[won], -votes[won], merchant[won])]
        ids = scramble(scramble(anchors) + generation) & KEY_BITS
        births = np.full(count, generation)
        ids[group[kept]] = merchant[kept]
        births[group[kept]] = born[kept]
        merged = np.setdiff1d(won, kept, assume_unique=True)

        old = self._columns
        is_left = np.append(find(keys, self._rows["key"]) < 0, False)
        # The group that now has the merchant id of each such row.
        moved = np.append(group[won], -1)[find(merchant[won], old["merchant"][is_left])]
        left = {name: values[is_left] for name, values in old.items()}
        before, left["state"] = left["merchant"], np.maximum(left["state"], CLOSED)
        for name, values in (("merchant", ids), ("born", births), ("anchor", anchors)):
            left[name] = np.where(moved >= 0, np.append(values, 0)[moved], left[name])

        def rows(key: Array, of: Array, state: int, lineage: Array, digest: Array) -> dict[str, Array]:
            own = {"merchant": ids[of], "born": births[of], "anchor": anchors[of], "state": np.full(len(of), state)}
            return own | {"key": key, "lineage": lineage, "digest": digest}

        current = rows(keys, groups, CURRENT, self.lineages(heirs), numbers(self._records["digest"]))
        retired = rows(merchant[merged], group[merged], RETIRED, merchant[merged], merchant[merged])
        schema = MERCHANT_REGISTRY.schema
        columns = [np.concatenate([each[name] for each in (current, left, retired)]) for name in schema.names]

        parents = np.zeros(count, np.int64)
        strongest = best_of_each(group, -votes, merchant)
        parents[group[strongest]] = merchant[strongest]
        is_fresh = births == generation
        was_open = old["merchant"][:-1][old["state"][:-1] == CURRENT]
        was_open = was_open[dense_ids(was_open)[1]]
        is_redirected = (left["state"] == RETIRED) & (left["merchant"] != before)
        events: list[tuple[Array, Array | int, Array | int]] = [
            (ids[is_fresh], np.where(parents[is_fresh], SPLIT, CREATED), parents[is_fresh]),
            (merchant[merged], MERGED, ids[group[merged]]),
            (left["key"][is_redirected], MERGED, left["merchant"][is_redirected]),
            (was_open[find(merchant[won], was_open) < 0], CLOSING, 0),
            (merchant[kept][find(was_open, merchant[kept]) < 0], REOPENED, 0),
        ]
        listed = np.concatenate([np.stack(np.broadcast_arrays(*event)) for event in events], axis=1)
        registry = pa.record_batch(columns, schema.names).cast(schema)
        return Identified(ids, registry, pa.record_batch(list(listed), ["merchant", "event", "other"]))

    def _claims(self, groups: Array, heirs: Heirs) -> tuple[Array, Array, Array, Array]:
        """For each group and each former id of its records: the group, the id, its first generation, and its votes."""
        votes = np.where(self.is_new, _RETURNS, _STAYS + _IS_UNCHANGED * self._is_unchanged)
        voters = np.concatenate([self._own, find(self._rows["key"], heirs.of)])
        group = np.concatenate([groups, groups[heirs.rows]])[voters >= 0]
        votes = np.append(votes, np.full(len(heirs.rows), _STAYS))[voters >= 0]
        voters = voters[voters >= 0]
        merchant = self._columns["merchant"][voters]
        claims, firsts = dense_ids(merchant + scramble(group))
        totals = np.zeros(len(firsts), np.int64)
        np.add.at(totals, claims, votes)
        return group[firsts], merchant[firsts], self._columns["born"][voters[firsts]], totals


def id_texts(merchants: Array, letter: str = "m") -> pa.Array:
    """Writes each id as the letter followed by 16 hexadecimal digits. The id 0 becomes null."""
    offsets = np.arange(len(merchants) + 1, dtype=np.int32) * _ID_LENGTH
    characters = _id_characters(numbers(merchants), ord(letter))
    is_valid = np.packbits(merchants != 0, bitorder="little")
    return pa.Array.from_buffers(pa.string(), len(merchants), list(map(pa.py_buffer, (is_valid, offsets, characters))))


@compiled
def _id_characters(merchants: Array, letter: int) -> Array:
    characters = np.empty((len(merchants), _ID_LENGTH), np.uint8)
    for row, merchant in enumerate(merchants):
        characters[row, 0] = letter
        for place in range(1, _ID_LENGTH):
            characters[row, place] = _HEXADECIMAL[merchant >> 4 * (_ID_LENGTH - 1 - place) & 15]
    return characters.ravel()
