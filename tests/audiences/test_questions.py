"""Break-downs, periods, cohorts, reach, overlaps and lists, against the log."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest
from fastapi.testclient import TestClient

import sketchlake
from asking import CONDITIONS, day, sketched
from servers import environment
from sketchlake import UserError
from sketchlake.audiences.questions import profiles
from sketchlake.sketches.estimate import FULL_THETA, Sample
from sketchlake.web.server import make_app

ALL_DAYS = range(9)
WEEKS = {day(-1): range(6), day(6): range(6, 9)}


@pytest.fixture
def site(project):
    return sketched(project, users=400, events=1500)


def test_by_one_dimension_or_two_and_per_period(site):
    lake, oracle = site
    readers = oracle.users(CONDITIONS['url LIKE "/sport/*"'], ALL_DAYS, times=2)
    rows = lake.count('url LIKE "/sport/*" 2+ TIMES', by=["site", "tags"])
    cells = {
        (f"s{site}", f"t{tag}"): len(
            readers & oracle.users(f"site = 's{site}'", ALL_DAYS) & oracle.users(f"'t{tag}' IN tags", ALL_DAYS)
        )
        for site in range(8)
        for tag in range(3)
    }
    assert {(row["site"], row["tags"]): row["users"] for row in rows} == cells
    assert all(row.exact and row.share == row.users / len(readers) for row in rows)
    assert [row.users for row in rows] == sorted(cells.values(), reverse=True)
    assert {(row.period, row.device): row.users for row in lake.count("all", by="device", per="week")} == {
        (week, name): len(oracle.users(f"device = '{name}'", days))
        for week, days in WEEKS.items()
        for name in ("phone", "desk")
    }
    assert [(row.segment, row.users) for row in lake.count("all", by="segment")] == [
        ("big", lake.count("segment:big").users)
    ]
    with pytest.raises(UserError, match="Did you mean 'device'"):
        lake.count("all", by="devise")


@pytest.mark.parametrize("options", [["--by", "tags", "--by", "segment"], ["--by", "device", "--per", "week"]])
def test_the_log_gives_the_same_break_down(site, project, options):
    asked = ["count", "site:s2 DURING -3..0 OR segment:list", "NOT site:s1", "--from", day(2), *options, "--json"]
    exact, stored = ([row | {"warnings": []} for row in project(*asked, *more).rows] for more in (["--exact"], []))
    assert exact == stored != []


def test_a_relative_during_counts_from_each_periods_last_day(site, project):
    _, oracle = site
    new = "all AND NOT all DURING ..-1"
    expected = [len(oracle.users("true", [each]) - oracle.users("true", range(each))) for each in range(3, 9)]
    for exact in ([], ["--exact"]):
        rows = project("count", new, "--per", "day", "--from", day(3), "--json", *exact).rows
        assert [(row["period"], row["users"]) for row in rows] == list(
            zip(map(str, map(day, range(3, 9))), expected, strict=True)
        )
    months = project("count", "all", "--per", "month", "--json").rows
    assert [row["period"] for row in months] == ["2026-02-01", "2026-03-01"]


def test_a_during_directly_under_on_or_then_chooses_the_days_and_a_sequence_is_its_steps(site):
    lake, oracle = site
    assert (
        lake.count("site:s1 DURING -3..0 ON 2+ DAYS").users == lake.count("site:s1 ON 2+ DAYS", from_day=day(5)).users
    )
    both = oracle.users("site = 's2'", range(3)) & oracle.users("site = 's3'", range(6, 9))
    assert lake.count(f"site:s2 DURING ..{day(2)} THEN site:s3 DURING LAST 3 DAYS").users == len(both) > 0
    lake.save("rest", "site:s2 THEN site:s3 WITHIN 2 DAYS")
    chain = lake.count("site:s1 THEN site:s2 WITHIN 1 DAY THEN site:s3 WITHIN 2 DAYS").users
    assert lake.count("site:s1 THEN segment:rest WITHIN 1 DAY").users == chain > 0
    assert "never holds" in lake.count("site:s1 ON 2+ DAYS THEN all").warnings[0]
    assert "2026-02-22 to 2026-02-23" in lake.count("all DURING LAST 11 DAYS").warnings[0]
    assert "2030-01-01" in lake.count("all DURING 2030-01-01..").warnings[0]
    with pytest.raises(UserError, match="nest those forms less"):
        lake.count("(" * 8 + "all" + " DURING .. ON 1+ DAYS AND all)" * 8)


def test_retention(site):
    lake, oracle = site
    seen, expected = set(), []
    for first in ALL_DAYS:
        cohort = oracle.users("site = 's2'", [first]) - seen
        seen |= cohort
        for later in range(first, 9):
            back = len(cohort & oracle.users("device = 'phone'", [later]))
            expected.append((day(first), later - first, back, back / len(cohort)))
    rows = lake.retention("site:s2", returning="device:phone", per="day")
    assert [(row.cohort, row.after, row.users, row.share) for row in rows] == expected
    assert [(row.cohort, row.after) for row in lake.retention("all")] == [(day(-1), 0), (day(-1), 1), (day(6), 0)]


def test_reach_in_the_order_given_or_the_best_first(site):
    lake, oracle = site
    on_desks = oracle.users("device = 'desk'", ALL_DAYS)
    sites = {f"site:s{number}": oracle.users(f"site = 's{number}'", ALL_DAYS) & on_desks for number in (5, 3, 1, 2)}
    for best, steps in ((None, 4), (3, 3)):
        rows, reached = lake.reach(*sites, within="device:desk", best=best), set()
        assert len(rows) == steps
        for row, given in zip(rows, sites, strict=False):
            assert row.added == (
                max(len(own - reached) for own in sites.values()) if best else len(sites[given] - reached)
            )
            reached |= sites[row.expression]
            assert row.users == len(reached)


def test_overlaps_and_profile_of_any_expression_over_any_days(site):
    lake, oracle = site
    days = range(2, 6)
    audience = oracle.users("site = 's2'", days) - oracle.users("site = 's1'", days)
    other = oracle.users("device = 'desk'", days)
    found = {row.segment: row for row in lake.overlaps("site:s2 AND NOT site:s1", from_day=day(2), to_day=day(5))}
    assert "site:s1" not in found
    assert (found["device:desk"].users, found["device:desk"].users_both) == (len(other), len(audience & other))
    assert found["device:desk"].jaccard == len(audience & other) / len(audience | other)
    regulars = oracle.users("true", ALL_DAYS, times=6)
    trait = next(row for row in lake.profile("all 6+ TIMES", limit=200) if row.segment == "site:s3")
    assert trait.users == len(regulars & oracle.users("site = 's3'", ALL_DAYS))


def test_cells_of_a_sampled_site_have_intervals_that_hold(project):
    sizes = "[sketch]\nday_sample = 4096\nsegment_sample = 256"
    lake, oracle = sketched(project, 4, users=30_000, events=40_000, days=3, more=sizes)
    phones = oracle.users("device = 'phone'", range(3))
    pairs = [
        (row, phones & oracle.users(f"url = '{row.url}'", range(3))) for row in lake.count("device:phone", by="url")
    ]
    first = oracle.users("true", [0])
    pairs += [(row, first & oracle.users("true", [row.after])) for row in lake.retention("all", per="day")[:3]]
    pairs += [(lake.reach("device:phone", "segment:list")[1], phones | oracle.listed)]
    assert len(pairs) == 64
    assert not any(row.exact for row, _ in pairs)
    assert np.mean([row.low <= len(users) <= row.high for row, users in pairs]) >= 0.93


def test_a_list_is_saved_from_a_file_replaced_and_forgotten(site, project):
    lake, oracle = site
    project("save", "crm", "--ids", project.write("crm.csv", "name,user\nA,u1-0\nB, u1-1\nC,u1-1\nD,stranger\n"))
    assert [lake.count(text).users for text in ("segment:crm", "segment:crm AND all")] == [3, 2]
    project("export", "segment:crm AND NOT all", "--out", project.folder / "unreached.csv")
    assert (project.folder / "unreached.csv").read_text().split() == ['"user"', '"stranger"']
    assert "is about a user" in project("count", "segment:crm 2+ TIMES", status=2).err
    lake.save("first", "site:s1")
    lake.save("often", "segment:first 2+ TIMES")
    assert "would break" in project("save", "first", "--ids", project.folder / "crm.csv", status=2).err
    lake.save("crm", "site:s1")
    lake.save("list", None)
    assert lake.count("segment:crm").users == len(oracle.users("site = 's1'", ALL_DAYS))
    assert project.table("saved_ids") == []


def test_the_routes_and_csv_give_the_methods_rows(site, project):
    lake, _ = site
    client = TestClient(make_app(lake.config), base_url="http://localhost")
    for command, route in [
        (["count", "all", "--by", "site", "--per", "week"], "count?expression=all&by=site&per=week"),
        (["retention", "site:s1"], "retention?expression=site:s1"),
        (["reach", "site:s2", "site:s1", "--best", 1], "reach?expression=site:s2&expression=site:s1&best=1"),
        (["overlaps", "NOT site:s1"], "overlaps?segment=NOT site:s1"),
    ]:
        rows = project(*command, "--json").rows
        assert client.get(f"/api/{route}").json() == rows
        lines = csv.DictReader(io.StringIO(project(*command, "--csv").out))
        assert [int(line["users"]) for line in lines] == [row["users"] for row in rows]
    assert client.post("/api/saved", json={"name": "two", "ids": ["u1-0", 7]}).json()[-1]["ids"] == 2
    mistake = client.get("/api/count", params={"expression": "all AND sight:s1"}).json()
    assert (mistake["position"], mistake["length"], "'site'" in mistake["problem"]) == (8, 8, True)


def test_a_terminal_gets_bars_and_shades(site, project, monkeypatch):
    monkeypatch.setattr("sketchlake.cli.charts._can_draw", lambda: True)
    assert project("count", "all", "--by", "device").out.splitlines()[2].endswith("█" * 20)
    assert "100%█" in project("retention", "all").out.splitlines()[2]


def test_no_question_loads_a_compiler_or_pandas(site, project):
    script = (
        f"import sys, sketchlake; lake = sketchlake.open({str(project.config)!r});"
        "lake.count('EVENT(url LIKE \"/s*\" AND tags:t1) THEN segment:list AND site LIKE s?', by='site');"
        "lake.retention('all'); lake.reach('all'); print({'numba', 'pandas', 'sqlglot'} & set(sys.modules))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], env=environment(), capture_output=True, text=True, check=True
    )
    assert printed.stdout == "set()\n"


def test_a_large_table_is_listed_and_profiled_as_a_small_one_is(site, project, monkeypatch):
    lake, oracle = site
    expected = lake.segments(), lake.segments(limit=5), lake.profile("site:s3"), lake.overlaps("site:s3")
    for name in ("_HELD_ROWS", "_MANY_SEGMENTS", "_PIECE_BYTES"):
        monkeypatch.setattr(f"sketchlake.audiences.questions.segment_rows.{name}", 1)
    for name in ("profiles._MANY_SKETCHES", "memberships._HELD_MEMBERSHIPS", "listing._LARGE_UNION"):
        monkeypatch.setattr(f"sketchlake.audiences.questions.{name}", 1)
    lake = sketchlake.open(project.config)
    assert (lake.segments(), lake.segments(limit=5), lake.profile("site:s3"), lake.overlaps("site:s3")) == expected
    users = {row.segment: row.users for row in expected[0]}
    assert users["site:s3"] == len(oracle.users("site = 's3'", ALL_DAYS))


@pytest.mark.parametrize("users", [50, 150, 5000])
def test_a_panel_has_the_users_with_the_least_hashes(users, monkeypatch):
    monkeypatch.setattr(profiles, "_PANEL_USERS", 100)
    rng = np.random.default_rng(users)
    hashes = rng.integers(1, FULL_THETA, users)
    days = [Sample(np.unique(rng.choice(hashes, users // 2)), FULL_THETA) for _ in range(30)]
    everyone = np.unique(np.concatenate([day.hashes for day in days])).tolist()
    panel = profiles._first_users(days)
    assert (panel.hashes.tolist(), panel.theta) == (everyone[:100], [*everyone[100:], FULL_THETA][0])
