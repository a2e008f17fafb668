"""Articles, Nearby and Runs in a browser, and every view when it is empty, narrow or behind a token."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from browsing import HOSTILE, PHONE, column, region, serving, settled, site, workbook_rows
from playwright.sync_api import expect

from sketchlake.config_file import load_config
from sketchlake.errors import UserError

__all__ = ["site"]

OSLO = "59.9139,10.7522"
GPX = """<?xml version="1.0"?><gpx version="1.1" creator="test" xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>
<trkpt lat="59.91" lon="10.74"/><trkpt lat="59.92" lon="10.76"/></trkseg></trk></gpx>"""


def test_duplicates_stand_side_by_side_from_the_stored_texts(site):
    path = site.config.parent / "articles.parquet"
    rows = pq.read_table(path)
    body = " ".join(f"word{number}" for number in range(400))
    new = [
        {"id": "long", "title": f"Harbour {HOSTILE}", "body": f"{body} closes on Monday"},
        {"id": "long-copy", "title": f"Harbour {HOSTILE}", "body": f"{body} closes on Friday"},
        {"id": "twice", "title": "One version", "body": "of an id that is repeated"},
        {"id": "twice", "title": "Another version", "body": "with other words in it"},
    ]
    pq.write_table(pa.concat_tables([rows, pa.Table.from_pylist(new, rows.schema)]), path)
    site.lake.run("articles")
    path.unlink()
    (pair,) = [row for row in site.lake.table("article_pairs").to_pylist() if row["id_a"] == "long"]
    (rejected,) = [json.loads(row["row"]) for row in site.lake.table("rejects").to_pylist() if "twice" in row["row"]]
    with site.visit("/#articles") as page:
        page.get_by_label("Title or id").fill("harbour")
        expect(column(page, 2)).to_have_text(["long", "long-copy"])
        column(page, 1).first.get_by_role("link").click()
        expect(region(page, "Duplicates and excerpts")).to_contain_text(f"{pair['jaccard']:.3f}")
        expect(page.locator("mark")).to_have_text(["Monday", "Friday"])
        page.go_back()
        expect(page.get_by_label("Title or id")).to_have_value("harbour")
        page.goto("/#articles?id=twice")
        expect(page.locator("h1")).to_have_text(({"One version", "Another version"} - {rejected["title"]}).pop())
        page.get_by_role("link", name="Check a text").click()
        page.get_by_role("textbox").fill(text := f"Harbour {body} closes on Sunday")
        page.get_by_role("button", name="Check").click()
        matches = site.command("duplicates", "--text", text)
        assert len(matches) == 2
        expect(column(region(page, "Duplicates and excerpts"), 4)).to_have_text(
            [f"{row['jaccard']:.3f}" for row in matches]
        )
        expect(region(page, "Side by side").locator("mark").first).to_have_text("Sunday")


def test_recommendations_for_an_item_and_a_basket(site):
    def listed(*items):
        return [f"{row['rank']}. {row['recommended']}" for row in site.command("recommendations", *items)]

    with site.visit("/#articles?tab=items") as page:
        page.get_by_role("link", name="teapot").click()
        expect(column(region(page, "Recommended"), 1)).to_have_text(listed("teapot"))
        region(page, "Items").get_by_label("Add tent to the basket").click()
        expect(column(region(page, "Recommended for this basket"), 1)).to_have_text(listed("teapot", "tent"))


def test_places_are_mapped_picked_and_found_along_a_route(site, tmp_path):
    def total(page, *options):
        found = site.command("nearby", "--radius", 400, "--limit", 100_000, *options)
        expect(page.locator(".total")).to_contain_text(f"{len(found):,}")
        return found

    with site.visit(f"/#nearby?stops={OSLO}&radius=400") as page:
        found = total(page, "--stop", OSLO)
        settled(page)
        clustered = sum(map(int, page.locator(".cluster").all_inner_texts()))
        assert clustered + page.locator(".place").count() == len(found)
        assert [row["id"] for row in workbook_rows(page, page)] == [row["id"] for row in found]
        scale = page.locator(".leaflet-control-scale").inner_text()
        page.locator(".cluster").first.press("Enter")
        expect(page.locator(".leaflet-control-scale")).not_to_have_text(scale)
        kind = found[0]["kind"]
        page.get_by_label("Filter by kind").select_option(f"kind={kind}")
        total(page, "--stop", OSLO, "--where", f"kind = '{kind}'")
        page.get_by_label("Words in a place").fill("nothing is called this")
        expect(region(page, "Places")).to_contain_text(f"The filters leave none of the {len(found)} places")
        page.get_by_role("button", name="Add a stop at the centre").press("Enter")
        expect(page.locator(".pin")).to_have_count(2)
        page.goto(f"/#nearby?stops={OSLO}&radius=400")
        (route := tmp_path / "walk.gpx").write_text("<other/>")
        page.get_by_label("Route file").set_input_files(route)
        expect(page.get_by_role("alert")).to_contain_text("walk.gpx does not hold GPX")
        route.write_text(GPX)
        page.get_by_label("Route file").set_input_files(route)
        total(page, "--stops", route, "--along")


def test_a_failed_run_shows_its_message_and_its_own_rejects(site):
    path = site.config.parent / "places.parquet"
    rows = pq.read_table(path)
    pq.write_table(rows.set_column(rows.schema.get_field_index("lat"), "lat", pa.repeat(999.0, len(rows))), path)
    with pytest.raises(UserError):
        site.lake.run("places")
    failure = site.command("runs", "--failed")[0]
    with site.visit("/#runs") as page:
        row = page.locator("tr", has=page.get_by_role("link", name="places", exact=True))
        expect(row.locator(".message")).to_have_text(failure["message"])
        row.get_by_role("link", name="places").click()
        expect(region(page, "Rejected rows")).to_contain_text("999")
        page.go_back()
        row.get_by_role("link", name="History").click()
        finished = page.locator("tr", has_text="finished")
        expect(finished).to_have_count(1)  # the list of all jobs has gone
        finished.get_by_role("link").click()
        expect(region(page, "Rejected rows")).to_contain_text("No rejected rows")


def test_every_view_fits_a_phone(site):
    merchant = site.lake.table("merchants")["merchant_id"][0].as_py()
    addresses = [
        "audiences?q=(site:news.example OR site:shop.example) DURING 2026-03-03..2026-03-05 THEN all&show=overlaps",
        *(f"articles?{query}" for query in ("tab=search", "id=weather-1", "tab=items&item=pen")),
        *(f"merchants?tab={tab}" for tab in ("review", "search", "decisions", "comparison", "leads")),
        f"merchants?tab=merchant&id={merchant}",
        *(f"runs?tab={tab}" for tab in ("jobs", "tables")),
        f"nearby?stops={OSLO}",
    ]
    overflowing = """[document.documentElement, ...document.querySelectorAll('.scroll')]
        .filter((each) => each.scrollWidth > each.clientWidth).length"""
    with site.visit("/", **PHONE) as page:
        for address in addresses:
            page.goto(f"/#{address}")
            settled(page)
            expect(page.get_by_role("alert")).to_have_count(0)
            assert page.evaluate(overflowing) == 0, address
        expect(page.get_by_role("link", name="Runs")).to_be_in_viewport(ratio=1)
        column(page, 1).last.get_by_role("button").tap()
        expect(page.locator(".leaflet-popup")).to_be_in_viewport()
        page.goto("/#audiences")
        page.get_by_label("AND region:tokyo").tap()
        users = site.command("count", "region:tokyo")[0]["users"]
        expect(page.get_by_role("button", name=f"{users:,} users")).to_be_in_viewport()


def test_behind_a_token_an_empty_warehouse_says_what_to_run(site, project):
    hints = {
        "audiences": "sketch",
        "articles": "articles",
        "merchants": "init -c new.toml",
        "nearby": "places",
        "runs": "run",
    }
    token = "t" * 16
    with serving(project.config, SKETCHLAKE_TOKEN=token) as url, site.visit(f"/?token={token}", url) as page:
        assert token not in page.url
        for view, hint in hints.items():
            page.goto(f"/#{view}")
            expect(page.locator(".note code").first).to_have_text(f"sketchlake {hint}")


def test_tiles_come_from_the_configured_server_alone(site, project):
    project.configure(more='[web]\ntiles = "javascript:alert(1)"')
    with pytest.raises(UserError, match="write it as https://"):
        load_config(project.config)
    config = site.config.with_name("tiles.toml")
    tiles = f"{site.url}/tiles/{{z}}/{{x}}/{{y}}.png"
    config.write_text(f'{site.config.read_text()}\n[web]\ntiles = "{tiles}"\nattribution = "{HOSTILE}"')
    with serving(config) as url, site.browser.new_page() as page:
        with page.expect_response(f"{site.url}/tiles/**"):
            page.route(f"{site.url}/tiles/**", lambda route: route.fulfill(status=204))
            page.goto(f"{url}/#nearby?stops={OSLO}")
        expect(page.locator(".leaflet-control-attribution")).to_have_text(HOSTILE)
