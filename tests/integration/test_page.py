"""Other people's text stays text, and the page works in a real browser."""

import csv
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

HOSTILE = (
    "=1+1 </script><img src=x onerror=\\\"document.title='owned'\\\"> | [a](http://example.invalid) \\x1b]0;x\\x07"
)
SOURCE = f"""
    import math, pytest
    def test_sqrt(): math.sqrt(4)
    def test_floor(): pass
    def test_ceil(): math.ceil(1); print("in the log"); GOOD or pytest.fail("{HOSTILE}")
    def test_cos(): pytest.skip("{HOSTILE}")
"""


@pytest.fixture
def run(project):
    for good in (True, False):
        files = {"test_a.py": SOURCE.replace("GOOD", str(good)), "=<b>/test_b.py": "def test_b(): pass\n"}
        project.suite(files, apis=[f"math.{name}" for name in ("sqrt", "floor", "ceil", "cos")])
        outcome = project.run(expect=0 if good else 1)
    return outcome


def test_text_stays_text(project, run):
    for markdown in ((run.folder / "report.md").read_text(), project.call("report", "--format", "pr", expect=1).stdout):
        assert [markup for markup in ("<img", "<b>", "[a](", "x\\\\ |") if markup in markdown] == []
    with (run.folder / "report.csv").open(newline="") as stream:
        assert [field for row in csv.reader(stream) for field in row if field.startswith(("=", "+", "-", "@"))] == []
    assert not {"\x1b", "\x07"} & set(run.output + project.call("explain", "math.cos").stdout)


@pytest.mark.browser
def test_the_page_in_chromium(run, tmp_path, unavailable):
    chromium = shutil.which("chromium") or unavailable("Chromium is not installed")
    alone = shutil.copy(run.folder / "report.html", tmp_path / "alone.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        page.goto(alone.as_uri())
        expect(page.locator("header")).to_contain_text("FAILED")
        expect(page.locator("#device")).to_contain_text("CPU reference run")
        rows = page.locator("[data-row]:visible code")
        for name, shown in (("failing", "ceil"), ("changed", "ceil"), ("unproven", "floor")):
            page.check(f"[value={name}]")
            expect(rows).to_have_text([shown])
            page.uncheck(f"[value={name}]")
        page.fill("#search", "MATH.CE")
        expect(rows).to_have_text(["ceil"])
        page.click("main button:visible")
        expect(page.locator("#title")).to_contain_text("math.ceil on one (CPU)")
        for text in ("test_a.py::test_ceil", "<img src=x", "$ npumatrix run", "in the log", "Earlier: pass"):
            expect(page.locator("dialog")).to_contain_text(text)
        assert page.locator("img").count() == 0
        assert faults == []
