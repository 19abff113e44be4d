"""How cells are judged and labelled."""

import pytest

from npumatrix.inside.input_kinds import KINDS
from npumatrix.report import details, explanation
from npumatrix.report.wording import label
from npumatrix.store.events import Call, Claim, Comparison
from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.gaps import gaps
from npumatrix.verdict.cells.judging import without
from support.tables import FILE, ON_DEVICE, call, result, table_of

API = "torch.sin"
FELL_BACK = call("device", fallbacks=("aten::sin.out",))


def about(name="test_x", outcome="passed", seen=ON_DEVICE, **facts):
    return result(name, outcome, {API: seen} if seen else {}, marks=(API,), **facts)


def compared(dtype, finding, outcome="passed", aspect="forward", inputs=None, **facts):
    comparison = Comparison(aspect, finding, inputs=inputs)
    return about(f"test_{aspect}[{dtype}]", outcome, dtype=dtype, comparison=comparison, **facts)


def cell_of(*tests, **options):
    return table_of(tests, apis=(API,), **options).rows[API]["one"]


@pytest.mark.parametrize(
    ("device", "calls", "proof", "shown"),
    [
        ("npu", [call("device")], "npu", "pass"),
        ("sim", [call("device")], "sim", "pass"),
        ("npu", [call("cpu"), call("device")], "npu", "pass"),
        ("npu", [call("device"), call(raised="device")], "npu", "pass"),
        ("npu", [call("nowhere")], "called", "pass"),
        ("npu", [call("named"), call(raised="device")], "called", "pass"),
        ("npu", [call("cpu")], "cpu", "CPU only"),
        ("npu", [call("cpu"), call("nowhere")], "cpu", "CPU only"),
        ("npu", [call(raised="cpu")], "cpu", "CPU only"),
        ("cpu", [call("cpu")], "cpu", "pass"),
        ("npu", [FELL_BACK, call("device")], "fallback", "fallback"),
        ("npu", [call("device", backward_fallbacks=("aten::cos",))], "fallback", "fallback"),
        ("npu", [call(raised="device")], "raises", "raises"),
        ("npu", [call("cpu", raised="device")], "raises", "raises"),
        ("npu", [call("nowhere"), call(raised="device")], "raises", "raises"),
        ("npu", [call(raised="nowhere")], "raises", "raises"),
        ("cpu", [call(raised="cpu")], "raises", "raises"),
        ("npu", [call("meta")], "not-observed", "unproven"),
        ("npu", [call("stub")], "not-observed", "unproven"),
        ("npu", [call("unknown")], "not-observed", "unproven"),
        ("npu", [None], "not-observed", "unproven"),
        ("npu", [call("device", downcast=True)], "npu", "pass (downcast)"),
        # The first release recorded no places.
        ("npu", [Call(device="npu")], "npu", "pass"),
        ("npu", [Call(device="npu", raised=True)], "raises", "raises"),
    ],
)
def test_proof(device, calls, proof, shown):
    cell = cell_of(*(about(f"test_{place}", seen=seen) for place, seen in enumerate(calls)), device=device)
    assert (cell.status, cell.proof, label(cell)) == ("pass" if "pass" in shown else "unproven", proof, shown)


def test_a_fallback_names_its_operator():
    assert cell_of(about(seen=FELL_BACK)).reason == "torch_npu computed aten::sin.out on the CPU"


def test_a_neighbour_s_fallback_does_not_count():
    assert label(cell_of(about(fallbacks=("aten::lgamma",)))) == "pass"


def test_a_failing_test_proves_nothing():
    assert cell_of(about("test_a", "failed"), about("test_b", seen=call("cpu"))).proof == "cpu"


def test_a_declared_refusal_reads_unsupported_and_is_not_proven():
    cell = cell_of(about(seen=call(raised="device")), unsupported=(API,))
    assert (label(cell), cell.status, cell.proof, cell.proven) == ("unsupported", "unsupported", "raises", False)


def test_a_declaration_that_no_longer_holds_is_a_warning():
    table = table_of([about()], apis=(API,), unsupported=(API,))
    assert label(table.rows[API]["one"]) == "pass"
    assert [warning.code for warning in table.warnings] == ["api-works-after-all"]


def test_the_cpu_can_be_an_api_s_right_place():
    assert cell_of(about(seen=call("cpu")), on_cpu=(API,)).proof == "called"
    shipped = "torch.npu.get_rng_state"
    table = table_of([result("test_get_rng_state", calls={shipped: call("cpu")})], apis=(shipped,))
    assert table.rows[shipped]["one"].proof == "called"


@pytest.mark.parametrize(
    ("outcomes", "status"),
    [
        (["passed", "failed", "not-run"], "fail"),
        (["passed", "crashed"], "fail"),
        (["passed", "not-run"], "error"),
        (["passed", "skipped"], "pass"),
        (["skipped", "xfailed"], "skip"),
    ],
)
def test_status(outcomes, status):
    assert cell_of(*(about(f"test_{outcome}", outcome) for outcome in outcomes)).status == status


def test_each_kind_of_test_that_showed_nothing_has_its_own_name():
    left_out = [about(f"test_{code}", "skipped", code=code) for code in ("", "disabled", "deselected")]
    cell = cell_of(about("test_a"), about("test_b", "xfailed"), *left_out)
    assert label(cell) == "pass +1 skip +1 xfailed +1 disabled +1 deselected"
    assert label(cell_of(left_out[1])) == "skip (1 disabled)"


@pytest.mark.parametrize(("first", "shown"), [("failed", "pass (flaky)"), ("crashed", "pass (crashed first)")])
def test_a_retry_hides_nothing(first, shown):
    assert label(cell_of(about(outcome=first), about(attempt=2))) == shown


@pytest.mark.parametrize(
    ("facts", "shown"),
    [
        ({}, "ran (no API)"),
        ({"used_device": True}, "ran (no API) (NPU used)"),
        ({"used_device": False}, "ran (no API) (NPU unused)"),
        ({"used_device": True, "fallbacks": ("aten::i0",)}, "ran (no API) (fallback)"),
    ],
)
def test_a_file_s_row_says_whether_the_npu_did_any_work(facts, shown):
    cell = table_of([result("test_x", **facts)]).rows[FILE]["one"]
    assert (label(cell), cell.status, cell.proven) == (shown, "unproven", False)


def test_dtypes_get_a_verdict_each_and_gradients_their_own():
    cell = cell_of(
        compared("float32", "value"),
        compared("float32", "wrong", "failed", "gradient"),
        compared("float16", "wrong", "failed"),
        compared("float64", "downcast"),
        compared("int8", "unsupported", "skipped"),
        compared("int64", "value", seen=FELL_BACK),
        compared("bool", "no-evidence", "skipped"),
    )
    expected = {"float32": "pass", "float16": "fail", "float64": "downcast", "int8": "unsupported", "int64": "fallback"}
    assert (cell.dtypes, cell.gradient_dtypes) == (expected, {"float32": "fail"})
    assert (cell.status, cell.grade, cell.skips) == ("fail", "compared", 0)


def test_each_kind_of_input_takes_the_worst_of_its_dtypes():
    cell = cell_of(
        compared("float32", "value", inputs={"nan": "right", "out": "right", "invalid": "no-error"}),
        compared("float16", "wrong", "failed", inputs={"nan": "wrong", "out+offset": "wrong", "empty": "right"}),
        compared("float32", "value", aspect="gradient", inputs={"expanded": "unsupported"}),
    )
    assert list(cell.inputs.items()) == [
        ("out", "pass"),
        ("out+offset", "fail"),
        ("empty", "pass"),
        ("nan", "fail"),
        ("invalid", "no-error"),
    ]
    assert (cell.gradient_inputs, cell.status) == ({"expanded": "unsupported"}, "fail")


@pytest.mark.parametrize(("seen", "verdict"), [(FELL_BACK, "fallback"), (call("cpu"), "unproven")])
def test_a_kind_of_input_passes_only_if_the_device_computed_it(seen, verdict):
    assert cell_of(compared("float32", "value", inputs={"out": "right"}, seen=seen)).inputs == {"out": verdict}


def test_a_refused_input_is_a_limit_of_a_passing_cell():
    inputs = {"channels_last": "unsupported", "over-8-dims": "unsupported", "out": "right"}
    table = table_of([compared("float32", "value", inputs=inputs)], apis=(API,))
    cell = table.rows[API]["one"]
    assert (cell.status, cell.limits) == ("pass", ["channels_last", "over-8-dims"])
    assert label(cell) == "pass (except channels_last)"
    explained = " ".join(explanation.render(table, API, ["one"]).split())
    assert "over-8-dims unsupported - more than 8 dimensions" in explained
    assert "not tried, or do not apply: resized, aliased, non-contiguous, offset, expanded, empty," in explained


def test_every_kind_of_input_is_explained():
    assert tuple(details.INPUT_MEANINGS) == KINDS


def test_an_api_with_no_working_dtype_is_no_pass():
    cell = cell_of(compared("int8", "unsupported", "skipped"), compared("float64", "downcast"))
    assert (label(cell), cell.proof) == ("skip (no dtype)", None)


def test_refusing_every_dtype_as_declared_is_unsupported():
    cell = cell_of(compared("int8", "unsupported", "skipped"), unsupported=(API,))
    assert (cell.status, label(cell)) == ("unsupported", "unsupported (no dtype)")


def test_a_dtype_passes_only_if_its_own_test_proves_it():
    cell = cell_of(
        about("test_a", dtype="float32", checks={API: "noticed"}),
        about("test_b", dtype="float32", seen=call(raised="device")),
        about("test_c", dtype="bool", seen=call(raised="device")),
        about("test_d", dtype="int8", seen=call("cpu")),
        about("test_e", dtype="float16", checks={API: "unnoticed"}),
    )
    assert cell.dtypes == {"float32": "pass", "bool": "unproven", "int8": "unproven", "float16": "unproven"}
    assert cell_of(about(dtype="float32"), observe=False).dtypes == {"float32": "unproven"}


@pytest.mark.parametrize(
    "other",
    [
        about("test_y", seen=None),
        about("test_y", seen=call("unknown")),
        about("test_y", seen=call(raised="device"), blind_spot="a profiler took the hook away"),
        result("test_y", calls=[API], marks=("torch.cos",)),
    ],
)
def test_an_api_reads_raises_only_if_no_call_can_have_returned(other):
    raises = about(seen=call(raised="device"))
    assert (label(cell_of(raises)), label(cell_of(raises, other))) == ("raises", "unproven")


def test_a_check_of_shapes_alone_is_not_a_comparison():
    assert cell_of(compared("float32", "shape")).grade == "tested"


def test_a_cell_can_be_judged_without_some_of_its_tests():
    cell = cell_of(about("test_a"), failing := about("test_b", "failed"))
    assert (without(cell, failing.__eq__).status, cell.status) == ("pass", "fail")


@pytest.fixture
def surface_table():
    documented = dict.fromkeys(["torch.sin", "torch.ones", "torch.nn.Linear", "torch.tan"], Claim(supported=True))
    tests = [
        result("test_sin", calls=["torch.sin", "torch.ones"]),
        result("test_tan", "failed", ["torch.tan", "torch.nn.Linear"]),
        result("test_sin", calls=["torch.sin"], env="two"),
    ]
    subjects = {"test_sin": "torch.sin", "test_tan": "torch.tan"}
    surface = {"one": documented, "two": documented | {"torch.new": Claim()}}
    return table_of(tests, envs=("one", "two"), infers_apis=True, subjects=subjects, surface=surface)


def test_the_surface_gives_each_documented_api_a_row(surface_table):
    assert {api: (row["one"].status, row["one"].grade) for api, row in surface_table.rows.items()} == {
        "torch.sin": ("pass", "tested"),
        "torch.tan": ("fail", "tested"),
        "torch.ones": ("untested", "exercised"),
        "torch.nn.Linear": ("untested", "none"),
        "torch.new": ("n/a", "none"),
    }


def test_totals_keep_grades_apart(surface_table):
    assert totals.by_env(surface_table)["one"].grades == {"tested": 2, "exercised": 1, "none": 1}
    assert totals.by_module(surface_table)["torch.nn"]["two"].statuses == {"untested": 1}


def test_gaps_are_untested_everywhere_or_on_some_branches(surface_table):
    assert {gap.api: (gap.tested_on, gap.untested_on) for gap in gaps(surface_table, ["one", "two"])} == {
        "torch.new": ((), ("two",)),
        "torch.ones": ((), ("one", "two")),
        "torch.nn.Linear": ((), ("one", "two")),
        "torch.tan": (("one",), ("two",)),
    }
