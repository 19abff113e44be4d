"""Other people's text stays text, and the page works in a real browser."""

import csv
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from npumatrix.messages.translation import speaking
from npumatrix.report.page import render
from npumatrix.store.events import Claim, Selection
from npumatrix.verdict.changes.history import History
from support.tables import call, result, table_of

HOSTILE = (
    "=1+1 </script><img src=x onerror=\\\"document.title='owned'\\\"> | [a](http://example.invalid) \\x1b]0;x\\x07"
)
SOURCE = f"""
    import math, pytest
    def test_sqrt(): math.sqrt(4)
    @pytest.mark.api("math.floor")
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


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    with sync_playwright() as playwright:
        yield chromium and playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser, tmp_path, unavailable):
    """Opens some HTML as a file on its own. The test fails if that raises an error, or asks for anything else."""
    if not browser:
        unavailable("Chromium is not installed")
    tab, faults = browser.new_page(offline=True), []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))

    def show(html):
        (tmp_path / "alone.html").write_text(html)
        tab.goto((tmp_path / "alone.html").as_uri())
        return tab

    yield show
    tab.close()
    assert faults == []


@pytest.mark.browser
def test_a_cell_opens_on_its_tests_their_logs_and_its_history(run, open_page):
    page = open_page((run.folder / "report.html").read_text())
    expect(page.locator("header")).to_contain_text("FAILED")
    expect(page.locator("#device")).to_contain_text("CPU reference run")
    page.check("[value=changed]")
    page.fill("#search", "MATH.CE")
    page.click("main button:visible")
    expect(page.locator("#title")).to_contain_text("math.ceil on one (CPU)")
    for text in ("test_a.py::test_ceil", "<img src=x", "$ npumatrix run", "in the log", "Earlier: pass"):
        expect(page.locator("dialog")).to_contain_text(text)
    assert page.locator("img").count() == 0


@pytest.fixture
def surface_table():
    tests = [
        result("test_cosh[0]", "failed", ["torch.cosh"], dtype="float16"),
        result("test_cosh[1]", calls=["torch.cosh", "torch.ones"], dtype="float32"),
        result("test_i0", calls={"torch.special.i0": call("device", fallbacks=("aten::i0",))}),
    ]
    surface = dict.fromkeys(["torch.ones", "torch.nn.Linear"], Claim()) | {"torch.cosh": Claim(True, ("float16",))}
    return table_of(tests, apis=("torch.cosh", "torch.special.i0"), surface={"one": surface})


@pytest.fixture
def surface_page(open_page, surface_table):
    return open_page("".join(render(surface_table, History([], Selection()))))


@pytest.mark.browser
@pytest.mark.parametrize(
    ("control", "value", "shown"),
    [
        ("#grade", "exercised", "ones"),
        ("#proof", "fallback", "i0"),
        ("#module", "torch.nn", "Linear"),
        ("[value=failing]", None, "cosh"),
        ("[value=unproven]", None, "i0"),
    ],
)
def test_filters(surface_page, control, value, shown):
    if value:
        surface_page.select_option(control, value)
    else:
        surface_page.check(control)
    expect(surface_page.locator("[data-row]:visible code")).to_have_text([shown])


@pytest.mark.browser
def test_one_search_sets_a_dtype_s_measurement_beside_the_docs_claim(surface_page):
    for search, answer in (
        ("cosh fp16", "float16: fail · docs: supported"),
        ("float32 torch.cosh", "float32: pass · docs: not listed"),
        ("cosh int8", "int8: not measured · docs: not listed"),
    ):
        surface_page.fill("#search", search)
        expect(surface_page.locator(".dtype")).to_have_text([answer])


@pytest.mark.browser
def test_the_page_filters_and_answers_in_chinese(open_page, surface_table):
    with speaking("zh"):
        page = open_page("".join(render(surface_table, History([], Selection()))))
    page.select_option("#proof", label="回退")
    expect(page.locator("[data-row]:visible code")).to_have_text(["i0"])
    expect(page.locator("#count")).to_have_text("共 4 行，显示 1 行")
    page.select_option("#proof", label="所有证据")
    page.fill("#search", "cosh fp16")
    expect(page.locator(".dtype.fail")).to_have_text(["float16: 失败 · 文档: 支持"])
    page.click("main button:visible")
    for text in ("one (NPU) 上的 torch.cosh", "等级：已测试", "数据类型", "在 NPU 上正常返回"):
        expect(page.locator("dialog")).to_contain_text(text)
