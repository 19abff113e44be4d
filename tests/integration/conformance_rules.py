"""The conformance suite's rules. They need torch and a device, so test_conformance.py runs them on the simulator.

A sample's code can ask which device it is on, and so stands in for a kernel that behaves differently there.
"""

import pytest
import torch
from conformance.cases import Case, Sample
from conformance.judging import judge
from conformance.refusals import is_refusal
from conformance.replay import operators_at_fault
from npumatrix_inside.device import simulator

from conformance import distributions, modules, optimizers, reproduction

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
        ("Only contiguous_format or preserve_format is supported.", False),
        ("NPU function error: call aclnnAdd failed, error code is 507015", False),
        ("expected scalar type Float but found Half", False),
    ],
)
def test_only_a_clean_refusal_counts_as_one(text, expected):
    assert is_refusal(RuntimeError(text)) is expected


@pytest.mark.parametrize(
    ("cases", "name", "operator"),
    [
        (modules.forward_cases, "torch.nn.Linear-bfloat16", "linear"),
        (modules.forward_cases, "torch.nn.LazyConv1d-float64", "convolution"),
        (modules.gradient_cases, "torch.nn.GELU-float32", "gelu_backward"),
        (optimizers.cases, "torch.optim.Adam.step-float32", "lerp"),
        (distributions.cases, "torch.distributions.normal.Normal.log_prob-float64", "log"),
    ],
)
def test_a_planted_fault_is_caught_traced_and_reproduced(cases, name, operator, plant):
    (case,) = (case for case in cases() if case.id == name)
    assert judge(case, NPU).finding == "value"
    plant(f"{operator}=wrong")
    verdict = judge(case, NPU)
    assert operators_at_fault(verdict.sample, NPU, case.dtype) == [f"aten::{operator}"]

    printed = []
    exec(reproduction.script(verdict.sample, case.dtype, verdict.casts), {"print": printed.append})
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close(*printed, rtol=0.1, atol=0.1, check_device=False, check_dtype=False)
