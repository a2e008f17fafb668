"""What the last run of `articles` left, if this one can build on it."""

from collections import Counter
from dataclasses import dataclass

from sketchlake.articles.identity import Identity
from sketchlake.articles.tables import ARTICLE_CONTRACTS
from sketchlake.sources.accounting import Tally
from sketchlake.sources.additions import Inventory
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.run import Run


@dataclass(frozen=True)
class PreviousRun:
    tables: dict[str, Snapshot]
    method: str
    recall: float
    counts: dict[str, int]
    has_same_outputs: bool  # whether the settings for excerpts, furniture and related lists are unchanged
    files: frozenset[str]  # the files that it read; empty if any of them has changed since

    @classmethod
    def of(cls, run: Run, identity: Identity, inventory: Inventory) -> "PreviousRun | None":
        """None if the settings have changed, or if a run crashed between its writes and left tables that disagree."""
        previous = run.previous()
        stored = Identity.of_run(previous)
        if previous is None or stored is None or stored.pairs != identity.pairs:
            return None
        tables = {
            contract.name: table
            for contract in ARTICLE_CONTRACTS
            if (table := run.base(contract)) and table.is_as_of(previous["versions"].get(contract.name, -1))
        }
        if len(tables) < len(ARTICLE_CONTRACTS):
            return None
        has_same_outputs = stored.outputs == identity.outputs
        files = inventory.files_of(stored.files)
        return cls(tables, previous["method"], previous["recall"], previous["counts"], has_same_outputs, files)

    def __getitem__(self, contract: Contract) -> Snapshot:
        return self.tables[contract.name]

    @property
    def tally(self) -> Tally:
        """The rows of its files, for a run that does not read them again. Their faults still count toward the limit."""
        reason = "in a file that has not changed"
        rows = self.counts["read"]
        skipped = Counter({reason: rows - self.counts["faults"]})
        rejected = Counter({reason: self.counts["faults"]})
        return Tally(rows, skipped, rejected, {reason: "any row of the `rejects` table"})
