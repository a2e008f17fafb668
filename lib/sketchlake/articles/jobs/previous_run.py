"""What the last run of `articles` left, if this one can build on it."""

import hashlib
from collections import Counter
from dataclasses import dataclass

from sketchlake.articles.jobs.reading import ArticleParser
from sketchlake.articles.tables import ARTICLE_GROUPS, ARTICLE_PAIRS, ARTICLE_SIGNATURES, RELATED_ARTICLES
from sketchlake.sources.accounting import Tally
from sketchlake.sources.additions import Inventory
from sketchlake.text import tokens
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.run import Run

TABLES = [ARTICLE_SIGNATURES, ARTICLE_PAIRS, ARTICLE_GROUPS, RELATED_ARTICLES]


def identity_of(parser: ArticleParser) -> str:
    """All that signatures and pairs depend on, beside the articles themselves."""
    settings = parser.config
    text = repr((tokens.VERSION, settings.shingle, settings.threshold, settings.tokens is None))
    return hashlib.sha256(text.encode() + parser.common.tobytes()).hexdigest()[:32]


@dataclass(frozen=True)
class PreviousRun:
    signatures: Snapshot
    pairs: Snapshot
    groups: Snapshot
    method: str
    recall: float
    related: int
    files: frozenset[str]  # all that it read, if none of them has changed since
    rows: int  # that it read
    faults: int  # among them

    @classmethod
    def of(cls, run: Run, parser: ArticleParser, inventory: Inventory) -> "PreviousRun | None":
        """A run that died between its writes leaves a table ahead of `runs`, and then all is done again."""
        previous = run.previous()
        identity, _, digest = previous["settings"].partition(":") if previous else ("", "", "")
        if previous is None or identity != identity_of(parser):
            return None
        tables = [
            table
            for contract in TABLES
            if (table := run.base(contract)) and table.is_as_of(previous["versions"][contract.name])
        ]
        if len(tables) < len(TABLES):
            return None
        (signatures, pairs, groups, _), counts = tables, previous["counts"]
        files = inventory.files_of(digest)
        rows = counts["read"], counts.get("faults", 0)
        return cls(signatures, pairs, groups, previous["method"], previous["recall"], counts["related"], files, *rows)

    @property
    def tally(self) -> Tally:
        """Of its files, for a run that leaves them unread. Their faults still count toward the limit."""
        reason = "in a file that has not changed"
        skipped, rejected = Counter({reason: self.rows - self.faults}), Counter({reason: self.faults})
        return Tally(self.rows, skipped, rejected, {reason: "any row of the `rejects` table"})
