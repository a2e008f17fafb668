"""The lists of users that people have saved under a name."""

import hashlib
from collections.abc import Iterable
from os import PathLike

import numpy as np
import pyarrow as pa

from sketchlake.audiences.expression import IdList
from sketchlake.audiences.tables import ERASED_USERS, SAVED_IDS
from sketchlake.sketches.estimate import FULL_THETA, Sample, unite
from sketchlake.warehouse.cache import Cache
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import Watched, open_table

Ids = str | PathLike[str] | Iterable[str | int]  # The path of a file, or a collection of ids.

MOST_SAVED_IDS = 20_000_000
_CACHE_BYTES = 256 << 20


def list_key(name: str) -> str:
    """Hash the name, because it can contain characters that the name of a partition folder cannot."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]


class SavedIds:
    def __init__(self, warehouse: str) -> None:
        self._warehouse = warehouse
        self._files = Watched(warehouse, SAVED_IDS, lambda table: table.files if table else [])
        self._samples = Cache(_CACHE_BYTES)

    def files(self, listed: IdList) -> list[DataFile]:
        key = list_key(listed.name)
        return [file for file in self._files() if file.partition["list"] == key]

    def sample(self, listed: IdList, is_normalised: bool) -> Sample:
        """Return all the users of the list, hashed in the same way as in the sketches."""
        files = tuple(self.files(listed))
        column = "hash" if is_normalised else "hash_as_written"

        def read() -> Sample:
            chunks = [np.from_dlpack(batch[column]) for file in files for batch in file.batches([column])]
            return Sample(unite([np.empty(0, np.int64), *chunks]), FULL_THETA)

        return self._samples.get((files, column), read, lambda sample: sample.hashes.nbytes + 1)

    def replace(self, name: str, ids: pa.Array | None, who: str) -> None:
        """Replace the list, or delete it if `ids` is None. The caller must hold the lock that `erase` also takes."""
        from sketchlake.warehouse.commits import commit  # Imported here, so that questions start quickly.
        from sketchlake.warehouse.migrations import migrated_table
        from sketchlake.warehouse.writer import TableWriter

        table = migrated_table(self._warehouse, SAVED_IDS)
        batches = [] if ids is None else [self._rows(name, ids)]
        commit(table, SAVED_IDS, list(TableWriter(table.location, SAVED_IDS).files(batches)), who, [list_key(name)])

    def _rows(self, name: str, ids: pa.Array) -> pa.RecordBatch:
        from sketchlake.audiences.erased_users import ErasedUsers, theta_hashes  # These load Numba, which is slow.
        from sketchlake.audiences.spelling import PLACEHOLDER_IDS, is_listed, normalised_ids

        normalised = normalised_ids(ids)
        erased = ErasedUsers.of(open_table(self._warehouse, ERASED_USERS), 1)
        columns = {"user": ids, "hash": theta_hashes(normalised), "hash_as_written": theta_hashes(ids)}
        rows = pa.record_batch({"list": pa.repeat(list_key(name), len(ids)), **columns})
        return rows.filter(~is_listed(normalised, PLACEHOLDER_IDS) & ~erased.have_ids(ids))
