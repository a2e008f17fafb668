"""The `articles` job."""

import functools
import logging
from dataclasses import dataclass, replace

from sketchlake.articles.jobs import duplicates, signing
from sketchlake.articles.jobs.intake import Intake, take_in
from sketchlake.articles.jobs.previous_run import TABLES, PreviousRun, identity_of
from sketchlake.articles.jobs.reading import ArticleParser, Corpus
from sketchlake.articles.jobs.related import LISTS, related_lists
from sketchlake.articles.opening import open_articles
from sketchlake.articles.tables import ARTICLE_GROUPS, ARTICLE_PAIRS, ARTICLE_SIGNATURES, RELATED_ARTICLES
from sketchlake.config import required
from sketchlake.engine.channels import Channel
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.similarity.compare import Criterion
from sketchlake.similarity.survey import Survey
from sketchlake.similarity.threshold import Joined, ThresholdJoin
from sketchlake.sketches.minhash import Banding
from sketchlake.sources.additions import Inventory
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS
from sketchlake.warehouse.task_reading import read_files

log = logging.getLogger(__name__)

_PART_BYTES = 256 << 20


def articles(run: Run, full: bool = False) -> dict[str, int]:
    settings = required(run.config.articles, "articles")
    source = open_articles(settings)
    run.will_write(*TABLES, REJECTS)
    engine = run.engine(source.workload)
    run.build_on(*TABLES)
    parts = parts_for(source.size, _PART_BYTES, engine.cores)
    corpus = Corpus(engine, source, ArticleParser(settings, source.untyped), parts)
    with run.step("checksums", "Checking the files"):
        inventory = Inventory.of(engine, source)
    if settings.max_share < 1:
        with run.step("common", "Finding common shingles"):
            common = signing.common_shingles(corpus, settings.max_share)
        log.info("Leaving out %d common shingle(s).", len(common))
        corpus = replace(corpus, parser=replace(corpus.parser, common=common))
    return _run(run, corpus, inventory, None if full else PreviousRun.of(run, corpus.parser, inventory))


def _run(run: Run, corpus: Corpus, inventory: Inventory, previous: PreviousRun | None) -> dict[str, int]:
    settings, intake = corpus.parser.config, take_in(run, corpus, previous)
    corpus, totals = replace(corpus, parts=intake.parts), intake.totals
    _refuse_collapse(run, totals["articles"] - totals["empty"])
    with run.step("survey", "Collapsing identical articles"):
        members = intake.deduplicated[signing.CURRENT].gather(corpus.parts, signing.collapse_sets).keep()
        survey = Survey.of(members, Banding.for_threshold(settings.threshold))
    method = "lsh" if survey.chooses_banding("lsh" if intake.is_narrowed else settings.method) else "exact"
    if previous and previous.method != method:  # the stored pairs are not those that this method finds
        log.info("The method has changed, so every article is joined again.")
        return _run(run, corpus, inventory, None)
    if (
        previous
        and previous.related == settings.related
        and not (totals["new"] or totals["changed"] or totals["removed"])
    ):
        log.info("No article has changed, so the tables stay as they are.")
        recall, joined_counts = previous.recall, {}
    else:
        steps = _Steps(run, corpus, previous, intake, members)
        joined = steps.join(survey, method)
        writes = steps.results(joined.pairs)
        steps.write(writes)
        recall, joined_counts = joined.recall, joined.counts
    run.lock()
    rows = {contract.name: run.table(contract).rows for contract in TABLES}
    counts = {name: totals[name] for name in ("articles", "new", "changed", "removed", "empty")}
    counts |= {"pairs": rows[ARTICLE_PAIRS.name], "grouped": rows[ARTICLE_GROUPS.name]}
    recorded = (
        intake.tally.counts()
        | counts
        | joined_counts
        | {"related": settings.related, "faults": intake.tally.faults.total()}
    )
    identity = f"{identity_of(corpus.parser)}:{inventory.digest()}"
    run.finish(recorded, method=method, recall=recall, settings=identity)
    return counts


def _refuse_collapse(run: Run, filled: int) -> None:
    if previous := run.previous():
        before = previous["counts"]["articles"] - previous["counts"]["empty"]
        run.refuse_collapse("The input", filled, before, "articles with a text")


@dataclass(frozen=True)
class _Steps:
    run: Run
    corpus: Corpus
    previous: PreviousRun | None
    intake: Intake
    members: Messages

    def join(self, survey: Survey, method: str) -> Joined:
        corpus, settings = self.corpus, self.corpus.parser.config
        send = functools.partial(duplicates.send_stored_pairs, corpus.parts)
        files = self.previous.pairs.files if self.previous else []
        known = read_files(corpus.engine, files, ["jaccard", "set_1", "set_2"], send)
        criterion = Criterion(settings.threshold)
        join = ThresholdJoin(duplicates.LAYOUT, criterion, corpus.parts, method == "lsh", max_pairs=settings.max_pairs)
        fetch = functools.partial(duplicates.fetch_sets, corpus, self.members)
        with self.run.step("join", "Finding near-duplicates"):
            return join.run(self.members, survey, fetch, known)

    def results(self, set_pairs: Messages) -> list[Write]:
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
        run, deduplicated, totals = self.run, self.intake.deduplicated, self.intake.totals
        run.lock()
        if not self.corpus.parser.config.related and run.table(RELATED_ARTICLES).rows:
            results = [*results, Write(RELATED_ARTICLES)]  # old lists would name articles that are gone
        if self.previous and not (totals["changed"] or totals["removed"]):
            added = deduplicated.stream(signing.CURRENT, most_tasks=self.corpus.engine.cores).map(signing.new_rows)
            signatures = self._rows(ARTICLE_SIGNATURES, added, signing.STORED)._replace(partitions=[])
        else:
            signatures = self._rows(ARTICLE_SIGNATURES, deduplicated, signing.CURRENT)
        with run.step("write", "Writing the tables"):
            run.write(*results, signatures)

    def _rows(self, contract: Contract, messages: Messages, channel: Channel) -> Write:
        return Write(
            contract, messages.stream(channel, most_tasks=max(self.corpus.engine.cores, self.corpus.parts // 4))
        )
