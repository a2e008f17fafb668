"""Counts the rows of a scan. Every row that is read is either accepted, skipped or rejected."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Mask, as_mask
from sketchlake.errors import UserError
from sketchlake.sources.ids import as_text, id_faults, id_text, is_text, plain
from sketchlake.sources.source import Batch, Malformed, Source
from sketchlake.sources.times import FAULTS

log = logging.getLogger(__name__)

REPEATED_ID = "another row has this id and other content"  # not counted toward `max_rejected`


@dataclass
class Tally:
    read: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # one rejected row for each reason

    @property
    def accepted(self) -> int:
        return self.read - self.skipped.total() - self.rejected.total()

    @property
    def faults(self) -> Counter[str]:
        """The rejects that count toward `max_rejected`."""
        return Counter({reason: count for reason, count in self.rejected.items() if reason != REPEATED_ID})

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.read + other.read,
            self.skipped + other.skipped,
            self.rejected + other.rejected,
            other.examples | self.examples,
        )

    def counts(self) -> dict[str, int]:
        skipped = self.skipped.total()
        rejected = self.rejected.total()
        return {"read": self.read, "accepted": self.accepted, "skipped": skipped, "rejected": rejected}

    def __str__(self) -> str:
        def reasons(counter: Counter[str]) -> str:
            return "; ".join(f"{count:,}: {reason}" for reason, count in counter.most_common())

        lines = [
            "{read:,} rows read = {accepted:,} accepted + {skipped:,} skipped + {rejected:,} rejected".format(
                **self.counts()
            )
        ]
        lines += [f"  skipped {reasons(self.skipped)}"] if self.skipped else []
        lines += [f"  rejected {reasons(self.rejected)}"] if self.rejected else []
        return "\n".join(lines)

    def report(self, source: Source, name: str = "") -> None:
        """Log the counts, and stop the job if too many rows were rejected."""
        log.info("%s%s", name and f"{name}: ", self)
        faults = self.faults
        # A row with a bad time belongs to no day. A dated run may find such rows in more of the input than it reads, so
        # only a proportional share of them counts toward the limit.
        timeless = sum(faults[reason] for reason in FAULTS.values())
        max_rejected = source.config.max_rejected
        not_counted = timeless * (1 - self.read / max(source.searched_rows, self.read, 1))
        if faults.total() - not_counted > max_rejected * self.read:
            reason, count = faults.most_common(1)[0]
            raise UserError(
                f"{faults.total():,} of {self.read:,} rows{name and f' of {name}'} were rejected, which is "
                f"over the limit of {100 * max_rejected:g}%, so no result was replaced. The commonest reason "
                f"({count:,} rows): {reason}. For example, {self.examples[reason]}. Fix the input or the config, "
                "or raise `max_rejected`."
            )


class RowAccount:
    """The row counts of one task. It also holds the rejected rows until the scan sends them."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.summary: Any = None  # anything small that the job wants on the driver
        self._rejects: list[dict[str, pa.Array]] = []

    def skip(self, rows: Mask, reason: str) -> None:
        if count := int(np.count_nonzero(rows)):
            self.tally.skipped[reason] += count

    def reject(self, batch: Batch, rows: Mask, reason: str) -> None:
        if rows.any():
            self._keep(Malformed(*batch_lines(batch, rows), reason))

    def reject_each(self, batch: Batch, usable: Mask, faults: Iterable[tuple[str, Mask]]) -> Mask:
        """Reject each faulty row for its first fault, and return the rows that are still usable."""
        for reason, is_faulty in faults:
            self.reject(batch, usable & is_faulty, reason)
            usable = usable & ~is_faulty
        return usable

    def usable_ids(
        self, batch: Batch, name: str, untyped: bool, usable: Mask | None = None, what: str = "id"
    ) -> tuple[pa.Array, Mask]:
        """Return the ids as text, and the rows with a valid id. If `usable` is None, empty rows are skipped first."""
        column = plain(batch.columns[name])
        ids = id_text([column], untyped).cast(pa.string())
        if usable is None:
            usable = ~is_blank(batch) if ids.null_count else np.ones(len(ids), bool)
            self.skip(~usable, "empty row")
        faults = [(f"{what} is missing", as_mask(ids.is_null())), *id_faults([column], untyped)]
        return ids, self.reject_each(batch, usable, faults)

    def reject_lines(self, malformed: Malformed) -> None:
        self.tally.read += len(malformed.lines)
        self._keep(malformed)

    def drain(self) -> Iterator[dict[str, pa.Array]]:
        rejects = self._rejects
        self._rejects = []
        return iter(rejects)

    def _keep(self, rejects: Malformed) -> None:
        count = len(rejects.lines)
        files = pa.repeat(rejects.file, count)
        self.tally.rejected[rejects.reason] += count
        self.tally.examples.setdefault(rejects.reason, f"{rejects.lines[0][:300]} in {rejects.file}")
        self._rejects.append(
            {"file": files, "reason": pa.repeat(rejects.reason, count), "row": pa.array(rejects.lines, pa.string())}
        )


def is_blank(batch: Batch) -> Mask:
    """Return the rows that are empty in all the columns that are read."""

    def is_filled(column: pa.Array) -> Mask:
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            return as_mask(pc.greater(column.value_lengths(), 0))
        if is_text(column.type):
            return as_mask(pc.not_equal(column, ""))
        return ~as_mask(column.is_null(nan_is_null=True))

    return ~np.logical_or.reduce([is_filled(plain(column)) for column in batch.columns.values()])


def batch_lines(batch: Batch, rows: Mask) -> tuple[list[str], str]:
    """Return the selected rows as JSON, and the name of their file."""
    chosen = {name: plain(column.filter(rows)) for name, column in batch.columns.items()}
    texts = pa.table({name: c if pa.types.is_nested(c.type) else as_text(c) for name, c in chosen.items()})
    lines = texts.to_pandas().to_json(orient="records", lines=True, force_ascii=False).split("\n")[:-1]
    return lines, batch.file
