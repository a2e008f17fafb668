"""The `merchants` job."""

import functools
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.engine.channels import COUNTS
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.merchants import decisions, tables
from sketchlake.merchants.jobs import datum_check, finishing, pairing
from sketchlake.merchants.jobs.chaining import Chaining, send_stored_brands
from sketchlake.merchants.jobs.copying import COPIED, Copying
from sketchlake.merchants.jobs.intake import Intake, Scope, frequency_rows, send_rows
from sketchlake.merchants.jobs.previous_run import PreviousRun
from sketchlake.merchants.jobs.touched import TOUCHED, is_worth_copying, send_touched, touched_labels
from sketchlake.merchants.matching.blocks import ROUTES
from sketchlake.merchants.matching.statistics import SAMPLED
from sketchlake.merchants.opening import kept_columns, open_merchants
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.reading import RecordReader
from sketchlake.merchants.record_files import RecordFiles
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
# Small parts fit in the processor's cache. But the number of messages grows with the square of the number of parts.
_LEAST_PART_BYTES = 12 << 20
_MOST_PART_BYTES = 48 << 20
_PREFERRED_PARTS = 32
_PARTS_IN_ONE = 4  # The stages that work only on the touched merchants have fewer parts, by this factor.
_MOST_CROWDING = 10  # A block or a cell with this many times its limit of records causes a full run.
_CHANGES = ("new", "changed", "removed")
# The drift is the number of changes since the last full run. Above both limits, the frequencies are counted again.
_MOST_DRIFT = 0.2  # a share of the records
_LEAST_DRIFT = 1000
# The order of the commits. The ids become permanent when the registry is committed. If a run dies before that, the next
# run replaces the history that it wrote. If it dies later, the next run makes the other tables from the registry.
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
    tables.MERCHANT_BRANDS,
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
    """Returns the counts of the run. A dry run returns the number of pairs of each route, and the largest blocks."""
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
    size = sum(source.size for source in opened.values())
    parts = parts_for(size, min(max(size // _PREFERRED_PARTS, _LEAST_PART_BYTES), _MOST_PART_BYTES), engine.cores)
    return _Job(engine, run, settings, kept_columns(settings.section, opened), options, parts).run(opened, readers)


class _Found(NamedTuple):
    stages: pairing.Pairing
    candidates: Messages
    files: Messages  # the FILES of `merchant_records`, which are not committed yet
    touched: Messages  # the TOUCHED records, and their count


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
        has_kept = (tables.MERCHANTS, tables.MERCHANT_EXCLUSIVE)
        contracts = [each.with_kept(self.kept) if each in has_kept else each for each in _IN_ORDER]
        self._writers = {each.name: self.record.writer(each) for each in contracts}

    def run(self, sources: dict[str, Source], readers: dict[str, RecordReader]) -> dict[str, Any]:
        found = self._find_candidates(sources, readers)
        files = self._record_files(found.files)
        largest = _largest_blocks(found.candidates, files)
        if self.options.dry_run:
            self._discard(found.files)
            totals = found.candidates.totals()
            routes = [{"route": name, "pairs": totals[f"by_{name}"]} for name in ROUTES]
            return {"routes": [*routes, {"route": "any", "pairs": totals["compared"]}], "largest_blocks": largest}
        written = self._resolve(self._score(found.stages, found.candidates, files), files, found.touched)
        written += found.files
        blocks = "; ".join("{records:,} by {route} ({name})".format(**each) for each in largest)
        log.info("The largest blocks: %s.", blocks or "none")
        self._commit(written, found.stages.parser if self._counts["full"] else None)
        shown = ("records", "new", "changed", "removed", "compared", "merchants", "matches", "review")
        return {name: self._counts[name] for name in shown}

    def _find_candidates(self, sources: dict[str, Source], readers: dict[str, RecordReader]) -> _Found:
        """Builds on the last run if that is possible, and makes a full run otherwise."""
        scans = {}
        for name, source in sources.items():
            send = functools.partial(send_rows, readers[name], self.parts)
            scans[name] = scan(self.engine, name, source, send, self.record.step)
        read = sum((each.messages for each in scans.values()), Messages(self.engine))
        intake = self._intake(scans, readers)
        last_parser = None if self.options.full or self.options.dry_run else self._previous.parser(self.settings)
        if last_parser:
            stored = self._store(intake, read, last_parser, Scope.RESCORE if self.options.rescore else Scope.CHANGES)
            self._account(sources, readers, scans, stored)
            if found := self._recall_changes(intake, last_parser, stored):
                return found
            self._discard(stored)
        with self.record.step("learn", "Counting common words, phones and places"):
            surveyed = read.gather(self.parts, intake.survey).keep()
            if not last_parser:
                self._account(sources, readers, scans, surveyed)
            parser = intake.learn(surveyed)
        stored = self._store(intake, read, parser, Scope.FULL)
        del scans, read, surveyed  # The embedded engine can then use their memory for the next stages.
        self._counts |= {"drift": 0, "full": True}
        return self._recall(pairing.Pairing(self.settings, parser, self.parts), stored)

    def _intake(self, scans: dict[str, Scan], readers: dict[str, RecordReader]) -> Intake:
        rows = sum(each.tally.accepted for each in scans.values())
        if rows > MOST_RECORDS:
            raise UserError(f"There are {rows:,} records, and the limit is {MOST_RECORDS:,}. Match each country apart.")
        writer = self.record.writer(tables.MERCHANT_RECORDS)
        return Intake(self.settings, readers, self.parts, rows, self._previous.records, writer)

    def _store(self, intake: Intake, read: Messages, parser: Parser, scope: Scope) -> Messages:
        with self.record.step("deduplicate", "Finding new, changed and removed records"):
            stored = read.gather(self.parts, functools.partial(intake.store, parser, scope)).keep()
        self._counts |= {name: stored.totals()[name] for name in _CHANGES}
        return stored

    def _record_files(self, stored: Messages) -> RecordFiles:
        return RecordFiles.written(self.record.writer(tables.MERCHANT_RECORDS), stored.collect(FILES)[0])

    def _discard(self, stored: Messages) -> None:
        self.record.discard(stored.collect(FILES)[0].to_pylist())

    def _account(
        self,
        sources: dict[str, Source],
        readers: dict[str, RecordReader],
        scans: dict[str, Scan],
        deduplicated: Messages,
    ) -> None:
        """Reports what became of each source's rows, and refuses a source that seems to be broken."""
        totals = deduplicated.totals()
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

    def _recall_changes(self, intake: Intake, parser: Parser, stored: Messages) -> _Found | None:
        """The candidates of the fresh records, or None if this must be a full run."""
        drift = self._previous.counts["drift"] + sum(self._counts[name] for name in _CHANGES)
        if drift > max(_MOST_DRIFT * intake.rows, _LEAST_DRIFT):
            log.info("Much has changed since the last full run, so this is a full run too.")
            return None
        # A sample with a lower rate misses larger blocks.
        most_crowding = max(_MOST_CROWDING, self._counts["records"] / SAMPLED)
        stages = pairing.Pairing(self.settings, parser, self.parts, BloomFilter.of(stored), most_crowding)
        found = self._recall(stages, stored)
        if found.candidates.totals()["outgrown"]:
            log.info("A name, phone or place has become common since the last full run, so this is a full run too.")
            return None
        self._counts |= {"drift": drift, "full": False}
        return found

    def _recall(self, stages: pairing.Pairing, stored: Messages) -> _Found:
        with self.record.step("recall", "Finding the pairs to compare"):
            send = functools.partial(stages.send_records, self._record_files(stored))
            sent = Messages(self.engine).gather(self.parts, send)
            candidates = sent.gather(self.parts, stages.search_blocks).gather(self.parts, stages.search_areas).keep()
        return _Found(stages, candidates, stored[FILES], stored[TOUCHED, COUNTS])

    def _score(self, stages: pairing.Pairing, recalled: Messages, files: RecordFiles) -> Messages:
        """The scored pairs, the stored pairs, the registry, and the edges that connect their records."""
        with self.record.step("score", "Scoring them"):
            texts = recalled[pairing.REQUESTS].gather(self.parts, functools.partial(stages.send_texts, files))
            scored = (texts + recalled[pairing.CANDIDATES]).gather(self.parts, stages.score)
            kept = [(tables.MERCHANT_REGISTRY, functools.partial(finishing.send_known, self.parts))]
            if stages.fresh_blocks:
                kept.append((tables.MERCHANT_SCORES, functools.partial(pairing.send_stored_pairs, self.parts)))
            for contract, send in kept:
                scored += read_files(self.engine, self._previous.files_of(contract), contract.schema.names, send)
            in_force = decisions.in_force(self.record.warehouse)
            self._decided = in_force.decided()
            self._decisions = in_force.history
            scored = (
                scored + Messages.of_driver(self.engine, finishing.send_decided(self.parts, self._decided))
            ).keep()
            totals = scored.totals() + recalled.totals()
        datum_check.check(self.settings, totals)
        self._counts |= {name: totals[name] for name in ("compared", "scored", *(f"by_{route}" for route in ROUTES))}
        routes = ", ".join(f"{totals[f'by_{route}']:,} by {route}" for route in ROUTES)
        log.info("Compared %s pairs: %s.", f"{totals['compared']:,}", routes)
        return scored

    def _resolve(self, scored: Messages, files: RecordFiles, touched: Messages) -> Messages:
        """Writes all tables but `merchant_records` and `merchant_statistics`, and returns their FILES."""
        self._generations = self._previous.open_generations()
        self._counts["generation"] = self._generations[-1]
        with self.record.step("resolve", "Making merchants"):
            labelled = components(scored, self.parts).keep() + scored[pairing.PAIRS, finishing.KNOWN]
            labels = self._touched_labels(labelled, touched)
            parts = parts_for(self.parts, _PARTS_IN_ONE, self.engine.cores) if labels else self.parts
            stages = finishing.Finishing(
                self.settings,
                self.kept,
                files,
                self._decided,
                self._writers,
                self._generations[-1],
                self.record.started_at,
                self.parts,
                parts,
                labels,
            )
            made = labelled.gather(self.parts, stages.send_to_components).gather(parts, stages.finish)
            del scored, labelled  # The embedded engine can then use their memory again.
            made = made.keep()
            made = self._with_chains(made, parts, is_partial=labels is not None)
            written = made.gather(1, stages.write_coverage).keep()
        totals = written.totals()
        self._counts |= {name: totals[name] for name in ("matches", "review", "heirs", "grouped")}
        return written

    def _touched_labels(self, labelled: Messages, touched: Messages) -> BloomFilter | None:
        """The labels of the components that must be grouped again, or None if all are grouped."""
        if self._counts["full"] or self.options.rescore:
            return None
        # Decisions are only ever added. If the earlier ones differ, someone has restored or edited their table.
        applied = self._previous.counts["decisions"]
        if not self._previous.has_results_for(self.settings.result_identity(self.kept, self._decisions[:applied])):
            return None
        lineages = np.array([pair for _, *pair in self._decisions[applied:]], np.int64).ravel()
        touched += Messages.of_driver(self.engine, send_touched(lineages, self.parts))
        if not is_worth_copying(touched.totals()["touched"], self._counts["records"]):
            return None
        return touched_labels(labelled + touched, self.parts)

    def _with_chains(self, made: Messages, parts: int, is_partial: bool) -> Messages:
        """Finds the chains. If only the touched merchants were made, it adds all others from the last run."""
        chaining = Chaining(self.settings, self.kept, self._writers, parts)
        if not is_partial:
            return made.gather(parts, chaining.write_merchants)
        brands = tables.MERCHANT_BRANDS
        send = functools.partial(send_stored_brands, parts)
        made += read_files(self.engine, self._previous.files_of(brands), brands.schema.names, send)
        files = {each.name: self._previous.files_of(each) for each in COPIED}
        copying = Copying(self.settings, files, self._writers, parts)
        return made.gather(parts, chaining.write_merchants).gather(parts, copying.copy)

    def _commit(self, written: Messages, learnt: Parser | None) -> None:
        contracts = [self._writers[each.name].contract for each in _IN_ORDER[1:]]
        writes = [Write(each) for each in contracts if learnt or each is not tables.MERCHANT_STATISTICS]
        if learnt:
            files = self.record.writer(tables.MERCHANT_STATISTICS).write([frequency_rows(learnt)])
            written += Messages.of_driver(self.engine, files)
        with self.record.step("write", "Committing the tables"):
            self.record.write(Write(tables.MERCHANT_HISTORY, partitions=self._generations), *writes, written=written)
        self.record.table(tables.MERCHANT_STATISTICS)
        self._counts["merchants"] = self.record.table(tables.MERCHANTS).rows
        self._counts["decisions"] = len(self._decisions)
        counts = {name: int(value) for name, value in self._counts.items()}
        result_identity = self.settings.result_identity(self.kept, self._decisions)
        self.record.finish(counts, settings=f"{self.settings.identity}:{result_identity}")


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
