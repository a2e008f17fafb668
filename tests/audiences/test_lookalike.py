"""`lookalike` finds members whose own events were hidden."""

import csv
from datetime import date

import numpy as np
import pytest

import sketchlake

USERS = 1500
FANS = 300  # the first users, who mostly read pages 0 to 9


@pytest.fixture
def site(project):
    """Every second fan has read the page `seed`. The busiest users are no fans."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(USERS):
        pages = rng.integers(10 if user < FANS else 100, size=30 if user > 1300 else 4).tolist()
        for page in pages + ["seed"] * (user < FANS and user % 2 == 0):
            region = "north" if user < FANS and user % 2 == 0 else f"r{user % 3}"
            rows.append({"uid": f"u{user}", "ts": date(2026, 3, 1), "page": str(page), "region": region})
    project.write("logs/a.parquet", rows)
    project.configure(dimensions='["page"]')
    return project


def found(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("seed", ["page:seed", "region:north"])
def test_it_finds_the_other_fans_and_says_why(site, seed):
    if "region" in seed:
        site.configure(dimensions='["page", "region"]')
    out = site.folder / "alike.csv"
    (counts,) = site("lookalike", seed, "--users", 150, "--out", out, "--json").rows
    numbers = [int(row["user"][1:]) for row in found(out)]
    scores = [float(row["score"]) for row in found(out)]
    assert (counts["members"], counts["users"], len(set(numbers))) == (150, 150, 150)
    assert scores == sorted(scores, reverse=True)
    assert not any(number < FANS and number % 2 == 0 for number in numbers)
    if "page" in seed:
        assert sum(number < FANS for number in numbers) > 135
        assert {driver["segment"] for driver in counts["drivers"]} == {f"page:{page}" for page in range(10)}
    assert not any(driver["segment"].startswith(("region", seed)) for driver in counts["drivers"])
    assert counts["lift"] > 4


def test_users_with_the_same_segments_tie_whatever_the_order_of_the_log(project):
    rng = np.random.default_rng(0)
    pages = {f"u{user}": rng.integers(4 if user < FANS else 8, size=6).tolist() for user in range(USERS)}
    rows = [{"uid": user, "ts": date(2026, 3, 1), "site": str(page)} for user, own in pages.items() for page in own]
    rows += [{"uid": f"u{user}", "ts": date(2026, 3, 1), "site": "seed"} for user in range(0, FANS, 2)]
    out = project.folder / "alike.csv"
    results = []
    for ordered in (rows, rows[::-1]):
        project.write("logs/a.parquet", ordered)
        project("lookalike", "site:seed", "--users", 500, "--out", out)
        results.append(found(out))
    assert results[0] == results[1]
    scores = {(frozenset(pages[row["user"]]), row["score"]) for row in results[0]}
    assert len(scores) == len(dict(scores))


def test_it_keeps_erased_users_out_and_replaces_only_its_own_output(site):
    out = site.folder / "alike.csv"
    lake = sketchlake.open(site.config)
    lake.run("lookalike", expression="page:seed", users=5, out=out)
    best = found(out)[0]["user"]
    site("erase", "--ids", site.write("erase.txt", best))
    assert lake.run("lookalike", expression="page:seed", users=9999, out=out)["users"] == USERS - 151
    assert best not in {row["user"] for row in found(out)}
    mine = site.write("mine.csv", "user,score\nu1,0.5\n")
    assert "not an earlier" in site("lookalike", "page:seed", "--users", 1, "--out", mine, status=2).err
    assert "10 on each side" in site("lookalike", "all", "--users", 1, "--out", out, status=2).err
