"""The default method, on logs whose users follow known rules."""

from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

import sketchlake
from sketchlake.recommendations.histories import Histories, PairCounter, Reach, recency
from sketchlake.sources.times import to_milliseconds
from sketchlake.web.server import make_app

START = datetime(2026, 3, 1)


def sessions(step_on_day, days=6, users=400, items=60):
    """Each user walks from an item by the day's step, with some items at random."""
    rng, events = np.random.default_rng(0), []
    for day in range(days):
        for user in range(users):
            item, at = int(rng.integers(items)), START + timedelta(days=day, minutes=int(rng.integers(1400)))
            for minute in range(5):
                events.append({"uid": f"{day}-{user}", "sku": item, "ts": at + timedelta(minutes=minute)})
                item = (item + step_on_day(day)) % items if rng.random() < 0.8 else int(rng.integers(items))
    return [events[place] for place in rng.permutation(len(events))]


def prepare(project, events, keys="top = 3", **options):
    project.write("logs/a.parquet", events)
    project.configure(dimensions="[]", more=f'[recommend]\nitem = "sku"\n{keys}', **options)


def lists_of(project):
    lists = defaultdict(list)
    for row in sorted(project.table("recommendations"), key=lambda row: row["rank"]):
        lists[int(row["item"])].append(int(row["recommended"]))
    return lists


@pytest.mark.parametrize("reach", [Reach(3, 1, 0.5), Reach(0, 1)])
def test_pairs_weigh_what_a_plain_loop_gives(reach):
    rng = np.random.default_rng(0)
    offsets = np.append(0, np.cumsum(rng.integers(0, 9, 80)))
    histories = Histories.of(
        offsets, rng.integers(20, size=offsets[-1]), np.sort(rng.integers(10**7, size=offsets[-1]))
    )
    expected, users = Counter(), Counter()
    for own in np.split(np.arange(offsets[-1]), offsets[1:-1]):
        latest = {histories.items[event]: event for event in own}
        users.update((a, b) for a in latest for b in latest)
        for a, b in (
            (a, b) for a in (own if reach.steps else latest.values()) for b in (own if reach.steps else latest.values())
        ):
            if histories.items[a] != histories.items[b] and abs(a - b) <= (reach.steps or 99):
                share = (1 if b > a else 0.5) / abs(a - b) if reach.steps else 1 / (len(latest) - 1)
                expected[histories.items[a], histories.items[b]] += share * 2 ** (
                    (histories.times[min(a, b)] - 10**7) / 3.6e6
                )
    found = PairCounter(histories.offsets, histories.items, histories.is_latest, np.ones(20, bool)).count(
        np.arange(20), np.array([7]), 4, reach, recency(histories.times, 10**7, 1), 2
    )
    for item in range(20):
        due = {other: expected[item, other] * (users[item, other] >= 2) for other in range(20)}
        assert found.totals[item] == pytest.approx(sum(due.values()), rel=0.01)
        assert found.weights[item] == pytest.approx([due.pop(7), *sorted(due.values())[:-5:-1]], rel=0.01)
        assert found.users[item].tolist() == [users[item, other] for other in found.others[item]]


def test_order_and_recency_decide_and_the_parts_do_not(new_project, monkeypatch):
    events = sessions(lambda day: 1 if day < 4 else 7)
    events += [{"uid": "clock", "sku": 0, "ts": datetime(2090, 1, 1)}]
    whole, split = new_project("whole"), new_project("split")
    prepare(whole, events)
    assert "steps apart" in whole("recommend").err
    assert {item: others[0] for item, others in lists_of(whole).items()} == {
        item: (item + 7) % 60 for item in range(60)
    }
    users = defaultdict(set)
    for event in events:
        users[str(event["sku"])].add(event["uid"])
    for row in whole.table("recommendations"):
        a, b = users[row["item"]], users[row["recommended"]]
        assert (row["users_both"], row["jaccard"]) == (len(a & b), len(a & b) / len(a | b))
    monkeypatch.setattr("sketchlake.recommendations.jobs.recommend._PART_EVENTS", 2500)
    prepare(split, events[::-1])
    split("recommend")
    for table in ("recommendations", "recommendation_reserves", "popular_items"):
        assert split.table(table) == whole.table(table)


def test_a_history_counts_its_last_item_most_and_an_unknown_item_gets_the_fallback(project):
    events = [{"uid": "early", "sku": 99, "ts": START - timedelta(days=9)}, {"uid": "alone", "sku": 98, "ts": START}]
    prepare(project, sessions(lambda day: 1) + events)
    project("recommend", "--from", "2026-03-01")
    assert len(lists_of(project)[98]) == 3
    lake = sketchlake.open(project.config)
    assert [row.recommended for row in lake.recommendations(30, 10)][:1] == ["11"]
    assert [row.recommended for row in lake.recommendations([11, 10])][:1] == ["12"]
    rows = project("recommendations", "99", "--json").rows
    popular = sorted(project.table("popular_items"), key=lambda row: row["rank"])
    assert [row["recommended"] for row in rows] == [row["item"] for row in popular[:3]]
    assert "covers 2026-03-01 to 2026-03-06, and `recommend` counted no event of '99'" in rows[0]["warnings"][0]
    rows = project("recommendations", "10", "99", "--json").rows
    assert (rows[0]["recommended"], len(rows[0]["warnings"])) == ("11", 1)
    client = TestClient(make_app(lake.config), "http://localhost")
    assert client.get("/api/recommendations?item=10&item=99").json() == rows


def test_baskets_without_times(project):
    rng = np.random.default_rng(0)
    baskets = [10 * rng.integers(20) + rng.choice(4, 3, replace=False) for _ in range(3000)]
    prepare(project, [{"uid": uid, "sku": int(sku)} for uid, skus in enumerate(baskets) for sku in skus], time="")
    (figures,) = project("recommend", "--evaluate", "--json").rows
    assert (figures["held_out"], figures["hit_rate"], figures["coverage"]) == ("a tenth of the users", 1, 1)
    assert "all the items of a user" in project("recommend").err
    assert sketchlake.open(project.config).recommendations(50, 51, 53)[0].recommended == "52"


@pytest.mark.parametrize("method", ["auto", "jaccard"])
def test_evaluation_equals_a_run_on_the_days_before_and_writes_nothing(project, method):
    events = sessions(lambda day: 1 if day < 3 else 7)
    prepare(project, events, f'top = 3\nmethod = "{method}"')
    (figures,) = project("recommend", "--evaluate", "--json").rows
    assert "no other events" in project("recommend", "--evaluate", "--to", "2026-03-01", status=2).err
    assert not (project.folder / "warehouse").exists()
    project("recommend", "--to", "2026-03-05")
    lists = lists_of(project)
    last = sorted((event["uid"], event["ts"], event["sku"]) for event in events if event["ts"].day == 6)
    steps = [(a[2], b[2]) for a, b in pairwise(last) if a[0] == b[0] and a[2] != b[2]]
    assert figures["next_items"] == len(steps)
    assert figures["hit_rate"] == sum(b in lists[a] for a, b in steps) / len(steps)
    assert figures["coverage"] == len({other for others in lists.values() for other in others}) / 60
    assert 0.02 < figures["popular_hit_rate"] < 0.1
    assert method == "jaccard" or figures["hit_rate"] > 0.75


def test_times_in_any_form_are_the_same_instant():
    instant = datetime(2026, 3, 1, 1, 2, 3, tzinfo=UTC)
    seconds = int(instant.timestamp())
    forms = [seconds, seconds * 10**6, seconds + 0.0, str(seconds), instant, datetime(2026, 3, 1, 10, 2, 3)]
    for form in [*forms, "2026-03-01T01:02:03Z", "2026/03/01 10:02:03", 20260301100203]:
        assert to_milliseconds(pa.array([form]), "Asia/Tokyo").tolist() == [seconds * 1000], form
    assert to_milliseconds(pa.array([date(2026, 3, 1)]), "UTC").tolist() == [(seconds - 3723) * 1000]


def test_a_basket_in_a_small_shop_is_not_drowned_by_popularity(project, monkeypatch):
    monkeypatch.setattr("sketchlake.recommendations.tuning._DAMPINGS", [0.3])
    prepare(project, sessions(lambda day: 1, items=12), "top = 11")
    project("recommend")
    lake = sketchlake.open(project.config)
    assert sum(row.score for row in lake.recommendations(3)) == pytest.approx(1, abs=0.01)
    alone, with_unknown = (lake.recommendations(items)[:2] for items in ([3], [3, "unknown"]))
    assert [row.recommended for row in with_unknown] == [row.recommended for row in alone]
    assert alone[0].recommended == "4"
