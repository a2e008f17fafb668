"""The `recommend` job: each item's top items, by the Jaccard similarity of their users."""

import functools
import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import as_mask
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, hash_texts, numbers
from sketchlake.audiences.collapse import refuse_fewer_users
from sketchlake.audiences.erased_users import keep_erased_out
from sketchlake.audiences.events import EventParser, item_column, open_visits
from sketchlake.config import RecommendConfig, required
from sketchlake.days import DayRange, numbered_day
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.recommendations.tables import RECOMMENDATIONS
from sketchlake.similarity.top_k import ROWS, TopK
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.ids import id_faults, id_text, plain
from sketchlake.sources.scan import scan
from sketchlake.sources.source import Batch
from sketchlake.warehouse.contract import range_columns
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS

log = logging.getLogger(__name__)

_PART_EVENTS = 12_000_000

_VISITS = Channel("visits", user=pa.int64(), item=pa.int64())
_NAMES = Channel("names", key=pa.int64(), name=pa.string())
_SIZES = Channel("sizes", key=pa.int64(), size=pa.int64())
_RESULT = Channel.of("result", RECOMMENDATIONS.schema)


def recommend(run: Run, asked: DayRange) -> dict[str, int]:
    config = run.config
    settings = required(config.recommend, "recommend")
    keep_erased_out(run)
    source, parser = open_visits(config, asked)
    run.will_write(RECOMMENDATIONS, REJECTS)
    engine = run.engine(source.workload)
    cores = engine.cores
    most_parts = parts_for(source.most_rows, _PART_EVENTS, cores)
    task = functools.partial(_send_visits, parser, item_column(config), most_parts)
    scanned = scan(engine, "events", source, task, run.step)
    run.reject(scanned.rejects)
    scanned.tally.report(source)
    found = {numbered_day(day) for seen in scanned.summaries for day in seen}
    if not found:
        raise UserError(f"The log has no events with a user and an item ({asked}), so nothing was replaced.")
    days = parser.days.or_found(found)
    parts = parts_for(scanned.tally.accepted, _PART_EVENTS, cores)
    top = TopK(settings.top, parts, is_jaccard=True, least_dot=settings.min_users)
    with run.step("join", "Counting shared users"):
        sent = scanned.messages.gather(parts, functools.partial(_send_baskets, settings, top)).keep()
        totals = sent.totals()
        items = sent[_NAMES, _SIZES].gather(parts, _describe_items).keep()
        result = top.run(sent, items, functools.partial(_as_result, days)).stream(_RESULT)
    if totals["users_left_out"]:
        log.warning(
            "Left out %d user(s) with over %d items each, as bots (`max_items_per_user`).",
            totals["users_left_out"],
            settings.max_items_per_user,
        )
    refuse_fewer_users(run, totals["users"], asked)
    with run.step("write", "Ranking and writing recommendations"):
        run.write(Write(RECOMMENDATIONS, result))
    counts = {**totals, "recommendations": run.table(RECOMMENDATIONS).rows}
    run.finish(scanned.tally.counts() | counts, days)
    return counts


def _send_visits(parser: EventParser, column: str, parts: int, batches: Iterator[Batch], account: RowAccount) -> Outbox:
    account.summary = set()
    for batch in batches:
        stored = [plain(batch.columns[column])]
        items = id_text(stored, parser.untyped)
        events = parser.parse(batch, account)
        wanted = events.accepted()
        account.skip(batch, wanted & ~as_mask(items.is_valid()), "no item")
        wanted &= as_mask(items.is_valid())
        for reason, is_faulty in id_faults(stored, parser.untyped):
            account.reject(batch, wanted & is_faulty, f"item {reason}")
            wanted &= ~is_faulty
        if parser.has_rules:
            wanted &= next(iter(events.rules.values()))
        account.summary.update(day for day, rows in events.rows_by_day.items() if wanted[rows].any())
        keys = hash_texts(items)[wanted]
        firsts = dense_ids(keys)[1]
        yield from _VISITS.by("user", parts, {"user": hash_texts(events.users)[wanted], "item": keys})
        yield from _NAMES.by("key", parts, {"key": keys[firsts], "name": items.take(np.flatnonzero(wanted)[firsts])})


def _send_baskets(settings: RecommendConfig, top: TopK, inbox: Inbox) -> Outbox:
    yield from _NAMES.by("key", top.parts, distinct_rows(inbox[_NAMES], "key"))
    visits = distinct_rows(inbox[_VISITS], "user", "item")
    users = dense_ids(visits["user"])[0]
    is_bot = np.bincount(users) > settings.max_items_per_user
    yield from count(users=(~is_bot).sum(), users_left_out=is_bot.sum())
    users, items = users[~is_bot[users]], numbers(visits["item"])[~is_bot[users]]
    ids, firsts = dense_ids(items)
    yield from _SIZES.by("key", top.parts, {"key": items[firsts], "size": np.bincount(ids)})
    yield from top.send_lists(users, items, np.ones(len(items), np.int16))


def _describe_items(inbox: Inbox) -> Outbox:
    names, sizes = inbox[_NAMES], inbox[_SIZES]
    totals = np.bincount(find(names["key"], sizes["key"]), numbers(sizes["size"]), len(names)).astype(np.int64)
    return ROWS.to(inbox.part, {"key": names["key"], "name": names["name"], "group": names["key"], "size": totals})


def _as_result(days: DayRange, best: pa.RecordBatch) -> Outbox:
    names = {"name": "item", "other": "recommended", "score": "jaccard", "dot": "users_both"}
    return _RESULT.to(0, columns_of(best.rename_columns(names)) | range_columns(days, len(best)))
