"""What the last run stored, for the commands that start no JVM."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import find, numbers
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


def whole(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


class Catalog:
    def __init__(self, config: Config, settings: Settings | None = None) -> None:
        self.config, self.settings = config, settings or Settings.of(config)
        needed = (tables.MERCHANT_RECORDS, tables.MERCHANT_REGISTRY, tables.MERCHANT_STATISTICS)
        self._snapshots = self.records, self._registry, self._statistics = [self.table(each) for each in needed]
        self.files = RecordFiles(self.records.files)

    def table(self, contract: Contract) -> Snapshot:
        return result_table(self.config.warehouse, contract, "merchants")

    def is_current(self) -> bool:
        return all(snapshot.is_current() for snapshot in self._snapshots)

    @functools.cached_property
    def parser(self) -> Parser:
        return parser_of(self.settings, self._statistics.read().to_batches())

    @functools.cached_property
    def _current(self) -> dict[str, Array]:
        """In the order of the keys, and then a row of zeros."""
        rows = self._registry.read(["key", "state", "merchant", "lineage"])
        current = np.flatnonzero(numbers(rows["state"]) == CURRENT)
        order = current[np.argsort(numbers(rows["key"])[current])]
        return {name: np.append(numbers(rows[name])[order], 0) for name in ("key", "merchant", "lineage")}

    def registered(self, keys: Array, column: str) -> Array:
        """Each record's `merchant` or `lineage`, or 0 if it is not current."""
        places = self._current["key"][:-1].searchsorted(keys)
        return np.where(self._current["key"][places] == keys, self._current[column][places], 0)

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
            rows = self._registry.read(["key", "lineage"], [("key", "in", keys.tolist())])
            lineages = np.append(numbers(rows["lineage"]), 0)[find(rows["key"], keys)]
        for place in np.flatnonzero(lineages == 0).tolist():
            raise UserError(
                f"The last run has no record {':'.join(self.split(names[place]))}. Check the id in `merchant_links`: "
                "the record may be newer than that run, closed, or in `rejects`."
            )
        return [Known(*self.split(name), lineage) for name, lineage in zip(names, lineages.tolist(), strict=True)]

    def take(self, keys: Array) -> pa.RecordBatch:
        """The current ones among them."""
        records = self.files.take(keys, list(RECORDS.columns))
        return records.filter(~as_mask(records["is_gone"]))
