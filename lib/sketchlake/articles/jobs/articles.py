"""The `articles` job. docs/guides/articles.md tells what it finds, and docs/methods/similarity.md how."""

import functools
import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.articles.comparison import Comparison
from sketchlake.articles.identity import Identity
from sketchlake.articles.jobs import by_words, duplicates, signing
from sketchlake.articles.jobs.anchors import shared_anchors
from sketchlake.articles.jobs.common_shingles import common_shingles
from sketchlake.articles.jobs.excerpts import EXCERPTS, article_excerpts
from sketchlake.articles.jobs.furniture import find_furniture
from sketchlake.articles.jobs.groups import GROUPS, PLACED, article_groups
from sketchlake.articles.jobs.intake import Intake, take_in
from sketchlake.articles.jobs.previous_run import PreviousRun
from sketchlake.articles.jobs.reading import ArticleParser, Corpus
from sketchlake.articles.jobs.related import LISTS, related_lists
from sketchlake.articles.jobs.texts import StoredTexts
from sketchlake.articles.jobs.verifying import verify_candidates
from sketchlake.articles.opening import open_articles
from sketchlake.articles.tables import (
    ARTICLE_CONTRACTS,
    ARTICLE_EXCERPTS,
    ARTICLE_FURNITURE,
    ARTICLE_GROUPS,
    ARTICLE_PAIRS,
    ARTICLE_SIGNATURES,
    ARTICLE_TERMS,
    ARTICLE_TEXTS,
    ARTICLE_VECTORS,
    RELATED_ARTICLES,
)
from sketchlake.config import required
from sketchlake.engine.channels import Channel
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.similarity.compare import Criterion
from sketchlake.similarity.components import components
from sketchlake.similarity.survey import Survey
from sketchlake.similarity.threshold import Joined, ThresholdJoin
from sketchlake.sources.additions import Inventory
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.task_reading import read_files
from sketchlake.warehouse.writer import FILES

log = logging.getLogger(__name__)

_PART_BYTES = 256 << 20
_MOST_DRIFT = 0.2  # Once this share of the articles has changed, all related lists are made again.
_KEPT_COUNTS = ("duplicates", "furniture", "drift")  # A run that changes nothing copies them from the last run.
_FURNITURE = Channel.of("furniture", ARTICLE_FURNITURE.schema)


def articles(run: Run, full: bool = False) -> dict[str, int]:
    settings = required(run.config.articles, "articles")
    source = open_articles(settings)
    run.will_write(*ARTICLE_CONTRACTS, REJECTS)
    engine = run.engine(source.workload)
    run.build_on(*ARTICLE_CONTRACTS)
    parts = parts_for(source.size, _PART_BYTES, engine.cores)
    corpus = Corpus(engine, source, ArticleParser(settings, source.untyped), parts)
    comparison = Comparison(settings)
    with run.step("checksums", "Checking the files"):
        inventory = Inventory.of(engine, source)
    if settings.max_share < 1:
        with run.step("common", "Finding common shingles"):
            comparison = Comparison(settings, common_shingles(corpus, comparison, settings.max_share))
        log.info("Leaving out %d common shingle(s).", len(comparison.common))
    identity = Identity.of(settings, comparison, inventory.digest())
    return _Job(run, corpus, comparison, identity, None if full else PreviousRun.of(run, identity, inventory)).perform()


class _Compared(NamedTuple):
    """The articles without their furniture."""

    texts: StoredTexts
    current: Messages  # CURRENT, by key
    shared: Messages  # SHARED, by key


@dataclass(frozen=True)
class _Job:
    run: Run
    corpus: Corpus
    comparison: Comparison  # without furniture
    identity: Identity
    previous: PreviousRun | None
    may_narrow: bool = True  # whether it may leave out the stored articles that the new ones cannot affect

    def perform(self) -> dict[str, int]:
        run = self.run
        previous = self.previous
        intake = take_in(run, self.corpus, self.comparison, previous, self.may_narrow)
        self._refuse_collapse(intake.totals["articles"] - intake.totals["empty"])
        has_changes = any(intake.totals[name] for name in ("new", "changed", "removed"))
        method = self.comparison.settings.method
        if previous and previous.has_same_outputs and method in ("auto", previous.method) and not has_changes:
            log.info("No article has changed, so the tables stay as they are.")
            kept = {name: previous.counts[name] for name in _KEPT_COUNTS}
            return self._finish(intake, previous.method, previous.recall, kept)
        with run.step("furniture", "Looking for furniture"):
            compared = self._without_furniture(intake)
        furniture = len(compared.texts.comparison.furniture)
        if furniture and intake.is_narrowed:
            return replace(self, may_narrow=False).perform()
        with run.step("survey", "Collapsing identical articles"):
            members = compared.current[signing.CURRENT].gather(intake.parts, signing.collapse_sets).keep()
            survey = Survey.of(members, self.comparison.banding)
        method = "lsh" if survey.chooses_banding("lsh" if intake.is_narrowed else method) else "exact"
        if previous and previous.method != method:  # the stored pairs are not those that this method finds
            log.info("The method has changed, so every article is joined again.")
            return replace(self, previous=None).perform()
        joined = self._join(compared.texts, members, survey, method)
        drift = self._drift(intake, compared)
        results, counts = self._results(compared, members, joined.pairs, None if drift is None else previous)
        counts |= {"furniture": furniture, "drift": drift or 0}
        self._write(intake, compared, results)
        return self._finish(intake, method, joined.recall, joined.counts | counts)

    def _refuse_collapse(self, filled: int) -> None:
        if previous := self.run.previous():
            before = previous["counts"]["articles"] - previous["counts"]["empty"]
            self.run.refuse_collapse("The input", filled, before, "articles with a text")

    def _without_furniture(self, intake: Intake) -> _Compared:
        previous = self.previous
        files = list(map(self.run.writer(ARTICLE_TEXTS).data_file, intake.text_files))
        files += previous[ARTICLE_TEXTS].files if previous and intake.has_only_additions else []
        texts = StoredTexts(self.corpus.engine, files, self.comparison, intake.parts)
        settings = self.comparison.settings
        current = intake.current
        anchors = intake.totals["anchors"]
        shared = Messages(texts.engine)
        if settings.excerpts or settings.furniture == "remove":
            shared = shared_anchors(current, anchors, "whole_key", self.comparison, intake.parts)
        if settings.furniture == "remove":
            texts = replace(
                texts, comparison=replace(self.comparison, furniture=find_furniture(texts, current, shared))
            )
        furniture = texts.comparison.furniture
        before = Comparison.stored(settings, previous[ARTICLE_FURNITURE]).furniture if previous else furniture[:0]
        if not len(furniture) and not len(before):
            return _Compared(texts, current, shared)
        log.info("Leaving out about %d word(s) of furniture, which many different stories share.", len(furniture))
        current = signing.sign_without_furniture(texts, current, not np.array_equal(before, furniture))
        return _Compared(texts, current, shared_anchors(current, anchors, "key", texts.comparison, intake.parts))

    def _join(self, texts: StoredTexts, members: Messages, survey: Survey, method: str) -> Joined:
        settings = self.comparison.settings
        send = functools.partial(duplicates.send_stored_pairs, texts.parts)
        files = self.previous[ARTICLE_PAIRS].files if self.previous else []
        known = read_files(texts.engine, files, ["jaccard", "set_1", "set_2"], send)
        criterion = Criterion(settings.threshold)
        join = ThresholdJoin(duplicates.LAYOUT, criterion, texts.parts, method == "lsh", max_pairs=settings.max_pairs)
        with self.run.step("join", "Finding near-duplicates"):
            fetch = functools.partial(duplicates.fetch_sets, texts, members)
            return join.run(members, survey, fetch, known, functools.partial(verify_candidates, texts, members, join))

    def _drift(self, intake: Intake, compared: _Compared) -> int | None:
        """The number of changed articles since all related lists were made. None if this run must make them all."""
        if not (self.previous and self.previous.has_same_outputs):
            return None
        changes = sum(intake.totals[name] for name in ("new", "changed", "removed"))
        drift = self.previous.counts["drift"] + changes + compared.current.totals()["outdated"]
        return drift if drift <= _MOST_DRIFT * intake.totals["articles"] else None

    def _results(
        self, compared: _Compared, members: Messages, set_pairs: Messages, stored_lists: PreviousRun | None
    ) -> tuple[list[Write], dict[str, int]]:
        texts = compared.texts
        settings = self.comparison.settings
        with self.run.step("group", "Grouping them"):
            pairs = duplicates.article_pairs(members, set_pairs, texts.parts)
            labels = components(pairs, texts.parts).keep()
            groups = article_groups(members, pairs, labels, texts.parts, with_places=settings.related > 0)
        excerpts = lists = Messages(texts.engine)
        if settings.excerpts:
            with self.run.step("excerpts", "Finding excerpts"):
                excerpts = article_excerpts(texts, members, compared.shared, labels)
        if settings.related:
            with self.run.step("related", "Finding related articles"):
                lists = related_lists(texts, groups[PLACED], stored_lists)
        furniture = Messages.of_driver(texts.engine, _FURNITURE.to(0, texts.comparison.rows()))
        writes = [
            self._rows(ARTICLE_PAIRS, pairs, duplicates.PAIRS),
            self._rows(ARTICLE_GROUPS, groups, GROUPS),
            self._rows(ARTICLE_EXCERPTS, excerpts, EXCERPTS),
            self._rows(RELATED_ARTICLES, lists, LISTS),
            self._rows(ARTICLE_VECTORS, lists, by_words.VECTORS),
            self._rows(ARTICLE_TERMS, lists, by_words.TERMS),
            self._rows(ARTICLE_FURNITURE, furniture, _FURNITURE),
        ]
        return writes, {"duplicates": groups.totals()["duplicates"], "lists_made": lists.totals()["lists_made"]}

    def _write(self, intake: Intake, compared: _Compared, results: list[Write]) -> None:
        run = self.run
        engine = self.corpus.engine
        run.lock()
        if self.previous and not (
            intake.totals["changed"] or intake.totals["removed"] or compared.current.totals()["outdated"]
        ):
            added = compared.current.stream(signing.CURRENT, most_tasks=engine.cores).map(signing.new_rows)
            signatures = self._rows(ARTICLE_SIGNATURES, added, signing.STORED)._replace(partitions=[])
        else:
            signatures = self._rows(ARTICLE_SIGNATURES, compared.current, signing.CURRENT)
        results = [write for write in results if write.rows or run.table(write.contract).rows]
        texts = Write(ARTICLE_TEXTS, partitions=[] if intake.has_only_additions else None)
        written = Messages.of_driver(engine, FILES.to(0, pa.RecordBatch.from_pylist(intake.text_files, FILES.schema)))
        with run.step("write", "Writing the tables"):
            run.write(*results, texts, signatures, written=written)

    def _rows(self, contract: Contract, messages: Messages, channel: Channel) -> Write:
        most_tasks = max(self.corpus.engine.cores, self.corpus.parts // 4)
        return Write(contract, None if messages[channel].is_empty else messages.stream(channel, most_tasks=most_tasks))

    def _finish(self, intake: Intake, method: str, recall: float, more: dict[str, int]) -> dict[str, int]:
        run = self.run
        if intake.totals["empty"]:
            log.info("%d article(s) are empty, and match nothing.", intake.totals["empty"])
        run.lock()
        rows = {contract.name: run.table(contract).rows for contract in ARTICLE_CONTRACTS}
        counts = {name: intake.totals[name] for name in ("articles", "new", "changed", "removed", "empty")}
        counts |= {"pairs": rows[ARTICLE_PAIRS.name], "grouped": rows[ARTICLE_GROUPS.name]}
        counts |= {"duplicates": more["duplicates"], "excerpts": rows[ARTICLE_EXCERPTS.name]}
        recorded = intake.tally.counts() | counts | more
        recorded |= {"related": self.comparison.settings.related, "faults": intake.tally.faults.total()}
        run.finish(recorded, method=method, recall=recall, settings=str(self.identity))
        return counts
