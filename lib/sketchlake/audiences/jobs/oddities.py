"""Warnings about unusual things that `sketch` finds in a log. They may be intended, or may be tracking errors."""

import logging
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow.compute as pc

from sketchlake.audiences.events import EventParser, Events
from sketchlake.audiences.expression import RULES, Term
from sketchlake.audiences.spelling import normalised_ids
from sketchlake.audiences.store import SketchStore
from sketchlake.config import Config
from sketchlake.sources.ids import as_text, is_text, plain
from sketchlake.sources.source import Batch

log = logging.getLogger(__name__)

_SAMPLED_ROWS = 512  # About this many rows of each batch are examined.
# A user is reported as busy only if their events reach all three of these limits.
_BUSY_SHARE = 0.02  # A share of all events.
_BUSY_TIMES = 20  # A multiple of the events of an average user.
_LEAST_BUSY_EVENTS = 50
_MOST_SHOWN = 5
_MOST_COMPARED_VALUES = 200_000


@dataclass
class Oddities:
    """What was found in a sample of the rows of each batch."""

    busy_users: Counter[str] = field(default_factory=Counter)  # The estimated events of each user.
    unnormalised_id: str | None = None  # An id that needs normalising, if the table does not normalise ids.
    has_dotted_dates: bool = False  # Dates such as 01.02.2026 are read as day, month and year.

    def observe(self, parser: EventParser, batch: Batch, events: Events) -> None:
        rows = np.concatenate([np.empty(0, np.int64), *(own[:: _step(batch)] for own in events.rows_by_day.values())])
        if not len(rows):
            return
        sample = events.users.take(rows)
        users, counts = pc.value_counts(sample).flatten()
        is_busy = counts.to_numpy() > _BUSY_SHARE / 2 * len(rows)
        for user, count in zip(users.filter(is_busy).to_pylist(), counts.filter(is_busy).to_pylist(), strict=True):
            self.busy_users[user] += count * _step(batch)
        if len(self.busy_users) > _SAMPLED_ROWS:
            self.busy_users = Counter(dict(self.busy_users.most_common(_SAMPLED_ROWS // 2)))
        if not (parser.normalises_ids or self.unnormalised_id):
            unnormalised = users.filter(pc.not_equal(users, normalised_ids(users)))
            self.unnormalised_id = unnormalised[0].as_py() if len(unnormalised) else None
        if parser.config.time_column and not parser.config.date_order:
            times = plain(batch.columns[parser.config.time_column].take(rows[:: len(rows) // 8 + 1]))
            if is_text(times.type):
                self.has_dotted_dates |= any(
                    re.match(r"\s*\d\d?\. ?\d\d?\.", each) for each in as_text(times).to_pylist()
                )

    def add(self, other: "Oddities") -> None:
        self.busy_users.update(other.busy_users)
        self.unnormalised_id = self.unnormalised_id or other.unnormalised_id
        self.has_dotted_dates |= other.has_dotted_dates

    def report(self, config: Config, events: int, least_users: int) -> None:
        least = max(_BUSY_SHARE * events, _BUSY_TIMES * events / max(least_users, 1), _LEAST_BUSY_EVENTS)
        for user, count in self.busy_users.most_common(_MOST_SHOWN):
            if count >= least:
                log.warning(
                    "The user %r has about %.0f%% of all events. If it is not a real user, add it to `ignore_users`.",
                    user,
                    100 * min(count / events, 1),
                )
        if self.unnormalised_id:
            log.warning(
                "This warehouse counts ids as they are written, so %r and its normalised form are two users. To count "
                "them as one, drop every stored day and sketch what the log still has (%s).",
                self.unnormalised_id,
                config.command("sketch", "--rebuild"),
            )


def _step(batch: Batch) -> int:
    return batch.rows // _SAMPLED_ROWS + 1


def report_case_variants(store: SketchStore, days: list[date]) -> None:
    """Warn about values of the latest days that differ only in letter case or width."""
    spellings: dict[Term, set[str]] = defaultdict(set)
    room = _MOST_COMPARED_VALUES
    for file in store.files(sorted(days, reverse=True)[:31]):
        if (room := room - file.rows) < 0:
            break
        names = file.read(["dimension", "value"])
        folded = pc.utf8_lower(pc.utf8_normalize(names["value"], "NFKC"))
        for dimension, value, key in zip(*names.to_pydict().values(), folded.to_pylist(), strict=True):
            spellings[Term(dimension, key)].add(value)
    variants = [
        (term.dimension, own) for term, own in sorted(spellings.items()) if len(own) > 1 and term.dimension != RULES
    ]
    for dimension, values in variants[:_MOST_SHOWN]:
        log.warning(
            "%s differ only in letter case or width, and are counted separately. "
            "To count them as one, add %r to `fold`.",
            " and ".join(str(Term(dimension, value)) for value in sorted(values)),
            dimension,
        )
