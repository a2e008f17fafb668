"""What each task of `sketch` does with its share of the log."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from sketchlake.arrays.murmur import hash_ids
from sketchlake.audiences.counted_files import Content
from sketchlake.audiences.events import EventParser, Events
from sketchlake.audiences.expression import ALL, RULES
from sketchlake.audiences.jobs.oddities import Oddities
from sketchlake.engine.channels import Channel, Outbox, count
from sketchlake.sketches.collector import Labels
from sketchlake.sketches.event_collector import EventCollector
from sketchlake.sketches.event_rows import PARTIAL_EVENTS_SCHEMA
from sketchlake.sketches.samples import GAUGE_REGISTERS, PARTIAL_SCHEMA, Sizes
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.source import Batch

MEMORY_BUDGET = 512 << 20
# Most logs are roughly in time order. So a large day that has had no event for so many rows is sent on.
_IDLE_ROWS = 1_000_000
_IDLE_BYTES = 4 << 20

PARTIALS = Channel.of("partials", PARTIAL_SCHEMA)
PARTIAL_EVENTS = Channel.of("partial events", PARTIAL_EVENTS_SCHEMA)


@dataclass
class DaySummary:
    """What the driver must know of a day before it can merge and write it."""

    events: int = 0
    checksum: int = 0
    partial_bytes: int = 0
    gauge: np.ndarray = field(default_factory=lambda: np.zeros(GAUGE_REGISTERS, np.uint8))
    events_by_file: Counter[str] = field(default_factory=Counter)
    hash_sums_by_file: Counter[str] = field(default_factory=Counter)

    def add(self, other: "DaySummary") -> None:
        self.events += other.events
        self.checksum = (self.checksum + other.checksum) % 2**64
        self.partial_bytes += other.partial_bytes
        self.gauge = np.maximum(self.gauge, other.gauge)
        self.events_by_file.update(other.events_by_file)
        self.hash_sums_by_file.update(other.hash_sums_by_file)

    def contents(self) -> dict[str, Content]:
        """By the file's location."""
        return {
            file: Content(events, self.hash_sums_by_file[file] % 2**63) for file, events in self.events_by_file.items()
        }


@dataclass
class ScanSummary:
    days: dict[int, DaySummary] = field(default_factory=lambda: defaultdict(DaySummary))
    oddities: Oddities = field(default_factory=Oddities)


def collect_partials(
    parser: EventParser, sizes: Sizes, batches: Iterator[Batch], account: RowAccount, budget: int = MEMORY_BUDGET
) -> Outbox:
    """Send partial sketches and sampled events.

    If memory runs short, a day is sent early and started again. The merge combines any number of partials.
    """
    account.summary = summary = ScanSummary()
    summaries = summary.days
    collectors: dict[int, EventCollector] = {}
    last_seen: dict[int, int] = {}
    held: dict[int, int] = {}

    def flush(day: int) -> Outbox:
        collector = collectors.pop(day)
        del held[day]
        summaries[day].add(DaySummary(checksum=collector.sketches.fingerprint(), gauge=collector.sketches.gauge))
        for partial in collector.sketches.partials():
            summaries[day].partial_bytes += partial.nbytes
            yield from PARTIALS.to(0, partial)
        for partial in collector.partials():
            yield from PARTIAL_EVENTS.to(0, partial)

    position = 0
    for batch in batches:
        events = parser.parse(batch, account)
        labels = labels_of(events)
        summary.oddities.observe(parser, batch, events)
        position += len(events.users)
        for day, rows in events.rows_by_day.items():
            if day not in collectors:
                collectors[day] = EventCollector(day, sizes)
            hashes, ranks = hash_ids(events.users, rows)
            collectors[day].add(rows, hashes, ranks, labels)
            summaries[day].events_by_file[batch.file] += len(rows)
            summaries[day].hash_sums_by_file[batch.file] += int(hashes.sum())
            summaries[day].events += len(rows)
            last_seen[day] = position
            held[day] = collectors[day].nbytes
        for day in [day for day in held if position - last_seen[day] > _IDLE_ROWS and held[day] > _IDLE_BYTES]:
            yield from flush(day)
        while sum(held.values()) > budget:
            yield from flush(max(held, key=held.__getitem__))
        yield from count(batches=1)  # The scan sends a batch's rejects only after a message, so we send one.
    for day in list(collectors):
        yield from flush(day)


def labels_of(events: Events) -> list[Labels]:
    everyone = [Labels.flagged(*ALL, np.ones(len(events.users), bool))]
    dimensions = [Labels.of(name, values) for name, values in events.values.items()]
    return everyone + dimensions + [Labels.flagged(RULES, name, flags) for name, flags in events.rules.items()]
