"""Which failures share a cause, whose fault their text shows, and what becomes of a cause in the reports."""

import json

import pytest

from npumatrix.api import reading
from npumatrix.api.waiving import waive
from npumatrix.inside.channel import shorten
from npumatrix.inside.testing.disabled import DisabledTests
from npumatrix.plan.choosing.disabled import read_lists
from npumatrix.report import bug_report, disabled_list, explanation, tasks
from npumatrix.store import findings
from npumatrix.store.events import Comparison, Process
from npumatrix.store.findings import Culprit, Finding, Onset
from npumatrix.verdict.causes import grouping
from npumatrix.verdict.causes.listing import causes_of, key_of
from support.nights import COMMIT, FAR_OFF, Nights, prepared, waiver
from support.tables import result, table_of

NOT_CLOSE = "AssertionError: Tensor-likes are not close!"
NO_ONNX = "ModuleNotFoundError: No module named 'onnx'"
BAD_COMMIT = "ba" * 20


def traced(error, *frames):
    """A message in pytest's short style. Each frame is "function: code", in the test's file."""
    lines = []
    for frame in frames:
        function, _, code = frame.partition(": ")
        lines += [f"test_a.py:7: in {function}", f"    {code}"]
    return "\n".join([error.splitlines()[0], "", *lines, *(f"E   {line}" for line in error.splitlines())])


def failed(name, error, *frames, **facts):
    frames = frames or [f"{name.rpartition(':')[2].partition('[')[0]}: check()"]
    return result(name, "failed", message=traced(error, *frames), **facts)


def of_operator(operator, error=NOT_CLOSE, function="test_out", dtype="float32", **facts):
    name = f"TestOpsNPU::{function}_{operator}_npu_{dtype}"
    return failed(name, error, f"{function}: self.assertEqual(op(sample), expected)", **facts)


def from_cann(operator, reason, line=12):
    return (
        f"RuntimeError: run:ops/Kernels.cpp:{line} NPU function error: call {operator} failed, error code is 161002\n"
        "[ERROR] 2026-06-03-12:00:00 (PID:7, Device:0, RankID:-1) ERR00100 PTA call acl api failed.\n"
        f"EZ1001: [PID: 7] 2026-06-03-12:00:00.1 {reason}"
    )


def refused(operator, dtype="INT16", **place):
    reason = f"Tensor x not implemented for DT_{dtype}, should be in dtype support list [DT_FLOAT,]."
    return from_cann(operator, reason, **place)


def sizes(*tests):
    return [len(cause.tests) for cause in grouping.group(tests)]


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path / "results")


def test_a_failure_while_a_sample_is_converted_is_one_cause_and_names_no_operator():
    def while_converting(operator):
        test = of_operator(operator)
        own = "test_a.py:7: in test_out\n    self.assertEqual(op(sample), expected)\n"
        converting = "torch/testing/_internal/opinfo/core.py:285: in transform\n    tt(self.input),\n"
        check = "test_a.py:3: in convert\n    self.assertEqual(ret, x)\n"
        test.message = test.message.replace(own, own + converting + check)
        return test

    causes = grouping.group([while_converting("erf"), while_converting("triu"), of_operator("erf")])
    assert [(len(cause.tests), cause.summary) for cause in causes] == [(2, NOT_CLOSE), (1, f"{NOT_CLOSE} [erf]")]


def test_an_operator_s_variants_are_one_cause():
    assert sizes(
        *map(of_operator, ["round", "round_decimals_neg_3", "div_floor_rounding", "div_no_rounding_mode"])
    ) == [2, 2]


def test_a_downcast_is_one_cause_whichever_operator_shows_it():
    error = "AssertionError: Object comparison failed: torch.float64 != torch.float32"
    imported = [of_operator("arange", error), of_operator("linspace", error)]
    seen = [of_operator("arange", error, downcast=True, calls={}), of_operator("sum", error, calls={})]
    assert [(len(cause.tests), cause.origin) for cause in grouping.group(imported)] == [(2, "unknown")]
    assert [(len(cause.tests), cause.origin) for cause in grouping.group(seen)] == [(1, "limit"), (1, "unknown")]


def test_an_error_about_any_function_is_one_cause_for_the_code_that_met_it():
    def unpicklable(name):
        error = f"_pickle.PicklingError: Can't pickle <function {name} at 0x7f>: attribute lookup {name} failed"
        return failed(f"test_{name}", error, f"test_{name}: check()", "dumps: pickler.dump(graph)")

    assert sizes(unpicklable("full"), unpicklable("as_tensor")) == [2]


def test_modules_that_lack_one_attribute_are_one_cause():
    def lacking(module, name):
        error = f"AttributeError: '{module}' object has no attribute '{name}'"
        return failed(f"test_{module}", error, f"test_{module}: check()", "__getattr__: raise AttributeError(")

    assert sizes(lacking("A", "graph"), lacking("B", "graph"), lacking("C", "_c")) == [2, 1]


def test_wrong_results_are_one_cause_for_each_operator():
    conv = [of_operator("nn_functional_conv2d"), of_operator("nn_functional_conv2d_no_bias", function="test_grad")]
    topk = [of_operator("topk"), of_operator("topk", dtype="bfloat16"), of_operator("_refs_topk", env="two")]
    causes = grouping.group([*conv, *topk, of_operator("sort")])
    assert [(len(cause.tests), cause.summary.removeprefix(NOT_CLOSE)) for cause in causes] == [
        (3, " [topk]"),
        (2, " [nn_functional_conv2d]"),
        (1, " [sort]"),
    ]
    assert {cause.origin for cause in causes} == {"unknown"}


def test_an_ordinary_test_goes_by_its_marks_its_calls_or_else_its_function():
    marked = [
        failed(name, NOT_CLOSE, marks=(api,)) for name, api in [("test_a", "x"), ("test_b", "x"), ("test_c", "y")]
    ]
    assert sizes(*marked) == [2, 1]
    calls = [("test_a", "torch.cosh"), ("test_b", "torch.cosh"), ("test_c", "torch.sinh")]
    assert sizes(*(failed(name, NOT_CLOSE, calls=["torch.ones", api]) for name, api in calls)) == [2, 1]
    names = ["test_a[add-float16]", "test_a[add-float32]", "test_a[mul-float16]", "test_b[mul-float16]"]
    assert sizes(*(failed(name, NOT_CLOSE) for name in names)) == [2, 1, 1]


def test_one_missing_module_is_one_cause_wherever_it_fails():
    at_collection = result("", "error", file="test_b.py", phase="collection", message=NO_ONNX)
    of_a_part = failed("test_b", NO_ONNX.replace("onnx", "onnx.helper"))
    other = failed("test_c", NO_ONNX.replace("onnx", "onnx2"))
    assert sizes(of_operator("add", NO_ONNX), of_operator("mul", NO_ONNX), at_collection, of_a_part, other) == [4, 1]


def test_one_bad_line_is_one_cause_whatever_it_is_given():
    def at(line, operator, kind):
        error = f"AttributeError: '{kind}' object has no attribute 'numel'"
        return failed(f"T::test_out_{operator}_npu", error, "test_out: run(op)", f"run: {line}")

    bad = "if t.numel() == 0:"
    assert sizes(at(bad, "add", "int"), at(bad, "mul", "tuple"), at("return x.numel()", "add", "int")) == [2, 1]


def test_an_error_about_sizes_is_one_cause_for_each_operator():
    error = "RuntimeError: The size of tensor a (3) must match the size of tensor b (4)"
    assert sizes(of_operator("add", error), of_operator("add", error, dtype="int8"), of_operator("mul", error)) == [
        2,
        1,
    ]


def test_cann_names_the_operator_whichever_test_called_it():
    tests = [
        of_operator("roll", refused("aclnnRoll")),
        of_operator("fftshift", refused("aclnnInplaceRoll", "INT8", line=99)),
        of_operator("roll", from_cann("aclnnRoll", "The size of shifts must be 1")),
        of_operator("relu", refused("aclnnRelu")),
    ]
    causes = grouping.group(tests)
    assert [(len(cause.tests), cause.origin, cause.culprit.operator) for cause in causes] == [
        (2, "limit", "aclnnRoll"),
        (1, "unknown", "aclnnRoll"),
        (1, "limit", "aclnnRelu"),
    ]
    assert "not implemented for DT_INT16" in causes[0].summary
    assert "Kernels.cpp" not in causes[0].summary


def test_a_message_whose_traceback_was_cut_out_goes_by_its_beginning():
    def without_kernel(operator):
        error = f"NotImplementedError: Could not run '{operator}' with arguments from the 'Sparsenpu' backend.\n"
        return result("test_x", "failed", message=shorten(traced(error + "\nCPU: registered" * 2000, "test_x: f()")))

    causes = grouping.group(map(without_kernel, ["aten::mv", "aten::mm"]))
    assert [(cause.origin, cause.culprit.operator) for cause in causes] == [
        ("limit", "aten::mv"),
        ("limit", "aten::mm"),
    ]


def test_a_failed_build_goes_by_the_reason_that_its_tool_gave():
    def blocked(file, reason):
        message = f"installing packages failed with status 2:\nUsing Python 3.11\n  {reason}"
        return result("", "error", file=file, phase="environment", message=message)

    causes = grouping.group([blocked("a.py", "dns error"), blocked("b.py", "dns error"), blocked("c.py", "disk full")])
    assert [(cause.origin, len(cause.tests)) for cause in causes] == [("environment", 2), ("environment", 1)]
    assert causes[1].summary == "installing packages failed with status 2: disk full"


def test_a_child_that_dies_is_not_called_a_wrong_result():
    error = "AssertionError: Scalars are not equal!\n\nExpected zero exit code but got -6 for pid: 9"
    (cause,) = grouping.group([failed("test_a", error), failed("test_b", error)])
    assert cause.summary == "a process of the test ended with exit code -6"


@pytest.mark.parametrize(
    ("origin", "error"),
    [
        ("limit", from_cann("aclnnAdd", "The self tensor cannot be larger than 8 dimensions.")),
        ("limit", from_cann("aclnnConvolution", "expected inputDtype DT_DOUBLE is not in dtypeSupportList [DT_FLOAT]")),
        ("limit", from_cann("aclnnGeTensor", "aclnnGeTensor not implemented for input promote dtype DT_COMPLEX64")),
        ("limit", "RuntimeError: Only contiguous_format or preserve_format is supported."),
        ("limit", "RuntimeError: \"_local_scalar_dense_npu\" not implemented for 'ComplexHalf'"),
        ("limit", "NotImplementedError: Could not run 'aten::mv' with arguments from the 'NestedTensornpu' backend."),
        ("unknown", "NotImplementedError: Could not run 'aten::empty' with arguments from the 'CUDA' backend."),
        ("unknown", "RuntimeError: \"margin_loss_cpu_kernel\" not implemented for 'Half'"),
        ("environment", NO_ONNX),
        ("environment", "OSError: /lib/libatb.so: cannot open shared object file: No such file or directory"),
        ("environment", "FileNotFoundError: [Errno 2] No such file or directory: 'data/weights.bin'"),
        ("unknown", "FileNotFoundError: [Errno 2] No such file or directory: '/tmp/tmpab12cd34/saved.pt'"),
        ("wheel", "ModuleNotFoundError: No module named 'torch_npu.utils._new'"),
        ("wheel", "AttributeError: module 'torch_npu' has no attribute 'npu_new'"),
        ("wheel", "ImportError: cannot import name 'new' from 'torch_npu.npu' (/env/torch_npu/npu/__init__.py)"),
        ("wheel", "AttributeError: '_OpNamespace' 'npu' object has no attribute 'npu_new'"),
        ("unknown", "AttributeError: module 'torch._C' has no attribute '_cuda_sleep'"),
        ("unknown", f'AssertionError: "{NO_ONNX}" not found in the output'),
        ("aftermath", "RuntimeError: SUSPECT REMOTE ERROR, "),
        ("unknown", "RuntimeError: ACL stream synchronize failed, error code:507035"),
    ],
)
def test_the_origin_that_a_text_shows(origin, error):
    assert grouping.group([failed("test_x", error)])[0].origin == origin


def test_a_limit_in_one_subtest_does_not_hide_a_wrong_result_in_another():
    message = f"subtest (n=1): {refused('aclnnRoll')}\n\nsubtest (n=2): {NOT_CLOSE}"
    (cause,) = grouping.group([result("test_x", "failed", message=message)])
    assert (cause.origin, cause.summary) == ("unknown", NOT_CLOSE)


def test_a_wheel_that_was_built_from_the_tests_commit_is_not_older_than_they_are(night):
    lacking = [failed("test_x", "AttributeError: module 'torch_npu' has no attribute 'npu_new'")]
    for commit, origin in ((BAD_COMMIT, "wheel"), (COMMIT, "unknown")):
        assert causes_of(night(lacking, more=[prepared(torch_npu_commit=commit)]).table)[0].origin == origin


def test_only_the_first_fault_of_another_runners_process_is_its_own():
    def fault(operator, second, pid, **facts):
        error = f"RuntimeError: sync failed, error code is 507035\n[ERROR] 2026-06-03-12:00:0{second} (PID:{pid}, D"
        return of_operator(operator, error, **facts)

    causes = grouping.group([fault("add", 2, 7), fault("mul", 3, 7), fault("topk", 1, 7), fault("sort", 4, 8)])
    assert [(cause.origin, len(cause.tests)) for cause in causes] == [("aftermath", 2), ("unknown", 1), ("unknown", 1)]
    assert causes[1].summary.endswith("[topk]")
    # Our own process goes on only if its device is sound.
    ours = Process(start="forked")
    assert sizes(fault("add", 1, 7, process=ours), fault("mul", 2, 7, process=ours)) == [1, 1]


def test_the_operator_that_disagrees_with_the_cpu_is_one_cause_for_all_its_apis():
    wrong = Comparison("forward", "wrong", ("aten::mul",))
    (cause,) = grouping.group(result(name, "failed", message=name, comparison=wrong) for name in ("test_a", "test_b"))
    assert (cause.origin, cause.culprit.operator) == ("device", "aten::mul")


def test_ids_never_change():
    """Stored runs and bug reports hold them."""
    tests = [of_operator("topk"), failed("test_x", NO_ONNX), of_operator("roll", refused("aclnnRoll"))]
    assert [cause.id for cause in grouping.group(tests)] == ["30d4c57815", "e96144e65a", "0cc4f58ad7"]


def test_a_cause_is_new_once_and_again_after_it_was_fixed(night):
    broken, passing = failed("test_x", NO_ONNX), result("test_x")
    first = night([broken])
    assert causes_of(first.table)[0].is_new
    # None of these shows that it was fixed.
    night([result("test_y", file="test_b.py")])
    night([result("test_y")], selection={"keyword": "test_y"})
    night([passing], device="sim")
    for _ in range(2):
        (cause,) = causes_of(night([broken]).table)
        assert (cause.is_new, cause.since) == (False, first.folder.name)
    night([passing])
    assert causes_of(night([broken]).table)[0].is_new


def test_new_causes_come_first_and_waived_ones_last(night):
    old = [of_operator("add", dtype=dtype) for dtype in ("int8", "int16")]
    waived = [of_operator("mul", dtype=dtype) for dtype in ("int8", "int16", "int32")]
    night(old)
    report = night([*waived, *old, of_operator("sub")], waivers=[waiver(test="*_mul_*")])
    assert [(len(cause.tests), cause.is_new, cause.is_known) for cause in causes_of(report.table)] == [
        (1, True, False),
        (2, False, False),
        (3, False, True),
    ]


def triaged(report, *found):
    findings.write(report.folder, found)
    return reading.conclude(report.stored)


def test_what_triage_found_reaches_the_stored_reports(night):
    tests = [of_operator("add", dtype=dtype, marks=("torch.add",), calls=["torch.add"]) for dtype in ("int8", "int16")]
    report = night([result("test_fine"), *tests])
    (whole,) = causes_of(report.table)
    onset = Onset("torch_npu", BAD_COMMIT, "Speed up add")
    report = triaged(
        report,
        Finding(whole.id, "device", Culprit("aten::add"), onset),
        Finding(whole.id, "order", Culprit(after="test_a.py::test_fine"), tests=(key_of(tests[1]),)),
    )

    by_id = {entry["id"]: entry for entry in json.loads((report.folder / "report.json").read_text())["causes"]}
    passed, on_device, after = map(json.loads, (report.folder / "tests.jsonl").read_text().splitlines())
    assert "cause" not in passed
    assert on_device["cause"] == whole.id
    expected = {"origin": "device", "operator": "aten::add", "commit": BAD_COMMIT, "apis": ["torch.add"], "count": 1}
    assert by_id[whole.id].items() >= expected.items()
    assert (by_id[after["cause"]]["origin"], by_id[after["cause"]]["commit"]) == ("order", None)
    assert by_id[after["cause"]]["command"].endswith(f"test_a.py::test_fine {tests[1].id}")
    assert "since commit bababa" in explanation.render(report.table, "torch.add", ["one"])


def test_the_causes_of_one_hunk_become_one_and_are_not_new_the_next_night(night):
    tests = [of_operator("add"), of_operator("mul")]
    report = night(tests)
    hunk = Culprit(patch="test_a.py.patch", hunk="@@ -1 +1 @@")
    report = triaged(report, *(Finding(cause.id, "patch", hunk) for cause in causes_of(report.table)))
    assert [(cause.origin, len(cause.tests)) for cause in causes_of(report.table)] == [("patch", 2)]
    assert [cause.is_new for cause in causes_of(night(tests).table)] == [False, False]


def test_shards_keep_the_findings_that_they_agree_on(tmp_path):
    part = Finding("b", "flaky", tests=(("one", "main", "test_a.py::test_x"),))
    findings.write(tmp_path / "1", [Finding("a", "test"), Finding("b", "test")])
    findings.write(tmp_path / "2", [Finding("a", "test"), Finding("b", "device"), part])
    assert findings.of_shards(tmp_path / name for name in "123") == [part, Finding("a", "test")]


@pytest.mark.parametrize(("language", "heading"), [("en", "## To reproduce"), ("zh", "## 复现步骤")])
def test_a_bug_report_has_all_that_a_maintainer_needs(night, language, heading):
    error = "RuntimeError: @everyone <b>\n```\n# no heading"
    report = night(
        [failed("test_x", error, marks=("torch.add",), calls=["torch.add"])], device="sim", more=[prepared()]
    )
    (cause,) = causes_of(report.table)
    text = bug_report.render(report.stored, cause, language)
    for fact in (heading, tasks.command(report.stored, cause), cause.id, "`torch.add`", "torch_npu 2.7.1", COMMIT):
        assert fact in text
    assert ("simulat" if language == "en" else "模拟") in text.lower()
    outside_code = [line for line in text.splitlines() if not line.startswith("    ")]
    assert not any(markup in line for line in outside_code for markup in ("@everyone", "<b>", "no heading"))


def test_waive_gives_the_cause_as_its_reason_and_can_take_only_some_origins(night, tmp_path):
    report = night([of_operator("roll", refused("aclnnRoll")), of_operator("add"), of_operator("mul")])
    limit, add, mul = causes_of(report.table)
    file = tmp_path / "waivers.toml"
    written = waive(report.stored, file, "me", FAR_OFF, origins=["limit", "wheel"])
    assert [each.reason for each in written.added] == [f"limit, aclnnRoll: {limit.summary} (cause {limit.id})"]
    assert written.left == 2
    reasons = [each.reason for each in waive(report.stored, file, "me", FAR_OFF).added if each.error]
    assert reasons == [f"{NOT_CLOSE} [add] (cause {add.id})", f"{NOT_CLOSE} [mul] (cause {mul.id})"]


@pytest.mark.parametrize("write", [disabled_list.by_name, disabled_list.by_id])
def test_the_disabled_list_disables_the_limits_and_nothing_else(write):
    limited, with_parameters = (
        of_operator("roll", refused("aclnnRoll"), dtype="int16"),
        failed("T::test_x[a]", refused("aclnnX")),
    )
    table = table_of([limited, with_parameters, of_operator("roll")])
    disabled = DisabledTests(read_lists(["list.json"], lambda _: write(table).encode()), "Ascend910B3")
    assert (
        disabled.entry_of(limited.id).group.reason == "aclnnRoll failed: EZ1001: Tensor x not implemented for DT_INT16"
    )
    assert not disabled.entry_of(of_operator("roll").id)
    assert not disabled.entry_of("test_a.py::T::test_x[b]")
    by_name = write is disabled_list.by_name
    assert bool(disabled.entry_of(with_parameters.id)) != by_name
    assert ("Left out: 1 test" in " ".join(disabled_list.notes(table, by_name=by_name))) == by_name
