"""A real server over a copy of the demo, and headless Chromium. The tests of one module share them, as `site`."""

import json
import shutil
import sys
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import pytest
from playwright.sync_api import Browser, expect, sync_playwright
from python_calamine import load_workbook

import sketchlake
from servers import free_port, program, running
from sketchlake.cli import main

HOSTILE = "<img src=x onerror=window.hacked=1>"
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=30_000)


@contextmanager
def serving(config, **variables):
    port = free_port()
    command = [sys.executable, "-m", "sketchlake", "serve", "--port", port, "-c", config]
    with running(command, config.parent / "server.log", port, **variables):
        yield f"http://127.0.0.1:{port}"


@dataclass
class Site:
    config: Path
    url: str
    browser: Browser

    @property
    def lake(self):
        return sketchlake.open(self.config)

    def command(self, *arguments):
        """The rows that the command line gives."""
        with redirect_stdout(StringIO()) as out, pytest.raises(SystemExit, match="0"):
            main([*map(str, arguments), "--json", "-c", str(self.config)])
        return [json.loads(line) for line in out.getvalue().splitlines()]

    @contextmanager
    def visit(self, address, url=None, **options):
        """As a new visitor. The page must raise no error, run no injected script and ask no other server."""
        url = url or self.url
        faults = []
        with self.browser.new_page(base_url=url, **options) as page:
            page.set_default_timeout(30_000)
            page.on("pageerror", faults.append)
            page.on("console", lambda line: _is_fault(line) and faults.append(line.text))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.goto(address)
            yield page
            assert page.evaluate("window.hacked") is None
        assert faults == []


def _is_fault(line):
    """The browser also logs each refused request, which the page shows in its own way."""
    return line.type == "error" and not line.text.startswith("Failed to load resource")


@pytest.fixture(scope="module")
def site(demo_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(demo_folder, folder, dirs_exist_ok=True)
    config = folder / "sketchlake.toml"
    with serving(config) as url, sync_playwright() as playwright:
        yield Site(config, url, playwright.chromium.launch(executable_path=program("chromium"), args=_OFFLINE))


def settled(page):
    expect(page.locator("main .card, main .note").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def column(within, number):
    """From 1."""
    return within.locator(f"tbody td:nth-child({number})")


def workbook_rows(page, within):
    with page.expect_download() as download:
        within.get_by_role("link", name="Excel").click()
    with download.value.path().open("rb") as stream:
        names, *rows = load_workbook(stream).get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [dict(zip(names, row, strict=True)) for row in rows]
