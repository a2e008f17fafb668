"""The page in headless Chromium, and the API's guards, against a real server."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect, sync_playwright

import sketchlake
from servers import ROOT, free_port, program, running

HOSTILE = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=30_000)


@contextmanager
def serving(project, **variables):
    port = free_port()
    command = [sys.executable, "-m", "sketchlake", "serve", "--port", port, "-c", project.config]
    with running(command, project.folder / "server.log", port, **variables):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@contextmanager
def visiting(browser, project):
    with serving(project) as url, browser.new_page(base_url=url) as page:
        faults = []
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        yield page
        assert faults == []


def test_an_audience_is_built_saved_and_kept_in_the_address(browser, demo):
    lake = sketchlake.open(demo.config)
    with visiting(browser, demo) as page:
        page.goto("/")
        expect(page.locator("output")).to_have_text(f"{lake.count('all').users:,}")
        for name in ("AND region:tokyo", "OR site:news.example", "NOT device:mobile"):
            page.get_by_label("Search segments").fill(name[-4:])
            page.get_by_label(name, exact=True).click()
        page.get_by_label("From").fill("2026-03-05")
        expression = "(region:tokyo OR site:news.example) AND NOT device:mobile"
        users = f"{lake.count(expression, from_day='2026-03-05').users:,}"
        expect(page.locator("output")).to_have_text(users)
        page.reload()
        expect(page.locator("output")).to_have_text(users)
        expect(page.locator(".trend rect")).to_have_count(4)
        expect(page.locator(".card", has_text="Profile")).to_contain_text("device:desktop")
        page.get_by_label("Name").fill("東京 読者")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Saved. Use it")).to_be_visible()
        assert lake.count('segment:"東京 読者"').users == lake.count(expression).users
        page.locator(".expression").fill("site:nwes.example")
        expect(page.get_by_text("Did you mean site:news.example")).to_be_visible()


def test_articles_places_and_runs(browser, demo):
    with visiting(browser, demo) as page:
        page.goto("/#articles?id=weather-1")
        expect(page.locator(".card", has_text="Near-duplicates (1)")).to_contain_text("weather-1-reprint")
        expect(page.locator("h3.title")).not_to_be_empty()
        page.goto("/#nearby?stops=59.9139,10.7522&radius=150")
        expect(page.locator("circle.place")).to_have_count(
            len(sketchlake.open(demo.config).nearby([(59.9139, 10.7522)], 150))
        )
        page.locator(".map svg").click(position={"x": 40, "y": 40})
        expect(page.locator("circle.stop")).to_have_count(2)
        page.get_by_role("link", name="Runs").click()
        expect(page.locator("tr", has_text="article_groups")).to_contain_text("ago")


def test_merchants_are_reviewed_by_keyboard_and_new_results_need_no_restart(browser, demo):
    def decisions():
        return [row["action"] for row in sorted(demo.table("merchant_decisions"), key=lambda row: row["sequence"])][1:]

    with visiting(browser, demo) as page:
        page.goto("/#merchants")
        for key, said in (("b", "Bound"), ("z", "Undone"), ("u", "Unbound")):
            expect(page.locator(".records")).to_be_visible()
            expect(page.locator("[aria-busy=true]")).to_have_count(0)
            page.keyboard.press(key)
            expect(page.get_by_role("status")).to_contain_text(said)
        assert decisions() == ["bind", "undo", "unbind"]
        for name in ("guide", "delivery"):
            rows = pq.read_table(path := demo.folder / f"merchants/{name}.parquet")
            new = [{"id": "x", "name": HOSTILE, "address": HOSTILE}, {"id": name, "name": f"=1+{name}"}, {"id": "y"}]
            pq.write_table(pa.concat_tables([rows, pa.Table.from_pylist(new, rows.schema)]), path)
        demo("merchants")
        page.goto("/#merchants?tab=search&q=hacked")
        page.get_by_role("button", name="guide:x").click()
        expect(page.locator(".records")).to_contain_text(HOSTILE)
        assert page.evaluate("window.hacked") is None
        page.get_by_role("link", name="comparison").click()
        expect(page.locator(".card", has_text="Where the platforms differ")).to_contain_text("hours")
        page.get_by_role("link", name="leads").click()
        with page.expect_download() as download:
            page.get_by_text("Download all").click()
        assert ",'=1+delivery," in download.value.path().read_text()
        page.goto("/#runs")
        expect(page.locator(".card", has_text="Rejects")).to_contain_text("name is missing")


def test_an_empty_warehouse_says_what_to_run(browser, project):
    with visiting(browser, project) as page:
        for view, hint in {
            "audiences": "sketch",
            "articles": "articles",
            "merchants": "init",
            "nearby": "places",
            "runs": "run",
        }.items():
            page.goto(f"/#{view}")
            expect(page.locator(".note code").first).to_have_text(f"sketchlake {hint}")


def test_other_sites_are_refused_and_many_clients_are_served(demo):
    saving = {"name": "x", "expression": "all"}
    with serving(demo) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        for headers in (
            {"Host": "evil.example"},
            {"Origin": "http://evil.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert client.get("/api/saved", headers=headers).status_code == 403
            assert client.post("/api/saved", json=saving, headers=headers).status_code == 403
        assert (
            client.post(
                "/api/saved", content='{"name": "x", "expression": "all"}', headers={"Content-Type": "text/plain"}
            ).status_code
            == 422
        )
        assert [row["name"] for row in client.get("/api/saved").json()] == ["s"]
        assert "expected a term" in client.get("/api/count", params={"expression": "AND"}).json()["error"]
        page = (ROOT / "docs/web.md").read_text()
        assert [path for path in client.get("/api/openapi.json").json()["paths"] if f" {path}`" not in page] == []
        paths = [
            "count?expression=cluster:1",
            "profile?expression=region:tokyo",
            "lookup?name=品尚烤肉&at=40.0531,116.3062",
            "nearby?stop=60,10&limit=3",
        ]
        with ThreadPoolExecutor(20) as pool:
            answers = list(pool.map(lambda path: client.get(f"/api/{path}"), paths * 20))
        assert {answer.status_code for answer in answers} == {200}
        assert len({answer.text for answer in answers}) == len(paths)


def test_any_other_address_needs_a_token(project):
    assert "SKETCHLAKE_TOKEN" in project("serve", "--host", "0.0.0.0", status=2).err
    with serving(project, SKETCHLAKE_TOKEN="t" * 16) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert {client.get(path).status_code for path in ("/", "/api/tables", "/?token=wrong")} == {401}
        assert (
            client.get(
                "/api/tables", headers={"Authorization": f"Bearer {'t' * 16}", "Host": "lake.example"}
            ).status_code
            == 200
        )
        assert client.get(f"/?token={'t' * 16}").headers["location"] == "/"
        assert client.get("/api/tables").status_code == 200
