"""The `articles` job."""

import functools
import logging
from dataclasses import dataclass, replace

from sketchlake.articles import duplicates, signing
from sketchlake.articles.earlier import TABLES, Earlier, identity_of
from sketchlake.articles.intake import Intake, take_in
from sketchlake.articles.opening import open_articles
from sketchlake.articles.reading import ArticleParser, Corpus
from sketchlake.articles.related import LISTS, related_lists
from sketchlake.config import Config, required
from sketchlake.similarity.compare import Criterion
from sketchlake.similarity.survey import Survey
from sketchlake.similarity.threshold import Joined, ThresholdJoin
from sketchlake.sketches.minhash import Banding
from sketchlake.sources.additions import Inventory
from sketchlake.spark.channels import Channel
from sketchlake.spark.parcels import Parcels
from sketchlake.spark.session import spark_session
from sketchlake.spark.tasks import parts_for
from sketchlake.tables.contract import Contract
from sketchlake.tables.contracts import ARTICLE_GROUPS, ARTICLE_PAIRS, ARTICLE_SIGNATURES, RELATED_ARTICLES
from sketchlake.tables.locks import locked
from sketchlake.tables.parcels import read_files
from sketchlake.tables.run import Run, Write

log = logging.getLogger(__name__)

_PART_BYTES = 256 << 20


def articles(config: Config, full: bool = False) -> dict[str, int]:
    settings = required(config.articles, "articles")
    source, run = open_articles(settings), Run(config.warehouse, "articles")
    with spark_session(config.timezone, run.step) as spark:
        spark.held.enter_context(locked(config.warehouse, "articles"))  # each run builds on the last
        parts = parts_for(source.size, _PART_BYTES, spark.cores)
        corpus = Corpus(spark, source, ArticleParser(settings, source.untyped), parts)
        with run.step("checksums", "Checking the files"):
            inventory = Inventory.of(spark, source)
        if settings.max_share < 1:
            with run.step("common", "Finding common shingles"):
                common = signing.common_shingles(corpus, settings.max_share)
            log.info("Leaving out %d common shingle(s).", len(common))
            corpus = replace(corpus, parser=replace(corpus.parser, common=common))
        return _run(run, corpus, inventory, None if full else Earlier.of(run, corpus.parser, inventory))


def _run(run: Run, corpus: Corpus, inventory: Inventory, earlier: Earlier | None) -> dict[str, int]:
    settings, intake = corpus.parser.config, take_in(run, corpus, earlier)
    corpus, totals = replace(corpus, parts=intake.parts), intake.totals
    with run.step("survey", "Collapsing identical articles"):
        members = intake.settled[signing.CURRENT].gather(corpus.parts, signing.collapse_sets).keep()
        survey = Survey.of(members, Banding.for_threshold(settings.threshold))
    method = "lsh" if survey.chooses_banding("lsh" if intake.is_narrowed else settings.method) else "exact"
    if earlier and earlier.method != method:  # the stored pairs are not those that this method finds
        log.info("The method has changed, so every article is joined again.")
        return _run(run, corpus, inventory, None)
    if (
        earlier
        and earlier.related == settings.related
        and not (totals["new"] or totals["changed"] or totals["removed"])
    ):
        log.info("No article has changed, so the tables stay as they are.")
        recall, joined_counts = earlier.recall, {}
        corpus.spark.held.enter_context(run.lock())
    else:
        steps = _Steps(run, corpus, earlier, intake, members)
        joined = steps.join(survey, method)
        writes = steps.results(joined.pairs)
        corpus.spark.held.enter_context(run.lock())
        steps.write(writes)
        recall, joined_counts = joined.recall, joined.counts
    rows = {contract.name: run.table(contract).rows for contract in TABLES}
    counts = {name: totals[name] for name in ("articles", "new", "changed", "removed", "empty")}
    counts |= {"pairs": rows[ARTICLE_PAIRS.name], "grouped": rows[ARTICLE_GROUPS.name]}
    recorded = (
        intake.tally.counts()
        | counts
        | joined_counts
        | {"related": settings.related, "faults": intake.tally.faults.total()}
    )
    identity = f"{identity_of(corpus.parser)}:{inventory.digest(run.rejects())}"
    run.finish(recorded, method=method, recall=recall, settings=identity)
    return counts


@dataclass(frozen=True)
class _Steps:
    run: Run
    corpus: Corpus
    earlier: Earlier | None
    intake: Intake
    members: Parcels

    def join(self, survey: Survey, method: str) -> Joined:
        corpus, settings = self.corpus, self.corpus.parser.config
        send = functools.partial(duplicates.send_stored_pairs, corpus.parts)
        files = self.earlier.pairs.files if self.earlier else []
        known = read_files(corpus.spark, files, ["jaccard", "set_1", "set_2"], send)
        criterion = Criterion(settings.threshold)
        join = ThresholdJoin(duplicates.LAYOUT, criterion, corpus.parts, method == "lsh", max_pairs=settings.max_pairs)
        fetch = functools.partial(duplicates.fetch_sets, corpus, self.members)
        with self.run.step("join", "Finding near-duplicates"):
            return join.run(self.members, survey, fetch, known)

    def results(self, set_pairs: Parcels) -> list[Write]:
        parts, related = self.corpus.parts, self.corpus.parser.config.related
        with self.run.step("group", "Grouping them"):
            pairs = duplicates.article_pairs(self.members, set_pairs, parts)
            groups, placed = duplicates.article_groups(self.members, pairs, parts, with_places=related > 0)
        writes = [
            self._rows(ARTICLE_PAIRS, pairs, duplicates.PAIRS),
            self._rows(ARTICLE_GROUPS, groups, duplicates.GROUPS),
        ]
        if related:
            with self.run.step("related", "Finding related articles"):
                writes.append(self._rows(RELATED_ARTICLES, related_lists(self.corpus, placed, related), LISTS))
        return writes

    def write(self, results: list[Write]) -> None:
        """With the warehouse locked."""
        run, settled, totals = self.run, self.intake.settled, self.intake.totals
        if not self.corpus.parser.config.related and run.table(RELATED_ARTICLES).rows:
            results = [*results, Write(RELATED_ARTICLES)]  # old lists would name articles that are gone
        if self.earlier and not (totals["changed"] or totals["removed"]):
            added = settled.stream(signing.CURRENT, most_tasks=self.corpus.spark.cores).map(signing.new_rows)
            signatures = self._rows(ARTICLE_SIGNATURES, added, signing.STORED)._replace(appends=True)
        else:
            signatures = self._rows(ARTICLE_SIGNATURES, settled, signing.CURRENT)
        with run.step("write", "Writing the tables"):
            run.write(*results, signatures)

    def _rows(self, contract: Contract, parcels: Parcels, channel: Channel) -> Write:
        return Write(contract, parcels.stream(channel, most_tasks=max(self.corpus.spark.cores, self.corpus.parts // 4)))
