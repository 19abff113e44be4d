"""A small sample of the conformance suite, on the real wheels and the simulator."""

from pathlib import Path

import pytest

from npumatrix.store.run import Run
from npumatrix.verdict.causes.suspects import suspects
from npumatrix.verdict.cells.table import Table
from support import real
from support.project import ROOT

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("conformance")]

SUITE = """
[suite.conformance]
builtin = "conformance"
tests = ["test_operators.py", "test_operator_gradients.py"]
tolerances = { "torch.sin*" = { float32 = { rtol = 1e-6 } }, "torch.sinh" = { float32 = { rtol = 1e9 } } }
"""
FAULTS = (
    "cosh:float16=wrong,sinh:float32+out=wrong,tan=raises,cos=wrong,max:nan=wrong,logspace:out+non-contiguous=wrong"
)
APIS = (
    *("cosh", "sinh", "tan", "sin", "cos", "Tensor.abs_", "lgamma", "randn", "float_power", "sparse.sampled_addmm"),
    *("max", "logspace", "Tensor.contiguous"),
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = real.project(tmp_path_factory, {"test_unused.py": ""}, pairs=[real.NEWEST], extra=SUITE)
    options = [f"--api=torch.{api}" for api in APIS]
    return Run.load(project.run("--suite=conformance", *options, expect=1, NPUMATRIX_SIM_FAULTS=FAULTS).folder)


@pytest.fixture(scope="module")
def cells(run):
    return {cell.api.removeprefix("torch."): cell for cell in Table(run).cells}


def failing(verdicts):
    return [dtype for dtype, verdict in verdicts.items() if verdict == "fail"]


def test_only_the_chosen_apis_run(cells):
    assert set(cells) == set(APIS)


def test_a_right_api_is_compared_and_proven(cells):
    cell = cells["Tensor.abs_"]
    assert (cell.status, cell.grade, cell.proof) == ("pass", "compared", "sim")
    assert cell.dtypes["float16"] == cell.dtypes["int32"] == "pass"


def test_a_fault_in_one_dtype_fails_only_that_dtype(cells):
    assert failing(cells["cosh"].dtypes) == ["float16"]


def test_a_fault_for_one_kind_of_input_fails_only_that_kind(cells):
    assert (cells["max"].status, failing(cells["max"].inputs)) == ("fail", ["nan"])
    assert cells["max"].reason.startswith("Failed: wrong result in float32 (nan): ")


def test_a_fault_for_a_pair_of_kinds_fails_only_the_pair(cells):
    assert failing(cells["logspace"].inputs) == ["out+non-contiguous"]
    assert cells["logspace"].inputs["out"] == "pass"
    assert "nan" in cells["logspace"].untried_inputs


def test_the_wheels_refusal_of_a_memory_format_is_a_limit(cells):
    cell = cells["Tensor.contiguous"]
    assert (cell.status, cell.inputs["channels_last"], cell.inputs["offset"]) == ("pass", "unsupported", "pass")


def test_an_error_that_is_no_refusal_fails(cells):
    assert set(cells["tan"].dtypes.values()) == {"fail"}


def test_a_wrong_gradient_is_kept_apart_from_a_right_value(cells):
    assert failing(cells["sin"].dtypes) == []
    assert "float32" in failing(cells["sin"].gradient_dtypes)


def test_a_fallback_is_no_pass(cells):
    assert cells["lgamma"].proof == cells["lgamma"].dtypes["float32"] == "fallback"


def test_an_api_that_refuses_every_dtype_is_unsupported_and_no_pass(cells):
    cell = cells["sparse.sampled_addmm"]
    assert set(cell.dtypes.values()) == {"unsupported"}
    assert cell.status == "skip"


def test_a_downcast_is_marked(cells):
    assert cells["float_power"].dtypes["float32"] == "downcast"


def test_a_random_result_is_not_compared(cells):
    assert (cells["randn"].status, cells["randn"].grade) == ("pass", "tested")


def test_the_users_most_specific_tolerance_applies(cells):
    assert cells["sinh"].dtypes["float32"] == "pass"


def test_failures_are_grouped_under_the_planted_operator(run):
    found = {suspect.operator: suspect for suspect in suspects(run.tests)}
    assert set(found) == {"aten::cos", "aten::cosh", "aten::tan", "aten::max", "aten::logspace"}
    assert (found["aten::cos"].forward, found["aten::cos"].gradient) == (("torch.cos",), ("torch.sin",))


def test_a_failure_shows_the_error_the_sample_and_a_reproduction(cells):
    (message,) = [test.message for test in cells["cosh"].tests if test.failed]
    assert "is off by up to" in message
    assert "Sample: arg0=float16[" in message
    assert "return torch.cosh(arg0)" in message


def test_the_rules_of_judging(tmp_path_factory):
    files = {"test_rules.py": Path(__file__).with_name("conformance_rules.py").read_text()}
    package = ROOT / "runner/npumatrix"
    for file in package.glob("conformance/**/*.py"):
        files[str(file.relative_to(package))] = file.read_text()
    project = real.project(tmp_path_factory, files, pairs=[real.OLDEST], tests=["test_rules.py"], observe=False)
    assert set(project.run(expect=0).outcomes.values()) == {"passed"}
