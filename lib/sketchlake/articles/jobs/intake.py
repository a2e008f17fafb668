"""The job's first stages, which give every current article a signature, from the input or from the last run.

If the input only has added files, the run can be narrowed. It then leaves out the stored articles that are in no result
and share no band or anchor with a new article, because their results cannot change.
"""

import functools
import logging
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake.arrays.keys import hash_texts, numbers
from sketchlake.articles.comparison import Comparison, anchors_of
from sketchlake.articles.jobs import signing
from sketchlake.articles.jobs.previous_run import PreviousRun
from sketchlake.articles.jobs.reading import Corpus
from sketchlake.articles.tables import ARTICLE_EXCERPTS, ARTICLE_GROUPS, ARTICLE_SIGNATURES, ARTICLE_TEXTS
from sketchlake.config import ArticlesConfig
from sketchlake.engine.channels import Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.errors import UserError
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.buckets import band_buckets
from sketchlake.sources.accounting import Tally
from sketchlake.sources.deduplication import deduplication_tally
from sketchlake.sources.scan import scan
from sketchlake.warehouse.reader import open_table
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.task_reading import read_files
from sketchlake.warehouse.writer import FILES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intake:
    current: Messages  # CURRENT
    parts: int
    totals: Counter[str]
    tally: Tally
    is_narrowed: bool
    text_files: list[dict[str, Any]]  # FILES of `article_texts` that are not committed yet
    has_only_additions: bool  # whether those files lack the texts of the stored articles


def take_in(run: Run, corpus: Corpus, comparison: Comparison, previous: PreviousRun | None, may_narrow: bool) -> Intake:
    engine = corpus.engine
    stored = previous[ARTICLE_SIGNATURES].files if previous else []
    unread = previous.files if previous else frozenset[str]()
    is_narrowed = bool(may_narrow and previous and _can_narrow(corpus.parser.config, previous))
    parts = _fewer_parts(corpus, previous) if previous and is_narrowed else corpus.parts
    recognised = [] if unread else stored
    writer = run.writer(ARTICLE_TEXTS)
    task = functools.partial(signing.sign_batches, corpus.parser, comparison, recognised, writer, parts)
    scanned = scan(engine, "articles", corpus.source, task, run.step, unread)
    text_files = scanned.messages.collect(FILES)[0].to_pylist()
    run.held.callback(_discard_uncommitted, run, text_files)
    with run.step("deduplicate", "Finding new, changed and removed articles"):
        bloom_filter = _relevant_keys(scanned.messages, previous) if previous and is_narrowed else None
        known = read_files(
            engine, stored, list(signing.STORED.columns), functools.partial(_send_stored, bloom_filter, parts)
        )
        deduplicate = functools.partial(signing.deduplicate_ids, parts, bool(unread))
        deduplicated = (scanned.messages.without(FILES, signing.CURRENT) + known).gather(parts, deduplicate).keep()
        totals = deduplicated.totals()
    if previous and totals["rivals"]:
        log.info("A new file has the id of an earlier article, so every file is read.")
        return take_in(run, corpus, comparison, replace(previous, files=frozenset()), may_narrow)
    tally = scanned.tally + deduplication_tally(totals)
    if previous and unread:
        tally += previous.tally
    losers = (
        signing.losing_rows(replace(corpus, parts=parts), unread, deduplicated)
        if totals["losers"]
        else Messages(engine)
    )
    run.reject(scanned.rejects + losers, unread.__contains__)
    tally.report(corpus.source)
    current = signing.current_signatures(scanned.messages, deduplicated, parts)
    return Intake(current, parts, totals, tally, is_narrowed, text_files, bool(unread))


def _can_narrow(settings: ArticlesConfig, previous: PreviousRun) -> bool:
    """Related lists, the exact method and furniture each depend on every article."""
    is_banded = previous.method == "lsh" and settings.method != "exact"
    return bool(previous.files) and is_banded and not settings.related and not previous.counts["furniture"]


def _discard_uncommitted(run: Run, files: list[dict[str, Any]]) -> None:
    """If the files cannot be deleted now, `maintain` deletes them later."""
    with suppress(UserError, OSError):
        table = open_table(run.warehouse, ARTICLE_TEXTS)
        committed = {file.location.rpartition("/")[2] for file in (table.files if table else [])}
        run.discard([file for file in files if file["path"] not in committed])


def _fewer_parts(corpus: Corpus, previous: PreviousRun) -> int:
    """The parts of a narrowed run. It has the new articles, about as many similar ones, and those in groups."""
    sizes = [(file.size, file.location in previous.files) for file in corpus.source.files]
    added = sum(size for size, is_old in sizes if not is_old) / sum(size for size, _ in sizes)
    share = 2 * added + previous[ARTICLE_GROUPS].rows / max(previous[ARTICLE_SIGNATURES].rows, 1)
    return min(corpus.parts, max(corpus.engine.cores, math.ceil(share * corpus.parts)))


def _relevant_keys(read: Messages, previous: PreviousRun) -> BloomFilter:
    """A narrowed run keeps the stored articles that have a key in this filter.

    The keys are the ids, buckets and anchors of the new articles, and the ids of the articles in groups and excerpts.
    """

    def send_ids(rows: pa.RecordBatch) -> Outbox:
        for ids in rows.columns:
            yield from FILTER_KEYS.to(0, {"key": hash_texts(ids)})

    def send_new(rows: pa.RecordBatch) -> Outbox:
        for keys in (hash_texts(rows["id"]), band_buckets(rows["bands"])[1], anchors_of(rows)[1]):
            yield from FILTER_KEYS.to(0, {"key": keys})

    grouped = read_files(read.engine, previous[ARTICLE_GROUPS].files, ["id"], send_ids)
    excerpts = read_files(read.engine, previous[ARTICLE_EXCERPTS].files, ["id", "within_id"], send_ids)
    return BloomFilter.of(read.map(signing.CURRENT, send_new) + grouped + excerpts)


def _send_stored(relevant: BloomFilter | None, parts: int, rows: pa.RecordBatch) -> Outbox:
    keys = hash_texts(rows["id"])
    if relevant:
        (owners, buckets) = band_buckets(rows["bands"])
        passes = relevant.passes(keys)
        passes[owners[relevant.passes(buckets)]] = True
        offsets, anchors = anchors_of(rows)
        passes[offsets.searchsorted(np.flatnonzero(relevant.passes(anchors)), "right") - 1] = True
        yield from count(articles=(~passes).sum(), empty=(numbers(rows["size"])[~passes] == 0).sum())
        rows = rows.filter(passes)
        keys = keys[passes]
    yield from signing.STORED.by(keys, parts, rows)
