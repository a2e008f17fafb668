"""The job's first stages: the current articles' signatures, from the input and from the last run."""

import functools
import logging
import math
from collections import Counter
from dataclasses import dataclass, replace

import pyarrow as pa

from sketchlake.arrays.keys import hash_texts, numbers
from sketchlake.articles.jobs import signing
from sketchlake.articles.jobs.previous_run import PreviousRun
from sketchlake.articles.jobs.reading import Corpus
from sketchlake.engine.channels import Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.buckets import band_buckets
from sketchlake.sources.accounting import Tally
from sketchlake.sources.deduplication import deduplication_tally
from sketchlake.sources.scan import scan
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.task_reading import read_files

log = logging.getLogger(__name__)

_FILTER_BITS = 512  # a key, since a signature passes if any of its bands does


@dataclass(frozen=True)
class Intake:
    deduplicated: Messages  # CURRENT
    parts: int
    totals: Counter[str]
    tally: Tally
    is_narrowed: bool  # whether it lacks the stored articles that are in no group and like no new one


def take_in(run: Run, corpus: Corpus, previous: PreviousRun | None) -> Intake:
    engine, settings = corpus.engine, corpus.parser.config
    stored, unread = (previous.signatures.files, previous.files) if previous else ([], frozenset[str]())
    is_narrowed = bool(
        previous and unread and previous.method == "lsh" and not settings.related and settings.method != "exact"
    )
    parts = _fewer_parts(corpus, previous) if previous and is_narrowed else corpus.parts
    task = functools.partial(signing.sign_batches, corpus.parser, [] if unread else stored, parts)
    scanned = scan(engine, "articles", corpus.source, task, run.step, unread)
    with run.step("deduplicate", "Finding new, changed and removed articles"):
        bloom_filter = _concerned(scanned.messages, previous) if previous and is_narrowed else None
        known = read_files(
            engine, stored, list(signing.STORED.columns), functools.partial(_send_stored, bloom_filter, parts)
        )
        deduplicate = functools.partial(signing.deduplicate_ids, parts, bool(unread))
        deduplicated = (scanned.messages + known).gather(parts, deduplicate).keep()
        totals = deduplicated.totals()
    if previous and totals["rivals"]:
        log.info("A new file has the id of an earlier article, so every file is read.")
        return take_in(run, corpus, replace(previous, files=frozenset()))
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
    if totals["empty"]:
        log.info("%d article(s) are empty, and match nothing.", totals["empty"])
    return Intake(deduplicated, parts, totals, tally, is_narrowed)


def _fewer_parts(corpus: Corpus, previous: PreviousRun) -> int:
    """For the added files, about as many stored articles that are like them, and those in groups."""
    sizes = [(file.size, file.location in previous.files) for file in corpus.source.files]
    added = sum(size for size, is_old in sizes if not is_old) / sum(size for size, _ in sizes)
    share = 2 * added + previous.groups.rows / max(previous.signatures.rows, 1)
    return min(corpus.parts, max(corpus.engine.cores, math.ceil(share * corpus.parts)))


def _concerned(read: Messages, previous: PreviousRun) -> BloomFilter:
    """The ids and the buckets of the new articles, and the ids of those in groups."""

    def send(rows: pa.RecordBatch) -> Outbox:
        yield from FILTER_KEYS.to(0, {"key": hash_texts(rows["id"])})
        if "bands" in rows.schema.names:
            yield from FILTER_KEYS.to(0, {"key": band_buckets(rows["bands"])[1]})

    return BloomFilter.of(
        read.map(signing.READ, send) + read_files(read.engine, previous.groups.files, ["id"], send), _FILTER_BITS
    )


def _send_stored(concerned: BloomFilter | None, parts: int, rows: pa.RecordBatch) -> Outbox:
    keys = hash_texts(rows["id"])
    if concerned:
        (owners, buckets), passes = band_buckets(rows["bands"]), concerned.passes(keys)
        passes[owners[concerned.passes(buckets)]] = True
        yield from count(articles=(~passes).sum(), empty=(numbers(rows["size"])[~passes] == 0).sum())
        rows, keys = rows.filter(passes), keys[passes]
    yield from signing.STORED.by(keys, parts, rows)
