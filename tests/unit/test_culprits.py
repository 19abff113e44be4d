"""Which APIs a failure counts against, and which it leaves in doubt."""

import pytest

from npumatrix.base.errors import Exit
from npumatrix.report import explanation
from npumatrix.report.wording import label
from npumatrix.store.events import Column, Comparison, Missing
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Table
from support.tables import ON_DEVICE, call, result, run_of, table_of

COSH, SINH, EXP, RANDN = "torch.cosh", "torch.sinh", "torch.exp", "torch.randn"
WRONG, RAISED = "AssertionError: Tensor-likes are not close!", "RuntimeError: aclnnNormal failed"
IN_SET_UP = f"{RAISED}\n\ntest_a.py:5: in setUp\n    self.x = build()\nE   {RAISED}"
ON_CPU = {COSH: call("cpu")}


def failing(calls, message=RAISED, outcome="failed", name="test_x", **facts):
    return result(name, outcome, calls, marks=(COSH,), message=message, **facts)


def proving(api):
    return result(f"test_{api}", calls=[api], marks=(api,))


def cell_of(*tests, **options):
    return table_of(tests, **options).rows[COSH]["one"]


@pytest.mark.parametrize(
    "test",
    [
        failing({RANDN: call(raised="device")}),
        failing({}, WRONG),
        failing(ON_CPU),
        failing({COSH: call("device", only_built=True)}),
        failing({}, "TypeError: acosh() got an unexpected keyword argument 'x'"),
        failing({}, "AttributeError: module 'torch' has no attribute 'npu'"),
        failing(None, IN_SET_UP),
        failing(None, outcome="error", phase="setup"),
        failing([COSH], outcome="error", phase="teardown"),
        failing(None, outcome="crashed", code="process-killed"),
        failing([RANDN], outcome="timeout", code="timed-out"),
        failing({}, blind_spot="Python does not show calls of torch.cosh"),
        failing({}, "Failed: wrong result", dtype="int8", comparison=Comparison("forward", "wrong")),
    ],
)
def test_a_test_that_did_not_get_to_its_api_is_an_error_that_shows_its_cause(test):
    table = table_of([proving(COSH), test])
    cell = table.rows[COSH]["one"]
    assert (cell.status, cell.dtypes, cell.grade) == ("error", {}, "tested")
    assert test.message.partition("\n")[0] in cell.reason
    assert status.exit_status(table.run) == Exit.FAILED


@pytest.mark.parametrize(
    "test",
    [
        failing([COSH], WRONG),
        failing({COSH: call("cpu", raised="device")}),
        failing({COSH: call(raised="cpu")}),
        failing(ON_CPU, WRONG),
        failing({COSH: call("nowhere", only_built=True)}, WRONG),
        failing(ON_CPU, outcome="crashed", code="process-killed"),
        failing({COSH: call()}, outcome="crashed", code="process-killed"),
        failing({}, WRONG, blind_spot="Python does not show calls of torch.cosh"),
        failing(None, code="failed-in-thread"),
        failing({}, "TypeError: cosh() got an unexpected keyword argument 'input'"),
        failing({}, "AttributeError: module 'torch' has no attribute 'cosh'"),
    ],
)
def test_a_test_that_called_its_api_fails_it(test):
    assert cell_of(failing({}, name="test_y"), test).status == "fail"


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (failing(None), "fail"),
        (failing(None, outcome="crashed", code="process-killed"), "fail"),
        (failing(None, IN_SET_UP), "error"),
        (failing(None, outcome="error", phase="setup"), "error"),
    ],
)
def test_without_observation_a_failure_in_the_body_counts(test, expected):
    assert cell_of(test, observe=False).status == expected


def test_a_test_that_cannot_find_a_missing_api_fails_it():
    missing = [Missing("one", {COSH: ""})]
    assert label(cell_of(failing({}, "ModuleNotFoundError: No module named 'torch'"), more=missing)) == "fail (missing)"
    assert cell_of(failing({}), more=missing).status == "error"


def doubted(calls, message=WRONG, *others, name="test_half", **facts):
    failure = result(name, "failed", calls, message=message, **facts)
    table = table_of([*map(proving, (COSH, SINH, EXP, RANDN)), failure, *others])
    return [cell.api for cell in table.cells if label(cell) == "in doubt"]


def test_a_failure_that_no_api_explains_leaves_what_it_called_in_doubt():
    assert doubted([RANDN, SINH, COSH]) == [COSH, SINH]
    assert doubted([COSH], marks=("torch.tan",)) == [COSH]


def test_an_api_in_doubt_is_unproven_and_explain_names_the_test():
    table = table_of([proving(COSH), result("test_half", "failed", [COSH], message=WRONG)])
    assert (table.rows[COSH]["one"].status, table.rows[COSH]["one"].proven) == ("unproven", False)
    cause, test = [line for line in explanation.render(table, COSH, ["one"]).splitlines() if WRONG in line]
    assert cause.startswith("Cause ")
    assert "test_half" in test


def test_a_call_that_raised_explains_a_failure_unless_it_only_waited_for_the_device():
    assert doubted({SINH: ON_DEVICE, COSH: call(raised="device")}, RAISED) == [COSH]
    assert doubted({SINH: ON_DEVICE, COSH: call(raised="device")}, WRONG) == [COSH, SINH]
    assert doubted({SINH: ON_DEVICE, "torch.Tensor.cpu": call(raised="device")}, RAISED) == [SINH]
    assert doubted({RANDN: call(raised="device")}, RAISED) == [RANDN]


def test_a_failure_with_another_explanation_casts_no_doubt():
    assert doubted([SINH, COSH], marks=(COSH,)) == []
    assert doubted([SINH, COSH], WRONG, failing([COSH])) == []
    assert doubted([COSH], "ModuleNotFoundError: No module named 'scipy'") == []
    assert doubted({COSH: call("cpu"), SINH: call("unknown", direct=False)}) == []
    assert doubted({COSH: call("nowhere")}, name="test_half[cpu]") == []


CPU_COPIES = ["TestOpsCPU::test_x_cpu_float32", "test_x[cpu]", "test_x[float32-cpu]", "test_x[device=cpu]"]


@pytest.mark.parametrize("name", CPU_COPIES)
@pytest.mark.parametrize("calls", [ON_CPU, None])
def test_a_cpu_copy_neither_fails_nor_proves_the_npu_s_cell(name, calls):
    copy = failing(calls, WRONG, name=name, dtype="float32")
    cell = cell_of(proving(COSH), copy)
    assert (label(cell), cell.dtypes) == ("pass +1 failed on the CPU", {})
    assert cell_of(copy).status == "error"
    assert label(cell_of(failing({COSH: call("nowhere")}, "", "passed", name))) == "CPU only"


@pytest.mark.parametrize(
    ("test", "options"),
    [
        (failing([COSH], WRONG, name=CPU_COPIES[0]), {}),
        (failing(ON_CPU, WRONG, name="test_x[cpu]", used_device=True), {}),
        (failing(ON_CPU, WRONG, name="test_x[cpu-npu]"), {}),
        (failing(ON_CPU, WRONG, name="TestOffloadToCPU::test_x"), {}),
        (failing(ON_CPU, WRONG, name="test_x[cpu]"), {"device": "cpu"}),
        (failing(ON_CPU, WRONG, name="test_x[cpu]"), {"on_cpu": (COSH,)}),
    ],
)
def test_not_every_test_that_names_the_cpu_is_such_a_copy(test, options):
    assert cell_of(test, **options).status == "fail"


@pytest.mark.parametrize(("twin", "expected"), [("TestOpsPRIVATEUSE1::test_x_npu", "unproven"), ("test_y", "fail")])
def test_another_tool_s_junit_is_about_the_npu_if_it_has_the_npu_s_copies(twin, expected):
    run = run_of([failing(None, name=CPU_COPIES[0]), failing(None, "", "passed", twin)], observe=False)
    run.header.origin, run.header.columns["one"] = "import", Column("cpu")
    assert Table(run).rows[COSH]["one"].status == expected
