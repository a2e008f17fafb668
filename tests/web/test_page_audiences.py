"""The Audiences view in a browser, against the command line."""

import re
import shlex
from datetime import date, timedelta

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from browsing import column, region, serving, settled, site, workbook_rows
from playwright.sync_api import expect

__all__ = ["site"]


def text_field(page):
    return page.get_by_role("combobox", name="Expression")


def shows(page, site, expression, *options):
    expect(text_field(page)).to_have_value(expression)
    (count,) = site.command("count", expression, *options)
    expect(page.locator("output")).to_have_text(f"{count['users']:,}")
    settled(page)
    return count


def test_an_audience_clicked_in_the_order_that_one_says_it(site):
    with site.visit("/") as page:
        for name in ("AND site:news.example", "AND region:tokyo", "OR region:osaka", "NOT device:tablet"):
            page.get_by_label("Search segments").fill(name.partition(":")[2])
            page.get_by_label(name, exact=True).click()
            expect(text_field(page)).to_have_value(re.compile(name.partition(" ")[2]))
        expression = "site:news.example AND (region:tokyo OR region:osaka) AND NOT device:tablet"
        count = shows(page, site, expression)
        page.go_back()
        shows(page, site, "site:news.example AND (region:tokyo OR region:osaka)")
        page.go_forward()
        page.get_by_role("link", name="Runs").click()
        page.get_by_role("link", name="Audiences").click()
        page.reload()
        shows(page, site, expression)
        page.get_by_text("Export the members").click()
        arguments = shlex.split(page.locator(".command code").inner_text())
        assert arguments[:2] == ["sketchlake", "export"]
        assert site.command(*arguments[1:-3], site.config.parent / "members.csv")[0]["users"] == count["users"]


def test_every_form_is_built_by_pointing(site):
    def choose(page, term):
        page.get_by_role("combobox", name="Segment", exact=True).fill(term[:-2])
        page.get_by_role("option", name=term).click()

    def change(page, name, label):
        page.get_by_label(f"Change {name}", exact=True).select_option(label=label)

    with site.visit("/#audiences?q=site:news.example") as page:
        change(page, "site:news.example", "And another…")
        choose(page, "device:mobile")
        shows(page, site, "site:news.example AND device:mobile")
        change(page, "the group", "Several times")
        event = "EVENT(site:news.example AND device:mobile) 2+ TIMES"
        shows(page, site, event)
        change(page, "this event", "Then, on a later day…")
        choose(page, "site:shop.example")
        page.get_by_label("Within days").fill("3")
        page.keyboard.press("Enter")
        shows(page, site, f"{event} THEN site:shop.example WITHIN 3 DAYS")
        change(page, "site:shop.example", "Values that fit a pattern")
        page.get_by_label("Pattern of site").fill("s*")
        page.keyboard.press("Enter")
        shows(page, site, f'{event} THEN site LIKE "s*" WITHIN 3 DAYS')
        page.get_by_label("Remove site LIKE").click()
        shows(page, site, event)
        page.get_by_label("Remove the EVENT").click()
        shows(page, site, "site:news.example AND device:mobile")
        change(page, "device:mobile", "On several days")
        shows(page, site, "site:news.example AND device:mobile ON 2+ DAYS")
        change(page, "site:news.example", "During other days")
        page.get_by_label("Last days").fill("2")
        page.keyboard.press("Enter")
        shows(page, site, "site:news.example DURING LAST 2 DAYS AND device:mobile ON 2+ DAYS")
        page.get_by_label("Kind of the group").select_option("or")
        shows(page, site, "site:news.example DURING LAST 2 DAYS OR device:mobile ON 2+ DAYS")


@pytest.mark.parametrize(
    "text",
    [
        'NOT (a:"x y" OR b:2) AND (c:3 AND all)',
        "a:1 DURING -13..-7 THEN b:2 DURING 2026-03-02.. WITHIN 2 DAYS THEN c:3 DURING ..0",
        'EVENT(a:1 AND NOT url LIKE "/x/*") 3+ TIMES ON 2+ DAYS OR a:1 2+ TIMES',
    ],
)
def test_the_builders_tree_prints_as_the_text_that_it_came_from(site, text):
    with httpx.Client(base_url=f"{site.url}/api/page", trust_env=False, timeout=60) as client:
        tree = client.get("audience", params={"expression": text}).json()["tree"]
        assert client.post("expression", json=tree).json() == {"text": text}


def test_the_tables_are_of_this_audience_on_these_days(site):
    expression = "region:tokyo AND NOT device:mobile"
    days = "--from", "2026-03-04", "--to", "2026-03-07"

    def numbers(name, *arguments):
        return [f"{row[name]:,}" for row in site.command(*arguments, *days)]

    with site.visit(f"/#audiences?q={expression}&from=2026-03-04&to=2026-03-07&by=site") as page:
        expect(page.locator(".trend .value")).to_have_text(numbers("users", "count", expression, "--per", "day"))
        by_site = site.command("count", expression, "--by", "site", *days)
        expect(column(region(page, "Break-down"), 2)).to_have_text([f"{row['users']:,}" for row in by_site[:10]])
        expect(region(page, "Break-down")).to_contain_text(f"of {len(by_site)}")
        downloaded = workbook_rows(page, region(page, "Break-down"))
        assert [(row["site"], row["users"]) for row in downloaded] == [(row["site"], row["users"]) for row in by_site]
        page.get_by_role("link", name="Cohorts").click()
        cells = site.command("retention", expression, "--per", "day", *days)
        expect(page.locator(".shaded")).to_have_text([f"{cell['share']:.1%}" for cell in cells])
        page.get_by_role("link", name="Reach").click()
        steps = ["site:news.example", "site:weather.example"]
        for step in steps:
            page.get_by_role("combobox", name="Add a step").fill(step)
            page.keyboard.press("Enter")
        expect(column(region(page, "Reach"), 2)).to_have_text(numbers("added", "reach", *steps, "--within", expression))
        page.get_by_role("link", name="Overlaps").click()
        expect(column(region(page, "Overlaps"), 2)).to_have_text(numbers("users_both", "overlaps", expression)[:10])
        page.get_by_role("link", name="Profile").click()
        expect(column(region(page, "Profile"), 2)).to_have_text(numbers("users", "profile", expression)[:10])


def test_a_saved_segment_keeps_its_dates_and_is_never_replaced_unasked(site):
    def saved():
        return {each.name: each.expression for each in site.lake.saved()}

    with site.visit("/#audiences?q=region:tokyo OR region:osaka&from=2026-03-04&to=2026-03-05") as page:
        count = shows(page, site, "region:tokyo OR region:osaka", "--from", "2026-03-04", "--to", "2026-03-05")
        page.get_by_label("Name").fill("東京 読者")
        page.keyboard.press("Enter")
        expect(page.locator(".done")).to_contain_text("Saved")
        assert site.command("count", 'segment:"東京 読者"')[0]["users"] == count["users"]
        before = saved()
        page.get_by_label("Edit 東京 読者").click()
        expect(text_field(page)).to_have_value(before["東京 読者"])
        text_field(page).fill("region:aichi")
        shows(page, site, "region:aichi", "--from", "2026-03-04", "--to", "2026-03-05")
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.get_by_role("alertdialog")).to_contain_text("Replace it with region:aichi?")
        assert saved() == before
        page.get_by_role("button", name="Replace").click()
        expect(page.locator(".done")).to_contain_text("region:aichi")
        assert saved()["東京 読者"] == "region:aichi"
        page.get_by_label("Delete 東京 読者").click()
        page.get_by_role("button", name="Delete", exact=True).click()
        expect(page.locator(".done")).to_contain_text("Deleted")
        assert "東京 読者" not in saved()


def test_slips_are_explained_and_names_are_completed(site):
    with site.visit("/") as page:
        for typed, meant in {
            "[region:tokyo OR region:osaka]": "(region:tokyo OR region:osaka)",
            "all AND （region:tokyo OR region:aichi）": "all AND (region:tokyo OR region:aichi)",
            "region:tokyo NOT device:mobile": "region:tokyo AND NOT device:mobile",
        }.items():
            text_field(page).fill(typed)
            page.keyboard.press("Escape")
            expect(page.get_by_role("alert")).to_contain_text(meant)
            expect(page.locator("output")).to_have_count(0)
            page.get_by_role("link", name=meant).click()
            shows(page, site, meant)
            expect(page.get_by_role("alert")).to_have_count(0)
        text_field(page).fill("all AND site:news")
        expect(page.locator(".warning")).to_contain_text("site:news has no events")
        page.get_by_role("option", name="site:news.example").click()
        shows(page, site, "all AND site:news.example")
        page.get_by_label("To", exact=True).fill("2026-03-03")
        page.get_by_label("From", exact=True).fill("2026-03-05")
        expect(page.get_by_role("alert")).to_have_text("From is after To. Change one of them.")
        expect(page.locator("output")).to_have_count(0)


def test_a_count_holds_when_another_day_is_sketched(site):
    with site.visit("/") as page:
        settled(page)
        before = page.locator("output").inner_text()
        events = pq.read_table(site.config.parent / "logs/events.parquet").slice(399_000)
        later = {"ts": pc.add(events["ts"], timedelta(days=1)), "uid": pc.utf8_upper(events["uid"])}
        later["ts"] = later["ts"].cast(events["ts"].type)
        pq.write_table(pa.table(events.to_pydict() | later), site.config.parent / "logs/later.parquet")
        site.lake.run("sketch", date=date(2026, 3, 9))
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.get_by_role("link", name="Count up to 2026-03-09")).to_be_visible()
        page.reload()
        expect(page.locator("output")).to_have_text(before)
        page.get_by_role("link", name="Count up to 2026-03-09").click()
        after = f"{site.command('count', 'all')[0]['users']:,}"
        expect(page.locator("output")).to_have_text(after)
        assert after != before


def test_an_estimate_shows_its_interval_and_a_long_list_its_total(site, project):
    users = np.arange(120_000)
    times = np.datetime64("2026-03-02", "s") + users % 2 * 86_400
    project.write("logs/a.parquet", {"uid": users, "ts": times, "site": users % 3, "page": users % 1234})
    project.configure(dimensions='["site", "page"]', more="[sketch]\nday_sample = 4096")
    project("sketch")
    (count,) = project("count", "site:0 AND NOT page:3", "--json").rows
    assert not count["exact"]
    with serving(project.config) as url, site.visit("/#audiences?q=site:0 AND NOT page:3&dimension=page", url) as page:
        expect(page.locator("output")).to_have_text(f"{count['users']:,}")
        expect(page.locator(".figure")).to_contain_text(f"estimate, 95%: {count['low']:,} to {count['high']:,}")
        expect(page.locator(".trend .interval")).to_have_count(2)
        region(page, "Segments").get_by_label("Last page").click()
        expect(region(page, "Segments")).to_contain_text("1,231\N{EN DASH}1,234 of 1,234")
        listed = {row["segment"]: row["users"] for row in project("segments", "page:*", "--limit", 2000, "--json").rows}
        assert {row["segment"]: row["users"] for row in workbook_rows(page, region(page, "Segments"))} == listed
