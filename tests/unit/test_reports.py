"""What each report says."""

import csv
import io
import json
from datetime import date

import pytest

from npumatrix.report import data, details, explanation, markdown, page, pull_request, terminal, wording
from npumatrix.store.events import (
    Claim,
    Comparison,
    HostFacts,
    Notice,
    Prepared,
    Selection,
    SourceRecord,
    Waived,
    WaiverRecord,
)
from npumatrix.verdict.changes.history import History
from support.tables import call, result, table_of

NO_HISTORY = History([], Selection())
RENDERERS = {
    "terminal": terminal.render,
    "markdown": markdown.render,
    "pr": lambda table, **options: pull_request.render(table, "en", **options),
    "csv": data.report_csv,
    "json": data.report_json,
    "page": lambda table: "".join(page.render(table, NO_HISTORY)),
    "explain": lambda table: explanation.render(table, "torch.sin", table.envs),
}
every_form = pytest.mark.parametrize("form", RENDERERS)
short_forms = pytest.mark.parametrize("form", ["terminal", "markdown", "pr"])
WHEEL, TESTS = "a" * 40, "b" * 40
BRANCH = SourceRecord("one", "torch_npu", "url", "digest", committed=True, commit=TESTS)


def sin_table(outcome="passed", seen=None, **options):
    test = result("test_sin", outcome, {"torch.sin": seen or call("device")})
    return table_of([test], apis=("torch.sin",), **options)


def prepared(commit):
    host = HostFacts("host", "Linux", "x86_64", "1 × 910B3")
    return Prepared("one", host, "print", "3.11", [], torch_npu_commit=commit)


@every_form
def test_a_simulated_column_says_so(form):
    report = RENDERERS[form](sin_table(device="sim"))
    assert "simulated" in report
    assert "NPU run" not in report


@every_form
def test_a_fallback_is_shown_with_its_operator(form):
    report = RENDERERS[form](sin_table(seen=call("device", fallbacks=("aten::sin.out",))))
    assert "fallback" in report
    assert "pass (" not in report
    assert "aten::sin.out" in report


@every_form
def test_the_wheel_s_commit_stands_beside_that_of_the_tests(form):
    report = RENDERERS[form](sin_table(sources=[BRANCH], more=[prepared(WHEEL)]))
    assert WHEEL[:12] in report
    assert TESTS[:12] in report
    assert form == "csv" or "The wheel is what was tested" in report


def test_a_wheel_built_from_the_tests_commit_needs_no_warning():
    table = sin_table(sources=[BRANCH], more=[prepared(TESTS)])
    assert "is what was tested" not in wording.what_was_tested(table.run, "one")


@every_form
def test_a_waived_cell_stays_red_and_is_marked_as_known(form):
    waiver = WaiverRecord(("*",), "a bug", "me", date(2030, 1, 1), api="torch.sin")
    assert "fail (known)" in RENDERERS[form](sin_table("failed", more=[Waived(date(2029, 1, 1), [waiver])]))


@pytest.mark.parametrize("form", ["pr", "page", "explain"])
def test_conformance_failures_are_grouped_under_their_suspect(form):
    tests = []
    for api, aspect in (("torch.sin", "gradient"), ("torch.mul", "forward")):
        comparison = Comparison(aspect, "wrong", ("aten::mul",))
        tests.append(result(f"test[{api}]", "failed", [api], marks=(api,), dtype="float16", comparison=comparison))
    assert "operator aten::mul" in RENDERERS[form](table_of(tests))


def test_notices_are_worded_from_their_code():
    notice = Notice("as it was once worded", code="api-works-after-all", values={"api": "torch.sin"})
    assert wording.sentence(notice) == "torch.sin is listed in `unsupported`, but it worked"


@pytest.fixture(scope="module")
def large_table():
    """Of 3,000 documented APIs, 1,000 have a test, and 100 of those fail in a way of their own."""
    apis = [f"torch.module{number % 50}.op{number}" for number in range(3000)]
    tests = []
    for number, api in enumerate(apis[:1000]):
        outcome = "passed" if number < 900 else "failed"
        tests.append(result(f"test_{number}", outcome, [api], marks=(api,), message=f"op{number} broke\n" * 20))
    return table_of(tests, surface={"one": dict.fromkeys(apis, Claim(supported=True))})


@short_forms
def test_a_large_table_is_cut_down_to_what_needs_attention(large_table, form):
    report = RENDERERS[form](large_table)
    assert len(report.splitlines()) < 230
    assert "torch.module0.op900" in report
    assert form == "terminal" or "25 of 3000 rows" in report


@short_forms
def test_all_rows_can_be_asked_for(large_table, form):
    assert "torch.module49.op2999" in RENDERERS[form](large_table, everything=True)


def test_the_summary_counts_each_version_and_module(large_table):
    summary = json.loads(data.report_json(large_table))["summary"]["one"]
    assert summary["grades"] == {"compared": 0, "tested": 1000, "exercised": 0, "none": 2000}
    assert summary["modules"]["torch.module7"]["statuses"] == {
        "pass": 18,
        "unproven": 0,
        "unsupported": 0,
        "fail": 2,
        "error": 0,
        "skip": 0,
        "untested": 40,
    }


def test_the_csv_keeps_its_released_columns_first():
    header = next(csv.reader(io.StringIO(data.report_csv(sin_table()))))
    assert ",".join(header[:12]) == "api,env,device,status,proof,passed,failed,skipped,flaky,label,reason,evidence"


def test_a_pull_request_lists_the_tests_and_the_base_commit():
    section = pull_request.render(sin_table(sources=[BRANCH]), "en")
    assert "- `test_a.py::test_sin`: passed (one)" in section
    assert f"Base commit:\n\n- one: torch_npu {TESTS[:12]}" in section


def test_a_pull_request_says_which_apis_need_an_entry_in_the_docs():
    apis = ("torch.sin", "torch.cos", "torch._private")
    table = table_of([result("test_x", marks=apis)], surface={"one": {"torch.sin": Claim()}})
    assert pull_request.render(table, "zh").split("\n\n")[:4] == [
        "## 【资料变更】",
        "以下接口已收录于所测各版本的支持清单：`torch.sin`。",
        "以下接口未收录于 one 的支持清单，需要补充资料：`torch.cos`。",
        "以下为私有接口或非 PyTorch 原生接口，无需补充资料：`torch._private`。",
    ]


def test_a_pull_request_has_no_row_for_a_cpu_reference_call():
    compared = {"torch.sin": call("device"), "torch.cos": call("cpu")}
    tests = [result("test_a", calls=compared, marks=tuple(compared))]
    tests.append(result("test_b", calls={"torch.tan": call("cpu")}, marks=("torch.tan",)))
    text = pull_request.render(table_of(tests), "en")
    assert [api for api in ("torch.sin", "torch.cos", "torch.tan") if api in text] == ["torch.sin", "torch.tan"]


def test_explain_sets_the_docs_claim_beside_each_measured_dtype():
    test = result("test_sin", "failed", ["torch.sin"], dtype="float16")
    table = table_of([test], apis=("torch.sin",), surface={"one": {"torch.sin": Claim(True, ("float16", "int8"))}})
    assert details.dtype_rows(table.rows["torch.sin"]["one"]) == [
        ("float16", "fail", "-", "supported"),
        ("int8", "not measured", "-", "supported"),
    ]


@pytest.mark.parametrize(("surface", "said"), [({}, "not read"), ({"one": {"torch.cos": Claim()}}, "no entry")])
def test_only_docs_that_were_read_are_said_to_lack_an_api(surface, said):
    table = table_of([result("test_sin", calls=["torch.sin"], dtype="int8")], apis=("torch.sin",), surface=surface)
    assert details.dtype_rows(table.rows["torch.sin"]["one"]) == [("int8", "pass", "-", said)]
