from collections import defaultdict
from datetime import datetime

import numpy as np
import pytest

import sketchlake
from oracles import shared_counts
from sketchlake.recommendations.histories import PairCounter

SECTION = '[recommend]\nitem = "sku"\ntop = 4\nmethod = "jaccard"'


def expected_rows(events, top=4):
    users = defaultdict(set)
    for event in events:
        if event["sku"] is not None:
            users[str(int(event["sku"]))].add(event["uid"])
    scored = defaultdict(list)
    for (a, b), both in shared_counts(users).items():
        for item, other in ((a, b), (b, a)) if both >= 2 else ():
            scored[item].append((-both / len(users[a] | users[b]), other, both))
    return {
        (item, rank, other, -jaccard, both)
        for item, others in scored.items()
        for rank, (jaccard, other, both) in enumerate(sorted(others)[:top], 1)
    }


def stored_rows(project):
    return {tuple(row.values())[:5] for row in project.table("recommendations")}


@pytest.fixture
def events():
    rng = np.random.default_rng(0)
    columns = rng.integers(300, size=4000), rng.zipf(1.2, 4000) % 150, rng.integers(1, 4, 4000)
    return [
        {"uid": int(user), "sku": float(item) if item else None, "ts": f"2026-03-0{day}", "paid": int(user + item) % 3}
        for user, item, day in zip(*columns, strict=True)
    ]


@pytest.mark.parametrize("part_events", [10**7, 1200])
def test_the_top_items_are_exact_with_stable_ties_and_no_bot(project, events, monkeypatch, part_events):
    monkeypatch.setattr("sketchlake.recommendations.jobs.recommend._PART_EVENTS", part_events)
    bot = [{"uid": -1, "sku": float(item), "ts": "2026-03-01", "paid": 1} for item in range(5001)]
    project.write("logs/a.parquet", events + bot)
    project.configure(dimensions="[]", more=SECTION)
    assert "Left out 1 user(s) with over 5000 items" in project("recommend").err
    expected = expected_rows(events)
    assert stored_rows(project) == expected
    found = sketchlake.open(project.config).recommendations(7)
    assert [("7", *vars(row).values())[:5] for row in found] == sorted(row for row in expected if row[0] == "7")


@pytest.mark.parametrize("method", ["auto", "jaccard"])
def test_an_item_that_most_users_have_brings_no_task_most_of_the_log(new_project, monkeypatch, method):
    """A user has two or three items, so each of 20 parts needs about a tenth of the histories."""
    rng = np.random.default_rng(0)
    baskets = [[*[0] * (user % 10 > 0), *(1 + 4 * rng.integers(100) + rng.choice(4, 2))] for user in range(2000)]
    events = [
        {"uid": user, "sku": int(item), "ts": datetime(2026, 3, 1 + user % 9, int(rng.integers(24)))}
        for user, items in enumerate(baskets)
        for item in items
    ]
    events += [{"uid": -1, "sku": 999, "ts": datetime(2026, 3, 1)}] * 400  # dominant too, and without a pair
    received = []

    def noting_histories(offsets, *more):
        received.append(len(offsets) - 1)
        return PairCounter(offsets, *more)

    monkeypatch.setenv("SKETCHLAKE_ENGINE", "embedded")
    monkeypatch.setattr("sketchlake.recommendations.jobs.own_items.PairCounter", noting_histories)
    monkeypatch.setattr("sketchlake.recommendations.jobs.items._LEAST_DOMINANT_EVENTS", 0)
    tables = []
    for parts in (1, 4, 20):  # Four tasks read all the histories, and twenty are sent their own.
        monkeypatch.setattr("sketchlake.recommendations.jobs.recommend.parts_for", lambda *_, parts=parts: parts)
        received.clear()
        project = new_project(f"in {parts}")
        project.write("logs/a.parquet", events)
        project.configure(dimensions="[]", more=f'[recommend]\nitem = "sku"\nmethod = "{method}"')
        project("recommend")
        tables.append([project.table(name) for name in ("recommendations", "recommendation_reserves")])
    assert tables[0] == tables[1] == tables[2]
    assert sum(row["item"] == "0" for row in tables[1][0]) == 10
    assert len(received) == 20
    assert max(received) < 0.2 * len(baskets)


def test_a_window_and_a_rule_choose_the_events(project, events):
    project.write("logs/a.parquet", events)
    project.configure(dimensions="[]", more=f'[events.segments]\nbuy = "paid > 0"\n{SECTION}\nrule = "buy"')
    project("recommend", "--date", "2026-03-02")
    expected = expected_rows([event for event in events if event["paid"] and event["ts"] <= "2026-03-02"])
    assert stored_rows(project) == expected
    assert {(row["from_day"].day, row["to_day"].day) for row in project.table("recommendations")} == {(1, 2)}
    assert "nothing was replaced" in project("recommend", "--from", "2026-04-01", status=2).err
    assert stored_rows(project) == expected
