"""Reads the records and the registry that the last run of `merchants` stored."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask, whole
from sketchlake.arrays.keys import KeySet, find, numbers
from sketchlake.config import Config
from sketchlake.errors import UserError, suggestion
from sketchlake.merchants import tables
from sketchlake.merchants.decisions import Known
from sketchlake.merchants.jobs.intake import parser_of
from sketchlake.merchants.matching.identity import CURRENT
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.record_files import RecordFiles
from sketchlake.merchants.records import RECORDS
from sketchlake.merchants.settings import Settings, record_keys
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.reader import Snapshot, result_table

RecordName = str | tuple[str, str]

_REGISTERED = ["key", "state", "merchant", "lineage"]
_MOST_REGISTRY_SCANS = 2
_MANY_KEYS = 100  # This many keys are spread over so many row groups that a scan on all cores is quicker.


def _sorted_current(registry: pa.RecordBatch) -> dict[str, Array]:
    """The columns of the current records in the order of their keys, followed by a row of zeros."""
    current = np.flatnonzero(numbers(registry["state"]) == CURRENT)
    order = current[np.argsort(numbers(registry["key"])[current])]
    return {name: np.append(numbers(registry[name])[order], 0) for name in ("key", "merchant", "lineage")}


class Catalog:
    def __init__(self, config: Config, settings: Settings | None = None) -> None:
        self.config = config
        self.settings = settings or Settings.of(config)
        self.records = self.table(tables.MERCHANT_RECORDS)
        self._registry = self.table(tables.MERCHANT_REGISTRY)
        self._statistics = self.table(tables.MERCHANT_STATISTICS)
        self._registry_searches = 0
        self.files = RecordFiles(self.records.files)

    def table(self, contract: Contract) -> Snapshot:
        return result_table(self.config.warehouse, contract, "merchants")

    def is_current(self) -> bool:
        return all(snapshot.is_current() for snapshot in (self.records, self._registry, self._statistics))

    @functools.cached_property
    def parser(self) -> Parser:
        return parser_of(self.settings, self._statistics.read().to_batches())

    @functools.cached_property
    def _current(self) -> dict[str, Array]:
        return _sorted_current(whole(self._registry.read(_REGISTERED)))

    def registered(self, keys: Array, column: str, is_frequent: bool = False) -> Array:
        """Each record's `merchant` or `lineage`, or 0 if the record is not current."""
        # One command needs only a few scans. A process that asks more often sorts the registry once, and keeps it.
        self._registry_searches += 1
        if self._registry_searches <= _MOST_REGISTRY_SCANS and not is_frequent:
            current = _sorted_current(self._registry_rows(keys))
        else:
            current = self._current
        places = current["key"][:-1].searchsorted(keys)
        return np.where(current["key"][places] == keys, current[column][places], 0)

    def _registry_rows(self, keys: Array) -> pa.RecordBatch:
        sought = KeySet(keys)
        return self._registry.find(["key"], lambda rows: sought.places_in(rows["key"]), _REGISTERED)

    def merchant_sizes(self) -> Array:
        return np.unique(self._current["merchant"][:-1], return_counts=True)[1]

    def split(self, name: RecordName) -> tuple[str, str]:
        source, _, own = name.partition(":") if isinstance(name, str) else (name[0], "", str(name[1]))
        if not own:
            raise UserError(
                f"{name!r} does not name a record. Write SOURCE:ID, such as {self.settings.sources[0]}:123."
            )
        self.check_source(source)
        return source, own

    def check_source(self, source: str) -> None:
        if source not in self.settings.sources:
            raise UserError(f"There is no source {source!r}. {suggestion(source, self.settings.sources)}")

    def keys_of(self, names: Sequence[RecordName]) -> Array:
        parts = list(map(self.split, names))
        return record_keys(*(pa.array([each[place] for each in parts], pa.string()) for place in range(2)))

    def known(self, names: Sequence[RecordName], closed_too: bool = False) -> list[Known]:
        keys = self.keys_of(names)
        lineages = self.registered(keys, "lineage")
        if closed_too and not lineages.all():
            rows = self._registry_rows(keys)
            lineages = np.append(numbers(rows["lineage"]), 0)[find(rows["key"], keys)]
        for place in np.flatnonzero(lineages == 0).tolist():
            raise UserError(
                f"The last run has no record {':'.join(self.split(names[place]))}. Check the id in `merchant_links`: "
                "the record may be newer than that run, closed, or in `rejects`."
            )
        return [Known(*self.split(name), lineage) for name, lineage in zip(names, lineages.tolist(), strict=True)]

    def read(self, keys: Array, columns: list[str]) -> pa.RecordBatch:
        """The stored records that have these keys, in the order of their keys."""
        if len(keys) < _MANY_KEYS:
            return self.files.take(keys, columns)
        sought = KeySet(keys)
        records = self.records.find(["key"], lambda rows: sought.places_in(rows["key"]), columns)
        return records.take(np.argsort(numbers(records["key"])))

    def take(self, keys: Array) -> pa.RecordBatch:
        """The records with these keys that are still in their sources."""
        records = self.files.take(keys, list(RECORDS.columns))
        return records.filter(~as_mask(records["is_gone"]))
