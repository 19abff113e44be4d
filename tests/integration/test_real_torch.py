"""What the observer makes of each kind of call, on the real wheels on the simulator.

The observed tests are in tests/data/observed/. One run serves every test here. It uses the oldest and the newest pair,
or those that NPUMATRIX_TEST_PAIRS names.
"""

import os
import subprocess
import sys

import pytest

from support import real
from support.project import ROOT, Project

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("observer")]
PAIRS = os.environ.get("NPUMATRIX_TEST_PAIRS", "").split() or real.PAIRS

DEVICE, CPU, META, NOWHERE = ({"returned_on": [place]} for place in ("device", "cpu", "meta", "nowhere"))
REFUSED = {"raised_on": ["device"]}
DOWNCAST = DEVICE | {"downcast": True}
LGAMMA = DEVICE | {"fallbacks": ["aten::lgamma.out"]}
ON_BOTH = {"returned_on": ["cpu", "device"]}
OPTIMIZER = ("optim.SGD", "optim.SGD.step", "optim.lr_scheduler.StepLR.step")

# Each observed test, and what must be recorded of the APIs below `torch`. None means that it must not have been seen.
CALLS = {
    "operator": {"sin": DEVICE},
    "operator_on_cpu_beside_device_work": {"sin": CPU},
    "factory": {"ones": DEVICE},
    "factory_refuses": {"ones": REFUSED},
    "fallback[first]": {"lgamma": LGAMMA, "cos": DEVICE},
    "fallback[again]": {"lgamma": LGAMMA, "cos": DEVICE},
    "fallback_operator_on_cpu": {"lgamma": CPU},
    "fallback_with_a_number": {"special.zeta": ON_BOTH | {"fallbacks": ["aten::special_zeta.out"]}},
    "fallback_in_an_inherited_method": {"distributions.Chi2": LGAMMA},
    "fallback_on_a_thread": {"special.entr": DEVICE | {"fallbacks": ["aten::special_entr.out"]}, "Tensor.cos": DEVICE},
    "fallback_in_backward": {"lgamma": LGAMMA | {"backward_fallbacks": ["aten::digamma.out"]}, "Tensor.sum": DEVICE},
    "fallback_of_a_neighbour_after_many_calls": {"pow": DEVICE},
    "fallback_in_a_test_with_no_subject": {"distributions.Chi2": LGAMMA, "lgamma": LGAMMA | CPU},
    "fallback_after_many_calls": {"polygamma": ON_BOTH | {"fallbacks": ["aten::polygamma.out"]}},
    "fallback_after_proof_and_many_calls": {"func.functional_call": LGAMMA},
    "downcast": {"Tensor.double": DOWNCAST},
    "downcast_through_a_patched_method": {"Tensor.type": DOWNCAST},
    "downcast_in_a_library": {"nn.Module.to": DOWNCAST},
    "float64_that_stays": {"Tensor.to": DEVICE},
    "works_on_cpu_and_raises_on_device": {"jit.ScriptModule.share_memory": CPU | REFUSED},
    "optimizer[cpu]": dict.fromkeys(OPTIMIZER, CPU),
    "optimizer[npu]": dict.fromkeys(OPTIMIZER, DEVICE),
    "generator_of_parameters": {"nn.utils.clip_grad_value_": CPU},
    "module_is_built_but_never_works": {"nn.Linear": REFUSED},
    "module_on_cpu": {"nn.ELU": CPU},
    "lazy_module": {"nn.LazyLinear": DEVICE, "nn.LazyLinear.cls_to_become": None},
    "returned_function[cpu]": {"vmap": CPU},
    "returned_function[npu]": {"vmap": DEVICE},
    "meta": {"vstack": META},
    "fake": {"tanh": META, "nn.functional.softsign": META},
    "proxy": {"tanh": META},
    "c_function_of_constants": {"is_autocast_enabled": {"returned_on": ["named"]}},
    "names_only_the_cpu": {"autocast": CPU},
    "subclass_of_script_module": {"jit.ScriptModule.requires_grad_": CPU},
    "c_function_of_something_unseen": {"is_autocast_enabled": {"returned_on": ["unknown"]}},
    "c_function_of_variables": {"_C._is_alias_of": DEVICE},
    "generator": {"Generator": DEVICE, "Generator.clone_state": DEVICE},
    "property": {"Tensor.H": DEVICE, "Tensor.device": DEVICE, "Tensor.shape": None},
    "sign": {"Tensor.__and__": DEVICE},
    "constants": {"pi": NOWHERE, "e": NOWHERE, "backends.cudnn.enabled": NOWHERE, "inf": None, "nan": None},
    "plain_attributes": {"nn.Module.training": DEVICE, "nn.Linear.in_features": None},
    "mocked": {"cos": None},
    "only_an_assertion_calls_it": {"isclose": None},
    "only_torchscript_calls_it": {"logdet": None},
    "replaced_globals": {"sin": DEVICE, "lgamma": LGAMMA},
    "compile_and_export": {"histc": CPU, "Tensor.H": CPU},
    "stub": {"jit.script": {"returned_on": ["stub"]}},
    "wrapped_factory": {"zeros": DEVICE, "ones": None},
    "cloned_generator": {"Generator.get_state": DEVICE},
    "operator_sin_npu_float16": {"sin": DEVICE, "Tensor.sin": None},
    "operator_T_npu_float16": {"Tensor.T": DEVICE},
    "operator_nn_functional_dropout_npu_float16": {"nn.functional.dropout": DEVICE},
    "module_nn_ELU_npu_float32": {"nn.ELU": DEVICE},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    files = {f"test_{file.name}": file.read_text() for file in (ROOT / "tests/data/observed").glob("*.py")}
    # torch_npu's own warning of a fallback is silenced, and must not be needed.
    project = real.project(tmp_path_factory, files, pairs=PAIRS, vars={"TORCH_NPU_DISABLED_WARNING": "1"})
    return project.run(expect=None)


@pytest.fixture(scope="module", params=PAIRS)
def tests(run, request):
    return real.tests_of(run, request.param)


def test_watching_changes_no_outcome(tests):
    unexpected = {}
    for name, test in tests.items():
        if test["outcome"] != "passed" and not name.startswith("test_optimizer_Adam"):
            unexpected[name] = test["message"]
    assert not unexpected


@pytest.mark.parametrize("name", CALLS)
def test_each_call_is_judged_by_what_computed(tests, name):
    calls, recorded = tests[f"test_{name}"]["calls"], {}
    for api in CALLS[name]:
        recorded[api] = call = calls.get(f"torch.{api}")
        if call is not None:
            assert call["direct"]
            recorded[api] = {key: call[key] for key in call if call[key] and key not in ("device", "direct", "raised")}
    assert recorded == CALLS[name]


def test_a_test_says_whether_the_device_worked(tests):
    assert (tests["test_idle_device"]["used_device"], tests["test_busy_device"]["used_device"]) == (False, True)


def test_a_test_has_every_fallback_even_of_no_api(tests):
    assert tests["test_fallback_of_a_neighbour_after_many_calls"]["fallbacks"] == ["aten::lgamma.out"]


@pytest.mark.parametrize(
    ("name", "api", "dtype"),
    [
        ("test_operator_sin_npu_float16", "torch.sin", "float16"),
        ("test_operator_T_npu_float16", "torch.Tensor.T", "float16"),
        ("test_module_nn_ELU_npu_float32", "torch.nn.ELU", "float32"),
        ("test_optimizer_Adam_npu_float32", "torch.optim.Adam", "float32"),
    ],
)
def test_a_generated_test_is_about_its_entry_even_if_skipped(tests, name, api, dtype):
    assert (list(tests[name]["apis"]), tests[name]["dtype"]) == ([api], dtype)


def test_a_sample_of_planted_faults_lands_on_the_right_tests(tmp_path_factory):
    benchmark = [sys.executable, ROOT / "benchmarks/planted_faults.py", "--faults", "5", "--envs", real.NEWEST]
    # Long enough that a sound test does not time out on a busy machine.
    benchmark += ["--timeout", "30"]
    done = subprocess.run(benchmark, env=real.variables(tmp_path_factory), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith(" 0 mistakes\n")


def test_the_bundled_tests_prove_the_default_matrix_and_its_nine_refusals(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("default") / "my project", real.variables(tmp_path_factory))
    project.call("init")
    run = project.run("--env", real.NEWEST, "--device", "sim", "--suite", "bundled", "--suite", "bundled-patched")
    statuses = [cell["status"] for cell in run.cells.values()]
    assert (statuses.count("pass"), statuses.count("unsupported"), statuses.count("unproven")) == (17, 9, 0)


def test_the_readme_shows_what_its_example_prints(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("readme") / "my project", real.variables(tmp_path_factory))
    project.call("init")
    project.write("test_looks_green.py", (ROOT / "examples/test_looks_green.py").read_text())
    english = project.run("--device", "sim", "--env", real.OLDEST, "test_looks_green.py").stdout
    for page, printed in (("README.md", english), ("README.zh.md", project.call("report", "--lang", "zh").stdout)):
        assert printed.startswith((ROOT / page).read_text().partition("```text\n")[2].partition("```")[0] or "none")


def test_the_real_wheel_imports_on_the_stand_in_host_and_the_probe_refuses_it(tmp_path_factory, ascend):
    files = {"test_a.py": "def test_never(): pass\n"}
    project = real.project(tmp_path_factory, files, pairs=[real.OLDEST], device="auto")
    project.variables |= ascend.variables
    assert "CANN's libraries were not found" in project.run(expect=3).stdout
    where = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site_packages = project.call("shell", real.OLDEST, "--device", "cpu", "--", "python", "-c", where).stdout.strip()
    ascend.link_libraries_for(project.root / site_packages)
    run = project.run(expect=3)
    assert "torch_npu loads, but no chip computes" in run.stdout
    assert run.outcomes == {"test_a.py": "error"}
