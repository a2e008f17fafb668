"""The tables and counts that the last run of `merchants` left, and whether this run can build on them."""

from collections import Counter

from sketchlake.errors import UserError
from sketchlake.merchants import tables
from sketchlake.merchants.jobs.copying import COPIED
from sketchlake.merchants.jobs.intake import parser_of
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.record_files import RecordFiles
from sketchlake.merchants.settings import Settings
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.run import Run

_BUILT_ON = [tables.MERCHANT_SCORES, tables.MERCHANT_STATISTICS, tables.MERCHANT_RECORDS]
_COPIED_FROM = [*COPIED, tables.MERCHANT_REGISTRY, tables.MERCHANT_BRANDS]


class PreviousRun:
    def __init__(self, run: Run) -> None:
        self._run = run.previous() or {"counts": {}, "versions": {}, "settings": None}
        self._identity, _, self._result_identity = str(self._run["settings"]).partition(":")
        self.counts: Counter[str] = Counter(self._run["counts"])
        contracts = [*_BUILT_ON, *_COPIED_FROM, tables.MERCHANT_HISTORY]
        self._tables = {each.name: table for each in contracts if (table := run.base(each))}
        if self.files_of(tables.MERCHANT_LINKS) and tables.MERCHANT_REGISTRY.name not in self._tables:
            raise UserError(
                f"{run.warehouse}/merchant_registry is missing, and without it every merchant would get a new "
                "id. Restore it from a backup or, to start anew, delete the other merchant tables too."
            )

    def files_of(self, contract: Contract) -> list[DataFile]:
        table = self._tables.get(contract.name)
        return table.files if table else []

    @property
    def records(self) -> RecordFiles:
        return RecordFiles(self.files_of(tables.MERCHANT_RECORDS))

    def open_generations(self) -> range:
        """The generations whose history this run replaces. The last one is its own.

        The others belong to runs that died before they committed the registry. A run's generation is the next version
        of the registry, so the registry tells which runs got that far. A registry that was restored from a copy may
        have lower version numbers, so the last finished run is asked too.
        """
        registry = self._tables.get(tables.MERCHANT_REGISTRY.name)
        finished = self.counts["generation"] or self._run["versions"].get(tables.MERCHANT_REGISTRY.name, 0)
        lasting = max(finished, registry.last_write.version if registry else 0)
        written = [file.partition["generation"] for file in self.files_of(tables.MERCHANT_HISTORY)]
        own = max(lasting + 1, registry.version + 1 if registry else 1, *written)
        return range(lasting + 1, own + 1)

    def parser(self, settings: Settings) -> Parser | None:
        """The parser of the last run, or None if this run must be a full run.

        That is so if the settings have changed, or if a run died between its commits and left newer tables.
        """
        if not self._are_as_left(_BUILT_ON) or self._identity != settings.identity:
            return None
        files = self.files_of(tables.MERCHANT_STATISTICS)
        return parser_of(settings, (batch for file in files for batch in file.batches()))

    def has_results_for(self, result_identity: str) -> bool:
        """Whether a daily run can copy the rows of the untouched merchants."""
        return self._are_as_left(_COPIED_FROM) and self._result_identity == result_identity

    def _are_as_left(self, contracts: list[Contract]) -> bool:
        """Whether the tables still have the rows that the last finished run wrote."""
        return all(
            (table := self._tables.get(each.name)) and table.is_as_of(self._run["versions"].get(each.name, -1))
            for each in contracts
        )
