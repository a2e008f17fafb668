"""The `articles` job."""

import functools
import hashlib
import logging
from collections import Counter
from dataclasses import dataclass, replace

from sketchlake.articles import duplicates, signing
from sketchlake.articles.opening import open_articles
from sketchlake.articles.reading import ArticleParser, Corpus
from sketchlake.articles.related import LISTS, related_lists
from sketchlake.config import Config, required
from sketchlake.similarity.compare import Criterion
from sketchlake.similarity.survey import Survey
from sketchlake.similarity.threshold import ThresholdJoin
from sketchlake.sketches.minhash import Banding
from sketchlake.sources.ledger import Tally
from sketchlake.sources.repeats import settling_tally
from sketchlake.sources.scan import scan
from sketchlake.spark.channels import Channel
from sketchlake.spark.parcels import Parcels
from sketchlake.spark.session import spark_session
from sketchlake.spark.tasks import parts_for
from sketchlake.tables.contract import Contract
from sketchlake.tables.contracts import ARTICLE_GROUPS, ARTICLE_PAIRS, ARTICLE_SIGNATURES, RELATED_ARTICLES
from sketchlake.tables.parcels import read_files
from sketchlake.tables.reader import Snapshot, open_table
from sketchlake.tables.run import Run, Write
from sketchlake.text import tokens

log = logging.getLogger(__name__)

_PART_BYTES = 256 << 20
_TABLES = [ARTICLE_PAIRS, ARTICLE_GROUPS, RELATED_ARTICLES, ARTICLE_SIGNATURES]


@dataclass(frozen=True)
class _Earlier:
    """What the last run left, if this one can build on it."""

    signatures: Snapshot
    pairs: Snapshot
    method: str
    recall: float
    related: int


def articles(config: Config, full: bool = False) -> dict[str, int]:
    settings = required(config.articles, "articles")
    source, run = open_articles(settings), Run(config.warehouse, "articles")
    with spark_session(config.timezone, run.step) as spark:
        parts = parts_for(source.size, _PART_BYTES, spark.cores)
        corpus = Corpus(spark, source, ArticleParser(settings, source.untyped), parts)
        if settings.max_share < 1:
            with run.step("common", "Finding common shingles"):
                common = signing.common_shingles(corpus, settings.max_share)
            log.info("Leaving out %d common shingle(s).", len(common))
            corpus = replace(corpus, parser=replace(corpus.parser, common=common))
        identity = _identity(corpus.parser)
        earlier = None if full else _earlier(run, identity)
        settled, totals, tally = _read(run, corpus, earlier)
        counts = {name: totals[name] for name in ("articles", "new", "changed", "removed", "empty")}
        is_same = not (totals["new"] or totals["changed"] or totals["removed"])
        with run.step("survey", "Collapsing identical articles"):
            members = settled[signing.CURRENT].gather(parts, signing.collapse_sets).keep()
            survey = Survey.of(members, Banding.for_threshold(settings.threshold))
        method = "lsh" if survey.chooses_banding(settings.method) else "exact"
        if earlier and earlier.method != method:  # the stored pairs are not those that this method finds
            log.info("The method has changed, so every article is joined again.")
            return articles(config, full=True)
        joined: dict[str, int] = {}
        if earlier and is_same and earlier.related == settings.related:
            log.info("No article has changed, so the tables stay as they are.")
            recall = earlier.recall
            spark.held.enter_context(run.lock())
        else:
            recall, joined = _join_and_write(run, corpus, earlier, settled, members, survey, method, totals)
        counts |= {"pairs": run.table(ARTICLE_PAIRS).rows, "grouped": run.table(ARTICLE_GROUPS).rows}
        for contract in _TABLES:
            run.table(contract)
        recorded = tally.counts() | counts | joined | {"related": settings.related}
        run.finish(recorded, method=method, recall=recall, settings=identity)
    return counts


def _identity(parser: ArticleParser) -> str:
    """All that signatures and pairs depend on, beside the articles themselves."""
    settings = parser.config
    text = repr((tokens.VERSION, settings.shingle, settings.threshold, settings.tokens is None))
    return hashlib.sha256(text.encode() + parser.common.tobytes()).hexdigest()[:32]


def _earlier(run: Run, identity: str) -> _Earlier | None:
    """A run that died between its writes leaves a table ahead of `runs`, and then all is done again."""
    previous = run.previous()
    if previous is None or previous["settings"] != identity:
        return None
    tables = {contract.name: table for contract in _TABLES if (table := open_table(run.warehouse, contract))}
    versions = previous["versions"]
    if len(tables) < len(_TABLES) or any(not table.is_as_of(versions[name]) for name, table in tables.items()):
        return None
    signatures, pairs = tables[ARTICLE_SIGNATURES.name], tables[ARTICLE_PAIRS.name]
    return _Earlier(signatures, pairs, previous["method"], previous["recall"], previous["counts"]["related"])


def _read(run: Run, corpus: Corpus, earlier: _Earlier | None) -> tuple[Parcels, Counter[str], Tally]:
    files, parts = earlier.signatures.files if earlier else [], corpus.parts
    task = functools.partial(signing.sign_batches, corpus.parser, files, parts)
    scanned = scan(corpus.spark, "articles", corpus.source, task, run.step)
    send = functools.partial(signing.send_stored, parts)
    read = scanned.parcels + read_files(corpus.spark, files, list(signing.STORED.columns), send)
    with run.step("settle", "Finding new, changed and removed articles"):
        settled = read.gather(parts, functools.partial(signing.settle_ids, parts)).keep()
        totals = settled.totals()
    tally, rejects = scanned.tally + settling_tally(totals), scanned.rejects
    if totals["losers"]:
        rejects += signing.losing_rows(corpus, settled)
    with run.lock():
        run.replace_rejects(rejects)
    tally.report(corpus.source)
    if totals["empty"]:
        log.info("%d article(s) are empty, and match nothing.", totals["empty"])
    return settled, totals, tally


def _join_and_write(
    run: Run,
    corpus: Corpus,
    earlier: _Earlier | None,
    settled: Parcels,
    members: Parcels,
    survey: Survey,
    method: str,
    totals: Counter[str],
) -> tuple[float, dict[str, int]]:
    """It leaves the warehouse locked, for the run's row."""
    settings, parts, known = corpus.parser.config, corpus.parts, None
    if earlier and earlier.pairs.files:
        send = functools.partial(duplicates.send_stored_pairs, parts)
        known = read_files(corpus.spark, earlier.pairs.files, ["jaccard", "set_1", "set_2"], send)
    with run.step("join", "Finding near-duplicates"):
        criterion = Criterion(settings.threshold)
        join = ThresholdJoin(duplicates.LAYOUT, criterion, parts, method == "lsh", max_pairs=settings.max_pairs)
        joined = join.run(members, survey, functools.partial(duplicates.fetch_sets, corpus, members), known)
    with run.step("group", "Grouping them"):
        pairs = duplicates.article_pairs(members, joined.pairs, parts)
        groups, placed = duplicates.article_groups(members, pairs, parts, with_places=settings.related > 0)

    def write(contract: Contract, parcels: Parcels, channel: Channel) -> Write:
        return Write(contract, replace(parcels.stream(channel), most_tasks=max(corpus.spark.cores, parts // 4)))

    writes = [write(ARTICLE_PAIRS, pairs, duplicates.PAIRS), write(ARTICLE_GROUPS, groups, duplicates.GROUPS)]
    if settings.related:
        with run.step("related", "Finding related articles"):
            writes.append(write(RELATED_ARTICLES, related_lists(corpus, placed, settings.related), LISTS))
    corpus.spark.held.enter_context(run.lock())
    if not settings.related and run.table(RELATED_ARTICLES).rows:  # old lists would name articles that are gone
        writes.append(Write(RELATED_ARTICLES))
    is_base = earlier and run.table(ARTICLE_SIGNATURES).is_as_of(earlier.signatures.version)
    if is_base and not (totals["changed"] or totals["removed"]):
        added = settled.map(signing.CURRENT, signing.new_rows)
        writes.append(write(ARTICLE_SIGNATURES, added, signing.STORED)._replace(appends=True))
    else:
        writes.append(write(ARTICLE_SIGNATURES, settled, signing.CURRENT))
    with run.step("write", "Writing the tables"):
        run.write(*writes)
    return joined.recall, joined.counts
