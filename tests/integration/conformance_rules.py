"""The conformance suite's rules. They need torch and a device, so test_conformance.py runs them on the simulator.

A sample's code can ask which device it is on, and so stands in for a kernel that behaves differently there.
"""

import pytest
import torch
from conformance.apis import distributions, extras, modules, operators, optimizers
from conformance.base.cases import Case, Sample
from conformance.inputs import choosing, layouts
from conformance.judging import refusals
from conformance.judging.cases import judge
from conformance.reporting import reproduction
from conformance.reporting.replay import operators_at_fault
from npumatrix_inside import input_kinds
from npumatrix_inside.device import simulator

NPU = torch.device("npu")
REFUSE = "def refuse(text): raise RuntimeError(text)"
NO_KERNEL = "refuse('self not implemented for DT_FLOAT16, should be in dtype support list [DT_FLOAT,]')"


def finding(on_npu, on_cpu, values=(1.0, 2.0, 2.0), dtype=torch.float32, api="torch.op", aspect="forward"):
    tensor = torch.tensor(values, dtype=dtype, requires_grad=aspect == "gradient")
    sample = Sample(f"({on_npu}) if device.type == 'npu' else ({on_cpu})", {"arg0": tensor}, REFUSE)
    return judge(Case((api,), dtype, lambda: [sample], aspect=aspect), NPU).finding


@pytest.fixture
def plant():
    yield simulator.plant_faults
    simulator.plant_faults("")


@pytest.mark.parametrize(
    ("on_npu", "on_cpu", "expected"),
    [
        ("arg0 * 1.00001", "arg0", "value"),
        ("arg0 * 1.01", "arg0", "wrong"),
        ("arg0 * torch.nan", "arg0", "wrong"),
        ("arg0[:2]", "arg0", "wrong"),
        ("arg0.half()", "arg0", "wrong"),
        ("arg0[:0]", "arg0[:0]", "shape"),
        ("torch.rand_like(arg0)", "torch.rand_like(arg0)", "shape"),
        (NO_KERNEL, "arg0", "unsupported"),
        ("refuse('the kernel failed')", "arg0", "wrong"),
        ("arg0", "refuse('a bad sample')", "no-evidence"),
    ],
)
def test_each_finding(on_npu, on_cpu, expected):
    assert finding(on_npu, on_cpu) == expected


@pytest.mark.parametrize("on_npu", ["arg0.float()", "arg0.cpu().float().double()"])
def test_single_precision_in_place_of_double_is_a_downcast(on_npu):
    assert finding(on_npu, "arg0", values=(0.1, 0.7), dtype=torch.float64) == "downcast"


def test_half_precision_may_match_the_wider_reference():
    assert finding("arg0", "(arg0 + 4096) - 4096", dtype=torch.float16) == "value"


def test_one_huge_element_does_not_excuse_the_rest():
    assert finding("arg0 + 0.5", "arg0", values=(1.0, 2.0, 1e9)) == "wrong"


@pytest.mark.parametrize(("indices", "expected"), [([0, 2, 1], "value"), ([0, 1, 1], "wrong"), ([1, 0, 2], "wrong")])
def test_ties_may_go_either_way(indices, expected):
    assert finding(f"arg0, torch.tensor({indices})", "tuple(arg0.sort())", api="torch.sort") == expected


def test_a_wrong_mode_of_a_distribution_is_not_taken_for_a_tie():
    sample = Sample("loc + (device.type == 'npu')", {"loc": torch.ones(2)})
    case = Case(("torch.distributions.normal.Normal.mode",), torch.float32, lambda: [sample])
    assert judge(case, NPU).finding == "wrong"


@pytest.mark.parametrize(("change", "expected"), [("-q, -r", "value"), ("-q, r", "wrong")])
def test_a_factorisation_may_choose_other_signs(change, expected):
    on_npu = f"(lambda q, r: ({change}))(*torch.linalg.qr(arg0.cpu()))"
    matrix = [[1.0, 2.0], [3.0, 5.0]]
    assert finding(on_npu, "torch.linalg.qr(arg0)", values=matrix, api="torch.linalg.qr") == expected


@pytest.mark.parametrize(("on_npu", "expected"), [("2 * arg0 - arg0.detach()", "wrong"), ("2 * arg0", "no-evidence")])
def test_a_gradient_is_judged_only_where_the_forward_value_is_right(on_npu, expected):
    assert finding(on_npu, "arg0 * 1", aspect="gradient") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\"cos_cpu\" not implemented for 'Half'", True),
        ("Var Mean only support float16 or float32 type.", True),
        ("npu dose not support float64", True),
        ("expected inputDtype DT_DOUBLE is not in dtypeSupportList [DT_FLOAT]", True),
        ("aclnnGeTensor not implemented for input promote dtype DT_COMPLEX64", True),
        ("remainder_npu not implemented for dtype complex.", True),
        ("complex for input is not implemented.", True),
        ("promoteType do not support DT_COMPLEX128 or DT_COMPLEX64.", True),
        ("tensor dtype has been promoted to DT_DOUBLE, which has not been implemented yet.", True),
        ("Dtype DT_INT16 do not support", True),
        ("Expected self dtype [DT_DOUBLE] to be in support list [DT_FLOAT] but check failed.", True),
        ("Expected self dtype [DT_DOUBLE] and target dtype [DT_DOUBLE] to be promotable but check failed.", True),
        ("The sort axis value is not support 1 when input type is BF16.", True),
        ("Only contiguous_format or preserve_format is supported.", False),
        ("NPU function error: call aclnnAdd failed, error code is 507015", False),
        ("expected scalar type Float but found Half", False),
    ],
)
def test_only_a_clean_refusal_counts_as_one(text, expected):
    assert refusals.is_refusal(RuntimeError(text)) is expected


def test_a_refusal_is_described_in_canns_own_words():
    text = (
        "cos:build/CosKernel.cpp:9 call aclnnCos failed, error code is 161002\n[PID: 7] Invalid(EZ1001): no\n DT_BOOL"
    )
    assert refusals.describe(RuntimeError(text)) == "aclnnCos: no DT_BOOL"


def by_kind(*on_npu):
    """Judge a case whose ordinary sample is right. Each further sample is given as its kinds, and its result."""
    ordinary = Sample("arg0", {"arg0": torch.ones(2)})
    varied = []
    for kinds, result in on_npu:
        on_cpu = "refuse('bad')" if kinds == "invalid" else "arg0"
        call = f"({result}) if device.type == 'npu' else ({on_cpu})"
        varied.append(Sample(call, ordinary.variables, REFUSE, kinds=frozenset(input_kinds.split(kinds))))
    verdict = judge(Case(("torch.op",), torch.float32, lambda: [ordinary], vary=lambda _: varied), NPU)
    return verdict.finding, verdict.inputs


@pytest.mark.parametrize(
    "text",
    [
        "Only contiguous_format or preserve_format is supported.",
        "The self tensor cannot be larger than 8 dimensions.",
        "Dim of self is 9, can't be greater than 8",
    ],
)
def test_a_refused_kind_is_a_limit_and_the_dtype_still_works(text):
    assert by_kind(("empty", f"refuse({text!r})"), ("nan", "arg0")) == (
        "value",
        {"empty": "unsupported", "nan": "right"},
    )


def test_any_other_error_for_a_kind_is_a_failure():
    assert by_kind(("empty", "refuse('division by zero')")) == ("wrong", {"empty": "wrong"})


def test_a_pair_is_blamed_only_if_its_parts_are_right():
    found = by_kind(
        ("nan", "-arg0"), ("out", "arg0"), ("offset", "arg0"), ("out+nan", "-arg0"), ("out+offset", "-arg0")
    )
    assert found == ("wrong", {"nan": "wrong", "out": "right", "offset": "right", "out+offset": "wrong"})


@pytest.mark.parametrize(("on_npu", "expected"), [("refuse('bad too')", "right"), ("arg0", "no-error")])
def test_an_invalid_input_should_raise(on_npu, expected):
    assert by_kind(("invalid", on_npu)) == ("value", {"invalid": expected})


def test_after_a_device_fault_no_further_kind_is_blamed(plant):
    plant("neg=late")
    assert by_kind(("nan", "-arg0"), ("out", "arg0")) == ("wrong", {"nan": "wrong"})


@pytest.mark.parametrize("damage", ["arg0.zero_()", "arg0.as_strided([1], [1], 1).zero_()"])
def test_a_right_result_does_not_excuse_a_write_to_an_input_or_its_gaps(damage):
    call = f"(arg0.neg(), device.type == 'npu' and {damage})[0]"
    sample = Sample(call, {"arg0": layouts.spaced(torch.tensor([1.0, 2.0]))})
    verdict = judge(Case(("torch.op",), torch.float32, lambda: [sample]), NPU)
    assert verdict.reason.startswith("after the call, the memory of arg0 is off by")


def test_a_rare_option_is_chosen_before_more_of_the_same():
    samples = [Sample("", {"arg0": torch.ones(size), "dim": 0}) for size in range(2, 50)]
    samples.insert(20, Sample("", {"arg0": torch.ones(3), "dim": -1}))
    chosen = choosing.choose(samples, torch.float32, 5)
    assert [(len(each.variables["arg0"]), each.variables["dim"]) for each in chosen] == [(49, 0), (3, -1)]


def test_an_elementwise_operator_gets_every_kind_of_input():
    (case,) = (case for case in operators.forward_cases() if case.id == "torch.add-float32")
    assert set(judge(case, NPU).inputs) >= set(input_kinds.KINDS) - {"invalid"}


@pytest.mark.parametrize(
    ("cases", "name", "fault"),
    [
        (modules.forward_cases, "torch.nn.Linear-bfloat16", "linear"),
        (modules.forward_cases, "torch.nn.LazyConv1d-float16", "convolution"),
        (modules.gradient_cases, "torch.nn.GELU-float32", "gelu_backward"),
        (modules.forward_cases, "torch.nn.MaxPool2d-float32", "max_pool2d_with_indices:channels_last"),
        (operators.forward_cases, "torch.topk-float32", "topk:inf"),
        (operators.forward_cases, "torch.Tensor.sub_-float32", "sub:cpu-scalar"),
        (operators.gradient_cases, "torch.tanh-float32", "tanh_backward:expanded"),
        (optimizers.cases, "torch.optim.Adam.step-float32", "lerp"),
        (distributions.cases, "torch.distributions.normal.Normal.log_prob-float64", "log"),
    ],
)
def test_a_planted_fault_is_caught_traced_and_reproduced(cases, name, fault, plant):
    (case,) = (case for case in cases() if case.id == name)
    assert judge(case, NPU).finding == "value"
    plant(f"{fault}=wrong")
    verdict = judge(case, NPU)
    assert operators_at_fault(verdict.sample, NPU, case.dtype) == [f"aten::{fault.partition(':')[0]}"]

    printed = []
    exec(reproduction.script(verdict.sample, case.dtype, verdict.casts), {"print": printed.append})
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close(*printed, rtol=0.1, atol=0.1, check_device=False, check_dtype=False)


@pytest.mark.parametrize(
    ("cases", "name"),
    [
        (operators.forward_cases, "torch.triu-float32"),
        (operators.forward_cases, "torch._chunk_cat-float32"),
        (operators.gradient_cases, "torch.native_batch_norm-float32"),
        (extras.cases, "torch.nn.PixelUnshuffle-float32"),
        (modules.gradient_cases, "torch.nn.CTCLoss-float32"),
    ],
)
def test_no_input_is_tried_that_the_cpu_itself_gets_wrong(cases, name):
    (case,) = (case for case in cases() if case.id == name)
    assert judge(case, NPU).finding == "value"
