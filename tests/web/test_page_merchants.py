"""The Merchants view in a browser, with several reviewers and a server that fails."""

import csv
import re

import httpx
import opencc
import pyarrow as pa
import pyarrow.parquet as pq
from browsing import HOSTILE, column, region, settled, site, workbook_rows
from playwright.sync_api import expect

from sketchlake.merchants.decisions import in_force

__all__ = ["site"]


def shown_pair(page):
    expect(page.locator(".records")).to_be_visible()
    settled(page)
    return frozenset(page.locator(".records thead a").all_inner_texts())


def standing(site):
    """For each pair with a decision in force: what it is, and whose."""
    decisions = in_force(site.lake.config.warehouse).by_pair.values()
    return {frozenset(each.records.split()): (each.action, each.who) for each in decisions}


def press(page, key, said):
    page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text(said)
    settled(page)


def sign(page, name):
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Your name").blur()


def test_two_reviewers_get_different_pairs_and_undo_only_their_own(site):
    with site.visit("/#merchants") as one, site.visit("/#merchants") as other:
        sign(one, "one")
        sign(other, "other")
        first = shown_pair(one)
        second = shown_pair(other)
        assert not first & second
        expect(one.locator(".total")).to_have_text(f"{len(site.command('review', '--limit', 10_000))} to review")
        one.reload()
        assert shown_pair(one) == first
        press(one, "u", "Unbound")
        press(other, "b", "Bound")
        one.reload()
        assert shown_pair(one) not in (first, second)
        press(one, "z", "Withdrawn: unbind")
        assert shown_pair(one) == first
        assert first not in standing(site)
        assert standing(site)[second] == ("bind", "other")

        # A colleague withdraws the decision and makes another. Undo must leave that one alone.
        site.lake.undo(*second, who="third")
        site.lake.unbind(*second, who="third")
        press(other, "z", "Nothing was changed")
        assert standing(site)[second] == ("unbind", "third")
        other.get_by_role("link", name="Decisions").click()
        other.locator("tr", has_text="third").get_by_role("button", name="Withdraw").click()
        expect(other.get_by_role("status")).to_contain_text("Withdrawn: unbind")
        assert second not in standing(site)


def test_the_queue_is_that_of_the_command_after_an_older_decision_is_withdrawn(site):
    area = site.command("coverage", "--areas")[1]["area"][:2]
    doubts = site.lake.review(10_000, area)
    pair = doubts[0].records().values()
    site.lake.unbind(*pair)
    with site.visit(f"/#merchants?area={area}") as page:
        expect(page.locator(".total")).to_have_text(f"{len(doubts) - 1} to review")
        site.lake.undo(*pair)
        page.reload()
        expect(page.locator(".total")).to_have_text(f"{len(doubts)} to review")


def test_only_a_pair_that_is_shown_can_be_decided(site):
    with site.visit("/#merchants") as page:
        first = shown_pair(page)
        before = standing(site)
        for composing in ({"isComposing": True}, {"keyCode": 229}):
            page.dispatch_event("body", "keydown", {"key": "b", "bubbles": True, **composing})
        page.get_by_label("Your name").press("b")
        page.route("**/api/page/pair?*", lambda route: route.fulfill(status=500))
        page.get_by_role("button", name="Skip").click()
        expect(page.get_by_role("alert")).to_contain_text("The server failed")
        expect(page.locator(".records")).to_have_count(0)
        expect(page.get_by_text("No pair needs review")).to_have_count(0)
        page.keyboard.press("b")
        page.unroute_all()
        page.get_by_role("button", name="Try again").click()
        second = shown_pair(page)
        assert second != first
        assert standing(site) == before
        page.get_by_role("button", name="Bind: same shop").click()
        expect(page.get_by_role("status")).to_contain_text("Bound")
        settled(page)
        page.keyboard.press("Space")
        settled(page)
        assert standing(site).keys() - before.keys() == {second}
        page.keyboard.press("k")
        expect(page.locator(".records thead")).to_contain_text(min(first))


def test_a_merchant_is_found_by_any_record_however_it_is_typed(site):
    merchant_of = {
        (row["source"], row["id"]): row["merchant_id"] for row in site.lake.table("merchant_links").to_pylist()
    }
    records = [row for row in site.lake.table("merchant_records").to_pylist() if row["source"] == "delivery"][:40]
    traditional = opencc.OpenCC("s2t")
    with httpx.Client(base_url=f"{site.url}/api/page", trust_env=False, timeout=120) as client:

        def found(words):
            rows = client.get("merchants", params={"words": words, "size": 5000}).json()["rows"]
            return [row["merchant_id"] for row in rows]

        for record in records:
            merchant = merchant_of["delivery", record["id"]]
            name = record["name"]
            other_brackets = name.translate(str.maketrans("()（）", "（）()"))
            phones = [phone.removeprefix("+86") for phone in record["phones"]]
            for words in (name, traditional.convert(name), other_brackets, record["id"], merchant, *phones):
                assert found(words).count(merchant) == 1, words
        assert found("delivery:1") == [merchant_of["delivery", "1"]]
        assert found("no such shop") == []
        assert client.get("merchants").json()["total"] == len(set(merchant_of.values()))


def test_a_bind_first_shows_whom_it_displaces_and_a_merchant_can_be_split(site):
    records = {}
    for row in site.lake.table("merchant_links").to_pylist():
        records.setdefault(row["merchant_id"], []).append(f"{row['source']}:{row['id']}")
    decided = {record for pair in standing(site) for record in pair}
    free = {merchant: own for merchant, own in records.items() if decided.isdisjoint(own)}
    merged = [merchant for merchant, own in free.items() if len(own) == 2]
    partner, shop = free[merged[0]]
    (newcomer,) = next(own for own in free.values() if len(own) == 1 and own[0].startswith("delivery:"))
    with site.visit("/#merchants?tab=join") as page:
        for side, record in (("Record A", shop), ("Record B", newcomer)):
            region(page, side).get_by_role("searchbox").fill(record)
            region(page, side).locator("tr", has_text=record).get_by_role("link").click()
        expect(page.locator(".warning")).to_contain_text(f"a bind takes {partner} out")
        page.get_by_role("button", name="Bind: same shop").click()
        expect(page.get_by_role("status")).to_contain_text("Bound")
        page.goto(f"/#merchants?tab=merchant&id={merged[1]}")
        page.get_by_label(free[merged[1]][0]).check()
        page.get_by_role("button", name="Split off").click()
        expect(region(page, "Decisions")).to_contain_text(f"split of {merged[1]}")
        site.lake.run("merchants")
        assert site.lake.explain(shop, newcomer).match
        assert not site.lake.explain(shop, partner).match
        assert not site.lake.explain(*free[merged[1]]).match
        page.reload()
        expect(column(region(page, "Records"), 1)).to_have_count(1)


def test_a_new_shop_is_checked_and_a_chain_is_listed(site):
    with site.visit("/#merchants?tab=check") as page:
        page.get_by_label("Name", exact=True).fill("品尚烤肉")
        page.get_by_label("Latitude and longitude").fill("40.0531,116.3062")
        candidates = site.command("lookup", "--name", "品尚烤肉", "--at", "40.0531,116.3062")
        expect(column(page, 4)).to_have_text([f"{row['score']:.2f}" for row in candidates])
        column(page, 1).first.get_by_role("link").click()
        expect(region(page, "Records")).to_contain_text("guide:1")
        page.go_back()
        expect(page.get_by_label("Name", exact=True)).to_have_value("品尚烤肉")
        page.get_by_role("link", name="Chains").click()
        largest = site.command("chains")[0]
        page.get_by_role("link", name=largest["brand"], exact=True).first.click()
        expect(region(page, f"Branches of {largest['brand']}").locator(".total")).to_contain_text(
            str(largest["branches"])
        )
        column(page, 1).first.get_by_role("link").click()
        expect(region(page, f"The chain {largest['brand']}")).to_be_visible()


def test_leads_are_paged_filtered_and_downloaded_as_text(site):
    path = site.config.parent / "merchants/delivery.parquet"
    rows = pq.read_table(path)
    new = [{"id": "x", "name": HOSTILE, "address": HOSTILE, "lat": 1.0, "lon": 1.0}, {"id": "007", "name": "=1+1"}]
    pq.write_table(pa.concat_tables([rows, pa.Table.from_pylist(new, rows.schema)]), path)
    site.lake.run("merchants")
    leads = site.lake.leads("guide").to_pylist()
    with site.visit("/#merchants?tab=leads") as page:
        page.get_by_label("Next page").click()
        expect(page.locator(".total")).to_have_text(f"21\N{EN DASH}40 of {len(leads):,}")
        assert [row["name"] for row in workbook_rows(page, page)] == [row["name"] for row in leads]
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        with download.value.path().open(encoding="utf-8-sig", newline="") as stream:
            assert "'=1+1" in [row["name"] for row in csv.DictReader(stream)]
        page.get_by_label("Filter by district").select_option(index=1)
        district = page.locator(".picked").inner_text().split()[1]
        there = sum(row["district"] == district for row in leads)
        expect(page.locator(".total")).to_have_text(re.compile(rf"^{there} in all|of {there}$"))
        page.locator(".picked").click()
        page.get_by_label("Name or address").fill("hacked")
        page.get_by_role("link", name=HOSTILE).click()
        page.locator(".place").click()
        expect(page.locator(".leaflet-popup")).to_contain_text(HOSTILE)
        page.get_by_role("link", name="Comparison").click()
        differing = sum(row["differs"] is True for row in site.lake.table("merchant_comparison").to_pylist())
        expect(region(page, "Where the platforms differ").locator(".total")).to_contain_text(f"of {differing:,}")
