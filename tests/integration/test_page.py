"""Other people's text stays text, and the page works in a real browser."""

import csv
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from npumatrix.messages.translation import speaking
from npumatrix.report.page import render
from npumatrix.store.events import Claim, Comparison
from support.nights import Nights
from support.tables import call, result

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
    tab, faults = browser.new_page(offline=True, viewport={"width": 1366, "height": 768}), []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))

    def show(html, address=""):
        (tmp_path / "alone.html").write_text(html)
        tab.goto((tmp_path / "alone.html").as_uri() + address)
        return tab

    yield show
    tab.close()
    assert faults == []


@pytest.mark.browser
def test_a_small_run_shows_its_rows_and_leads_to_the_command_and_the_log(run, open_page):
    page = open_page((run.folder / "report.html").read_text())
    expect(page.get_by_role("heading", level=1)).to_contain_text("FAILED")
    expect(page.locator("#apis tbody tr")).to_have_count(5)
    expect(page.locator(".bar, .heat, .trend, select").filter(visible=True)).to_have_count(0)

    page.get_by_role("link", name="fail was pass").click()
    expect(page.locator("#cell")).to_contain_text("test_a.py::test_ceil")
    page.get_by_role("link", name="Cause and command").click()
    for text in ("<img src=x", "npumatrix run", "in the log"):
        expect(page.locator("#cause")).to_contain_text(text)
    expect(page.locator("#device")).to_be_in_viewport()
    expect(page.locator("#device")).to_contain_text("CPU reference run")
    assert page.locator("img").count() == 0


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """The second of two nights on five versions, with 253 APIs. torch.cosh has broken on 2.9, in float16 with NaN."""
    envs = ("2.7", "2.8", "2.9", "2.10", "2.11")
    documented = dict.fromkeys([f"torch.module{number % 40}.op{number}" for number in range(250)], Claim())
    documented |= {"torch.cosh": Claim(True, ("float16",)), "torch.acosh": Claim()}

    def cosh(env, dtype, is_wrong):
        inputs = {"nan": "wrong" if is_wrong else "right", "channels_last": "unsupported"}
        comparison = Comparison("forward", "wrong" if is_wrong else "value", inputs=inputs)
        facts = {"message": "AssertionError: nan became 0"} if is_wrong else {}
        facts |= {"env": env, "marks": ("torch.cosh",), "dtype": dtype, "comparison": comparison}
        return result(f"test_cosh[{dtype}]", "failed" if is_wrong else "passed", ["torch.cosh"], **facts)

    record = Nights(tmp_path_factory.mktemp("results"))
    for broken_env in (None, "2.9"):
        tests = []
        for env in envs:
            fell_back = {"torch.special.i0": call("device", fallbacks=("aten::i0",))}
            tests.append(result("test_i0", calls=fell_back, marks=tuple(fell_back), env=env))
            tests += [cosh(env, "float16", is_wrong=env == broken_env), cosh(env, "float32", is_wrong=False)]
        report = record(tests, envs=envs, device="sim", plan={"surface": dict.fromkeys(envs, documented)})
    return report


@pytest.fixture
def open_night(open_page, night):
    return lambda address="": open_page((night.folder / "report.html").read_text(), address)


def shown_apis(page):
    return page.locator("#apis [data-number] th")


@pytest.mark.browser
def test_the_first_screen_answers_three_questions_without_scrolling(open_night):
    page = open_night()
    expect(page.locator("#answer")).to_contain_text("2.7 was simulated")
    expect(page.locator("#news")).to_contain_text("nan became 0")
    for part in ("#device", "#answer", "#news", "#trends", "#versions", "#heat-map tbody tr:nth-child(10)"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)


@pytest.mark.browser
def test_three_clicks_lead_from_a_module_to_a_cause_and_each_view_has_an_address(open_night):
    page = open_night()
    page.locator("#heat-map").get_by_role("link", name="torch", exact=True).click()
    expect(shown_apis(page)).to_have_text(["torch.cosh", "torch.acosh"])

    page.locator("#apis td.fail a").click()
    expect(page.locator("#cell-dtypes tr", has_text="float16").locator("td").nth(2)).to_contain_text("fail")
    expect(page.locator("#cell-inputs tr", has_text="nan").locator("td")).to_have_text(
        ["pass", "pass", "fail", "pass", "pass"]
    )
    expect(page.locator("#cell-facts")).to_contain_text("not tried")
    expect(page.locator("#cell-tests")).to_contain_text("test_a.py::test_cosh[float16]")

    page.get_by_role("link", name="Cause and command").click()
    expect(page.locator("#cause-command")).to_contain_text("--env 2.9")

    for heading in ("nan became 0", "torch.cosh"):
        page.reload()
        expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
        page.go_back()
    expect(page.get_by_label("Filter by module")).to_have_value("torch")


@pytest.mark.browser
def test_a_task_is_copied_as_a_bug_report_in_either_language(open_night):
    page = open_night("#causes")
    page.locator("#causes").get_by_role("link", name="nan became 0").click()
    page.context.grant_permissions(["clipboard-read"])
    for button, said in (("English", "the chip was simulated"), ("中文", "芯片是模拟的"), ("Copy", "npumatrix run")):
        page.get_by_role("button", name=button).click()
        assert said in page.evaluate("navigator.clipboard.readText()")


@pytest.mark.browser
def test_the_table_is_filtered_by_its_menus_and_by_its_address(open_night):
    page = open_night("#apis")
    expect(page.locator("#apis tbody tr")).to_have_count(200)
    page.get_by_role("button", name="Show more").click()
    expect(shown_apis(page)).to_have_count(253)

    page.get_by_label("Filter by result").select_option(label="fallback")
    expect(shown_apis(page)).to_have_text(["torch.special.i0"])
    assert page.url.endswith("#apis?show=why-fallback")
    for address, apis in (("show=worse", ["torch.cosh"]), ("show=fail&env=2.8", []), ("q=OP249", ["op249"])):
        expect(shown_apis(open_night(f"#apis?{address}"))).to_contain_text(apis)
        expect(shown_apis(page)).to_have_count(len(apis))
    for address in ("#cell?api=torch.gone", "#cell?api=torch.cosh&env=1.0", "#cause?id=0", "#constructor"):
        expect(open_night(address).get_by_role("heading", level=1)).to_contain_text("nothing at that address")


@pytest.mark.browser
def test_the_keyboard_alone_finds_a_dtype_and_opens_a_cell(open_night):
    page = open_night()
    page.keyboard.type("/cosh fp16")
    expect(shown_apis(page)).to_have_text(["torch.cosh", "torch.acosh"])
    expect(page.locator(".dtype .fail")).to_have_text("float16 fail docs: supported")
    for key in ("Tab", "Tab", "Tab", "Tab", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="torch.cosh")).to_be_focused()
    expect(page.locator("#cell-env")).to_have_text("2.9 (simulated) fail")


@pytest.mark.browser
def test_the_page_filters_and_answers_in_chinese(open_page, night):
    with speaking("zh"):
        page = open_page("".join(render(night.table, night.history)))
    expect(page.locator("#answer")).to_contain_text("签核不通过")
    page.fill("#search", "cosh int8")
    expect(page.locator("#count")).to_have_text("共 253 行，显示 2 行")
    expect(page.locator(".dtype").first).to_have_text("int8 未测量 文档：未列出")
    page.locator("#apis td.fail a").click()
    for text in ("等级：已比对", "数据类型", "输入类别", "在模拟的 NPU 上正常返回"):
        expect(page.locator("#cell")).to_contain_text(text)
