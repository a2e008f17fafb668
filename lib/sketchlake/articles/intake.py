"""The job's first stages: the current articles' signatures, from the input and from the last run."""

import functools
import logging
import math
from collections import Counter
from dataclasses import dataclass, replace

import pyarrow as pa

from sketchlake.articles import signing
from sketchlake.articles.earlier import Earlier
from sketchlake.articles.reading import Corpus
from sketchlake.similarity.buckets import band_buckets
from sketchlake.similarity.sieve import SIEVED, Sieve
from sketchlake.sketches.keys import hash_texts, numbers
from sketchlake.sources.ledger import Tally
from sketchlake.sources.repeats import settling_tally
from sketchlake.sources.scan import scan
from sketchlake.spark.channels import Outbox, count
from sketchlake.spark.parcels import Parcels
from sketchlake.tables.parcels import read_files
from sketchlake.tables.run import Run

log = logging.getLogger(__name__)

_SIEVE_BITS = 512  # a key, since a signature passes if any of its bands does


@dataclass(frozen=True)
class Intake:
    settled: Parcels  # CURRENT
    parts: int
    totals: Counter[str]
    tally: Tally
    is_narrowed: bool  # whether it lacks the stored articles that are in no group and like no new one


def take_in(run: Run, corpus: Corpus, earlier: Earlier | None) -> Intake:
    spark, settings = corpus.spark, corpus.parser.config
    stored, unread = (earlier.signatures.files, earlier.files) if earlier else ([], frozenset[str]())
    is_narrowed = bool(
        earlier and unread and earlier.method == "lsh" and not settings.related and settings.method != "exact"
    )
    parts = _fewer_parts(corpus, earlier) if earlier and is_narrowed else corpus.parts
    task = functools.partial(signing.sign_batches, corpus.parser, [] if unread else stored, parts)
    scanned = scan(spark, "articles", corpus.source, task, run.step, unread)
    with run.step("settle", "Finding new, changed and removed articles"):
        sieve = _concerned(scanned.parcels, earlier) if earlier and is_narrowed else None
        known = read_files(spark, stored, list(signing.STORED.columns), functools.partial(_send_stored, sieve, parts))
        settle = functools.partial(signing.settle_ids, parts, bool(unread))
        settled = (scanned.parcels + known).gather(parts, settle).keep()
        totals = settled.totals()
    if earlier and totals["rivals"]:
        log.info("A new file has the id of an earlier article, so every file is read.")
        return take_in(run, corpus, replace(earlier, files=frozenset()))
    tally = scanned.tally + settling_tally(totals)
    if earlier and unread:
        tally += earlier.tally
    losers = signing.losing_rows(replace(corpus, parts=parts), unread, settled) if totals["losers"] else Parcels(spark)
    with run.lock():
        run.replace_rejects(scanned.rejects + losers, unread.__contains__)
    tally.report(corpus.source)
    if totals["empty"]:
        log.info("%d article(s) are empty, and match nothing.", totals["empty"])
    return Intake(settled, parts, totals, tally, is_narrowed)


def _fewer_parts(corpus: Corpus, earlier: Earlier) -> int:
    """For the added files, about as many stored articles that are like them, and those in groups."""
    sizes = [(file.size, file.location in earlier.files) for file in corpus.source.files]
    added = sum(size for size, is_old in sizes if not is_old) / sum(size for size, _ in sizes)
    share = 2 * added + earlier.groups.rows / max(earlier.signatures.rows, 1)
    return min(corpus.parts, max(corpus.spark.cores, math.ceil(share * corpus.parts)))


def _concerned(read: Parcels, earlier: Earlier) -> Sieve:
    """The ids and the buckets of the new articles, and the ids of those in groups."""

    def send(rows: pa.RecordBatch) -> Outbox:
        yield from SIEVED.to(0, {"key": hash_texts(rows["id"])})
        if "bands" in rows.schema.names:
            yield from SIEVED.to(0, {"key": band_buckets(rows["bands"])[1]})

    return Sieve.of(
        read.map(signing.READ, send) + read_files(read.spark, earlier.groups.files, ["id"], send), _SIEVE_BITS
    )


def _send_stored(concerned: Sieve | None, parts: int, rows: pa.RecordBatch) -> Outbox:
    keys = hash_texts(rows["id"])
    if concerned:
        (owners, buckets), passes = band_buckets(rows["bands"]), concerned.passes(keys)
        passes[owners[concerned.passes(buckets)]] = True
        yield from count(articles=(~passes).sum(), empty=(numbers(rows["size"])[~passes] == 0).sum())
        rows, keys = rows.filter(passes), keys[passes]
    yield from signing.STORED.by(keys, parts, rows)
