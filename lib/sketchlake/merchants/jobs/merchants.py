"""The `merchants` job."""

import functools
import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.merchants import decisions, tables
from sketchlake.merchants.jobs import datum_check, finishing, pairing
from sketchlake.merchants.jobs.intake import Intake, frequency_rows, send_rows
from sketchlake.merchants.jobs.previous_run import PreviousRun
from sketchlake.merchants.matching.blocks import ROUTES
from sketchlake.merchants.matching.statistics import SAMPLED
from sketchlake.merchants.opening import kept_columns, open_merchants
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.reading import RecordReader
from sketchlake.merchants.record_files import RecordFiles
from sketchlake.merchants.records import RECORDS
from sketchlake.merchants.settings import Settings
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.similarity.components import components
from sketchlake.sources.accounting import Tally
from sketchlake.sources.deduplication import Marker, deduplication_tally
from sketchlake.sources.scan import Scan, scan
from sketchlake.sources.source import Source
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.task_reading import read_files
from sketchlake.warehouse.writer import FILES

log = logging.getLogger(__name__)

Rows = list[dict[str, Any]]

MOST_RECORDS = 200_000_000
_PART_BYTES, _MOST_CROWDING = 48 << 20, 10
_DRIFT, _LEAST_DRIFT = 0.2, 1000  # changed records since the last full run, past which the frequencies are out of date
# The order of the commits. The registry's commit makes the ids last. If a run dies before it, the next one replaces the
# history that it wrote. If it dies after it, the next one makes the remaining tables again from the registry.
_IN_ORDER = [
    tables.MERCHANT_HISTORY,
    tables.MERCHANT_REGISTRY,
    tables.MERCHANTS,
    tables.MERCHANT_LINKS,
    tables.MERCHANT_PAIRS,
    tables.MERCHANT_RELATIONS,
    tables.MERCHANT_COMPARISON,
    tables.MERCHANT_EXCLUSIVE,
    tables.MERCHANT_COVERAGE,
    tables.MERCHANT_SCORES,
    tables.MERCHANT_STATISTICS,
    tables.MERCHANT_RECORDS,
]


@dataclass(frozen=True)
class Options:
    full: bool = False
    dry_run: bool = False
    rescore: bool = False


def merchants(run: Run, options: Options) -> dict[str, Any]:
    """The run's counts or, for a dry run, each route's pairs and the largest blocks."""
    run.is_recorded = not options.dry_run
    settings = Settings.of(run.config)
    sources = {name: open_merchants(name, source) for name, source in settings.section.sources.items()}
    readers = {
        name: RecordReader(
            name,
            settings.section.sources[name],
            point,
            source.untyped,
            Marker(source.origins(), name, ("key", "digest")),
        )
        for name, (source, point) in sources.items()
    }
    run.will_write(*_IN_ORDER, REJECTS)
    engine = run.engine(*(source.workload for source, _ in sources.values()))
    run.build_on(*_IN_ORDER)
    opened = {name: source for name, (source, _) in sources.items()}
    parts = parts_for(sum(source.size for source in opened.values()), _PART_BYTES, engine.cores)
    return _Job(engine, run, settings, kept_columns(settings.section, opened), options, parts).run(opened, readers)


@dataclass
class _Job:
    engine: Engine
    record: Run
    settings: Settings
    kept: pa.Schema
    options: Options
    parts: int

    def __post_init__(self) -> None:
        self._previous = PreviousRun(self.record)
        self._counts: dict[str, int] = {}

    def run(self, sources: dict[str, Source], readers: dict[str, RecordReader]) -> dict[str, Any]:
        scans = {
            name: scan(
                self.engine, name, source, functools.partial(send_rows, readers[name], self.parts), self.record.step
            )
            for name, source in sources.items()
        }
        read, intake = (
            sum((each.messages for each in scans.values()), Messages(self.engine)),
            self._intake(scans, readers),
        )
        deduplicated = self._deduplicate(read, intake)
        self._account(sources, readers, scans, deduplicated)
        if not (found := self._recall_changes(intake, deduplicated)):
            if intake.parser:
                self.record.discard(deduplicated.collect(FILES)[0].to_pylist())
                deduplicated = self._deduplicate(read, intake := replace(intake, parser=None))
            found = self._recall_all(intake, deduplicated)
        stages, recalled = found
        files = RecordFiles.written(intake.writer, recalled.collect(FILES)[0])
        largest = _largest_blocks(recalled, files)
        if self.options.dry_run:
            totals = recalled[pairing.CANDIDATES].gather(self.parts, pairing.count_candidates).totals()
            self.record.discard(recalled.collect(FILES)[0].to_pylist())
            routes = [{"route": name, "pairs": totals[f"by_{name}"]} for name in ROUTES]
            return {"routes": [*routes, {"route": "any", "pairs": totals["compared"]}], "largest_blocks": largest}
        written = self._resolve(self._score(stages, recalled, files), files) + recalled[FILES]
        blocks = "; ".join("{records:,} by {route} ({name})".format(**each) for each in largest)
        log.info("The largest blocks: %s.", blocks or "none")
        self._commit(written, None if stages.touched else stages.parser)
        shown = ("records", "new", "changed", "removed", "compared", "merchants", "matches", "review")
        return {name: self._counts[name] for name in shown}

    def _intake(self, scans: dict[str, Scan], readers: dict[str, RecordReader]) -> Intake:
        rows = sum(each.tally.accepted for each in scans.values())
        if rows > MOST_RECORDS:
            raise UserError(f"There are {rows:,} records, and the limit is {MOST_RECORDS:,}. Match each country apart.")
        return Intake(
            settings=self.settings,
            markers={name: reader.marker for name, reader in readers.items()},
            parts=self.parts,
            rows=rows,
            stored=self._previous.records,
            parser=None if self.options.full or self.options.dry_run else self._previous.parser(self.settings),
            rescores=self.options.rescore,
            writer=self.record.writer(tables.MERCHANT_RECORDS),
        )

    def _deduplicate(self, read: Messages, intake: Intake) -> Messages:
        with self.record.step("deduplicate", "Finding new, changed and removed records"):
            return read.gather(self.parts, intake.deduplicate).keep()

    def _account(
        self,
        sources: dict[str, Source],
        readers: dict[str, RecordReader],
        scans: dict[str, Scan],
        deduplicated: Messages,
    ) -> None:
        totals = deduplicated.totals()
        self._counts |= {name: totals[name] for name in ("new", "changed", "removed")}
        tallies = {name: each.tally + deduplication_tally(totals, name) for name, each in scans.items()}
        whole = sum(tallies.values(), Tally())
        if not self.options.dry_run:
            self.record.reject(sum((each.rejects for each in scans.values()), deduplicated))
        for name, tally in tallies.items():
            tally.report(sources[name], name)
            if warning := readers[name].check_coordinates(
                sum(filter(None, scans[name].summaries), Counter()), tally.accepted
            ):
                log.warning("%s", warning)
            if not self.options.dry_run:
                before = self._previous.counts[f"records of {name}"]
                self.record.refuse_collapse(f"The source {name}", tally.accepted, before, "records")
            self._counts[f"records of {name}"] = tally.accepted
        self._counts |= whole.counts() | {"records": whole.accepted}

    def _recall_changes(self, intake: Intake, deduplicated: Messages) -> tuple[pairing.Pairing, Messages] | None:
        """With the FILES of the records. None if this must be a full run."""
        if intake.parser is None:
            return None
        drift = self._previous.counts["drift"] + sum(self._counts[name] for name in ("new", "changed", "removed"))
        if drift > max(_DRIFT * intake.rows, _LEAST_DRIFT):
            log.info("Much has changed since the last full run, so this is one too.")
            return None
        most_crowding = max(_MOST_CROWDING, self._counts["records"] / SAMPLED)  # a thinner sample misses larger blocks
        with self.record.step("recall", "Finding the pairs to compare"):
            stages = pairing.Pairing(
                self.settings, intake.parser, self.parts, BloomFilter.of(deduplicated), most_crowding
            )
            files = RecordFiles.written(intake.writer, deduplicated.collect(FILES)[0])
            sent = Messages(self.engine).gather(self.parts, functools.partial(stages.send_stored, files))
            recalled = (deduplicated[FILES] + sent).gather(self.parts, stages.recall).keep()
        if recalled.totals()["outgrown"]:
            log.info("A name, phone or place has become common since the last full run, so this is one too.")
            return None
        self._counts |= {"drift": drift, "full": False}
        return stages, recalled

    def _recall_all(self, intake: Intake, deduplicated: Messages) -> tuple[pairing.Pairing, Messages]:
        self._counts |= {"drift": 0, "full": True}
        with self.record.step("learn", "Counting common words, phones and places"):
            stages = pairing.Pairing(self.settings, intake.learn(deduplicated), self.parts)
        with self.record.step("recall", "Finding the pairs to compare"):
            sent = deduplicated.stream(RECORDS).map(functools.partial(stages.store_and_send, intake.writer))
            return stages, sent.gather(self.parts, stages.recall).keep()

    def _score(self, stages: pairing.Pairing, recalled: Messages, files: RecordFiles) -> Messages:
        """With the stored pairs and the registry, and the edges of all."""
        with self.record.step("score", "Scoring them"):
            guests = recalled[pairing.WANTED].gather(self.parts, functools.partial(stages.ship, files))
            scored = (guests + recalled[pairing.CANDIDATES]).gather(self.parts, stages.score)
            kept = [(tables.MERCHANT_REGISTRY, functools.partial(finishing.send_known, self.parts))]
            if stages.touched:
                kept.append((tables.MERCHANT_SCORES, functools.partial(pairing.send_stored_pairs, self.parts)))
            for contract, send in kept:
                scored += read_files(self.engine, self._previous.files_of(contract), contract.schema.names, send)
            self._decided = decisions.in_force(self.record.warehouse).decided()
            scored = (
                scored + Messages.of_driver(self.engine, finishing.send_decided(self.parts, self._decided))
            ).keep()
            totals = scored.totals()
        datum_check.check(self.settings, totals)
        self._counts |= {name: totals[name] for name in ("compared", "scored", *(f"by_{route}" for route in ROUTES))}
        routes = ", ".join(f"{totals[f'by_{route}']:,} by {route}" for route in ROUTES)
        log.info("Compared %s pairs: %s.", f"{totals['compared']:,}", routes)
        return scored

    def _resolve(self, scored: Messages, files: RecordFiles) -> Messages:
        self._generations = self._previous.open_generations()
        self._counts["generation"] = self._generations[-1]
        record, parts = self.record, self.parts
        stages = finishing.Finishing(
            self.settings,
            self.kept,
            files,
            self._decided,
            parts,
            record.warehouse,
            self._generations[-1],
            record.started_at,
        )
        with record.step("resolve", "Making merchants"):
            labelled = components(scored, parts) + scored[pairing.PAIRS, finishing.KNOWN]
            finished = labelled.gather(parts, stages.send_to_components).gather(parts, stages.finish).keep()
            totals = finished.totals()
        self._counts |= {name: totals[name] for name in ("matches", "review", "heirs")}
        return finished.gather(parts, stages.write_merchants)

    def _commit(self, written: Messages, learnt: Parser | None) -> None:
        has_kept = (tables.MERCHANTS, tables.MERCHANT_EXCLUSIVE)
        contracts = [each.with_kept(self.kept) if each in has_kept else each for each in _IN_ORDER[1:]]
        writes = [Write(each) for each in contracts if learnt or each is not tables.MERCHANT_STATISTICS]
        if learnt:
            files = self.record.writer(tables.MERCHANT_STATISTICS).write([frequency_rows(learnt)])
            written += Messages.of_driver(self.engine, files)
        with self.record.step("write", "Committing the tables"):
            self.record.write(Write(tables.MERCHANT_HISTORY, partitions=self._generations), *writes, written=written)
        self.record.table(tables.MERCHANT_STATISTICS)
        self._counts["merchants"] = self.record.table(tables.MERCHANTS).rows
        counts = {name: int(value) for name, value in self._counts.items()}
        self.record.finish(counts, settings=self.settings.identity)


def _largest_blocks(recalled: Messages, files: RecordFiles) -> Rows:
    blocks = recalled.collect(pairing.LARGEST)[0].sort_by([("records", "descending"), ("example", "ascending")])
    blocks = [block for block in blocks[: pairing.BLOCKS_SHOWN].to_pylist() if block["records"] > 1]
    examples = files.take(
        np.array([block["example"] for block in blocks], np.int64), ["key", "name", "address", "phone"]
    )
    by_key = {example.pop("key"): example for example in examples.to_pylist()}
    return [
        {"route": ROUTES[(block["routes"] & -block["routes"]).bit_length() - 1], "records": block["records"]}
        | by_key[block["example"]]
        for block in blocks
    ]
