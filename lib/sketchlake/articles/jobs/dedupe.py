"""The `dedupe` job: the source's rows, whole and in their order, without the duplicates."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, find, hash_texts, numbers
from sketchlake.articles.jobs.cleaned_corpus import CleanedCorpus
from sketchlake.articles.jobs.reading import ArticleParser
from sketchlake.articles.opening import open_with_every_column
from sketchlake.articles.tables import ARTICLE_GROUPS, ARTICLE_SIGNATURES
from sketchlake.config import required
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.seam import task_number
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.ids import plain
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Batch
from sketchlake.warehouse.locks import locked
from sketchlake.warehouse.reader import result_table
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.task_reading import read_files

_PART_BYTES = 128 << 20
_CURRENT = Channel("current", key=pa.int64(), digest=pa.int64())  # This and the next go by the hash of the id.
_DROPPED = Channel("dropped", key=pa.int64())


def dedupe(run: Run, corpus: CleanedCorpus) -> dict[str, int]:
    """The tables of `articles` must be up to date."""
    settings = required(run.config.articles, "articles")
    source, schema = open_with_every_column(settings, corpus.suffix == ".jsonl")
    corpus.check_columns(schema)
    run.will_write()
    engine = run.engine(source.workload)
    run.held.enter_context(locked(run.warehouse, "articles"))
    signatures, groups = (
        result_table(run.warehouse, each, "articles") for each in (ARTICLE_SIGNATURES, ARTICLE_GROUPS)
    )
    parts = parts_for(source.size, _PART_BYTES, engine.cores)
    # `task` and `place` tell the order of the input.
    rows = Channel("rows", key=pa.int64(), digest=pa.int64(), task=pa.int32(), place=pa.int64(), row=pa.struct(schema))
    send = functools.partial(_send_rows, ArticleParser(settings, source.untyped), rows, schema, parts)
    scanned = scan(engine, "articles", source, send, run.step)
    sizes = dict(scanned.summaries)
    starts = offsets_of(np.array([sizes.get(task, 0) for task in range(max(sizes, default=0) + 1)]))
    current = read_files(engine, signatures.files, ["id", "digest"], functools.partial(_send_current, parts))
    dropped = read_files(engine, groups.files, ["id", "is_kept"], functools.partial(_send_dropped, parts))
    with run.step("choose", "Dropping the duplicates"):
        chosen = (
            (scanned.messages + current + dropped).gather(parts, functools.partial(_choose, rows, starts, parts)).keep()
        )
    totals = chosen.totals()
    if totals["missing"]:
        raise UserError("The input changed while the job was reading it. Nothing was written. Run it again.")

    def in_order(inbox: Inbox) -> Iterator[pa.RecordBatch]:
        own = inbox[rows]
        order = np.lexsort((numbers(own["place"]), numbers(own["task"])))
        yield pa.RecordBatch.from_struct_array(own["row"].take(order))

    with run.step("write", f"Writing {corpus.location}"):
        mark = corpus.write(run, schema, lambda write: chosen[rows].gather(parts, lambda inbox: write(in_order(inbox))))
    counts = {"read": scanned.tally.read, "kept": totals["kept"], "duplicates": totals["duplicates"]}
    run.finish(counts, settings=mark)
    return counts


def _send_rows(
    parser: ArticleParser, rows: Channel, schema: pa.Schema, parts: int, batches: Iterator[Batch], account: RowAccount
) -> Outbox:
    sent = 0
    for batch in batches:
        articles = parser.parse(batch, account)
        whole = pa.StructArray.from_arrays([_as(field, batch) for field in schema], fields=schema)
        columns = {"key": hash_texts(articles["id"]), "digest": articles["digest"], "row": whole.take(articles["row"])}
        places = {"task": np.full(len(articles), task_number(), np.int32), "place": sent + np.arange(len(articles))}
        sent += len(articles)
        yield from rows.by("key", parts, columns | places)
    account.summary = task_number(), sent


def _as(field: pa.Field, batch: Batch) -> pa.Array:
    try:
        return plain(batch.columns[field.name]).cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise UserError(
            f"The column {field.name!r} is a {field.type}, but not in all of {batch.file}: {error}. Give it one type."
        ) from None


def _send_current(parts: int, signatures: pa.RecordBatch) -> Outbox:
    return _CURRENT.by("key", parts, {"key": hash_texts(signatures["id"]), "digest": signatures["digest"]})


def _send_dropped(parts: int, groups: pa.RecordBatch) -> Outbox:
    return _DROPPED.by("key", parts, {"key": hash_texts(groups["id"])[~as_mask(groups["is_kept"])]})


def _choose(rows: Channel, starts: Array, parts: int, inbox: Inbox) -> Outbox:
    """Keeps the first of an article's identical rows, and sends it to the part that writes its range of the input."""
    read = inbox[rows]
    current = inbox[_CURRENT]
    dropped = inbox[_DROPPED]
    places = starts[numbers(read["task"])] + numbers(read["place"])
    order = np.argsort(places)
    firsts = order[dense_ids(numbers(read["digest"])[order])[1]]
    firsts = firsts[find(current["digest"], numbers(read["digest"])[firsts]) >= 0]
    kept = firsts[find(dropped["key"], numbers(read["key"])[firsts]) < 0]
    yield from count(missing=len(current) - len(firsts), kept=len(kept), duplicates=len(dropped))
    yield from rows.split(places[kept] * parts // max(starts[-1], 1), parts, read.take(kept))
