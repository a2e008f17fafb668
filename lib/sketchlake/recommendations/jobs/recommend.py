"""The `recommend` job: each item's top items. docs/methods/recommendations.md has the method."""

import functools
import json
import logging
import math
import pickle
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from sketchlake.arrays.keys import dense_ids, numbers, part_of, scramble
from sketchlake.audiences.collapse import refuse_fewer_users
from sketchlake.audiences.erased_users import keep_erased_out
from sketchlake.audiences.events import item_column, open_visits
from sketchlake.config import RecommendConfig, required
from sketchlake.days import DayRange, numbered_day
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.recommendations.jobs import dominant_items, evaluation, listing
from sketchlake.recommendations.jobs.items import Catalogue
from sketchlake.recommendations.jobs.listing import LISTS, Ranker
from sketchlake.recommendations.jobs.own_items import Division
from sketchlake.recommendations.jobs.visits import HISTORIES, MADE_UP_TIMES, gather_histories, of_rows, send_visits
from sketchlake.recommendations.tables import (
    POPULAR_ITEMS,
    RECOMMENDATION_CONTRACTS,
    RECOMMENDATION_RESERVES,
    RECOMMENDATIONS,
)
from sketchlake.recommendations.tuning import Tuned, tune
from sketchlake.sources.scan import Scan, scan
from sketchlake.warehouse.contract import Contract, range_columns
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import REJECTS

log = logging.getLogger(__name__)

_PART_EVENTS = 12_000_000
_TUNING_EVENTS = 1_500_000
_LEAST_LENGTH = 50  # of a list with its reserves
_POPULAR_LENGTH = 1001
_SHARES = 1 << 20
_TUNED = Channel("tuned", pickled=pa.binary())


@dataclass(frozen=True)
class _Log:
    settings: RecommendConfig
    scanned: Scan
    days: DayRange
    last_day: date  # that has events
    has_times: bool
    histories: Messages
    parts: int

    @classmethod
    def read(cls, run: Run, asked: DayRange, keeps_rejects: bool) -> "_Log":
        settings = required(run.config.recommend, "recommend")
        source, parser = open_visits(run.config, asked)
        engine = run.engine(source.workload)
        most_parts = parts_for(source.most_rows, _PART_EVENTS, engine.cores)
        task = functools.partial(send_visits, parser, item_column(run.config), most_parts)
        scanned = scan(engine, "events", source, task, run.step)
        if keeps_rejects:
            run.reject(scanned.rejects)
        scanned.tally.report(source)
        found = {numbered_day(day) for seen in scanned.summaries for day in seen}
        if not found:
            raise UserError(f"The log has no events with a user and an item ({asked}), so nothing was replaced.")
        parts = parts_for(scanned.tally.accepted, _PART_EVENTS, engine.cores)
        with run.step("histories", "Putting each user's items in order"):
            histories = gather_histories(scanned.messages, settings.max_items_per_user, parts)
        if left_out := histories.totals()["users_left_out"]:
            message = "Left out %d user(s) with over %d items each, as bots (`max_items_per_user`)."
            log.warning(message, left_out, settings.max_items_per_user)
        return cls(
            settings,
            scanned,
            parser.days.or_found(found),
            max(found),
            bool(parser.config.time_column),
            histories,
            parts,
        )

    def tuned(self, run: Run, histories: Messages) -> Tuned:
        """Chooses the settings on a sample of the users, in one task."""
        share = _SHARES * _TUNING_EVENTS / self.scanned.tally.accepted
        settings = self.settings
        has_times = self.has_times

        def sample(rows: pa.RecordBatch) -> Outbox:
            return HISTORIES.to(0, rows.filter(part_of(scramble(numbers(rows["user"])), _SHARES) < share))

        def choose(inbox: Inbox) -> Outbox:
            own = of_rows(inbox[HISTORIES].sort_by("user"))
            items, firsts = dense_ids(own.items)
            tuned = tune(own._replace(items=items), len(firsts), settings.top, has_times, settings.method == "jaccard")
            return _TUNED.to(0, {"pickled": [pickle.dumps(tuned)]})

        with run.step("tune", "Choosing the settings on the end of the log"):
            return pickle.loads(
                histories.map(HISTORIES, sample).gather(1, choose).collect(_TUNED)[0]["pickled"][0].as_py()
            )

    def lists(self, histories: Messages, tuned: Tuned) -> tuple[Messages, Catalogue]:
        settings = self.settings
        division = Division(self.parts, self.scanned.tally.accepted / max(self.histories.totals()["users"], 1))
        if settings.method == "jaccard":
            catalogue = self.catalogue(histories, tuned.now, tuned.popular_half_life)
            lists = listing.by_jaccard(histories, catalogue, settings, division)
            return lists + dominant_items.by_jaccard(histories, catalogue, tuned, settings, self.parts), catalogue
        log.info("Ranking by %s.", tuned.ranking)
        catalogue = self.catalogue(histories, tuned.now, tuned.ranking.half_life)
        ranker = Ranker.of(catalogue, tuned, max(settings.top, _LEAST_LENGTH), settings.min_users)
        lists = listing.by_histories(histories, catalogue, ranker, division)
        return lists + dominant_items.by_histories(histories, catalogue, ranker, self.parts), catalogue

    def catalogue(self, histories: Messages, now: int, half_life: float) -> Catalogue:
        return Catalogue.of(histories, now, half_life, _POPULAR_LENGTH, self.scanned.tally.accepted, self.parts)


def recommend(run: Run, asked: DayRange) -> dict[str, int]:
    keep_erased_out(run)
    run.will_write(*RECOMMENDATION_CONTRACTS, REJECTS)
    read = _Log.read(run, asked, keeps_rejects=True)
    settings = read.settings
    totals = read.histories.totals()
    refuse_fewer_users(run, totals["users"], asked)
    tuned = read.tuned(run, read.histories)
    with run.step("join", "Ranking the items"):
        lists, catalogue = read.lists(read.histories, tuned)
        lists = lists.keep()
    with run.step("write", "Writing recommendations"):
        run.write(
            _ranks(RECOMMENDATION_RESERVES, lists, settings.top + 1, math.inf, read.days),
            _popular(lists.engine, catalogue, read.days),
            _ranks(RECOMMENDATIONS, lists, 1, settings.top, read.days),
        )
    counts = {name: totals[name] for name in ("users", "users_left_out")}
    counts |= {"items": catalogue.size, "recommendations": run.table(RECOMMENDATIONS).rows}
    used = {"top": settings.top} | (tuned.ranking.described() if settings.method == "auto" else {})
    run.finish(read.scanned.tally.counts() | counts, read.days, method=settings.method, settings=json.dumps(used))
    return counts


def _ranks(contract: Contract, lists: Messages, first: int, last: float, days: DayRange) -> Write:
    result = Channel.of("result", contract.schema)

    def choose(rows: pa.RecordBatch) -> Outbox:
        ranks = numbers(rows["rank"])
        rows = rows.filter((ranks >= first) & (ranks <= last))
        return result.to(0, columns_of(rows) | range_columns(days, len(rows)))

    return Write(contract, lists.map(LISTS, choose).stream(result))


def _popular(engine: Engine, catalogue: Catalogue, days: DayRange) -> Write:
    result = Channel.of("popular items", POPULAR_ITEMS.schema)
    items = catalogue.popular
    ranks = np.arange(1, len(items) + 1, dtype=np.int32)
    rows = {"rank": ranks, "item": items["name"], "score": numbers(items["popularity"]) / catalogue.total_popularity}
    return Write(
        POPULAR_ITEMS, Messages.of_driver(engine, result.to(0, rows | range_columns(days, len(items)))).stream(result)
    )


def evaluate(run: Run, asked: DayRange) -> dict[str, Any]:
    """The configured method's figures, and popularity's under the same names with `popular_` in front."""
    run.is_recorded = False
    read = _Log.read(run, asked, keeps_rejects=False)
    top = read.settings.top
    midnight = datetime.combine(read.last_day, time(), ZoneInfo(run.config.timezone))
    held_out = str(read.last_day) if read.has_times else "a tenth of the users"
    held = evaluation.hold_out(
        read.histories, int(midnight.timestamp()) * 1000 if read.has_times else MADE_UP_TIMES * 9 // 10
    )
    totals = held.totals()
    if not (totals["steps"] and totals["past"]):
        lack = (
            "no other events are left to learn from"
            if totals["steps"]
            else "no user there goes from one item to another"
        )
        raise UserError(
            f"Cannot evaluate on {held_out}, since {lack}. Give a longer log, or another last day with --to."
        )
    tuned = read.tuned(run, held)
    with run.step("join", f"Ranking the items, and testing on {held_out}"):
        own = evaluation.measure(held, *read.lists(held, tuned), top, read.parts)
        catalogue = read.catalogue(held, tuned.now, tuned.popular_half_life)
        popular = evaluation.measure(held, Messages(held.engine), catalogue, top, read.parts)
    figures = {"method": read.settings.method, "held_out": held_out, "top": top, **own}
    return figures | {f"popular_{name}": popular[name] for name in ("hit_rate", "coverage")}
