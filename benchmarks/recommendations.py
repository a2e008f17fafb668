"""`recommend` on real logs under a split in time, beside recent popularity, EASE and ALS. It needs --data.

Every method learns from the events before a cut. It is then asked for ten items after each step of a user past the cut:
once given the item before, and once given up to ten. The peers' settings are the best of a grid on the period before,
and they fall back on popularity where they know none of the given items.
"""

import itertools
import math
import shutil
import time
from argparse import Namespace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import peer_recommenders
import sketchlake
from harness import main, report
from sketchlake.lake import Lake

HOUR, DAY = 3600, 86_400
TOP, HISTORY, QUESTIONS, TUNING_QUESTIONS = 10, 10, 20_000, 4000
FALLOFFS = (0, 1.5)  # how much less a peer counts the older items of a history
GRIDS = {"popular": {}, "ease": {"penalty": (30, 300)}, "als": {"factors": (16, 128), "alpha": (3, 20)}}


class Log(NamedTuple):
    name: str
    events: pd.DataFrame  # user, item (numbered) and time, in order
    cut: float
    period: float
    half_lives: tuple[float, ...]  # for the peers
    has_times: bool = True

    @property
    def items(self) -> int:
        return self.events["item"].max() + 1


class Questions(NamedTuple):
    given: list[np.ndarray]
    answers: np.ndarray


def as_events(users, items, times) -> pd.DataFrame:
    events = pd.DataFrame({"user": users.factorize()[0], "item": items.factorize()[0], "time": times.to_numpy()})
    return events.sort_values("time", kind="stable")


def questions(log: Log, start: float, count: int) -> dict[str, Questions]:
    """A basket has no order, so it is shuffled, and its last item is asked for."""
    events = log.events[log.events["time"] < start + log.period]
    events = (events if log.has_times else events.sample(frac=1, random_state=0)).sort_values("user", kind="stable")
    users, items, times = (events[name].to_numpy() for name in ("user", "item", "time"))
    is_asked = (users[1:] == users[:-1]) & (items[1:] != items[:-1]) & (times[:-1] >= start)
    if not log.has_times:
        is_asked &= np.append(users[2:] != users[1:-1], True)
    steps = np.random.default_rng(0).permutation(np.flatnonzero(is_asked) + 1)[:count]
    histories = [
        items[max(first, step - HISTORY) : step]
        for first, step in zip(users.searchsorted(users[steps]), steps, strict=True)
    ]
    return {
        "item": Questions([history[-1:] for history in histories], items[steps]),
        "history": Questions(histories, items[steps]),
    }


def peer_lists(score, fallback, asked: Questions, items: int, falloff: float) -> np.ndarray:
    lists = []
    for start in range(0, len(asked.given), 500):
        given = asked.given[start : start + 500]
        weights = np.concatenate([np.arange(len(each), 0, -1.0) ** -falloff for each in given])
        rows = np.repeat(np.arange(len(given)), list(map(len, given)))
        matrix = sparse.csr_matrix((weights, (rows, np.concatenate(given))), (len(given), items), np.float32)
        scores = score(matrix)
        is_unknown = np.abs(scores).max(axis=1) < 1e-9
        scores[is_unknown] = fallback(matrix[is_unknown])
        scores[matrix.nonzero()] = -np.inf
        lists.append(np.argpartition(-scores, TOP, axis=1)[:, :TOP])
    return np.concatenate(lists)


def hit_rate(lists, asked: Questions) -> float:
    return float(np.mean([answer in own for own, answer in zip(lists, asked.answers, strict=True)]))


def figures(log: Log, lists, asked: Questions) -> tuple[float, float]:
    """The hit rate, and the share of the known items that were recommended."""
    known = log.events.loc[log.events["time"] < log.cut, "item"].nunique()
    return hit_rate(lists, asked), len(set(itertools.chain.from_iterable(lists))) / known


def peers(log: Log, asked: dict[str, Questions]) -> dict[tuple[str, str], tuple[float, float]]:
    trial = questions(log, log.cut - log.period, TUNING_QUESTIONS)
    earlier, past = (log.events[log.events["time"] < end] for end in (log.cut - log.period, log.cut))
    found, fallbacks = {}, {}
    for name, grid in GRIDS.items():
        fit, tried = getattr(peer_recommenders, name), {task: [] for task in asked}
        for settings in itertools.product(log.half_lives, *grid.values()):
            score = fit(earlier, log.items, *settings)
            for task, falloff in [("item", 0), *(("history", falloff) for falloff in FALLOFFS)]:
                lists = peer_lists(score, fallbacks.get("earlier", score), trial[task], log.items, falloff)
                tried[task].append((hit_rate(lists, trial[task]), settings, falloff))
        for task, own in asked.items():
            _, settings, falloff = max(tried[task])
            score = fit(past, log.items, *settings)
            fallbacks = fallbacks or {"earlier": fit(earlier, log.items, *settings), "past": score}
            found[name, task] = figures(log, peer_lists(score, fallbacks["past"], own, log.items, falloff), own)
    return found


def ours(options: Namespace, log: Log, method: str) -> Lake:
    source, warehouse = options.work / f"{log.name}-past.parquet", options.work / f"{log.name}-{method}"
    log.events[log.events["time"] < log.cut].to_parquet(source, index=False)
    shutil.rmtree(warehouse, ignore_errors=True)
    events = {"path": str(source), "user": "user"} | ({"time": "time"} if log.has_times else {})
    lake = sketchlake.open(
        {"warehouse": str(warehouse), "events": events, "recommend": {"item": "item", "method": method}}
    )
    lake.run("recommend")
    return lake


def compare(options: Namespace, log: Log, least_over_popular: float = 1) -> None:
    asked = questions(log, log.cut, int(QUESTIONS * options.scale))
    found = {} if options.alone else peers(log, asked)
    for method in ("jaccard", "auto"):
        lake = ours(options, log, method)
        for task, own in asked.items():
            started = time.perf_counter()
            lists = [[int(row.recommended) for row in lake.recommendations(given)] for given in own.given]
            milliseconds = 1000 * (time.perf_counter() - started) / len(lists)
            found[method, task] = figures(log, lists, own)
    for task in asked:
        rates = {name: rate for (name, own), (rate, _) in found.items() if own == task}
        figure = ", ".join(f"{name} {rate:.4f} ({found[name, task][1]:.1%})" for name, rate in rates.items())
        report(
            f"{log.name}, given the {task}: hits (coverage)", figure, "the best", rates["auto"] == max(rates.values())
        )
        if least_over_popular > 1 and "popular" in rates:
            ratio = rates["auto"] / rates["popular"]
            report("  over recent popularity", f"{ratio:.2f}x", f"{least_over_popular}x", ratio >= least_over_popular)
    report("  a list for a history", f"{milliseconds:.2f} ms", "10 ms", milliseconds < 10)


def news(options: Namespace) -> None:
    """Each of the last two days."""
    rows = pd.read_parquet(options.data / "logs/news-clicks.parquet")
    events = as_events(rows["user"], rows["article"], rows["time"] // 1000)
    for day in ("2017-10-04", "2017-10-05"):
        cut = pd.Timestamp(day, tz="America/Sao_Paulo").timestamp()
        compare(options, Log(f"news-{day}", events, cut, DAY, (HOUR, 3 * HOUR, 9 * HOUR)), 1.15)


def retail(options: Namespace) -> None:
    """The last 14 days."""
    rows = pd.read_parquet(options.data / "logs/online-retail.parquet").dropna(subset="CustomerID")
    events = as_events(rows["CustomerID"], rows["StockCode"], rows["InvoiceDate"].astype("datetime64[s]").astype(int))
    cut = events["time"].max() + 1 - 14 * DAY
    compare(options, Log("online-retail", events, cut, 14 * DAY, (10 * DAY, 90 * DAY, math.inf)))


def baskets(options: Namespace) -> None:
    """The last tenth. The baskets have no times, so no method knows which are recent."""
    rows = pd.read_parquet(options.data / "logs/supermarket-baskets.parquet")
    events = as_events(rows["basket_id"], rows["item_id"], rows["basket_id"])
    tenth = events["time"].max() // 10 + 1
    compare(options, Log("supermarket-baskets", events, 9 * tenth, tenth, (math.inf,), has_times=False))


if __name__ == "__main__":
    main({part.__name__: part for part in (news, retail, baskets)}, __doc__)
